"""Reads messages of every dialect into a draft."""

from collections.abc import Sequence
from operator import is_
from typing import Any

from tokstat.conversation import CALLS_AS_TEXT, LOSS_KEYS, Conversation, Message
from tokstat.errors import RecordError
from tokstat.formats.dialects import (
    CALL_ITEMS,
    OPENAI,
    RESULT_ITEMS,
    ROLES,
    SPEAKERS,
    Dialect,
    dialect_of,
    is_turn,
    unwrap,
)
from tokstat.formats.draft import extend, note, note_hidden_reasoning, saw
from tokstat.formats.parts import Body, read_parts, tool_result
from tokstat.formats.tools import are_normal_calls, read_call_turn, read_calls
from tokstat.formats.values import (
    Record,
    as_list,
    as_object,
    as_string,
    cell_text,
    filled,
    first,
    keys_of,
    kind_of,
    loose_json,
    structure,
    without_nulls,
)
from tokstat.text import excerpt, json_text

_NORMAL_ROLES = frozenset(("user", "assistant", "system", "tool", "developer"))
_TOOL_ROLES = ("function", "observation", "tool_response")
_CHECKED_KEYS = frozenset(
    ("tool_calls", "reasoning_content", "function_call", "reasoning", "thinking", "type")
)
"""Keys of a message that reading may convert, rename or remove."""


def add_turns(draft: Conversation, stored: Any, key: str) -> None:
    """Adds a column that has to be a list of messages. What is in normal form is shared, not copied."""
    turns = stored if type(stored) is list and stored else _as_turns(stored, key)
    try:
        for turn in turns:  # `_is_normal`, without a call for each turn.
            if type(turn.get("content")) is not str or turn["role"] not in _NORMAL_ROLES:
                break
            if len(turn) != 2 and not _other_keys_are_normal(turn):
                break
        else:
            if draft.messages:
                return extend(draft, turns, turns)
            draft.messages = draft.stored_messages = turns
            return None
    except (AttributeError, KeyError, TypeError):
        pass
    return _convert_turns(draft, turns, key)


def _as_turns(stored: Any, key: str) -> list[Any]:
    turns = structure(stored, key)
    if not isinstance(turns, list) and not is_turn(turns):
        raise RecordError(f"{key!r} is {kind_of(turns)}, not a list of messages")
    if not turns:
        raise RecordError(f"{key!r} is empty")
    return as_list(turns)


def _is_normal(turn: Record) -> bool:
    role = turn.get("role")
    is_text = type(turn.get("content")) is str
    return is_text and type(role) is str and role in _NORMAL_ROLES and _other_keys_are_normal(turn)


def _other_keys_are_normal(turn: Record) -> bool:
    for key, value in turn.items():
        if key not in _CHECKED_KEYS:
            if value is None:
                return False
        elif key == "tool_calls":
            if not are_normal_calls(value):
                return False
        elif key != "reasoning_content" or type(value) is not str:
            return False
    return True


def _convert_turns(draft: Conversation, turns: list[Any], key: str) -> None:
    before = draft.stored_messages if draft.messages else []
    draft.messages = messages = [*draft.messages]
    draft.stored_messages = None if before is None else [*before]
    number, thought = 0, -1
    for turn in turns:
        number += 1
        if type(turn) is dict and len(turn) == 2 and "from" in turn:  # Only the names differ.
            said, speaker = turn.get("value"), turn["from"]
            if type(said) is str and type(speaker) is str and speaker in SPEAKERS and thought < 0:
                messages.append({"role": SPEAKERS[speaker], "content": said})
                if draft.stored_messages is not None or draft.shape == "openai":
                    saw(draft, "sharegpt")
                continue
        size = len(messages)
        try:
            turn = turn if type(turn) is dict else as_object(loose_json(turn), "it")
            if _is_normal(turn):
                messages.append(turn)
            else:
                _add_turn(draft, without_nulls(turn))
        except RecordError as error:
            raise RecordError(f"message {number} of {key!r}: {error}", error.code) from None
        if draft.stored_messages is not None:
            _keep_stored(draft, draft.stored_messages, turn)
        if thought >= 0 and len(messages) > size:
            _join_thought(messages, thought)
            thought = -1
        if turn.get("type") == "reasoning" and messages and _is_only_thought(messages[-1]):
            thought = len(messages) - 1
    if draft.stored_messages is not None and all(map(is_, draft.stored_messages, messages)):
        draft.stored_messages = messages


