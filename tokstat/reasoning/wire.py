"""Reads the chunks of a response from its bytes: server-sent events or JSON Lines."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from tokstat.errors import TokstatError
from tokstat.reasoning.dialects import DONE
from tokstat.text import excerpt, printable

_LINE_END = re.compile(r"\r\n|\r|\n")
_FIELD = re.compile(r"(data|event|id|retry|)(?:: ?(.*))?", re.DOTALL)
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_DECODER = json.JSONDecoder()


class WireError(TokstatError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def read_chunks(blocks: Iterable[bytes]) -> Iterator[tuple[int, Any]]:
    """Each chunk with the line where it starts, as soon as its last line is in."""
    pending: list[str] = []
    start, event, in_headers = 0, "", False
    for number, (line, ended) in enumerate(_lines(blocks), 1):
        if in_headers or (not start and line.startswith("HTTP/")):  # From `curl -i`.
            in_headers = bool(line)
            continue
        if _ESCAPED_BYTE.search(line if ended else line[:-3]):  # A cut may split the last character.
            raise WireError(number, "this is not UTF-8 text. Unpack the file, or save it as UTF-8.")
        if field := _FIELD.fullmatch(line.strip()):
            if field[1] == "event" or not line:
                event = field[2] or ""
            if field[1] != "data":
                continue
            line = field[2] or ""
        if not pending:
            start = number
            if line.strip() == DONE:
                yield number, DONE
                continue
            if event == "error" and not line.lstrip().startswith("{"):
                yield number, {"error": line or "no reason given"}
                continue
        pending.append(line)
        # An indented line cannot end a pretty-printed value, and trying each one would be quadratic.
        if len(pending) > 1 and not field and line[:1].isspace():
            continue
        for chunk in _take(pending, start, cut=not ended):
            bare_error = event == "error" and isinstance(chunk, dict) and "error" not in chunk
            yield start, {"error": chunk} if bare_error else chunk
    if pending:
        yield from ((start, chunk) for chunk in _take(pending, start, cut=False))
    if pending:
        raise WireError(start, "the stream was cut in the middle of a chunk.")


def _take(pending: list[str], start: int, cut: bool) -> Iterator[Any]:
    """The whole values in `pending`, which keeps what more lines may complete."""
    text = "\n".join(pending).strip()
    pending.clear()
    while text:
        try:
            value, end = _DECODER.raw_decode(text)
        except (ValueError, RecursionError) as error:
            if getattr(error, "pos", 0) >= len(text):
                pending.append(text)
                return
            if cut and (text[0] in "{[" or any(f"{name}:".startswith(text) for name in ("data", "event"))):
                raise WireError(start, "the stream was cut in the middle of a chunk.") from None
            raise WireError(
                start,
                f"expected a JSON chunk, found `{printable(excerpt(text))}`. "
                "Pass the response's body as the server sent it, as SSE or JSON Lines.",
            ) from None
        yield from value if isinstance(value, list) else [value]
        text = text[end:].lstrip()


def _lines(blocks: Iterable[bytes]) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it had an ending. U+2028 and the like end no line: JSON strings hold them."""
    parts: list[str] = []
    after_cr = False
    for text in filter(None, _decoded(iter(blocks))):
        *whole, rest = _LINE_END.split(text.removeprefix("\n") if after_cr else text)
        after_cr = text.endswith("\r")
        for end in whole:
            yield "".join([*parts, end]).lstrip("\ufeff"), True
            parts.clear()
        parts.append(rest)
    if last := "".join(parts).lstrip("\ufeff"):
        yield last, False


def _decoded(blocks: Iterator[bytes]) -> Iterator[str]:
    head = b""
    while len(head) < 4 and (block := next(blocks, None)) is not None:
        head += block
    encoding = json.detect_encoding(head)  # Windows PowerShell redirects to UTF-16.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    yield from codecs.iterdecode(chain([head], blocks), encoding, errors)
