"""Splitting a document at the best boundary in reach: paragraph, sentence, line, word or character."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from tokstat.transform.offsets import TokenOffsets

_NEAR = 256
"""Most boundaries lie within this many characters of where the search begins."""


class TextRange(NamedTuple):
    start: int
    end: int


class _Boundaries(NamedTuple):
    """Patterns whose matches end at a boundary, best first.

    A line that ends in the middle of a sentence is only wrapped, so sentences go before lines.
    """

    paragraph: re.Pattern[str]
    sentence: re.Pattern[str]
    line: re.Pattern[str]
    word: re.Pattern[str]
    character: Any


@cache
def _boundaries() -> _Boundaries:
    import regex  # It knows Unicode's properties, while `re` searches several times as fast.

    beyond_ascii = "".join(map(chr, range(0x80, 0x10000)))
    stops, pauses, brackets = (
        "".join(regex.findall(kind, beyond_ascii))
        for kind in (r"\p{Sentence_Terminal}", r"\p{Terminal_Punctuation}", r"[\p{Pe}\p{Pf}]")
    )
    closers = rf"""[])}}"'{brackets}]*+"""
    return _Boundaries(
        re.compile(r"\n[^\S\n]*+\n(?:[^\S\n]*+\n)*+"),
        # Full stops outside ASCII, such as 。 and ।, need no space after them.
        re.compile(rf"[.!?…{stops}](?:(?<=[.!?…]){closers}\s++|(?<![.!?…])[{stops}]*+{closers}\s*+)"),
        re.compile(r"[\n\f\u2028\u2029]"),
        # Thai and Khmer may mark words with a zero-width space, Tibetan has its dot, Chinese only clauses.
        re.compile(rf"[^\S\xa0\u202f]++|[\u200b\u0f0b]|[{pauses}]++{closers}\s*+"),
        regex.compile(r"\X"),
    )


def split(
    text: str,
    offsets: TokenOffsets,
    span: TextRange,
    room: int,
    overlap: int = 0,
    whole: Sequence[TextRange] = (),
) -> Iterator[TextRange]:
    """Stretches of about `room` tokens at most that cover `span`, and never cut one of `whole`.

    Each starts up to `overlap` tokens before the last one's end, and adds at least one character.
    """
    start = covered = span.start
    while covered < span.end:
        end = min(offsets.forward(start, room), span.end)
        if end <= covered and start < covered:  # The overlap leaves no room for anything new.
            start = covered
            continue
        if end < span.end:
            end = _best_end(text, offsets, TextRange(covered, max(end, covered + 1)), room - overlap)
            if inside := next((one for one in whole if one.start < end < one.end), None):
                end = inside.start if inside.start > covered else inside.end
        yield TextRange(start, end)
        start, covered = _overlap_start(text, offsets, TextRange(start, end), overlap), end
        start = next((one.end for one in whole if one.start < start < one.end), start)


def _best_end(text: str, offsets: TokenOffsets, window: TextRange, room: int) -> int:
    for boundary in _boundaries():
        if (end := _last(boundary, text, window)) is None:
            continue
        # A heading should not be a piece of its own because of a paragraph that has to be split anyway.
        reach = offsets.forward(end, room)
        if (
            2 * (end - window.start) >= window.end - window.start
            or reach == len(text)
            or boundary.search(text, end, reach)
        ):
            return end
    return window.end


def _last(boundary: re.Pattern[str], text: str, window: TextRange) -> int | None:
    """The last boundary after the window's start, and at or before its end."""
    width = _NEAR
    while True:
        low, last = max(window.start, window.end - width), None
        # One character more shows whether a match really ends at the window's end.
        for found in boundary.finditer(text, low, window.end + 1):
            if found.end() <= window.end:
                last = found.end()
            elif found.start() < window.end and text[window.end].isspace() and found[0][0] != "\r":
                last = window.end
        if last is not None or low == window.start:
            return last
        width *= 4


def _overlap_start(text: str, offsets: TokenOffsets, piece: TextRange, overlap: int) -> int:
    """At a sentence if that gives half of the overlap or more, else at a word, else at a character."""
    earliest = max(offsets.backward(piece.end, overlap), piece.start + 1) if overlap else piece.end
    if earliest >= piece.end:
        return piece.end
    boundaries = _boundaries()
    for boundary in (boundaries.sentence, boundaries.word, boundaries.character):
        found = boundary.search(text, earliest - 1, piece.end)
        if found and 2 * found.end() <= earliest + piece.end:
            return int(found.end())
    return piece.end
