"""axolotl's multipack sampler."""

import numpy as np

from tokstat.arrays import Ints
from tokstat.trainers.packing import Packed


def first_fit(most_rows: int, lengths: Ints, capacity: int) -> Packed:
    """Each row goes to the first pack that has room for it, and fewer than `most_rows`.

    Filling one pack at a time with the earliest rows that fit gives the same packs.
    """
    taken = capacity + 1
    size = 1 << (len(lengths) - 1).bit_length()
    tree = np.full(2 * size, taken)
    tree[size : size + len(lengths)] = np.minimum(lengths, capacity)
    level = size
    while level := level // 2:
        tree[level : 2 * level] = tree[2 * level : 4 * level].reshape(-1, 2).min(axis=1)
    shortest = tree.tolist()  # Of the rows under each node that are still waiting.
    packs = 0
    while shortest[1] <= capacity:
        packs, room = packs + 1, capacity
        for _ in range(most_rows):
            if shortest[1] > room:
                break
            node = 1
            while node < size:
                node += node + (shortest[2 * node] > room)
            room -= shortest[node]
            shortest[node] = value = taken
            while node > 1:
                if (sibling := shortest[node ^ 1]) < value:
                    value = sibling
                node >>= 1
                if shortest[node] == value:
                    break
                shortest[node] = value
    return Packed(packs)
