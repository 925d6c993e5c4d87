"""How ms-swift cuts and packs."""

import heapq
from collections.abc import Sequence

import numpy as np

from tokstat.arrays import Ints
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.spans import Spans, TokenSet
from tokstat.trainers.cuts import Kept, keep_first, keep_last
from tokstat.trainers.packing import Packed


def truncate(side: str, protected: Sequence[int], batch: TokenBatch, trained: TokenSet, limit: int) -> Kept:
    """Cuts off one side, but none of the `protected` ids, even if they alone pass the limit."""
    plain = (keep_last if side == "left" else keep_first)(batch, trained, limit)
    if not protected or not (long := batch.total > limit).any():
        return plain
    long &= np.logical_or.reduceat(np.append(np.isin(batch.all_ids, protected), False), batch.offset[:-1])
    spans = [plain.spans.where(~long)]
    for sequence in np.flatnonzero(long).tolist():
        kept = np.isin(batch.ids(sequence), protected)
        others = np.flatnonzero(~kept)[:: -1 if side == "left" else 1]
        kept[others[: max(limit - int(kept.sum()), 0)]] = True
        start, end = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2).T
        spans.append(Spans(np.full(len(start), sequence), start, end))
    return Kept(Spans.join(*spans))


def emptiest_fit(lengths: Ints, capacity: int) -> Packed:
    """Longest first, each into the emptiest pack if it has room."""
    packs: list[tuple[int, int]] = []
    last: list[int] = []
    for length in np.sort(lengths)[::-1].tolist():
        if packs and packs[0][0] + length <= capacity:
            filled, number = packs[0]
            heapq.heapreplace(packs, (filled + length, number))
            last += [length] * (number == len(packs) - 1)
        else:
            heapq.heappush(packs, (length, len(packs)))
            last = [length]
    return Packed(len(packs), reopened=last)
