"""Giving each string of a conversation its code, before the template runs."""

import json
from collections.abc import Iterator
from typing import Any

import orjson

from tokstat.conversation import CALLS_AS_TEXT, TOOLS_AS_TEXT, Message, ThinkTags
from tokstat.render.base import tag_finder
from tokstat.render.jinja.origins import DEFINITION, CodeRun, Copy, Origins
from tokstat.segments import (
    BODY,
    EMPTY,
    ITEM_SHIFT,
    LABEL,
    LABEL_BITS,
    MESSAGE_SHIFT,
    REPLY,
    ROLE_LABEL,
    content_code,
)

_SHORT = 16
"""A string up to this long may be the same object as a role or as a constant of the template."""
_NEXT_MESSAGE, _NEXT_ITEM = 1 << MESSAGE_SHIFT, 1 << ITEM_SHIFT
_ROLE_CODES = {role: content_code(-1, role) for role in ROLE_LABEL}
_OTHER_ROLE, _ASSISTANT = BODY | LABEL["text"], _ROLE_CODES["assistant"]
_REASONING = LABEL["reasoning"]
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_CALLS_AND_TOOLS_AS_TEXT = ((CALLS_AS_TEXT, LABEL["assistant"]), (TOOLS_AS_TEXT, DEFINITION))
_JSON_ONLY = (
    orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_SUBCLASS
)


class Marker:
    def __init__(self, origins: Origins, tags: ThinkTags, copies_reasoning: bool) -> None:
        self._copies_reasoning = copies_reasoning
        self._origins, self._tags, self._has_tags = origins, tags, tag_finder(tags)
        self._codes: list[int] = []
        self._nested: list[Any] = []

    def mark(self, messages: list[Message], tools: list[Any] | None) -> tuple[list[Message], list[int], bool]:
        """The messages as the template gets them, the codes in order, and whether all is surely plain JSON.

        Each message has at least one code. One that needs a string of its own is copied, never changed.
        """
        origins, has_tags = self._origins, self._has_tags
        origins.reset()
        known, marked, position = origins.codes, messages, 0
        codes = self._codes = []
        for message in messages:
            position += _NEXT_MESSAGE
            content, kind = message.get("content"), _ROLE_CODES.get(message["role"], _OTHER_ROLE)
            if (
                len(message) == 2
                and type(content) is str
                and len(content) > _SHORT
                and id(content) not in known
                and not (kind == _ASSISTANT and has_tags(content))
            ):
                known[id(content)] = code = position + kind
                codes.append(code)
            else:
                if marked is messages:
                    marked = messages.copy()
                marked[(position >> MESSAGE_SHIFT) - 1] = self._message(message, content, position + kind)
        if tools:
            self._tools(tools)
        return marked, codes, not self._nested or self._nested_is_json()

    def _nested_is_json(self) -> bool:
        nested, self._nested = self._nested, []
        try:
            orjson.dumps(nested, option=_JSON_ONLY)
        except TypeError:
            return False
        return True

    def _text(self, text: str, code: int) -> str:
        known = self._origins.codes
        if len(text) <= _SHORT or id(text) in known or type(text) is not str:
            text = Copy(text)
            if not text:
                code |= EMPTY
        known[id(text)] = code
        self._codes.append(code)
        return text

    def _message(self, given: Message, content: Any, code: int) -> Message:
        message = given.copy()
        for value in given.values():
            if type(value) is not str:
                self._nested.append(value)
        for key in _REASONING_KEYS:
            if given.get(key) is not None:
                message = self._with_reasoning(message, given[key], code & ~LABEL_BITS | _REASONING)
                break
        if isinstance(content, str):
            message["content"] = self._content(message, content, code)
        else:
            self._codes.append(code | EMPTY)
            if type(content) is list:
                message["content"] = [self._part(message, part, code) for part in content]
        for key, label in _CALLS_AND_TOOLS_AS_TEXT:
            if key in given and isinstance(text := given[key], str):
                message[key] = self._text(text, code & ~LABEL_BITS | label)
        if type(calls := given.get("tool_calls")) is list:
            message["tool_calls"] = marked = []
            for call in calls:
                marked.append(self._call(call, code := code + _NEXT_ITEM))
        return message

    def _with_reasoning(self, message: Message, stored: Any, code: int) -> Message:
        """Templates read reasoning under several names, and newer transformers fills in two of them."""
        text = self._text(stored, code) if isinstance(stored, str) else stored
        for key in _REASONING_KEYS:
            if isinstance(other := message.get(key), str):
                message[key] = text if other == text else self._text(other, code)
        return {"thinking": text, **message, "reasoning_content": text} if self._copies_reasoning else message

    def _content(self, message: Message, text: str, code: int) -> str:
        if not (text and code & REPLY and self._has_tags(text)):
            return self._text(text, code)
        runs: list[CodeRun] = []
        at = 0
        self._codes.append(code | EMPTY)
        for start, end, thinking in self._tags.split(message, text):
            # The tags are the template's, and so is white space that only pads them.
            if start < end and not (end - start < 64 and text[start:end].isspace()):
                self._codes.append(own := code & ~LABEL_BITS | _REASONING if thinking else code)
                runs += [(start - at, 0), (end - start, own)] if start > at else [(end - start, own)]
                at = end
        # An empty last run keeps a reply that is only tags in its turn.
        return self._origins.mark_runs(text, [*runs, (len(text) - at, 0), (0, code | EMPTY)])

    def _part(self, message: Message, part: Any, code: int) -> Any:
        if has_text(part):
            return part | {"text": self._content(message, part["text"], code)}
        return part

    def _call(self, call: Any, code: int) -> Any:
        function = call.get("function", call) if type(call) is dict else None
        if type(function) is not dict:
            return call
        own = function.copy()
        if isinstance(name := own.get("name"), str):
            own["name"] = self._text(name, code)
        if isinstance(arguments := own.get("arguments"), str):
            own["arguments"] = self._text(arguments, code)
        elif type(arguments) is dict:
            own["arguments"] = arguments = arguments.copy()  # Several calls may share one object.
            self._origins.objects[id(arguments)] = code
        return own if function is call else call | {"function": own}

    def _tools(self, tools: list[Any]) -> None:
        objects = self._origins.objects
        self._nested.append(tools)
        for at, tool in enumerate(tools, 1):
            if type(tool) is dict:
                objects[id(tool)] = code = DEFINITION | at << ITEM_SHIFT
                if type(function := tool.get("function")) is dict:
                    objects[id(function)] = code


def has_text(part: Any) -> bool:
    return type(part) is dict and isinstance(part.get("text"), str)


def spellings(origins: Origins, value: Any) -> Iterator[tuple[list[Any], int]]:
    """How the marked strings and objects inside `value` may appear in a text that was not followed."""
    for item, code in origins.sources(value):
        as_json = json.dumps(item, ensure_ascii=False, default=str)
        if not isinstance(item, str):
            yield [as_json, str(item)], code
        elif item.strip():
            yield [item, item.strip(), as_json[1:-1]], code
