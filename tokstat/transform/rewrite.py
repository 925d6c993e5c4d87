"""What a worker does for `tokstat mix`: it rewrites and counts every record of a batch."""

import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats import other_columns
from tokstat.measure.counter import TokenCounter
from tokstat.measure.digest import digest
from tokstat.measure.measurement import Measurement
from tokstat.run.worker import Task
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
    map_media,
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

    def __call__(self, counter: TokenCounter, batch: Batch, task: Task) -> tuple[Measurement, Rewritten]:
        source, recipe = self.sources[task.shard.file], counter.recipe
        move = Move(self.media_root or task.folder or os.getcwd(), self.target)
        size = len(batch.values)
        counted: list[Any] = [None] * size
        digests = [0] * size
        result, notes = Rewritten([b""] * size, [""] * size), {}
        for at, stored in enumerate(batch.values):
            try:
                if isinstance(stored, RecordError):
                    raise stored
                conversation = counter.parse(stored)
                digests[at] = digest(conversation, stored, task.folder)[0]
                kind = result.kinds[at] = kind_of(conversation)
                if conversation.notes:
                    notes[at] = conversation.notes
                if kind in (TOKENIZED, EMBEDDING):  # These have no other shape.
                    counted[at] = record = _with_source(dict(stored), source)
                else:
                    columns = _with_source(other_columns(stored, recipe.format, recipe.fields), source)
                    if conversation.media or (conversation.rejected and conversation.rejected.media):
                        conversation = with_sources(conversation, stored)
                        counted[at] = _standard(conversation, columns)
                        record = _standard(map_media(conversation, move), columns)
                    else:
                        counted[at] = record = _standard(conversation, columns)
                encoded = encode(record)
                result.records[at] = encoded if isinstance(encoded, bytes) else _pickled(encoded)
            except RecordError as error:
                counted[at] = error.with_traceback(None)
        measured = count_written(counter, counted, task)
        measured.digests = digests  # Rewriting can drop the column in which two records differ.
        for at, own in notes.items():  # Rewriting repairs or drops what these are about.
            measured.notes[at] = [*own, *measured.notes.get(at, ())]
        return measured, result


def _pickled(record: Record) -> bytes:
    return pickle.dumps(record, pickle.HIGHEST_PROTOCOL)


def _with_source(columns: Record, source: str) -> Record:
    if (own := columns.get("source")) is not None:
        columns.setdefault("original_source", own)
    columns["source"] = source
    return columns


def _standard(conversation: Conversation, columns: Record) -> Record:
    messages, stored = conversation.messages, conversation.stored_messages
    if stored is not None and stored is not messages and not (conversation.rejected or conversation.media):
        # Templates look for reasoning under different keys, so a message in OpenAI's form stays as it is.
        pairs = zip(stored, messages, strict=True)
        messages = [old if old.get("content") == new["content"] else new for old, new in pairs]
    return as_record(conversation, messages, columns, Style.MARKERS)
