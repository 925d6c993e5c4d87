"""Reads messages of every dialect into a draft."""

from collections.abc import Sequence
from typing import Any

from tokstat.conversation import Message
from tokstat.errors import RecordError
from tokstat.formats.draft import Draft
from tokstat.formats.parts import Body, is_part, read_parts, tool_result
from tokstat.formats.tools import read_call_turn, read_calls
from tokstat.formats.values import (
    Record,
    as_list,
    as_object,
    as_string,
    cell_text,
    filled,
    first,
    json_text,
    keys_of,
    kind_of,
    loose_json,
    strict_json,
    without_nulls,
)
from tokstat.text import excerpt

PLAIN_ROLES = ("user", "assistant", "system", "tool")

_ROLES = {
    **{role: role for role in ("system", "developer", "function_call", "tool_call")},
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "ai", "chatgpt"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "tool_response"), "tool"),
}
# The names that a dialect gives its roles, by the key that holds its content.
_OWN_ROLES = {"content": (), "value": ("human", "gpt"), "parts": ("model",)}
_TOOL_ROLES = ("function", "observation", "tool_response")
_CALL_ITEMS = ("function_call", "custom_tool_call")
_RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")


def add_turns(draft: Draft, stored: Any, name: str) -> None:
    """Adds a value that has to be a list of messages."""
    turns = strict_json(stored, name)
    if not isinstance(turns, list) and not is_turn(turns):
        raise RecordError(f"{name} is {kind_of(turns)}, not a list of messages")
    if not turns:
        raise RecordError(f"{name} is empty")
    for number, turn in enumerate(as_list(turns), 1):
        if type(turn) is dict and len(turn) == 2 and draft.thinking is None and _is_final(turn):
            draft.messages.append(turn.copy())
            continue
        try:
            _add_turn(draft, without_nulls(as_object(loose_json(turn), "it")))
        except RecordError as error:
            raise RecordError(f"message {number} of {name}: {error}", error.code) from None


def _is_final(turn: Record) -> bool:
    return type(turn.get("content")) is str and turn.get("role") in PLAIN_ROLES


def add_cell(draft: Draft, stored: Any, role: str, name: str) -> None:
    """Adds a column that may hold messages, or else what `role` says."""
    value = loose_json(stored)
    if isinstance(value, str):
        return draft.messages.append({"role": role, "content": value})
    items = as_list(value)
    if items and isinstance(items[0], dict):
        # A string is only taken apart when it surely spells messages: an answer may well be JSON.
        is_text = isinstance(stored, str)
        if all(map(is_turn, items)):
            return add_turns(draft, value, name)
        if isinstance(value, dict) and not is_text and "parts" in value:
            return add_turns(draft, [{"role": role} | without_nulls(value)], name)
        if all(map(is_part, items)) and (not is_text or role == "system" or _typed_list(value)):
            return _add_turn(draft, {"role": role, "content": items})
        if isinstance(value, list) and not is_text:
            are_parts = any(map(is_part, items)) and not any(map(is_turn, items))
            return add_turns(draft, [{"role": role, "content": items}] if are_parts else items, name)
    text = cell_text(stored if isinstance(stored, str) else value, name)
    return draft.messages.append({"role": role, "content": text})


def _typed_list(value: Any) -> bool:
    return isinstance(value, list) and all("type" in part for part in value)


def is_turn(value: Any) -> bool:
    """Whether a value is surely a message or a Responses item."""
    if not isinstance(value, dict):
        return False
    role = first(value, "role", "from")
    if isinstance(role, str):
        return role.strip().lower() in _ROLES and any(key in value for key in (*_OWN_ROLES, "tool_calls"))
    kind = value.get("type")
    if kind == "reasoning":
        return "summary" in value or "content" in value or "encrypted_content" in value
    return kind in _CALL_ITEMS or kind in _RESULT_ITEMS


