"""An agent's session log: JSONL in which a line is one event, and the whole file one sample."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from tokstat.errors import RecordError
from tokstat.sources.jsonl import read_lines
from tokstat.sources.model import BOM, MIB, Batch, Raw, ReadOptions, ShardWork
from tokstat.sources.oversize import endless, overflow, oversized
from tokstat.sources.stream import Stream


def _read_log(text: bytes, limit: int) -> Batch:
    events = read_lines(text, 1, limit)
    for line, event in zip(events.lines, events.values, strict=True):
        if isinstance(event, RecordError):
            return Batch([event], [line], raw=Raw(records=[text]))
    assert events.raw
    # The events are stored on one line, so that logs written to one file stay apart.
    stored = b", ".join(event.removeprefix(BOM).strip() for event in events.raw.records)
    return Batch([{"events": events.values}], [1], raw=Raw(records=[b'{"events": [%b]}\n' % stored]))


def cut_log(stream: Stream, options: ReadOptions) -> Iterator[ShardWork]:
    limit = options.max_record_bytes
    text = stream.read(limit + 1)
    if len(text) <= limit:
        stream.raise_damage(0)
        yield partial(_read_log, text, limit)
        return
    yield oversized(1, limit)
    size = 0
    for data in chain([text], iter(lambda: stream.read(MIB), b"")):
        if (size := size + len(data)) > options.give_up_bytes:
            raise endless(1, options)
        yield overflow(data)
    stream.raise_damage(1)
