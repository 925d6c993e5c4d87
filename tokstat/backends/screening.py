"""Finding the few stretches of a batch that hold odd characters, and composing those that NFC changes."""

import re
import unicodedata
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tokstat.arrays import Ints
from tokstat.backends.characters import DOUBTFUL, Kinds, kinds_in
from tokstat.backends.placement import Offsets

_GAP = 48
"""Suspect tokens fewer than this apart share a window."""

_is_composed = partial(unicodedata.is_normalized, "NFC")
_compose = partial(unicodedata.normalize, "NFC")


class Window(NamedTuple):
    """A stretch of a text that normalizes independently of the rest."""

    text: int
    start: int
    end: int


def windows_around(suspects: Ints, first: Ints, offsets: Offsets) -> list[Window]:
    """Each run of suspect tokens, with the character before it, which a mark may compose with."""
    opens = np.ones(len(suspects) + 1, np.bool_)
    opens[1:-1] = suspects[1:] - suspects[:-1] > _GAP
    opens[suspects.searchsorted(first)] = True
    bounds = opens.nonzero()[0]
    low, high = suspects[bounds[:-1]], suspects[bounds[1:] - 1] + 1
    owner = first.searchsorted(low, "right") - 1
    base = offsets.base[owner]
    start, end = np.maximum(offsets.ends[low] - base - 1, 0), offsets.ends[high] - base
    return [*map(Window, owner.tolist(), start.tolist(), end.tolist())]


def screen(texts: list[str], windows: list[Window], kinds: Kinds) -> tuple[set[int], dict[int, list[Window]]]:
    """The texts with a doubtful character, and for each of the others the windows that are not in NFC."""
    doubtful: set[int] = set()
    decomposed: dict[int, list[Window]] = {}
    parts = [texts[text][start:end] for text, start, end in windows]
    found = kinds_in(parts, kinds)
    for at in found.nonzero()[0].tolist():
        if found[at] & DOUBTFUL:
            doubtful.add(windows[at].text)
        elif not _is_composed(parts[at]):
            decomposed.setdefault(windows[at].text, []).append(windows[at])
    return doubtful, {text: own for text, own in decomposed.items() if text not in doubtful}


def compose(
    text: str, windows: list[Window], cuts: Ints, added: re.Pattern[str] | None, reach: int
) -> tuple[str, Ints] | None:
    """The text in NFC and where its cuts are then, or None if marks compose or change places across a cut
    or with one of the `added` tokens, of which `reach` is the greatest length."""
    parts, moved, done = [], cuts.copy(), 0
    for _, start, end in windows:
        low, high = cuts.searchsorted([start + 1, end]).tolist()
        bounds = [start, *cuts[low:high].tolist(), end]
        pieces = [_compose(text[left:right]) for left, right in pairwise(bounds)]
        composed = "".join(pieces)
        if low < high:
            if not _is_composed(composed):
                return None
            moved[low:high] += start + np.cumsum([*map(len, pieces[:-1])]) - cuts[low:high]
        moved[high:] += len(composed) - (end - start)
        before, after = text[max(start - reach, 0) : start], text[end : end + reach]
        if added and added.findall(before + text[start:end] + after) != added.findall(
            before + composed + after
        ):
            return None
        parts += [text[done:start], composed]
        done = end
    return "".join([*parts, text[done:]]), moved
