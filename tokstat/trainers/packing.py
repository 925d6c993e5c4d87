"""How a trainer puts rows into packs. Only the rows' lengths matter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tokstat.arrays import Ints
from tokstat.stats.histogram import Histogram
from tokstat.stats.packing import count_packs


class Packed(NamedTuple):
    packs: int
    lost: int = 0
    """Tokens that are thrown away."""
    reopened: Sequence[int] = ()
    """The rows of the last pack, if it is packed again with the next group. `packs` includes it."""


@dataclass(frozen=True)
class Packing:
    capacity: int
    pack: Callable[[Ints, int], Packed]
    """Takes the lengths of a group's rows, none of them 0, and the capacity. Must be picklable."""
    group: int = 1000
    """Rows that are packed together."""
    counts_dropped: bool = False
    """Groups are formed before records are dropped."""
    processes: int = 1
    """The rows are first dealt into this many runs, as `Dataset.map(num_proc=...)` does."""
    shuffled: bool = False
    """The rows come in random order."""
    follows_limit: bool = True
    """The capacity is a multiple of the trainer's limit, and not an option of its own."""

    def at(self, limit: int, configured: int | None) -> "Packing":
        """The rule if the trainer's limit were `limit`, in place of the `configured` one."""
        if self.follows_limit and configured:
            return replace(self, capacity=self.capacity // configured * limit)
        return self


def best_fit_decreasing(lengths: Ints, capacity: int) -> Packed:
    """Longest first, each into the pack with the least room that takes it."""
    return Packed(count_packs(Histogram(lengths), capacity))


def split_then_best_fit(lengths: Ints, capacity: int) -> Packed:
    """A long row first fills packs of its own."""
    full, rest = np.divmod(lengths, capacity)
    return Packed(int(full.sum()) + best_fit_decreasing(rest[rest > 0], capacity).packs)


def next_fit(lengths: Ints, capacity: int) -> Packed:
    """In order, one pack at a time."""
    rows = lengths.tolist()
    packs = room = opened = 0
    for index, length in enumerate(rows):
        if length > room:
            packs, room, opened = packs + 1, capacity, index
        room -= length
    return Packed(packs, reopened=rows[opened:])


def wrapped(lengths: Ints, capacity: int) -> Packed:
    """Joined and sliced. The short last block is kept."""
    return Packed(-(-int(lengths.sum()) // capacity))
