"""What axolotl does with rows that are too long or too short."""

from typing import NamedTuple

import numpy as np

from tokstat.arrays import Ints
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.spans import Bools, Spans, TokenSet
from tokstat.trainers.cuts import BatchFinding, Kept, keep_first


class Limits(NamedTuple):
    strategy: str
    """`drop`, `truncate` or `raise`."""
    shortest: int
    packed: bool

    def cut(self, batch: TokenBatch, trained: TokenSet, limit: int) -> Kept:
        return self.filter(trained, keep_first(batch, trained, limit).spans, batch.total, limit)

    def filter(self, trained: TokenSet, kept: Spans, lengths: Ints, limit: int) -> Kept:
        """`lengths` are those before the limit, and `kept` is what truncation leaves."""
        unusable = lengths < self.shortest
        if self.packed:
            unusable |= np.bincount(kept.owner, trained.within(kept), len(lengths)) == 0
        return self.without_excess(kept, unusable, lengths, limit)

    def without_excess(self, kept: Spans, dropped: Bools, lengths: Ints, limit: int) -> Kept:
        """Besides those that are `dropped` already, the strategy decides about the long sequences."""
        long = lengths > limit
        stops = BatchFinding(
            "trainer_stops",
            np.flatnonzero(long & (self.strategy == "raise")),
            lambda at: f"{lengths[at]:,} tokens pass sequence_len, and excess_length_strategy is raise",
        )
        return Kept(kept, dropped | long & (self.strategy != "truncate"), findings=[stops])
