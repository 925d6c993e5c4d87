"""What is left of a record once its sample is taken out, for writing that in another shape."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats import layout
from tokstat.formats.calls import REPLY_KEYS
from tokstat.formats.codec import beside
from tokstat.formats.dialects import MARK_KEYS, holds_turns
from tokstat.formats.edits import KeyPath, children, decoded, says, with_value
from tokstat.formats.parser import Parser, cached_parser
from tokstat.formats.refs import SIZE_COLUMNS
from tokstat.formats.values import filled, fold_key
from tokstat.samples import Side, messages_of

_MAY_BE_UNREAD = frozenset(
    (*layout.SETTING_KEYS, *layout.SYSTEM_KEYS, *layout.REASONING_KEYS, *SIZE_COLUMNS, *REPLY_KEYS)
) | {"agent", "info", "replay_config", "trajectory"}
"""A shape takes these columns, and its reader looks at them only for some values or beside some others."""
_READ_WHOLE = frozenset(
    (*layout.SETTING_KEYS, *layout.MEDIA_KEYS, *(f"rejected_{key}" for key in layout.MEDIA_KEYS))
)
_OF_TURNS = frozenset((*layout.TURN_KEYS, "tools", "content", "parts", "tool_calls"))
_PAYLOADS = frozenset(("arguments", "args", "input", "parameters", "input_schema", "json", "response"))
"""Within a turn or a tool, these hold the user's own JSON, which is read whole or not at all."""
_IMPLIED = MARK_KEYS | {"media_type", "mime_type", "mimeType"}
"""The new shape says these in its own way."""


def other_columns(
    stored: Any, format: str | None = None, fields: Mapping[str, str] | None = None, in_turns: bool = False
) -> dict[Any, Any]:
    """A record without what its sample is made of.

    What is left of a column that is read in part, such as a request's `body`, gets `original_` in front.
    With `in_turns`, so does a list of turns, parts or tools that holds something unread, as JSON text.
    """
    parser = cached_parser(format, tuple((fields or {}).items()))
    record = _Remainder(stored, parser.parse, in_turns)
    if not isinstance(stored, Mapping):
        return {"original_messages": turns} if (turns := record.as_text((), stored)) else {}
    read, rivals = parser.columns_read(stored)
    nested = {fold_key(path.partition(".")[0]) for path in (fields or {}).values() if "." in path}
    others: dict[Any, Any] = {}
    for key, value in stored.items():
        if (name := fold_key(str(key))) not in read:
            others[key] = value
        elif not filled(value):
            continue
        elif (name in rivals or name in _MAY_BE_UNREAD) and not record.needs((), stored, key):
            others[key] = value
        elif rest := (record.rest if name in nested or _is_object(value) else record.as_text)((key,), value):
            others |= beside({}, {key: rest}, tuple(stored))
    return others


def _is_object(value: Any) -> bool:
    return value.startswith("{") if isinstance(value, str) else isinstance(value, Mapping)


def _holds_objects(value: Any) -> bool:
    if type(value) is list and value and not isinstance(value[0], (int, float)):
        return any(isinstance(decoded(one), dict) for one in value)
    return isinstance(value, dict)


def _kind(item: dict[Any, Any]) -> tuple[Any, ...]:
    """Objects with the same keys, role, type and flags are read in the same way."""
    return tuple(
        (key, str(one) if key in MARK_KEYS or isinstance(one, bool) else isinstance(one, dict) and tuple(one))
        for key, one in item.items()
        if one is not None
    )


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


@dataclass
class _Remainder:
    """A value is not read if the record says the same without it."""

    stored: Any
    read: Parser
    in_turns: bool

    @cached_property
    def _whole(self) -> list[Side]:
        return self._says(self.stored)

    def _says(self, stored: Any) -> list[Side]:
        """Without the stored forms of turns and tools, which no writer looks at."""
        return [
            replace(side, stored_messages=None, stored_tools=None) if isinstance(side, Conversation) else side
            for side in says(self.read(stored))
        ]

    @cached_property
    def _taken(self) -> set[str | int]:
        """The sample's texts, and the `id` of each turn and tool, which it may share with the record."""
        messages = [one for side in self._whole for one in messages_of(side)]
        tools = [one for side in self._whole for one in getattr(side, "tools", None) or ()]
        texts = (one["content"] for one in messages if isinstance(one["content"], str))
        return {*texts, *map(id, messages), *map(id, tools)}

    def _differs(self, path: KeyPath, value: Any) -> bool:
        try:
            return self._says(with_value(self.stored, path, value)) != self._whole
        except RecordError:
            return True

    def needs(self, path: KeyPath, parent: Mapping[Any, Any], key: Any) -> bool:
        return self._differs(path, {name: one for name, one in parent.items() if name != key})

    def as_text(self, path: KeyPath, value: Any) -> str | None:
        """The whole value if any of it is not read. No table could give such turns one type."""
        if not self.in_turns or not _holds_objects(inner := decoded(value)):
            return None
        if path and fold_key(str(path[-1])) in _READ_WHOLE:
            return None
        if isinstance(value, str) and self._differs(path, f"{value} "):
            return None
        for place, parent, key in dict(self._doubtful(path, inner)).values():
            is_needed = (
                self.needs(place, parent, key)
                if isinstance(parent, dict)
                else self._differs(place, parent[:key] + parent[key + 1 :])
            )
            if not is_needed:
                return (
                    value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=_plain)
                )
        return None

    def _doubtful(self, path: KeyPath, parent: Any) -> Iterator[tuple[Any, tuple[KeyPath, Any, Any]]]:
        """The keys and items that may be unread, by kind. Trying one of each kind keeps the time linear."""
        names = tuple(step for step in path if isinstance(step, str))
        for key, value in children(parent):
            if key in _IMPLIED or not filled(value) or id(value) in self._taken:
                continue
            if isinstance(value, str) and value in self._taken:
                continue
            inner = decoded(value)
            if isinstance(parent, dict):
                yield (names, _kind(parent), key), (path, parent, key)
            elif isinstance(inner, dict) and not self._is_plain_text(inner):
                yield (names, _kind(inner)), (path, parent, key)
            if key not in _PAYLOADS and _holds_objects(inner):
                yield from self._doubtful((*path, key), inner)

    def _is_plain_text(self, item: dict[Any, Any]) -> bool:
        own = [one for key, one in item.items() if key not in _IMPLIED and one is not None]
        return len(own) == 1 and isinstance(own[0], str) and (not own[0] or own[0] in self._taken)

    def rest(self, path: KeyPath, value: Any) -> Any:
        """The part of a value that is not read, or None. A list that is read in part is kept whole."""
        if fold_key(str(path[-1])) in _READ_WHOLE:
            return None
        if fold_key(str(path[-1])) in _OF_TURNS or holds_turns(value):
            return self.as_text(path, value)
        if isinstance(inner := decoded(value), dict):
            if isinstance(value, str) and self._differs(path, f"{value} "):
                return None  # It is read as a text, which happens to be JSON.
            left = {
                key: self.rest((*path, key), one) if self.needs(path, inner, key) else one
                for key, one in inner.items()
            }
            left = {key: one for key, one in left.items() if one is not None}
            return None if left.keys() <= MARK_KEYS else left
        if type(inner) is not list or not inner:
            return None
        if len(inner) == 1:
            return [rest] if (rest := self.rest((*path, 0), inner[0])) else None
        return None if self._differs(path, inner[:-1]) and self._differs(path, inner[1:]) else inner
