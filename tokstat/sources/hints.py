"""Just enough about record shapes to tell a record from a list of records, and a header from a title."""

from typing import Any

from tokstat.sources.model import Damage

_LIST_KEYS = {
    "messages", "conversations", "conversation", "contents", "input", "output", "prompt", "completion",
    "chosen", "rejected", "chosen_messages", "rejected_messages", "preferred_output", "non_preferred_output",
    "input_ids", "history", "tools", "functions", "system", "images", "videos", "audios",
}  # fmt: skip
_MAIN_KEYS = {
    "messages", "conversations", "conversation", "contents", "body", "text", "instruction", "output",
    "prompt", "completion", "question", "answer", "query", "response", "problem", "solution", "chosen",
    "rejected", "chosen_messages", "rejected_messages", "preferred_output", "input_ids", "anchor",
    "sentence1", "sentence2", "modelinput", "gen_ai.input.messages",
}  # fmt: skip
RECORD_KEYS = _MAIN_KEYS | _LIST_KEYS | {
    "instructions", "rejected_response", "label", "labels", "positive", "negative", "trajectory",
}  # fmt: skip
_EVENT_KEYS = {"summary": "leafUuid", "file-history-snapshot": "messageId", "queue-operation": "sessionId"}
"""Events that can come before a session's first message, and a key that each has."""
WRAPPER_KEYS = {"data", "dataset", "records", "rows", "items", "examples", "instances", "samples", "train"}


def _keys(value: Any) -> set[str]:
    return {key.lower() for key in value} if isinstance(value, dict) else set()


def is_message(value: Any) -> bool:
    keys = _keys(value)
    return ("role" in keys or {"from", "value"} <= keys) and not keys & (_MAIN_KEYS - {"text"})


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and is_message(value[0])


def is_record(value: Any, fields: tuple[str, ...]) -> bool:
    if isinstance(value, dict):
        return not is_message(value) and bool(_keys(value) & {*_MAIN_KEYS, "input", *map(str.lower, fields)})
    return is_conversation(value)


def holds_records(value: Any, fields: tuple[str, ...]) -> bool:
    return (
        isinstance(value, list)
        and not is_conversation(value)
        and any(is_record(item, fields) for item in value[:10])
    )


def is_trajectory(value: dict[str, Any]) -> bool:
    """Whether an object is one run of an agent, whose list of steps is not a list of records."""
    is_atif = str(value.get("schema_version")).startswith("ATIF") or {"agent", "steps"} <= value.keys()
    is_swe_agent = "trajectory" in value and ("environment" in value or is_conversation(value.get("history")))
    return is_atif or is_swe_agent or is_session(value.get("events"))


def is_session(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_event, value[:50]))


def is_event(value: Any) -> bool:
    """Whether this is a line of a Claude Code session log."""
    if not isinstance(value, dict):
        return False
    if "parentUuid" in value:  # It comes first, so it shows in a line whose end is not yet read.
        return "sessionId" in value or "isSidechain" in value
    return _EVENT_KEYS.get(str(value.get("type"))) in value


def wrapper_key(value: dict[str, Any], fields: tuple[str, ...]) -> str | None:
    """The key under which an object holds records, or None if it is a record itself."""
    if is_trajectory(value):
        return None
    lists = {
        key: items
        for key, items in value.items()
        if isinstance(items, list) and not is_conversation(items)
        if (isinstance(items[0], dict | list) if items else key in WRAPPER_KEYS)
    }
    nested = {key for items in lists.values() if items and isinstance(items[0], dict) for key in items[0]}
    if any(field in value and field not in nested for field in fields):
        return None
    sure = [key for key, items in lists.items() if is_record_list(key, items, fields)]
    if any(key.lower() in _MAIN_KEYS for key in value.keys() - sure):
        named = [key for key in sure if key in WRAPPER_KEYS]
        if named:
            raise Damage(
                f"the file could be one record, or a wrapper with records under {named[0]!r}",
                f"Pass --records-key {named[0]}, or name the record's own keys with --field.",
            )
        return None
    possible = [key for key in lists if key.lower() not in _LIST_KEYS]
    keys = sure or [key for key in possible if key in WRAPPER_KEYS] or possible
    if len(keys) > 1:
        raise ambiguous(keys)
    return keys[0] if keys else None


def is_record_list(key: str, value: Any, fields: tuple[str, ...]) -> bool:
    """Whether a member of an object is plainly a list of records."""
    if not holds_records(value, fields):
        return False
    if key.lower() not in _LIST_KEYS:
        return True
    # Content parts and tools have keys such as `text` too, so under a record's own key more is needed.
    first = value[0]
    return is_conversation(first) or (isinstance(first, dict) and any(map(is_conversation, first.values())))


def ambiguous(keys: list[str], line: int = 0) -> Damage:
    names = ", ".join(repr(key[:60]) for key in keys[:8])
    return Damage(f"several keys could hold the records ({names})", "Choose one with --records-key.", line)
