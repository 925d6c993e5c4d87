"""JSON that is not one record a line: arrays, wrappers and pretty-printed objects, cut as they stream by."""

import json
import re
from collections.abc import Generator, Iterator
from functools import partial

import numpy as np

from tokstat.sources import hints
from tokstat.sources.decode import decode
from tokstat.sources.model import (
    MAX_RECORDS,
    MIB,
    Batch,
    Damage,
    FileLayout,
    Raw,
    ReadOptions,
    ShardWork,
    size_text,
)
from tokstat.sources.oversize import endless, overflow, oversized
from tokstat.sources.scan import Marks, Scanner
from tokstat.sources.sketch import sketch
from tokstat.sources.stream import Stream, count_lines
from tokstat.text import suggest

_WINDOW = MIB // 4  # Small enough for the scanner's arrays to stay in the processor's cache.
_GAP = re.compile(rb"[ \t\r\n]*(?:\xef\xbb\xbf[ \t\r\n]*){0,100}")
_REPAIR = "Repair the JSON there, or export the file again."
_KEY = re.compile(rb'"(?:[^"\\\n]|\\.)*"')


def _read_elements(block: bytes, ends: np.ndarray, line: int, limit: int) -> Batch:
    """The block holds whole records, each followed by one byte that is not part of it."""
    stops = ends.tolist()
    starts = [0, *(stop + 1 for stop in stops[:-1])]
    pieces = [block[start:stop] for start, stop in zip(starts, stops, strict=True)]
    newlines = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    firsts = [_gap(block, start) for start in starts] if len(newlines) else starts
    lines = (np.searchsorted(newlines, firsts) + line).tolist()
    return decode(block, pieces, 1, lines, limit)


def _gap(data: bytes, start: int = 0) -> int:
    match = _GAP.match(data, start)
    return match.end() if match else start


def cut_documents(stream: Stream, layout: FileLayout, options: ReadOptions) -> Iterator[ShardWork]:
    cutter = _Cutter(stream, options)
    while char := cutter.next_char():
        if layout.kind == "json objects":
            yield from cutter.records(in_array=False)
        elif layout.kind == "json array" and char == b"[":
            cutter.take(1)
            yield from cutter.records(in_array=True)
            cutter.take(1)
        elif layout.kind == "json wrapper" and char == b"{":
            cutter.frame.clear()
            yield from cutter.wrapper(layout.path)
            yield Batch(raw=Raw(closing=bytes(cutter.frame)))
            # It may have been the first of many records, too long for its end to be seen in time.
            if not options.records_key and cutter.next_char():
                cause = f"more follows what was read as a wrapper with records under {layout.path[0]!r}"
                raise Damage(cause, "Confirm it with --records-key, or name a key with --field.", cutter.line)
        else:
            raise cutter.unexpected(f"more text follows the {layout.kind.replace('json', 'JSON')}")
        cutter.frame.clear()
    stream.raise_damage(cutter.line)


