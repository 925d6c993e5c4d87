from collections import Counter

import numpy as np
import pytest

from tokstat.transform.draw import Candidates, shuffled

SIZES = np.random.default_rng(0).integers(1, 500, 40_000)


def offered(wanted, batch, seed=0, sizes=SIZES):
    """The candidates, with each record's position for its offset, and how many were kept on the way."""
    candidates, kept = Candidates(wanted, seed, 0), 0
    for start in range(0, len(sizes), batch):
        positions, entries = candidates.offer(sizes[start : start + batch])
        entries["offset"] = positions + start
        kept += len(positions)
    return candidates, kept


def test_a_part_is_filled_evenly_from_the_whole_source_whatever_the_batches():
    (small, kept), (large, _) = offered(200_000, 137), offered(200_000, len(SIZES))
    drawn = small.draw()
    assert drawn.tolist() == large.draw().tolist() != offered(200_000, 137, seed=1)[0].draw().tolist()
    assert len(set(drawn)) == len(drawn) and 199_990 <= SIZES[drawn].sum() <= 200_000
    assert drawn.mean() == pytest.approx(len(SIZES) / 2, rel=0.05)
    assert SIZES[drawn].mean() == pytest.approx(SIZES.mean(), rel=0.05)
    assert kept < len(SIZES) / 4


def test_long_records_fill_a_part_too():
    sizes = SIZES[:300] + 1000
    assert 9_990 <= sizes[offered(10_000, 50, sizes=sizes)[0].draw()].sum() <= 10_000


def test_short_and_long_records_are_drawn_alike():
    sizes, uses = np.arange(10, 1010, 10), np.zeros(100)
    for seed in range(200):
        uses[offered(int(sizes.sum()) // 10, 100, seed, sizes)[0].draw()] += 1
    assert uses.reshape(10, 10).sum(axis=1) == pytest.approx([200] * 10, rel=0.25)


def test_every_record_is_used_before_one_is_used_again():
    sizes = SIZES[:3000]
    uses = Counter(offered(int(sizes.sum() * 2.5), 500, sizes=sizes)[0].draw().tolist())
    assert len(uses) == len(sizes) and set(uses.values()) == {2, 3}


def test_shuffling_keeps_each_offset_with_its_part():
    order = [*shuffled([np.arange(5000), np.arange(0), np.arange(5000, 6000)], 3)]
    assert sorted(order) == [(0 if at < 5000 else 2, at) for at in range(6000)]
    assert 120 < sum(part == 2 for part, _ in order[:1000]) < 220
