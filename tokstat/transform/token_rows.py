"""What a worker does for `tokstat convert --to ids`: it writes the rows that the trainer would make."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from tokstat.arrays import Ints
from tokstat.errors import TokstatError
from tokstat.formats import other_columns
from tokstat.formats.codec import beside
from tokstat.formats.edits import decoded
from tokstat.formats.tokenized import LOSS_MASK_KEYS
from tokstat.measure.counter import TokenCounter
from tokstat.measure.measurement import Measurement
from tokstat.run.reading import Task
from tokstat.samples import IGNORED, Side, TokenIds, kind_of_sample
from tokstat.sources import Batch
from tokstat.sources.sink import Encoded
from tokstat.tokens.spans import Bools, Spans, TokenSet
from tokstat.trainers.outcome import Outcome
from tokstat.transform.records import Replacement, WrittenBatch, with_columns

_COLUMNS = ("input_ids", "attention_mask", "labels")
_OF_TOKENS = (*_COLUMNS, *LOSS_MASK_KEYS)
_RESERVED = (*_OF_TOKENS, "position_ids", "seq_lengths", "prompt")
"""A trainer would apply a column of such a name to the new ids."""


@dataclass(frozen=True)
class TokenRowWriter:
    limit: int | None
    format: str | None
    fields: Mapping[str, str]
    for_table: bool

    def __call__(self, counter: TokenCounter, batch: Batch, task: Task) -> tuple[Measurement, WrittenBatch]:
        reserved = counter.encoder(task.dataset).codec.reserved
        values = [_without(reserved, one) for one in batch.values]
        measured = counter.measure_batch(values, task.folder, task.dataset)
        outcome, failures = measured.outcome.at(self.limit), _refusals(measured, self.limit)
        counted = measured.counted
        ids = counted.all_ids
        if ids.min(initial=0) < 0:
            raise TokstatError(
                "the ids of this model's chat format are not public, so they cannot be written."
            )
        trained = _flags(outcome.trained.spans, counted.offset)
        trained &= _flags(TokenSet(counted.offset, outcome.labelled).spans, counted.offset)
        labels, make_row = np.where(trained, ids, IGNORED), _as_arrays if self.for_table else _as_line
        result = WrittenBatch(task.dataset, [None] * len(batch.values))
        tally, records, columns = result.counts, result.records, dict[int, dict[Any, Any]]()
        rows = [
            row for row in _rows(outcome, counted.offset) if row[0] not in failures and row[0] < len(records)
        ]
        for at, places in rows:
            row = make_row(ids[places], labels[places])
            if others := columns.get(at) or self._other_columns(batch.values[at], measured.sides[at]):
                row, columns[at] = with_columns(row, others), others
            if records[at] is None:
                records[at] = row
            elif isinstance(records[at], Replacement):
                records[at].pieces.append((row, None))
            else:
                records[at] = Replacement([(records[at], None), (row, None)], [])
        result.records = [Replacement([], []) if one is None else one for one in records]
        tally["written"] = len(rows)
        kept = [at for at in range(len(batch.values)) if at not in failures]
        tally.update(tokens=int(outcome.kept[kept].sum()), trainable=int(outcome.kept_trained[kept].sum()))
        tally.update(f"shape:{side.shape}" for at in kept if (side := measured.sides[at]))
        tally["column:input_ids"] = 1
        result.reject(batch, failures, "convert")
        return measured, result

    def _other_columns(self, stored: Any, side: Side | None) -> dict[Any, Any]:
        if not isinstance(stored, dict) or len(stored) == 1:
            return {}
        others = other_columns(stored, self.format, self.fields)
        if isinstance(side, TokenIds):  # Its masks are in the new labels.
            others = {
                key: one
                for key, one in others.items()
                if key not in _OF_TOKENS or not isinstance(decoded(one), list)
            }
        return beside({}, others, _RESERVED)


def _without(reserved: tuple[str, ...], stored: Any) -> Any:
    """Beside text, such a column is not read, and is written under another name."""
    if not isinstance(stored, dict) or "input_ids" in stored or stored.keys().isdisjoint(reserved):
        return stored
    return {key: value for key, value in stored.items() if key not in reserved}


def _as_arrays(ids: Ints, labels: Ints) -> Encoded:
    """These are quick to pickle, and Arrow takes their bytes."""
    columns = array("q", ids.tobytes()), array("q", [1]) * len(ids), array("q", labels.tobytes())
    return dict(zip(_COLUMNS, columns, strict=True))


def _as_line(ids: Ints, labels: Ints) -> Encoded:
    text = orjson.dumps(ids, option=orjson.OPT_SERIALIZE_NUMPY)
    targets = (
        text if ids.tobytes() == labels.tobytes() else orjson.dumps(labels, option=orjson.OPT_SERIALIZE_NUMPY)
    )
    return b'{"input_ids":%b,"attention_mask":[1%b],"labels":%b}' % (text, b",1" * (len(ids) - 1), targets)


def _refusals(measured: Measurement, limit: int | None) -> dict[int, str]:
    failures, dropped = {}, measured.outcome.at(limit).dropped.tolist()
    for at, sample in enumerate(measured.samples):
        if at in measured.errors or sample is None:
            failures[at] = str(measured.errors[at])
        elif len(sample.sides) > 1 or sample.sides[0].shape in ("kto", "prompt-only"):
            failures[at] = f"a row of ids cannot hold {kind_of_sample(sample)}"
        elif sample.sides[0].media:
            failures[at] = "a row of ids cannot hold media"
        elif dropped[at] or not measured.counted.total[at]:
            failures[at] = "the trainer drops it"
    for at in measured.estimates:
        failures.setdefault(measured.record_of(at), "its ids are an estimate. See `tokstat analyze` for why")
    return failures


def _flags(spans: Spans, offset: Ints) -> Bools:
    """For each token of the batch, whether it is in one of the spans, which are in order and apart."""
    edges = np.stack(spans[1:], axis=1) + offset[spans.owner, None]
    sizes = np.diff(edges.ravel(), prepend=0, append=offset[-1])
    flags: Bools = (np.arange(len(sizes)) % 2 > 0).repeat(sizes)
    return flags


def _rows(outcome: Outcome, offset: Ints) -> list[tuple[int, Any]]:
    """The sequence of each row, and the places of its tokens in the batch."""
    spans, rows = outcome.spans, list[tuple[int, Any]]()
    start, end = ((edge + offset[spans.owner]).tolist() for edge in spans[1:])
    for owner, places in zip(spans.owner.tolist(), map(slice, start, end), strict=True):
        if rows and rows[-1][0] == owner and not outcome.sliced:  # The cut took something out of its middle.
            rows[-1] = owner, np.r_[rows[-1][1], places]
        else:
            rows.append((owner, places))
    return rows
