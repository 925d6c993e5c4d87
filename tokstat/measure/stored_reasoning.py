"""Counting each turn's reasoning as it is stored, whether or not the template writes it."""

import re

import numpy as np

from tokstat.arrays import Ints
from tokstat.backends.base import WORD_END, Backend
from tokstat.segments import LABEL, message_of
from tokstat.tokens.counted import Counted, SegmentColumns
from tokstat.tokens.turns import Turns

_SURROGATE = re.compile("[\ud800-\udfff]")
_WORD_END = re.compile(WORD_END)
_WORTH_REUSING = 300
"""Characters. A shorter text is tokenized again in less time than it takes to find it."""


class StoredReasoning:
    """Alone, a text differs from itself in the conversation only at its ends.

    So where the tokenizer never joins a word to the space or stop after it, the tokens between the first
    and the last word are taken from the conversation, and only the two ends are tokenized again.
    """

    def __init__(self, turns: Turns, columns: SegmentColumns, reuse: bool) -> None:
        found = [*turns.stored_reasoning()]
        places = [turns.place(turn) for turn, _ in found]
        self.owners = np.array([sequence for sequence, _ in places], np.int64)
        self._texts = [text for _, text in found]
        self.cuts: list[tuple[int, int]] = []
        """For `Counted`: two for each text in `_shortened`."""
        self._shortened: list[int] = []
        long = [at for at, text in enumerate(self._texts) if len(text) >= _WORTH_REUSING] if reuse else []
        if not long:
            return
        rendered = np.flatnonzero(columns.label == LABEL["reasoning"])
        turn_of = zip(
            columns.owner[rendered].tolist(), message_of(columns.codes[rendered]).tolist(), strict=True
        )
        segment_of = dict(zip(turn_of, rendered.tolist(), strict=True))
        for at in long:
            segment, text = segment_of.get(places[at], -1), self._texts[at]
            if segment <= (self.cuts[-1][0] if self.cuts else -1):
                continue
            head = _WORD_END.search(text)
            tail = head and (
                _WORD_END.search(text, len(text) - 40) or _WORD_END.search(text, len(text) * 3 // 4)
            )
            written = columns.segments[segment]
            offset = written.find(text[:16], 0, 80)
            if head and tail and offset >= 0 and written.startswith(text, offset):
                first, last = head.end(), tail.end()
                self._texts[at] = text[:first] + text[last:]
                self.cuts += [(segment, offset + first), (segment, offset + last)]
                self._shortened.append(at)

    def count(self, counted: Counted, backend: Backend) -> Ints:
        if not self._texts:
            return self.owners
        tokens = backend.tokenize(self._texts, None)
        for at in tokens.errors:  # Where the template drops it, a lone surrogate does not fail the record.
            tokens.counts[at] = backend.tokenize([_SURROGATE.sub("\ufffd", self._texts[at])], None).counts[0]
        tokens.counts[self._shortened] += counted.inner_counts[1::2] - counted.inner_counts[::2]
        return tokens.counts
