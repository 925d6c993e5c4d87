"""What a worker does for `tokstat mix`: it counts every record of a batch as it will be written."""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tokstat.arrays import Ints
from tokstat.errors import RecordError
from tokstat.formats import Parser, layout, make_parser
from tokstat.formats.codec import beside
from tokstat.formats.edits import decoded
from tokstat.formats.values import as_list, filled
from tokstat.measure.counter import TokenCounter
from tokstat.measure.measurement import Measurement
from tokstat.run.reading import Task
from tokstat.samples import Sample, kind_of_sample, messages_of
from tokstat.sources import Batch
from tokstat.sources.sink import encode
from tokstat.transform.convert import ShapeConverter
from tokstat.transform.law import reads_as
from tokstat.transform.media_paths import measure_moved

_SHAPING = frozenset(
    (
        *layout.TURN_KEYS,
        *layout.PROMPT_KEYS,
        *layout.RESPONSE_KEYS,
        *layout.CHOSEN_KEYS,
        *layout.REJECTED_KEYS,
    )
) - {"input"} | {"instruction", "text"}


class MixedBatch(NamedTuple):
    source: str
    records: list[bytes]
    """JSON, or a pickle where JSON would change a value. Empty for a record that failed."""
    kinds: list[str]
    tokens: Ints
    """With `trainable`, what the trainer keeps of all the sides of each record. -1 if it drops the record."""
    trainable: Ints
    argument_types: set[str]
    """`text` and `objects`, as far as the records' calls have them."""
    unwritable: int
    """The records that were read, and could not be converted."""
    fault: str | None
    """Why the first record that failed did so."""
    repairs: set[str]
    """Those that converting made, as `REPAIRS` names them."""


@dataclass(frozen=True)
class MixWorker:
    sources: Sequence[str]
    """For each input file."""
    labels: Mapping[str, str]
    """What the output calls each source."""
    target: str | None
    """The output's folder, if relative media paths start at a file's own."""
    converter: ShapeConverter | None
    """None if all the sources have one shape, which the trainer reads."""

    def __call__(self, counter: TokenCounter, batch: Batch, task: Task) -> tuple[Measurement, MixedBatch]:
        repairs = set[str]()
        if self.converter:
            measured, conversions = self.converter.convert(counter, batch, task, _is_alike)
            records = [one.record for one in conversions]
            unwritable = sum(conversions[at].sample is not None for at in measured.errors)
            repairs.update(*(one.repairs for at, one in enumerate(conversions) if at not in measured.errors))
        else:
            (measured, records, _), unwritable = measure_moved(counter, batch.values, task, self.target), 0
        read, source = counter.encoder(task.dataset).codec.read, self.sources[task.shard.file]
        outcome, size, label = measured.outcome, len(records), self.labels[source]
        kept, trained, dropped = (
            np.bincount(measured.records, one, size).astype(np.int64)
            for one in (outcome.kept, outcome.kept_trained, outcome.dropped)
        )
        tokens = np.where(dropped, -1, kept)
        fault = str(measured.errors[min(measured.errors)]) if measured.errors else None
        result = MixedBatch(
            source, [b""] * size, [""] * size, tokens, trained, set(), unwritable, fault, repairs
        )
        trainer = counter.recipe.trainer
        ignores_labels = not trainer.infers_labels and trainer.stage != "kto"
        for at, (record, sample) in enumerate(zip(records, measured.samples, strict=True)):
            if sample and at not in measured.errors:
                encoded = encode(_with_source(record, sample, label, read))
                result.records[at] = encoded if isinstance(encoded, bytes) else pickle.dumps(encoded)
                result.kinds[at] = kind_of_sample((ignores_labels and _as_labelled(record)) or sample)
                if any("tool_calls" in one for side in sample.sides for one in messages_of(side)):
                    result.argument_types.update(
                        value for name, value in traits(record) if name == "arguments"
                    )
        return measured, result


def _as_labelled(record: Any) -> Sample | None:
    """The labelled completion that a record is, which a trainer may take for a plain conversation."""
    if isinstance(record, Mapping) and any(key in record for key in layout.LABEL_KEYS):
        with suppress(RecordError):
            if (sample := make_parser(None, {})(record)).sides[0].shape == "kto":
                return sample
    return None


def _with_source(record: Any, sample: Sample, source: str, read: Parser) -> dict[Any, Any]:
    record = record if isinstance(record, Mapping) else {"messages": record}
    named = {**record, "source": source}
    if record.get("source") is None:
        return named
    if not reads_as(sample, named, read):  # It is the text to translate, for example.
        return {**record, "mix_source": source}
    return beside(named, {"source": record["source"]})


def traits(record: Any) -> Iterator[tuple[str, Any]]:
    """What records must agree in to be of one shape, so that a table holds them: names and values."""
    columns = record if isinstance(record, Mapping) else {"messages": record}
    own = {key: value for key, value in columns.items() if key in _SHAPING and filled(value)}
    yield "columns", frozenset((key, isinstance(value, str)) for key, value in own.items())
    if filled(tools := columns.get("tools")):
        yield "tools", isinstance(tools, str)
    for value in own.values():
        for turn in () if isinstance(value, str) else as_list(decoded(value)):
            if not isinstance(turn, dict):
                continue
            yield "role key", "role" in turn
            if (content := turn.get("content", turn.get("value"))) is not None:
                yield "content", isinstance(content, str)
            for call in calls if isinstance(calls := decoded(turn.get("tool_calls")), list) else ():
                if isinstance(call, dict) and isinstance(function := call.get("function", call), dict):
                    yield "arguments", "text" if isinstance(function.get("arguments"), str) else "objects"


def _is_alike(stored: Any, written: Any) -> bool:
    return (
        isinstance(written, dict) and isinstance(stored, Mapping) and {*traits(stored)} == {*traits(written)}
    )


def are_alike(sources: Iterable[Sequence[Any]]) -> bool:
    """Whether sources that begin with these records have one shape."""
    seen: dict[str, set[Any]] = {}
    for records in sources:
        own: dict[str, set[Any]] = {}
        for name, value in (trait for record in records for trait in traits(record)):
            own.setdefault(name, set()).add(value)
        for name, values in own.items():
            # A source may have a few odd rows, or a column that is often empty.
            other = seen.setdefault(name, values)
            if other.isdisjoint(values) if name == "columns" else other != values:
                return False
    return True
