"""One record a line: byte ranges of a seekable file, or blocks cut from a stream."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain

import numpy as np

from tokstat.charsets import is_plainly_utf8
from tokstat.sources.decode import decode, too_large
from tokstat.sources.model import (
    MAX_RECORDS,
    MIB,
    Batch,
    Damage,
    Input,
    Raw,
    ReadOptions,
    ShardWork,
    TooLarge,
)
from tokstat.sources.oversize import LongLine, endless, overflow, oversized
from tokstat.sources.storage import CHUNK, chunks, read_range
from tokstat.sources.stream import Stream, count_lines, open_stream

_SMALLEST_RANGE = 2 * MAX_RECORDS
"""A range of this many bytes fits in a batch, since a record and its newline take at least two."""


def read_lines(block: bytes, line: int, limit: int) -> Batch:
    """The records in a block of whole lines, the first of which has the number `line`."""
    if len(block) <= limit and block.isspace():
        return Batch(raw=Raw(records=[]))
    pieces = io.BytesIO(block).readlines()  # Three times as fast as `split`.
    batch = decode(block, pieces, 0, range(line, line + len(pieces)), limit)
    if batch.raw and batch.notes:  # Glued records get a line each.
        *records, last = batch.raw.records
        batch.raw.records = [*(text.removesuffix(b"\n") + b"\n" for text in records), last]
    return batch


@dataclass(frozen=True)
class ByteRange:
    """The lines that start in a range. Line numbers count from the line that its first byte is on."""

    source: Input
    start: int
    end: int
    limit: int

    def __call__(self) -> Batch:
        origin = max(self.start - 1, 0)
        data = read_range(self.source, origin, self.end + CHUNK // 4)
        size = self.end - origin
        first = data.find(b"\n", 0, size) + 1 if self.start else 0
        if self.start and not first:
            return Batch()
        line = 2 if first > 1 else 1
        last = data.rfind(b"\n", 0, size) + 1
        rest = b"" if last == size else self._line_at(origin + last, data[last:])
        whole = memoryview(data)[first:last]
        count = count_lines(whole)
        if count > MAX_RECORDS and self.end - self.start > _SMALLEST_RANGE:
            raise TooLarge
        batch = read_lines(b"".join((whole, rest or b"")), line, self.limit)
        batch.line_span = line - 1 + count
        if rest is None:
            batch.values.append(too_large(self.limit))
            batch.lines.append(batch.line_span + 1)
            if batch.raw:
                batch.raw.records.append(b"")
                batch.raw.overflow = LongLine(self.source, origin + last)
        return batch

    def split(self) -> Iterator[ShardWork]:
        for start in range(self.start, self.end, _SMALLEST_RANGE):
            yield replace(self, start=start, end=min(start + _SMALLEST_RANGE, self.end))

    def lines_before(self) -> int:
        end, step = self.start - 1, 8 * MIB
        return sum(
            count_lines(read_range(self.source, at, min(at + step, end))) for at in range(0, end, step)
        )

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


def count_range(source: Input, start: int, end: int) -> Batch:
    """Count the lines of a range that belongs to another part, to keep later line numbers true."""
    return Batch(line_span=count_lines(read_range(source, start, end)))


def cut_lines(stream: Stream, options: ReadOptions) -> Iterator[ShardWork]:
    line, limit = 1, options.max_record_bytes
    while data := stream.peek(options.shard_bytes):
        if end := data.rfind(b"\n") + 1:
            # Blank lines cost nothing, and a compressed file can hold billions.
            if (count := count_lines(data)) > MAX_RECORDS and not data.isspace():
                count = MAX_RECORDS
                end = int(np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))[count - 1]) + 1
            stream.skip(end)
            yield partial(read_lines, data[:end], line, limit)
            line += count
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
            yield partial(read_lines, b"".join(pieces), line, limit)
        line += 1
    stream.raise_damage(line)


def is_damaged_utf8(blocks: Iterable[bytes]) -> bool:
    """Whether these lines are plainly UTF-8, or all but one of several are ASCII."""
    others: list[bytes] = []
    has_ascii, size = False, 0
    for line in (line for block in blocks for line in block.split(b"\n")):
        if line.isascii():
            has_ascii = has_ascii or bool(line.strip())
            continue
        others.append(line)
        if (size := size + len(line)) > CHUNK and len(others) > 1:
            break
    return (has_ascii and len(others) == 1) or is_plainly_utf8(b"\n".join(others))


@lru_cache(64)
def _file_is_damaged_utf8(source: Input, limit: int) -> bool:
    works = cut_lines(open_stream(source)[0], ReadOptions(max_record_bytes=limit))
    blocks = (work.args[0] for work in works if isinstance(work, partial))  # Oversized lines are left out.
    try:
        return is_damaged_utf8(blocks)
    except Damage:
        return False


def damage_test(source: Input, stream: Stream, limit: int) -> Callable[[], bool]:
    """`is_damaged_utf8` for a whole input, put off until it is needed. Only a short pipe can pass."""
    if source.kind == "pipe":
        return partial(bool, len(head := stream.peek(MIB)) < MIB and is_damaged_utf8([head]))
    return partial(_file_is_damaged_utf8, source, limit)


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
