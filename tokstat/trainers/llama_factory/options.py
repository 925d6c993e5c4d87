"""From a LLaMA-Factory config to a trainer."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tokstat.conversation import MODALITIES, Conversation
from tokstat.findings import Remedy
from tokstat.formats import Codec
from tokstat.formats.media_writers import MediaForm
from tokstat.notices import NoticeAbout
from tokstat.render import RenderSetup
from tokstat.render.prompts.checks import missing_tokens, writes_date
from tokstat.render.prompts.format import PromptFormat
from tokstat.render.prompts.llama_factory import FORMATS, HARMLESS_OPTIONS, TOOL_FORMATS, listed_format
from tokstat.segments import Segments
from tokstat.trainers.base import Dataset, Encoder, MediaOption, Trainer, limit_remedies, marked, setting
from tokstat.trainers.config import Config
from tokstat.trainers.context import Context
from tokstat.trainers.cuts import keep_all, keep_first
from tokstat.trainers.llama_factory import limits
from tokstat.trainers.llama_factory.codec import dataset_entry, described_reader, write_record
from tokstat.trainers.llama_factory.datasets import data_settings, read_sources
from tokstat.trainers.llama_factory.guess import guess_format
from tokstat.trainers.llama_factory.launch import VARIABLES, read_launch
from tokstat.trainers.llama_factory.records import DatasetFormat, LlamaFactoryReader
from tokstat.trainers.llama_factory.render import LlamaFactoryRenderer, LlamaFactoryRules, render_document
from tokstat.trainers.loader import Loader
from tokstat.trainers.model import Model
from tokstat.trainers.packing import Packing
from tokstat.trainers.schedule import read_devices, read_schedule

_STAGES = ("sft", "pt", "dpo", "rm", "kto")
_MIXES = ("concat", "interleave_under", "interleave_over", "interleave_once")
_PIXELS = ("image_min_pixels", "image_max_pixels", "video_min_pixels", "video_max_pixels", "video_maxlen")
_REMEDIES = limit_remedies("cutoff_len") | {
    "loss_on_prompt": setting("Set train_on_prompt to false.", train_on_prompt=False),
    "double_bos": Remedy("repair", "Remove the BOS token from the data, since `template` adds it."),
    "never_stops": setting("Set `template` to the one for this model.", template=None),
    "end_of_turn_untrained": setting("Set `template` to the one for this model.", template=None),
    "format_differs": setting(
        "Remove `template` and default_system, so that LLaMA-Factory derives a format from the model's "
        "template. Otherwise serve the model with the format that it is trained on.",
        template=None,
    ),
    "trainer_skips": setting("Fix the record, or its dataset's `columns` and `tags` in dataset_info.json."),
    "dropped_content": setting(
        "See `columns` in dataset_info.json; for reasoning, enable_thinking and preserve_thinking."
    ),
}


def build(config: Config, context: Context) -> Trainer:
    devices = read_devices(config, read_launch(config))
    config.ignore(HARMLESS_OPTIONS)
    config.apply_lists("llama-factory")
    stage = config.choice("stage", _STAGES, "sft")
    if config.get("command") != "train":
        stage = config.choice("command", _STAGES, stage)
    model = context.model(config, "model_name_or_path", config.text("model_revision", None))
    name = config.choice("template", FORMATS, None)
    notices: list[str] = []
    if name is None and (stage == "pt" or "default" not in model.templates):
        name = "empty"
    prompt = FORMATS[name] if name else None
    tokens = _named_tokens(model, prompt, name)
    stops = (tokens["eos_token"], *(prompt.stop_words if prompt else ()))
    added = (*_new_tokens(config), *stops)
    if prompt is None:
        notices.append("No `template` is set, so LLaMA-Factory derives a format from the chat template.")
        if model.tokenizer.suffix or len(model.tokenizer.prefix) > 1:
            config.estimate("template", "is not set, and the tokenizer adds more than a BOS to a text")
    elif stage != "pt":
        notices += missing_tokens(prompt, (*model.tokenizer.added_tokens, *added), f"template: {name}")
    elif model.tokenizer.prefix:
        notices.append("Under transformers 5, pre-training adds no BOS. Under transformers 4 it may.")

    limit, reserved, packing = _limit_and_packing(config, stage)
    rules = _rules(config, stage, prompt, tokens)
    if prompt and prompt.media and model.processor and model.processor not in prompt.processors:
        rules = replace(rules, estimates_media=True)
        cause = f"`template: {name}` is not made for the processor {model.processor}"
        notices.append(NoticeAbout(f"Any media is estimated: {cause}.", *MODALITIES))
    opener = partial(_open, rules, packing is not None)
    folder = config.get("dataset_dir", "data")
    media_root = config.text("media_dir", folder if isinstance(folder, str) else "")
    if config.choice("mix_strategy", _MIXES, "concat") != "concat":
        config.estimate("mix_strategy", "interleaves the datasets, but each is counted whole and once")
    if (saved := config.text("tokenized_path", None)) and os.path.isdir(saved) and os.listdir(saved):
        config.estimate("tokenized_path", "holds data, which LLaMA-Factory would train on instead")
    held_out = config.number("val_size", 0.0)
    sources = read_sources(config, context, stage, notices)
    return Trainer(
        stage,
        [
            Dataset(own, records, partial(opener, layout), media_root, partial(dataset_entry, layout, stage))
            for own, records, layout in sources
        ],
        read_schedule(config, devices),
        limit,
        packing,
        held_out=held_out if held_out > 1e-6 else 0,
        splits_first=True,
        added_tokens=added,
        dated=bool(prompt and writes_date(prompt, rules.tools_for(prompt))),
        stop_tokens=stops,
        prompt_format=name if stage != "pt" else None,
        open_formats=partial(_open_formats, rules, model),
        listed_format=listed_format(model.name),
        system_option="default_system",
        reserved_tokens=reserved,
        remedies=_REMEDIES,
        data_settings=data_settings(config, [one[0] for one in sources]) if context.given is None else (),
        variables=VARIABLES,
        notices=tuple(notices),
        loader=Loader(parses_arrays=False, keeps_json=False),
        **_media(config, model),
    )


def _named_tokens(model: Model, prompt: PromptFormat | None, name: str | None) -> dict[str, str]:
    tokens = dict(model.tokens)
    if prompt and prompt.replaces_eos:
        tokens["eos_token"] = prompt.stop_words[0]
    tokens.setdefault("eos_token", "<|endoftext|>")
    tokens.setdefault("pad_token", tokens["eos_token"])
    tokens["document_end"] = "<|end_of_text|>" if name == "llama3" else tokens["eos_token"]
    return tokens


def _open_formats(
    rules: LlamaFactoryRules, model: Model, setup: RenderSetup
) -> dict[str, Callable[[Conversation], Segments]]:
    return {
        name: LlamaFactoryRenderer(setup, replace(rules, tokens=_named_tokens(model, one, name)), one).render
        for name, one in FORMATS.items()
        if not model.processor or model.processor in one.processors
    }


def _new_tokens(config: Config) -> list[str]:
    listed = [*config.texts("add_tokens", []), *config.texts("add_special_tokens", [])]
    return [token for text in listed for part in text.split(",") if (token := part.strip())]


def _limit_and_packing(config: Config, stage: str) -> tuple[int, int, Packing | None]:
    """The most tokens in a row, how many more `cutoff_len` says, and the packing."""
    neat = config.flag("neat_packing", False)
    if neat and stage != "sft":
        raise config.error("neat_packing", "is only for `stage: sft`")
    written = config.flag("packing", None)
    asked = neat or written
    reserved = 1 if asked else 0
    limit = config.integer("cutoff_len", 2048, least=2) - reserved
    group = config.integer("preprocessing_batch_size", 1000, least=1)
    processes = config.integer("preprocessing_num_workers", 1) or 1
    streaming = config.flag("streaming", False)
    if streaming and config.get("max_samples") is not None:
        raise config.error("max_samples", "cannot be combined with streaming")
    if stage not in ("sft", "pt") or not (stage == "pt" if asked is None else asked):
        return limit, reserved, None
    pack = limits.whole_blocks if stage == "pt" else limits.longest_that_fits
    shuffled = streaming or config.number("val_size", 0.0) > 1e-6
    return limit, reserved, Packing(limit, pack, group, True, 1 if streaming else processes, shuffled)


def _rules(
    config: Config, stage: str, prompt: PromptFormat | None, tokens: dict[str, str]
) -> LlamaFactoryRules:
    rules = LlamaFactoryRules(
        stage,
        prompt,
        tokens,
        config.choice("tool_format", TOOL_FORMATS, None),
        config.text("default_system", None),
        config.flag("train_on_prompt", False),
        config.flag("mask_history", False),
        config.flag("enable_thinking", None) if "enable_thinking" in config else True,
        config.flag("preserve_thinking", False),
    )
    if rules.train_on_prompt and rules.mask_history:
        raise config.error("mask_history", "cannot be combined with train_on_prompt")
    if rules.train_on_prompt and prompt and prompt.single_eos:
        raise config.error("train_on_prompt", "does not work with this template in LLaMA-Factory")
    return rules


def _media(config: Config, model: Model) -> dict[str, Any]:
    given: dict[str, Any] = {key: config.integer(key, None, least=1) for key in _PIXELS}
    given["video_fps"] = config.number("video_fps", None)
    if config.flag("image_do_pan_and_scan", False) and model.processor == "gemma3":
        given["do_pan_and_scan"] = True
    if config.flag("crop_to_patches", False) and model.processor == "internvl":
        given |= {"crop_to_patches": True, "min_patches": 1, "max_patches": 12}
    if config.integer("audio_sampling_rate", 16_000) != 16_000:
        config.estimate("audio_sampling_rate", "is not followed")
    if model.processor is None:
        return {}
    arguments = {key: value for key, value in given.items() if value is not None}
    options = {key: MediaOption(key) for key in _PIXELS}
    return {"media_preset": "llama-factory", "processor_args": arguments, "media_options": options}


def _open(
    rules: LlamaFactoryRules, packed: bool, layout: DatasetFormat | None, setup: RenderSetup
) -> Encoder:
    prompt = rules.prompt or guess_format(setup)
    read = described_reader(
        layout, rules.stage, partial(LlamaFactoryReader, stage=rules.stage, prompt=prompt)
    )
    codec = Codec(
        read, partial(write_record, layout), media=MediaForm(("image",), data_uris=False, plain=True)
    )
    if rules.stage == "pt":
        return Encoder(codec, partial(render_document, rules.tokens), cut=keep_all if packed else keep_first)
    renderer = LlamaFactoryRenderer(setup, rules, prompt)
    if rules.stage != "sft":
        codec = codec._replace(read=lambda record: renderer.with_rejected(read(record)))
        return Encoder(codec, renderer.render, cut=limits.cut_once)
    mask = partial(limits.mask_with_single_eos, rules.mask_history) if prompt.single_eos else marked
    cut = partial(limits.cut_each_turn, rules.mask_history, prompt.single_eos)
    return Encoder(codec, renderer.render, mask, cut)
