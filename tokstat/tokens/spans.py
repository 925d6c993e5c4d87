"""Ranges of tokens, as masks and cuts give them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokstat.arrays import Ints

Bools = NDArray[np.bool_]


class Spans(NamedTuple):
    """Ranges of tokens, each counted from the start of its sequence. They may be empty or overlap."""

    owner: Ints
    """The sequence."""
    start: Ints
    end: Ints

    def where(self, chosen: Bools | NDArray[np.intp]) -> "Spans":
        return Spans(self.owner[chosen], self.start[chosen], self.end[chosen])

    @classmethod
    def join(cls, *parts: "Spans") -> "Spans":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class TokenSet:
    """The union of some spans, for counting its tokens within others."""

    def __init__(self, offsets: Ints, spans: Spans) -> None:
        """`offsets` are where each sequence starts among the tokens of its batch, and where the last ends."""
        self._offsets = offsets
        offset, total = offsets[spans.owner], np.diff(offsets)[spans.owner]
        start, end = (np.append(0, np.minimum(edge, total) + offset) for edge in (spans.start, spans.end))
        order = np.argsort(start, kind="stable")
        start = start[order]
        self._end = np.maximum.accumulate(np.maximum(end[order], start))
        self._start = np.maximum(start, np.append(0, self._end[:-1]))
        self._through = np.cumsum(self._end - self._start)

    def within(self, spans: Spans) -> Ints:
        """For each of `spans`, how many of its tokens are in the set."""
        offset = self._offsets[spans.owner]
        return self._before(spans.end + offset) - self._before(spans.start + offset)

    @cached_property
    def counts(self) -> Ints:
        """For each sequence."""
        return np.diff(self._before(self._offsets))

    @cached_property
    def spans(self) -> Spans:
        """In order, apart, and not empty."""
        start, end = self._start[self._start < self._end], self._end[self._start < self._end]
        owner = np.searchsorted(self._offsets, start, "right") - 1
        joined = (start[1:] == end[:-1]) & (owner[1:] == owner[:-1])
        opens, closes = np.append(True, ~joined)[: len(start)], np.append(~joined, True)[: len(start)]
        offset = self._offsets[owner[opens]]
        return Spans(owner[opens], start[opens] - offset, end[closes] - offset)

    def flags(self, sequence: int) -> Bools:
        """For each token of a sequence, whether it is in the set."""
        start, end = self._offsets[sequence : sequence + 2]
        return np.diff(self._before(np.arange(start, end + 1))) > 0

    def _before(self, positions: Ints) -> Ints:
        at = np.searchsorted(self._start, positions, "right") - 1
        before: Ints = self._through[at] - np.maximum(self._end[at] - positions, 0)
        return before
