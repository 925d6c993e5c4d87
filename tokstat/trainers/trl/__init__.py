"""TRL: `trl sft`, `trl dpo`, `trl kto` and `trl grpo`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tokstat.trainers.base import Context, Dataset, Model, Selection, Trainer, TrainerType
from tokstat.trainers.config import Config
from tokstat.trainers.loader import Loader
from tokstat.trainers.packing import Packing, best_fit_decreasing, split_then_best_fit, wrapped
from tokstat.trainers.schedule import Schedule, read_schedule
from tokstat.trainers.selections import head, load, size
from tokstat.trainers.trl.encoder import Options, layout_of, open_encoder
from tokstat.trainers.trl.templates import training_template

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
_ADVICE = {
    "template_error": "the run would stop at the first of these: fix them, or change chat_template_path",
    "trainer_drops": "raise max_length",
    "trainer_cuts": "raise max_length",
    "nothing_trained": "raise max_length",
    "end_of_turn_cut": "raise max_length",
    "header_cut": "raise max_length",
    "end_of_turn_untrained": "set chat_template_path to a template whose generation tags include it",
    "loss_on_prompt": "set assistant_only_loss: true, or completion_only_loss: true",
    "double_bos": "remove the BOS from the text: the tokenizer adds one",
    "dropped_content": "rename the roles to user and assistant, or set chat_template_path",
    "little_room": "raise vllm_max_model_length, or lower max_completion_length",
}


@dataclass(frozen=True)
class UnpairedSchedule(Schedule):
    """KTO makes two rows of a pair."""

    def steps(self, rows: int) -> int | None:
        return super().steps(2 * rows)


@dataclass(frozen=True)
class GenerationSchedule(Schedule):
    """GRPO takes prompts in whole generation batches, and passes over each several times."""

    prompts_at_once: int = 1
    passes: int = 1

    def steps(self, rows: int) -> int | None:
        return super().steps(rows // self.prompts_at_once * self.passes * self.batch_size * self.devices)


@dataclass(frozen=True)
class _Source:
    name: str
    selections: list[Selection]
    columns: tuple[str, ...] | None = None


def build(config: Config, context: Context) -> Trainer:
    model = context.model(config, "model_name_or_path", config.text("model_revision", None))
    config.ignore(_HARMLESS)
    config.unsupported(
        "streaming dataset_streaming auto_find_batch_size parallelism_config accelerator_config"
    )
    config.unsupported("dataset_kwargs")
    for key in ("max_seq_length", "max_prompt_length"):
        if config.get(key) is not None:
            config.estimate(key, f"is not an option of TRL {TRAINER.version}, and was not applied")
    sources = _sources(config, context)
    sample = context.sample(sources[0].selections[0].paths)
    sample = {key: value for key, value in sample.items() if key in (sources[0].columns or sample)}
    command = config.choice("command", ("sft", "dpo", "kto", "grpo"), None) or _infer(config, sample)
    options = Options(
        command,
        model.templates,
        {},
        model.tokens.get("eos_token", ""),
        (model.prefix, model.suffix),
        model.tokens.get("bos_token"),
        model.processor is not None,
        None if "max_length" in config and config.get("max_length") is None else _max_length(config),
    )
    trainer = Trainer(
        command,
        (),
        read_schedule(config),
        held_out=config.number("test_split_size", 0),
        advice=_ADVICE,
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
        trainer = replace(trainer, schedule=UnpairedSchedule(**vars(trainer.schedule)))
    datasets = [
        Dataset(one.name, one.selections, partial(open_encoder, replace(options, columns=one.columns)))
        for one in sources
    ]
    return replace(trainer, datasets=datasets, limit=options.limit)


def _max_length(config: Config) -> int:
    return config.integer("max_length", 1024, least=1)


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
    if context.paths is not None:
        config.ignore("datasets dataset_name dataset_config dataset_train_split")
        return [_Source(", ".join(context.paths), [Selection(tuple(context.paths))])]
    if not (entries := config.sections("datasets")):
        if not (path := config.text("dataset_name", "")):
            raise config.error(
                "datasets", "is missing, and so is dataset_name. Set one, or pass the data's path"
            )
        name, split = config.text("dataset_config", None), config.text("dataset_train_split", "train")
        if split == "all" or not re.fullmatch(r"[\w.]+", split):
            raise config.wrong("dataset_train_split", "the name of one split (a slice goes under `datasets`)")
        return [_Source(path, load(context, config, "dataset_name", path, name=name, split=split))]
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
    total = min(size(context, source.selections) / share for source, share in shares if share)
    return [
        replace(source, selections=head(context, source.selections, round(share * total)))
        for source, share in shares
    ]


def _source(entry: Config, context: Context) -> _Source:
    path, files = entry.required("path"), entry.get("data_files")
    selections = load(
        context,
        entry,
        "data_files" if files else "path",
        path,
        name=entry.text("name", None),
        data_dir=entry.text("data_dir", None),
        data_files=files,
        split=entry.text("split", "train"),
    )
    columns = entry.texts("columns", None)
    name = files if isinstance(files, str) else selections[0].paths[0] if files else path
    return _Source(name, selections, None if columns is None else tuple(columns))


def _sft(
    config: Config,
    context: Context,
    model: Model,
    sample: Mapping[str, Any],
    options: Options,
    trainer: Trainer,
) -> tuple[Options, Trainer]:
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
        layout=layout_of(sample) if sample else None,
        assistant_only=assistant_only,
        completion_only=config.flag("completion_only_loss", "completion" in sample or not sample),
    )
    strategy, packing = config.choice("packing_strategy", _PACKERS, "bfd"), None
    if config.flag("packing", False):
        if options.limit is None:
            raise config.error("max_length", "is null, and packing needs a number")
        if "image" in sample or "images" in sample:
            raise config.error("packing", "is on, which TRL refuses for a dataset with images")
        shuffled = config.flag("shuffle_dataset", False) or bool(trainer.held_out)
        processes = config.integer("dataset_num_proc", 1, least=1)
        packing = Packing(options.limit, _PACKERS[strategy], processes=processes, shuffled=shuffled)
        options = replace(options, packing=strategy)
    elif config.flag("padding_free", False) and options.limit is not None:
        raise config.error(
            "padding_free", "is on without packing, which TRL refuses unless max_length is null"
        )
    return options, replace(trainer, packing=packing, notices=notices)


def _grpo(config: Config, model: Model, options: Options, trainer: Trainer) -> tuple[Options, Trainer]:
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
    limit = config.integer("vllm_max_model_length", model.context, least=1) if served else model.context
    options = replace(
        options,
        arguments=config.mapping("chat_template_kwargs"),
        limit=limit,
        served=served,
        completion_room=config.integer("max_completion_length", 512),
    )
    schedule = GenerationSchedule(**vars(schedule), prompts_at_once=batch // generations, passes=passes)
    return options, replace(trainer, schedule=schedule)


TRAINER = TrainerType(
    "trl",
    "1.16.0",
    "trl",
    build,
    "model_name_or_path datasets dataset_name dataset_config dataset_train_split dataset_text_field "
    "assistant_only_loss completion_only_loss chat_template_path truncation_mode use_peft model_revision",
)
