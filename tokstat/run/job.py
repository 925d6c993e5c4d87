"""Turning settings into the job that every worker gets. Whatever can be refused early is refused here."""

import json
import os
import platform
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokstat._version import __version__
from tokstat.backends import Resolved, cache, resolve
from tokstat.conversation import ThinkTags
from tokstat.errors import TokstatError, describe
from tokstat.formats import make_parser
from tokstat.measure.recipe import Recipe
from tokstat.measure.summarize import Questions
from tokstat.media.pipeline import MediaOptions, MediaPlan, plan_media
from tokstat.run.settings import Settings
from tokstat.sources import ReadOptions

# The settings that can change a report's figures as they are given. The others count by their hashes.
_RECORDED = (
    "add_generation_prompt", "format", "encoding", "delimiter", "records_key", "max_samples", "group_by",
    "truncate", "epochs", "batch_size", "price_per_million",
)  # fmt: skip


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    questions: Questions
    raw: bool = False
    """Results carry the records as they were stored."""
    id: str = field(default_factory=lambda: os.urandom(8).hex())


def read_options(settings: Settings) -> ReadOptions:
    paths = [*settings.fields.values(), *filter(None, [settings.group_by])]
    return ReadOptions(
        max_record_bytes=settings.max_record_bytes,
        encoding=settings.encoding,
        delimiter=settings.delimiter,
        records_key=settings.records_key,
        fields=tuple(dict.fromkeys(key for path in paths for key in (path, path.split(".")[0]))),
        storage_options=settings.storage_options,
    )


def prepare(settings: Settings) -> tuple[Recipe, list[str]]:
    """The recipe, and what the user should be told about it."""
    make_parser(settings.format, settings.fields)
    tags = ThinkTags() if settings.think_tags is None else ThinkTags.parse(settings.think_tags)
    now = settings.now
    tokenizer = resolve(
        settings.tokenizer,
        None if settings.model is None else os.fspath(settings.model),
        revision=settings.revision,
        trust_remote_code=settings.trust_remote_code,
        engine=settings.engine,
    )
    media = _plan_media(settings, tokenizer)
    templates = _templates(settings, tokenizer, media)
    notices = [*tokenizer.notices, *media.notices]
    method = settings.method or ("template" if settings.chat_template else tokenizer.method)
    if method == "template" and not (templates or tokenizer.own_chat):
        if settings.method:
            raise TokstatError(
                f"{tokenizer.name} has no chat template. Pass --chat-template FILE, or --method flat."
            )
        method = "flat"
        notices.append(
            f"{tokenizer.name} has no chat template, so conversations are estimated. See --chat-template."
        )
    if method != "template" and (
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
    )
    return recipe, notices


def _plan_media(settings: Settings, tokenizer: Resolved) -> MediaPlan:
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
        openai_model=tokenizer.name if tokenizer.kind == "tiktoken" else None,
    )


def _templates(settings: Settings, tokenizer: Resolved, media: MediaPlan) -> dict[str, str]:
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
    return {
        use: source for use, source in (templates | {"video": media.video_chat_template}).items() if source
    }


def _read_template(path: Path) -> str:
    try:
        source = path.read_text(encoding="utf-8-sig")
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


def provenance(settings: Settings, recipe: Recipe) -> dict[str, Any]:
    sources = sorted(recipe.templates.items())
    dated = any("strftime_now" in source for _, source in sources)
    recorded = {name: getattr(settings, name) for name in _RECORDED} | {
        "method": recipe.method,
        "template_args": dict(settings.template_args),
        "date": recipe.now.date().isoformat() if dated else None,
        "think_tags": recipe.tags,
        "fields": recipe.fields,
        "max_record_size": settings.max_record_bytes,
        "processor": recipe.media.describe() if recipe.media.name else None,
        "max_length": settings.max_length,
        "thinking_budget": settings.thinking_budget,
    }
    return {
        "versions": {
            "tokstat": __version__,
            "python": platform.python_version(),
            **recipe.tokenizer.versions,
        },
        "engine": recipe.tokenizer.engine,
        "tokenizer_hash": recipe.tokenizer.digest or None,
        "template_hash": cache.digest(json.dumps(sources).encode()) if sources else None,
        "settings": json.loads(json.dumps(recorded, default=str)),
    }
