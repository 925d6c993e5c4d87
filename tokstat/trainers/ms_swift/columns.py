"""How ms-swift finds the messages among a record's columns."""

import ast
import json
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from tokstat.conversation import Message
from tokstat.formats.values import Record
from tokstat.trainers.base import fatal

_MESSAGES = ("messages", "conversation", "conversations")
_USUAL = {"images": "images image", "videos": "videos video", "audios": "audios audio"}
_USUAL["system"] = "system system_prompt"
_QUERY_AND_RESPONSE = {
    "query": "query prompt input instruction question problem",
    "response": "response answer output targets target answer_key answers solution text completion content",
}
_ROLES = {role: role for role in ("system", "user", "assistant", "tool", "tool_call")} | {
    "human": "user",
    "gpt": "assistant",
    "bot": "assistant",
    "function_call": "tool_call",
    "function-call": "tool_call",
    "tool_response": "tool",
    "function_response": "tool",
    "function-response": "tool",
    "observation": "tool",
    "observations": "tool",
}
FLAGS = ("loss", "loss_scale")


class ColumnMapping(NamedTuple):
    """The config's `columns`, and whether the usual names are recognized."""

    renamed: tuple[tuple[str, str], ...] = ()
    automatic: bool = True
    stored: tuple[str, ...] = ()
    """The dataset's columns. The loader gives each record all of them."""


def standardize(record: Record, columns: ColumnMapping) -> tuple[Record, str]:
    """The record under ms-swift's column names, and its shape."""
    if (names := tuple(record)) != columns.stored and columns.stored:
        record = dict.fromkeys(columns.stored) | record
        names = tuple(record)
    standard, shape = _standard_names(names, columns)
    return dict(zip(standard, record.values(), strict=True)) if standard else record, shape


@lru_cache(maxsize=256)
def _standard_names(stored: tuple[str, ...], columns: ColumnMapping) -> tuple[tuple[str, ...] | None, str]:
    names = _rename(stored, dict(columns.renamed))
    if taken := [name for name, count in Counter(names).items() if count > 1]:
        raise fatal(f"`columns` gives a column the name {taken[0]!r}, which another has. Rename that one too")
    if any(name in names for name in _MESSAGES):
        shape, usual = "messages", _USUAL | {"messages": " ".join(_MESSAGES)}
    else:
        shape = "alpaca" if "instruction" in names and "input" in names else "prompt-completion"
        usual = _USUAL | _QUERY_AND_RESPONSE
    if columns.automatic:
        names = _rename(names, {old: new for new, olds in usual.items() for old in olds.split()})
    return None if names == stored else names, shape


def _rename(names: tuple[str, ...], wanted: Mapping[str, str]) -> tuple[str, ...]:
    """Letter case is ignored. Columns that would get the same name all keep their own."""
    lower = {old.lower(): new for old, new in wanted.items()}
    claims = Counter(lower.get(str(name).lower()) for name in names)
    return tuple(
        new if (new := lower.get(str(name).lower())) and claims[new] == 1 else name for name in names
    )


def from_columns(record: Record, shape: str) -> list[Message]:
    query, response = record.get("query"), record.get("response")
    if shape == "alpaca":
        instruction, given = record.get("instruction"), record.get("input")
        query = f"{instruction}\n{given}" if instruction and given else instruction or given
        if not isinstance(query, str):
            raise ValueError("its instruction and input hold no text")
        response = response if record.get("output") is None else record["output"]
    if isinstance(response, list | tuple):
        response = response[0]
    history = record.get("history") or []
    turns = [("system", record.get("system"))]
    for pair in (*(parse_json(history)), (query, response)):
        if not isinstance(pair, list | tuple):
            raise ValueError("its history is not a list of pairs")
        turns += [("user", pair[0]), ("assistant", pair[1])]
    return [{"role": role, "content": content} for role, content in turns if content is not None]


