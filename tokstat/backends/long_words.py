"""Breaking up the long words of Chinese and Japanese, where that cannot change an id.

Without spaces a whole clause is one word. It never repeats, so it misses the engine's word cache and is
merged byte by byte, at several times the cost. But BPE only merges into tokens that it has: if no token holds
the end of one letter and the start of the next, the word can be broken between them. A control character
is put there, and its id is taken out afterwards.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import filterfalse
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
CodePoints = NDArray[Any]

_LETTERS = range(0x3040, 0xA000)
"""The letters in this range are kana and ideographs. Each takes three bytes, the first from 0xE3 to 0xE9."""
_ACROSS = re.compile(rb"(?=(\A[\x80-\xbf]{1,2}|[\xe3-\xe9][\x80-\xbf]{2})([\xe3-\xe9][\x80-\xbf]{0,2}))")
"""In a token, the end of one such letter and the start of the next."""
_CONTROLS = b"\x16\x15\x17\x18\x19\x01\x02"
_CODES = 1 << 16
_PAIR_BITS, _MOST_PAIRS = 21, 1 << 19
_NO_CAPITAL, _LETTER = 1, 2
"""Kinds of character: one that may follow a broken run of letters, and one of those letters."""
_FEW = 1 / 64
"""Letters for each byte. Fewer do not repay a copy of the text."""


def make_table(spellings: Sequence[bytes]) -> tuple[int, int, bytes] | None:
    """The arguments of `Breaker` for a vocabulary with its added tokens, unless there is nothing to gain."""
    everything = b"".join(spellings)
    control = next(
        (one for one in _CONTROLS if everything.count(one) == 1 and bytes([one]) in spellings), None
    )
    if control is None:
        return None
    kinds = np.fromiter(map(_kind, range(_CODES)), np.uint8)
    starting, ending = defaultdict(list), defaultdict(list)
    for code in np.flatnonzero(kinds == _LETTER).tolist():
        letter = chr(code).encode()
        for length in (1, 2, 3):  # A token can hold part of a letter.
            starting[letter[:length]].append(code)
            ending[letter[-length:]].append(code)
    pairs: list[tuple[int, int]] = []
    for end, start in {
        found for token in filterfalse(bytes.isascii, spellings) for found in _ACROSS.findall(token)
    }:
        if len(pairs) + len(ending[end]) * len(starting[start]) > _MOST_PAIRS:
            return None
        pairs += [(left, right) for left in ending[end] for right in starting[start]]
    apart = np.ones(1 << _PAIR_BITS, np.bool_)
    apart[_hash(*np.array(pairs, np.uint32).reshape(-1, 2).T)] = False
    return control, spellings.index(bytes([control])), kinds.tobytes() + apart.tobytes()


def _kind(code: int) -> int:
    """Only by what old and new versions of Unicode agree on, since each library knows another."""
    category = unicodedata.category(character := chr(code))
    if character.isascii():
        return 0 if character.isupper() else _NO_CAPITAL
    if category != unicodedata.ucd_3_2_0.category(character):
        return 0
    if category[0] in "PSZ":
        return _NO_CAPITAL
    return _LETTER if category in ("Lo", "Lm") and code in _LETTERS else 0


class Breaker:
    def __init__(self, control: int, control_id: int, table: bytes) -> None:
        self._control, self.control_id = control, control_id
        self._kinds = np.frombuffer(table, np.uint8, _CODES)
        self._apart = np.frombuffer(table, np.bool_, offset=_CODES)

    def insert_breaks(self, data: bytes) -> bytes | None:
        """`data` is UTF-8 that ends in ASCII. Gives it with the control character at each break, or None."""
        text = np.frombuffer(data, np.uint8)
        step = 61 if len(text) > 1 << 16 else 1
        sampled = self._kinds.take(_codes(text, _leads(text[::step]) * step))
        if np.count_nonzero(sampled == _LETTER) * step <= _FEW * len(text) or self._control in data:
            return None
        places = self._breaks(text)
        size = len(text) + len(places)
        broken, is_text = np.full(size, self._control, np.uint8), np.ones(size, np.bool_)
        is_text[places + np.arange(len(places))] = False
        broken[is_text] = text
        return broken.tobytes()

    def _breaks(self, text: Bytes) -> NDArray[Any]:
        at = _leads(text)
        codes = _codes(text, at)
        is_letter = self._kinds.take(codes) == _LETTER
        continues = is_letter[:-1] & is_letter[1:] & (at[1:] - at[:-1] == 3)
        # Some split patterns end a word at a capital if a small letter came before, which a break would
        # hide. So a run of letters is only broken if no capital can follow it.
        last = np.flatnonzero(np.append(~continues, True))
        after = at[last] + 3
        lead = text.take(after)
        # A character of two or four bytes is taken for a capital.
        following = np.where(lead < 0x80, lead, np.where(lead >> 4 == 0xE, _codes(text, after), ord("A")))
        safe = (self._kinds.take(following) == _NO_CAPITAL).repeat(np.diff(last, prepend=-1))
        return at[1:].compress(continues & safe[:-1] & self._apart.take(_hash(codes[:-1], codes[1:])))


def _leads(text: Bytes) -> NDArray[Any]:
    return np.flatnonzero(text - np.uint8(0xE3) < 7)


def _codes(text: Bytes, at: NDArray[Any]) -> CodePoints:
    """The code points of the three-byte characters that start there."""
    first, second, third = (text[offset:].take(at, mode="clip").astype(np.uint32) for offset in range(3))
    return (first & 0x0F) << 12 | (second & 0x3F) << 6 | third & 0x3F


def _hash(left: CodePoints, right: CodePoints) -> CodePoints:
    """Of a pair of letters. A collision only keeps a word whole."""
    slots: CodePoints = (left << 16 | right) * np.uint32(0x9E3779B1) >> 32 - _PAIR_BITS
    return slots
