"""Labelled pieces of text, which become segments."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from tokstat.conversation import MediaRef, Modality
from tokstat.errors import RecordError
from tokstat.segments import ITEM_SHIFT, as_template

CodedText = tuple[str, int]
"""A text and its code."""

TEXT, BOS, EOS, DATE, NAMES = "\ue000", "\ue001", "\ue002", "\ue003", "\ue004"
"""In a format's strings: the content, the tokenizer's two tokens, today's date, and the tools' names."""


def dated(text: str, now: datetime, form: str = "%d %b %Y") -> str:
    return text.replace(DATE, now.strftime(form))


def joined(parts: Sequence[CodedText]) -> str:
    return parts[0][0] if len(parts) == 1 else "".join([text for text, _ in parts])


def between(parts: Iterable[CodedText], start: int, end: int, flip: int = 0) -> list[CodedText]:
    """The parts of a slice of the joined text, none of them empty. Each code is XORed with `flip`."""
    found = []
    for text, code in parts:
        if piece := text[max(start, 0) : end] if end > 0 else "":
            found.append((piece, code ^ flip))
        start, end = start - len(text), end - len(text)
    return found


class Listing(NamedTuple):
    """How several tools, calls or results are written."""

    item: str = TEXT
    separator: str = ""
    around: str = TEXT

    def write(self, items: Sequence[CodedText]) -> list[CodedText]:
        """What surrounds an item counts as template, in that item's message."""
        opening, _, closing = self.around.partition(TEXT)
        before, _, after = self.item.partition(TEXT)
        parts = []
        for text, code in items:
            parts += [(opening + before, as_template(code)), (text, code), (after, as_template(code))]
            opening = self.separator
        parts.append((closing, parts[-1][1]))
        return [part for part in parts if part[0]]


def numbered(texts: Iterable[str], code: int) -> list[CodedText]:
    """Tools or calls, each with its index."""
    return [(text, code | index << ITEM_SHIFT) for index, text in enumerate(texts, 1)]


def place_media(
    parts: list[CodedText],
    media: Sequence[MediaRef],
    placeholders: Mapping[Modality, str],
    clear: int = 0,
    add: int = 0,
) -> list[CodedText]:
    """Replaces the first `<image>` tags, one for each image, and the same for video and audio.

    A placeholder has the code of the text around it, less the bits `clear` and with the bits `add`.
    """
    for kind in dict.fromkeys(ref.kind for ref in media):
        if kind not in placeholders:
            raise RecordError(
                f"the record has {kind} content, which tokstat cannot count under this `template`",
                "media_error",
            )
        left, placed = sum(ref.kind == kind for ref in media), []
        for text, code in parts:
            first, *rest = text.split(f"<{kind}>", left)
            left -= len(rest)
            placed += [(first, code)] * bool(first or not rest)
            for piece in rest:
                placed += [
                    (placeholders[kind], as_template(code) & ~clear | add),
                    *[(piece, code)] * bool(piece),
                ]
        parts = placed
    return parts
