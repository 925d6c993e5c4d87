"""A sequence's text, cut wherever its label or its trainability changes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, repeat
from typing import NamedTuple

from tokstat.conversation import LABEL, Note

TRAINABLE = 0x10
"""Set in a piece's code, beside its label."""
JOINED = 0x20
"""Where a method tokenizes each piece alone: set in one that goes with the piece before it."""
LABEL_BITS = 0x0F
TEMPLATE, UNATTRIBUTED = LABEL["template"], LABEL["unattributed"]

Span = tuple[int, int]


class Mark(NamedTuple):
    """Characters of the rendered text that come from the data."""

    start: int
    end: int
    label: int
    owner: int | None
    """The index of the message."""


@dataclass(slots=True)
class Rendered:
    pieces: Sequence[str]
    codes: bytes
    fixed: Sequence[tuple[int, ...]] | None = None
    """For each piece, the ids of tokens that come before it and have no text. An unknown id is -1."""
    notes: tuple[Note, ...] = ()
    estimate: bool = False

    def with_pieces(self, columns: Sequence[Iterable[str]], size: int) -> "list[Rendered | None]":
        """`size` sequences like this one, whose pieces come one from each column."""
        rest = (repeat(same, size) for same in (self.codes, self.fixed, self.notes, self.estimate))
        return [*map(Rendered, zip(*columns, strict=False), *rest)]


def cut(text: str, marks: Sequence[Mark], trainable: Sequence[Span]) -> tuple[list[str], bytes]:
    """Cut `text` at the edges of marks, which are in order and apart, and of spans, which may overlap."""
    spans = sorted((min(start, len(text)), min(end, len(text))) for start, end in trainable)
    edges = sorted({0, len(text), *(edge for mark in marks for edge in mark[:2]), *chain(*spans)})
    pieces, codes = [], bytearray()
    mark = span = 0
    for start, end in pairwise(edges):
        while mark < len(marks) and marks[mark].end <= start:
            mark += 1
        while span < len(spans) and spans[span][1] <= start:
            # transformers trains on a token that an empty span falls inside.
            if spans[span] == (start, start):
                pieces.append("")
                codes.append(TEMPLATE | TRAINABLE)
            span += 1
        label = marks[mark].label if mark < len(marks) and marks[mark].start <= start else TEMPLATE
        pieces.append(text[start:end])
        codes.append(label | TRAINABLE if span < len(spans) and spans[span][0] <= start else label)
    # A final space can become a token without width, which lies past the last span.
    if not pieces or (codes[-1] & TRAINABLE and (codes[-1] & LABEL_BITS != TEMPLATE or text[-1] == " ")):
        pieces.append("")
        codes.append(TEMPLATE)
    return pieces, bytes(codes)
