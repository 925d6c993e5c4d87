"""TRL's commands, and the scripts of alignment-handbook and open-r1 that are built on its trainers."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tokstat.findings import MIXED_SHAPES, Remedy
from tokstat.formats import Codec
from tokstat.formats.media_writers import MediaForm
from tokstat.render import RenderSetup, open_renderer
from tokstat.trainers.base import Dataset, Encoder, Trainer, TrainerType, limit_remedies, setting
from tokstat.trainers.config import NAMES, Config
from tokstat.trainers.context import Context
from tokstat.trainers.loader import Loader
from tokstat.trainers.model import Model
from tokstat.trainers.packing import Packing, best_fit_decreasing, split_then_best_fit, wrapped
from tokstat.trainers.schedule import read_devices, read_schedule
from tokstat.trainers.trl.command import read_command
from tokstat.trainers.trl.datasets import DatasetEntry, data_settings, read_datasets
from tokstat.trainers.trl.devices import launched_by_trl
from tokstat.trainers.trl.fillers import fillers
from tokstat.trainers.trl.labels import Labels
from tokstat.trainers.trl.options import TrlOptions
from tokstat.trainers.trl.records import TrlReader, layout_of
from tokstat.trainers.trl.templates import marks_replies, read_template, training_template
from tokstat.trainers.trl.writer import config_change, write_record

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
    "dropped_content": setting("Remove it, or set chat_template_path to a template that renders it."),
    "dropped_content:system": Remedy("repair", "Make the system prompt the first of the messages."),
    "little_room": setting(
        "Raise vllm_max_model_length, or lower max_completion_length.", vllm_max_model_length=None
    ),
}


def build(config: Config, context: Context) -> Trainer:
    model = context.model(config, "model_name_or_path", config.text("model_revision", None))
    for key in config.values.keys() & NAMES["trl"]["nullable"].split():
        if str(config.values[key]).lower() in ("none", "null"):
            config.values[key] = None
    config.apply_lists("trl")
    entries, held_out = read_datasets(config, context)
    first = next((one for one in entries if one.selections), entries[0])
    sample = context.sample(first.selections)
    sample = {key: value for key, value in sample.items() if key in (first.columns or sample)}
    command = read_command(config, sample, model.processor is not None)
    options = _options(config, context, model, command, sample)
    devices = read_devices(config, launched_by_trl(config, bool(context.settings.trainer_command)))
    pads = [context.first_features(context.data_of(at, one.selections)) for at, one in enumerate(entries)]
    loader = Loader(pads=pads, concatenates=[one.columns for one in entries], fillers=fillers(options))
    trainer = Trainer(
        command,
        (),
        read_schedule(config, devices),
        _limit(config, context.version),
        held_out=held_out,
        splits_first=True,
        remedies=_REMEDIES,
        generates=options.generates or command == "reward",
        loader=loader,
    )
    if command in ("sft", "dpo"):
        keep = config.choice("truncation_mode", ("keep_start", "keep_end"), "keep_start")
        options = replace(options, keep_end=keep == "keep_end")
    if command == "sft":
        options, trainer = _sft(config, sample, options, trainer)
    elif options.generates:
        options, trainer = _online(config, model, options, trainer)
    elif command == "kto" and "chosen" in sample:
        trainer = replace(trainer, schedule=replace(trainer.schedule, rows_per_record=2))
    options = replace(options, null_columns=_null_columns(context, entries, loader.fillers))
    datasets = [
        Dataset(
            one.name,
            one.selections,
            partial(_open, replace(options, columns=one.columns)),
            entry=partial(config_change, options),
        )
        for one in entries
    ]
    return replace(trainer, datasets=datasets, data_settings=data_settings(config, context, entries))


def _null_columns(context: Context, entries: list[DatasetEntry], names: Collection[str]) -> tuple[str, ...]:
    """Those of `names` that the data has. Concatenating gives each entry the others' columns."""
    if not names:
        return ()
    found = {
        name
        for at, one in enumerate(entries)
        for name in context.columns(context.data_of(at, one.selections), whole_array=False)
        if one.columns is None or name in one.columns
    }
    return tuple(name for name in names if name in found)


def _limit(config: Config, version: str) -> int | None:
    for key, use in (
        ("max_seq_length", "was taken for max_length"),
        ("max_prompt_length", "was not applied"),
    ):
        if config.get(key) is not None:
            config.estimate(key, f"is an option of a TRL older than {version}, and {use}")
    if config.get("max_length") is None and "max_length" in config:
        return None
    return config.integer("max_length", config.integer("max_seq_length", 1024, least=1), least=1)


def _is_script(config: Config) -> bool:
    """Whether the config is for a script of alignment-handbook or open-r1."""
    rewards = {*NAMES["trl"]["script_rewards"].split()}.intersection(config.texts("reward_funcs", ()))
    return bool(rewards) or any(key in config for key in NAMES["trl"]["scripts"].split())


