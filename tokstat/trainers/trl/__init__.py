"""TRL: `trl sft`, `trl dpo`, `trl kto` and `trl grpo`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tokstat.findings import Remedy
from tokstat.formats import Codec
from tokstat.formats.media_writers import MediaForm
from tokstat.render import RenderSetup, open_renderer
from tokstat.sources import Selection
from tokstat.trainers.base import (
    Dataset,
    Encoder,
    Trainer,
    TrainerType,
    limit_remedies,
    setting,
)
from tokstat.trainers.config import Config
from tokstat.trainers.context import Context, names_of
from tokstat.trainers.loader import Loader
from tokstat.trainers.model import Model
from tokstat.trainers.packing import Packing, best_fit_decreasing, split_then_best_fit, wrapped
from tokstat.trainers.schedule import read_schedule
from tokstat.trainers.trl.labels import Labels
from tokstat.trainers.trl.options import TrlOptions
from tokstat.trainers.trl.records import TrlReader, layout_of
from tokstat.trainers.trl.templates import marks_replies, training_template
from tokstat.trainers.trl.writer import config_change, write_record

_HARMLESS = """
    env dataset_test_split ignore_bias_buffers model_init_kwargs dtype torch_dtype attn_implementation
    use_peft lora_* use_rslora use_dora load_in_* bnb_* use_bnb_nested_quant router_aux_loss_coef pad_token
    pad_to_multiple_of padding_free activation_offloading loss_type loss_weights disable_dropout beta
    precompute_ref_* ld_alpha f_* label_smoothing use_weighting discopop_tau sync_ref_model ref_model_*
    desirable_weight undesirable_weight dataset_num_proc shuffle_dataset
"""
_HARMLESS_IN_GRPO = """
    reward_* cast_lm_head_to_fp32 num_generations_eval ds3_* temperature top_* min_p generation_kwargs
    repetition_penalty cache_implementation vllm_* epsilon* delta sapo_* vespo_* importance_sampling_level
    multi_objective_aggregation scale_rewards mask_truncated_completions entropy_* use_adaptive_entropy
    max_tool_calling_iterations off_policy_mask_threshold use_bias_correction_kl num_completions_to_print
    use_transformers_* transformers_continuous_batching_config
