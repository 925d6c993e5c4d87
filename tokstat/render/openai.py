"""The `openai` method: the prompt sizes of OpenAI's chat API, by the rule in its cookbook."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tokstat.conversation import Conversation, Message
from tokstat.errors import TokstatError
from tokstat.render.base import Renderer, RenderSetup
from tokstat.render.flat import RawRenderer
from tokstat.segments import (
    BODY,
    HEADER,
    ITEM_SHIFT,
    LABEL,
    SPLIT,
    TEMPLATE,
    UNKNOWN,
    Piece,
    Segments,
    turn_code,
)
from tokstat.text import json_text

_PER_FUNCTION = {"o200k_base": 7, "cl100k_base": 10}
_DEFINITION = LABEL["tool_definitions"] | SPLIT
_REPLY_CUE: Piece = ("", TEMPLATE | SPLIT, UNKNOWN * 3)
_WITHOUT_CHAT = re.compile(
    r"(ft:)?(text-|code-|davinci|curie|babbage|ada\b|cushman|gpt-3\.?5-turbo-instruct)"
)
# These came after the rule, and their API reports other sizes: 7 for "hello" on o3-mini, where it gives 8.
_AFTER_THE_RULE = re.compile(r"(ft:)?(o\d|gpt-[5-9])")
_ROLES_IN_THE_RULE = ("system", "developer", "user", "assistant")


class OpenAIRenderer(Renderer):
    """The API's own layout is not public, so each text is tokenized apart, after its fixed overhead."""

    def __init__(self, setup: RenderSetup) -> None:
        super().__init__(setup)
        per_message, per_name = (4, -1) if "gpt-3.5-turbo-0301" in setup.model else (3, 1)
        self._overhead, self._named_overhead = UNKNOWN * per_message, UNKNOWN * (per_message + per_name)
        self._has_no_rule = setup.encoding not in _PER_FUNCTION or bool(_AFTER_THE_RULE.match(setup.model))
        self._without_chat = RawRenderer(setup) if _WITHOUT_CHAT.match(setup.model) else None

    def render(self, conversation: Conversation) -> Segments:
        if self.setup.encoding == "o200k_harmony":
            model = self.setup.model if self.setup.model.startswith("gpt-oss") else "gpt-oss-20b"
            raise TokstatError(
                f"gpt-oss has a prompt format of its own, and {self.setup.model} is only its vocabulary. "
                f"To count conversations, pass -m openai/{model}, or add its template with --chat-template."
            )
        if self._without_chat:  # A completion or embedding model reads the text alone.
            return self._without_chat.render(conversation)
        unknown = self._has_no_rule
        pieces: list[Piece] = []
        if conversation.tools:
            per_function = _PER_FUNCTION.get(self.setup.encoding or "", 7)
            for at, tool in enumerate(conversation.tools, 1):
                own, foreseen = _definition(tool, _DEFINITION | at << ITEM_SHIFT, per_function)
                pieces += own
                unknown = unknown or not foreseen
            pieces.append(("", _DEFINITION, UNKNOWN * 12))
        if conversation.response_format:
            pieces.append((_schema_text(conversation.response_format), TEMPLATE | SPLIT, ()))
            unknown = True
        for index, message in enumerate(conversation.messages):
            role, name = message["role"], message.get("name")
            turn = turn_code(index, role) | SPLIT
            header = turn | HEADER | TEMPLATE
            if isinstance(name, str):
                pieces += [(role, header, self._named_overhead), (name, header, ())]
            else:
                pieces.append((role, header, self._overhead))
            if reasoning := message.get("reasoning_content"):
                pieces.append((json_text(reasoning), turn | BODY | LABEL["reasoning"], ()))
            if content := self.content(index, message):
                text, code, _ = content[0]
                content[0] = text, code | SPLIT, ()
                pieces += content
            if calls := message.get("tool_calls"):
                pieces += _calls(message, turn | BODY | LABEL["assistant"])
            if reasoning or calls or role not in _ROLES_IN_THE_RULE:
                unknown = True  # OpenAI publishes no rule for these.
        pieces.append(_REPLY_CUE)
        return Segments.of(pieces, estimate=unknown)


def _schema_text(response_format: dict[str, Any]) -> str:
    """The API puts the schema into the prompt in a form that is not public. Compact JSON stands in for it."""
    schema = response_format.get("json_schema", response_format)
    return json.dumps(schema, ensure_ascii=False, separators=(",", ":"), default=str)


def _calls(message: Message, code: int) -> Iterator[Piece]:
    for at, call in enumerate(message["tool_calls"], 1):
        function = call["function"] if isinstance(call.get("function"), dict) else {"arguments": call}
        yield json_text(function.get("name", "")), code | at << ITEM_SHIFT, UNKNOWN * 3
        yield json_text(function.get("arguments", "")), code | at << ITEM_SHIFT, ()


def _definition(tool: Any, code: int, per_function: int) -> tuple[list[Piece], bool]:
    """A tool's pieces, and whether the rule foresees all of it. What it does not is counted as JSON."""
    function = tool.get("function") if isinstance(tool, dict) else None
    if not isinstance(function, dict):
        return [(json_text(tool), code, UNKNOWN * per_function)], False
    unforeseen: list[Any] = []

    def word(holder: dict[str, Any], key: str) -> str:
        value = holder.get(key)
        if not isinstance(value, str):
            unforeseen.append(None)
        return "" if value is None else json_text(value)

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
            lines += [(line, 3 if items is None else 0), *((json_text(item), 3) for item in items or ())]
            if rest:
                unforeseen.append(rest)
    lines += [(json_text(part), 0) for part in unforeseen if part]
    return [(line, code, UNKNOWN * overhead) for line, overhead in lines], not unforeseen
