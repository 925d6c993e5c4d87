"""An exact histogram of integers."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tokstat.arrays import Ints

PERCENTILES = (25, 50, 75, 90, 95, 99)


class Histogram:
    """Each distinct value with its weight, which is usually how often it occurred."""

    def __init__(self, values: ArrayLike = (), weights: ArrayLike | None = None) -> None:
        given = np.asarray(values, np.int64)
        self._parts = [
            _tally(given, np.ones_like(given) if weights is None else np.asarray(weights, np.int64))
        ]

    def add(self, other: "Histogram") -> None:
        self._parts += other._parts
        # Tallying on every addition would cost the number of distinct values each time.
        if len(self._parts) > 32:
            self._settled()

    def _settled(self) -> tuple[Ints, Ints]:
        if len(self._parts) > 1:
            values, weights = zip(*self._parts, strict=True)
            self._parts = [_tally(np.concatenate(values), np.concatenate(weights))]
        return self._parts[0]

    @property
    def values(self) -> Ints:
        return self._settled()[0]

    @property
    def weights(self) -> Ints:
        return self._settled()[1]

    @property
    def count(self) -> int:
        return int(self.weights.sum())

    @property
    def sum(self) -> int:
        return int(self.values @ self.weights)

    def above(self, limit: int) -> int:
        """The weight of the values greater than `limit`."""
        return int(self.weights[self.values > limit].sum())

    def excess(self, limit: int) -> int:
        """By how much the values exceed `limit`, in all."""
        return int(np.maximum(self.values - limit, 0) @ self.weights)

    def ranked(self, rank: int) -> int:
        """The value at this 0-based place in sorted order."""
        return int(self.values[np.searchsorted(np.cumsum(self.weights), rank, "right")])

    def percentile(self, percent: float) -> float:
        """numpy's default, to the last bit."""
        if not self.count:
            return 0.0
        place = (self.count - 1) * (percent / 100)
        below = math.floor(place)
        low, high = self.ranked(below), self.ranked(min(below + 1, self.count - 1))
        share = place - below
        return high - (high - low) * (1 - share) if share >= 0.5 else low + (high - low) * share

    def describe(self) -> dict[str, Any]:
        count, total = self.count, self.sum
        pairs = zip(self.values.tolist(), self.weights.tolist(), strict=True)
        squares = sum(value * value * weight for value, weight in pairs)
        return {
            "min": int(self.values[0]) if count else 0,
            "max": int(self.values[-1]) if count else 0,
            "mean": total / count if count else 0.0,
            "median": self.percentile(50),
            "std": math.sqrt((count * squares - total * total) / count**2) if count else 0.0,
            "sum": total,
            "percentiles": {f"{percent}th": self.percentile(percent) for percent in PERCENTILES},
        }

    def to_lists(self) -> list[list[int]]:
        return [self.values.tolist(), self.weights.tolist()]


def _tally(values: Ints, weights: Ints) -> tuple[Ints, Ints]:
    if len(values) and values.min() >= 0 and (size := int(values.max()) + 1) <= 16 * len(values):
        sums = np.zeros(size, np.int64)  # Small values need no sorting.
        np.add.at(sums, values, weights)
        distinct = np.flatnonzero(np.bincount(values))
        return distinct, sums[distinct]
    distinct, places = np.unique(values, return_inverse=True)
    sums = np.zeros(len(distinct), np.int64)
    np.add.at(sums, places, weights)
    return distinct, sums
