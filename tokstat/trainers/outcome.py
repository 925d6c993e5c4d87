"""What the model gets of each sequence of a batch, under a trainer's cut at one limit."""

from functools import cached_property

import numpy as np

from tokstat.arrays import Ints
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.spans import Bools, TokenSet
from tokstat.trainers.base import Encoder, Trainer
from tokstat.trainers.cuts import NO_LIMIT, Cut


class Outcome:
    def __init__(
        self, batch: TokenBatch, trained: TokenSet, cut: Cut, masks_first_label: bool, limit: int | None
    ) -> None:
        """`trained` is the mask before the cut."""
        self.batch, self.trained, self.limit = batch, trained, limit
        self._cut, self._masks_first_label = cut, masks_first_label
        kept = cut(batch, trained, limit or NO_LIMIT)
        self.findings, self.sliced = kept.findings, kept.sliced
        dropped = np.zeros(len(batch.total), bool) if kept.dropped is None else kept.dropped
        self.dropped: Bools = dropped | dropped[batch.partner]
        spans = kept.spans.where(~self.dropped[kept.spans.owner] & (kept.spans.end > kept.spans.start))
        self.spans = spans = spans.where(np.lexsort((spans.start, spans.owner)))
        opens_row = kept.sliced | (np.diff(spans.owner, prepend=-1) > 0)
        self.labelled = spans._replace(start=spans.start + (opens_row & masks_first_label))
        self.kept: Ints = batch.count(spans)
        self.kept_trained: Ints = np.bincount(
            spans.owner, trained.within(self.labelled), len(batch.total)
        ).astype(np.int64)
        self.cut: Bools = ~self.dropped & (self.kept < batch.total)

    @classmethod
    def of(cls, batch: TokenBatch, encoder: Encoder, trainer: Trainer) -> "Outcome":
        """At the trainer's own limit."""
        mask = encoder.mask(batch)
        if trainer.masks_first_label:
            mask = mask._replace(start=np.maximum(mask.start, 1))
        return cls(batch, TokenSet(batch.offset, mask), encoder.cut, trainer.masks_first_label, trainer.limit)

    def at(self, limit: int | None) -> "Outcome":
        """What the trainer would do if its limit were this one."""
        if limit == self.limit:
            return self
        return Outcome(self.batch, self.trained, self._cut, self._masks_first_label, limit)

    def rows(self, counted: Bools) -> Ints:
        """The lengths of the rows that the records make, in order. A record that makes none has -1."""
        records = len(counted)
        if not self.sliced:
            partner = self.batch.partner[:records]
            both = self.kept[:records] + self.kept[partner] * (partner >= records)  # A pair is one row.
            return np.where(counted & ~self.dropped[:records], both, -1)
        spans = self.spans.where(self.spans.owner < records)
        spans = spans.where(counted[spans.owner])
        without = np.setdiff1d(np.arange(records), spans.owner)
        return np.insert(spans.end - spans.start, np.searchsorted(spans.owner, without), -1)

    def flags(self, sequence: int) -> tuple[Bools, Bools]:
        """For each token of a sequence, whether it is kept, and whether it is also trained."""
        labelled = TokenSet(self.batch.offset, self.labelled).flags(sequence)
        return self.kept_tokens.flags(sequence), labelled & self.trained.flags(sequence)

    @cached_property
    def touched(self) -> Bools:
        """For each segment, false if it surely has no trained token. That is quicker than counting them."""
        batch, runs = self.batch, self.trained.spans
        first, last = np.full(len(batch.total), NO_LIMIT), np.zeros_like(batch.total)
        first[runs.owner[::-1]], last[runs.owner] = runs.start[::-1], runs.end
        touched: Bools = (batch.end > first[batch.owner]) & (batch.start < last[batch.owner])
        return touched

    @cached_property
    def kept_tokens(self) -> TokenSet:
        return TokenSet(self.batch.offset, self.spans)
