"""An input from front to back, decompressed and in UTF-8."""

import codecs
import re
import tempfile
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from tokstat.charsets import unicode_encoding
from tokstat.errors import describe
from tokstat.sources.compression import compression_of, decompress
from tokstat.sources.model import BOM, MIB, Damage, Input, ReadFailure, ReadOptions
from tokstat.sources.storage import RangeFile, chunks

Chunks = Iterator[tuple[bytes, int]]
"""Data, and the position in the stored file at which it ends."""


def count_lines(data: bytes | memoryview, newline: bytes = b"\n") -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == newline[0]))


class Stream:
    """Bytes with look-ahead. Damage ends the data early and is kept in `damage`, so all before it is read."""

    def __init__(self, source: Chunks) -> None:
        self.damage: Damage | None = None
        self._source = source
        self._chunks: deque[tuple[memoryview, int, int]] = deque()
        self._held = 0
        self._stored = 0

    @property
    def position(self) -> int:
        """About how far into the stored file the next byte is."""
        return self._chunks[0][1] if self._chunks else self._stored

    def _fill(self, size: int) -> None:
        try:
            while self._held < size and (chunk := next(self._source, None)):
                data, end = chunk
                if data:
                    self._chunks.append((memoryview(data), self._stored, end))
                    self._held += len(data)
                    self._stored = end
        except Damage as damage:
            self.damage = damage

    def peek(self, size: int) -> bytes:
        self._fill(size)
        views = []
        for view, _, _ in self._chunks:
            if size <= 0:
                break
            views.append(view[:size])
            size -= len(view)
        return b"".join(views)

    def skip(self, size: int) -> None:
        """Pass over bytes that were peeked at."""
        self._held -= size
        while size:
            view, start, end = self._chunks.popleft()
            if size < len(view):
                self._chunks.appendleft((view[size:], start + (end - start) * size // len(view), end))
                return
            size -= len(view)

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self.skip(len(data))
        return data

    def read_exactly(self, size: int, what: str) -> bytes:
        """`what` names the file in the error, if it has fewer bytes left."""
        if len(data := self.read(size)) < size:
            self.raise_damage(0)
            raise Damage(f"{what} is cut off")
        return data

    def raise_damage(self, line: int) -> None:
        """To be called where the data has ended."""
        if self.damage:
            self.damage.line = line
            raise self.damage

    def drain(self) -> Chunks:
        while self._chunks:
            view, _, end = self._chunks.popleft()
            yield bytes(view), end
        yield from self._source
        self.raise_damage(0)


def open_stream(source: Input) -> tuple[Stream, list[str]]:
    """The decompressed input, and the names of its layers of compression."""
    stream = Stream(_positioned(source))
    layers: list[str] = []
    # A download is sometimes compressed twice; a file that holds itself must not go on for ever.
    while len(layers) < 2 and (name := compression_of(stream.peek(10))):
        stream = Stream(decompress(name, stream.drain()))
        layers.append(name)
    return stream, layers


def _positioned(source: Input) -> Chunks:
    position = 0
    for data in chunks(source):
        position += len(data)
        yield data, position


def seekable(source: Input, stream: Stream, plain: bool, options: ReadOptions) -> Any:
    """For the formats whose index is at the end: the input itself, or a copy that vanishes when let go."""
    if plain and source.seekable:
        return RangeFile(source)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        while data := stream.read(MIB):
            file.write(data)
            if file.tell() > max(options.give_up_bytes, 100 * stream.position):
                raise Damage("the file expands more than 100 times", "Decompress it first.")
        file.flush()
    except OSError as error:
        cause = f"a temporary copy could not be made ({describe(error)})"
        raise ReadFailure(cause, "Free some space, or set TMPDIR.") from error
    stream.raise_damage(0)
    return file


def as_utf8(stream: Stream, named: str | None) -> tuple[Stream, str | None]:
    """The stream in UTF-8, and the encoding that it had if that is another."""
    head = stream.peek(8)
    encoding = unicode_encoding(head)
    if encoding == "utf-8" and named and not head.startswith(BOM):
        encoding = codecs.lookup(named).name
        if encoding in ("utf-16", "utf-32"):
            encoding += "-le"
    if encoding in ("utf-8", "utf-8-sig"):
        return stream, None
    return Stream(_transcode(stream.drain(), encoding)), encoding


def _transcode(source: Chunks, encoding: str) -> Chunks:
    decoder = codecs.getincrementaldecoder(encoding)("tokstat.keep")
    end = 0
    try:
        for data, end in source:
            yield decoder.decode(data).encode(errors="surrogatepass"), end
        yield decoder.decode(b"", True).encode(errors="surrogatepass"), end
    except UnicodeError as error:
        raise Damage(f"the text is not {encoding} ({describe(error)})", "Check --encoding.") from error


def _keep_undecodable(error: UnicodeError) -> tuple[str, int]:
    """Bad bytes become surrogates, which are not valid UTF-8: they cost their own record and no other."""
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


class TextEncoder:
    """Undoes `as_utf8`, undecodable bytes included, for text in pieces of any size."""

    def __init__(self, encoding: str) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogatepass")
        self._encoder = codecs.getincrementalencoder(encoding)()
        # Other programs know UTF-16 only by its mark, and the line that had it may not be written.
        self._mark = "\ufeff" if encoding.startswith(("utf-16", "utf-32")) else ""

    def encode(self, data: bytes, final: bool = False) -> bytes:
        text = self._decoder.decode(data, final)
        if text:
            text, self._mark = self._mark + text.removeprefix(self._mark), ""
        return b"".join(
            bytes(ord(char) & 0xFF for char in piece) if index % 2 else self._encoder.encode(piece, final)
            for index, piece in enumerate(re.split("([\udc00-\udcff]+)", text))
        )


codecs.register_error("tokstat.keep", _keep_undecodable)
