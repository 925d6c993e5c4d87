"""Finding the tokens before each cut without offsets, by summing the lengths of the tokens' own spellings."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokstat.arrays import Ints, lengths
from tokstat.backends.base import Backend, Cuts, Encoding, refusal
from tokstat.backends.engines import IdArray
from tokstat.text import any_of

Prefix = Literal["never", "first", "always", "unconditional"]
"""Where SentencePiece puts a `▁` that is not in the text: before the `first` stretch between added tokens or
`always`, unless the stretch starts with a space, or `unconditional`ly before each."""

_WHITESPACE = "[^\\S\x1c-\x1f]"  # Rust's definition of whitespace.


class AddedToken(NamedTuple):
    text: str
    id: int
    rstrip: bool = False
    """It swallows the whitespace after it."""


def width_table(spellings: list[bytes]) -> NDArray[np.int32]:
    """For each id, twice the characters that begin in it, plus one if it begins inside a character."""
    bounds = np.cumsum([0, *map(len, spellings)])
    continues = np.frombuffer(b"".join([*spellings, b" "]), np.uint8) & 0xC0 == 0x80
    begun = np.cumsum(np.append(False, ~continues))
    return np.asarray(2 * np.diff(begun[bounds]) + continues[bounds[:-1]], "<i4")


class ByteBackend(Backend):
    """For a tokenizer that gives only ids. The offsets follow from the bytes that each id spells."""

    def __init__(self, encode: Callable[[str], list[int]], spellings: list[bytes]) -> None:
        self._encode, self._spellings, self._widths = encode, spellings, width_table(spellings)

    def decode(self, ids: list[int]) -> str:
        known = (self._spellings[token] for token in ids if token < len(self._spellings))
        return b"".join(known).decode(errors="replace")

    def encode(self, text: str) -> Encoding:
        try:
            ids = self._encode(text)
        except ValueError as error:
            raise refusal("", error) from error
        widths = self._widths[ids]
        ends = np.cumsum(widths >> 1)
        offsets: Any = np.column_stack([ends - (widths >> 1) - (widths & 1), ends])
        return Encoding(ids, offsets)


class Offsets(NamedTuple):
    """Where the tokens of a batch end, in characters from the start of its first text."""

    ends: NDArray[Any]
    """One more than the tokens, since it begins with zero."""
    base: NDArray[Any]
    """Where each text starts."""
    unexplained: Ints
    """The texts whose tokens do not add up to them."""
    shifted: NDArray[np.bool_] | None
    """The tokens that share a character with a prefix before them."""


class Placer:
    def __init__(self, table: NDArray[np.int32], added: list[AddedToken], prefix: Prefix) -> None:
        self._inside, self._added, self._prefix = table & 1, added, prefix
        self._is_added = np.zeros(len(table), np.bool_)
        self._is_added[[token.id for token in added]] = True
        self._stripping = {token.text for token in added if token.rstrip}

    def offsets(self, widths: NDArray[Any], ids: IdArray, first: Ints, texts: list[str]) -> Offsets:
        """`widths` has the number of characters that begin in each token."""
        sizes = lengths(texts)
        unexplained, shifted = np.zeros(len(texts), np.bool_), None
        if self._prefix != "never" or self._stripping:
            widths = widths.astype(np.int32)
            shifted = self._correct(widths, ids, first, texts, unexplained)
        # Narrow sums stay in the processor's cache.
        ends: NDArray[Any] = np.empty(len(ids) + 1, np.int32 if sizes.sum() < 1 << 29 else np.int64)
        ends[0], ends[1:] = 0, widths
        ends.cumsum(out=ends, dtype=ends.dtype)
        base = ends[first]
        unexplained |= base[1:] - base[:-1] != sizes
        return Offsets(ends, base, unexplained.nonzero()[0], shifted)

    def place(
        self, offsets: Offsets, ids: IdArray, first: Ints, cuts: Cuts, owner: Ints
    ) -> tuple[Ints, Ints]:
        """`Tokens.before` and `Tokens.touching`."""
        ends = offsets.ends
        positions = cuts.positions.astype(ends.dtype) + offsets.base[owner]
        low, high = first[owner], first[1:][owner]
        before = np.minimum(np.maximum(ends.searchsorted(positions, "right") - 1, low), high)
        # The token after those starts where they end, or one earlier if they share a character.
        shares = self._inside.take(ids.take(before, mode="clip"), mode="clip")
        if offsets.shifted is not None:
            shares |= offsets.shifted[before]
        straddles = (ends[before] - shares < positions) & (before < high)
        before -= low
        return before, before + straddles

    @cached_property
    def _added_in_context(self) -> re.Pattern[str]:
        tokens = any_of(token.text for token in self._added)
        return re.compile(f"({tokens.pattern if tokens else '(?!)'})(?=({_WHITESPACE}*)(.?))", re.DOTALL)

    def _correct(
        self,
        widths: NDArray[np.int32],
        ids: IdArray,
        first: Ints,
        texts: list[str],
        unexplained: NDArray[np.bool_],
    ) -> NDArray[np.bool_]:
        """Add swallowed whitespace and take away prefixes. Returns the tokens that follow a lone prefix."""
        spaces = () if self._prefix == "unconditional" else (" ", "▁")
        prefixed = []
        if self._prefix != "never":
            prefixed = [
                at for at, text in zip(first.tolist(), texts, strict=False) if text[:1] not in ("", *spaces)
            ]
        after_added = self._prefix in ("always", "unconditional")
        if after_added or self._stripping:
            places = self._is_added.take(ids, mode="clip").nonzero()[0]
            bounds = places.searchsorted(first).tolist()
            for index, text in enumerate(texts):
                own, found = places[bounds[index] : bounds[index + 1]], self._added_in_context.findall(text)
                if len(own) != len(found):
                    unexplained[index] = True
                    continue
                for at, (token, blank, following) in zip(own.tolist(), found, strict=True):
                    if token in self._stripping:
                        widths[at] += len(blank)
                        blank = ""
                    if after_added and (blank or following)[:1] not in ("", *spaces):
                        prefixed.append(at + 1)
        starts = np.array(prefixed, np.int64)
        starts = starts[starts < len(ids)]
        starts = starts[~self._is_added.take(ids[starts], mode="clip")]
        # A prefix that is a token by itself has the offsets of the character after it.
        alone = widths[starts] == 1
        widths[np.minimum(starts + alone, len(ids) - 1)] -= 1
        shifted = np.zeros(len(ids) + 1, np.bool_)
        shifted[starts[alone] + 1] = True
        return shifted
