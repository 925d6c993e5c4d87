"""Finds what a stored record says beyond its conversation, whichever reader made that.

A column is left out only if it is seen to be bookkeeping, or to be wholly in the conversation.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from tokstat.conversation import Conversation, Message
from tokstat.formats import layout
from tokstat.formats.calls import REQUEST_KEYS
from tokstat.formats.dialects import MARK_KEYS
from tokstat.formats.values import filled, fold_key, loose_json
from tokstat.samples import Document, Pair, Passages, Sample, TokenIds, messages_of
from tokstat.suffixes import MEDIA_SUFFIXES

_BOOKKEEPING = re.compile(
    r"((sample|example|instance|record|row|entry|data|unique|original|source|file|doc|document|text|page"
    r"|article|paper|post|comment|tweet|review|question|problem|prompt|pair|conversation|conv|chat|dialog"
    r"|dialogue|session|thread|message|request|custom|trace)_?|_|q)?(id|uid|uuid|guid)"
    r"|((sample|example|row)_)?(idx|index|hash)"
    r"|(original_|data_?)?(source|src)(_(name|file|url|dataset))?|origin|dataset(_name)?|subset|split|dump"
    r"|url|file_?(name|path)|licen[cs]e|(created|updated)_at"
    r"|__key__|__url__|__index_level_\d+__|unnamed:_\d+|"
)
"""A record's own id, and where it came from. Any other id may be that of a label."""
_TARGET = re.compile(r"(target|tgt|trg|translation|reference|hypothesis|mt)(s|_\w+)?", re.IGNORECASE)
_IDENTIFIER = re.compile(r"[a-z]+|(?=.*[\d_/.-])[!-~]*[\w/]", re.ASCII)
"""As in `wiki`, `GSM8K`, `open-orca` or a URL."""
_WRAPPERS = ("meta", "metadata", "extra_info", *REQUEST_KEYS)
"""Their keys are judged as columns are."""
_REPLIES = (*layout.RESPONSE_KEYS, *layout.CHOSEN_KEYS)
_TEXTS = (
    *(*layout.TURN_KEYS, *layout.PROMPT_KEYS, *layout.REJECTED_KEYS, *layout.SYSTEM_KEYS),
    *(*layout.REASONING_KEYS, *layout.MEDIA_KEYS, "instructions", "history", "text"),
)

StoredCells = Mapping[Any, Any]
ColumnTest = Callable[[Any, Sample, StoredCells], bool]
"""Whether a column's value adds nothing to the conversation."""


def leftovers(stored: Any, sample: Sample) -> dict[str, Any]:
    """The columns that could matter for training, and that the conversation may not hold."""
    if type(stored) is not dict and not isinstance(stored, Mapping):
        stored = {} if stored is sample else {"messages": stored}
    left: dict[str, Any] = {}
    if type(sample) is Conversation:
        messages, rejected = sample.messages, None
    elif type(sample) is Pair:
        messages, rejected = messages_of(sample.chosen), messages_of(sample.rejected)
    else:
        messages, rejected = messages_of(sample.sides[0]), None
    for key, value in stored.items():
        if value is messages or value is None or (type(value) is str and not value):
            continue
        if type(value) is list and key in _MAY_HOLD_TURNS and _are_its_turns(value, messages, rejected):
            continue
        name, adds_nothing = _column(key)
        if adds_nothing(value, sample, stored) or not filled(value):
            continue
        if name in _WRAPPERS and isinstance(inner := loose_json(value), dict):
            value = leftovers(inner, sample)
            if not value:
                continue
        left[f"{name} {key}" if name in left else name] = value
    return left


@lru_cache(maxsize=4096)
def _column(key: Any) -> tuple[str, ColumnTest]:
    name = fold_key(re.sub(r"(?<=[a-z])I[dD]$", "_id", str(key)))
    return name, _TESTS.get(name, _is_bookkeeping if _BOOKKEEPING.fullmatch(name) else lambda *_: False)


def _is_bookkeeping(value: Any, sample: Sample, stored: StoredCells) -> bool:
    """The `url` of a picture is a media file."""
    if isinstance(value, dict):
        return value.keys() == {"$oid"}  # MongoDB's id.
    if type(value) is not str:
        return not isinstance(value, (list, bytes))
    return not value.partition("?")[0].lower().endswith(MEDIA_SUFFIXES)


