"""The structure of JSON text without parsing it: the brackets and commas that lie outside strings."""

from typing import NamedTuple

import numpy as np

_QUOTE, _BACKSLASH, _NEWLINE, _COMMA = b'"\\\n,'
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")] = 1
_STEP[list(b"]}")] = -1


class Marks(NamedTuple):
    positions: np.ndarray
    steps: np.ndarray
    """1 for an opening bracket, -1 for a closing one and 0 for a comma."""
    depths: np.ndarray
    """The depth after each mark."""
    broken: int | None
    """Where a line ends inside a string. Nothing after that can be trusted, so the marks stop there."""


class Scanner:
    """Takes a text in pieces of any size."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._escaped = False

    def feed(self, data: bytes) -> Marks:
        if self._escaped and data[:1] in b'"\\':
            data = b" " + data[1:]
        text = np.frombuffer(data, np.uint8)
        folded = text | 32  # Square brackets become curly ones.
        wanted = (folded == ord("{")) | (folded == ord("}"))
        for byte in (_QUOTE, _COMMA, _NEWLINE):
            wanted |= text == byte
        positions = np.flatnonzero(wanted)
        chars = text[positions]
        quotes = chars == _QUOTE
        self._escaped = False
        if b"\\" in data:
            quotes &= ~self._after_escape(data, positions, quotes)
        inside = np.logical_xor.accumulate(quotes) ^ self._in_string
        if len(inside):
            self._in_string = bool(inside[-1])

        newlines = chars == _NEWLINE
        outside = ~(inside | newlines | (chars == _QUOTE))
        broken = None
        if (unclosed := inside & newlines).any():
            first = unclosed.argmax()
            broken = int(positions[first])
            outside[first:] = False
        kept = np.flatnonzero(outside)
        steps = _STEP[chars[kept]]
        depths = np.cumsum(steps, dtype=np.int64) + self._depth
        if len(depths):
            self._depth = int(depths[-1])
        return Marks(positions[kept], steps, depths, broken)

    def _after_escape(self, data: bytes, positions: np.ndarray, quotes: np.ndarray) -> np.ndarray:
        """Which of the positions follow a backslash that is not itself escaped."""
        padded = b"  " + data
        text = np.frombuffer(padded, np.uint8)
        escaped: np.ndarray = text[1:][positions] == _BACKSLASH
        if data.endswith(b"\\") or (text[positions[escaped & quotes]] == _BACKSLASH).any():
            padded = padded.replace(b"\\\\", b"  ")
            escaped = np.frombuffer(padded, np.uint8)[1:][positions] == _BACKSLASH
            self._escaped = padded.endswith(b"\\")
        return escaped
