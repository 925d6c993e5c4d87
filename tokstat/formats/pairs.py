"""Preference pairs: two whole conversations that share a prompt."""

import re
from typing import Any

from tokstat.conversation import MODALITIES, Conversation, Message, is_same_turn
from tokstat.errors import RecordError
from tokstat.formats.assemble import add_cell_or_request, assemble, document, pair
from tokstat.formats.cells import add_cell
from tokstat.formats.draft import inherit
from tokstat.formats.layout import ALPACA_RESPONSE_KEYS, CHOSEN_KEYS, PROMPT_KEYS, REJECTED_KEYS, KeyLayout
from tokstat.formats.shapes import add_context, chat, prompt_completion
from tokstat.formats.values import Record, column, filled, loose_json, pick
from tokstat.samples import Pair, Sample

_SWIFT_KEYS = ("rejected_messages", "rejected_response")
_SPEAKER = re.compile(r"(?:\A|\n\n)(Human|Assistant): ?")
_OPENING_ROLES = ("system", "developer", "user")


def preference(record: Record, layout: KeyLayout, key: str) -> Sample:
    if len(layout.chosen) == len(layout.rejected) == 1:
        chosen_key, rejected_key = layout.chosen[0], layout.rejected[0]
    elif not layout.chosen and pick(record, _SWIFT_KEYS):
        return ms_swift(record, layout, key)
    else:
        chosen_key, rejected_key = column(record, CHOSEN_KEYS), column(record, REJECTED_KEYS)
    good, bad = record[chosen_key], record[rejected_key]

    context = Conversation([], "preference")
    prompt = record.get("prompt")
    if type(prompt) is str and _is_transcript(prompt) and prompt.rstrip().endswith("Assistant:"):
        good, bad = _continued(prompt, good), _continued(prompt, bad)
        context.messages = _transcript(prompt)[:-1]
    elif (
        "input" in record
        and isinstance(request := loose_json(record["input"]), dict)
        and "messages" in request
    ):
        add_cell_or_request(context, request, "user", "input")  # OpenAI keeps the prompt and tools here.
    else:
        add_context(context, record, layout)
    chosen, rejected = _side(good, chosen_key, "preference"), _side(bad, rejected_key, "preference")

    head = context.messages
    if head and head[-1]["role"] == "assistant" and head[-1:] == chosen.messages:
        _keep(context, len(head) - 1)  # The turns already end with the chosen answer.
    if not context.messages and _is_bare_text(chosen, good) and _is_bare_text(rejected, bad):
        return pair(
            document(record[chosen_key], chosen_key, record, layout, "preference"),
            document(record[rejected_key], rejected_key, record, layout, "preference"),
        )
    _add_prompt(context, chosen)
    _add_prompt(context, rejected)
    return _assemble_pair(chosen, rejected, record, layout)


def ms_swift(record: Record, layout: KeyLayout, key: str) -> Sample:
    """The record itself is the chosen side, and the rejected one replaces its last answer."""
    rejected_key, turns_key = pick(record, _SWIFT_KEYS), pick(record, layout.turns)
    if rejected_key is None:
        if turns_key is not None:
            return chat(record, layout, turns_key)
        return prompt_completion(record, layout, column(record, PROMPT_KEYS))
    chosen = Conversation([], "ms-swift")
    add_context(chosen, record, layout)
    if turns_key is None:
        answer = column(record, ALPACA_RESPONSE_KEYS)
        add_cell(chosen, record[answer], "assistant", answer)
    roles = [message["role"] for message in chosen.messages]
    if roles[-1:] != ["assistant"]:
        raise RecordError(f"the record has a {rejected_key!r}, but does not end with a chosen answer")
    rejected = _side(record[rejected_key], rejected_key, "ms-swift")
    end = len(roles) - 1
    if len(rejected.messages) > 1:  # Several turns replace all that follows the last question.
        end = max((n + 1 for n, role in enumerate(roles) if role == "user"), default=end)
    context = Conversation(chosen.messages[:end], "ms-swift")
    inherit(context, chosen)
    _add_prompt(context, rejected)
    chosen.completion_start = rejected.completion_start
    chosen.stored_messages = rejected.stored_messages = None
    return _assemble_pair(chosen, rejected, record, layout)


def _assemble_pair(chosen: Conversation, rejected: Conversation, record: Record, layout: KeyLayout) -> Pair:
    has_tools = chosen.stored_tools is not None or rejected.stored_tools is not None
    if layout.has_extras or has_tools or chosen.media or rejected.media:
        assemble(chosen, record, layout)
        assemble(rejected, record | _rejected_media(record), layout)
    if chosen.completion_start is None or rejected.completion_start is None:
        chosen.completion_start = rejected.completion_start = _shared_length(
            chosen.messages, rejected.messages
        )
    return pair(chosen, rejected)


def _rejected_media(record: Record) -> Record:
    return {f"{kind}s": own for kind in MODALITIES if filled(own := record.get(f"rejected_{kind}s"))}


def _shared_length(chosen: list[Message], rejected: list[Message]) -> int:
    """How many messages the sides begin with in common, leaving each at least one of its own."""
    length, limit = 0, min(len(chosen), len(rejected)) - 1
    while length < limit and is_same_turn(chosen[length], rejected[length]):
        length += 1
    if length < limit and chosen[length]["role"] in _OPENING_ROLES:
        # The prompts differ, as when each side has its own system prompt. No prompt is a completion.
        while length < limit and chosen[length]["role"] == rejected[length]["role"] != "assistant":
            length += 1
    return length


def _side(stored: Any, key: str, shape: str) -> Conversation:
    side = Conversation([], shape)
    if type(stored) is str and _is_transcript(stored):
        side.messages = _transcript(stored)
    else:
        add_cell_or_request(side, stored, "assistant", key)
    if not side.messages:
        raise RecordError(f"{key!r} has no message with anything to count")
    return side


def _is_bare_text(side: Conversation, stored: Any) -> bool:
    return isinstance(stored, str) and side.messages == [{"role": "assistant", "content": stored}]


def _keep(draft: Conversation, count: int) -> None:
    messages, stored = draft.messages, draft.stored_messages
    draft.messages = messages[:count]
    draft.stored_messages = draft.messages if stored is messages else stored and stored[:count]


def _add_prompt(context: Conversation, side: Conversation) -> None:
    """Puts the prompt in front of a side. Of one that holds it already, the completion's start stays open."""
    head, own = context.messages, side.messages
    if context.findings or context.media or context.stored_tools is not None or context.template_args:
        inherit(side, context)
    if not head:
        return
    if own[0]["role"] in _OPENING_ROLES and _repeats_prompt(head, own):
        if own[0]["role"] == "user" and head[0]["role"] == "system":
            side.messages, side.stored_messages = head[:1] + own, None
        return
    side.completion_start, side.messages = len(head), head + own
    stored_head, stored_own = context.stored_messages, side.stored_messages
    if stored_head is head and stored_own is own:
        side.stored_messages = side.messages
    else:
        side.stored_messages = stored_head and stored_own and stored_head + stored_own


def _repeats_prompt(head: list[Message], side: list[Message]) -> bool:
    """Many datasets store whole conversations as the sides, and the prompt once more beside them."""
    if head[-1]["role"] != "assistant":
        return True
    questions = [next((m["content"] for m in turns if m["role"] == "user"), None) for turns in (head, side)]
    return bool(questions[0] == questions[1])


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
