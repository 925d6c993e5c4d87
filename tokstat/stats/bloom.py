"""A Bloom filter for 64-bit hashes, which spares most searches in a much larger index."""

import numpy as np
from numpy.typing import NDArray

from tokstat.arrays import Ints

Hashes = NDArray[np.uint64]
_BIT_PATTERNS = np.array(
    [1 << n % 32 | 1 << n // 32 % 32 | 1 << n // 7 % 31 for n in range(1 << 12)], np.uint32
)


class BloomFilter:
    """The highest `bits` of a hash choose a word of four bytes, and the next twelve three bits of that."""

    def __init__(self, bits: int) -> None:
        self._bits, self._words = bits, np.zeros(1 << bits, np.uint32)

    def _places(self, hashes: Hashes) -> tuple[Ints, NDArray[np.uint32]]:
        top = (hashes >> np.uint64(52 - self._bits)).view(np.int64)
        return top >> 12, _BIT_PATTERNS.take(top & 0xFFF)

    def add(self, hashes: Hashes) -> None:
        np.bitwise_or.at(self._words, *self._places(hashes))

    def may_hold(self, hashes: Hashes) -> Ints:
        """The positions of those that may have been added."""
        words, bits = self._places(hashes)
        return np.flatnonzero(self._words.take(words) & bits == bits)
