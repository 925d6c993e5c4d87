"""How full packed and padded batches are, computed from a histogram of lengths."""

from bisect import bisect_left, insort

import numpy as np

from tokstat.stats.histogram import Histogram


def count_packs(lengths: Histogram, limit: int) -> int:
    """The packs that best-fit decreasing needs for the sequences, each truncated to `limit`."""
    packs = 0
    rooms: list[int] = []  # The distinct amounts of free space, in order.
    having: dict[int, int] = {}  # How many packs have each.

    def leave(room: int, count: int) -> None:
        if room and count:
            if room not in having:
                insort(rooms, room)
            having[room] = having.get(room, 0) + count

    for length, left in zip(
        np.minimum(lengths.values, limit)[::-1].tolist(), lengths.weights[::-1].tolist(), strict=True
    ):
        while left and length:
            # The tightest pack stays the tightest as it fills, so it takes all that fit before the next does.
            at = bisect_left(rooms, length)
            room = rooms.pop(at) if at < len(rooms) else None
            each = (room or limit) // length
            available = having.pop(room) if room else left
            full = min(available, left // each)
            rest = left - full * each if full < available else 0
            used = full + bool(rest)
            leave((room or limit) - each * length, full)
            leave((room or limit) - rest * length, bool(rest))
            if room:
                leave(room, available - used)
            else:
                packs += used
            left -= full * each + rest
    return packs


def expected_longest(lengths: Histogram, limit: int, batch_size: int) -> float:
    """The mean length of the longest in a batch drawn at random, which is what the batch is padded to."""
    at_most = (np.cumsum(lengths.weights) / lengths.count) ** batch_size
    return float(np.minimum(lengths.values, limit) @ np.diff(at_most, prepend=0))
