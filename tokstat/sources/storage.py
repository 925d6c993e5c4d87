"""The stored bytes of an input: on disk, from a pipe, or remote."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from tokstat.errors import TokstatError, describe
from tokstat.sources.model import MIB, Input, ReadFailure

CHUNK = 1 << 16
RETRY_SECONDS = (0.1, 0.5, 2.0)
_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "http": "aiohttp", "https": "aiohttp"}


def filesystem(url: str, storage_options: dict[str, Any] | None) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec

    scheme = url.partition("://")[0]
    try:
        store, path = fsspec.core.url_to_fs(url, **(storage_options or {}))
    except ImportError as error:
        fix = f"Run `pip install {_DRIVERS[scheme]}`." if scheme in _DRIVERS else describe(error)
        raise TokstatError(f"cannot read {url}: the driver for {scheme}:// is missing. {fix}") from error
    except (ValueError, TypeError) as error:
        raise TokstatError(f"cannot read {url}: {describe(error)}. Check the address.") from error
    return store, path


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (TokstatError, ReadFailure):
        raise
    except Exception as error:  # Each driver has exceptions of its own.
        raise ReadFailure(f"reading failed ({describe(error)})", "Check the path and try again.") from error


def read_range(source: Input, start: int, end: int) -> bytes:
    """Exactly these bytes of a seekable input, or as many as its size leaves."""
    end = min(end, source.size or 0)
    if start >= end:
        return b""
    if source.kind == "ranges":
        for pause in RETRY_SECONDS:
            try:
                return _read_once(source, start, end)
            except ReadFailure:
                time.sleep(pause)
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
    if len(data) != end - start:
        cause = f"{len(data):,} bytes came where {end - start:,} were expected"
        raise ReadFailure(cause, "The file changed or the connection dropped: try again.")
    return data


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
    return store.open(path, "rb", block_size=0)


class RangeFile(io.RawIOBase):
    """A seekable input as a file object, with the checks and retries of `read_range`."""

    def __init__(self, source: Input) -> None:
        self.source = source
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.source.size or 0)[whence]
        return self.position

    def read(self, size: int = -1) -> bytes:
        end = self.position + size if size >= 0 else self.source.size or 0
        data = read_range(self.source, self.position, end)
        self.position += len(data)
        return data
