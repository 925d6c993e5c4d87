"""Where in a stored record each message of its conversation is, for writing a record of some of them.

The items of the record's lists are matched with the messages by the texts that they hold. That asks nothing
of a reader, and costs nothing for the records that are not changed.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from tokstat.conversation import LOSS_KEYS, Message
from tokstat.errors import RecordError
from tokstat.formats.columns import MARKER
from tokstat.formats.dialects import MARK_KEYS, ROLES
from tokstat.formats.edits import (
    KeyPath,
    StoredText,
    children,
    decoded,
    find_texts,
    text_of,
    text_parts,
    with_value,
)
from tokstat.formats.layout import SYSTEM_KEYS
from tokstat.formats.parser import Parser
from tokstat.roles import PREAMBLE_ROLES
from tokstat.samples import messages_of
from tokstat.text import json_text


class _Item(NamedTuple):
    value: Any
    messages: range
    """Those that it holds or adds to. None for an item before the first message, such as a log's header."""


class _TurnList(NamedTuple):
    path: KeyPath
    items: list[_Item]

    @property
    def messages(self) -> range:
        return range(
            next(item.messages for item in self.items if item.messages)[0], self.items[-1].messages.stop
        )


class TurnPlaces:
    def __init__(self, stored: Any, messages: Sequence[Message], read: Parser) -> None:
        """`messages` are what `read` makes of `stored`."""
        self._stored, self._messages, self._read = stored, messages, read
        self._lists: list[_TurnList] = []
        self._unlisted = {*range(len(messages))}
        """The messages that columns of their own hold, such as `system`, `instruction` and `output`."""
        lists = [(path, items, _are_these(items, messages)) for path, items in _lists(stored, ())]
        for path, items, are_all in sorted(lists, key=lambda one: (len(one[0]), not one[2], -len(one[1]))):
            if not self._unlisted or any(path[: len(outer.path)] == outer.path for outer in self._lists):
                continue
            found: _TurnList | None
            if are_all and not self._lists:
                found = _TurnList(path, [_Item(item, range(at, at + 1)) for at, item in enumerate(items)])
            else:
                found = self._match(path, items)
            if found and self._is_read(found):
                self._lists.append(found)
                self._unlisted -= {*found.messages}
        self._lists.sort(key=lambda one: one.messages.start)

    @cached_property
    def _clues(self) -> list[set[str]]:
        return [*map(_clues, self._messages)]

    def _match(self, path: KeyPath, items: list[Any]) -> _TurnList | None:
        messages, due, matched = self._messages, None, list[_Item]()
        for item in items:
            texts = Counter(_texts(item))
            if due is None:
                due = min((at for at in self._unlisted if self._may_begin(item, texts, at)), default=None)
            if (start := due) is None:
                matched.append(_Item(item, range(0)))
                continue
            assert due is not None
            while due in self._unlisted and self._holds(texts, due):
                if due > start and not _holds_both(item, *messages[due - 1 : due + 1]):
                    break
                texts.subtract(clue for clue in self._clues[due] if clue in texts)
                due += 1
            if due == start and due < len(messages) and _is_call_text(item, messages[due]):
                due += 1
            matched.append(_Item(item, range(min(start, due - 1), due)))
        return None if due is None else _TurnList(path, matched)

    def _may_begin(self, item: Any, texts: Counter[str], message: int) -> bool:
        """A turn of another role, outside the list, can have the same text."""
        speakers = {ROLES.get(str(one).lower()) for key, one in children(decoded(item)) if key in MARK_KEYS}
        is_exchange = type(inner := decoded(item)) is list and all(isinstance(one, str) for one in inner)
        wanted = {"user"} if is_exchange else speakers & {"user", "assistant"}
        return self._holds(texts, message) and (
            not wanted or self._messages[message]["role"] in (*wanted, "tool")
        )

    def _holds(self, texts: Counter[str], message: int) -> bool:
        return any(texts[clue] > 0 for clue in self._clues[message])

    def _is_read(self, found: _TurnList) -> bool:
        """A record may have a second copy of its turns, which no reader looks at."""
        with suppress(RecordError):
            return self._read_back(with_value(self._stored, found.path, [])) != self._messages
        return True

    def _read_back(self, record: Any) -> list[Message]:
        return messages_of(self._read(record).sides[0])

    @cached_property
    def _last_exchange(self) -> dict[int, list[StoredText]]:
        """The columns of each message after the lists, such as `instruction` and `input`, in its order."""
        end = self._lists[-1].messages.stop if self._lists else 0
        return {at: self._columns_of(at) for at in range(end, len(self._messages))}

    def _columns_of(self, message: int) -> list[StoredText]:
        """A label or a title can have the same text, so each is changed to see whether the message is."""
        text, own = self._text(message), []
        for one in find_texts(self._stored, lambda part: part in text if part else not text):
            if not any(one.path[: len(turns.path)] == turns.path for turns in self._lists):
                with suppress(RecordError):
                    read = self._read_back(one.replaced(self._stored, f"{one.text}?"))
                    if len(read) == len(self._messages) and read[message] != self._messages[message]:
                        own.append(one)
        return sorted(own, key=lambda one: text.find(one.text))

    def select(self, chosen: Sequence[int], untrained: Collection[int], flag: Mapping[str, Any]) -> Any:
        """The record with only the chosen messages. Those in `untrained` get `flag`."""
        record, wanted = self._stored, {*chosen}
        if (last := self._last_exchange) and max(last) not in wanted:
            # The last exchange has columns of its own, as in Alpaca, and an earlier one takes its place.
            moved = chosen[-len(last) :]
            for columns, message in zip(last.values(), moved, strict=False):
                for at, column in enumerate(columns):
                    record = column.replaced(record, "" if at else self._text(message))
            wanted -= {*moved}
        kept = [[*self._kept(one, wanted, untrained, flag)] for one in self._lists]
        for at, one in enumerate(self._lists[:-1]):
            # A prompt whose request is not chosen takes the one with which its completion now begins.
            while one.messages[-1] not in wanted and kept[at + 1] and self._asks(kept[at + 1][0]):
                kept[at].append(kept[at + 1].pop(0))
        for one, items in zip(self._lists, kept, strict=True):
            record = with_value(record, one.path, [item.value for item in items])
        return record

    def _text(self, message: int) -> str:
        return text_of(self._messages[message])

    def _asks(self, item: _Item) -> bool:
        return all(self._messages[at]["role"] != "assistant" for at in item.messages)

    def _kept(
        self, turns: _TurnList, wanted: set[int], untrained: Collection[int], flag: Mapping[str, Any]
    ) -> Iterator[_Item]:
        carried: dict[Any, Any] = {}
        for value, messages in turns.items:
            if not messages or messages[-1] in wanted:
                if carried:
                    value, carried = _with_keys(value, carried), {}
                if any(at in untrained for at in messages):
                    own = [key for key, _ in children(decoded(value)) if key in LOSS_KEYS]
                    value = _with_keys(value, {**{key: _off(decoded(value)[key]) for key in own}, **flag})
                yield _Item(value, messages)
            elif messages[0] in wanted and self._messages[messages[0]]["role"] in PREAMBLE_ROLES:
                # XTuner keeps the system prompt in the first exchange.
                text = self._text(messages[0])
                carried = {
                    key: one for key, one in children(decoded(value)) if one == text and key in SYSTEM_KEYS
                }


