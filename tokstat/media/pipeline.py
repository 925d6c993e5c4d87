"""Media in a run: the parent plans it once from the model's files, and each worker opens the plan."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from tokstat.conversation import MODALITIES
from tokstat.errors import TokstatError
from tokstat.media.config import ModelConfig
from tokstat.media.expander import NO_PROCESSOR, Expander, RuleExpander
from tokstat.media.families import FAMILIES
from tokstat.media.families.openai import rule_for
from tokstat.media.hf import RealExpander, RealModel
from tokstat.media.lowering import Lowering
from tokstat.media.presets import Preset, load_preset
from tokstat.media.processor import Processor
from tokstat.media.resolve import Assumptions, Resolver
from tokstat.media.settings import FRAME_CHOICE, ProcessorArgs
from tokstat.notices import NoticeAbout
from tokstat.settings import CounterSettings

_RULES_RELEASE = (5, 27)
"""The oldest transformers whose processors the families' rules all follow."""


@dataclass(frozen=True)
class MediaPlan:
    """Small and picklable. Only a plan for `hf` needs the model's files again."""

    preset: Preset
    root: str | None
    assumed: Assumptions
    processor: Processor | RealModel | None = None
    tokens: tuple[str, ...] = ()
    """Special tokens that the tokenizer must have."""
    chat_template: str | None = None
    """The processor's template, which wins over the tokenizer's."""
    video_chat_template: str | None = None
    """Replaces `chat_template` for conversations with video."""
    adds_special_tokens: bool = False
    """Whether a prompt that does not start with BOS gets the tokenizer's special tokens."""
    notices: tuple[str, ...] = ()
    why_none: str = NO_PROCESSOR
    """What a record with media is told if there is no processor."""

    @property
    def name(self) -> str | None:
        return self.processor.name if self.processor else None

    def describe(self) -> dict[str, Any]:
        settings: dict[Any, Any] = dict(self.processor.settings) if self.processor else {}
        if self.preset.settings:
            settings["preset"] = self.preset.settings
        assumed = {kind: item.describe() for kind, item in vars(self.assumed).items() if item}
        return {"name": self.name, "preset": self.preset.name, "settings": settings, "assumed": assumed}

    def lowering(self, count: Callable[[str], int]) -> Lowering | None:
        """The search for lower limits at which long samples fit. It needs a family's rule."""
        if not isinstance(self.processor, Processor):
            return None
        lowering = Lowering(self.preset, self.processor, count)
        return lowering if lowering.limits else None

    def open(self) -> Expander:
        if self.processor is None:
            return Expander(why=self.why_none)
        sound = self.processor.uses_sound_track and self.preset.reads_sound_track
        resolver = Resolver(self.root, self.assumed, self.preset.upright, sound)
        if isinstance(self.processor, RealModel):
            return RealExpander(self.processor, resolver)
        return RuleExpander(self.processor, self.preset, resolver)


