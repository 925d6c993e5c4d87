"""Finding the excerpts of an evaluation set in other texts.

A long excerpt is found in a text that holds all of it, or most of its own n-grams, which are those that the
other excerpts do not share. A short one is found only between the marks that end lines and sentences.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokstat.arrays import Ints, lengths
from tokstat.stats.bloom import BloomFilter, Hashes
from tokstat.stats.excerpts import Excerpt, Fills, stock_threshold
from tokstat.stats.letters import LINE_END, MARKS, QUESTION_MARK, SPECIFIC, TINY, letters, sentences

GRAM = 16
"""The letters in an n-gram: three or four words."""
_STRIDE = 4
"""The index holds one n-gram in this many."""
_LEAST_GRAMS = 24 // _STRIDE
"""Fewer n-grams in common are a phrase, and not a prompt."""
_LETTERS_AT_ONCE = 1 << 18
_ONE_MARK = bytes.maketrans(MARKS, LINE_END * len(MARKS))


class Match(NamedTuple):
    share: float
    """How much of the excerpt the text holds."""
    length: int
    """Of the excerpt."""
    prompt: int


class LeakIndex:
    def __init__(self, excerpts: Sequence[Excerpt]) -> None:
        self._long = _GramIndex([one for one in excerpts if one.fills is None])
        self._short = _SentenceIndex([one for one in excerpts if one.fills is not None])

    def find(self, texts: Sequence[bytes]) -> dict[int, Match]:
        """For each normalized text that holds an excerpt, the greatest share, then the longest excerpt."""
        found: dict[int, Match] = {}
        for index in (self._long, self._short):
            for holder, match in index.find(texts):
                if holder not in found or match[:2] > found[holder][:2]:
                    found[holder] = match
        return found


class _SentenceIndex:
    """Each excerpt is looked up by its longest sentence, or by all its letters."""

    def __init__(self, excerpts: Sequence[Excerpt]) -> None:
        self._whole: dict[bytes, Excerpt] = {}
        self._by_sentence = defaultdict[bytes, list[Excerpt]](list)
        for one in excerpts:
            if len(bare := letters(one.text)) >= TINY or not one.beside or one.text.endswith(QUESTION_MARK):
                self._whole.setdefault(bare, one)
            if one.fills is not Fills.TEXT or one.beside:
                self._by_sentence[max(one.text.translate(_ONE_MARK).split(LINE_END), key=len)].append(one)

    def find(self, texts: Sequence[bytes]) -> Iterator[tuple[int, Match]]:
        for holder, text in enumerate(texts if self._whole else ()):
            if same := self._whole.get(bare := letters(text)):
                yield holder, Match(1.0, len(bare), same.prompt)
            elif known := self._by_sentence.keys() & text.translate(_ONE_MARK).split(LINE_END):
                ends, line_ends, at = {0}, {0, len(bare)}, 0
                for sentence, marks in sentences(text):
                    ends.add(at := at + len(sentence))
                    if LINE_END in marks:
                        line_ends.add(at)
                for one in (one for key in sorted(known) for one in self._by_sentence[key]):
                    if one.fills is Fills.TEXT and one.beside not in bare:
                        continue
                    wanted, bounds = letters(one.text), line_ends if one.fills is Fills.LINE else ends
                    starts = [at for at in bounds if at < SPECIFIC] if one.fills is Fills.OPENING else bounds
                    if any(bare.startswith(wanted, at) and at + len(wanted) in bounds for at in starts):
                        yield holder, Match(1.0, len(wanted), one.prompt)


class _Joined:
    """Texts one after another, each padded to whole words of eight letters."""

    def __init__(self, texts: Sequence[bytes]) -> None:
        self.data = b"".join([text.ljust(len(text) + 7 & ~7, b"\0") for text in texts]) + bytes(GRAM)
        sizes = lengths(texts)
        self._ends = (sizes + 7 & ~7).cumsum()
        self._last_grams = self._ends - (-sizes & 7) - GRAM

    def aligned_hashes(self) -> Hashes:
        """Of the n-gram at the start of each word."""
        words = np.frombuffer(self.data, "<u8")
        return _hash(words[:-1], words[1:])

    def all_grams(self) -> tuple[Hashes, Ints]:
        return self.grams(np.arange(len(self.data)))

    def sampled_grams(self) -> tuple[Hashes, Ints]:
        """Every `_STRIDE`th n-gram, and the last of each text, so that they cover all its letters."""
        return self.grams(np.sort(np.append(np.arange(0, len(self.data), _STRIDE), self._last_grams)))

    def grams(self, positions: Ints) -> tuple[Hashes, Ints]:
        """The hash and the text of the n-gram at each of these sorted positions, if it lies within a text."""
        counts = np.diff(positions.searchsorted(self._ends), prepend=0)
        owners = np.arange(len(counts)).repeat(counts)
        within = np.flatnonzero(positions[: len(owners)] <= self._last_grams.repeat(counts))
        words, positions = np.ndarray(len(self.data) - 7, "<u8", self.data, strides=1), positions[within]
        return _hash(words[positions], words[positions + 8]), owners[within]


def _hash(first: Hashes, second: Hashes) -> Hashes:
    hashes: Hashes = first * np.uint64(0x9E3779B97F4A7C15)
    hashes ^= hashes >> np.uint64(32)
    hashes += second
    hashes *= np.uint64(0xBF58476D1CE4E5B9)
    hashes ^= hashes >> np.uint64(32)
    hashes *= np.uint64(0x94D049BB133111EB)
    return hashes


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Sorts `values` in place, which is quicker than `np.unique` and takes less memory."""
    values.sort()
    is_new = np.ones(len(values), bool)
    is_new[1:] = values[1:] != values[:-1]
    return values.compress(is_new)


