"""Tokenizing a batch of sequences, and sharing out their tokens among their pieces."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise, repeat
from operator import attrgetter

import numpy as np

from tokstat.backends.base import Backend, Cuts, Ints
from tokstat.conversation import LABELS
from tokstat.templates.rendered import JOINED, LABEL_BITS, TEMPLATE, TRAINABLE, Rendered


def _lengths(items: Sequence[Sequence[object]]) -> Ints:
    return np.fromiter(map(len, items), np.int64, len(items))


def _starts(sizes: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(sizes)])


class Counted:
    """Arrays over the pieces of all the sequences, one after another.

    A sequence is tokenized whole. A token that straddles two pieces goes to the content rather than
    to the template, and is trainable if any of it is.
    """

    def __init__(self, sequences: list[Rendered], backend: Backend, apart: bool) -> None:
        self._sequences = sequences
        own_pieces, own_codes = (
            [*map(attrgetter("pieces"), sequences)],
            [*map(attrgetter("codes"), sequences)],
        )
        pieces = [*chain.from_iterable(own_pieces)]
        codes = np.frombuffer(b"".join(own_codes), np.uint8)
        sizes = _lengths(own_codes)
        self.first = _starts(sizes)
        """Sequence `i` owns the pieces from `first[i]` to `first[i + 1]`."""
        self.owner = np.arange(len(sequences)).repeat(sizes)
        self.label = (codes & LABEL_BITS).astype(np.int64)
        self.trained = codes & TRAINABLE > 0

        if apart:
            opens = codes & JOINED == 0
            opens[self.first[:-1]] = True
            first = np.append(np.flatnonzero(opens), len(pieces))
            texts = pieces if opens.all() else ["".join(pieces[a:b]) for a, b in pairwise(first.tolist())]
        else:
            first, texts = self.first, [*map("".join, own_pieces)]
        self.texts, self.text_first = texts, first
        if len(texts) == len(pieces):
            self._tokens = tokens = backend.tokenize(texts, None)
            self._own = by_training = tokens.counts
        else:
            text_of = np.arange(len(texts)).repeat(np.diff(first))
            ends = _starts(_lengths(pieces))
            self._tokens = tokens = backend.tokenize(texts, Cuts(ends[1:] - ends[first][text_of], first))
            base = _starts(tokens.counts)

            def share(claims: np.ndarray, claimed: Ints) -> Ints:
                cuts = np.where(claims, claimed, tokens.before) + base[text_of]
                cuts[first[1:] - 1] = base[1:]
                return np.diff(np.maximum.accumulate(cuts), prepend=0)

            # A token without width at the end of a piece has its label, but transformers leaves it unmasked.
            self._own = share(self.label != TEMPLATE, np.maximum(tokens.touching, tokens.before))
            by_training = share(self.trained, tokens.touching)
        self.errors = {int(self.owner[first[text]]): error for text, error in tokens.errors.items()}

        fixed: Ints | int = 0
        if any(map(attrgetter("fixed"), sequences)):
            each = (sequence.fixed or repeat((), len(sequence.codes)) for sequence in sequences)
            fixed = np.fromiter(map(len, chain.from_iterable(each)), np.int64, len(pieces))
        self.size: Ints = self._own + fixed
        """Each piece's tokens, for labels."""
        self.training_size: Ints = by_training + fixed
        """The same for trainability, which settles the edges in its own way."""
        self.total: Ints = np.add.reduceat(self.size, self.first[:-1])
        self.trainable: Ints = np.add.reduceat(self.training_size * self.trained, self.first[:-1])

    @cached_property
    def breakdown(self) -> Ints:
        """A row for each sequence and a column for each label."""
        cells = np.bincount(self.owner * len(LABELS) + self.label, self.size, len(self.total) * len(LABELS))
        return cells.astype(np.int64).reshape(-1, len(LABELS))

    def spans(self, sizes: Ints, chosen: np.ndarray, from_end: bool) -> tuple[Ints, Ints, Ints]:
        """The sequence, start and end of the chosen pieces that have tokens."""
        at = np.flatnonzero(chosen & (sizes > 0))
        owner = self.owner[at]
        end = np.cumsum(sizes)[at] - _starts(self.total)[owner]
        start = end - sizes[at]
        return (
            (owner, self.total[owner] - end, self.total[owner] - start) if from_end else (owner, start, end)
        )

    def texts_of(self, sequence: int) -> range:
        return range(*np.searchsorted(self.text_first, self.first[sequence : sequence + 2]).tolist())

    def fixed_places(self, sequence: int) -> tuple[Ints, list[int]]:
        """The ids that have no text, and before which of the sequence's other tokens each one stands."""
        fixed = self._sequences[sequence].fixed or ()
        starts = _starts(self._own[self.first[sequence] : self.first[sequence + 1]])
        return starts[: len(fixed)].repeat(_lengths(fixed)), [*chain.from_iterable(fixed)]

    def ids(self, sequence: int) -> Ints:
        ids = np.concatenate(
            [np.asarray(self._tokens.ids(text), np.int64) for text in self.texts_of(sequence)]
        )
        return np.insert(ids, *self.fixed_places(sequence)) if self._sequences[sequence].fixed else ids
