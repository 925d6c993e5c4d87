"""The shapes that hold one conversation or document in their own columns.

Each reader takes a record whose keys are in lower case, its layout, and the key that marks the shape.
"""

from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats.assemble import add_cell_or_request, add_reasoning, assemble, document, pair
from tokstat.formats.cells import OPENERS, add_cell, prose
from tokstat.formats.dialects import holds_turns
from tokstat.formats.draft import extend
from tokstat.formats.layout import ALPACA_RESPONSE_KEYS, PARTNERS, PROMPT_KEYS, RESPONSE_KEYS, KeyLayout
from tokstat.formats.tools import read_calls
from tokstat.formats.turns import add_turns
from tokstat.formats.values import (
    Record,
    as_list,
    cell_text,
    column,
    filled,
    lookup,
    loose_json,
    pick,
    structure,
)
from tokstat.samples import Document, Pair, Sample


def chat(record: Record, layout: KeyLayout, key: str) -> Sample:
    """A list of turns. The shape is named after their dialect."""
    draft = Conversation([], "openai")
    try:
        add_turns(draft, record[key], key)
    except RecordError:
        if not filled(lookup(record[key], "-1.candidates")):
            raise
        return _nova_pair(record, layout, key)
    if not (layout.has_extras or draft.media) and draft.messages:
        return draft
    if "system_prompt" in record:  # Beside a list of turns, it is a note on where they came from.
        record = record | {"system_prompt": None}
    assemble(draft, record, layout)
    if draft.shape == "sharegpt" and draft.media and pick(record, ("image", "video")):
        draft.shape = "llava"
    elif layout.system and draft.shape == "openai" and filled(record.get("system")):
        draft.shape = "anthropic"
    return draft


def _nova_pair(record: Record, layout: KeyLayout, key: str) -> Pair:
    """Nova's last turn holds two `candidates` in the place of its content."""
    *prompt, last = loose_json(record[key])
    candidates = as_list(lookup(last, "candidates"))
    labels = [str(lookup(candidate, "preferenceLabel")).lower() for candidate in candidates]
    if sorted(labels) != ["non-preferred", "preferred"]:
        raise RecordError(
            "'candidates' must be two: one whose 'preferenceLabel' is preferred, one non-preferred"
        )
    sides = []
    for label in ("preferred", "non-preferred"):
        reply = {"role": "assistant", "content": lookup(candidates[labels.index(label)], "content")}
        side = Conversation([], "bedrock")
        add_turns(side, [*prompt, reply], key)
        side.completion_start, side.stored_messages = len(side.messages) - 1, None
        sides.append(assemble(side, record, layout))
    return pair(*sides)


def alpaca(record: Record, layout: KeyLayout, key: str) -> Conversation:
    draft = Conversation([], "alpaca")
    add_instruction(draft, record, layout)
    key = layout.only_answer or column(record, ALPACA_RESPONSE_KEYS)
    add_cell(draft, record[key], "assistant", key)
    return (
        finish_answer(draft, record, layout)
        if layout.has_extras or layout.reasoning or draft.media
        else draft
    )


def prompt_completion(record: Record, layout: KeyLayout, key: str) -> Conversation:
    draft = Conversation([], "prompt-completion")
    if key not in PARTNERS:
        key = column(record, PROMPT_KEYS)
    has_history = add_prompt(draft, record, layout, key)
    start = len(draft.messages)
    key = layout.only_answer or column(record, (PARTNERS[key], *RESPONSE_KEYS))
    add_cell(draft, record[key], "assistant", key)
    if not has_history:  # Trainers learn from the replies in a `history` column.
        draft.completion_start = start if start < len(draft.messages) else max(start - 1, 0)
    return finish_answer(draft, record, layout)


def finish_answer(draft: Conversation, record: Record, layout: KeyLayout) -> Conversation:
    if layout.reasoning and (key := pick(record, layout.reasoning)):
        add_reasoning(draft, record[key], key)
    return assemble(draft, record, layout)


def prompt_only(record: Record, layout: KeyLayout, key: str) -> Conversation:
    draft = Conversation([], "prompt-only")
    if not add_context(draft, record, layout, prefer_prompt=True):
        add_prompt(draft, record, layout, column(record, PROMPT_KEYS))  # An empty prompt, or an error.
    return assemble(draft, record, layout)


def xlam(record: Record, layout: KeyLayout, key: str) -> Conversation:
    draft = Conversation([], "xlam")
    add_prompt(draft, record, layout, column(record, PROMPT_KEYS))
    calls = read_calls(structure(record[key], key))
    extend(draft, [{"role": "assistant", "content": "", "tool_calls": calls}], None)
    return finish_answer(draft, record, layout)


def text(record: Record, layout: KeyLayout, key: str) -> Document:
    return document(record[key], key, record, layout, "text")


def add_context(
    draft: Conversation, record: Record, layout: KeyLayout, *, prefer_prompt: bool = False
) -> bool:
    """Adds whatever the record has in front of an answer, and says if there was any."""
    key = pick(record, layout.turns) if layout.turns else None
    if key is not None and not (prefer_prompt and filled(record.get("prompt"))):
        add_turns(draft, record[key], key)
    elif "instruction" in record and filled(record["instruction"]):
        add_instruction(draft, record, layout)
    elif (key := pick(record, layout.prompts)) is not None:
        add_prompt(draft, record, layout, key)
    return bool(draft.messages)


def add_prompt(draft: Conversation, record: Record, layout: KeyLayout, key: str) -> bool:
    """Says whether a `history` came before the prompt."""
    has_history = layout.history and _add_history(draft, record["history"])
    prompt = record[key]
    is_text = type(prompt) is str and prompt[:1] not in OPENERS
    (add_cell if is_text else add_cell_or_request)(draft, prompt, "user", key)
    return has_history


def add_instruction(draft: Conversation, record: Record, layout: KeyLayout) -> None:
    if layout.history:
        _add_history(draft, record["history"])
    said, more = record["instruction"], ""
    for key in layout.inputs:
        if (value := record[key]) is not None and (type(value) is not str or value) and filled(value):
            more = value if type(value) is str and value[0] not in OPENERS else prose(draft, value, key)
            break
    if type(said) is not str or said[:1] in OPENERS:  # Empty is a finding, but null alone is invalid.
        said = prose(draft, said, "instruction") if filled(said) or not more else ""
    content = f"{said}\n{more}" if said and more else said or more
    draft.messages = [*draft.messages, {"role": "user", "content": content}]
    draft.stored_messages = None


def _add_history(draft: Conversation, stored: Any) -> bool:
    if not filled(stored) or not filled(history := structure(stored, "history")):
        return False
    if holds_turns(history):
        add_turns(draft, history, "history")
        draft.stored_messages = None
        return True
    messages = []
    for exchange in map(loose_json, as_list(history)):
        if not isinstance(exchange, list) or len(exchange) != 2:
            raise RecordError("'history' is not a list of [prompt, response] pairs")
        for role, said in zip(("user", "assistant"), exchange, strict=True):
            messages.append({"role": role, "content": cell_text(said, "a turn of 'history'")})
    extend(draft, messages, None)
    return True