class _GramIndex:
    """An entry is the hash of an n-gram, with the number of its excerpt in the last bits.

    The index is built a part at a time, since an array of all the n-grams would be many times its size.
    """

    def __init__(self, excerpts: Sequence[Excerpt]) -> None:
        self._excerpts = excerpts
        self._number_bits = np.uint64((1 << len(excerpts).bit_length()) - 1)
        grams = sum(len(one.text) for one in excerpts)
        self._filter = BloomFilter(min(max(grams.bit_length() - 1, 8), 23))
        if not excerpts:
            return
        entries = _distinct(np.concatenate([*self._entries_by_part(_Joined.sampled_grams)]))
        sharers = self._count_sharers(entries)
        own, rarest = sharers < stock_threshold(len(excerpts)), np.zeros(len(entries), bool)
        # An excerpt whose n-grams are all shared is still found whole, by the rarest of them.
        best, self._sizes = np.full(len(excerpts), np.iinfo(np.int64).max), np.zeros(len(excerpts), np.int64)
        for part in _slices(len(entries)):
            numbers = self._numbers(entries[part])
            np.minimum.at(
                best, numbers, sharers[part].astype(np.int64) << 32 | np.arange(part.start, part.stop)
            )
            np.add.at(self._sizes, numbers[own[part]], 1)
        rarest[best & 0xFFFFFFFF] = True
        kept = own | rarest
        self._entries, self._own, self._rarest = entries[kept], own[kept], rarest[kept]
        del entries, sharers
        # Where the hashes with each beginning start: one step, where a binary search would take twenty.
        bits = max(len(self._entries).bit_length() - 2, 1)
        self._bucket_shift = np.uint64(64 - bits)
        starts = self._entries.searchsorted(np.arange(1 << bits, dtype=np.uint64) << self._bucket_shift)
        self._buckets = np.append(starts, len(self._entries)).astype(np.int32)

    def _numbers(self, entries: Hashes) -> Ints:
        return (entries & self._number_bits).view(np.int64)

    def _entries_by_part(self, grams: Callable[[_Joined], tuple[Hashes, Ints]]) -> Iterator[Hashes]:
        parts = np.cumsum([len(one.text) for one in self._excerpts]) // _LETTERS_AT_ONCE
        for low, high in pairwise([*np.flatnonzero(np.diff(parts, prepend=-1)).tolist(), len(parts)]):
            hashes, owners = grams(_Joined([one.text for one in self._excerpts[low:high]]))
            yield _distinct(hashes & ~self._number_bits | (owners + low).view(np.uint64))

    def _count_sharers(self, entries: Hashes) -> NDArray[np.int32]:
        """How many excerpts have each entry's n-gram, at any position. It fills the filter on the way."""
        sharers = np.zeros(len(entries), np.int32)
        for part in self._entries_by_part(_Joined.all_grams):
            self._filter.add(hashes := part & ~self._number_bits)
            first = entries.searchsorted(hashes)
            np.add.at(
                sharers, first[entries.take(first, mode="clip") & ~self._number_bits == hashes], np.int32(1)
            )
        for some in _slices(len(entries)):
            sharers[some] = sharers[entries.searchsorted(entries[some] & ~self._number_bits)]
        return sharers

    def find(self, texts: Sequence[bytes]) -> Iterator[tuple[int, Match]]:
        if not (count := len(self._excerpts)):
            return
        texts = [*map(letters, texts)]
        holders, entries = self._hits(_Joined(texts))
        pairs = holders * count + self._numbers(self._entries[entries])
        candidates, shared = np.unique(pairs[self._own[entries]], return_counts=True)
        sizes = self._sizes[candidates % count]
        most = (shared >= _LEAST_GRAMS) & (2 * shared > sizes)
        parts = (shared[most] / sizes[most]).clip(max=0.99)
        shares = dict(zip(candidates[most].tolist(), parts.tolist(), strict=True))
        for pair in pairs[self._rarest[entries]].tolist():
            if self._excerpts[pair % count].text in texts[pair // count]:
                shares[pair] = 1.0
        for pair in sorted(shares):
            one = self._excerpts[pair % count]
            yield pair // count, Match(shares[pair], len(one.text), one.prompt)

    def _hits(self, texts: _Joined) -> tuple[Ints, Ints]:
        """Each text and entry of the index that have an n-gram in common, once.

        Only the n-grams around a word that may match are looked up. That misses no run of 24 letters.
        """
        words = self._filter.may_hold(texts.aligned_hashes())
        blocks = np.stack([words - 1, words], 1).ravel()
        blocks = blocks[np.diff(blocks, prepend=-1) > 0]
        hashes, holders = texts.grams((8 * blocks[:, None] + np.arange(8)).ravel())
        known = self._filter.may_hold(hashes)
        hashes, holders = hashes[known], holders[known]
        bucket = (hashes >> self._bucket_shift).view(np.int64)
        low, counts = self._buckets[bucket], self._buckets[bucket + 1] - self._buckets[bucket]
        entries = np.arange(counts.sum()) + (low + counts - counts.cumsum()).repeat(counts)
        hit = self._entries[entries] ^ hashes.repeat(counts) <= self._number_bits
        pairs = _distinct((holders.repeat(counts) << 32 | entries)[hit])
        return pairs >> 32, pairs & 0xFFFFFFFF


def _slices(size: int) -> Iterator[slice]:
    return (slice(at, min(at + _LETTERS_AT_ONCE, size)) for at in range(0, size, _LETTERS_AT_ONCE))