def plan_media(
    options: CounterSettings,
    *,
    model: str | None,
    folder: str | None,
    tokenizer_tokens: Mapping[str, str],
    openai_model: str | None,
    unfetched: Collection[str] = (),
    transformers: str | None = None,
) -> MediaPlan:
    """Choose the processor and its settings. `folder` holds the model's JSON and template files.

    `unfetched` names those that the model may have, and that could not be put there. `transformers` is the
    version that loaded the model, if it did.
    """
    given = dict(options.processor_args)
    preset = load_preset(options.media_preset, given)
    assumed = Assumptions.parse(
        options.assume_image_size, options.assume_video_size, options.assume_audio_seconds
    )
    if (root := options.media_root) is not None and not os.path.isdir(root):
        raise TokstatError(f"--media-root {root} is not a local folder.")
    plan = MediaPlan(preset, os.path.abspath(root) if root else None, assumed)
    config = ModelConfig.read(folder)
    priced_as, prices = (rule_for(openai_model) if openai_model else None) or (None, {})
    name = options.processor or config.family or priced_as
    own = FAMILIES.load(config.family) if config.family else None
    if unfetched and (lacking := config.files_read_for(own.defaults if own else MODALITIES) & {*unfetched}):
        why = (
            f"the model's {' and '.join(sorted(lacking))} could not be fetched, so its media settings are "
            f"unknown. Run again once the Hub can be reached, or pass a full copy of {model} to --model"
        )
        if options.processor or options.processor_args:
            raise TokstatError(f"{why}.")
        return replace(plan, why_none=why)
    if name is None:
        if options.processor_args:
            raise TokstatError(
                "--processor-arg needs a processor, and none is known for this model. "
                "Pass --processor with a family's name, or --processor hf to run the model's own."
            )
        if config.processor_class:
            why = (
                f"tokstat has no rule for the model's {config.processor_class}. "
                "Pass --processor hf to run it, or --processor with the name of a family that works alike"
            )
            return replace(plan, why_none=why)
        return plan

    if name == "hf":
        _require_no_preset(preset, name)
        return replace(
            plan,
            processor=RealModel(_real_source(model), options.revision, options.trust_remote_code, given, own),
            chat_template=config.chat_template() or (own.chat_template if own else None),
            video_chat_template=own.video_chat_template if own else None,
            adds_special_tokens=own.adds_special_tokens if own else True,
        )

    try:
        family = FAMILIES.load(name)
    except TokstatError as error:
        raise TokstatError(f"{error} Or pass --processor hf to run the model's own.") from error
    if family.priced:
        _require_no_preset(preset, name)
    # Another family's settings mean other things under the same names.
    related = own is None or issubclass(family, own) or issubclass(own, family)
    configured = config.has_processor and related and not family.priced
    used = config if configured else None
    settings = (prices if name == priced_as else {}) | preset.processor_settings(family, used)
    processor = family(name, _over(settings, given), config=used, tokenizer_tokens=tokenizer_tokens)
    native = configured and own is not None
    return replace(
        plan,
        processor=processor,
        tokens=processor.special_tokens() + (() if native else family.optional_tokens),
        chat_template=(config.chat_template() if config.has_processor else None)
        or (family.chat_template if native else None),
        video_chat_template=family.video_chat_template if native else None,
        adds_special_tokens=family.adds_special_tokens and not family.priced,
        notices=_notices(processor, preset, used, given)
        + (_release_notices(name, transformers) if native else ()),
    )


def _over(settings: ProcessorArgs, given: ProcessorArgs) -> ProcessorArgs:
    """The user's `size` wins over a preset's `video.size` too."""
    return {key: value for key, value in settings.items() if key.rpartition(".")[2] not in given} | given


def _require_no_preset(preset: Preset, name: str) -> None:
    if preset.name != "hf":
        raise TokstatError(f"--media-preset {preset.name} does not apply to --processor {name}. Drop one.")


def _real_source(model: str | None) -> str:
    if model is None:
        raise TokstatError("--processor hf runs a Hugging Face model's own processor. Name one with --model.")
    if not (find_spec("torch") and find_spec("torchvision")):
        raise TokstatError("--processor hf needs torch and torchvision: pip install 'tokstat-cli[hf]'.")
    if os.path.isfile(model := os.path.expanduser(model)):
        model = os.path.dirname(os.path.abspath(model))
    return os.path.abspath(model) if os.path.isdir(model) else model


def _release_notices(name: str, installed: str | None) -> tuple[str, ...]:
    numbers = tuple(map(int, re.findall(r"\d+", installed or "")[:2]))
    if not numbers or numbers >= _RULES_RELEASE:
        return ()
    text = (
        f"The {name} rule follows transformers {'.'.join(map(str, _RULES_RELEASE))}, and the processor of "
        f"the installed {installed} may count media differently. --processor hf runs that one."
    )
    return (NoticeAbout(text, *MODALITIES),)


def _notices(
    processor: Processor, preset: Preset, config: ModelConfig | None, given: ProcessorArgs
) -> tuple[str, ...]:
    if processor.priced:
        return (NoticeAbout(processor.priced, *MODALITIES),)
    notices = []
    if config is None:
        text = f"The model has no {processor.name} config, so that family's usual settings apply."
        notices.append(NoticeAbout(text, *MODALITIES))
    for kind in preset.approximates(processor):
        text = f"Any {kind} is estimated: {preset.name} does not write it as the model's processor does."
        notices.append(NoticeAbout(text, kind))
    chosen = any(key.removeprefix("video.") in FRAME_CHOICE for key in given)
    guessed = "video" in processor.settings and not (config and config.parts["video"])
    if guessed and not chosen and preset.name == "hf" and (fps := processor.settings["video"].get("fps")):
        text = f"Any video is sampled at {fps:g} fps; change that with --processor-arg fps=N."
        notices.append(NoticeAbout(text, "video"))
    return tuple(notices)