class _Cutter:
    def __init__(self, stream: Stream, options: ReadOptions) -> None:
        self.stream = stream
        self.options = options
        self.line = 1
        self.frame = bytearray()
        """The text outside the records."""

    def take(self, size: int) -> bytes:
        data = self.stream.read(size)
        self.line += data.count(b"\n")
        self.frame += data
        if len(self.frame) > (limit := self.options.give_up_bytes // 4):
            cause = f"more than {size_text(limit)} of the JSON lies outside its records"
            raise Damage(cause, "Check --records-key, or raise --max-record-size.", self.line)
        return data

    def next_char(self) -> bytes:
        while size := _gap(self.stream.peek(4096)):
            self.take(size)
        return self.stream.peek(1)

    def unexpected(self, cause: str) -> Damage:
        if not self.stream.peek(1):
            self.stream.raise_damage(self.line)
            return Damage("the JSON is cut off", line=self.line)
        return Damage(cause, _REPAIR, self.line)

    def _windows(self, largest: int = _WINDOW) -> Iterator[tuple[bytes, Marks]]:
        """Scan ahead. The caller consumes each window before it asks for the next."""
        scanner, size = Scanner(), 1024
        while data := self.stream.peek(min(size, largest)):
            yield data, scanner.feed(data)
            size = min(4 * size, largest)

    def records(self, in_array: bool) -> Iterator[ShardWork]:
        """Cut up to the bracket that closes the array, or else to the end of the file."""
        pending = _PendingText(self.line, self.options)
        try:
            closed = yield from self._collect(pending, in_array)
            if not closed:
                self.stream.raise_damage(pending.open_line)
                if in_array or pending.unfinished:
                    cause = "the JSON is cut off, or a bracket is missing from the record that starts here"
                    raise Damage(cause, line=pending.open_line)
        except Damage:
            yield from pending.flush()
            raise
        yield from pending.flush()

    def _collect(self, pending: "_PendingText", in_array: bool) -> Generator[ShardWork, None, bool]:
        for data, (positions, steps, depths, broken) in self._windows(
            min(_WINDOW, max(self.options.shard_bytes, 64))
        ):
            below = np.flatnonzero(depths < 0)
            count = int(below[0]) if len(below) else len(depths)
            stop = int(positions[count]) if len(below) else len(data) if broken is None else broken
            closed = in_array and len(below) > 0 and data[stop] == ord("]")
            positions, steps, depths = positions[:count], steps[:count], depths[:count]
            text = data[: stop + closed]
            if in_array:
                ends = positions[(depths == 0) & (steps == 0)]
                ends = np.append(ends, stop) if closed else ends
            else:
                text, ends = _separate(text, positions, steps, depths)
            self.stream.skip(stop)
            self.line += count_lines(text)
            yield from pending.add(text, ends, self.line)
            if closed:
                return True
            if len(below):
                raise Damage(f"a {chr(data[stop])!r} here closes nothing", _REPAIR, self.line)
            if broken is not None:
                cause = "a string is not closed on this line (a quote or a newline in it lacks its backslash)"
                raise Damage(cause, _REPAIR, self.line)
        return False

    def wrapper(self, path: tuple[str, ...]) -> Iterator[ShardWork]:
        keys: list[str] = []
        self.take(1)
        while self.next_char() != b"}":
            key = self._key()
            keys.append(key)
            if key != path[0]:
                self._other_member(key, path[0])
            elif keys.count(key) > 1:
                raise Damage(f"the wrapper has the key {key!r} twice", _REPAIR, self.line)
            elif self.next_char() != (b"{" if path[1:] else b"["):
                raise Damage(f"{key!r} does not hold a list of records", "Check --records-key.", self.line)
            elif path[1:]:
                yield from self.wrapper(path[1:])
            else:
                self.take(1)
                yield Batch(raw=Raw(opening=bytes(self.frame)))
                self.frame.clear()
                yield from self.records(in_array=True)
                self.take(1)
            if (char := self.next_char()) == b",":
                self.take(1)
            elif char != b"}":
                raise self.unexpected("a comma is missing from the wrapper")
        self.take(1)
        if path[0] not in keys:
            fix = f"Check --records-key.{suggest(path[0], keys[:1000])}"
            raise Damage(f"the object has no key {path[0]!r}, only {keys[:10]}", fix, self.line)

    def _key(self) -> str:
        match = _KEY.match(self.stream.peek(4096))
        try:
            key = str(json.loads(self.take(match.end() if match else 0)))
        except ValueError:
            raise self.unexpected("the wrapper has no valid key here") from None
        if self.next_char() != b":":
            raise self.unexpected("a colon is missing from the wrapper")
        self.take(1)
        return key

    def _other_member(self, key: str, chosen: str) -> None:
        start, line = len(self.frame), self.line
        if not self.options.records_key and self.next_char() == b"[":
            value, _ = sketch(self.stream.peek(MIB // 16).decode(errors="replace"))
            if hints.is_record_list(key, value, self.options.fields):
                raise hints.ambiguous([chosen, key], line)
        for data, (positions, steps, depths, broken) in self._windows():
            ends = positions[(depths < 0) | ((depths == 0) & (steps == 0))]
            self.take(int(ends[0]) if len(ends) else len(data) if broken is None else broken)
            if len(ends) or broken is not None:
                break
        if sketch(self.frame[start:].decode(errors="replace"), levels=0)[1] is None:
            raise self.unexpected(f"the value of {key[:60]!r} is not valid JSON")


def _separate(
    text: bytes, positions: np.ndarray, steps: np.ndarray, depths: np.ndarray
) -> tuple[bytes, np.ndarray]:
    """Put a byte before and after each top-level object, where an array would have its commas."""
    edges = np.concatenate(
        (positions[(depths == 1) & (steps == 1)], positions[(depths == 0) & (steps < 0)] + 1)
    )
    edges.sort()
    array = np.frombuffer(text, np.uint8).copy()
    array[positions[(depths == 0) & (steps == 0)]] = ord(" ")
    return np.insert(array, edges, ord(" ")).tobytes(), edges + np.arange(len(edges))


class _PendingText:
    """Text that waits to become a shard: whole records, then the start of an open one."""

    def __init__(self, line: int, options: ReadOptions) -> None:
        self._options = options
        self._whole: list[bytes] = []
        self._ends: list[np.ndarray] = []
        self._whole_size = 0
        self._whole_line = line
        self._open: list[bytes] = []
        self._open_size = 0
        self._open_line = line
        self._refused = False

    @property
    def open_line(self) -> int:
        start = b"".join(self._open[:64])
        return self._open_line + start.count(b"\n", 0, _gap(start))

    @property
    def unfinished(self) -> bool:
        return self._refused or any(_gap(piece) < len(piece) for piece in self._open)

    def add(self, text: bytes, ends: np.ndarray, last_line: int) -> Iterator[ShardWork]:
        first = int(ends[0]) if len(ends) else len(text)
        yield from self._extend(text[:first])
        if not len(ends):
            return
        if self._refused:
            self._whole_line = last_line - text.count(b"\n", first)
            self._open_size, self._refused = 0, False
            text, ends, first = text[first + 1 :], ends[1:] - first - 1, 0
        cut = int(ends[-1]) + 1 if len(ends) else 0
        if cut:
            self._whole += [*self._open, text[first:cut]]
            self._ends.append(ends - first + self._whole_size + self._open_size)
            self._whole_size += self._open_size + cut - first
        self._open, self._open_size = [text[cut:]], len(text) - cut
        self._open_line = last_line - text.count(b"\n", cut)
        if self._whole_size >= self._options.shard_bytes:
            yield from self.flush()

    def _extend(self, text: bytes) -> Iterator[ShardWork]:
        limit = self._options.max_record_bytes
        self._open_size += len(text)
        if self._open_size > self._options.give_up_bytes:
            raise endless(self._open_line, self._options)
        self._open.append(text)
        if not self._refused and self._open_size > max(limit, 4 * _WINDOW):
            yield from self.flush()
            self._refused, self._open_line = True, self.open_line
            yield oversized(self._open_line, limit)
        if self._refused:
            yield from map(overflow, self._open)
            self._open = []

    def flush(self) -> Iterator[ShardWork]:
        if self._ends:
            block, ends = b"".join(self._whole), np.concatenate(self._ends)
            self._whole, self._ends, self._whole_size = [], [], 0
            start, line = 0, self._whole_line
            for first in range(0, len(ends), MAX_RECORDS):
                some = ends[first : first + MAX_RECORDS]
                text = block[start : some[-1] + 1]
                yield partial(_read_elements, text, some - start, line, self._options.max_record_bytes)
                start += len(text)
                line += count_lines(text) if start < len(block) else 0
        self._whole_line = self._open_line
