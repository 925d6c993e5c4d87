"""Joins the text parts of a message into the one text that the model's template would make of them."""

import re
from collections.abc import Callable, Container, Iterator
from functools import cache
from typing import Any

from tokstat.conversation import Conversation, Message, as_text_parts, is_text_part
from tokstat.errors import RecordError
from tokstat.formats.dialects import ROLES
from tokstat.formats.edits import KeyPath, children, decoded, with_value
from tokstat.render.markers import PROBE_CALL
from tokstat.roles import ROLE_KIND

_FIRST, _SECOND = "probe-first ", " probe-second"
_BETWEEN = re.compile("probe-first(.*?)probe-second", re.DOTALL)
_ASK: Message = {"role": "user", "content": "probe-question"}
_REPLY: Message = {"role": "assistant", "content": "probe-answer"}


def _probe(role: str, *texts: str) -> Conversation:
    own = {"role": role, "content": as_text_parts(*texts)}
    calling = {"role": "assistant", "content": "", "tool_calls": [PROBE_CALL]}
    turns = {
        "system": [own, _ASK, _REPLY],
        "user": [own, _REPLY],
        "assistant": [_ASK, own],
        "tool": [_ASK, calling, own | {"tool_call_id": PROBE_CALL["id"]}, _REPLY],
    }
    return Conversation(turns[role], "openai")


class PartJoiner:
    """A reader puts nothing between the parts. Some templates put a blank line there, and some trim each."""

    def __init__(self, render: Callable[[Conversation], str]) -> None:
        """`render` gives the text that the model gets, or nothing if that fails."""
        self._render = render
        self._between = cache(self._find_between)

    def join(self, stored: Any, unread: Container[Any] = ()) -> Any:
        """The record with one text for each such list, but in its columns `unread`. Itself if it has none."""
        for path, message in [*_in_parts(stored, (), unread)]:
            stored = with_value(stored, path, self._joined(message))
        return stored

    def _joined(self, message: Message) -> Message:
        stored = str(message["role"]).lower()
        role = ROLE_KIND.get(ROLES.get(stored, stored), "user")
        texts = [part["text"] for part in decoded(message["content"])]
        between = self._between(role, _FIRST, _SECOND)
        if "" in texts and self._between(role, _FIRST, "", _SECOND) == between:
            texts = [*filter(None, texts)]
        if between.strip():
            raise RecordError(
                "the template writes markers between its text parts, so they cannot be joined. "
                "Store each part as a turn of its own"
            )
        if len(between) > 1 and between[0] == between[-1] == " ":  # The probe's own spaces are kept.
            return message | {"content": between[1:-1].join(texts)}
        return message | {"content": between.join(map(str.strip, texts))}

    def _find_between(self, role: str, *texts: str) -> str:
        """What is rendered between the words of a probe's first and last part."""
        found = _BETWEEN.search(self._render(_probe(role, *texts)))
        return found[1] if found and "type" not in found[1] else "  "  # Some templates print the list.


def _in_parts(stored: Any, path: KeyPath, unread: Container[Any] = ()) -> Iterator[tuple[KeyPath, Message]]:
    """The messages of several text parts. No reader looks for one within an item of a list."""
    if type(value := decoded(stored)) is list:
        yield from (((*path, at), turn) for at, turn in enumerate(value) if _has_parts(turn))
    elif _has_parts(value):
        yield path, value
    else:
        for key, item in children(value):
            yield from () if key in unread else _in_parts(item, (*path, key))


def _has_parts(turn: Any) -> bool:
    """Whether it is a message of several text parts."""
    if type(turn) is not dict or "role" not in turn or isinstance(content := turn.get("content"), str):
        return False
    return type(parts := decoded(content)) is list and len(parts) > 1 and all(map(is_text_part, parts))
