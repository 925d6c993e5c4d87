"""Completes a draft with the columns that any shape may have: system, tools, media and settings."""

from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats.columns import place_media
from tokstat.formats.draft import Draft
from tokstat.formats.tools import read_tools
from tokstat.formats.turns import add_cell
from tokstat.formats.values import Record, as_object, filled, loose_json, pick, strict_json, without_nulls

SYSTEM_KEYS = ("system", "system_prompt", "systeminstruction", "system_instruction")


def assemble(draft: Draft, record: Record, shape: str | None = None) -> Conversation:
    """Without a `shape`, the conversation is named after the dialect of its messages."""
    if not draft.messages:
        raise RecordError("the record has no message with anything to count")
    _add_system(draft, record)
    tools = read_tools(draft, record)
    media = place_media(draft.messages, record)
    template_args = _template_args(record.get("chat_template_kwargs"))
    notes = tuple(dict.fromkeys(draft.notes))
    shape = shape or draft.dialect or "openai"
    conversation = Conversation(draft.messages, shape, False, tools, template_args, media, notes=notes)
    conversation.plain = is_plain(conversation)
    return conversation


def is_plain(chat: Conversation) -> bool:
    extras = chat.tools or chat.media or chat.template_args or chat.notes or chat.rejected
    return not extras and set(map(len, chat.messages)) == {2}


def document(text: str, record: Record, shape: str = "text") -> Conversation:
    return Conversation([], shape, text=text, media=place_media([], record))


def _add_system(draft: Draft, record: Record) -> None:
    key = pick(record, SYSTEM_KEYS)
    if key is None or isinstance(stored := record[key], bool):
        return
    system = Draft()
    value = loose_json(stored)
    if isinstance(value, dict) and "parts" in value:  # Gemini ignores the role that is given here.
        stored = {"role": "system", "parts": value["parts"]}
    add_cell(system, stored, "system", repr(key))
    draft.notes += system.notes
    if system.dialect:
        draft.saw(system.dialect)
    opening = draft.messages[0]
    draft.messages[:0] = [
        message
        for message in system.messages
        if message["content"] and (opening["role"], opening["content"]) != ("system", message["content"])
    ]


def _template_args(stored: Any) -> Record | None:
    name = "'chat_template_kwargs'"
    if not filled(stored) or not filled(stored := strict_json(stored, name)):
        return None
    return without_nulls(as_object(stored, name)) or None
