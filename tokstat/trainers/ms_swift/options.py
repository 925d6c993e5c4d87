"""From an ms-swift config to a trainer."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from tokstat.findings import Remedy
from tokstat.formats import Codec
from tokstat.formats.media_writers import MediaForm
from tokstat.render import RenderSetup, open_template
from tokstat.render.prompts.checks import writes_date
from tokstat.render.prompts.ms_swift import why_left_out
from tokstat.render.prompts.parts import TEXT
from tokstat.trainers.base import (
    Dataset,
    Encoder,
    Trainer,
    everything,
    limit_remedies,
    marked,
    nothing,
    setting,
)
from tokstat.trainers.config import Config
from tokstat.trainers.context import Context
from tokstat.trainers.cuts import Cut, drop_longer, slice_into_rows
from tokstat.trainers.launchers import node_devices, visible_devices
from tokstat.trainers.model import Model
from tokstat.trainers.ms_swift.columns import ColumnMapping
from tokstat.trainers.ms_swift.command import (
    LAUNCHER_VARIABLES,
    PAIRWISE,
    is_megatron,
    read_launcher,
    read_stage,
)
from tokstat.trainers.ms_swift.datasets import loader, read_datasets
from tokstat.trainers.ms_swift.jinja import read_for_jinja
from tokstat.trainers.ms_swift.limits import emptiest_fit, truncate
from tokstat.trainers.ms_swift.media import VARIABLES, read_environment, read_media
from tokstat.trainers.ms_swift.models import context_size, listed_model
from tokstat.trainers.ms_swift.names import listed
from tokstat.trainers.ms_swift.records import SwiftReader
from tokstat.trainers.ms_swift.render import SwiftRenderer, SwiftRules
from tokstat.trainers.ms_swift.schedule import megatron_schedule, swift_schedule
from tokstat.trainers.ms_swift.template import read_template
from tokstat.trainers.ms_swift.writer import UNTRAINED, write_record
from tokstat.trainers.new_files import DataSetting, new_file
from tokstat.trainers.packing import Packing, next_fit
from tokstat.trainers.schedule import read_devices

_REMEDIES = limit_remedies("max_length") | {
    "trainer_drops": Remedy("shorten", "Raise max_length, or set truncation_strategy.", {"max_length": None}),
    "nothing_trained:messages": setting("See loss_scale, and the messages' `loss`.", loss_scale=None),
    "never_stops": setting("Set `template` to the one for this model.", template=None),
    "format_differs": setting(
        "Set `template` to one that writes the model's prompt, if docs/ms-swift-formats.md has any, and see "
        "`system`. Otherwise serve the model with the format that it is trained on.",
        template=None,
    ),
    "end_of_turn_cut": Remedy(
        "shorten", "Raise max_length, or set truncation_strategy to delete.", {"max_length": None}
    ),
    "end_of_turn_untrained": setting("See loss_scale, and whether `template` is the model's."),
    "loss_on_prompt": setting("Set loss_scale to default.", loss_scale="default"),
    "double_bos": Remedy("repair", "Remove the BOS token from the data, or change `template`."),
    "trainer_skips": setting("Fix the record, or name its columns with `columns`.", columns=None),
    "dropped_content": Remedy("repair", "Write reasoning inline in <think> tags, and see preserve_thinking."),
}


def build(config: Config, context: Context) -> Trainer:
    megatron, launcher = is_megatron(config), read_launcher(config)
    generated = listed("harmless_in_megatron" if megatron else "harmless")
    config.ignore(" ".join(generated.intersection(config.values)))
    config.apply_lists("ms-swift")
    config.choice("task_type", ("causal_lm",), None)
    notices: list[str] = []
    model = context.model(config, "model", config.text("model_revision", None))
    streaming = config.flag("streaming", False)
    shuffled = config.flag("dataset_shuffle", True)
    share = 0 if streaming else _held_out_share(config, megatron)
    on_hugging_face = config.flag("use_hf", False) or launcher.flag("USE_HF", False)
    datasets, held_out, estimates_if = read_datasets(
        config, context, shuffled and not streaming, share, on_hugging_face
    )
    renamed = tuple((old, str(new)) for old, new in config.mapping("columns").items())
    automatic = not config.flag("disable_auto_column_mapping", False)
    found = (context.columns(context.data_of(at, own)) for at, (_, own) in enumerate(datasets))
    columns = [ColumnMapping(renamed, automatic, (*names,)) for names in found]
    stage = read_stage(config, context.sample(datasets[0][1]), columns[0], megatron)
    limit, strategy = _limit(config, model, stage)
    generates = stage == "grpo" or (stage == "gkd" and _student_writes(config, megatron, strategy))
    encoding = "grpo" if generates else stage
    name, rules, added = read_template(config, context, model, encoding, notices)
    prompt = rules.prompt
    if strategy == "split" and (rules.chat or stage not in ("pt", "sft")):
        raise config.error("truncation_strategy", "can be split only in pre-training")
    if encoding == "gkd" and strategy != "delete":
        limit = None  # It encodes the dataset's replies without a limit.
    packing = _packing(config, limit, shuffled, streaming)
    jinja = config.choice("template_backend", ("swift", "jinja"), "swift") == "jinja"
    if stage == "kto" and strategy == "delete" and config.get("loss_type") != "apo_zero_unpaired":
        config.estimate("rlhf_type", "kto also drops a record if it is too long with another's reply")
    needs_lengths = bool(packing) or config.flag("group_by_length", False)
    lazy = config.flag("lazy_tokenize", prompt.multimodal and not (needs_lengths or streaming))
    replaced = (lazy or stage in ("grpo", "gkd")) and strategy == "delete"
    if replaced:
        notices.append("ms-swift draws another record in the place of each that it drops here.")
    rows = sum(context.size(selections) for _, selections in datasets) - held_out if replaced else None
    # Without NPROC_PER_NODE, one process uses all the devices that a command lists.
    each = 1 if context.settings.trainer_command and visible_devices() else None
    devices = read_devices(config, node_devices(launcher, each))
    schedule = (megatron_schedule if megatron else swift_schedule)(config, devices, stage)
    environment = read_environment(config, prompt, notices)
    templates = dict(model.templates) if jinja else None
    opener = partial(_open, rules, encoding, strategy, templates)
    own = listed_model(model, config.text("model", ""), config.text("model_type", None)).template
    media_root = environment.text("ROOT_IMAGE_DIR", "")
    return Trainer(
        stage,
        [
            Dataset(path, selections, partial(opener, own), media_root)
            for (path, selections), own in zip(datasets, columns, strict=True)
        ],
        replace(schedule, fixed_rows=rows),
        limit,
        packing,
        masks_first_label=True,
        held_out=held_out,
        splits_first=True,
        estimates_if=estimates_if,
        generates=generates,
        takes_ids=False,
        dated=writes_date(prompt, rules.tools),
        added_tokens=added,
        stop_tokens=(*prompt.stop_words, (prompt.end or prompt.reply).rpartition(TEXT)[2].strip()),
        prompt_format=name if rules.chat and not jinja else None,
        listed_format=None if why_left_out(own) else own,
        remedies=_REMEDIES,
        data_settings=[DataSetting({"dataset": [*map(new_file, range(len(datasets)))]})],
        variables=(*LAUNCHER_VARIABLES, *VARIABLES, *prompt.variables),
        notices=tuple(notices),
        loader=loader(datasets, context),
        **read_media(config, environment, model, prompt),
    )


def _held_out_share(config: Config, megatron: bool) -> float:
    share = config.number("split_dataset_ratio", 0.0)
    evaluates = megatron or config.get("eval_strategy", config.get("save_strategy")) != "no"
    return share if not config.get("val_dataset") and evaluates else 0


def _student_writes(config: Config, megatron: bool, strategy: str) -> bool:
    """In GKD, `lmbda` is the share of batches whose replies the student generates."""
    if 0 < (share := config.number("lmbda", 0.5)) < 1:
        config.estimate("lmbda", "has the student write some replies, but the dataset's are counted")
    if share >= 1 and megatron and strategy == "delete":
        config.estimate(
            "rlhf_type", "gkd in Megatron also drops a prompt that is too long with its stored reply"
        )
    return share >= 1


def _limit(config: Config, model: Model, stage: str) -> tuple[int | None, str]:
    strategies = ("left", "delete") if stage == "grpo" else ("delete", "left", "right", "split")
    strategy = config.choice("truncation_strategy", strategies, strategies[0])
    context = config.integer("max_model_len", None, least=1)
    limit = config.integer("max_length", context, least=1)
    if config.get("rope_scaling") and limit is None:
        config.estimate("rope_scaling", "changes the default of max_length. Set that")
    return limit or context_size(model), strategy


def _packing(config: Config, limit: int | None, shuffled: bool, streaming: bool) -> Packing | None:
    capacity = config.integer("packing_length", limit, least=1)
    strategy = config.choice("packing_strategy", ("binpack", "sequential"), "binpack")
    processes = config.integer("packing_num_proc", 1, least=1)
    if not config.flag("packing", False):
        return None
    if capacity is None:
        raise config.error("packing", "needs max_length, since the model states no context size")
    if streaming or processes > 1:
        config.estimate(
            "streaming" if streaming else "packing_num_proc", "changes which rows are packed together"
        )
    pack = next_fit if strategy == "sequential" else emptiest_fit
    return Packing(capacity, pack, shuffled=shuffled, follows_limit=config.get("packing_length") is None)


def _open(
    rules: SwiftRules,
    stage: str,
    strategy: str,
    templates: Mapping[str, str] | None,
    columns: ColumnMapping,
    setup: RenderSetup,
) -> Encoder:
    if strategy in ("left", "right"):
        protected = [ids[0] for ids in setup.encode([*rules.prompt.protected]) if len(ids) == 1]
        cut: Cut = partial(truncate, strategy, protected)
    else:
        cut = slice_into_rows if strategy == "split" else drop_longer
    in_turns = rules.chat or templates is not None
    reading = (
        "pair" if stage in PAIRWISE else stage if stage in ("kto", "grpo") else "sft" if in_turns else "pt"
    )
    read, renderer = SwiftReader(columns, reading, rules.refuse), SwiftRenderer(setup, rules)
    codec = Codec(read, partial(write_record, columns), UNTRAINED, media=MediaForm(("image",), plain=True))
    if templates is None:
        return Encoder(codec, renderer.render_side, nothing if stage == "grpo" else marked, cut)
    mask = nothing if stage == "grpo" else everything
    codec = codec._replace(read=partial(read_for_jinja, read, rules, renderer))
    return Encoder(codec, open_template(setup, templates), mask, cut)
