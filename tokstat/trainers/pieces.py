"""Building and changing the segments of one sequence."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from string import Formatter
from typing import NamedTuple

from tokstat.segments import SPLIT, TEMPLATE, Piece, Segments
from tokstat.trainers.config import Config

TextFormat = Sequence[tuple[str, str | None]]
"""Literal texts, each with the name of the field after it."""


class Flagged(NamedTuple):
    """Characters whose segments get the bits `flags`, and the last of them also `last_flags`."""

    start: int
    end: int
    flags: int
    last_flags: int = 0


def parse_format(text: str) -> TextFormat:
    return [(literal, name) for literal, name, _, _ in Formatter().parse(text)]


def read_format(config: Config, key: str, default: str, fields: Sequence[str]) -> TextFormat:
    """Only bare fields are taken: `str.format` would let a config reach attributes, or pad without end."""
    text = config.text(key, default)
    try:
        if all(
            name in (None, *fields) and not (spec or how) for _, name, spec, how in Formatter().parse(text)
        ):
            return parse_format(text)
    except ValueError:
        pass
    raise config.wrong(key, f"a text whose only fields are {', '.join(f'{{{name}}}' for name in fields)}")


def fill(form: TextFormat, code: int, fields: Mapping[str, tuple[str, int]]) -> list[Piece]:
    """The literal texts get `code`. `fields` has the text and the code of each name."""
    pieces: list[Piece] = []
    for literal, name in form:
        if literal:
            pieces.append((literal, code, ()))
        if name:
            pieces.append((*fields[name], ()))
    return pieces


def with_pieces(segments: Segments, pieces: Sequence[Piece]) -> Segments:
    made = Segments.of(pieces)
    return replace(segments, texts=made.texts, codes=made.codes, fixed=made.fixed)


def with_special(pieces: list[Piece], prefix: tuple[int, ...], suffix: tuple[int, ...]) -> list[Piece]:
    """As `add_special_tokens=True` gives them."""
    return [("", TEMPLATE, prefix)] * bool(prefix) + pieces + [("", TEMPLATE, suffix)] * bool(suffix)


def flag(segments: Segments, ranges: Iterable[Flagged]) -> Segments:
    """Segments are divided where a range starts or ends inside one."""
    waiting = sorted(ranges, reverse=True)
    pieces: list[Piece] = []
    active: list[Flagged] = []
    start = 0
    for text, code, fixed in segments.pieces():
        end = start + len(text)
        while waiting and waiting[-1].start < end:
            active.append(waiting.pop())
        active = [one for one in active if one.end > start]
        inner = sorted({edge for one in active for edge in one[:2] if start < edge < end})
        for left, right in pairwise([start, *inner, end]):
            flags = 0
            for one in active:
                if one.start <= left < right <= one.end:
                    flags |= one.flags | (one.last_flags if right == one.end else 0)
            pieces.append((text[left - start : right - start], code | flags, fixed))
            code, fixed = code & ~SPLIT, ()
        start = end
    return with_pieces(segments, pieces)


def common_start(text: str, other: str) -> int:
    """The length of what two texts begin with."""
    low, high = 0, min(len(text), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        if text.startswith(other[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low
