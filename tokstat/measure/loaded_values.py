"""Finding the records whose counts change with the values that a trainer's loader gives them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import compress
from typing import Any

from tokstat.errors import RecordError
from tokstat.measure.counter import TokenCounter
from tokstat.sources import Batch
from tokstat.sources.features import Feature, padded
from tokstat.text import excerpt
from tokstat.trainers.loader import Change, Loader

Outcomes = Callable[[list[Any]], list[Any]]


def mark_changed(
    counter: TokenCounter,
    loader: Loader | None,
    batch: Batch,
    folder: str | None,
    dataset: int,
    sets_types: bool,
) -> None:
    """Makes a record an estimate, or an error where the trainer cannot use the value that it would get.
    The nulls in a table are certain, so a record gets those and stays exact.

    `sets_types` says that the batch starts its dataset, which is where the loader infers the columns' types.
    """
    if not loader:
        return
    outcomes = partial(_outcomes, counter, folder, dataset)
    if loader.pads and batch.features:
        _pad(batch, loader.pads[dataset], outcomes)
    kinds: dict[tuple[str, ...], list[int]] = {}
    errors: dict[int, RecordError] = {}
    for change in loader.changes(batch.values, batch.container):
        kinds = kinds or _by_filled_columns(batch.values)
        name, differing, is_spared = str(change.keys[0]), list[int](), False
        cause = f"in {excerpt(name)!r}, the trainer's loader {change.cause}"
        for places in kinds.values():
            if _reads(outcomes, batch.values[places[0]], name):
                loaded = dict(_changed(batch.values, places, change))
                before, after = outcomes([batch.values[at] for at in loaded]), outcomes([*loaded.values()])
                for at, old, new in zip(loaded, before, after, strict=True):
                    if type(new) is str and type(old) is not str and (sets_types or not change.by_column):
                        code = new if new == "trainer_skips" else "trainer_stops"
                        errors[at] = RecordError(f"{cause}. {change.fix}", code)
                    elif type(old) is str:
                        is_spared |= type(new) is not str
                    elif new != old:
                        differing.append(at)
        if is_spared:
            batch.notices.append(f"{cause}. So it may take some records that are reported as errors.")
        if differing:
            batch.estimated = sorted({*batch.estimated, *differing})
            batch.notices.append(
                f"{cause}. Such records are counted as stored, which is an estimate. {change.fix}."
            )
    if errors:
        batch.values = [errors.get(at, value) for at, value in enumerate(batch.values)]


def _pad(batch: Batch, first_features: Mapping[str, Feature], outcomes: Outcomes) -> None:
    """All columns at once, since the sides of a pair share their prompt only while they have one type."""
    loaded = [padded(record, batch.features) for record in batch.values]
    if first_features:
        loaded = [padded(record, first_features) for record in loaded]
    changed = {at: record for at, record in enumerate(loaded) if record != batch.values[at]}
    before, after = outcomes([batch.values[at] for at in changed]), outcomes([*changed.values()])
    if differing := {at for at, old, new in zip(changed, before, after, strict=True) if old != new}:
        batch.values = [changed[at] if at in differing else value for at, value in enumerate(batch.values)]
        batch.notices.append(
            "the trainer's loader gives each object the keys of all the others, as nulls. These change what "
            "is trained, and are counted. `tokstat convert` writes the records without them."
        )


def _by_filled_columns(records: list[Any]) -> dict[tuple[str, ...], list[int]]:
    """A reader takes the same columns from the records of each group."""
    groups = defaultdict(list)
    for at, record in enumerate(records):
        if type(record) is dict:
            groups[tuple(compress(record, record.values()))].append(at)
    return groups


def _reads(outcomes: Outcomes, record: dict[str, Any], name: str) -> bool:
    """Most changes are to columns that nothing reads. A record that fails does not show which those are."""
    stored, *others = outcomes([record, record | {name: None}, record | {name: "Another value"}])
    return isinstance(stored, str) or any(other != stored for other in others)


def _changed(records: list[Any], places: list[int], change: Change) -> Iterator[tuple[int, Any]]:
    for at in places:
        if (name := change.keys[0]) in (record := records[at]):
            loaded = change.apply(record)
            if repr(loaded[name]) != repr(record[name]):  # Equality would miss 1.0 for 1, and a new order.
                yield at, loaded


def _outcomes(counter: TokenCounter, folder: str | None, dataset: int, records: list[Any]) -> list[Any]:
    """For each record the code of its error, or the ids and the trained tokens of its sequences."""
    if not records:
        return []
    measured = counter.measure_batch(records, folder, dataset)
    sequences: list[list[Any]] = [[] for _ in records]
    for at, trainable in enumerate(measured.trainable.tolist()):
        sequences[measured.record_of(at)].append((measured.counted.ids(at).tobytes(), trainable))
    return [measured.errors[at].code if at in measured.errors else own for at, own in enumerate(sequences)]
