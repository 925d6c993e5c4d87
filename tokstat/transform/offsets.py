"""Where a text's tokens lie, so that a cut can be planned without tokenizing each candidate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokstat.arrays import Ints, lengths, starts
from tokstat.backends.base import Backend, Cuts


@dataclass(slots=True)
class TokenOffsets:
    """Token counts at every `step`th character. Between those, a stretch is taken for longer than it is.

    A stretch can tokenize differently once it is cut out, so the caller counts it again.
    """

    length: int
    step: int
    ended: Ints
    """At each step, the tokens that end at or before it."""
    started: Ints
    """At each step, the tokens that start before it."""

    @property
    def total(self) -> int:
        return int(self.ended[-1])

    def between(self, start: int, end: int) -> int:
        return int(self.started[-(-end // self.step)] - self.ended[start // self.step])

    def forward(self, start: int, tokens: int) -> int:
        """The furthest end of a stretch from `start` that has at most this many tokens."""
        steps = int(self.started.searchsorted(self.ended[start // self.step] + tokens, "right")) - 1
        return max(start, min(steps * self.step, self.length))

    def backward(self, end: int, tokens: int) -> int:
        """The earliest start of a stretch up to `end` that has at most this many tokens."""
        steps = int(self.ended.searchsorted(self.started[-(-end // self.step)] - tokens))
        return min(end, steps * self.step)

    def add(self, start: int, tokens: int) -> None:
        """Count more tokens for the character at `start`, as for a media placeholder."""
        self.ended[start // self.step + 1 :] += tokens
        self.started[start // self.step + 1 :] += tokens


def token_offsets(backend: Backend, texts: Sequence[str], room: int) -> list[TokenOffsets]:
    """The offsets of each text, fine enough to plan stretches of `room` tokens."""
    if not texts:
        return []
    step = max(1, room // 64)
    ends = lengths(texts)
    sizes = -(-ends // step) + 1
    first = starts(sizes)
    positions = np.minimum((np.arange(first[-1]) - first[:-1].repeat(sizes)) * step, ends.repeat(sizes))
    tokens = backend.tokenize(list(texts), Cuts(positions, first))
    started = np.maximum(tokens.before, tokens.touching)
    return [
        TokenOffsets(len(text), step, tokens.before[low:high], started[low:high])
        for text, low, high in zip(texts, first.tolist(), first[1:].tolist(), strict=False)
    ]
