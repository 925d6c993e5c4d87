"""Turns a decoded record into a Conversation."""

from collections.abc import Callable, Mapping
from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError

__all__ = ["lookup", "make_parser"]


def lookup(record: Any, path: str) -> Any:
    for key in path.split("."):
        if isinstance(record, dict):
            record = record.get(key)
        elif isinstance(record, list) and key.isdecimal() and int(key) < len(record):
            record = record[int(key)]
        else:
            return None
    return record


def make_parser(
    format: str | None = None, fields: Mapping[str, str] | None = None
) -> Callable[[Any], Conversation]:
    return _parse


def _parse(record: Any) -> Conversation:
    stored = record.get("messages") if isinstance(record, dict) else record
    if not isinstance(stored, list) or not stored:
        raise RecordError("the record has no messages")
    messages = []
    for turn in stored:
        if not isinstance(turn, dict) or not isinstance(turn.get("role"), str):
            raise RecordError("a message has no role")
        message = {key: value for key, value in turn.items() if value is not None}
        if message.get("tool_calls"):
            message.setdefault("content", "")
        if not isinstance(message.get("content"), str):
            raise RecordError("a message has no text")
        messages.append(message)
    tools = lookup(record, "tools") or None
    plain = tools is None and all(len(message) == 2 for message in messages)
    return Conversation(messages, "openai", plain, tools)
