"""Drawing a random part of each source in one pass, and shuffling the parts together.

Every record gets a random key, and a source's part is the records with the lowest keys. So a record is worth
keeping only while those with lower keys do not fill the part. The candidates wait in a temporary file.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
from numpy.typing import NDArray

from tokstat.arrays import Ints
from tokstat.errors import TokstatError

_ENTRY = np.dtype([("key", "<u4"), ("size", "<u4"), ("offset", "<i8")])
_HEADER = struct.Struct("<QQQ")
_SPARE = 1000
"""Candidates past the end of a part, among which to find some that fill what is left of it."""
_LAST = 50
"""The records at the end of a part that make way for those."""
_TRIES = 8000


def _random(seed: int, stream: int) -> np.random.PCG64:
    # Unlike a Generator's methods, its raw output is the same in every version of numpy.
    return np.random.PCG64([seed, stream])


class Spool:
    """Encoded records in a file, each with its length in tokens and its trainable tokens."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._end = file, 0

    def add(self, records: Sequence[bytes], tokens: Ints, trainable: Ints) -> list[int]:
        """Returns their offsets."""
        offsets, parts = [], list[bytes]()
        for record, *counts in zip(records, tokens.tolist(), trainable.tolist(), strict=True):
            offsets.append(self._end)
            parts += (_HEADER.pack(len(record), *counts), record)
            self._end += _HEADER.size + len(record)
        try:
            self._file.write(b"".join(parts))
            self._file.flush()
        except OSError as error:
            raise TokstatError(
                f"cannot write a temporary file: {error.strerror}. Choose another output."
            ) from error
        return offsets

    def read(self, offset: int) -> tuple[bytes, int, int]:
        self._file.seek(offset)
        length, tokens, trainable = _HEADER.unpack(self._file.read(_HEADER.size))
        return self._file.read(length), tokens, trainable


class Candidates:
    """The records of one source that may be drawn for a part of size `wanted`."""

    def __init__(self, wanted: int, seed: int, source: int) -> None:
        self.wanted = wanted
        self.records = self.available = 0
        """How many records were offered, and their size."""
        self._keys = _random(seed, source + 1)
        self._order = self._keys.jumped()
        self._ceiling = 1 << 32
        self._entries = [np.zeros(0, _ENTRY)]
        self._held, self._prune_at = 0, 2 * _SPARE

    def offer(self, sizes: Ints) -> tuple[Ints, NDArray[np.void]]:
        """The positions of the records to keep, and their entries, whose `offset` the caller fills in."""
        self.records += len(sizes)
        self.available += int(sizes.sum())
        if self._held > self._prune_at:
            self._prune()
        keys = self._keys.random_raw(len(sizes)) >> 32
        kept = np.flatnonzero(keys < self._ceiling)
        entries = np.zeros(len(kept), _ENTRY)
        entries["key"], entries["size"] = keys[kept], sizes[kept]
        self._entries.append(entries)
        self._held += len(kept)
        return kept, entries

    def _prune(self) -> None:
        entries = np.concatenate(self._entries)
        self._entries.clear()
        entries = entries[entries["key"].argsort(kind="stable")]
        needed = _count_within(entries, self.wanted) + _SPARE
        if needed < len(entries):
            entries, self._ceiling = entries[:needed].copy(), int(entries["key"][needed - 1])
        self._entries, self._held = [entries], len(entries)
        self._prune_at = max(2 * _SPARE, len(entries) * 3 // 2)

    def draw(self) -> Ints:
        """The offsets of the part, which never exceeds `wanted`.

        A source that is too small is used whole as often as it fits, so no record is used twice before
        every record is used once.
        """
        self._prune()
        entries = self._entries.pop()
        passes, left = divmod(self.wanted, self.available)
        taken = max(0, _count_within(entries, left) - _LAST)
        left -= int(entries["size"][:taken].sum())
        pool = entries[taken : taken + _LAST + _SPARE]
        last = pool[_fill(pool["size"].astype(np.int64), left, self._order)]
        return np.concatenate([np.tile(entries["offset"], passes), entries["offset"][:taken], last["offset"]])


def _fill(sizes: Ints, room: int, random: np.random.PCG64) -> Ints:
    """Of many random samples, the positions of the one that comes closest to `room` without exceeding it.

    All have as many records as fit on average. Adding whatever still fits would favour short records.
    """
    orders = random.random_raw((-(-_TRIES // len(sizes)), len(sizes))).argsort(kind="stable")
    sums = np.pad(sizes[orders].cumsum(axis=1), ((0, 0), (1, 0)))
    for count in range(min(len(sizes), max(1, round(room / sizes.mean()))), 0, -1):
        totals = sums[:, count:] - sums[:, :-count]
        totals[totals > room] = 0
        if totals.any():
            order, start = np.unravel_index(totals.argmax(), totals.shape)
            chosen: Ints = orders[order, start : start + count]
            return chosen
    return np.zeros(0, np.int64)


def _count_within(entries: NDArray[np.void], size: int) -> int:
    return int(entries["size"].cumsum(dtype=np.int64).searchsorted(size, "right"))


def shuffled(parts: Sequence[Ints], seed: int) -> Iterator[tuple[int, int]]:
    """Each offset of each part, after the part's number, in a random order."""
    ends, offsets = np.cumsum([len(part) for part in parts]), np.concatenate(parts)
    order = _random(seed, 0).random_raw(len(offsets)).argsort(kind="stable")
    for start in range(0, len(order), 4096):
        chosen = order[start : start + 4096]
        yield from zip(ends.searchsorted(chosen, "right").tolist(), offsets[chosen].tolist(), strict=True)