def _options(
    config: Config, context: Context, model: Model, command: str, sample: Mapping[str, Any]
) -> TrlOptions:
    """With the tokenizer or the processor as the command sets it up."""
    major, minor, _ = map(int, context.version.split("."))
    family: Any = getattr(model.media.processor, "family", model.media.processor)
    takes_images = family is None or "image" in family.defaults or (major, minor) < (1, 17)
    processor = bool(model.processor) and takes_images and command != "reward" and not _is_script(config)
    templates, eos = model.templates, model.tokens.get("eos_token", "")
    if model.processor and not (processor or model.template_given):
        templates = model.tokenizer.templates
    chosen, arguments = config.text("chat_template", None), {}
    if command in ("sft", "reward"):
        if (eos := config.text("eos_token", eos)) != model.tokens.get("eos_token", ""):
            arguments = {"eos_token": eos}
        if (path := config.text("chat_template_path", None)) and not model.template_given:
            chosen = read_template(config, context, path)
    if chosen and not model.template_given:
        templates = {"default": chosen}
    if command == "sft" and not templates and _is_script(config):
        config.estimate("chat_template", "is missing, so the script sets up ChatML, which is not followed")
    return TrlOptions(
        command,
        (major, minor),
        templates,
        arguments,
        eos,
        processor,
        command != "reward" and ("image" in sample or "images" in sample),
        layout=layout_of(sample) if sample else None,
    )


def _sft(
    config: Config, sample: Mapping[str, Any], options: TrlOptions, trainer: Trainer
) -> tuple[TrlOptions, Trainer]:
    templates, notices = options.templates, tuple[str, ...]()
    if assistant_only := config.flag("assistant_only_loss", False):
        templates, notices = training_template(config, templates, options.release)
    is_completed = "prompt" in sample and "completion" in sample
    options = replace(
        options,
        templates=templates,
        text_field=config.text("dataset_text_field", "text"),
        assistant_only=assistant_only,
        completion_only=config.flag("completion_only_loss", is_completed or not sample),
    )
    strategy, packing = config.choice("packing_strategy", _PACKERS, "bfd"), None
    if config.flag("packing", False):
        if trainer.limit is None:
            raise config.error("max_length", "is null, and packing needs a number")
        if options.vision:
            raise config.error("packing", "is on, which TRL refuses for a dataset with images")
        shuffled = config.flag("shuffle_dataset", False) or bool(
            trainer.held_out or config.get("dataset_mixture")
        )
        processes = config.integer("dataset_num_proc", 1, least=1)
        packing = Packing(trainer.limit, _PACKERS[strategy], processes=processes, shuffled=shuffled)
        options = replace(options, packing=strategy)
    elif config.flag("padding_free", False):
        if options.vision:
            raise config.error("padding_free", "is on, which TRL refuses for a dataset with images")
        if trainer.limit is not None and options.release < (1, 20):
            raise config.error("padding_free", "needs packing, or max_length: null, before TRL 1.20")
        trainer = replace(trainer, masks_first_label=True)
    remedies = dict(trainer.remedies)
    if not marks_replies(templates, options.release):
        remedies["loss_on_prompt"] = setting(
            "Store each chat as a prompt and a completion, of which TRL trains the completion. Or set "
            "chat_template_path to a template with generation tags, which this one lacks, and then "
            "assistant_only_loss: true.",
            chat_template_path=None,
            assistant_only_loss=True,
        )
    if options.layout == "a prompt as a string" or not marks_replies(templates, options.release):
        remedies[MIXED_SHAPES] = Remedy("repair", "Store each chat as a prompt and a completion.")
    elif not assistant_only:
        remedies[MIXED_SHAPES] = setting("Train only the replies of both.", assistant_only_loss=True)
    if is_completed and not options.completion_only:
        remedies["loss_on_prompt"] = remedies["loss_on_prompt:strings"]
    elif options.completion_only:  # The prompts that are left lie inside the completion.
        remedies["loss_on_prompt:strings"] = Remedy("repair", "Move all but the last reply to the prompt.")
    if options.release >= (1, 20) and options.layout in ("messages", "a prompt as messages"):
        remedies["never_stops"] = setting(
            "Set eos_token to the token that ends the template's replies. TRL adds it only to "
            "generation_config.json, which is not saved with an adapter.",
            eos_token=None,
        )
    stops = (options.eos,)
    return options, replace(trainer, packing=packing, notices=notices, stop_tokens=stops, remedies=remedies)


def _online(
    config: Config, model: Model, options: TrlOptions, trainer: Trainer
) -> tuple[TrlOptions, Trainer]:
    """GRPO and RLOO, which generate several completions for each prompt."""
    if _is_script(config):
        column, system = config.text("dataset_prompt_column", "prompt"), config.text("system_prompt", None)
        options = replace(options, prompt_column=column, system_prompt=system, layout="a prompt as a string")
    schedule = trainer.schedule
    generations = config.integer("num_generations", 2 if options.command == "rloo" else 8, least=2)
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
    remedies = {code: one for code, one in _REMEDIES.items() if "max_length" not in one.trainer_options}
    return options, replace(trainer, schedule=schedule, limit=limit, remedies=remedies)


def _open(options: TrlOptions, setup: RenderSetup) -> Encoder:
    labels = Labels(options)
    is_templated = options.layout != "a prompt as a string" or options.prompt_column is not None
    read, write = TrlReader(options, setup).read, partial(write_record, options)
    reserved = ("labels",) * options.reads_labels
    codec = Codec(read, write, is_templated=is_templated, media=MediaForm(plain=True), reserved=reserved)
    return Encoder(codec, open_renderer(setup), labels.mask, labels.cut)


TRAINER = TrainerType(
    "trl",
    "1.20.0",
    "trl",
    build,
    NAMES["trl"]["keys"],
    other_versions=("1.16.0", "1.17.1", "1.21.0"),
)