def _keep_stored(draft: Conversation, stored: list[Message], turn: Record) -> None:
    """Lists `turn` as the stored form of the last message, if it became that one alone, in its own role."""
    messages = draft.messages
    if len(messages) != len(stored) + 1 or messages[-1]["role"] != turn.get("role"):
        draft.stored_messages = None
        return
    if (message := messages[-1]) is not turn:
        if any(hasattr(value, "tolist") for value in turn.values()):  # A frame's arrays stand for lists.
            turn = {
                key: loose_json(value) if hasattr(value, "tolist") else value for key, value in turn.items()
            }
        if message == turn:
            messages[-1] = turn
    stored.append(turn)


def _is_only_thought(message: Message) -> bool:
    return message.keys() == {"role", "content", "reasoning_content"} and not message["content"]


def _join_thought(messages: list[Message], index: int) -> None:
    """A Responses reasoning item belongs to the assistant's message that follows it."""
    if (
        len(messages) == index + 2
        and messages[-1]["role"] == "assistant"
        and _is_only_thought(messages[index])
    ):
        thought = messages.pop(index)["reasoning_content"]
        messages[-1] = messages[-1] | {
            "reasoning_content": thought + messages[-1].get("reasoning_content", "")
        }


def _add_turn(draft: Conversation, turn: Record) -> None:
    """`turn` is the caller's own copy: what is left in it once it is read are its other keys."""
    if "role" not in turn:
        turn = unwrap(turn)
    dialect, order = dialect_of(turn), list(turn)
    if dialect is None:
        return _add_roleless(draft, turn)
    if dialect.name != "openai":
        saw(draft, dialect.name)
    elif dialect is not OPENAI:
        draft.stored_messages = None
    if not filled(speaker := turn.pop(dialect.role, dialect.default_role)):
        raise RecordError(f"it has no role; it has {keys_of(dict.fromkeys(order, ''))}")
    role = _role(draft, as_string(speaker, "its role"), dialect)
    content = turn.pop(dialect.content, None)
    if turn.pop("content", content) not in (content, ""):
        raise RecordError("it has both a 'value' and a different 'content'")
    metadata = dialect.metadata
    if turn.get("type") == "message":  # A Responses item.
        metadata, draft.stored_messages = ("type", "id", "status"), None
    for name in metadata:
        turn.pop(name, None)
    if role not in ("function_call", "tool_call"):
        return _add_message(draft, role, content, turn, order if dialect is OPENAI else ())
    text, calls = read_call_turn(content)
    if role == "tool_call" and not text:
        draft.stored_messages = None
        return _add_calls(draft, calls, turn)
    return _add_message(draft, "assistant", text, turn | {"tool_calls": calls})


def _add_roleless(draft: Conversation, turn: Record) -> None:
    if isinstance(turn.get("type"), str):
        saw(draft, "responses")
        _add_item(draft, turn)
    elif "input" in turn and "output" in turn:
        saw(draft, "xtuner")
        for key, role in (("system", "system"), ("input", "user"), ("output", "assistant")):
            if key != "system" or filled(turn.get(key)):
                draft.messages.append({"role": role, "content": cell_text(turn[key], repr(key))})
        draft.messages[-1] |= {key: turn[key] for key in LOSS_KEYS if key in turn}
    else:
        raise RecordError(f"it has no role; it has {keys_of(turn)}")


