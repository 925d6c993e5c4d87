"""The model and the trainer with which an epoch's records take the path of any other run."""

from array import array
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tokstat.auditing.epoch import PAIR, Epoch, lacks_end
from tokstat.auditing.probe import Description
from tokstat.auditing.sequences import Unbatcher
from tokstat.errors import RecordError, TokstatError
from tokstat.findings import Finding, Remedy
from tokstat.formats import Codec
from tokstat.render import RenderSetup, open_renderer
from tokstat.samples import IGNORED, Pair, Sample, TokenIds
from tokstat.settings import Settings
from tokstat.text import plural
from tokstat.trainers.base import Dataset, Encoder, Trainer, marked
from tokstat.trainers.context import Context
from tokstat.trainers.cuts import keep_first
from tokstat.trainers.model import Model, load_model
from tokstat.trainers.schedule import Schedule
from tokstat.trainers.setup import Recipe, trainer_facts

FINDINGS = (
    *("invalid_record", "duplicate", "identical_pair", "over_context", "trainer_cuts", "nothing_trained"),
    *("never_stops", "end_of_turn_cut", "end_of_turn_untrained", "reply_untrained", "loss_on_prompt"),
    *("labels_shifted", "padding_trained", "unknown_id", "double_bos", "double_eos", "ends_in_cue"),
)
"""Those that ids and labels can show. The others are about stored records, or a trainer's config."""
_RAISE_LIMIT = Remedy("shorten", "Raise the limit at which the script or the trainer cuts its rows.")
_REMEDIES = {
    "trainer_cuts": _RAISE_LIMIT,
    "end_of_turn_cut:labels": _RAISE_LIMIT,
    "nothing_trained:labels": Remedy(
        "repair",
        "Every label is -100, so the loss is zero or NaN. If these rows are cut, raise the limit. If not, "
        "fix the code that makes the mask: often the marker that it searches for is not in the ids.",
    ),
}


def find_model(description: Description, settings: Settings) -> Model:
    """With the trainer's or the collator's tokenizer, or else that of the model's name, or else `--model`."""
    model, notices = None, []
    if folder := description.get("tokenizer_folder"):
        model = _load(settings, folder)
    elif name := description.get("model_name"):
        try:
            model = _load(settings, name)
        except TokstatError as error:
            if not settings.model:
                raise TokstatError(
                    f"the trainer has no tokenizer, so pass one as --model. {error}"
                ) from error
    if model is None:
        model = load_model(settings)
    elif isinstance(settings.model, str):
        notices.append("--model had no effect, since the audit found the tokenizer that is trained with.")
    if model.tokenizer.kind == "simple":
        notices.append("No tokenizer was found, so ends and turns were not checked. Pass one as --model.")
    else:
        notices += model.notices
    tokenizer = replace(
        model.tokenizer,
        name=description.get("tokenizer_name", model.name),
        stop_ids=tuple(description.get("stop_ids", ())) or model.tokenizer.stop_ids,
        context=description.get("context") or model.tokenizer.context,
    )
    return replace(model, tokenizer=tokenizer, notices=notices)


def _load(settings: Settings, model: str) -> Model:
    return load_model(settings.replace(model=model, tokenizer="transformers", revision=None))


def pad_bos_and_stops(model: Model) -> tuple[int | None, int | None, frozenset[int]]:
    backend = model.tokenizer.open()
    pad, bos, eos = (
        [*map(int, backend.tokenize([model.tokens[name]], None).ids(0))] if name in model.tokens else []
        for name in ("pad_token", "bos_token", "eos_token")
    )
    stops = frozenset([*eos[-1:], *(model.tokenizer.stop_ids or ())])
    return pad[0] if len(pad) == 1 else None, bos[0] if len(bos) == 1 else None, stops


class Observed(NamedTuple):
    """What the batches show, and the pass over their records has to know."""

    limit: int | None
    stops: frozenset[int]
    has_negative: bool
    schedule: Schedule
    scores: bool
    lacks_labels: bool


def observe(description: Description, epoch: Epoch, unbatcher: Unbatcher) -> Observed:
    schedule = _schedule(description, epoch)
    return Observed(
        epoch.limit, epoch.stops, epoch.has_negative, schedule, unbatcher.scores, unbatcher.lacks_labels
    )


def prepare(
    description: Description, model: Model, seen: Observed, context: Context
) -> tuple[Recipe, list[str]]:
    """In the place of `tokstat.trainers.setup.prepare`."""
    dataset = Dataset("<batches>", context.given or (), partial(_open, seen))
    trainer = Trainer(
        "audit", [dataset], seen.schedule, seen.limit, generates=seen.scores, remedies=_REMEDIES
    )
    processes, local = description.get("processes", 1), description.get("local_processes", 1)
    estimates = [
        "several processes work on each batch, so some rows may be counted more than once or in parts"
    ]
    estimates *= description.get("replicas", 1) < processes and local > 1
    notices = [*model.notices, *(f"This is an estimate: {cause}." for cause in estimates)]
    if local < processes:
        notices.append(f"These are the batches of {local} of the run's {processes} processes.")
    notices += [
        f"{name} is an iterator, which an audit cannot put back. If the rows come from it, training will "
        "miss those that were read: make the dataset again before training."
        for name in description.get("stored_iterators", ())
    ]
    if seen.scores:
        notices.append("The model learns a score or a class for each row, so no token has a label.")
    elif seen.lacks_labels:
        notices.append("The batches have no labels and no loss mask, so every token counts as trained.")
    facts = trainer_facts(trainer, description["name"], description.get("version", ""), estimates)
    facts["audited"] = True
    return Recipe(model, trainer, facts), notices


def _schedule(description: Description, epoch: Epoch) -> Schedule:
    """Its steps follow from the number of batches, however many records those hold."""
    devices, max_steps = description.get("replicas", 1), description.get("max_steps")
    batches = description.get("batches") or (epoch.batches if epoch.is_whole else 0)
    # A dataset gives one row at a time, and how those will be batched is not known.
    is_batched = "batch_size" in description or epoch.first_batch_size > 1
    size = description.get("batch_size") or epoch.first_batch_size
    return Schedule(
        size if is_batched and (batches or max_steps) else 0,
        description.get("accumulation", 1),
        description.get("epochs", 1),
        devices,
        max_steps,
        fixed_rows=batches * size * devices,
    )


def _open(seen: Observed, setup: RenderSetup) -> Encoder:
    def side(record: Mapping[str, Any], part: str) -> TokenIds:
        ids, labels = array("q", record[part + "input_ids"]), array("q", record[part + "labels"])
        if not ids:
            raise RecordError("the row is empty, or all of it is padding")
        # The model puts media there, so these are not ids that the vocabulary lacks.
        if seen.has_negative and (media := np.asarray(ids) < 0).any():
            np.asarray(labels)[media], np.asarray(ids)[media] = IGNORED, 0
        read = TokenIds(ids, labels, "input_ids", len(ids) == seen.limit and lacks_end(ids, seen.stops))
        if read.is_cut:
            read.findings += (Finding("trainer_cuts", f"it stops at {len(ids):,} tokens, without its end"),)
        if count := record.get(f"{part}padding_trained"):
            read.findings += (
                Finding("padding_trained", f"the loss is taken on {plural(count, 'pad token')}"),
            )
        return read

    def read(record: Mapping[str, Any]) -> Sample:
        return side(record, "") if "input_ids" in record else Pair(*(side(record, part) for part in PAIR))

    return Encoder(Codec(read), open_renderer(setup), marked, keep_first)
