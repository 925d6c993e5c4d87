"""The `openai` method: the prompt sizes of OpenAI's chat API, by the rule in its cookbook."""

import json
from collections.abc import Iterator
from typing import Any

from tokstat.conversation import LABEL, Conversation, Message, trains_on
from tokstat.measure.methods import UNKNOWN, Method, Piece, assemble
from tokstat.templates.rendered import TEMPLATE, TRAINABLE, Rendered

_PER_FUNCTION = {"o200k_base": 7, "cl100k_base": 10}
_DEFINITION = LABEL["tool_definitions"]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


class OpenAI(Method):
    apart = True

    def render(self, conversation: Conversation) -> Rendered:
        messages = conversation.messages
        # OpenAI publishes no rule for these.
        unknown = self.tokenizer.encoding not in _PER_FUNCTION or any(
            message["role"] == "tool" or message.get("tool_calls") or message.get("reasoning_content")
            for message in messages
        )
        pieces: list[Piece] = []
        if conversation.tools:
            per_function = _PER_FUNCTION.get(self.tokenizer.encoding or "", 7)
            for tool in conversation.tools:
                own, foreseen = _definition(tool, per_function)
                pieces += own
                unknown = unknown or not foreseen
            pieces.append(("", _DEFINITION, UNKNOWN * 12))
        pieces += [piece for message in messages for piece in self._message(message)]
        return assemble([*pieces, ("", TEMPLATE, UNKNOWN * 3)], unknown)

    def _message(self, message: Message) -> Iterator[Piece]:
        per_message, per_name = (4, -1) if "gpt-3.5-turbo-0301" in self.tokenizer.name else (3, 1)
        name, trained = message.get("name"), TRAINABLE * trains_on(message)
        named = isinstance(name, str)
        yield message["role"], TEMPLATE, UNKNOWN * (per_message + per_name * named)
        if named:
            yield _text(name), TEMPLATE, ()
        if reasoning := message.get("reasoning_content"):
            yield _text(reasoning), LABEL["reasoning"] | trained, ()
        yield from self.content(message)
        for call in message.get("tool_calls") or ():
            function = call["function"] if isinstance(call.get("function"), dict) else {"arguments": call}
            yield _text(function.get("name", "")), LABEL["assistant"] | trained, UNKNOWN * 3
            yield _text(function.get("arguments", "")), LABEL["assistant"] | trained, ()


def _definition(tool: Any, per_function: int) -> tuple[list[Piece], bool]:
    """A tool's pieces, and whether the rule foresees all of it. What it does not is counted as JSON."""
    function = tool.get("function") if isinstance(tool, dict) else None
    if not isinstance(function, dict):
        return [(_text(tool), _DEFINITION, UNKNOWN * per_function)], False
    unforeseen: list[Any] = []

    def word(holder: dict[str, Any], key: str) -> str:
        value = holder.get(key)
        if not isinstance(value, str):
            unforeseen.append(None)
        return "" if value is None else _text(value)

    lines = [(f"{word(function, 'name')}:{word(function, 'description').removesuffix('.')}", per_function)]
    parameters = function.get("parameters") or {}
    properties = (parameters.get("properties") or {}) if isinstance(parameters, dict) else None
    if not isinstance(properties, dict):
        unforeseen.append(parameters)
    elif properties:
        lines.append(("", 3))
        if others := {
            key: value
            for key, value in parameters.items()
            if key in ("$defs", "definitions", "anyOf", "oneOf")
        }:
            unforeseen.append(others)
        for key, schema in properties.items():
            if not isinstance(schema, dict):
                unforeseen.append({key: schema})
                continue
            rest = {name: value for name, value in schema.items() if name not in ("type", "description")}
            items = rest.pop("enum") if isinstance(rest.get("enum"), list) else None
            line = f"{key}:{word(schema, 'type')}:{word(schema, 'description').removesuffix('.')}"
            lines += [(line, 3 if items is None else 0), *((_text(item), 3) for item in items or ())]
            if rest:
                unforeseen.append(rest)
    lines += [(_text(part), 0) for part in unforeseen if part]
    return [(line, _DEFINITION, UNKNOWN * overhead) for line, overhead in lines], not unforeseen