"""
_COMMAND_KEYS = {
    "sft": "packing packing_strategy assistant_only_loss completion_only_loss dataset_text_field eos_token",
    "grpo": "num_generations max_completion_length reward_funcs reward_model_name_or_path use_vllm",
    "kto": "desirable_weight undesirable_weight",
}
_PACKERS = {"bfd": best_fit_decreasing, "bfd_split": split_then_best_fit, "wrapped": wrapped}
_REMEDIES = limit_remedies("max_length") | {
    "template_error": Remedy(
        "filter", "The run would stop at the first of these: fix them, or change chat_template_path."
    ),
    "end_of_turn_untrained": setting(
        "Set chat_template_path to a template whose generation tags include it.", chat_template_path=None
    ),
    "never_stops": setting("Set eos_token to the token that ends the template's replies.", eos_token=None),
    "never_stops:no_end": setting(
        "End each reply with the EOS: in the data, or in the template that chat_template_path names.",
        chat_template_path=None,
    ),
    "loss_on_prompt": setting("Set assistant_only_loss: true.", assistant_only_loss=True),
    "loss_on_prompt:strings": setting("Set completion_only_loss: true.", completion_only_loss=True),
    "dropped_content": Remedy("repair", "Rename the roles to user and assistant, or set chat_template_path."),
    "little_room": setting(
        "Raise vllm_max_model_length, or lower max_completion_length.", vllm_max_model_length=None
    ),
}


@dataclass(frozen=True)
class _Source:
    name: str
    selections: list[Selection]
    columns: tuple[str, ...] | None = None


def build(config: Config, context: Context) -> Trainer:
    model = context.model(config, "model_name_or_path", config.text("model_revision", None))
    config.ignore(_HARMLESS)
    config.get("max_length")  # Null, for no limit, is a value like any other.
    config.unsupported(
        "streaming dataset_streaming auto_find_batch_size parallelism_config accelerator_config"
    )
    config.unsupported("dataset_kwargs")
    for key in ("max_seq_length", "max_prompt_length"):
        if config.get(key) is not None:
            config.estimate(key, f"is not an option of TRL {TRAINER.version}, and was not applied")
    sources = _sources(config, context)
    sample = context.sample(sources[0].selections)
    sample = {key: value for key, value in sample.items() if key in (sources[0].columns or sample)}
    command = config.choice("command", ("sft", "dpo", "kto", "grpo"), None) or _infer(config, sample)
    options = TrlOptions(
        command,
        model.templates,
        {},
        model.tokens.get("eos_token", ""),
        model.special,
        model.tokens.get("bos_token"),
        model.processor is not None,
        "image" in sample or "images" in sample,
        layout=layout_of(sample) if sample else None,
    )
    trainer = Trainer(
        command,
        (),
        read_schedule(config),
        None if config.values.get("max_length", 0) is None else config.integer("max_length", 1024, least=1),
        held_out=config.number("test_split_size", 0),
        remedies=_REMEDIES,
        generates=command == "grpo",
        loader=Loader(),
    )
    if command in ("sft", "dpo"):
        keep = config.choice("truncation_mode", ("keep_start", "keep_end"), "keep_start")
        options = replace(options, keep_end=keep == "keep_end")
    if command == "sft":
        options, trainer = _sft(config, context, model, sample, options, trainer)
    elif command == "grpo":
        options, trainer = _grpo(config, model, options, trainer)
    elif command == "kto" and "chosen" in sample:
        trainer = replace(trainer, schedule=replace(trainer.schedule, rows_per_record=2))
    datasets = [
        Dataset(
            one.name,
            one.selections,
            partial(_open, replace(options, columns=one.columns)),
            entry=partial(config_change, options),
        )
        for one in sources
    ]
    return replace(trainer, datasets=datasets)


def _infer(config: Config, sample: Mapping[str, Any]) -> str:
    for command, keys in _COMMAND_KEYS.items():
        if any(key in config for key in keys.split()):
            return command
    if "chosen" in sample and "rejected" in sample:
        return "dpo"
    if "completion" in sample:
        return "kto" if "label" in sample else "sft"
    return "grpo" if "prompt" in sample and "messages" not in sample else "sft"


def _sources(config: Config, context: Context) -> list[_Source]:
    if context.given is not None:
        config.ignore("datasets dataset_name dataset_config dataset_train_split")
        return [_Source(names_of(context.given), [*context.given])]
    if not (entries := config.sections("datasets")):
        if not (path := config.text("dataset_name", "")):
            raise config.error(
                "datasets", "is missing, and so is dataset_name. Set one, or pass the data's path"
            )
        name, split = config.text("dataset_config", None), config.text("dataset_train_split", "train")
        if split == "all" or not re.fullmatch(r"[\w.]+", split):
            raise config.wrong("dataset_train_split", "the name of one split (a slice goes under `datasets`)")
        return [_Source(path, context.load(config, "dataset_name", path, name=name, split=split))]
    config.ignore("dataset_name dataset_config dataset_train_split")
    sources = [_source(entry, context) for entry in entries]
    fractions = [entry.number("fraction", -1) for entry in entries]
    if max(fractions) < 0:
        return sources
    if min(fractions) < 0 or not any(fractions):
        raise config.error("datasets", "needs a fraction for all of its items or for none, and one above 0")
    shares = [
        (source, fraction / sum(fractions)) for source, fraction in zip(sources, fractions, strict=True)
    ]
    total = min(context.size(source.selections) / share for source, share in shares if share)
    return [
        replace(source, selections=context.head(source.selections, round(share * total)))
        for source, share in shares
    ]


def _source(entry: Config, context: Context) -> _Source:
    path, files = entry.required("path"), entry.get("data_files")
    selections = context.load(
        entry,
        "data_files" if files else "path",
        path,
        name=entry.text("name", None),
        data_dir=entry.text("data_dir", None),
        data_files=files,
        split=entry.text("split", "train"),
    )
    columns = entry.texts("columns", None)
    name = files if isinstance(files, str) else selections[0].inputs[0].name if files else path
    return _Source(name, selections, None if columns is None else tuple(columns))


def _sft(
    config: Config,
    context: Context,
    model: Model,
    sample: Mapping[str, Any],
    options: TrlOptions,
    trainer: Trainer,
) -> tuple[TrlOptions, Trainer]:
    templates, eos = dict(model.templates), config.text("eos_token", options.eos)
    if (path := config.text("chat_template_path", None)) and not model.template_given:
        if not path.endswith((".jinja", ".j2")):
            raise config.error(
                "chat_template_path", "names a model to clone. Pass it as --model, and unset this"
            )
        if (source := context.read_text(path)) is None:
            raise config.error("chat_template_path", f"names {path}, which is no file")
        templates = {"default": source}
    notices: tuple[str, ...] = ()
    if assistant_only := config.flag("assistant_only_loss", False):
        templates, notices = training_template(config, templates)
    text_field = config.text("dataset_text_field", "text")
    options = replace(
        options,
        templates=templates,
        arguments={"eos_token": eos} if eos != options.eos else {},
        eos=eos,
        text_field=text_field,
        assistant_only=assistant_only,
        completion_only=config.flag("completion_only_loss", "completion" in sample or not sample),
    )
    strategy, packing = config.choice("packing_strategy", _PACKERS, "bfd"), None
    if config.flag("packing", False):
        if trainer.limit is None:
            raise config.error("max_length", "is null, and packing needs a number")
        if options.vision:
            raise config.error("packing", "is on, which TRL refuses for a dataset with images")
        shuffled = config.flag("shuffle_dataset", False) or bool(trainer.held_out)
        processes = config.integer("dataset_num_proc", 1, least=1)
        packing = Packing(trainer.limit, _PACKERS[strategy], processes=processes, shuffled=shuffled)
        options = replace(options, packing=strategy)
    elif config.flag("padding_free", False) and trainer.limit is not None:
        raise config.error(
            "padding_free", "is on without packing, which TRL refuses unless max_length is null"
        )
    remedies = dict(trainer.remedies)
    if not marks_replies(templates):
        remedies["loss_on_prompt"] = setting(
            "Store each chat as a prompt and a completion, of which TRL trains the completion. Or set "
            "chat_template_path to a template with generation tags, which this one lacks, and then "
            "assistant_only_loss: true.",
            chat_template_path=None,
            assistant_only_loss=True,
        )
    if "completion" in sample and not options.completion_only:
        remedies["loss_on_prompt"] = remedies["loss_on_prompt:strings"]
    elif options.completion_only:  # The prompts that are left lie inside the completion.
        remedies["loss_on_prompt:strings"] = Remedy("repair", "Move all but the last reply to the prompt.")
    return options, replace(trainer, packing=packing, notices=notices, stop_tokens=(eos,), remedies=remedies)


def _grpo(config: Config, model: Model, options: TrlOptions, trainer: Trainer) -> tuple[TrlOptions, Trainer]:
    config.ignore(_HARMLESS_IN_GRPO)
    schedule, generations = trainer.schedule, config.integer("num_generations", 8, least=2)
    at_once = schedule.batch_size * schedule.devices
    batch = config.integer("steps_per_generation", schedule.accumulation, least=1) * at_once
    batch = config.integer("generation_batch_size", batch, least=1)
    if batch % generations or batch % at_once:
        raise config.error(
            "num_generations",
            f"({generations}) and the batch size ({at_once}) must divide the generation batch ({batch}). "
            "If there are several devices, pass --trainer-arg world_size=N",
        )
    passes = config.integer("num_iterations", 1, least=1) * batch // at_once
    served = config.flag("use_vllm", False)
    limit = (
        config.integer("vllm_max_model_length", model.tokenizer.context, least=1)
        if served
        else model.tokenizer.context
    )
    options = replace(
        options,
        arguments=config.mapping("chat_template_kwargs"),
        served=served,
        completion_room=config.integer("max_completion_length", 512),
    )
    schedule = replace(schedule, prompts_at_once=batch // generations, passes=passes)
    return options, replace(trainer, schedule=schedule, limit=limit)


def _open(options: TrlOptions, setup: RenderSetup) -> Encoder:
    labels = Labels(options)
    is_templated = options.layout != "a prompt as a string"
    read, write = TrlReader(options, setup).read, partial(write_record, options)
    codec = Codec(read, write, is_templated=is_templated, media=MediaForm(plain=True))
    return Encoder(codec, open_renderer(setup), labels.mask, labels.cut)


TRAINER = TrainerType(
    "trl",
    "1.16.0",
    "trl",
    build,
    "model_name_or_path datasets dataset_name dataset_config dataset_train_split dataset_text_field "
    "assistant_only_loss completion_only_loss chat_template_path truncation_mode use_peft model_revision",
)
