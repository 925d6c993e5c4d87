"""Finding the records whose counts change with the values that a trainer's loader gives them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from tokstat.measure.counter import TokenCounter
from tokstat.sources import Batch
from tokstat.text import excerpt
from tokstat.trainers.loader import Change

_TRIED = 8
"""How many records of a batch decide whether a change matters. Most are to columns that nothing reads."""


def mark_estimates(counter: TokenCounter, batch: Batch, folder: str | None, dataset: int) -> None:
    """Adds to the batch's `estimated` and `notices`. Its values stay as they are stored."""
    if not (trainer := counter.recipe.trainer) or not trainer.loader:
        return
    for change in trainer.loader.changes(batch.values, batch.container):
        changed = _changed(batch.values, change)
        if not (tried := dict(islice(changed, _TRIED))):
            continue
        stored, loaded = [batch.values[at] for at in tried], [*tried.values()]
        if _outcome(counter, stored, folder, dataset) != _outcome(counter, loaded, folder, dataset):
            batch.estimated = sorted({*batch.estimated, *tried, *(at for at, _ in changed)})
            batch.notices.append(
                f"in {excerpt(str(change.keys[0]))!r}, the trainer's loader {change.cause}. Such records are "
                "counted as stored, which is an estimate. Parquet keeps values as they are."
            )


def _changed(records: list[Any], change: Change) -> Iterator[tuple[int, Any]]:
    for at, record in enumerate(records):
        if type(record) is dict and (name := change.keys[0]) in record:
            loaded = change.apply(record)
            if repr(loaded[name]) != repr(record[name]):  # Equality would miss 1.0 for 1, and a new order.
                yield at, loaded


def _outcome(counter: TokenCounter, records: list[Any], folder: str | None, dataset: int) -> object:
    measured = counter.measure_batch(records, folder, dataset)
    errors = {at: error.code for at, error in measured.errors.items()}
    ids = [measured.counted.ids(at).tolist() for at in range(len(measured.sequences))]
    return errors, ids, measured.trainable.tolist()
