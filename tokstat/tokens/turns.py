"""The messages of a batch in columns, so that a question about all of them takes one pass."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, count, repeat
from operator import contains, itemgetter
from typing import Any

import numpy as np

from tokstat.arrays import lengths, starts
from tokstat.conversation import LOSS_KEYS, Conversation, Message, ThinkTags, trains_on
from tokstat.samples import Side

_LOSS_KEYS = frozenset(LOSS_KEYS)


def text_of(content: Any) -> str:
    """With the object replacement character for each media part."""
    if isinstance(content, list):
        return "".join(
            str(part.get("text", "\ufffc") if isinstance(part, dict) else part) for part in content
        )
    return "" if content is None else str(content)


class Turns:
    def __init__(self, sides: Sequence[Side | None], tags: ThinkTags) -> None:
        self._tags = tags
        self._holding: dict[str, list[int]] = {}
        self.conversations = conversations = [
            side if isinstance(side, Conversation) else None for side in sides
        ]
        each = [one.messages if one else () for one in conversations]
        self.completion_start = np.array([(one and one.completion_start) or 0 for one in conversations])
        """For each sequence, the first message of its completion if the record says, and else 0."""
        self.messages: list[Message] = [*chain.from_iterable(each)]
        self._sizes = lengths(each)
        self.first: list[int] = starts(self._sizes).tolist()
        """Sequence `i` owns the turns from `first[i]` to `first[i + 1]`."""
        self.roles: list[str] = [*map(itemgetter("role"), self.messages)]
        contents: list[Any] = [*map(dict.get, self.messages, repeat("content"))]
        self.texts: list[str] = [*map(text_of, contents)] if {*map(type, contents)} - {str} else contents
        self.with_reasoning: list[int] = []
        self.with_calls: list[int] = []
        self._with_others: list[int] = []
        for turn in np.flatnonzero(lengths(self.messages) != 2).tolist():
            others = len(message := self.messages[turn]) - ("content" in message) - 1
            if "tool_calls" in message:
                self.with_calls.append(turn)
                others -= 1
            if "reasoning_content" in message:
                self.with_reasoning.append(turn)
                others -= 1
            if others:
                self._with_others.append(turn)

    @cached_property
    def owner(self) -> list[int]:
        return [*np.arange(len(self._sizes)).repeat(self._sizes).tolist()]

    def place(self, turn: int) -> tuple[int, int]:
        """Its sequence, and its index there."""
        sequence = self.owner[turn]
        return sequence, turn - self.first[sequence]

    def holding(self, characters: Collection[str]) -> list[int]:
        """The turns whose text has one of these. That rules out most, several times faster than a pattern."""
        for character in {*characters} - self._holding.keys():
            self._holding[character] = [*compress(count(), map(contains, self.texts, repeat(character)))]
        return sorted({*chain.from_iterable(map(self._holding.__getitem__, characters))})

    @cached_property
    def tagged(self) -> dict[int, list[tuple[int, int, bool]]]:
        """The replies that hold a think tag, cut as `ThinkTags.split` does it."""
        tags, texts = self._tags, self.texts
        return {
            turn: tags.split(self.messages[turn], texts[turn])
            for turn in self.holding({tags.open[0], tags.close[0]})
            if self.roles[turn] == "assistant" and (tags.open in texts[turn] or tags.close in texts[turn])
        }

    def loss_flags(self) -> dict[tuple[int, int], bool]:
        """By sequence and message, where a flag says otherwise than the role."""
        messages = self.messages
        return {
            self.place(turn): flag
            for turn in self._with_others
            if not _LOSS_KEYS.isdisjoint(messages[turn])
            and (flag := trains_on(messages[turn])) != (self.roles[turn] == "assistant")
        }

    def stored_reasoning(self) -> Iterator[tuple[int, str]]:
        """Each turn that has reasoning, with that reasoning, wherever the record keeps it."""
        messages, tagged = self.messages, self.tagged
        for turn in sorted({*self.with_reasoning, *tagged}):
            text = str(messages[turn].get("reasoning_content") or "").strip()
            if turn in tagged:
                inline = (
                    self.texts[turn][start:end].strip() for start, end, inside in tagged[turn] if inside
                )
                text = "\n".join(filter(None, [text, *inline]))
            if text and self.roles[turn] == "assistant":
                yield turn, text
