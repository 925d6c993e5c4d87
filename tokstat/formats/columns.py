"""Matches the items of media columns to the markers and empty parts that stand for them."""

import re
from dataclasses import asdict, replace
from typing import Any

from tokstat.conversation import MODALITIES, Conversation, MediaRef, Modality
from tokstat.formats.layout import MEDIA_KEYS
from tokstat.formats.refs import media_error, read_item, with_sizes
from tokstat.formats.values import Record, as_list, filled, loose_json
from tokstat.suffixes import IMAGE_SUFFIXES
from tokstat.text import plural

MARKER = re.compile("<(image|video|audio)>")
_FRAME_SUFFIXES = tuple(one for one in IMAGE_SUFFIXES if one != ".gif")  # A GIF can be a whole video.


def place_media(draft: Conversation, record: Record) -> None:
    """Gives the content of the draft's messages its final form, and lists the media in order."""
    columns = {} if record.keys().isdisjoint(MEDIA_KEYS) else _read_columns(record)
    markers = {f"<{kind}>": MediaRef(kind) for kind in columns}
    refs: list[MediaRef] = []
    messages = list(draft.messages)
    for index, message in enumerate(messages):
        content = message["content"]
        if not markers and isinstance(content, str):
            continue
        pieces = [piece for part in as_list(content) for piece in _split(part, markers)]
        found = [piece for piece in pieces if isinstance(piece, MediaRef)]
        if found:
            refs += found
            parts = [
                {"type": "text", "text": piece} if isinstance(piece, str) else {"type": piece.kind}
                for piece in pieces
            ]
            messages[index] = message | {"content": parts}
    for kind, items in columns.items():
        _fill(refs, kind, items)
    draft.media = tuple(refs)
    if refs:
        draft.messages, draft.stored_messages = messages, None


def column_media(record: Record) -> tuple[MediaRef, ...]:
    """The items of a record that has no messages to place them in."""
    return tuple(item for items in _read_columns(record).values() for item in items)


def _split(part: str | MediaRef, markers: dict[str, MediaRef]) -> list[str | MediaRef]:
    if isinstance(part, MediaRef):
        return [part]
    pieces: list[str | MediaRef] = []
    start = 0
    for match in MARKER.finditer(part):
        if match[0] in markers:
            pieces += (part[start : match.start()], markers[match[0]])
            start = match.end()
    return [piece for piece in (*pieces, part[start:]) if piece]


def _fill(refs: list[MediaRef], kind: Modality, items: list[MediaRef]) -> None:
    parts = [index for index, ref in enumerate(refs) if ref.kind == kind]
    slots = [index for index in parts if refs[index].source is None]
    if not parts:
        refs += items
    elif len(slots) == len(items):
        for index, item in zip(slots, items, strict=True):
            own = {name: value for name, value in asdict(refs[index]).items() if value not in (None, ())}
            refs[index] = replace(item, **own)
    elif slots or len(items) != len(parts):  # Otherwise the column only repeats what the parts name.
        raise media_error(
            f"the messages have {plural(len(slots or parts), f'{kind} placeholder')}, "
            f"but the {kind} column has {plural(len(items), 'item')}"
        )


def _read_columns(record: Record) -> dict[Modality, list[MediaRef]]:
    columns: dict[Modality, list[MediaRef]] = {}
    for kind in MODALITIES:
        for key in (f"{kind}s", kind):
            stored = loose_json(record.get(key))
            if columns.get(kind) or isinstance(stored, bool) or not (filled(stored) or stored == []):
                continue
            items = [stored] if key == "video" and _are_frames(stored) else as_list(stored)
            columns[kind] = [read_item(kind, item) for item in items]
    # Sizes in columns of their own are only unambiguous where the record has one kind of media.
    kinds = [kind for kind, items in columns.items() if items]
    if len(kinds) == 1:
        items = columns[kinds[0]]
        columns[kinds[0]] = [with_sizes(ref, _sizes(record, n, len(items))) for n, ref in enumerate(items)]
    return columns


def _are_frames(stored: Any) -> bool:
    return (
        isinstance(stored, list)
        and bool(stored)
        and all(
            item.lower().endswith(_FRAME_SUFFIXES) if isinstance(item, str) else hasattr(item, "getbands")
            for item in stored
        )
    )


def _sizes(record: Record, index: int, count: int) -> Record:
    sizes = dict(record) if count == 1 else {}
    for name, key in (("width", "width_list"), ("height", "height_list"), ("image_wh", "image_wh")):
        values = loose_json(record.get(key))
        if isinstance(values, list) and len(values) == count:
            sizes[name] = values[index]
    return sizes
