"""One record a line: byte ranges of a seekable file, or blocks cut from a stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from tokstat.sources.decode import decode, too_large
from tokstat.sources.model import (
    MIB,
    Batch,
    Damage,
    Input,
    LongLine,
    Raw,
    ReadOptions,
    Ready,
    Work,
    size_text,
)
from tokstat.sources.storage import CHUNK, chunks, read_range
from tokstat.sources.stream import Stream, count_lines


@dataclass(frozen=True)
class Lines:
    block: bytes
    line: int
    limit: int

    def read(self, raw: bool) -> Batch:
        if len(self.block) <= self.limit and self.block.isspace():
            return Batch()
        return _decode_lines(self.block, self.block.split(b"\n"), self.line, self.limit, raw)


def _decode_lines(block: bytes | memoryview, pieces: list[bytes], line: int, limit: int, raw: bool) -> Batch:
    unfinished = pieces[-1]
    pieces = pieces if unfinished else pieces[:-1]
    lines = range(line, line + len(pieces))
    batch = decode(block, pieces, lines, limit, raw)
    if batch.raw:
        records = batch.raw.records = [record + b"\n" for record in batch.raw.records]
        if unfinished and records and batch.lines[-1] == lines[-1]:
            records[-1] = records[-1][:-1]
    return batch


@dataclass(frozen=True)
class ByteRange:
    """The lines that start in a range. Line numbers count from the line that its first byte is on."""

    source: Input
    start: int
    end: int
    limit: int

    def read(self, raw: bool) -> Batch:
        origin = max(self.start - 1, 0)
        data = read_range(self.source, origin, self.end + CHUNK // 4)
        size = self.end - origin
        first = data.find(b"\n", 0, size) + 1 if self.start else 0
        if self.start and not first:
            return Batch()
        line = 2 if first > 1 else 1
        last = data.rfind(b"\n", 0, size) + 1
        rest = b"" if last == size else self._line_at(origin + last, data[last:])
        end = last + len(rest or b"")
        if end > len(data):
            data = data[:last] + (rest or b"")
        # Splitting all that was read and dropping the neighbours' lines saves a copy of the range.
        pieces = data.split(b"\n")
        pieces = pieces[bool(first) : len(pieces) - data.count(b"\n", end)]
        if end < len(data):
            pieces[-1] = b""
        batch = _decode_lines(memoryview(data)[first:end], pieces, line, self.limit, raw)
        batch.line_span = line + len(pieces) - 2 - (rest or b"").endswith(b"\n")
        if rest is None:
            batch.values.append(too_large(self.limit))
            batch.lines.append(batch.line_span + 1)
            if batch.raw:
                batch.raw.records.append(LongLine(self.source, origin + last))
        return batch

    def _line_at(self, start: int, known: bytes) -> bytes | None:
        """The whole line, or None if it is over the limit."""
        pieces, size = [], 0
        more = chunks(self.source, start + len(known))
        while known:
            end = known.find(b"\n")
            size += len(known) if end < 0 else end
            if size > self.limit:
                return None
            pieces.append(known if end < 0 else known[: end + 1])
            known = next(more, b"") if end < 0 else b""
        return b"".join(pieces)


@dataclass(frozen=True)
class LineCount:
    """A range that belongs to another part, read only to keep line numbers true."""

    source: Input
    start: int
    end: int

    def read(self, raw: bool) -> Batch:
        return Batch(line_span=count_lines(read_range(self.source, self.start, self.end)))


def long_line(line: LongLine) -> Iterator[bytes]:
    for data in chunks(line.source, line.start):
        text, newline, _ = data.partition(b"\n")
        yield text + newline
        if newline:
            return


def oversized(line: int, limit: int) -> Work:
    """Refuse a record of a stream. Its text follows as `overflow`, in case it is to be written out."""
    return Ready(Batch([too_large(limit)], [line], raw=Raw(records=[b""])))


def overflow(data: bytes) -> Work:
    return Ready(Batch(raw=Raw(overflow=data)))


def endless(line: int, options: ReadOptions) -> Damage:
    cause = f"the record has not ended after {size_text(options.give_up_bytes)}"
    return Damage(cause, "If it really is that large, raise --max-record-size.", line)


def cut_lines(stream: Stream, options: ReadOptions) -> Iterator[Work]:
    line, limit = 1, options.max_record_bytes
    while data := stream.peek(options.shard_bytes):
        if end := data.rfind(b"\n") + 1:
            stream.skip(end)
            block = data[:end]
            yield Lines(block, line, limit)
            line += count_lines(block)
            continue
        rest = _rest_of_line(stream, line, options)
        pieces, size = [], 0
        for piece in rest:
            pieces.append(piece)
            size += len(piece.removesuffix(b"\n"))
            if size > limit:
                yield oversized(line, limit)
                yield from map(overflow, chain(pieces, rest))
                break
        else:
            yield Lines(b"".join(pieces), line, limit)
        line += 1
    stream.raise_damage(line)


def _rest_of_line(stream: Stream, line: int, options: ReadOptions) -> Iterator[bytes]:
    size, step = 0, 4096
    while data := stream.peek(step):
        end = data.find(b"\n") + 1
        size += end or len(data)
        if size > options.give_up_bytes:
            raise endless(line, options)
        yield stream.read(end or len(data))
        if end:
            return
        step = min(4 * step, MIB)
    stream.raise_damage(line)
