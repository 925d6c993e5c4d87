"""Tool definitions and tool calls of every dialect, in OpenAI's form."""

import re
from collections.abc import Iterator
from typing import Any

from tokstat.errors import RecordError
from tokstat.formats.draft import Draft
from tokstat.formats.values import (
    Record,
    as_list,
    as_object,
    as_string,
    filled,
    first,
    keys_of,
    loose_json,
    strict_json,
    without_nulls,
)
from tokstat.text import excerpt

TOOL_KEYS = frozenset(("tools", "functions", "toolconfig"))

_SCHEMA_KEYS = ("input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_CALL_TAGS = re.compile(r"</?tool_call>")


def read_tools(draft: Draft, record: Record) -> list[Any] | None:
    if TOOL_KEYS.isdisjoint(record):
        return None
    config = loose_json(record.get("toolconfig"))
    bedrock = config.get("tools") if isinstance(config, dict) else None
    tools: list[Any] = []
    for stored in (record.get("tools"), record.get("functions"), bedrock):
        if filled(stored) and filled(stored := strict_json(stored, "'tools'")):
            for tool in as_list(stored):
                tools += _definitions(draft, as_object(loose_json(tool), "a tool definition"))
    return tools or None


def _definitions(draft: Draft, stored: Record) -> Iterator[Record]:
    tool = without_nulls(stored)
    kind = tool.get("type")
    declarations = tool.get("functionDeclarations", tool.get("function_declarations"))
    if "function" in tool:
        function = _named(loose_json(tool["function"]))
        yield ({} if kind else {"type": "function"}) | tool | {"function": function}
    elif declarations is not None:
        yield from map(_wrapped, as_list(declarations))
    elif "toolSpec" in tool:
        draft.saw("bedrock")
        yield _wrapped(tool["toolSpec"])
    elif "name" in tool and (kind in (None, "function", "custom") or "parameters" in tool):
        if "input_schema" in tool:
            draft.saw("anthropic")
        yield _wrapped(tool if kind else stored)
    elif isinstance(kind, str) or (len(tool) == 1 and isinstance(next(iter(tool.values())), dict)):
        name = excerpt(str(kind or next(iter(tool))))
        if name != "cachePoint":
            draft.note("dropped_content", f"the provider's own tool {name!r} has no definition to count")
    else:
        raise RecordError(f"a tool definition has no name; it has {keys_of(tool)}")


def _named(stored: Any) -> Record:
    function = as_object(stored, "a tool definition")
    as_string(function.get("name"), "a tool's name")
    return function


def _wrapped(stored: Any) -> Record:
    function = {}
    for key, value in _named(stored).items():
        if key in _SCHEMA_KEYS:
            if isinstance(value, dict) and list(value) == ["json"]:  # Bedrock's wrapper.
                value = loose_json(value["json"])
            if value is not None:
                function["parameters"] = value
        elif key not in ("type", "cache_control"):
            function[key] = value
    return {"type": "function", "function": function}


def make_call(name: Any, arguments: Any, call_id: Any = None) -> Record:
    function = {
        "name": as_string(name, "a tool call's name"),
        "arguments": {} if arguments is None else arguments,
    }
    return without_nulls({"id": call_id, "type": "function", "function": function})


def read_calls(stored: Any) -> list[Record]:
    """One call or a list of them, nested under `function` or not, decoded or not."""
    return [_call(call) for call in as_list(strict_json(stored, "a tool call"))]


def _call(stored: Any) -> Record:
    call = without_nulls(as_object(loose_json(stored), "a tool call"))
    if "function" not in call:
        keys = ("arguments", "args", "parameters", "input")
        arguments = next((call[key] for key in keys if key in call), None)
        return make_call(call.get("name"), arguments, first(call, "call_id", "id"))
    function = without_nulls(as_object(loose_json(call["function"]), "a tool call's function"))
    as_string(function.get("name"), "a tool call's name")
    function.setdefault("arguments", {})
    call.setdefault("type", "function")
    call["function"] = function
    return call


def read_call_turn(stored: Any) -> tuple[str, list[Record]]:
    """The text and calls of a turn whose whole value is a call, at most with thoughts and tags around."""
    if not isinstance(stored, str) or not stored.lstrip().startswith("<"):
        return "", read_calls(stored)
    thought, close, rest = stored.partition("</think>") if "<think>" in stored else ("", "", stored)
    pieces = [piece for piece in _CALL_TAGS.split(rest) if piece.strip()] or [stored]
    return thought + close, [call for piece in pieces for call in read_calls(piece)]
