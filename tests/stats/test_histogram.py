from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokstat.stats.duplicates import Seen
from tokstat.stats.histogram import Histogram
from tokstat.stats.limits import keeps_whole
from tokstat.stats.packing import count_packs, expected_longest

lengths = st.lists(st.integers(0, 40) | st.integers(0, 10**7), min_size=1, max_size=120)


@given(lengths, st.integers(1, 50), st.floats(0, 100))
def test_statistics_are_numpys_however_the_values_are_split(values, parts, percent):
    whole = Histogram()
    for part in range(parts):
        whole.add(Histogram(values[part::parts]))
    found = whole.describe()
    assert (found["min"], found["max"], found["sum"]) == (min(values), max(values), sum(values))
    assert (found["mean"], found["median"]) == (np.mean(values), np.median(values))
    assert found["std"] == pytest.approx(np.std(values), rel=1e-9, abs=1e-9)
    assert found["percentiles"] == {f"{p}th": np.percentile(values, p) for p in (25, 50, 75, 90, 95, 99)}
    assert whole.percentile(percent) == np.percentile(values, percent)


@given(lengths)
def test_the_recommendation_is_the_smallest_that_keeps_99_percent(values):
    enough = [limit for limit in values if 100 * sum(value <= limit for value in values) >= 99 * len(values)]
    assert keeps_whole(Histogram(values), 99) == min(enough)


def best_fit_decreasing(values, limit):
    rooms = []
    for size in sorted((min(value, limit) for value in values if value), reverse=True):
        fitting = [room for room in rooms if room >= size]
        if fitting:
            rooms[rooms.index(min(fitting))] -= size
        else:
            rooms.append(limit - size)
    return len(rooms)


@given(st.dictionaries(st.integers(0, 70), st.integers(1, 25), max_size=12), st.integers(1, 64))
def test_packing_is_best_fit_decreasing(counts, limit):
    values = list(Counter(counts).elements())
    assert count_packs(Histogram(values), limit) == best_fit_decreasing(values, limit)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(1, 30))
def test_a_padded_batch_is_as_long_as_its_longest(values, limit):
    pairs = [min(max(left, right), limit) for left in values for right in values]
    assert expected_longest(Histogram(values), limit, 2) == pytest.approx(np.mean(pairs))


@given(st.lists(st.lists(st.integers(0, 50) | st.integers(0, 2**64 - 1), max_size=30), max_size=20))
def test_only_later_copies_are_duplicates(batches):
    seen, everything = Seen(), [digest for batch in batches for digest in batch]
    found = [flag for batch in batches for flag in seen.repeats(np.array(batch, np.uint64))]
    assert found == [digest in everything[:at] for at, digest in enumerate(everything)]
