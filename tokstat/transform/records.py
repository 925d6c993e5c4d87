"""Records on their way from a worker to the output."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from tokstat.errors import RecordError
from tokstat.formats.values import Record
from tokstat.sources import Batch
from tokstat.sources.sink import Encoded, encode


class Replacement(NamedTuple):
    """What becomes of a record that is not simply written."""

    pieces: list[tuple[Encoded, dict[str, int] | None]]
    """Each with what its origin says beside the record's place, or None if it gets no origin."""
    rejected: list[tuple[Encoded | None, str]]
    """Each with the reason. None stands for a record that is too large to decode, which is copied."""


@dataclass
class WrittenBatch:
    dataset: int
    records: list[Any]
    """For each record of the batch, what to write in its place, or a `Replacement`."""
    counts: Counter[str] = field(default_factory=Counter)

    def reject(self, batch: Batch, reasons: dict[int, str], command: str) -> None:
        """Rejects these records whole. The batch's stored records are not needed after this."""
        lines, own = stored_lines(batch, "json"), (f"{command}_origin", f"{command}_reason")
        for at, reason in reasons.items():
            record = as_object(batch.values[at], lines and lines[at])
            record = {key: value for key, value in record.items() if key not in own}
            self.records[at] = Replacement([], [(encode(record), reason)])
        self.counts["rejected"] += len(reasons)
        for at in batch.keep_oversize():
            self.records[at] = Replacement([], [(None, reasons[at])])


def stored_lines(batch: Batch, kind: str = "jsonl") -> list[Any] | None:
    """The bytes of each record, if the name of the batch's container begins with `kind`."""
    return (
        [*batch.raw.records]
        if batch.raw and batch.raw.layout and batch.raw.layout.kind.startswith(kind)
        else None
    )


def as_object(value: Any, line: Any) -> Record:
    if isinstance(value, RecordError):
        return (
            {"unparsed": line.decode(errors="backslashreplace").rstrip()} if isinstance(line, bytes) else {}
        )
    return (
        value if isinstance(value, dict) else {"messages" if isinstance(value, list) else "unparsed": value}
    )


def with_columns(record: Encoded, columns: Record) -> Encoded:
    """`record` must be an object that lacks these columns."""
    if isinstance(record, bytes):
        if isinstance(added := encode(columns), bytes):
            return added if record == b"{}" else b"%b,%b" % (record[:-1], added[1:])
        record = dict(orjson.loads(record))
    return record | columns
