"""Joining the prompts of an evaluation set that are one question between different stock words.

Stock words need not be a sentence, so they are found by their letters: they start or end many prompts.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import isqrt
from operator import itemgetter

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tokstat.stats.letters import SHORT, TINY, letters

MOST_VARIANTS = 32


def most_variants(prompts: int) -> int:
    """A set has more questions than each has variants, so wording that more prompts share is stock."""
    return min(max(isqrt(prompts), 2), MOST_VARIANTS)


def join_variants(prompts: Sequence[bytes]) -> dict[bytes, int]:
    """Each normalized prompt, or what it shares with its variants, and the number of the first of them."""
    numbers = {prompt: at for at, prompt in enumerate(prompts)}
    # Variants under stock words of unequal frequency can be cut unlike, until the others are gone.
    return numbers if (joined := _join(numbers)) == numbers else _join(joined)


def _join(given: dict[bytes, int]) -> dict[bytes, int]:
    prompts, numbers = [*given], given.copy()
    starts, ends = _stock_starts(prompts), _stock_starts([prompt[::-1] for prompt in prompts])
    by_middle = defaultdict[int, list[int]](list)
    for at, prompt in enumerate(prompts):
        if middle := prompt[starts[at] : len(prompt) - ends[at]]:
            by_middle[hash(middle)].append(at)
    for group in (group for group in by_middle.values() if len(group) > 1):
        # The first and last words of the question, such as "What is", may have been taken for stock.
        before = _common_start([prompts[at][: starts[at]][::-1] for at in group])[::-1]
        question = before + _common_start([prompts[at][starts[at] :] for at in group])
        size = len(letters(question))
        for at in group if size >= SHORT else ():  # A short question is not found inside its variants.
            numbers.pop(prompts[at], None)
        if size >= TINY:
            numbers.setdefault(question, given[prompts[group[0]]])
    return dict(sorted(numbers.items(), key=itemgetter(1)))


def _stock_starts(texts: Sequence[bytes]) -> list[int]:
    """For each text, the length of the longest start that it shares with too many to be its variants."""
    others = most_variants(len(texts))
    order = sorted(range(len(texts)), key=texts.__getitem__)
    shared = [len(_common_start([texts[a], texts[b]])) for a, b in zip(order, order[others:], strict=False)]
    if not shared:
        return [0] * len(texts)
    longest = sliding_window_view(np.pad(shared, others), others + 1).max(axis=1)
    lengths: list[int] = longest[np.argsort(order)].tolist()
    return lengths


def _common_start(texts: list[bytes]) -> bytes:
    """As `os.path.commonprefix`, without a loop over the letters."""
    first, last = min(texts), max(texts)
    size = min(len(first), len(last))
    difference = int.from_bytes(first[:size]) ^ int.from_bytes(last[:size])
    return first[: size - (difference.bit_length() + 7) // 8]