def _role(draft: Conversation, stored: str, dialect: Dialect) -> str:
    if stored in dialect.roles:
        return dialect.roles[stored]
    role = ROLES.get(stored.strip().lower(), stored)
    if stored in ("tool_call", "tool_response"):
        saw(draft, "ms-swift")
    if role != stored and stored not in _TOOL_ROLES:
        note(draft, "normalised_role", f"role {excerpt(stored)!r} was read as {role!r}")
        draft.estimate = True
    return role


def _add_message(
    draft: Conversation, role: str, content: Any, rest: Record, order: Sequence[str] = ()
) -> None:
    if rest:
        _standardise(rest)
    if content is None:
        if not any(rest.get(key) for key in ("tool_calls", "reasoning_content", CALLS_AS_TEXT)):
            raise RecordError("content is null or missing, and there is no tool call or reasoning")
        content = ""
    if not isinstance(content, str):
        body = read_parts(draft, loose_json(content))
        draft.messages += (result | rest for result in body.results)
        if body.results and not (body.pieces or body.reasoning or body.calls):
            return
        content = body.content()
        _merge_body(rest, body)
    message = {"role": role, "content": content, **rest}
    if order and list(message) != order:  # Some templates print a whole message as JSON.
        message = {key: message[key] for key in order if key in message} | message
    draft.messages.append(message)


def _merge_body(rest: Record, body: Body) -> None:
    if body.reasoning:
        rest["reasoning_content"] = rest.get("reasoning_content", "") + "".join(body.reasoning)
    if body.calls:
        ids = [call["id"] for call in body.calls if "id" in call]  # LangChain lists a part's call again.
        others = [call for call in rest.get("tool_calls", ()) if call.get("id") not in ids]
        rest["tool_calls"] = body.calls + others


def _standardise(rest: Record) -> None:
    """Moves calls to `tool_calls` and reasoning to `reasoning_content`."""
    if "tool_calls" in rest:
        stored = rest["tool_calls"]
        if isinstance(stored, str) and stored in ("", "null"):
            del rest["tool_calls"]
        else:
            rest["tool_calls"] = read_calls(stored)
    if filled(legacy := rest.pop("function_call", None)) and not rest.get("tool_calls"):
        rest["tool_calls"] = read_calls(legacy)
    as_string(rest.get("reasoning_content", ""), "'reasoning_content'")
    for alias in ("reasoning", "thinking"):
        if isinstance(rest.get(alias), str) and rest.get("reasoning_content", "") in ("", rest[alias]):
            rest["reasoning_content"] = rest.pop(alias)


def _add_calls(draft: Conversation, calls: list[Record], rest: Record) -> None:
    """Responses and ms-swift list each call apart from the assistant turn that makes it."""
    last = draft.messages[-1] if draft.messages else None
    if last is None or last["role"] != "assistant":
        draft.messages.append(last := {"role": "assistant", "content": ""})
    _standardise(rest)
    calls = [*last.get("tool_calls", ()), *calls, *rest.get("tool_calls", ())]
    draft.messages[-1] = last | (rest | last) | {"tool_calls": calls}


def _add_item(draft: Conversation, item: Record) -> None:
    kind = item["type"]
    if kind in CALL_ITEMS:
        _add_calls(draft, read_calls(item), {})
    elif kind in RESULT_ITEMS:
        output = item.get("output")
        content = json_text(output) if isinstance(output, dict) else output
        draft.messages.append(tool_result(draft, content, item.get("call_id")))
    elif kind == "reasoning":
        body = read_parts(draft, first(item, "content", "summary") or "")
        text = "".join(body.reasoning) + as_string(body.content(), "its reasoning")
        if not text or ("encrypted_content" in item and not filled(item.get("content"))):
            note_hidden_reasoning(draft)
        if text:
            _add_message(draft, "assistant", "", {"reasoning_content": text})
    else:
        raise RecordError(f"it has no role, and its type {excerpt(kind)!r} is unknown", "unknown_part")