def _add_turn(draft: Draft, turn: Record) -> None:
    """`turn` is the caller's own copy: what is left in it once it is read are its other keys."""
    key, order = "content", list(turn)
    if "role" not in turn and "from" in turn:
        draft.saw("sharegpt")
        turn["role"] = turn.pop("from")
        key = "content" if "content" in turn and "value" not in turn else "value"
    elif "content" not in turn and "parts" in turn:
        draft.saw("gemini")
        turn.setdefault("role", "user")  # Gemini's own default.
        key = "parts"
    elif "content" not in turn and "value" in turn:
        key = "value"
    elif turn.get("type") == "message":
        for envelope in ("type", "id", "status"):
            turn.pop(envelope, None)
    elif "role" not in turn and isinstance(turn.get("type"), str):
        draft.saw("responses")
        return _add_item(draft, turn)
    if not filled(turn.get("role")):
        raise RecordError(f"it has no role; it has {keys_of(turn)}")

    role = _role(draft, as_string(turn.pop("role"), "its role"), key)
    content = turn.pop(key, None)
    if turn.pop("content", content) not in (content, ""):
        raise RecordError("it has both a 'value' and a different 'content'")
    if role not in ("function_call", "tool_call"):
        return _add_message(draft, role, content, turn, order if key == "content" else ())
    text, calls = read_call_turn(content)
    if role == "tool_call" and not text:
        return _add_calls(draft, calls, turn)
    return _add_message(draft, "assistant", text, turn | {"tool_calls": calls})


def _role(draft: Draft, stored: str, content_key: str) -> str:
    role = _ROLES.get(stored.strip().lower(), stored)
    if stored in ("tool_call", "tool_response"):
        draft.saw("ms-swift")
    if role != stored and stored not in _TOOL_ROLES and stored not in _OWN_ROLES[content_key]:
        draft.note("normalised_role", f"role {excerpt(stored)!r} was read as {role!r}")
    return role


def _add_message(draft: Draft, role: str, content: Any, rest: Record, order: Sequence[str] = ()) -> None:
    if rest:
        _standardise(rest)
    if content is None:
        if not rest.get("tool_calls") and not rest.get("reasoning_content"):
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
    if role == "assistant" and draft.thinking is not None and draft.thinking is _last(draft):
        thought = draft.messages.pop()["reasoning_content"]
        message["reasoning_content"] = thought + message.get("reasoning_content", "")
    draft.messages.append(message)


def _merge_body(rest: Record, body: Body) -> None:
    if body.reasoning:
        rest["reasoning_content"] = rest.get("reasoning_content", "") + "".join(body.reasoning)
    if body.calls:
        rest["tool_calls"] = body.calls + rest.get("tool_calls", [])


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


def _last(draft: Draft) -> Message | None:
    return draft.messages[-1] if draft.messages else None


def _add_calls(draft: Draft, calls: list[Record], rest: Record) -> None:
    """Responses and ms-swift list each call apart from the assistant turn that makes it."""
    last = _last(draft)
    if last is None or last["role"] != "assistant":
        draft.messages.append(last := {"role": "assistant", "content": ""})
    _standardise(rest)
    calls = [*last.get("tool_calls", ()), *calls, *rest.get("tool_calls", ())]
    draft.messages[-1] = last | (rest | last) | {"tool_calls": calls}


def _add_item(draft: Draft, item: Record) -> None:
    kind = item["type"]
    if kind in _CALL_ITEMS:
        _add_calls(draft, read_calls(item), {})
    elif kind in _RESULT_ITEMS:
        output = item.get("output")
        content = json_text(output) if isinstance(output, dict) else output
        draft.messages.append(tool_result(draft, content, item.get("call_id")))
    elif kind == "reasoning":
        body = read_parts(draft, first(item, "content", "summary") or "")
        text = "".join(body.reasoning) + as_string(body.content(), "its reasoning")
        if not text or ("encrypted_content" in item and not filled(item.get("content"))):
            draft.hidden_reasoning()
        if text:
            _add_message(draft, "assistant", "", {"reasoning_content": text})
            draft.thinking = _last(draft)
    else:
        raise RecordError(f"it has no role, and its type {excerpt(kind)!r} is unknown", "unknown_part")
