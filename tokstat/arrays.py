"""The integer arrays that the stages pass to each other."""

from collections.abc import Collection, Sized

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


def lengths(items: Collection[Sized]) -> Ints:
    return np.fromiter(map(len, items), np.int64, len(items))


def starts(sizes: Ints) -> Ints:
    """Where each item starts, and where the last ends."""
    result = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=result[1:])
    return result
