"""The stored bytes of an input: on disk, from a pipe, or remote."""

import io
import os
import platform
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO

from tokstat.errors import TokstatError, describe
from tokstat.sources.model import MIB, Input, ReadFailure, Stamp
from tokstat.sources.remote import filesystem, retrying
from tokstat.text import without_credentials

CHUNK = 1 << 16
_CHECKED_BYTES = 4096


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (TokstatError, ReadFailure, MemoryError):
        raise
    except Exception as error:  # Each driver has exceptions of its own.
        cause = f"reading failed ({without_credentials(describe(error))})"
        raise ReadFailure(cause, "Check the path and try again.") from None


def read_range(source: Input, start: int, end: int) -> bytes:
    """Exactly these bytes of a seekable input, or as many as its size leaves."""
    end = min(end, source.size or 0)
    if start >= end:
        return b""
    if source.kind == "ranges":
        return retrying(lambda: _read_once(source, start, end), any_failure=True)
    return _read_once(source, start, end)


def _read_once(source: Input, start: int, end: int) -> bytes:
    with _reading():
        if source.kind == "ranges":
            store, path = filesystem(source.location, source.storage_options)
            data: bytes = store.cat_file(path, start=start, end=end)
        else:
            with open(source.location, "rb") as file:
                file.seek(start)
                data = file.read(end - start)
                if source.stamp and not _is_unchanged(file, source.stamp, source.size or 0):
                    cause = "the file was replaced or rewritten during the run"
                    raise ReadFailure(cause, "The file changed: run again once it is complete.")
    if len(data) != end - start:
        cause = f"{len(data):,} bytes came where {end - start:,} were expected"
        raise ReadFailure(cause, "The file changed or the connection dropped: try again.")
    return data


def stamp(path: str, info: os.stat_result) -> Stamp | None:
    """None for a file that cannot be opened, which is reported when it is read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return Stamp(platform.node(), info.st_ino, info.st_mtime_ns, _checksum(file, info.st_size))
    except OSError:
        return None


def _checksum(file: BinaryIO, size: int) -> int:
    checksum, length = 0, min(size, _CHECKED_BYTES)
    for start in (0, size - length):
        file.seek(start)
        checksum = zlib.crc32(file.read(length), checksum)
    return checksum


def _is_unchanged(file: BinaryIO, before: Stamp, size: int) -> bool:
    """Whether the first `size` bytes are still the ones that were found. More may have been appended."""
    info = os.fstat(file.fileno())
    # On another machine of a cluster the file may be a copy, with an inode and a time of its own.
    if platform.node() == before.host and (
        info.st_ino != before.inode or (info.st_mtime_ns != before.modified and info.st_size <= size)
    ):
        return False
    return _checksum(file, size) == before.checksum


def chunks(source: Input, start: int = 0) -> Iterator[bytes]:
    """An input from front to back. The pieces are the same on every run, so that parts agree."""
    if not source.seekable:
        yield from _sequential_chunks(source)
        return
    step = CHUNK
    while data := read_range(source, start, start + step):
        yield data
        start += len(data)
        step = min(4 * step, 8 * MIB if source.kind == "ranges" else MIB)


def _sequential_chunks(source: Input) -> Iterator[bytes]:
    total = 0
    with _reading(), _open_sequential(source) as file:
        while True:
            data = b""
            while len(data) < CHUNK and (more := file.read(CHUNK - len(data))):
                data += more
            total += len(data)
            if data:
                yield data
            if len(data) < CHUNK:
                break
    if total < (source.size or 0):
        raise ReadFailure(f"the download ended after {total:,} of {source.size:,} bytes", "Try again.")


def _open_sequential(source: Input) -> Any:
    if source.location == "-":
        return nullcontext(sys.stdin.buffer)
    if source.kind == "pipe":
        return open(source.location, "rb")
    store, path = filesystem(source.location, source.storage_options)
    return retrying(lambda: store.open(path, "rb", block_size=0))


class RangeFile(io.RawIOBase):
    """A seekable input as a file object, with the checks and retries of `read_range`."""

    def __init__(self, source: Input) -> None:
        self.source = source
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self.position, self.source.size or 0)[whence]) < 0:
            raise OSError("the file is too short")
        self.position = position
        return self.position

    def read(self, size: int = -1) -> bytes:
        end = self.position + size if size >= 0 else self.source.size or 0
        data = read_range(self.source, self.position, end)
        self.position += len(data)
        return data
