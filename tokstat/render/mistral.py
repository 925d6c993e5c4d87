"""Mistral's own prompt format. mistral-common gives the ids, and its control tokens say what each part is."""

import json
from collections import deque
from collections.abc import Iterator
from itertools import groupby

from tokstat.conversation import Conversation, Message
from tokstat.render.base import Renderer
from tokstat.segments import (
    BODY,
    CLOSER,
    HEADER,
    ITEM_SHIFT,
    LABEL,
    SPLIT,
    TEMPLATE,
    Piece,
    Segments,
    TokenRun,
    content_code,
    turn_code,
)

# The blocks that a control token opens. A reply has no such token.
_BLOCKS = {
    "[INST]": "user",
    "[SYSTEM_PROMPT]": "system",
    "[TOOL_RESULTS]": "tool",
    "[AVAILABLE_TOOLS]": "tools",
    "[MODEL_SETTINGS]": "settings",
}
_CLOSERS = {"</s>", *(f"[/{opener[1:]}" for opener in _BLOCKS)}
_KEYS = ("role", "content", "tool_calls", "tool_call_id", "name", "reasoning_content", "prefix")


class MistralRenderer(Renderer):
    def render(self, conversation: Conversation) -> Segments:
        setup, messages = self.setup, [*map(self._adapt, conversation.messages)]
        assert setup.chat_ids and setup.spell
        arguments = {**setup.arguments, **(conversation.template_args or {})}
        first, *runs = setup.spell(setup.chat_ids(messages, conversation.tools, **arguments) or [])
        turns = _turns(messages)
        # Early versions have no block for the system text, and put it into the last user turn.
        inline = [] if any(run[0] == "[SYSTEM_PROMPT]" and run[2] for run in runs) else [*turns["system"]]
        pieces: list[Piece] = [("", TEMPLATE, first[1])]
        for kind, block in _blocks(runs):
            # The library writes an empty user turn before a conversation that opens with a reply.
            own = turns[kind].popleft() if turns.get(kind) and (kind != "user" or _is_next(turns)) else []
            guests = (
                [index for turn in inline for index in turn] if kind == "user" and not turns[kind] else []
            )
            pieces += self._block(kind, block, own, guests, messages, bool(conversation.media))
        return Segments.of(pieces)

    def _adapt(self, message: Message) -> Message:
        """Only the keys that the library knows, and a placeholder for each image or clip."""
        adapted = {key: message[key] for key in _KEYS if message.get(key) is not None}
        parts = adapted.get("content")
        if isinstance(parts, list) and not all("text" in part for part in parts):
            texts: list[str] = []
            for at, part in enumerate(parts):
                if at and "text" in part and "text" in parts[at - 1]:
                    texts.append("\n\n")
                texts.append(part["text"] if "text" in part else self.setup.placeholders.text(part["type"]))
            adapted["content"] = "".join(texts)
        return adapted

    def _block(
        self,
        kind: str,
        runs: list[TokenRun],
        own: list[int],
        guests: list[int],
        messages: list[Message],
        media: bool,
    ) -> Iterator[Piece]:
        turn = turn_code(own[0], kind) if own else 0
        usual = content_code(own[0], kind) if own else TEMPLATE
        expected = deque(
            piece for index in (*guests, *own) for piece in self._contents(index, messages[index])
        )
        thinking, calls = False, 0
        for text, ids, control in runs:
            if control:
                thinking = text == "[THINK]"
                calls += text == "[TOOL_CALLS]"
                part = CLOSER if text in _CLOSERS else HEADER if text in _BLOCKS else BODY
                yield "", (turn | part if own else 0) | TEMPLATE | SPLIT, ids
                continue
            if kind == "tools":
                pieces = _items(text, LABEL["tool_definitions"])
            elif thinking:
                pieces = [(text, turn | BODY | LABEL["reasoning"], ())]
            elif calls:
                pieces = (
                    _items(text, usual) if text[:2] == "[{" else [(text, usual | calls << ITEM_SHIFT, ())]
                )
            elif kind == "tool":
                pieces = [(text, usual, ())]
            else:
                pieces = _locate(text, expected, usual, turn | BODY | TEMPLATE)
            # The library encodes a message's parts one by one, and a marker in them as ordinary text.
            if not media and self.setup.count(text) != len(ids):
                pieces = [("", max(pieces, key=lambda piece: len(piece[0]))[1], ids)]
            yield from pieces

    def _contents(self, index: int, message: Message) -> list[Piece]:
        content = message.get("content") or ""
        texts = [content] if isinstance(content, str) else [part["text"] for part in content]
        return [piece for text in texts for piece in self.content(index, {**message, "content": text})]


def _turns(messages: list[Message]) -> dict[str, deque[list[int]]]:
    """For each role, the messages of each of its blocks. Neighbours share one, unless they are results."""
    turns: dict[str, deque[list[int]]] = {role: deque() for role in ("system", "user", "assistant", "tool")}
    for role, group in groupby(range(len(messages)), lambda index: messages[index]["role"]):
        run = [*group]
        turns[role].extend([[index] for index in run] if role in ("tool", "system") else [run])
    return turns


def _is_next(turns: dict[str, deque[list[int]]]) -> bool:
    return not turns["assistant"] or turns["user"][0] < turns["assistant"][0]


def _blocks(runs: list[TokenRun]) -> Iterator[tuple[str, list[TokenRun]]]:
    block: list[TokenRun] = []
    for at, run in enumerate(runs, 1):
        block.append(run)
        if (run[2] and run[0] in _CLOSERS) or at == len(runs):
            text, _, control = block[0]
            yield _BLOCKS.get(text, "assistant") if control else "assistant", block
            block = []


def _locate(text: str, expected: deque[Piece], usual: int, separator: int) -> list[Piece]:
    """Cut a text around the expected pieces that it holds, and take those from the queue."""
    pieces: list[Piece] = []
    at = 0
    while expected:
        whole, code, _ = expected[0]
        start = text.find(trimmed := whole.rstrip(" "), at)  # A reply loses its trailing spaces.
        if start < 0:
            break
        end = start + len(whole if text.startswith(whole, start) else trimmed)
        pieces += [
            (text[at:start], usual if text[at:start].strip() else separator, ()),
            (text[start:end], code, ()),
        ]
        at = end
        expected.popleft()
    return [piece for piece in (*pieces, (text[at:], usual, ())) if piece[0]] or [(text, usual, ())]


def _items(text: str, code: int) -> list[Piece]:
    """A JSON list of tools or calls, with each one's number in its code."""
    pieces: list[Piece] = []
    decoder, at = json.JSONDecoder(), 0
    try:
        while (start := text.find("{", at)) >= 0:
            end = decoder.raw_decode(text, start)[1]
            pieces.append((text[at:end], code | (len(pieces) + 1) << ITEM_SHIFT, ()))
            at = end
    except ValueError:
        pass  # The rest keeps its label, without a number.
    return [*pieces, (text[at:], code, ())]
