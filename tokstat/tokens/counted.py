"""Tokenizing a batch of sequences, and sharing out their tokens among their segments."""

from array import array
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, pairwise, repeat
from operator import attrgetter

import numpy as np

from tokstat.arrays import Ints, lengths, starts
from tokstat.backends.base import Backend, Cuts
from tokstat.conversation import MODALITIES
from tokstat.segments import LABEL_BITS, LABELS, SPLIT, TEMPLATE, Segments
from tokstat.tokens.spans import Bools, Spans

_IS_TEXT = np.array([label not in ("template", *MODALITIES) for label in LABELS])


def joined(runs: Iterable[Sequence[int]]) -> Sequence[int]:
    """Ids in an array, which numpy takes without a copy, and whose slices make no Python integers."""
    ids = array("q")
    for run in runs:
        if type(run) is list:  # Twice as fast.
            ids.fromlist(run)
        else:
            ids.extend(run)
    return ids


class SegmentColumns:
    """The segments of all the sequences of a batch, one after another."""

    def __init__(self, sequences: list[Segments]) -> None:
        self.sequences = sequences
        self._own_texts = [*map(attrgetter("texts"), sequences)]
        self.segments = [*chain.from_iterable(self._own_texts)]
        self.codes: Ints = np.frombuffer(b"".join(map(attrgetter("codes"), sequences)), np.int64)
        sizes = lengths(self._own_texts)
        self.first = starts(sizes)
        """Sequence `i` owns the segments from `first[i]` to `first[i + 1]`."""
        self.owner = np.arange(len(sequences)).repeat(sizes)
        self.label = self.codes & LABEL_BITS

    def whole_texts(self) -> tuple[list[str], Ints]:
        """The texts that are each tokenized as one, and the first segment of each."""
        opens = self.codes & SPLIT > 0
        opens[self.first[:-1]] = True
        first = np.append(np.flatnonzero(opens), len(opens))
        if len(first) == len(self.first):
            return [*map("".join, self._own_texts)], first
        segments = self.segments
        return segments if opens.all() else [
            "".join(segments[a:b]) for a, b in pairwise(first.tolist())
        ], first


