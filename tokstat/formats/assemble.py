"""Completes a draft with the columns that any shape may have: system, tools, media and settings."""

from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats.cells import OPENERS, add_cell, add_system, prose
from tokstat.formats.columns import column_media, place_media
from tokstat.formats.dialects import holds_turns
from tokstat.formats.draft import extend, inherit, note
from tokstat.formats.layout import FIELD_REASONING, FIELD_TOOLS, MEDIA_KEYS, KeyLayout
from tokstat.formats.tools import add_tools
from tokstat.formats.turns import add_turns
from tokstat.formats.values import (
    Record,
    as_list,
    as_object,
    cell_text,
    filled,
    fold,
    is_flag,
    is_true,
    loose_json,
    pick,
    structure,
    without_nulls,
)
from tokstat.samples import Document, Pair, Side


def assemble(draft: Conversation, record: Record, layout: KeyLayout) -> Conversation:
    if not draft.messages:
        raise RecordError("the record has no message with anything to count")
    if layout.has_extras:
        _add_extras(draft, record, layout)
    if draft.media or layout.media:
        place_media(draft, record)
    if draft.stored_messages is None:
        draft.stored_tools = None
    return draft


def document(stored: Any, key: str, record: Record, layout: KeyLayout, shape: str) -> Document:
    result = Document(stored, shape)
    if type(stored) is not str or stored[:1] in OPENERS:
        result.text = prose(result, stored, key)
    if layout.media:
        result.media = column_media(record)
    return result


def pair(chosen: Side, rejected: Side) -> Pair:
    """The findings of both sides go to the chosen one, which stands for the record."""
    for finding in rejected.findings:
        note(chosen, finding.code, finding.message, finding.flags)
    rejected.findings = ()
    return Pair(chosen, rejected)


def add_cell_or_request(draft: Conversation, stored: Any, role: str, key: str) -> None:
    """As `add_cell`, for a column that may also hold a whole chat request, with its tools."""
    if type(stored) is list and stored and type(stored[0]) is dict and "role" in stored[0]:
        return add_turns(draft, stored, key)
    request = loose_json(stored)
    if not isinstance(request, dict) or "messages" not in (request := fold(request)):
        return add_cell(draft, stored, role, key)
    if isinstance(stored, str) and not holds_turns(request["messages"]):
        return add_cell(draft, stored, role, key)
    part = Conversation([], draft.shape)
    add_turns(part, request["messages"], f"{key}.messages")
    if part.messages:
        _add_extras(part, request, KeyLayout(request))
    if (media := pick(request, MEDIA_KEYS)) is not None:
        note(part, "unread_column", f"'{key}.{media}' was not counted; make it a column of the record")
    extend(draft, part.messages, part.stored_messages)
    return inherit(draft, part)


def add_reasoning(draft: Conversation, stored: Any, key: str) -> None:
    """Gives the last reply the reasoning in a column, unless it has that already."""
    if not filled(stored) or isinstance(stored, (dict, bool)) or not draft.messages:
        return
    steps = as_list(stored if isinstance(stored, str) else loose_json(stored))
    thought = "\n".join(cell_text(step, repr(key)) for step in steps)
    reply = draft.messages[-1]
    if reply["role"] != "assistant":
        raise RecordError(f"the record has {key!r}, but does not end with a reply that it belongs to")
    said = reply["content"] if isinstance(reply["content"], str) else ""
    if not reply.get("reasoning_content") and thought.strip() not in said:
        draft.messages = [*draft.messages[:-1], reply | {"reasoning_content": thought}]
        draft.stored_messages = None


def _add_extras(draft: Conversation, record: Record, layout: KeyLayout) -> None:
    if layout.system and (key := pick(record, layout.system)) and not isinstance(record[key], bool):
        add_system(draft, record[key], key)
    if not draft.tools:  # A request in one of the columns may have brought its own.
        for key in layout.tools:
            add_tools(draft, record[key], "--field tools" if key == FIELD_TOOLS else key)
    if layout.settings:
        _add_settings(draft, record)
    if FIELD_REASONING in record:
        add_reasoning(draft, record[FIELD_REASONING], "--field reasoning")


def _add_settings(draft: Conversation, record: Record) -> None:
    arguments: Record = {}
    if is_flag(thinking := record.get("enable_thinking")):
        arguments["enable_thinking"] = is_true(thinking)
    elif filled(thinking):
        note(draft, "unread_column", "'enable_thinking' was not used, as it is not true, false, 1 or 0")
    key = "chat_template_kwargs"
    if filled(stored := record.get(key)) and filled(stored := structure(stored, key)):
        arguments |= without_nulls(as_object(stored, repr(key)))
    draft.template_args = arguments | (draft.template_args or {}) or None
    set_response_format(draft, record.get("response_format"))


def set_response_format(draft: Conversation, stored: Any) -> None:
    wanted = loose_json(stored)
    if isinstance(wanted, dict) and wanted.get("type") == "json_schema":
        draft.response_format = wanted
