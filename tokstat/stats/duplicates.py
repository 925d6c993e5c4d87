"""Remembering which records have been seen, in eight bytes each."""

import numpy as np
from numpy.typing import NDArray


class Seen:
    """A set of 64-bit digests, kept as a few sorted arrays."""

    def __init__(self) -> None:
        self._runs: list[NDArray[np.uint64]] = []
        self._size = 0

    def repeats(self, digests: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Add the digests, and tell for each whether an equal one came before."""
        fresh, first = np.unique(digests, return_index=True)
        for run in self._runs:
            new = run.take(np.searchsorted(run, fresh), mode="clip") != fresh
            fresh, first = fresh[new], first[new]
        if len(fresh):
            self._size += len(fresh)
            self._absorb(fresh)
        repeated = np.ones(len(digests), bool)
        repeated[first] = False
        return repeated

    def _absorb(self, run: NDArray[np.uint64]) -> None:
        # Merging holds two copies for a moment, so no run grows past a part of the whole.
        largest = max(1 << 18, self._size // 4)
        while (
            self._runs and len(self._runs[-1]) <= 4 * len(run) and len(self._runs[-1]) + len(run) <= largest
        ):
            run = np.concatenate([self._runs.pop(), run])
            run.sort()
        self._runs.append(run)
