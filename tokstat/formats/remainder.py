"""What is left of a record once its sample is taken out, for writing that in another shape."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokstat.errors import RecordError
from tokstat.formats import layout
from tokstat.formats.calls import REPLY_KEYS
from tokstat.formats.codec import beside
from tokstat.formats.dialects import MARK_KEYS, holds_turns
from tokstat.formats.edits import KeyPath, decoded, says, with_value
from tokstat.formats.parser import Parser, cached_parser
from tokstat.formats.refs import SIZE_COLUMNS
from tokstat.formats.values import filled, fold_key
from tokstat.samples import Side

_MAY_BE_UNREAD = frozenset(
    (*layout.SETTING_KEYS, *layout.SYSTEM_KEYS, *layout.REASONING_KEYS, *SIZE_COLUMNS, *REPLY_KEYS)
) | {"agent", "info", "replay_config", "trajectory"}
"""A shape takes these columns, and its reader looks at them only for some values or beside some others."""
_READ_WHOLE = frozenset(
    (*layout.SETTING_KEYS, *layout.MEDIA_KEYS, *layout.TURN_KEYS, "tools", "content", "parts", "tool_calls")
)


def other_columns(
    stored: Any, format: str | None = None, fields: Mapping[str, str] | None = None
) -> dict[Any, Any]:
    """A record without what its sample is made of.

    What is left of a column that is read in part, such as a request's `body`, gets `original_` in front.
    """
    if not isinstance(stored, Mapping):
        return {}
    parser = cached_parser(format, tuple((fields or {}).items()))
    (read, rivals), record = parser.columns_read(stored), _Remainder(stored, parser.parse)
    nested = {fold_key(path.partition(".")[0]) for path in (fields or {}).values() if "." in path}
    others: dict[Any, Any] = {}
    for key, value in stored.items():
        if (name := fold_key(str(key))) not in read:
            others[key] = value
        elif not filled(value):
            continue
        elif (name in rivals or name in _MAY_BE_UNREAD) and not record.needs((), stored, key):
            others[key] = value
        elif (name in nested or _is_object(value)) and (rest := record.rest((key,), value)):
            others |= beside({}, {key: rest}, tuple(stored))
    return others


def _is_object(value: Any) -> bool:
    return value.startswith("{") if isinstance(value, str) else isinstance(value, Mapping)


@dataclass
class _Remainder:
    """A value is not read if the record says the same without it."""

    stored: Mapping[Any, Any]
    read: Parser

    @cached_property
    def _whole(self) -> list[Side]:
        return says(self.read(self.stored))

    def _differs(self, path: KeyPath, value: Any) -> bool:
        try:
            return says(self.read(with_value(self.stored, path, value))) != self._whole
        except RecordError:
            return True

    def needs(self, path: KeyPath, parent: Mapping[Any, Any], key: Any) -> bool:
        return self._differs(path, {name: one for name, one in parent.items() if name != key})

    def rest(self, path: KeyPath, value: Any) -> Any:
        """The part of a value that is not read, or None. A list that is read in part is kept whole."""
        if fold_key(str(path[-1])) in _READ_WHOLE:
            return None
        if isinstance(inner := decoded(value), dict):
            if isinstance(value, str) and self._differs(path, f"{value} "):
                return None  # It is read as a text, which happens to be JSON.
            left = {
                key: self.rest((*path, key), one) if self.needs(path, inner, key) else one
                for key, one in inner.items()
            }
            left = {key: one for key, one in left.items() if one is not None}
            return None if left.keys() <= MARK_KEYS else left
        if type(inner) is not list or not inner or holds_turns(inner):
            return None
        if len(inner) == 1:
            return [rest] if (rest := self.rest((*path, 0), inner[0])) else None
        return None if self._differs(path, inner[:-1]) and self._differs(path, inner[1:]) else inner
