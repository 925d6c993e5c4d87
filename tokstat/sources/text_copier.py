"""Copy chosen records of a JSON or CSV file as they were stored, into a file of the same kind."""

from collections.abc import Sequence
from itertools import compress
from typing import BinaryIO

import orjson

from tokstat.sources.model import BOM, FileLayout, Raw
from tokstat.sources.sink import Sink
from tokstat.sources.stream import TextEncoder


class TextCopier(Sink):
    def __init__(self, file: BinaryIO, layout: FileLayout) -> None:
        self._file, self._layout = file, layout
        self._encoder = TextEncoder(layout.encoding) if layout.encoding and layout.kind == "csv" else None
        self._by_line = layout.kind in ("jsonl", "csv")
        self._started = self._any = False
        self._last_byte = b""
        self._opening = self._closing = b""
        self._wrappers = 0

    def _put(self, data: bytes) -> None:
        # Loaders refuse a mark after the first line, and read JSON as UTF-8, which needs none.
        if self._last_byte == self._layout.newline or (self._layout.encoding and not self._encoder):
            data = data.removeprefix(BOM)
        if data:
            self._file.write(self._encoder.encode(data) if self._encoder else data)
            self._last_byte = data[-1:]

    def _start(self) -> None:
        if self._started:
            return
        self._started = True
        layout = self._layout
        if layout.kind == "json array":
            self._put(b"[")
        elif layout.kind == "json wrapper":
            self._put(self._opening or b"".join(b"{%b: " % orjson.dumps(key) for key in layout.path) + b"[")
        self._put(layout.header)

    def write(self, raw: Raw, keep: Sequence[bool]) -> None:
        # If several inputs wrap their records in an object, the output keeps the other keys of the first.
        self._wrappers += bool(raw.opening)
        if self._wrappers == 1:
            self._opening, self._closing = self._opening or raw.opening, self._closing or raw.closing
        for record in compress(raw.records, keep):
            self._start()
            self._record(record)
            self._any = True

    def extend(self, text: bytes) -> None:
        self._put(text)

    def _record(self, record: bytes) -> None:
        if self._by_line:
            self._put(b"" if self._last_byte in (b"", self._layout.newline) else self._layout.newline)
        elif self._layout.kind == "json objects":
            self._put(b"\n" * self._any)
        else:
            self._put(b"," * self._any)
        self._put(record if self._by_line else record.rstrip().removeprefix(BOM))

    def finish(self) -> None:
        self._start()
        if self._layout.kind == "json objects":
            self._put(b"\n" * self._any)
        elif not self._by_line:
            closing = self._closing or b"]" + b"}" * len(self._layout.path)
            self._put(b"\n" * self._any + closing + b"\n")
        if self._encoder:
            self._file.write(self._encoder.encode(b"", final=True))