def _is_provenance(value: Any, sample: Sample, stored: StoredCells) -> bool:
    """A `source` is an input beside a target, and may be one beside a column that holds the prompt."""
    if any(_TARGET.fullmatch(str(key)) for key in stored) or not _is_bookkeeping(value, sample, stored):
        return False
    is_identifier = type(value) is not str or bool(_IDENTIFIER.fullmatch(value))
    return is_identifier or not any(_is_instruction(one, sample, stored) for one in stored.values())


def _is_held(value: Any, sample: Sample, stored: StoredCells) -> bool:
    if (type(sample) is Document and value is sample.text) or _is_instruction(value, sample, stored):
        return True
    texts, kept_keys = set[Any](), set(MARK_KEYS)
    for side in sample.sides:
        if isinstance(side, Document):
            texts.add(side.text)
        texts.update(item.source for item in side.media)
        for message in messages_of(side):
            if type(content := message["content"]) is str:
                texts.add(content)
            else:
                texts.update(part.get("text") for part in content)
                texts.add("".join(part.get("text", f"<{part.get('type')}>") for part in content))
            if len(message) > 2:
                kept_keys.update(message.keys() - {"content"})
                texts.add(str(message.get("reasoning_content", "")))
    return not isinstance(sample, Passages) and _consists_of(value, texts, kept_keys)


def _are_its_turns(value: list[Any], messages: list[Message], rejected: list[Message] | None) -> bool:
    """The quick way for plain turns, which begin or end a side."""
    if rejected is not None:
        size = len(value)
        side = rejected if value and rejected and value[-1] is rejected[-1] else messages
        return value == side[-size:] or value == side[:size]
    try:
        for turn, message in zip(value, messages, strict=True):
            if len(turn) != 2 or turn["value"] is not message["content"]:
                return False
    except (KeyError, TypeError, ValueError, IndexError):
        return False
    return True


def _consists_of(value: Any, texts: set[Any], kept_keys: set[str]) -> bool:
    """`kept_keys` are those that the reader passes on to its messages."""
    if isinstance(value, str | bytes) and (not value or value in texts):
        return True
    value = loose_json(value)
    if isinstance(value, list):
        return all(_consists_of(item, texts, kept_keys) for item in value)
    if not isinstance(value, dict):
        return value is None
    if value.get("from") == "function_call" and len(value) == 2:
        return "tool_calls" in kept_keys
    return all(key in kept_keys or _consists_of(item, texts, kept_keys) for key, item in value.items())


def _is_reply(value: Any, sample: Sample, stored: StoredCells) -> bool:
    """An answer that only equals an earlier turn, such as a worked example's, is a label."""
    messages = messages_of(side := sample.sides[0])
    if side.shape == "prompt-only":
        return False
    if not messages or isinstance(value, (list, dict)):
        return _is_held(value, sample, stored)
    last = messages[-1]
    return bool(last["role"] == "assistant" and last["content"] == str(value))


def _is_instruction(value: Any, sample: Sample, stored: StoredCells) -> bool:
    """Whether it is the last request, or one of Alpaca's two columns that make it."""
    if type(value) is not str:
        return False
    for message in messages_of(sample.sides[0])[-2:]:
        if message["role"] != "user" or type(said := message["content"]) is not str:
            continue
        if said == value:
            return True
        if said.startswith(f"{value}\n") and said[len(value) + 1 :] in _texts_of(stored):
            return True
        if said.endswith(f"\n{value}") and said[: -len(value) - 1] in _texts_of(stored):
            return True
    return False


def _texts_of(stored: StoredCells) -> list[str]:
    return [value for value in stored.values() if type(value) is str]


def _are_its_tools(value: Any, sample: Sample, stored: StoredCells) -> bool:
    if not (isinstance(side := sample.sides[0], Conversation) and side.tools):
        return isinstance(value, str) and value == "[]"
    return sum(filled(stored.get(key)) for key in layout.TOOL_KEYS) <= 1


_TESTS: dict[str, ColumnTest] = {
    **dict.fromkeys(_TEXTS, _is_held),
    **dict.fromkeys(_REPLIES, _is_reply),
    **dict.fromkeys(layout.TOOL_KEYS, _are_its_tools),
    **dict.fromkeys(("instruction", "context"), _is_instruction),
    **dict.fromkeys(("source", "src"), _is_provenance),
    "input_ids": lambda value, sample, stored: isinstance(sample, TokenIds) and value is sample.ids,
    "labels": lambda value, sample, stored: isinstance(sample, TokenIds) and value is sample.labels,
    "fit_origin": lambda *_: True,
}
_MAY_HOLD_TURNS = frozenset(name for name, test in _TESTS.items() if test in (_is_held, _is_reply))
