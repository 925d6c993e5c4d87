"""The forms in which a template takes content, media and tool arguments, learnt by trying them."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from tokstat.conversation import Message, Modality
from tokstat.templates.engines import Render

_ASK, _ANSWER, _VALUE = "probe-question", "probe-answer", "probe-value"
_TOOL = {
    "type": "function",
    "function": {
        "name": "probe",
        "description": "A probe.",
        "parameters": {
            "type": "object",
            "properties": {"key": {"type": "string", "description": "A key."}},
            "required": ["key"],
        },
    },
}


class Placeholders(NamedTuple):
    """How the processor wants media to appear in the text."""

    text: Callable[[Modality], str]
    pattern: re.Pattern[str] | None


def _parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]


class Forms:
    def __init__(self, render: Render, placeholders: Placeholders) -> None:
        self._render, self._placeholders = render, placeholders
        self._media: dict[str, bool] = {}
        self.wants_parts = not self._shows(str) and self._shows(_parts)

    def _shows(self, form: Callable[[str], Any]) -> bool:
        turns = [{"role": "user", "content": form(_ASK)}, {"role": "assistant", "content": form(_ANSWER)}]
        text = self._render(turns, None) or ""
        return _ASK in text and _ANSWER in text and "'type'" not in text

    def content(self, text: str) -> Any:
        return _parts(text) if self.wants_parts else text

    def _takes(self, kind: str) -> bool:
        """Whether the template itself turns such a part into the processor's placeholder."""
        if kind not in self._media:
            text = self._render([{"role": "user", "content": [{"type": kind}, *_parts(_ASK)]}], None) or ""
            pattern = self._placeholders.pattern
            self._media[kind] = bool(
                _ASK in text and "'type'" not in text and pattern and pattern.search(text)
            )
        return self._media[kind]

    @cached_property
    def _arguments(self) -> type | None:
        """`str` or `dict` if the template takes tool arguments in that form only."""

        def shows(arguments: Any) -> bool:
            call = {
                "id": "probe0001",
                "type": "function",
                "function": {"name": "probe", "arguments": arguments},
            }
            turns: list[Message] = [
                {"role": "user", "content": self.content(_ASK)},
                {"role": "assistant", "content": self.content(""), "tool_calls": [call]},
            ]
            return _VALUE in (self._render(turns, [_TOOL]) or "")

        as_text, as_object = shows(json.dumps({"key": _VALUE})), shows({"key": _VALUE})
        return None if as_text == as_object else str if as_text else dict

    def adapt(self, message: Message) -> Message:
        content = message["content"]
        if not isinstance(content, str):
            message = {**message, "content": self._adapt_parts(content)}
        elif self.wants_parts:
            message = {**message, "content": _parts(content)}
        if message.get("tool_calls") and self._arguments:
            message = {**message, "tool_calls": [self._adapt_call(call) for call in message["tool_calls"]]}
        return message

    def _adapt_parts(self, parts: list[dict[str, Any]]) -> Any:
        if not any(part["type"] != "text" and self._takes(part["type"]) for part in parts):
            return self.content("".join(map(self._spell, parts)))
        return [
            part if part["type"] == "text" or self._takes(part["type"]) else _parts(self._spell(part))[0]
            for part in parts
        ]

    def _spell(self, part: dict[str, Any]) -> str:
        return str(part["text"]) if part["type"] == "text" else self._placeholders.text(part["type"])

    def _adapt_call(self, call: dict[str, Any]) -> dict[str, Any]:
        function = call.get("function")
        if not isinstance(function, dict) or "arguments" not in function:
            return call
        arguments = function["arguments"]
        if self._arguments is str and not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False, default=str)
        elif self._arguments is dict and isinstance(arguments, str):
            try:
                arguments = json.loads(arguments or "{}")
            except (ValueError, RecursionError):
                return call  # The template meets the broken string, as it would in training.
        return {**call, "function": {**function, "arguments": arguments}}
