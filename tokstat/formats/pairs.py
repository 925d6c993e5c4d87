"""Preference pairs: two whole conversations that share a prompt."""

import re
from typing import Any

from tokstat.conversation import MODALITIES, Conversation, Message
from tokstat.errors import RecordError
from tokstat.formats.assemble import assemble, document, is_plain
from tokstat.formats.draft import Draft
from tokstat.formats.shapes import ALPACA_RESPONSE_KEYS, TURN_KEYS, add_context, chat, prompt_completion
from tokstat.formats.turns import add_cell
from tokstat.formats.values import Record, column, filled, first, fold, loose_json, pick

CHOSEN_KEYS = ("chosen", "chosen_messages", "chosen_response", "preferred_output")
REJECTED_KEYS = ("rejected", "rejected_messages", "rejected_response", "non_preferred_output")

_SPEAKER = re.compile(r"(?:\A|\n\n)(Human|Assistant): ?")
_OPENING_ROLES = ("system", "developer", "user")


def preference(record: Record) -> Conversation:
    if not any(key in record for key in CHOSEN_KEYS) and pick(record, REJECTED_KEYS[1:3]):
        return ms_swift(record)
    keys = column(record, CHOSEN_KEYS), column(record, REJECTED_KEYS)
    request = loose_json(record.get("input"))
    if isinstance(request, dict) and "messages" in request:  # OpenAI keeps the prompt and tools here.
        record = record | {"input": None} | fold(request) | {key: record[key] for key in keys}

    prompt = first(record, "prompt")
    if isinstance(prompt, str) and prompt.rstrip().endswith("Assistant:") and _is_transcript(prompt):
        sides = [_side(_continued(prompt, record[key]), key) for key in keys]
        context = Draft(_transcript(prompt)[:-1])
    else:
        sides = [_side(record[key], key) for key in keys]
        context = Draft()
        add_context(context, record)

    if context.messages and context.messages[-1:] == sides[0].messages:
        context.messages.pop()  # The turns already end with the chosen answer.
    if not context.messages and all(map(_is_bare_text, sides, (record[key] for key in keys))):
        chosen, rejected = (document(side.messages[0]["content"], record, "preference") for side in sides)
        return _pair(chosen, rejected)
    return _assemble_pair(_joined(context, sides[0]), _joined(context, sides[1]), record, "preference")


def ms_swift(record: Record) -> Conversation:
    """The record itself is the chosen side, and the rejected one replaces its last answer."""
    key = pick(record, REJECTED_KEYS[1:3])
    has_turns = pick(record, TURN_KEYS) is not None
    if key is None:
        return chat(record) if has_turns else prompt_completion(record)
    chosen = Draft()
    add_context(chosen, record)
    if not has_turns:
        answer = column(record, ALPACA_RESPONSE_KEYS)
        add_cell(chosen, record[answer], "assistant", repr(answer))
    roles = [message["role"] for message in chosen.messages]
    if roles[-1:] != ["assistant"]:
        raise RecordError(f"the record has a {key!r}, but does not end with a chosen answer")
    side = _side(record[key], key)
    end = len(roles) - 1
    if len(side.messages) > 1:  # Several turns replace all that follows the last question.
        end = max((n + 1 for n, role in enumerate(roles) if role == "user"), default=end)
    rejected = _joined(chosen.branch(chosen.messages[:end]), side)
    return _assemble_pair(chosen, rejected, record, "ms-swift")


def _assemble_pair(chosen: Draft, rejected: Draft, record: Record, shape: str) -> Conversation:
    own_media = {f"{kind}s": own for kind in MODALITIES if filled(own := record.get(f"rejected_{kind}s"))}
    return _pair(assemble(chosen, record, shape), assemble(rejected, record | own_media, shape))


def _pair(chosen: Conversation, rejected: Conversation) -> Conversation:
    """The notes of both sides go to the chosen one, which stands for the record."""
    chosen.notes, rejected.notes = tuple(dict.fromkeys(chosen.notes + rejected.notes)), ()
    chosen.rejected = rejected
    chosen.plain, rejected.plain = False, is_plain(rejected)
    return chosen


def _side(stored: Any, key: str) -> Draft:
    if isinstance(stored, str) and _is_transcript(stored):
        return Draft(_transcript(stored))
    side = Draft()
    add_cell(side, stored, "assistant", repr(key))
    if not side.messages:
        raise RecordError(f"{key!r} has no message with anything to count")
    return side


def _is_bare_text(side: Draft, stored: Any) -> bool:
    return isinstance(stored, str) and side.messages == [{"role": "assistant", "content": stored}]


def _joined(context: Draft, side: Draft) -> Draft:
    head = context.messages
    if _repeats_prompt(head, side.messages):
        has_system = side.messages[0]["role"] != "user"
        head = [] if has_system else [message for message in head[:1] if message["role"] == "system"]
    joined = context.branch(head + side.messages)
    joined.notes += side.notes
    return joined


def _repeats_prompt(head: list[Message], side: list[Message]) -> bool:
    """Many datasets store whole conversations as the sides, and the prompt once more beside them."""
    if not head or side[0]["role"] not in _OPENING_ROLES:
        return False
    questions = [next((m["content"] for m in turns if m["role"] == "user"), None) for turns in (head, side)]
    return head[-1]["role"] != "assistant" or questions[0] == questions[1]


def _continued(prompt: str, answer: Any) -> Any:
    return prompt + answer if isinstance(answer, str) and not _is_transcript(answer) else answer


def _is_transcript(text: str) -> bool:
    return text.lstrip().startswith("Human:") and "\n\nAssistant:" in text


def _transcript(text: str) -> list[Message]:
    _, *pieces = _SPEAKER.split(text.lstrip())
    return [
        {"role": "user" if speaker == "Human" else "assistant", "content": said}
        for speaker, said in zip(pieces[::2], pieces[1::2], strict=True)
    ]
