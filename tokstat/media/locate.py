"""From what a record says to a local file or to bytes. Nothing here opens the network."""

import base64
import os
import re
from typing import NamedTuple
from urllib.parse import unquote, unquote_to_bytes

from tokstat.media.items import MediaError
from tokstat.text import excerpt

Content = str | bytes
"""The path of a regular file, or a file's bytes."""

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:-]+://")
_BASE64 = re.compile(r"[A-Za-z0-9+/_\s-]{40,}={0,2}\s*")
# How files start: JPEG, PNG, GIF, WebP and WAV, TIFF, BMP, MP3, FLAC, Ogg, Matroska, and the MP4 family.
_MAGIC = re.compile(
    rb"\xff[\xd8\xe0-\xfb]|\x89PNG|GIF8|RIFF|II\*\0|MM\0\*|BM....\0\0\0\0|ID3|fLaC|OggS|\x1aE\xdf\xa3|....ftyp",
    re.S,
)
_LONGEST_PATH = 1024


class Absent(NamedTuple):
    """Media that tokstat cannot look at, though nothing says that it is bad."""

    reason: str


def _is_base64(text: str) -> bool:
    if not _BASE64.fullmatch(text[:_LONGEST_PATH]):
        return False
    try:
        return len(text) > _LONGEST_PATH or bool(_MAGIC.match(base64.urlsafe_b64decode(text[:24])))
    except ValueError:
        return False


def _from_base64(text: str) -> bytes:
    try:
        return base64.urlsafe_b64decode(text + "==")  # Takes both alphabets, with or without padding.
    except ValueError as error:
        raise MediaError(f"the base64 data is damaged: {error}") from error


def label(source: Content | tuple[Content, ...] | None) -> str:
    """A short name for a source in messages and listings."""
    if source is None:
        return "(size given)"
    if isinstance(source, tuple):
        return f"{label(source[0])} and {len(source) - 1:,} more" if source else "(no frames)"
    if isinstance(source, bytes):
        return f"({len(source):,} bytes)"
    if source[:5].lower() == "data:":
        return excerpt(source[:60].partition(",")[0], 40)
    return "(base64)" if _is_base64(source) else excerpt(source, 200)


def locate(source: Content, root: str | None, folder: str | None) -> Content | Absent:
    """A relative path starts at `root` if there is one, and otherwise at the data file's `folder`."""
    if isinstance(source, bytes):
        return source
    if source[:5].lower() == "data:":
        header, _, payload = source.partition(",")
        if header.lower().endswith(";base64"):
            return _from_base64(unquote(payload))
        return unquote_to_bytes(payload.encode(errors="replace"))
    if source[:7].lower() == "file://":
        source = source[7:] if os.path.isfile(source[7:]) else unquote(source[7:])
    elif _URL.match(source):
        return Absent("it is a URL, and tokstat never fetches media")
    base = root or folder or ""
    remote = _URL.match(base) and not os.path.isabs(source)
    path = os.path.join(base, source)
    if not remote and os.path.isfile(path):
        return path
    if _is_base64(source):
        return _from_base64(source)
    if remote:
        return Absent("it lies beside remote data, and tokstat never fetches media")
    if os.path.exists(path):
        raise MediaError("it is not a regular file")
    return Absent(f"there is no file {excerpt(os.path.abspath(path), 200)}")
