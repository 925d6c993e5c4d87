"""Which characters a fast engine must not be trusted with, as a table with a byte for each code point.

Libraries are built on different versions of Unicode, so they disagree about what is a letter, a mark or
punctuation among the newer characters.
"""

import re
import sys
import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Kinds = NDArray[np.uint8]

DOUBTFUL = 1
"""A text with this character goes to the reference."""
UNSTABLE = 2
"""A text with this character may change under NFC."""

_CODE_POINTS = sys.maxunicode + 1
_PLANES_IN_USE = (range(0xD800), range(0xE000, 0x40000), range(0xE0000, 0xE1000))
_PRIVATE_PLANES = slice(0xF0000, None)
# Ideographs, Hangul syllables and private use.
_UNIFORM = re.compile("[\u3400-\u9fff\uac00-\uf8ff\U00020000-\U0003ffff]+")
_COMPOSING_JAMO = range(0x1160, 0x1200)
_RECLASSIFIED = "\u0295"  # Unicode 17 made it a letter without case, which no probe shows for certain.


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def _all_of(codes: range) -> str:
    return np.arange(codes.start, codes.stop, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def kinds_in(texts: list[str], kinds: Kinds) -> Kinds:
    """For each text, the union of its characters' kinds. No text may be empty."""
    starts = np.fromiter((0, *map(len, texts[:-1])), np.int64, len(texts)).cumsum()
    return np.bitwise_or.reduceat(kinds.take(code_points("".join(texts)), mode="clip"), starts)


@cache
def assigned() -> str:
    """The characters that the regular expressions of `tokenizers` know, less the private planes."""
    from tokenizers import Regex, normalizers

    everything = "".join(_all_of(plane) for plane in _PLANES_IN_USE)
    return str(normalizers.Replace(Regex(r"\p{Cn}+"), "").normalize_str(everything))


@cache
def reserved() -> str:
    """The unassigned code points among the scripts in use today, which damaged text is likeliest to hold."""
    codes = np.r_[:0xD800, 0xE000:0x10000, 0x1F000:0x20000]
    return "".join(map(chr, codes[~np.isin(codes, code_points(assigned()))].tolist()))


def table(*, unassigned: bool, nfc: bool) -> Kinds:
    kinds = np.full(_CODE_POINTS, DOUBTFUL if unassigned else 0, np.uint8)
    if unassigned:
        kinds[code_points(assigned())] = kinds[_PRIVATE_PLANES] = 0
        mark(kinds, _RECLASSIFIED, DOUBTFUL)
    kinds[0xD800:0xE000] = DOUBTFUL
    if nfc:
        mark(kinds, _unstable(), UNSTABLE)
    return kinds


def doubts_unassigned(kinds: Kinds) -> bool:
    """True of the tables for pipelines that go by the properties of characters."""
    return bool(kinds[_PLANES_IN_USE[1].stop] & DOUBTFUL)


def mark(kinds: Kinds, characters: Iterable[str], kind: int) -> None:
    kinds[code_points("".join(characters))] |= kind


def mark_bytes(kinds: Kinds, lacking: bytes) -> None:
    """Doubt every character whose UTF-8 holds one of these bytes."""
    everything = _all_of(range(_CODE_POINTS))
    data = np.frombuffer(everything.encode("utf-8", "surrogatepass"), np.uint8)
    owner = np.cumsum(data & 0xC0 != 0x80, dtype=np.int32) - 1
    kinds[owner[np.isin(data, [*lacking])]] |= DOUBTFUL


def _unstable() -> set[str]:
    found = {*filter(unicodedata.combining, assigned()), *map(chr, _COMPOSING_JAMO)}
    for character in filter(unicodedata.decomposition, assigned()):
        if unicodedata.is_normalized("NFC", character):
            found.update(unicodedata.normalize("NFD", character)[1:])
        else:
            found.add(character)
    return found


@cache
def disputed() -> list[str]:
    """The characters worth trying on an engine: marks, punctuation, controls and the newest of the rest."""
    found = []
    for character in _UNIFORM.sub("", assigned()):
        now, then = unicodedata.category(character), unicodedata.ucd_3_2_0.category(character)
        changed = then not in (now, "Cn")
        composed = then == "Cn" and unicodedata.decomposition(character)[:1] not in ("", "<")
        if now[0] in "MPZ" or now in ("Cc", "Cf", "Cn") or changed or composed:
            found.append(character)
    return found


@cache
def uniform_rows() -> dict[str, str]:
    """The blocks that `disputed` leaves out, in rows of 16, each under its last character.

    Libraries list these as ranges, not all the same ones. A range starts at a row's start, so one character
    can be tried for each row.
    """
    uniform = "".join(_UNIFORM.findall(assigned()))
    starts = np.flatnonzero(np.diff(code_points(uniform) >> 4, prepend=0)).tolist()
    return {uniform[end - 1]: uniform[start:end] for start, end in pairwise([*starts, len(uniform)])}
