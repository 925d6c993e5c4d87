"""An agent's session log: JSONL in which a line is one event, and the whole file one sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from tokstat.errors import RecordError
from tokstat.sources.jsonl import Lines, endless, overflow, oversized
from tokstat.sources.model import BOM, MIB, Batch, Raw, ReadOptions, ShardWork
from tokstat.sources.stream import Stream


@dataclass(frozen=True)
class Log:
    text: bytes
    limit: int

    def read(self, raw: bool) -> Batch:
        events = Lines(self.text, 1, self.limit).read(raw)
        for line, event in zip(events.lines, events.values, strict=True):
            if isinstance(event, RecordError):
                return Batch([event], [line], raw=Raw(records=[self.text]) if raw else None)
        batch = Batch([{"events": events.values}], [1])
        if events.raw:  # On one line, so that logs written to one file stay apart.
            texts = (text.removeprefix(BOM).strip() for text in events.raw.records)
            batch.raw = Raw(records=[b'{"events": [%b]}\n' % b", ".join(texts)])
        return batch


def cut_log(stream: Stream, options: ReadOptions) -> Iterator[ShardWork]:
    limit = options.max_record_bytes
    text = stream.read(limit + 1)
    if len(text) <= limit:
        stream.raise_damage(0)
        yield Log(text, limit)
        return
    yield oversized(1, limit)
    size = 0
    for data in chain([text], iter(lambda: stream.read(MIB), b"")):
        if (size := size + len(data)) > options.give_up_bytes:
            raise endless(1, options)
        yield overflow(data)
    stream.raise_damage(1)
