"""Reads a column that may hold text, content parts or messages."""

import re
from typing import Any

from tokstat.conversation import Conversation
from tokstat.formats.dialects import dialect_of, is_turn
from tokstat.formats.draft import inherit, note, saw
from tokstat.formats.parts import is_part
from tokstat.formats.turns import add_turns
from tokstat.formats.values import as_list, cell_text, loose_json, without_nulls
from tokstat.samples import Side

OPENERS = "[{"
"""`text[:1] not in OPENERS` is the quick way to tell that a string is just text."""

_CHAT_LOG = re.compile(
    r"""(?:\{.{0,200}?["']:\s*)?\[\s*\{(?:.{0,2000}?,)??\s*["'](?:role|from|speaker)["']\s*:""", re.DOTALL
)


def add_cell(draft: Conversation, stored: Any, role: str, key: str) -> None:
    """Adds the messages in a column, or else its content as one message of `role`."""
    if type(stored) is not str or stored[:1] in OPENERS:
        value = loose_json(stored)
        if _add_structure(draft, value, isinstance(stored, str), role, key):
            return
        stored = prose(draft, stored if isinstance(stored, str) else value, key)
    draft.messages = [*draft.messages, {"role": role, "content": stored}]
    draft.stored_messages = None


def _add_structure(draft: Conversation, value: Any, was_text: bool, role: str, key: str) -> bool:
    """A string is only taken apart when it surely spells messages: an answer may well be JSON."""
    items = as_list(value)
    if not items or not isinstance(items[0], dict):
        return False
    is_list = isinstance(value, list)
    if (is_list and not was_text and "role" in items[0]) or all(map(is_turn, items)):
        add_turns(draft, items, key)
        return True
    are_parts = all(map(is_part, items))
    is_typed = is_list and are_parts and all("type" in part for part in items)
    if not is_list and not was_text and "parts" in value:
        items = [{"role": role} | without_nulls(value)]
    elif are_parts and (not was_text or role == "system" or is_typed):
        items = [{"role": role, "content": items}]
    elif was_text or not is_list:
        return False
    elif any(map(is_part, items)) and not any(map(is_turn, items)):
        items = [{"role": role, "content": items}]
    add_turns(draft, items, key)
    draft.stored_messages = None
    return True


def prose(side: Side, stored: Any, key: str) -> str:
    """A column's text, with a finding if that is a chat log that was saved as a string."""
    text = cell_text(stored, repr(key))
    if _CHAT_LOG.match(text) and not isinstance(log := loose_json(text), str):
        path = f"{key}.messages" if isinstance(log, dict) and "messages" in log else key
        flags: tuple[str, ...] = ("--field", f"messages={path}")
        advice = f"{' '.join(flags)} reads it as turns"
        turns = log.get("messages") if isinstance(log, dict) else log
        opening = turns[0] if isinstance(turns, list) and turns else None
        if not isinstance(opening, dict) or dialect_of(opening) is None:
            flags, advice = (), "store it as a list of turns with a 'role' and a 'content'"
        note(side, "unread_column", f"{key!r} holds a chat log, which was counted as prose; {advice}", flags)
    return text


def add_system(draft: Conversation, stored: Any, key: str) -> None:
    """Puts a system column in front, unless the turns begin with the same message."""
    value = loose_json(stored)
    if isinstance(value, dict) and "parts" in value:  # Gemini ignores the role that is given here.
        stored = {"role": "system", "parts": value["parts"]}
    system = Conversation([], "openai")
    add_cell(system, stored, "system", key)
    inherit(draft, system)
    if system.shape != "openai":
        saw(draft, system.shape)
    opening = draft.messages[0]
    added = [
        message
        for message in system.messages
        if message["content"] and (opening["role"], opening["content"]) != ("system", message["content"])
    ]
    if added:
        draft.messages, draft.stored_messages = added + draft.messages, None
        if draft.completion_start is not None:
            draft.completion_start += len(added)
