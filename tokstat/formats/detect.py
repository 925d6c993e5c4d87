"""Decides which built-in shape a record has."""

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats import pairs, shapes
from tokstat.formats.pairs import CHOSEN_KEYS, REJECTED_KEYS
from tokstat.formats.shapes import ALPACA_RESPONSE_KEYS, PROMPT_KEYS, RESPONSE_KEYS, TURN_KEYS, holds_turns
from tokstat.formats.values import Record, as_object, column, filled, fold, is_flag, loose_json, pick

REQUEST_KEYS = ("body", "params", "request", "modelinput")
"""Where the batch files of OpenAI, Anthropic, Gemini and Bedrock keep a request."""
LABEL_KEYS = ("label", "kto_tag")


def detect(record: Record) -> Conversation | None:
    """The record in the first shape that fits, or None.

    A table of mixed shapes has every shape's columns, so empty ones count only if nothing else fits.
    """
    conversation = _read(record, {key for key, value in record.items() if filled(value)})
    if conversation is None:
        conversation = _read(record, {key for key, value in record.items() if isinstance(value, (str, list))})
    if conversation is not None and _is_kto(record, conversation):
        conversation.shape = "kto"
    return conversation


def _read(record: Record, keys: set[str]) -> Conversation | None:
    if "input_ids" in keys:
        return shapes.input_ids(record)
    if _is_pair(record, keys):
        return pairs.preference(record)
    if any(key in keys and _may_hold_turns(record, key) for key in TURN_KEYS):
        return shapes.chat(record)
    if _is_responses(record, keys):
        return shapes.responses(record)
    if "instruction" in keys or (record.get("instruction") == "" and "input" in keys):
        answered = any(key in record for key in ALPACA_RESPONSE_KEYS)
        return shapes.alpaca(record) if answered else shapes.prompt_only(record)
    if _is_answered(record, keys):
        return shapes.prompt_completion(record)
    if "prompt" in keys or _is_lone_question(record, keys):
        return shapes.prompt_only(record)
    for key in REQUEST_KEYS:
        request = loose_json(record[key]) if key in keys else None
        if isinstance(request, dict) and (conversation := detect(fold(request))):
            conversation.shape = "batch"
            return conversation
    return shapes.text(record) if "text" in keys else None


def _is_pair(record: Record, keys: set[str]) -> bool:
    if keys.isdisjoint(CHOSEN_KEYS) and keys.isdisjoint(REJECTED_KEYS):
        return False

    def has(names: tuple[str, ...]) -> bool:
        return any(key in keys and not isinstance(record[key], bool) for key in names)

    if has(REJECTED_KEYS[1:]) or (has(CHOSEN_KEYS) and has(REJECTED_KEYS)):
        return True
    # Half a pair is an error, unless the record is whole without it.
    half = any(key in keys and not is_flag(record[key]) for key in (*CHOSEN_KEYS, "rejected"))
    both = any(key in record for key in CHOSEN_KEYS) and any(key in record for key in REJECTED_KEYS)
    return half and (both or keys.isdisjoint((*TURN_KEYS, *RESPONSE_KEYS, "text")))


def _may_hold_turns(record: Record, key: str) -> bool:
    """`conversation` and `contents` are also common names for a column of prose."""
    return key in ("messages", "conversations") or isinstance(loose_json(record[key]), (list, dict))


def _is_responses(record: Record, keys: set[str]) -> bool:
    if "instruction" in keys or not keys.isdisjoint(PROMPT_KEYS[:-1]):
        return False
    if "input" not in keys:
        return "output" in keys and holds_turns(record["output"])
    if not keys.isdisjoint(set(RESPONSE_KEYS) - {"output"}):
        return False
    return (
        "instructions" in keys
        or ("model" in keys and "output" not in record)
        or holds_turns(record["input"])
        or holds_turns(record.get("output"))
    )


def _is_answered(record: Record, keys: set[str]) -> bool:
    answers = [key for key in RESPONSE_KEYS if key in record]
    if not answers:
        return False
    if keys.isdisjoint(PROMPT_KEYS):
        return not keys.isdisjoint(answers) and any(key in record for key in PROMPT_KEYS)
    # Beside a prompt made of messages, RL data keeps the answer that the reward checks: it is no turn.
    said = [key for key in answers if key not in ("answer", "solution") or holds_turns(record[key])]
    return bool(said) or not holds_turns(record.get("prompt"))


def _is_lone_question(record: Record, keys: set[str]) -> bool:
    """Prose under an unknown key may be the answer, and is not to be passed over."""
    if keys.isdisjoint(PROMPT_KEYS[:-1]) or "text" in keys:
        return False
    others = keys - {*PROMPT_KEYS, "system", "system_prompt", "tools", "history"}
    return not any(isinstance(record[key], str) and " " in record[key] for key in others)


def _is_kto(record: Record, conversation: Conversation) -> bool:
    key = pick(record, LABEL_KEYS)
    if key is None or not is_flag(record[key]) or conversation.rejected or not conversation.messages:
        return False
    return bool(conversation.messages[-1]["role"] == "assistant")


def batch(record: Record) -> Conversation | None:
    key = column(record, REQUEST_KEYS)
    return detect(fold(as_object(loose_json(record[key]), repr(key))))


def kto(record: Record) -> Conversation | None:
    key = column(record, LABEL_KEYS)
    if not is_flag(record[key]):
        raise RecordError(f"{key!r} is not true, false, 1 or 0")
    return detect(record)
