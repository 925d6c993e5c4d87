"""Finds columns that hold much of a record's text and were not counted."""

import re
from collections.abc import Iterable
from typing import Any

from tokstat.conversation import Conversation
from tokstat.formats.dialects import holds_turns
from tokstat.formats.draft import note
from tokstat.formats.values import Record, lookup, loose_json
from tokstat.samples import Document, Sample, Side, messages_of
from tokstat.text import excerpt

Spare = tuple[tuple[str, int], ...]
"""The columns that a shape may leave unread, each with the characters of prose from which it matters."""

_ANSWER = re.compile(r"response|completion|answer|output|solution|reply|generation|target|chosen|rejected")
_REASONING = re.compile(r"reasoning|thinking|thought|rationale|(^|_)cot($|_)")
_CONTEXT = re.compile(
    r"context|passage|document|article|system|instruction|prompt|question|query|input|history|conversation"
    r"|messages|choices|options|tools|^(pos|neg)($|_|itive|ative)"
)
_METADATA = re.compile(
    r"(^|[\W_])(u?u?ids?|keys?|hash|sources?|origin|dataset|subset|split|urls?|paths?|file(name)?s?|names?"
    r"|titles?|authors?|licen[cs]es?|models?|lang(uage)?|categor(y|ies)|topics?|domains?|tags?|types?"
    r"|labels?|scores?|ratings?|date|time(stamp)?|at|version|status|meta(data)?)$"
)
_MIN_NAMED, _MIN_UNKNOWN, _MIN_METADATA = 8, 30, 200
_MIN_SHARE = {_MIN_NAMED: 0.1, _MIN_UNKNOWN: 0.2, _MIN_METADATA: 0.2}
# Words with spaces between, or a script that is written without them.
_PROSE = re.compile(r"\S\s+\S|[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]")
_TEMPLATE_LENGTH = 400
"""About the most that a prompt template adds to a turn."""
_LOGS = ("batch", "opentelemetry", "trajectory", "atif", "claude-code")
_FOR_THE_REWARD = ("extra_info", "reward_model")
"""verl's columns beside a prompt, which the model is not meant to see."""
_MAX_COMPARED = 32
_MAX_DEPTH = 12
_NUMBERS = frozenset((int, float, bool))
_SCALARS = _NUMBERS | {type(None)}

Leaf = tuple[str, tuple[Any, ...]]
"""A string, and the keys and indexes that lead to it."""


def spare_columns(names: Iterable[str]) -> Spare:
    return tuple((name, _min_length(name)) for name in names if not name.startswith("__"))


def _min_length(name: str) -> int:
    if _METADATA.search(name):
        return _MIN_METADATA
    is_named = _ANSWER.search(name) or _REASONING.search(name) or _CONTEXT.search(name)
    return _MIN_NAMED if is_named else _MIN_UNKNOWN


def check_unread(sample: Sample, record: Record, spare: Spare, prefix: str = "") -> None:
    """`prefix` is the path to `record`, if that is inside another. The cheapest tests come first."""
    counted: list[str] | None = None
    for key, minimum in spare:
        value = record[key]
        kind = type(value)
        if kind in _SCALARS or (kind is str and len(value) < minimum):
            continue
        if key in _FOR_THE_REWARD and sample.sides[0].shape == "prompt-only":
            continue
        if kind is not dict and kind is not list:
            value = loose_json(value)
        if (size := _text_length(value, 0)) < minimum:
            continue
        if counted is None:
            counted = _counted_texts(sample)
        share = _MIN_SHARE[minimum]
        enough = max(minimum, sum(map(len, counted)) * share / (1 - share))
        if size < enough or (type(value) is str and value in counted):
            continue
        leaves: list[Leaf] = []
        _find_prose(value, (), leaves)
        if new := _not_counted(leaves, enough, sample.sides[0], counted):
            fields = _fields_for(sample, key, value, new, prefix)
            flags = tuple(word for name, path in fields.items() for word in ("--field", f"{name}={path}"))
            message = f"{excerpt(prefix + key)!r} was not counted; {' '.join(flags)} counts it"
            note(sample.sides[0], "unread_column", message, flags)


