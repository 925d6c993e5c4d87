"""Choosing what to look for in each prompt of an evaluation set.

A prompt is cut into sentences. Its own are the rarest in the set, so an instruction, worked examples or a
passage that more prompts share are cut off, and a question that comes in several variants is not.
"""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from itertools import accumulate, pairwise
from typing import NamedTuple

from tokstat.stats.letters import LINE_END, QUESTION_MARK, SHORT, SPECIFIC, TINY, sentences
from tokstat.stats.variants import join_variants, most_variants

_MOST_VARIANTS = 8
_FIRST_CHOICE, _SECOND_CHOICE = re.compile(rb"\(?a(\).*)?"), re.compile(rb"b\)|b$")


class Fills(Enum):
    """The least that an excerpt has to fill in a text, to be found there."""

    SENTENCE = 1
    LINE = 2
    TEXT = 3
    OPENING = 4
    """A sentence that starts in the first `SPECIFIC` letters of the text."""


class Excerpt(NamedTuple):
    text: bytes
    """Letters, with their marks unless `fills` is None."""
    prompt: int
    fills: Fills | None = None
    """None if it is found anywhere, and in part too."""
    beside: bytes = b""
    """In a text that holds these letters, it only has to fill a sentence."""


class _Sentence(NamedTuple):
    letters: bytes
    marks: bytes
    uses: int
    """How many prompts have it."""


Passage = list[_Sentence]
_Chosen = dict[tuple[bytes, Fills | None, bytes], int]
"""The prompt of each excerpt."""


def stock_threshold(prompts: int) -> int:
    """Wording that this many prompts share can be a stock instruction."""
    return 2 if prompts == 2 else 3


def choose_excerpts(*sets: Sequence[bytes]) -> list[Excerpt]:
    """From sets of normalized prompts, which are numbered on from one into the next.

    Those of a set must all differ and have letters. Each excerpt is listed once.
    """
    chosen: _Chosen = {}
    for prompts, first in zip(sets, accumulate(map(len, sets), initial=0), strict=False):
        numbers = join_variants(prompts)
        uses = Counter(key for prompt in numbers for key in {hash(one) for one, _ in sentences(prompt)})
        chooser = _ExcerptChooser(len(numbers), chosen)
        for prompt, number in numbers.items():
            passage = [_Sentence(one, marks, uses[hash(one)]) for one, marks in sentences(prompt)]
            chooser.add(first + number, passage)
        chooser.finish()
    return [Excerpt(text, number, fills, beside) for (text, fills, beside), number in chosen.items()]


