"""How each library names the parts of a message. A new dialect is a row of `DIALECTS`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokstat.formats.values import Record, loose_json, without_nulls

ROLES = {
    **{role: role for role in ("system", "developer", "function_call", "tool_call")},
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "ai", "chatgpt"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "tool_response"), "tool"),
}
SPEAKERS = {"system": "system", "human": "user", "gpt": "assistant", "observation": "tool"}
"""ShareGPT's roles."""
MARK_KEYS = frozenset(("role", "from", "type"))
"""The keys that say what a turn or a part is, which each dialect spells in its own way."""
CALL_ITEMS = ("function_call", "custom_tool_call")
RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")


class Dialect(NamedTuple):
    name: str
    """As `--format` takes it."""
    role: str
    content: str
    """The keys that hold these two."""
    roles: Mapping[str, str] = {}
    """Its own names for the roles, which need no finding."""
    metadata: tuple[str, ...] = ()
    """Keys that never reach a model."""
    strict: bool = False
    """Its role key is also used for other things, so it must hold one of `roles`."""
    default_role: str | None = None


OPENAI = Dialect("openai", "role", "content")
_LANGCHAIN = Dialect(
    "langchain",
    "type",
    "content",
    {"system": "system", "human": "user", "ai": "assistant", "tool": "tool", "function": "tool"},
    ("id", "status", "example", "artifact", "response_metadata", "usage_metadata"),
    strict=True,
)
DIALECTS = (
    OPENAI,
    Dialect("gemini", "role", "parts", {"model": "assistant"}, ("finish_reason",), default_role="user"),
    Dialect("openai", "role", "value", SPEAKERS),
    Dialect("sharegpt", "from", "value", SPEAKERS),
    Dialect("sharegpt", "from", "content"),
    _LANGCHAIN,
)


def dialect_of(turn: Record) -> Dialect | None:
    """The first dialect whose two keys the turn has, or else the first whose role key it has."""
    for dialect in DIALECTS:
        if dialect.content in turn and _has_role(turn, dialect):
            return dialect
    for dialect in DIALECTS:
        if dialect.role in turn and not dialect.strict:
            return dialect
    return next((one for one in DIALECTS if one.default_role and one.content in turn), None)


def _has_role(turn: Record, dialect: Dialect) -> bool:
    role = turn.get(dialect.role)
    return (isinstance(role, str) and role in dialect.roles) if dialect.strict else role is not None


def unwrap(turn: Record) -> Record:
    """A LangChain message without the layers that `messages_to_dict` and `dumpd` add. Others as they are."""
    inner = turn.get("data", turn.get("kwargs"))
    message = without_nulls({"type": turn.get("type")} | inner) if isinstance(inner, dict) else dict(turn)
    if "from" in message or not _has_role(message, _LANGCHAIN):
        return turn
    more = loose_json(message.pop("additional_kwargs", None))
    more = more if isinstance(more, dict) else {}
    lists = [loose_json(message.pop(key, None)) or [] for key in ("tool_calls", "invalid_tool_calls")]
    calls = [call for one in lists for call in (one if isinstance(one, list) else [one])]
    lifted = {
        "tool_calls": calls or more.get("tool_calls"),
        "reasoning_content": more.get("reasoning_content"),
        "function_call": more.get("function_call"),
    }
    return message | {key: value for key, value in lifted.items() if value}


def is_turn(value: Any) -> bool:
    """Whether a value is surely a message or a Responses item."""
    if not isinstance(value, dict):
        return False
    role = value.get("role") or value.get("from")
    if isinstance(role, str):
        has_body = "tool_calls" in value or any(dialect.content in value for dialect in DIALECTS)
        return has_body and role.strip().lower() in ROLES
    kind = value.get("type")
    if kind == "reasoning":
        return "summary" in value or "content" in value or "encrypted_content" in value
    return kind in CALL_ITEMS or kind in RESULT_ITEMS or _is_langchain_turn(value)


def _is_langchain_turn(value: Record) -> bool:
    message = unwrap(value)
    marked = message.get("type") in ("human", "ai") or "response_metadata" in message
    return marked and "content" in message and _has_role(message, _LANGCHAIN)


def holds_turns(stored: Any) -> bool:
    value = loose_json(stored)
    return isinstance(value, list) and any(map(is_turn, value))
