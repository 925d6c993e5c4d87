"""Changes to a stored record that leave its shape, its keys and all that was not read as they are.

Nothing here knows a shape. A value is found by what it holds, so these work for every reader, also a
trainer's or a plugin's. The caller reads the changed record back, to see that it says what was meant.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tokstat.conversation import MediaRef, Message
from tokstat.errors import RecordError
from tokstat.formats.parser import Parser
from tokstat.formats.refs import read_item
from tokstat.formats.values import loose_json
from tokstat.samples import Sample, Side

KeyPath = tuple[Any, ...]
"""The keys and indexes that lead to a value, also through JSON that is stored as a string."""

_SIZE_LISTS = ("width_list", "height_list", "image_wh")


def decoded(value: Any) -> Any:
    """The list or dict that a value stands for, if any. An array of numbers stays as it is."""
    if type(value) is str:
        return loose_json(value)
    if type(value) in (dict, list) or getattr(value, "dtype", "O") != "O":
        return value
    return dict(value) if isinstance(value, Mapping) else loose_json(value)


def children(value: Any) -> list[tuple[Any, Any]]:
    """Of a decoded value, each with its key or index."""
    return [*value.items()] if isinstance(value, dict) else [*enumerate(value)] if type(value) is list else []


def _stored_like(stored: Any, value: Any) -> Any:
    is_json = isinstance(stored, str) and not isinstance(value, str)
    return json.dumps(value, ensure_ascii=False) if is_json else value


def with_value(stored: Any, path: KeyPath, value: Any) -> Any:
    """A copy that has `value` at `path`. What was JSON text stays so."""
    if not path:
        return _stored_like(stored, value)
    inner = decoded(stored).copy()
    inner[path[0]] = with_value(inner[path[0]], path[1:], value)
    return _stored_like(stored, inner)


def text_of(message: Message) -> str:
    """Its content, with a marker such as `<image>` for each media part."""
    if isinstance(content := message["content"], str):
        return content
    return "".join(part["text"] if "text" in part else f"<{part['type']}>" for part in content)


def text_parts(items: list[Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Each item that is a content part with text, and the key of that text."""
    for item in items:
        if isinstance(item, dict) and not item.get("thought") and item.get("type") != "reasoning":
            yield from [(item, key) for key in ("text", "value") if isinstance(item.get(key), str)][:1]


class StoredText(NamedTuple):
    path: KeyPath
    text: str
    value: Any
    """The text itself, or the list of lines or parts that is read as it."""

    def replaced(self, stored: Any, text: str) -> Any:
        """A copy of the record that has `text` in this one's place. A list becomes one of a single item."""
        if isinstance(self.value, str):
            return with_value(stored, self.path, text)
        first = next((part | {key: text} for part, key in text_parts(self.value)), text)
        return with_value(stored, self.path, [first])


def find_texts(
    stored: Any, is_wanted: Callable[[str], bool], shortest: int = 0, path: KeyPath = ()
) -> Iterator[StoredText]:
    """`shortest` is the least length of a wanted text, so no shorter string is decoded to look for one."""
    if isinstance(stored, str) and is_wanted(stored):
        yield StoredText(path, stored, stored)
    elif (text := _as_one_text(inner := decoded(stored))) is not None and is_wanted(text):
        yield StoredText(path, text, inner)
    else:
        for key, item in children(inner):
            if type(item) is not str or len(item) >= shortest:
                yield from find_texts(item, is_wanted, shortest, (*path, key))


def _as_one_text(items: Any) -> str | None:
    """Lines, or parts that differ only in their text, are read as one text."""
    if type(items) is not list or len(items) < 2:
        return None
    if all(isinstance(item, str) for item in items):
        return "\n".join(items)
    if not any(text_parts(items[:1])):
        return None
    parts = [*text_parts(items)]
    bare = [part | {key: ""} for part, key in parts]
    is_one = len(parts) == len(items) and all(one == bare[0] for one in bare)
    return "".join(part[key] for part, key in parts) if is_one else None


def with_texts(stored: Any, changes: Mapping[str, str], read: Parser | None = None) -> Any:
    """A copy in which each text that `changes` has is replaced, or `stored` itself if it holds none.

    Of a text that is in several places, those that `read` does not look at stay.
    """
    found = [*find_texts(stored, changes.__contains__, min(map(len, changes), default=0))]
    for one in found:
        stored = one.replaced(stored, changes[one.text])
    copies = Counter(one.text for one in found)
    for one in found:
        if read and copies[one.text] > 1:
            with suppress(RecordError):
                restored = with_value(stored, one.path, one.value)
                stored = restored if says(read(restored)) == says(read(stored)) else stored
    return stored


def says(sample: Sample) -> list[Side]:
    """What the model gets of a sample, for comparing it with another."""
    return [replace(side, findings=()) for side in sample.sides]


def with_media(stored: Any, refs: Sequence[MediaRef], kept: Sequence[int]) -> Any:
    """A copy whose media columns have only the items at the positions `kept` among `refs`.

    Media that a message names itself needs no change, since it goes with its message.
    """
    if not isinstance(stored, Mapping) or len(kept) == len(refs):
        return stored
    record = dict(stored)
    for kind in {ref.kind for ref in refs}:
        own = [at for at, ref in enumerate(refs) if ref.kind == kind]
        for key, value in stored.items():
            listed = decoded(value)
            if type(listed) is list and len(listed) == len(own):
                if key in _SIZE_LISTS or all(map(_names, listed, (refs[at] for at in own))):
                    items = [item for at, item in zip(own, listed, strict=True) if at in kept]
                    record[key] = _stored_like(value, items)
            elif len(own) == 1 and own[0] not in kept and _names(value, refs[own[0]]):
                record[key] = None
    return record


def _names(item: Any, ref: MediaRef) -> bool:
    """Whether an item of a column is this media item. A decoded one is known only by its size."""
    try:
        named = read_item(ref.kind, item)
    except RecordError:
        return False
    if ref.source is not None:
        return named.source == ref.source
    return named.source is None and (named.width, named.samples) == (ref.width, ref.samples)
