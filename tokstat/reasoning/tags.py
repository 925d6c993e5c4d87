"""Think tags in text that arrives in pieces."""

from collections.abc import Iterator, Sequence
from typing import Literal

from tokstat.conversation import ThinkTags
from tokstat.errors import TokstatError

TaggedText = tuple[Literal["open", "thinking", "close", "answer"], str]


def checked_tags(tags: Sequence[str]) -> ThinkTags:
    if isinstance(tags, str) or len(tags) != 2 or not all(tags) or tags[0] == tags[1]:
        raise TokstatError(
            f"think_tags takes two different tags, as in ('<think>', '</think>'), not {tags!r}."
        )
    return ThinkTags(*tags)


def begun(text: str, tag: str) -> int:
    """How many characters of an unfinished `tag` the text ends with."""
    return next((size for size in range(len(tag) - 1, 0, -1) if text.endswith(tag[:size])), 0)


class TagSplitter:
    """Splits text at think tags, with the same result wherever the pieces were cut."""

    def __init__(self, tags: ThinkTags, inside: bool) -> None:
        self._tags, self._inside = tags, inside
        self._held = ""
        self._at_start = True

    def feed(self, text: str) -> Iterator[TaggedText]:
        text, self._held = self._held + text, ""
        if self._at_start:
            # Blanks before the first tag are no answer, and a model may repeat its prompt's open tag.
            opener, body = self._tags.open.lstrip(), text.lstrip()
            if body.startswith(opener):
                text, self._inside = body[len(opener) :], True
            elif opener.startswith(body):
                self._held = text
                return
            self._at_start = False
            if self._inside:
                yield "open", ""
        position = 0
        while (found := text.find(tag := self._awaited(), position)) >= 0:
            yield from self._piece(text[position:found])
            yield "close" if self._inside else "open", ""
            position, self._inside = found + len(tag), not self._inside
        rest = text[position:]
        safe = len(rest) - begun(rest, tag)
        self._held = rest[safe:]
        yield from self._piece(rest[:safe])

    def flush(self) -> Iterator[TaggedText]:
        """Yield the text that was held back as the possible start of a tag."""
        yield from self._piece(self.release())

    def release(self) -> str:
        """Return the text that was held back, for a caller that knows that it has no tags."""
        held, self._held = self._held, ""
        return held

    def _awaited(self) -> str:
        return self._tags.close if self._inside else self._tags.open

    def _piece(self, text: str) -> Iterator[TaggedText]:
        if text:
            yield "thinking" if self._inside else "answer", text
