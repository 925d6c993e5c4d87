"""Texts as they are compared in the search for leaks.

Case, spacing and the punctuation of sentences are left out, so that no script needs to be cut into words.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

SHORT = 24
"""Fewer letters turn up inside other sentences by chance."""
SPECIFIC = 2 * SHORT
"""A shorter question, such as "Which of the following statements is true?", is asked of many things."""
TINY = 10
"""Fewer letters are a label, a choice or a greeting."""
LINE_END, QUESTION_MARK, FULL_STOP = b"\n", b"?", b"!"
"""The marks. A colon ends a line too, so that what follows a label is a line of its own."""
MARKS = LINE_END + QUESTION_MARK + FULL_STOP
_MARKS = {
    **dict.fromkeys("\n:", LINE_END),
    **dict.fromkeys("?\u061f", QUESTION_MARK),
    **dict.fromkeys("!\u3002\u0964", FULL_STOP),
}
_SENTENCE = re.compile(rb"([^\n?!]+)([\n?!]*)")
_MEANINGFUL = "#%&()*-/@[\\]{}"
"""Punctuation that tells one formula or program from another."""
_FILLER, _UNSEEN = b"\xff", 0xFFFFFFFF


def _spell(character: str) -> bytes:
    """A byte for each of its letters, and never 0 or `_FILLER`."""
    spelling = b""
    # Compatibility forms and composed letters are taken apart, so that every way to type one is the same.
    for part in unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold()):
        category = unicodedata.category(part)
        if part in _MARKS:
            spelling += _MARKS[part]
        elif (category[0] in "ZP" and part not in _MEANINGFUL) or category in ("Cc", "Cf"):
            continue
        elif part.isascii():
            spelling += part.encode()
        elif unicodedata.east_asian_width(part) == "W" and ord(part) >= 0x3400:
            spelling += part.encode()[-3:]  # An ideograph says about as much as three letters.
        else:
            spelling += bytes([0x80 + ord(part) % 0x7F])
    return spelling


_IGNORED_ASCII = bytes(code for code in range(0x80) if not _spell(chr(code)))
_LOWER_CASE = bytes(range(0x100)).lower().replace(b":", LINE_END)


@cache
def _spellings() -> NDArray[np.uint32]:
    """For each character that has been seen, as many bytes as it has in UTF-8, and then `_FILLER`."""
    return np.full(0x110000, _UNSEEN, "<u4")


def normalize(texts: Sequence[str]) -> list[bytes]:
    """The letters of each text, with a mark after each line and sentence."""
    encoded = [text.encode(errors="surrogatepass") for text in texts]
    if others := [at for at, text in enumerate(texts) if not text.isascii()]:
        data = np.frombuffer(bytearray().join(encoded[at] for at in others), np.uint8)
        wide = data >= 0x80
        characters = data[wide].tobytes().decode(errors="surrogatepass")
        codes, table = np.frombuffer(characters.encode("utf-32-le", "surrogatepass"), "<u4"), _spellings()
        for code in np.unique(codes[table.take(codes) == _UNSEEN]).tolist():
            size = len(chr(code).encode(errors="surrogatepass"))
            table[code] = int.from_bytes(
                _spell(chr(code))[:size].ljust(size, b"\0").ljust(4, _FILLER), "little"
            )
        data[wide] = np.frombuffer(table.take(codes).tobytes().translate(None, _FILLER), np.uint8)
        respelt, end = data.tobytes(), 0
        for at in others:
            encoded[at] = respelt[end : (end := end + len(encoded[at]))]
    return [text.replace(b". ", FULL_STOP).translate(_LOWER_CASE, _IGNORED_ASCII) for text in encoded]


def letters(text: bytes) -> bytes:
    """A normalized text without its marks."""
    return text.translate(None, MARKS)


def sentences(text: bytes) -> list[tuple[bytes, bytes]]:
    """The letters of each sentence of a normalized text, and the marks after it."""
    return _SENTENCE.findall(text)
