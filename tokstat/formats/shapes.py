"""The shapes that hold one sequence. Each reader takes a record whose keys are in lower case."""

from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats.assemble import assemble, document
from tokstat.formats.draft import Draft
from tokstat.formats.turns import add_cell, add_turns, is_turn
from tokstat.formats.values import (
    Record,
    as_list,
    cell_text,
    column,
    filled,
    loose_json,
    pick,
    strict_json,
)

TURN_KEYS = ("messages", "conversations", "conversation", "contents")
PARTNERS = {
    "prompt": "completion",
    "question": "answer",
    "query": "response",
    "problem": "solution",
    "input": "output",
}
PROMPT_KEYS = tuple(PARTNERS)
RESPONSE_KEYS = ("completion", "response", "output", "solution", "answer")
ALPACA_RESPONSE_KEYS = ("output", "response", "completion", "solution", "answer")
_IGNORED = -100


def chat(record: Record, keys: tuple[str, ...] = TURN_KEYS) -> Conversation:
    key = column(record, keys)
    draft = Draft()
    add_turns(draft, record[key], repr(key))
    # A list of turns holds its own system prompt: a `system_prompt` beside it is a note on its origin.
    conversation = assemble(draft, record | {"system_prompt": None})
    if conversation.shape == "sharegpt" and conversation.media and pick(record, ("image", "video")):
        conversation.shape = "llava"
    elif conversation.shape == "openai" and filled(record.get("system")):
        conversation.shape = "anthropic"
    return conversation


def sharegpt(record: Record) -> Conversation:
    return chat(record, ("conversations", "conversation", "messages"))


def gemini(record: Record) -> Conversation:
    return chat(record, ("contents", "messages"))


def responses(record: Record) -> Conversation:
    column(record, ("input", "output"))
    draft = Draft()
    for key, role in (("instructions", "system"), ("input", "user"), ("output", "assistant")):
        if filled(record.get(key)):
            add_cell(draft, record[key], role, repr(key))
    return assemble(draft, record, "responses")


def alpaca(record: Record) -> Conversation:
    draft = Draft()
    add_instruction(draft, record)
    key = column(record, ALPACA_RESPONSE_KEYS)
    add_cell(draft, record[key], "assistant", repr(key))
    return assemble(draft, record, "alpaca")


def prompt_completion(record: Record) -> Conversation:
    draft = Draft()
    key = column(record, (PARTNERS[add_prompt(draft, record)], *RESPONSE_KEYS))
    add_cell(draft, record[key], "assistant", repr(key))
    return assemble(draft, record, "prompt-completion")


def prompt_only(record: Record) -> Conversation:
    draft = Draft()
    if not add_context(draft, record, prefer_prompt=True):
        add_prompt(draft, record)  # Says what is missing, or adds the empty prompt.
    return assemble(draft, record, "prompt-only")


def text(record: Record) -> Conversation:
    return document(cell_text(record[column(record, ("text",))], "'text'"), record)


def input_ids(record: Record) -> Conversation:
    ids = _integers(record, column(record, ("input_ids",)))
    if min(ids) < 0:
        raise RecordError("'input_ids' holds a negative number")
    labels = None
    # A single label is a class, which says nothing of the tokens.
    if filled(stored := loose_json(record.get("labels"))) and isinstance(stored, list):
        labels = _integers(record, "labels", len(ids))
    for key in ("completion_mask", "assistant_masks"):  # TRL's ways to say the same.
        if filled(record.get(key)):
            mask = _integers(record, key, len(ids))
            labels = [label if on else _IGNORED for label, on in zip(labels or ids, mask, strict=True)]
    return Conversation([], "input_ids", input_ids=ids, labels=labels)


def _integers(record: Record, key: str, length: int | None = None) -> list[int]:
    values = strict_json(record[key], repr(key))
    if isinstance(values, list) and len(values) == 1 and isinstance(values[0], list):
        values = values[0]  # A batch of one, as `return_tensors` leaves it.
    if not isinstance(values, list) or set(map(type, values)) != {int}:
        raise RecordError(f"{key!r} is empty or not a list of integers")
    if length is not None and len(values) != length:
        raise RecordError(f"{key!r} has {len(values):,} items, but 'input_ids' has {length:,}")
    return values


def add_context(draft: Draft, record: Record, *, prefer_prompt: bool = False) -> bool:
    """Adds whatever the record has in front of an answer, and says if there was any."""
    key = pick(record, TURN_KEYS)
    has_prompt = pick(record, PROMPT_KEYS) is not None
    if key is not None and not (prefer_prompt and filled(record.get("prompt"))):
        add_turns(draft, record[key], repr(key))
    elif filled(record.get("instruction")):
        add_instruction(draft, record)
    elif has_prompt:
        add_prompt(draft, record)
    return bool(draft.messages)


def add_prompt(draft: Draft, record: Record) -> str:
    """Returns the key that held the prompt."""
    key = column(record, PROMPT_KEYS)
    _add_history(draft, record.get("history"))
    add_cell(draft, record[key], "user", repr(key))
    return key


def add_instruction(draft: Draft, record: Record) -> None:
    column(record, ("instruction",))
    _add_history(draft, record.get("history"))
    keys = ("instruction", pick(record, ("input", "context")) or "input")
    lines = [cell_text(record[key], repr(key)) for key in keys if filled(record.get(key))]
    if not lines:
        cell_text(record["instruction"], "'instruction'")  # Empty is a finding, but null is invalid.
    draft.messages.append({"role": "user", "content": "\n".join(lines)})


def _add_history(draft: Draft, stored: Any) -> None:
    if not filled(stored) or not filled(history := strict_json(stored, "'history'")):
        return
    if holds_turns(history):
        add_turns(draft, history, "'history'")
        return
    for pair in map(loose_json, as_list(history)):
        if not isinstance(pair, list) or len(pair) != 2:
            raise RecordError("'history' is not a list of [prompt, response] pairs")
        for role, said in zip(("user", "assistant"), pair, strict=True):
            draft.messages.append({"role": role, "content": cell_text(said, "a turn of 'history'")})


def holds_turns(stored: Any) -> bool:
    value = loose_json(stored)
    return isinstance(value, list) and any(map(is_turn, value))