def _text_length(value: Any, depth: int) -> int:
    if type(value) is dict:
        items: Iterable[Any] = value.values()
    elif type(value) is list and value and type(value[0]) not in _NUMBERS:
        items = value
    else:
        return len(value) if isinstance(value, str) else 0
    length = 0
    for item in items:
        if type(item) is str:
            length += len(item)
        elif type(item) not in _SCALARS and depth < _MAX_DEPTH:
            length += _text_length(item, depth + 1)
    return length


def _find_prose(value: Any, path: tuple[Any, ...], found: list[Leaf]) -> None:
    if isinstance(value, str):
        if _PROSE.search(value, 0, 200):
            found.append((value, path))
    elif len(path) < _MAX_DEPTH:
        if isinstance(value, dict):
            for key, item in value.items():
                _find_prose(item, (*path, key), found)
        elif isinstance(value, list) and value and not isinstance(value[0], (int, float)):
            for index, item in enumerate(value):
                _find_prose(item, (*path, index), found)


def _counted_texts(sample: Sample) -> list[str]:
    """The texts of all the record's sequences. What the sides of a pair share is listed once."""
    texts: list[str] = []
    nested: list[Leaf] = []
    for at, side in enumerate(sample.sides):
        if isinstance(side, Document):
            texts.append(side.text)
        elif isinstance(side, Conversation):
            for message in side.messages[side.completion_start :] if at else side.messages:
                if len(message) == 2 and type(content := message["content"]) is str:
                    texts.append(content)
                else:
                    _find_prose(message, (), nested)
            if side.tools and not at:
                _find_prose(side.tools, (), nested)
    return texts + [text for text, _ in nested] if nested else texts


def _not_counted(leaves: list[Leaf], enough: float, side: Side, counted: list[str]) -> list[Leaf]:
    """The longest leaves that repeat nothing counted, or none if the column has not `enough` of such text."""
    longest = sorted(leaves, key=lambda leaf: -len(leaf[0]))[:_MAX_COMPARED]
    new = [leaf for leaf in longest if leaf[0] not in counted and not _wraps(leaf[0], side)]
    if new:
        whole = "\n".join(counted)
        new = [leaf for leaf in new if leaf[0].strip() not in whole]
    # The leaves that were not compared are taken to be like those that were.
    return new if new and _length(new) * _length(leaves) >= enough * _length(longest) else []


def _length(leaves: list[Leaf]) -> int:
    return sum(len(text) for text, _ in leaves)


def _wraps(text: str, side: Side) -> bool:
    """Whether `text` is the turns once more, inside a prompt template."""
    turns = [
        message["content"].strip()
        for message in messages_of(side)[:_MAX_COMPARED]
        if message["role"] in ("user", "assistant") and isinstance(message["content"], str)
    ]
    turns = [turn for turn in turns or [side.text.strip() if isinstance(side, Document) else ""] if turn]
    if not turns or not all(turn[:60].partition("\n")[0] in text for turn in turns):
        return False
    return len(turns) > 1 or len(text) < 2 * len(turns[0]) + _TEMPLATE_LENGTH


def _fields_for(sample: Sample, key: str, stored: Any, leaves: list[Leaf], prefix: str) -> dict[str, str]:
    """The `--field`s that would count the column."""
    value, side = loose_json(stored), sample.sides[0]
    if holds_turns(value):
        return {"response" if _ANSWER.search(key) and not prefix else "messages": prefix + key}
    if holds_turns(lookup(value, "messages")):
        return {"messages": f"{prefix}{key}.messages"}
    if isinstance(value, list) and all(_is_tool(item) for item in value) and not prefix:
        return {"tools": key}
    path = key
    if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        inner = next((at for _, at in leaves if at and _ANSWER.search(str(at[-1]))), leaves[0][1])
        path = ".".join(map(str, (key, *inner)))
    if side.shape == "text" and not prefix:
        return (
            {"prompt": path, "response": "text"}
            if _CONTEXT.search(key)
            else {"prompt": "text", "response": path}
        )
    if prefix or not isinstance(side, Conversation):
        return {"text": prefix + path}
    is_answered = side.messages[-1]["role"] == "assistant"
    if _REASONING.search(key) and is_answered:
        return {"reasoning": path}
    is_answer = _ANSWER.search(key) or not (is_answered or _CONTEXT.search(key))
    if is_answer and side.shape not in _LOGS:
        return {"response": path}
    return {"text" if side.shape == "batch" else "system": path}


def _is_tool(item: Any) -> bool:
    return isinstance(item, dict) and ("function" in item or ("name" in item and "description" in item))