class _ExcerptChooser:
    def __init__(self, prompts: int, chosen: _Chosen) -> None:
        self._prompts, self._stock_from = prompts, stock_threshold(prompts)
        self._chosen = chosen
        self._stock: set[bytes] = set()
        """The sentences that some prompt has around a question or an input of its own."""
        self._shared: dict[tuple[bytes, ...], tuple[Passage, int, bool]] = {}
        """Passages that are either a question in variants or stock: their prompt, and if they fill it."""

    def add(self, number: int, prompt: Passage) -> None:
        most = max(min(one.uses for one in prompt), self._stock_from - 1)
        rare = [at for at, one in enumerate(prompt) if one.uses <= most]
        # Worked examples can also stand between two of a prompt's own passages.
        gaps = [
            (end, start) for end, start in pairwise(rare) if _size(prompt[end + 1 : start]) >= 2 * SPECIFIC
        ]
        starts, ends = [rare[0], *(start for _, start in gaps)], [*(end for end, _ in gaps), rare[-1]]
        spans = [(start, end + 1) for start, end in zip(starts, ends, strict=True)]
        long = [(start, end) for start, end in spans if _size(prompt[start:end]) >= SPECIFIC]
        asking = [(start, end) for start, end in spans if _asks(prompt[start:end])]
        for start, end in sorted({*long, *asking[-1:]}) or spans[-1:]:
            self._add_own(number, prompt, start, end, most)

    def _add_own(self, number: int, prompt: Passage, start: int, end: int, most: int) -> None:
        """Each of the prompt's own sentences is in `most` prompts or fewer."""
        before, own, after = prompt[:start], prompt[start:end], prompt[end:]
        if _asks(own):
            self._stock.update(one.letters for one in before + after)
        else:
            self._weigh_stem(number, prompt, most)
        question = _without_choices(own)
        if most >= self._stock_from and not (before or after) and question is own:
            self._shared[tuple(one.letters for one in own)] = own, number, True
            return
        if _size(question) >= TINY or _asks(question):
            self._choose(number, question, max((one.letters for one in before + after), key=len, default=b""))
        else:  # A word or a number is only a leak with all that stands around it.
            self._choose(number, question, b"".join(one.letters for one in prompt) * bool(before or after))
        self._choose_lines(number, question)

    def _choose_lines(self, number: int, own: Passage) -> None:
        """A passage that no other prompt shares has its question after a label, or in a line at one end."""
        ends = [at + 1 for at, one in enumerate(own[:-1]) if LINE_END in one.marks]
        while ends and _size(own[ends[-1] :]) < TINY:  # The colon of 4:51 starts no line.
            ends.pop()
        if not ends:
            return
        labels = [end for end in ends if self._is_label(own[end - 1])]
        first, last = own[: ends[0]], own[(labels or ends)[-1] :]
        for line, is_labelled in [(last, bool(labels)), *[(first, False)] * _asks(first[-1:])]:
            size, is_question = _size(line), is_labelled or _asks(line)
            if _size(own) - size < SPECIFIC or size < (TINY if is_question else SHORT):
                continue
            if is_question and size >= SPECIFIC:
                self._choose(number, line)
                continue
            # After another passage, the same few words are another question.
            self._chosen.setdefault((_marked(line), Fills.OPENING, b""), number)
            if is_labelled and _asks(line):
                self._chosen.setdefault((_marked(line), Fills.LINE, b""), number)

    def _is_label(self, sentence: _Sentence) -> bool:
        is_common = sentence.uses >= max(self._stock_from, self._prompts // 10)
        return is_common and len(sentence.letters) < SHORT and LINE_END in sentence.marks

    def _weigh_stem(self, number: int, prompt: Passage, most: int) -> None:
        """What a few prompts share is a question in variants, if their own sentences only add to it."""
        long = [at for at, one in enumerate(prompt) if len(one.letters) >= TINY]
        own = [at for at in long if prompt[at].uses <= most]
        choices, variants = _choices_start(prompt), _MOST_VARIANTS
        if choices is not None and all(at >= choices for at in own):  # Choices can be shuffled in many ways.
            variants = max(variants, most_variants(self._prompts))
        shared = [at for at in long if most < prompt[at].uses <= variants]
        if not shared or (own and own[0] < shared[0]):
            return
        stem = _without_choices(prompt[shared[0] :], shared[-1] + 1 - shared[0])
        is_one_of_many = 2 * min(prompt[at].uses for at in shared) <= self._prompts
        if (size := _size(stem)) < (SHORT if is_one_of_many and not own else SPECIFIC):
            return
        asks, has_choices = _asks(stem[-1:]), _choices_start(prompt[shared[0] :]) is not None
        adds_little = has_choices or 2 * _size([prompt[at] for at in own]) < size
        if (adds_little and (asks or is_one_of_many)) or (asks and size >= 2 * SPECIFIC):
            self._shared.setdefault(tuple(one.letters for one in stem), (stem, number, False))
        else:
            self._stock.update(one.letters for one in stem)

    def _choose(self, number: int, passage: Passage, rest: bytes = b"") -> None:
        """A short passage that is no question has to be the whole text, or to stand beside `rest`."""
        key: tuple[bytes, Fills | None, bytes]
        if (size := _size(passage)) >= SHORT:
            key = b"".join(one.letters for one in passage), None, b""
        elif size >= TINY and _asks(passage):
            key = _marked(passage), Fills.SENTENCE, b""
        else:
            key = _marked(passage), Fills.LINE if size >= TINY and not rest else Fills.TEXT, rest
        self._chosen.setdefault(key, number)

    def finish(self) -> None:
        for passage, number, is_whole in self._shared.values():
            if min(passage, key=lambda one: one.uses).letters not in self._stock:
                self._choose(number, passage)
            elif is_whole:
                self._chosen.setdefault((_marked(passage), Fills.TEXT, b""), number)


def _size(passage: Passage) -> int:
    return sum(len(one.letters) for one in passage)


def _asks(passage: Passage) -> bool:
    return any(QUESTION_MARK in one.marks for one in passage)


def _marked(passage: Passage) -> bytes:
    return b"".join(one.letters + one.marks for one in passage)


def _choices_start(passage: Passage) -> int | None:
    """Where a list such as "A. One B. Two" starts, if nothing is asked after it."""
    for at in range(len(passage) - 1, 0, -1):
        if _asks(passage[at : at + 1]):
            break
        if _FIRST_CHOICE.fullmatch(passage[at].letters) and any(
            _SECOND_CHOICE.search(one.letters) for one in passage[at:]
        ):
            return at
    return None


def _without_choices(passage: Passage, end: int | None = None) -> Passage:
    """The passage up to `end`, or only its question if that says enough by itself."""
    whole = passage if end is None else passage[:end]
    start = _choices_start(passage)
    if start is None and whole[0].uses > 2:  # What follows the question of a variant needs no labels.
        start = max((at + 1 for at in range(len(whole)) if _asks(whole[at : at + 1])), default=None)
    if start is None or start >= len(whole):
        return whole
    question = passage[:start]
    while question and len(question[-1].letters) < TINY and not _asks(question[-1:]):
        question.pop()
    return question if _size(question) >= SPECIFIC else whole
