"""gzip, zstd, bz2 and xz.

The libraries' file objects will not do for reading: those of bz2 and lzma take a corrupt later member for
the end of the file, and zstandard's does not notice that a file is cut off.
"""

import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from tokstat.errors import describe
from tokstat.sources.model import MIB, Damage

SUFFIXES = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}
_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
}


def compression_of(head: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)


def _decompressor(name: str) -> Any:
    if name == "gzip":
        return zlib.decompressobj(31)
    if name == "bz2":
        import bz2

        return bz2.BZ2Decompressor()
    if name == "xz":
        import lzma

        return lzma.LZMADecompressor()
    import zstandard

    return zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj()


def _expand(name: str, member: Any, data: bytes) -> Iterator[bytes]:
    if name in ("gzip", "zstd"):
        yield member.decompress(data)
    else:
        yield member.decompress(data, MIB)
        while not member.eof and not member.needs_input:
            yield member.decompress(b"", MIB)


def decompress(name: str, chunks: Iterable[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
    """Expand every member. Each chunk, in and out, comes with the stored position of its end."""
    # zlib expands at most 1,032 times and zstd 32,768 times, so small steps bound the output.
    step = 512 if name == "zstd" else 16384
    member = None
    for chunk, end in chunks:
        for offset in range(0, len(chunk), step):
            data = chunk[offset : offset + step]
            position = end - len(chunk) + offset + len(data)
            while data := data if member else data.lstrip(b"\0"):
                member = member or _decompressor(name)
                try:
                    for output in _expand(name, member, data):
                        yield output, position
                except Exception as error:  # zlib.error, OSError, LZMAError or ZstdError
                    raise Damage(f"the {name} data is corrupt ({describe(error)})") from error
                data, member = (member.unused_data, None) if member.eof else (b"", member)
    if member:
        raise Damage(f"the {name} data is cut off")


def compressing(name: str, file: BinaryIO) -> Any:
    """A file object that compresses into `file`, and leaves it open when closed."""
    if name == "gzip":
        import gzip

        return gzip.GzipFile("", "wb", 6, file, mtime=0)
    if name == "bz2":
        import bz2

        return bz2.BZ2File(file, "wb")
    if name == "xz":
        import lzma

        return lzma.LZMAFile(file, "wb")
    import zstandard

    return zstandard.ZstdCompressor(write_checksum=True).stream_writer(file, closefd=False)
