"""Cuts that several trainers share. A cut gives the tokens that reach the model under a limit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tokstat.arrays import Ints
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.spans import Bools, Spans, TokenSet


class BatchFinding(NamedTuple):
    """A finding that many sequences may have, so that its message is only made on demand."""

    code: str
    sequences: Ints
    describe: Callable[[int], str]
    cause: str = ""
    """Chooses among the remedies of a code that has several: see `tokstat.findings.CAUSES`."""


class Kept(NamedTuple):
    spans: Spans
    """They must not overlap. Those of dropped sequences are ignored."""
    dropped: Bools | None = None
    """For each sequence. A pair is dropped if either side is."""
    sliced: bool = False
    """Each span is a row of its own, in order. Otherwise a sequence's spans are joined into one row."""
    findings: Sequence[BatchFinding] = ()
    """An error among them fails its records."""


Cut = Callable[[TokenBatch, TokenSet, int], Kept]
"""Takes the batch, its trained tokens and a limit. It is called for several limits, so it changes nothing."""
NO_LIMIT = 1 << 50


def keep_all(batch: TokenBatch, trained: TokenSet, limit: int) -> Kept:
    return Kept(batch.ranges(0, batch.total))


def keep_first(batch: TokenBatch, trained: TokenSet, limit: int) -> Kept:
    return Kept(batch.ranges(0, np.minimum(batch.total, limit)))


def keep_last(batch: TokenBatch, trained: TokenSet, limit: int) -> Kept:
    return Kept(batch.ranges(np.maximum(batch.total - limit, 0), batch.total))


def drop_longer(batch: TokenBatch, trained: TokenSet, limit: int) -> Kept:
    return Kept(batch.ranges(0, batch.total), batch.total > limit)


def slice_into_rows(batch: TokenBatch, trained: TokenSet, limit: int) -> Kept:
    rows = -(-batch.total // limit)
    owner = np.arange(len(rows)).repeat(rows)
    start = (np.arange(len(owner)) - (np.cumsum(rows) - rows)[owner]) * limit
    return Kept(Spans(owner, start, np.minimum(start + limit, batch.total[owner])), sliced=True)
