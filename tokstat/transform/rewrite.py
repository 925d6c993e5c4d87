"""What a worker does for `tokstat mix`: it rewrites and counts every record of a batch."""

import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats import make_parser, other_columns
from tokstat.measure.counter import TokenCounter
from tokstat.measure.digest import digest
from tokstat.measure.measurement import Measurement
from tokstat.run.reading import Task
from tokstat.samples import Sample, messages_of
from tokstat.sources import Batch
from tokstat.transform.media import Move, Style, with_sources
from tokstat.transform.records import (
    EMBEDDING,
    TOKENIZED,
    Record,
    as_record,
    count_written,
    encode,
    kind_of,
    map_sides,
)


class Rewritten(NamedTuple):
    records: list[bytes]
    """JSON, or a pickle where JSON would change a value. Empty for a record that failed."""
    kinds: list[str]


@dataclass(frozen=True)
class Rewriter:
    """Counts each record as it would be written, since a trainer may treat another shape otherwise."""

    sources: Sequence[str]
    """For each input file."""
    media_root: str | None
    target: str | None
    """The folder at which media paths are to start, if they are to be relative."""
    format: str | None
    fields: dict[str, str]

    def __call__(self, counter: TokenCounter, batch: Batch, task: Task) -> tuple[Measurement, Rewritten]:
        source, parse = self.sources[task.shard.file], make_parser(self.format, self.fields)
        move = Move(self.media_root or task.folder or os.getcwd(), self.target)
        size = len(batch.values)
        counted: list[Any] = [None] * size
        digests = [0] * size
        result, findings = Rewritten([b""] * size, [""] * size), {}
        for at, stored in enumerate(batch.values):
            try:
                if isinstance(stored, RecordError):
                    raise stored
                conversation = parse(stored)
                digests[at] = digest(conversation, stored, task.folder)[0]
                kind = result.kinds[at] = kind_of(conversation)
                if own := conversation.sides[0].findings:
                    findings[at] = own
                if kind in (TOKENIZED, EMBEDDING):  # These have no other shape.
                    counted[at] = record = _with_source(dict(stored), source)
                else:
                    columns = _with_source(other_columns(stored, self.format, self.fields), source)
                    if any(side.media for side in conversation.sides):
                        conversation = with_sources(conversation, stored)
                        counted[at] = _standard(conversation, columns)
                        record = _standard(
                            map_sides(
                                conversation, lambda side: replace(side, media=(*map(move, side.media),))
                            ),
                            columns,
                        )
                    else:
                        counted[at] = record = _standard(conversation, columns)
                encoded = encode(record)
                result.records[at] = encoded if isinstance(encoded, bytes) else _pickled(encoded)
            except RecordError as error:
                counted[at] = error.with_traceback(None)
        measured = count_written(counter, counted, task)
        measured.digests = digests  # Rewriting can drop the column in which two records differ.
        for at, own in findings.items():  # Rewriting repairs or drops what these are about.
            measured.findings[at] = [*own, *measured.findings.get(at, ())]
        return measured, result


def _pickled(record: Record) -> bytes:
    return pickle.dumps(record, pickle.HIGHEST_PROTOCOL)


def _with_source(columns: Record, source: str) -> Record:
    if (own := columns.get("source")) is not None:
        columns.setdefault("original_source", own)
    columns["source"] = source
    return columns


def _standard(conversation: Sample, columns: Record) -> Record:
    messages = messages_of(conversation.sides[0])
    stored = conversation.stored_messages if isinstance(conversation, Conversation) else None
    if stored is not None and stored is not messages and not conversation.sides[0].media:
        # Templates look for reasoning under different keys, so a message in OpenAI's form stays as it is.
        pairs = zip(stored, messages, strict=True)
        messages = [old if old.get("content") == new["content"] else new for old, new in pairs]
    return as_record(conversation, messages, columns, Style.MARKERS)
