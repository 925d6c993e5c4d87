"""Turning settings into the recipe that every worker gets. Whatever can be refused early is refused here."""

import json
import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tokstat.backends import Resolved, resolve
from tokstat.backends.simple import IdsOnlyBackend
from tokstat.charsets import decode_text
from tokstat.conversation import ThinkTags
from tokstat.errors import TokstatError, describe
from tokstat.formats import make_parser
from tokstat.measure.recipe import Recipe
from tokstat.measure.trainer_data import TrainerData
from tokstat.media.pipeline import MediaOptions, MediaPlan, plan_media
from tokstat.notices import CONVERSATION, NoticeAbout
from tokstat.settings import CounterSettings
from tokstat.sources import ReadOptions
from tokstat.text import suggest


def prepare(
    settings: CounterSettings, loaded: Any = None, data: TrainerData | None = None
) -> tuple[Recipe, list[str]]:
    """The recipe, and what the user should be told about it. A `loaded` tokenizer stands for the model.

    Without `data`, a trainer has the datasets of its config file, or else one of records in memory.
    """
    if not settings.has_trainer:
        return _prepare_model(settings, loaded)
    from tokstat.measure.trainer_setup import prepare_trainer

    data = data or TrainerData(ReadOptions(), None if settings.trainer_config else [])
    has_model = loaded is not None or settings.model is not None or settings.tokenizer is not None
    return prepare_trainer(settings, has_model, data, lambda own: _prepare_model(own, loaded))


def _prepare_model(settings: CounterSettings, loaded: Any) -> tuple[Recipe, list[str]]:
    make_parser(settings.format, settings.fields)
    tags = ThinkTags() if settings.think_tags is None else ThinkTags.parse(settings.think_tags)
    now = settings.now
    tokenizer = resolve(
        settings.tokenizer,
        loaded if settings.model is None else os.fspath(settings.model),
        revision=settings.revision,
        trust_remote_code=settings.trust_remote_code,
        engine=settings.engine,
        templated=settings.chat_template is not None or settings.trainer not in (None, "openai"),
    )
    if settings.token_flags and loaded is None and not (settings.model or settings.tokenizer):
        tokenizer = replace(tokenizer, open=partial(IdsOnlyBackend, settings.token_flags[0]), notices=())
    media = _plan_media(settings, tokenizer)
    templates = _templates(settings, tokenizer, media)
    notices = [*tokenizer.notices, *media.notices]
    method = settings.method or ("template" if settings.chat_template else tokenizer.method)
    if lacks_template := method == "template" and not (templates or tokenizer.own_chat):
        if settings.method:
            raise TokstatError(
                f"{tokenizer.name} has no chat template. Pass --chat-template FILE, or --method flat."
            )
        method = "flat"
    if lacks_template and not settings.has_trainer:
        text = (
            f"{tokenizer.name} has no chat template, so conversations are estimated from their contents, "
            "tools, calls and reasoning. For exact counts, pass the template that you train with as "
            "--chat-template FILE, or render the records with the model's own code and count them as text."
        )
        notices.append(NoticeAbout(text, CONVERSATION))
    uses_template = method == "template" or (lacks_template and settings.has_trainer)
    if not uses_template and (
        settings.chat_template or settings.template_args or settings.add_generation_prompt
    ):
        notices.append(f"The method {method} uses no chat template, so the template options have no effect.")
    lacking = tuple(token for token in dict.fromkeys(media.tokens) if token not in tokenizer.added_tokens)
    if lacking:
        more = f" and {len(lacking) - 3} more" if len(lacking) > 3 else ""
        notices.append(
            f"Added {', '.join(lacking[:3])}{more} to the tokenizer, for the processor {media.name}."
        )
    recipe = Recipe(
        tokenizer,
        method,
        templates if method == "template" else {},
        {"add_generation_prompt": settings.add_generation_prompt, **settings.template_args},
        now,
        settings.engine == "reference",
        settings.format,
        dict(settings.fields),
        tags,
        media,
        lacking,
        lacks_template,
    )
    return recipe, notices + _unused_arguments(recipe, settings)


def _plan_media(settings: CounterSettings, tokenizer: Resolved) -> MediaPlan:
    options = MediaOptions(
        settings.processor,
        dict(settings.processor_args),
        settings.media_preset,
        None if settings.media_root is None else os.fspath(settings.media_root),
        settings.assume_image_size,
        settings.assume_video_size,
        settings.assume_audio_seconds,
    )
    return plan_media(
        options,
        model=tokenizer.name if tokenizer.kind == "transformers" else None,
        folder=tokenizer.folder,
        revision=settings.revision,
        trust_remote_code=settings.trust_remote_code,
        tokenizer_tokens=tokenizer.named_tokens,
        unfetched=tokenizer.unfetched,
        openai_model=tokenizer.name if tokenizer.kind == "tiktoken" else None,
    )


def _templates(settings: CounterSettings, tokenizer: Resolved, media: MediaPlan) -> dict[str, str]:
    """The templates by use."""
    if settings.chat_template is not None:
        chosen = os.fspath(settings.chat_template)
        return {"default": tokenizer.templates.get(chosen) or _read_template(Path(chosen))}
    templates = {use: tokenizer.templates.get(use) for use in ("default", "tool_use")}
    if media.chat_template:
        templates = {"default": media.chat_template}
    if tokenizer.templates and not any(templates.values()):
        names = ", ".join(tokenizer.templates)
        raise TokstatError(
            f"{tokenizer.name} has no default chat template. Pass --chat-template one of: {names}."
        )
    templates["video"] = media.video_chat_template
    return {use: source for use, source in templates.items() if source}


def _read_template(path: Path) -> str:
    try:
        source = re.sub("\r\n?", "\n", decode_text(path.read_bytes()))
        if path.suffix == ".json":
            source = json.loads(source)["chat_template"]
        if not isinstance(source, str) or "{" not in source:
            raise ValueError("it holds no Jinja template")
    except (OSError, ValueError, LookupError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else describe(error)
        raise TokstatError(
            f"cannot read the chat template {path}: {cause}. Pass a .jinja or chat_template.json file."
        ) from error
    return source


def _unused_arguments(recipe: Recipe, settings: CounterSettings) -> list[str]:
    """Jinja ignores a variable that it does not use, a misspelt one included."""
    if settings.has_trainer or not (settings.template_args and recipe.templates):
        return []
    words = {word for source in recipe.templates.values() for word in re.findall(r"\w+", source)}
    return [
        f"The chat template does not use {name!r}, so setting it has no effect.{suggest(name, words)}"
        for name in map(str, settings.template_args)
        if name not in words
    ]
