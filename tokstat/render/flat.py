"""The methods `flat` and `raw`: estimates from the contents alone."""

from collections.abc import Iterator
from functools import lru_cache

from tokstat.conversation import Conversation, Message
from tokstat.findings import Finding
from tokstat.render.base import Renderer, RenderSetup
from tokstat.segments import (
    BODY,
    ITEM_SHIFT,
    LABEL,
    TEMPLATE,
    UNKNOWN,
    Piece,
    Segments,
    content_code,
    turn_code,
)
from tokstat.text import json_text


class RawRenderer(Renderer):
    def render(self, conversation: Conversation) -> Segments:
        return self._contents(conversation, self.setup.prefix, self.setup.suffix)

    def _contents(
        self, conversation: Conversation, before: tuple[int, ...], after: tuple[int, ...]
    ) -> Segments:
        pieces: list[Piece] = [("", TEMPLATE, before)]
        everything, left_out = self.setup.lacks_template, set()
        for at, tool in enumerate(conversation.tools or (), 1):
            if everything:
                pieces.append((json_text(tool), LABEL["tool_definitions"] | at << ITEM_SHIFT, ()))
            else:
                left_out.add("tools")
        for index, message in enumerate(conversation.messages):
            content = self.content(index, message)
            if len(message) > 2 and everything:
                content = [*_reasoning(index, message), *content, *_calls(index, message)]
            elif len(message) > 2:
                left_out.update(key for key in ("tool_calls", "reasoning_content") if message.get(key))
            pieces += content
        segments = Segments.of([*pieces, ("", TEMPLATE, after)], estimate=True)
        if left_out:
            names = {"tools": "tools", "tool_calls": "tool calls", "reasoning_content": "reasoning fields"}
            listed = " and ".join(name for key, name in names.items() if key in left_out)
            segments.findings = (Finding("uncounted_content", f"{listed} are not counted"),)
        return segments


class FlatRenderer(RawRenderer):
    def __init__(self, setup: RenderSetup) -> None:
        super().__init__(setup)
        self._role_tokens = lru_cache(1024)(setup.count)

    def render(self, conversation: Conversation) -> Segments:
        overhead = 0
        for message in conversation.messages:
            overhead += self._role_tokens(message["role"]) + 3
        return self._contents(conversation, UNKNOWN * overhead, ())


def _reasoning(index: int, message: Message) -> Iterator[Piece]:
    if text := message.get("reasoning_content"):
        yield json_text(text), turn_code(index, message["role"]) | BODY | LABEL["reasoning"], ()


def _calls(index: int, message: Message) -> Iterator[Piece]:
    for at, call in enumerate(message.get("tool_calls") or (), 1):
        yield (
            json_text(call.get("function", call)),
            content_code(index, message["role"]) | at << ITEM_SHIFT,
            (),
        )