def from_messages(stored: Any, system: Any, images: list[Any], lost: set[str]) -> list[Message]:
    """Each call becomes a `tool_call` message. `images` and `lost` collect inline images and unread keys."""
    stored = parse_json(stored)
    if not stored or not isinstance(stored, list):
        raise ValueError("it has no messages")
    messages: list[Message] = []
    if stored[0].keys().isdisjoint(("role", "from", "content", "value")):
        for pair in stored:
            user = pair["human" if "human" in pair else "user"]
            reply = pair[next((key for key in ("bot", "gpt") if key in pair), "assistant")]
            messages += [{"role": "user", "content": user}, {"role": "assistant", "content": reply}]
        stored = ()
    for message in stored:
        role = message["from" if "from" in message else "role"]
        if role not in _ROLES:
            raise ValueError(f"it has the role {role!r}")
        content = message.get("value" if "value" in message else "content")
        turn = {"role": _ROLES[role], "content": content}
        if len(message) == 2 and type(content) is str:
            messages.append(turn)
        elif _has_plain_items(content) and not any(one.get("tool_calls") for one in stored):
            raise ValueError(f"a {role} message is a list of plain values. Store it as a JSON string")
        else:
            messages += _unpack(message, turn, images, lost)
    if len(messages) > 2 and any("id" in message for message in messages):
        _order_results(messages)
    if system is not None and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    return messages


def _has_plain_items(content: Any) -> bool:
    return isinstance(content, list) and not all(isinstance(item, dict) for item in content)


def _unpack(message: Message, turn: Message, images: list[Any], lost: set[str]) -> list[Message]:
    """For a message with more than a role and a text."""
    flags = {key: message[key] for key in FLAGS if message.get(key) is not None}
    lost.update(key for key in ("reasoning_content", "reasoning") if message.get(key))
    turn |= flags
    content = turn["content"]
    if message.get("tool_calls") and turn["role"] == "assistant":
        calls = []
        for call in message["tool_calls"]:
            function = call.get("function", call)
            given = {"name": function["name"], "arguments": function.get("arguments", {})}
            calls.append({"role": "tool_call", "content": given, "id": call.get("id"), **flags})
        calls[0]["first"] = True
        return [turn, *calls] if content else calls
    if isinstance(content, list) and any(map(_is_anthropic, content)):
        return _from_blocks(turn, flags, images)
    if message.get("tool_call_id") is not None:
        turn["id"] = message["tool_call_id"]
    if turn["role"] == "tool" and message.get("name"):
        turn["name"] = message["name"]
    return [turn]


def _is_anthropic(block: Any) -> bool:
    return isinstance(block, dict) and (block.get("type") in ("tool_use", "tool_result") or "source" in block)


def _from_blocks(turn: Message, flags: Message, images: list[Any]) -> list[Message]:
    def text_of(block: Message) -> str:
        if block["type"] == "image":
            images.append(block)
            return "<image>"
        if block["type"] != "text":
            raise ValueError(f"it has a content block of the type {block['type']!r}")
        text: str = block.get("text", "")
        return text

    messages: list[Message] = []
    for block in turn["content"]:
        if block["type"] == "tool_use":
            call = {"name": block["name"], "arguments": block.get("input", {})}
            messages.append({"role": "tool_call", "content": call, "id": block.get("id"), **flags})
        elif block["type"] == "tool_result":
            result = block.get("content", "")
            result = "".join(map(text_of, result)) if isinstance(result, list) else result
            messages.append({"role": "tool", "content": result, "id": block.get("tool_use_id"), **flags})
        elif messages and "id" not in messages[-1]:
            messages[-1]["content"] += text_of(block)
        else:
            messages.append(turn | {"content": text_of(block)})
    return messages


def _order_results(messages: list[Message]) -> None:
    """Results go in the order of their calls, where the ids match one to one."""
    calls: list[Any] = []
    start = None
    for index, message in enumerate([*messages, {"role": None}]):
        if message["role"] == "tool":
            start = index if start is None else start
            continue
        if start is not None:
            results = {result.get("id"): result for result in messages[start:index]}
            if None not in calls and len(calls) == len(results) == index - start and {*calls} == {*results}:
                messages[start:index] = [results[call] for call in calls]
        if start is not None or message["role"] != "tool_call" or "first" in message:
            calls, start = [], None
        if message["role"] == "tool_call":
            calls.append(message.get("id"))


def parse_json(value: Any) -> Any:
    """Text is JSON or a Python literal, or else gives None. Other values stay as they are."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except ValueError:
        try:
            return ast.literal_eval(value)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None