def _off(flag: Any) -> Any:
    """A loss flag that is turned off, and keeps its type."""
    return "0" if isinstance(flag, str) else None if flag is None else type(flag)(0)


def _with_keys(item: Any, keys: Mapping[Any, Any]) -> Any:
    """A pair of texts has no place for them, which shows when the record is read back."""
    return with_value(item, (), inner | dict(keys)) if isinstance(inner := decoded(item), dict) else item


def _lists(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, list[Any]]]:
    """The lists that could hold turns. No reader looks for those within another list of several items."""
    inner = decoded(value)
    if type(inner) is list and inner and isinstance(decoded(inner[0]), dict | list):
        yield path, inner
    if isinstance(inner, dict) or (type(inner) is list and len(inner) <= 2):
        for key, item in children(inner):
            yield from _lists(item, (*path, key))


def _are_these(items: list[Any], messages: Sequence[Message]) -> bool:
    """Whether each item is the message at its place, as is usual. No text then has to be searched for."""
    return len(items) == len(messages) and all(
        type(item) is dict
        and type(role := item.get("role")) is str
        and isinstance(content := item.get("content"), str | None)
        and (role, content or "") == (message["role"], message["content"])
        for item, message in zip(items, messages, strict=True)
    )


def _plain(text: str) -> str:
    """Readers turn markers into parts, and some trim a text."""
    return (MARKER.sub("", text) if "<" in text else text).strip()


def _clues(message: Message) -> set[str]:
    """Texts of which the item that begins this message holds at least one."""
    names = (str(call.get("function", call).get("name")) for call in message.get("tool_calls", ()))
    texts = {*map(_plain, (text_of(message), message.get("reasoning_content", ""), *names))}
    return texts - {""} or texts


def _texts(value: Any) -> Iterator[str]:
    """Every way in which a reader could take a text from the value."""
    inner = decoded(value)
    if isinstance(value, str | int | float):
        yield _plain(str(value))
    elif isinstance(inner, dict) and not any(key in inner for key in ("role", "from")):
        yield _plain(json_text(inner))
    elif value is None or type(inner) is list:
        parts = [part[key] for part, key in text_parts(inner or [])]
        yield from [_plain("".join(parts))] * (len(parts) != 1)
    for key, item in children(inner):
        if key not in MARK_KEYS or not isinstance(item, str):
            yield from _texts(item)


def _holds_both(item: Any, first: Message, second: Message) -> bool:
    """Whether the item can be both messages, as an exchange or a turn with tool results can."""
    if not isinstance(inner := decoded(item), dict):
        return True
    if isinstance(inner.get("content", inner.get("value")), str):
        return False
    has_result = second["role"] == "tool" or (first["role"] == "tool" and bool(text_of(second)))
    return has_result or inner.keys().isdisjoint((*MARK_KEYS, "source"))


def _is_call_text(item: Any, message: Message) -> bool:
    """Whether the item has the message's reasoning or calls within its text, as between tags."""
    clues = _clues(message) - {""}
    texts = [text for _, text in children(decoded(item)) if isinstance(text, str)]
    return len(message) > 2 and message["role"] == "assistant" and any(c in t for c in clues for t in texts)