class Counted:
    """The tokens of each segment. One that straddles two goes to the content rather than to the template."""

    def __init__(
        self, columns: SegmentColumns, backend: Backend, inner_cuts: Sequence[tuple[int, int]] = ()
    ) -> None:
        """`inner_cuts` are further places to count up to, in order: a segment and a position in it."""
        self.sequences = columns.sequences
        self.codes, self.first, self.owner, self.label = (
            columns.codes,
            columns.first,
            columns.owner,
            columns.label,
        )
        self._characters = lengths(columns.segments)
        self.texts, self.text_first = texts, first = columns.whole_texts()
        text_of = np.arange(len(texts)).repeat(np.diff(first))
        if len(texts) == len(self.codes) and not inner_cuts:
            self._tokens = tokens = backend.tokenize(texts, None)
            base = starts(tokens.counts)
            before = touching = base[1:]
            self.inner_counts = base[:0]
        else:
            edges = starts(self._characters)
            segment, offset = np.array(inner_cuts, np.int64).reshape(-1, 2).T
            origin = edges[first][text_of]
            positions = np.insert(edges[1:] - origin, segment, edges[segment] + offset - origin[segment])
            self._tokens = tokens = backend.tokenize(
                texts, Cuts(positions, first + np.searchsorted(segment, first))
            )
            base, inner = starts(tokens.counts), segment + np.arange(len(segment))
            self.inner_counts = tokens.before[inner]
            """For each of `inner_cuts`, the tokens of its text before it."""
            before, touching = (
                np.delete(cuts, inner) + base[text_of] for cuts in (tokens.before, tokens.touching)
            )
            before[first[1:] - 1] = touching[first[1:] - 1] = base[1:]
        self.errors = {int(self.owner[first[text]]): error for text, error in tokens.errors.items()}

        # A token without width at the end of a segment has its label, but transformers leaves it unmasked.
        ends = np.maximum.accumulate(np.where(self.label != TEMPLATE, np.maximum(touching, before), before))
        self._text_size = np.diff(ends, prepend=0)
        self.size: Ints = self._text_size
        """Each segment's tokens, so that every token is in one."""
        if any(map(attrgetter("fixed"), self.sequences)):
            each = (sequence.fixed or repeat((), len(sequence.texts)) for sequence in self.sequences)
            fixed = np.fromiter(map(len, chain.from_iterable(each)), np.int64, len(self.codes))
            self.size = self.size + fixed
            before, touching = before + (so_far := np.cumsum(fixed)), touching + so_far
        self.total: Ints = np.add.reduceat(self.size, self.first[:-1])
        self.offset = starts(self.total)
        """Where each sequence starts among the tokens of the batch, and where the last ends."""
        self._origin = self.offset[self.owner]
        self.start: Ints = np.append(0, before[:-1]) - self._origin
        """With `end`, the tokens of its sequence that a segment has any part of. Neighbours can share one."""
        self.end: Ints = touching - self._origin

    @cached_property
    def breakdown(self) -> Ints:
        """A row for each sequence and a column for each label."""
        cells = np.bincount(self.owner * len(LABELS) + self.label, self.size, len(self.total) * len(LABELS))
        return cells.astype(np.int64).reshape(-1, len(LABELS))

    def own_text(self) -> list[Ints]:
        """For each sequence, the characters and the tokens of what is neither the template's nor media."""
        own = _IS_TEXT[self.label]
        return [
            np.add.reduceat(sizes * own, self.first[:-1]) for sizes in (self._characters, self._text_size)
        ]

    def has(self, chosen: Bools) -> Bools:
        """For each sequence, whether it has one of the chosen segments."""
        return np.logical_or.reduceat(chosen, self.first[:-1])

    def spans(self, chosen: Bools | Ints) -> Spans:
        """The tokens of the chosen segments."""
        return Spans(self.owner[chosen], self.start[chosen], self.end[chosen])

    def ranges(self, start: Ints | int, end: Ints) -> Spans:
        """One range in each sequence."""
        return Spans(np.arange(len(self.total)), np.broadcast_to(start, self.total.shape), end)

    def count(self, spans: Spans) -> Ints:
        """For each sequence, the tokens in `spans`, which must not overlap."""
        return np.bincount(spans.owner, spans.end - spans.start, len(self.total)).astype(np.int64)

    def runs(self, chosen: Bools) -> Spans:
        """As `spans`, with one span for each run of chosen segments."""
        joined = chosen[1:] & chosen[:-1] & (self.owner[1:] == self.owner[:-1])
        opens, closes = chosen & ~np.append(False, joined), chosen & ~np.append(joined, False)
        return Spans(self.owner[opens], self.start[opens], self.end[closes])

    def labelled(self, chosen: Bools) -> Spans:
        """The own tokens of each chosen segment that has any."""
        at = np.flatnonzero(chosen & (self.size > 0))
        end = np.cumsum(self.size)[at] - self._origin[at]
        return Spans(self.owner[at], end - self.size[at], end)

    def occurrences(self, token: int) -> Ints:
        """How often each sequence has this id."""
        owners = self.owner[self.text_first[:-1]]
        return np.bincount(owners, self._tokens.occurrences(token), len(self.total)).astype(np.int64)

    @cached_property
    def _first_text(self) -> list[int]:
        return [*np.searchsorted(self.text_first, self.first).tolist()]

    def texts_of(self, sequence: int) -> range:
        return range(self._first_text[sequence], self._first_text[sequence + 1])

    def fixed_places(self, sequence: int) -> tuple[Ints, list[int]]:
        """The ids that have no text, and before which of the sequence's other tokens each one stands."""
        fixed = self.sequences[sequence].fixed or ()
        places = starts(self._text_size[self.first[sequence] : self.first[sequence + 1]])
        return places[: len(fixed)].repeat(lengths(fixed)), [*chain.from_iterable(fixed)]

    def ids(self, sequence: int) -> Ints:
        each = [np.asarray(self._tokens.ids(text), np.int64) for text in self.texts_of(sequence)]
        ids = each[0] if len(each) == 1 else np.concatenate(each)
        return np.insert(ids, *self.fixed_places(sequence)) if self.sequences[sequence].fixed else ids

    @cached_property
    def all_ids(self) -> Ints:
        """Those of all the sequences, one after another."""
        if self._only_fixed is not None:
            return self._only_fixed
        tokens = self._tokens
        if tokens.flat is None:
            parts = [*map(tokens.ids, range(len(self.texts)))]
        else:
            (flat, first), parts, done = tokens.flat, [], 0
            for text in sorted(tokens.redone):
                parts += [flat[first[done] : first[text]], tokens.ids(text)]
                done = text + 1
            parts.append(flat[first[done] : first[-1]])
        ids = np.concatenate(parts, dtype=np.int64, casting="unsafe")
        if self.size is self._text_size:
            return ids
        fixed, places = self._fixed
        return np.insert(ids, places - np.arange(len(places)), fixed)

    def _fixed_ids(self) -> Ints:
        return np.asarray(joined(chain.from_iterable(filter(None, map(attrgetter("fixed"), self.sequences)))))

    @cached_property
    def _only_fixed(self) -> Ints | None:
        """All the ids, if none has text, as in a batch of stored ids."""
        return None if self._text_size.any() else self._fixed_ids()

    @cached_property
    def _fixed(self) -> tuple[Ints, Ints]:
        """The ids that have no text, and their positions in `all_ids`."""
        ids = self._fixed_ids()
        return ids, starts(self._text_size)[:-1].repeat(self.size - self._text_size) + np.arange(len(ids))

    def ids_at(self, positions: Ints) -> Ints:
        """As `all_ids[positions]`, and far quicker for a few."""
        if self.size is self._text_size:
            return self._tokens.at(positions)
        if self._only_fixed is not None:
            return self._only_fixed[positions]
        fixed, places = self._fixed
        earlier = np.searchsorted(places, positions)
        is_fixed = np.searchsorted(places, positions, "right") > earlier
        ids = np.zeros_like(positions)
        ids[is_fixed], ids[~is_fixed] = (
            fixed[earlier[is_fixed]],
            self._tokens.at((positions - earlier)[~is_fixed]),
        )
        return ids
