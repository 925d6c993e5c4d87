"""Bytes to text, for data files, config files and templates alike."""

import codecs
import json
import re

_OFTEN_BY_CHANCE = re.compile("[\u0100-\u07ff]+")
"""About one Chinese or Korean character in ten has, in its code page, the bytes of one of these in UTF-8."""


def decode_text(data: bytes) -> str:
    """A whole file as text, without its byte order mark. Raises `UnicodeError` if it is not Unicode."""
    encoding = unicode_encoding(data)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding).count("\n") + 1
        raise UnicodeError(f"line {line} is not {encoding.upper()}; save the file as UTF-8") from error


def unicode_encoding(head: bytes) -> str:
    """`utf-8`, or UTF-16 or UTF-32 with its byte order, by the mark or the zero bytes at the start."""
    name = json.detect_encoding(head)
    if name in ("utf-16", "utf-32"):
        return f"{name}-{'le' if head.startswith(codecs.BOM_LE) else 'be'}"
    # A crash can leave zero bytes at the start of a UTF-8 file too.
    return "utf-8" if {"\0", "\ufffd"} & set(head[:8].decode(name, "replace")) else name.removesuffix("-sig")


def is_plainly_utf8(data: bytes) -> bool:
    """Whether so much beyond ASCII is valid UTF-8 that bad bytes must be damage, and not a code page."""
    if data.isascii():
        return False
    text = data.decode(errors="ignore")
    invalid = len(data) - len(text.encode())
    valid = len(text) - len(text.encode("ascii", "ignore"))
    doubtful = len(text) - len(_OFTEN_BY_CHANCE.sub("", text))
    return valid - doubtful + doubtful / 8 >= 2 * max(invalid, 1) or data.startswith(codecs.BOM_UTF8)
