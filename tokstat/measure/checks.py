"""Faults in a conversation that do not depend on the tokenizer's result."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from tokstat.conversation import Conversation, Message, Note, ThinkTags
from tokstat.text import excerpt

_PREAMBLE = ("system", "developer")


@lru_cache(4096)
def check_roles(roles: tuple[str, ...], shape: str) -> tuple[Note, ...]:
    notes = []
    if "assistant" not in roles and shape != "prompt-only":
        notes.append(("no_assistant_turn", f"the roles are {excerpt(', '.join(roles))}"))
    if next((role for role in roles if role not in _PREAMBLE), None) == "assistant":
        notes.append(("role_order", "the assistant speaks before the user"))
    for turn, (previous, role) in enumerate(pairwise(roles), 2):
        if (role == previous and role in ("user", "assistant")) or (
            role == "system" and previous not in _PREAMBLE
        ):
            notes.append(("role_order", f"turn {turn} is {role!r}, straight after {previous!r}"))
            break
    return tuple(notes)


def texts_of(message: Message) -> list[str]:
    content = message["content"]
    return [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]


def check(conversation: Conversation, tags: ThinkTags, special: re.Pattern[str] | None) -> Iterator[Note]:
    if conversation.text is not None and not conversation.text.strip():
        yield "empty_content", "the text is empty"
    messages = conversation.messages
    if not messages:
        return  # A document may well hold special tokens: it can be a prompt that is already rendered.
    yield from check_roles(tuple(message["role"] for message in messages), conversation.shape)
    for turn, message in enumerate(messages, 1):
        content, role = message["content"], message["role"]
        reasoning, calls = message.get("reasoning_content"), message.get("tool_calls")
        if isinstance(content, str) and not (content.strip() or reasoning or calls):
            yield "empty_content", f"turn {turn} ({role}) is empty"
        texts = texts_of(message)
        for text in [*texts, reasoning] if isinstance(reasoning, str) else texts:
            if special and (found := special.search(text)):
                yield "special_token", f"turn {turn} ({role}) holds {found[0]}"
        if role == "assistant" and (fault := _think_fault(message, "".join(texts), tags)):
            yield "unbalanced_think", f"turn {turn} has {fault}"
    yield from _check_tools(conversation)


def _think_fault(message: Message, text: str, tags: ThinkTags) -> str | None:
    stretches = tags.split(message, text)
    if stretches[-1][2] or any(inside and tags.open in text[start:end] for start, end, inside in stretches):
        return f"a {tags.open} that is never closed"
    if any(tags.close in text[start:end] for start, end, _ in stretches):
        return f"a {tags.close} too many"
    return None


def _check_tools(conversation: Conversation) -> Iterator[Note]:
    tools = [tool.get("function", tool) for tool in conversation.tools or () if isinstance(tool, dict)]
    defined = [tool.get("name") or tool.get("type") for tool in tools if isinstance(tool, dict)]
    ids: list[object] = []
    expecting = False
    for turn, message in enumerate(conversation.messages, 1):
        if message["role"] == "tool":
            answered = message.get("tool_call_id")
            if not expecting or (answered and ids and None not in ids and answered not in ids):
                yield "orphan_tool_result", f"turn {turn} answers no call"
            continue
        calls = message.get("tool_calls") or ()
        # Some datasets write their calls into the text.
        expecting = bool(calls) or (
            message["role"] == "assistant" and "<tool_call>" in "".join(texts_of(message))
        )
        for call in calls:
            ids.append(call.get("id"))
            function = call.get("function")
            if not isinstance(function, dict):
                continue
            name, arguments = function.get("name"), function.get("arguments")
            if name not in defined and (tools or not _in_preamble(str(name), conversation.messages)):
                yield "undefined_tool", f"turn {turn} calls {excerpt(str(name))!r}"
            if isinstance(arguments, str) and arguments:
                try:
                    json.loads(arguments)
                except (ValueError, RecursionError):
                    yield "broken_tool_arguments", f"turn {turn} passes {excerpt(arguments)}"


def _in_preamble(name: str, messages: list[Message]) -> bool:
    return any(
        name in text for message in messages if message["role"] in _PREAMBLE for text in texts_of(message)
    )


def stored_reasoning(conversation: Conversation, tags: ThinkTags) -> Iterator[str]:
    """Each turn's reasoning, wherever the record keeps it."""
    for message in conversation.messages:
        if message["role"] == "assistant":
            blocks = [str(message.get("reasoning_content", ""))]
            for text in texts_of(message):
                blocks += [text[start:end] for start, end, inside in tags.split(message, text) if inside]
            if joined := "\n".join(filter(None, map(str.strip, blocks))):
                yield joined
