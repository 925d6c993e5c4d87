"""axolotl: supervised fine-tuning, and DPO."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from tokstat.backends.base import MISTRAL_COMMON, TokenizerClass
from tokstat.findings import Remedy
from tokstat.sources import Selection
from tokstat.trainers.axolotl import chat, instructions, multimodal, pairs
from tokstat.trainers.axolotl.datasets import load_entry
from tokstat.trainers.axolotl.limits import Limits
from tokstat.trainers.axolotl.options import Shared
from tokstat.trainers.axolotl.packing import first_fit
from tokstat.trainers.axolotl.templates import main_templates
from tokstat.trainers.base import Dataset, EncoderOpener, Trainer, TrainerType, limit_remedies, setting
from tokstat.trainers.config import NAMES, Config
from tokstat.trainers.context import Context, names_of
from tokstat.trainers.loader import Loader
from tokstat.trainers.model import Model
from tokstat.trainers.new_files import DataSetting, new_file
from tokstat.trainers.packing import Packing, next_fit
from tokstat.trainers.schedule import Schedule, read_devices

_PACKING_ATTENTION = ("flash_attention", "flex_attention", "xformers", "sage", "flash-attn")
_PACKING_FLAGS = ("flash_attention", "flex_attention", "xformers_attention", "sage_attention")
_TOKEN_COLUMNS = {"input_ids", "attention_mask", "labels"}
_NAMES = {kind: tuple(names.split()) for kind, names in NAMES["axolotl"].items()}
_REMEDIES = limit_remedies("sequence_len") | {
    "template_error": Remedy(
        "filter", "The run would stop at the first of these: fix them, or change chat_template."
    ),
    "trainer_drops": Remedy(
        "shorten", "Raise sequence_len, or set excess_length_strategy: truncate.", {"sequence_len": None}
    ),
    **dict.fromkeys(
        ("nothing_trained:messages", "trainer_drops:messages"),
        setting("The mask leaves nothing: check roles_to_train and roles.", roles_to_train=None),
    ),
    "never_stops": setting(
        "Set eos_token under special_tokens to the token that ends the template's replies.",
        special_tokens=None,
    ),
    "end_of_turn_untrained": setting(
        "Set eot_tokens to the template's end of turn, and train_on_eos: turn.",
        eot_tokens=None,
        train_on_eos="turn",
    ),
    "loss_on_prompt": setting("Set the dataset's roles_to_train to [assistant].", roles_to_train=None),
    "double_bos": Remedy("repair", "Remove the BOS from the format or the template: the tokenizer adds one."),
    "dropped_content": setting("Check roles, message_property_mappings and chat_template."),
}
_ON_INPUTS = {"loss_on_prompt": setting("Set train_on_inputs to false.", train_on_inputs=False)}


@dataclass(frozen=True)
class AxolotlSchedule(Schedule):
    """axolotl works out the steps itself, and passes them on as `max_steps`."""

    packs_at_once: int | None = None
    """The packs that make one batch, with packing."""

    def with_batch_size(self, size: int) -> Self:
        return replace(super().with_batch_size(size), packs_at_once=self.packs_at_once and size)

    def steps(self, rows: int) -> int | None:
        if self.packs_at_once and rows < self.packs_at_once * self.devices:
            return 0  # The sampler leaves out an incomplete batch, so the loader is empty.
        if self.max_steps or not rows:
            return self.max_steps or 0
        together = self.accumulation * self.devices
        if self.packs_at_once is None:
            return math.ceil(rows * self.epochs / (self.batch_size * together))
        steps = math.floor(max(rows // self.packs_at_once // together, 1) * self.epochs)
        return steps - math.ceil(self.epochs) * self.drop_last


def build(config: Config, context: Context) -> Trainer:
    model = _model(config, context)
    config.ignore(NAMES["transformers"]["harmless"])
    config.apply_lists("axolotl")
    config.section("accelerator_config").ignore("gradient_accumulation_kwargs non_blocking use_*")
    for plugin in config.texts("plugins", []):
        if not any(name in plugin.lower() for name in _NAMES["harmless_plugins"]):
            config.estimate("plugins", f"has {plugin}, which may change tokens")
    if config.get("pretraining_dataset"):
        raise config.error(
            "pretraining_dataset", "is not followed. List the data under datasets, as type: completion"
        )
    command = config.choice("command", ("train", "preprocess", "sft", "dpo"), None)
    stage = config.choice("rl", ("dpo", "ipo"), "dpo" if command == "dpo" else "sft")
    packed = config.flag("sample_packing", False) and stage == "sft"
    length = config.integer("sequence_len", 512, least=1)
    limits = Limits(
        config.choice("excess_length_strategy", ("drop", "truncate", "raise"), "drop"),
        config.integer("min_sample_len", 0) or 2,
        packed,
    )
    special = config.section("special_tokens")
    renamed = {key: special.text(key, "") for key in ("bos_token", "eos_token", "pad_token", "unk_token")}
    renamed = {key: token for key, token in renamed.items() if token}
    added = (*renamed.values(), *config.texts("tokens", []), *special.texts("additional_special_tokens", []))
    shared = Shared(
        config,
        context,
        model,
        {**model.tokens, **renamed},
        added,
        main_templates(config, context, model),
        limits,
        config.flag("train_on_inputs", False),
    )
    entries = config.sections("datasets")
    if not entries:
        if context.given is None:
            raise config.error("datasets", "is missing. Set it, or pass the data's path")
        entries = [config]  # Without a list, a dataset's options stand beside the others.
    if context.given is not None:
        for entry in entries[1:]:
            entry.ignore("*")
        entries = entries[:1]
    datasets = [_dataset(entry, at, shared, stage) for at, entry in enumerate(entries)]
    schedule, packing = _schedule(config), None
    if packed:
        schedule, packing = _packing(config, schedule, length, len(entries))
    held_out = 0 if config.get("test_datasets") else config.number("val_set_size", 0)
    return Trainer(
        stage,
        datasets,
        schedule,
        length,
        packing,
        held_out=held_out,
        added_tokens=added,
        stop_tokens=(renamed.get("eos_token", ""),),
        remedies=_REMEDIES | _ON_INPUTS if shared.train_on_inputs else _REMEDIES,
        loader=Loader(),
        data_settings=[_data_setting(entries, config.source if context.settings.trainer_command else None)],
    )


def _model(config: Config, context: Context) -> Model:
    names = " ".join(
        str(config.values.get(key)) for key in ("base_model", "base_model_config", "tokenizer_config")
    )
    named = TokenizerClass(
        config.text("tokenizer_type", "AutoTokenizer"), config.flag("tokenizer_legacy", None)
    )
    mistral = config.flag("tokenizer_use_mistral_common", "magistral" in names.lower())
    context.tokenizer_class = MISTRAL_COMMON if mistral else named
    key = "tokenizer_config" if config.text("tokenizer_config", "") else "base_model"
    model = context.model(config, key, config.text("revision_of_model", None))
    if mistral and not model.tokenizer.spells_chat:
        config.estimate("tokenizer_use_mistral_common", "is followed only for a model with a tekken.json")
    if named != TokenizerClass() and model.tokenizer.versions.get("transformers", "").startswith("4."):
        config.estimate("tokenizer_type", "or tokenizer_legacy means another tokenizer in transformers 5")
    return model


def _dataset(entry: Config, index: int, shared: Shared, stage: str) -> Dataset:
    context = shared.context
    entry.ignore(
        "ds_type trust_remote_code preprocess_shards shards_idx conversation field_human field_model"
    )
    if context.given is not None:
        entry.ignore("path split name data_files revision shards weight")
        name, selections = names_of(context.given), [*context.given]
    else:
        name, selections = entry.required("path"), _selections(entry, context, stage)
    data = [*context.data_of(index, selections)]
    opener = pairs.opener(entry, shared) if stage != "sft" else _opener(entry, shared, data)
    return Dataset(name, selections, opener, entry=partial(_entry_for, entry, entry is shared.config))


def _opener(entry: Config, shared: Shared, selections: list[Selection]) -> EncoderOpener:
    if shared.config.get("processor_type"):
        return multimodal.opener(entry, shared)
    shared.config.unsupported("skip_prepare_dataset")
    columns = {*shared.context.sample(selections)}
    if "input_ids" in columns and not columns >= _TOKEN_COLUMNS:  # A later record may have the others.
        columns.update(shared.context.columns(selections))
    if columns >= _TOKEN_COLUMNS:
        entry.ignore("*")
        return partial(instructions.open_tokenized, shared.limits)
    if entry.get("type", "chat_template" if entry is shared.config else None) == "chat_template":
        return chat.opener(entry, shared, selections)
    if shared.model.tokenizer.spells_chat:
        shared.config.estimate("tokenizer_use_mistral_common", "is followed only for type: chat_template")
    return instructions.opener(entry, shared)


def _entry_for(entry: Config, is_whole_config: bool, path: str, written: Collection[str]) -> str:
    """An item of `datasets`. JSON is YAML too."""
    options = _without_place(entry)
    if "input_ids" in written:
        options = {"type": None}
    elif is_whole_config:
        own = {key: value for key, value in options.items() if key.startswith(_NAMES["dataset_reading"])}
        options = {"type": "passthrough" if "chosen" in written else "chat_template"} | own
    lines = (
        f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in {"path": path, **options}.items()
    )
    return "datasets:\n  - " + "\n    ".join(lines)


def _data_setting(entries: list[Config], file: str | None) -> DataSetting:
    """A command line cannot hold `datasets`, so under a command they go into its `file`."""
    items = [{"path": new_file(at), **_without_place(one)} for at, one in enumerate(entries)]
    return DataSetting({"datasets": items}, file)


def _without_place(entry: Config) -> dict[str, Any]:
    return {key: value for key, value in entry.values.items() if key not in _NAMES["dataset_place"]}


def _selections(entry: Config, context: Context, stage: str) -> list[Selection]:
    names = entry.texts("name", [None])
    selections = [one for name in names for one in load_entry(entry, context, name, stage != "sft")]
    shards, weight = entry.integer("shards", 1, least=1), entry.number("weight", 1)
    if not 0 < weight <= 1:
        raise entry.wrong("weight", "a share above 0, up to 1")
    if shards == weight == 1 or stage != "sft":  # Under `rl`, axolotl applies neither.
        return selections
    whole, longer = divmod(context.size(selections), shards)
    records = whole + (entry.integer("shards_idx", 0) < longer)
    return context.draw(selections, min(records, max(int(records * weight), 1))) or [
        selections[0]._replace(stop=0)
    ]


def _schedule(config: Config) -> AxolotlSchedule:
    batch_size = config.integer("micro_batch_size", 1, least=1)
    accumulation = config.integer("gradient_accumulation_steps", 1, least=1)
    if whole_batch := config.integer("batch_size", 0):
        accumulation = max(whole_batch // batch_size, 1)
    shared = math.prod(config.integer(f"{kind}_parallel_size", 1) or 1 for kind in ("context", "tensor"))
    workers = config.integer("ray_num_workers", 1, least=1) if config.flag("use_ray", False) else None
    return AxolotlSchedule(
        batch_size,
        accumulation,
        config.number("num_epochs", 1),
        max(read_devices(config, workers) // shared, 1),
        config.integer("max_steps", 0) or None,
        config.flag("dataloader_drop_last", False),
    )


def _packing(
    config: Config, schedule: AxolotlSchedule, length: int, datasets: int
) -> tuple[AxolotlSchedule, Packing]:
    attention = config.text("attn_implementation", "")
    flattened = any(word in attention for word in _PACKING_ATTENTION)
    flattened |= any(config.flag(key, False) for key in _PACKING_FLAGS)
    flattened &= not config.flag("multipack_real_batches", False)
    shuffled = datasets > 1 and (
        config.flag("shuffle_merged_datasets", True) or config.flag("shuffle_before_merging_datasets", False)
    )
    most_rows = config.integer("sample_packing_bin_size", 200) or length * schedule.batch_size
    packing = Packing(
        length * schedule.batch_size if flattened else length,
        next_fit if config.flag("sample_packing_sequentially", False) else partial(first_fit, most_rows),
        config.integer("sample_packing_group_size", 100_000, least=1),
        shuffled=shuffled or not config.flag("curriculum_sampling", False),
    )
    return replace(schedule, packs_at_once=1 if flattened else schedule.batch_size), packing


TRAINER = TrainerType("axolotl", "0.21.0", "axolotl", build, NAMES["axolotl"]["keys"], AxolotlSchedule)
