"""The quick way for the usual records: those with the same roles are handled together, turn by turn."""

import re
from collections.abc import Collection, Iterable
from itertools import compress, count, repeat
from operator import contains, itemgetter

from tokstat.conversation import Message
from tokstat.measure.methods import Method
from tokstat.templates.rendered import Rendered
from tokstat.text import any_of

_CONTENT = itemgetter("content")


class Plain:
    def __init__(
        self, method: Method, suspects: Collection[str], placeholder: re.Pattern[str] | None
    ) -> None:
        """A record that holds one of the `suspects` or a placeholder needs a closer look."""
        self._method, self._suspicious, self._placeholder = method, any_of(suspects), placeholder
        # Looking for first characters is several times faster than the pattern, and usually enough.
        self._triggers = {literal[0] for literal in suspects}

    def render(self, roles: tuple[str, ...], conversations: list[list[Message]]) -> list[Rendered | None]:
        """None for each conversation that needs a closer look."""
        if "tool" in roles:
            return [None] * len(conversations)
        turns = [[*map(_CONTENT, messages)] for messages in zip(*conversations, strict=True)]
        rendered = self._method.fill(roles, turns)
        for texts in turns:
            for at in self._doubtful(texts):
                rendered[at] = None
        return rendered

    def _doubtful(self, texts: list[str]) -> Iterable[int]:
        if not all(texts) or any(map(str.isspace, texts)):
            yield from (at for at, text in enumerate(texts) if not text.strip())
        if suspicious := self._suspicious:
            for trigger in self._triggers:
                holding = compress(count(), map(contains, texts, repeat(trigger)))
                yield from (at for at in holding if suspicious.search(texts[at]))
        if self._placeholder:
            yield from compress(count(), map(self._placeholder.search, texts))
