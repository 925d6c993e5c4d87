"""Gemma 4's notation for tools, calls and results, which is like JSON with sorted, bare keys.

ms-swift follows the model's template. LLaMA-Factory writes less of a schema.
"""

from collections.abc import Mapping
from typing import Any

from tokstat.render.prompts.tools import Tool, ToolResult, bare_tool, to_json

_QUOTE = '<|"|>'
_SCHEMA_KEYS = ("description", "type", "properties", "required", "nullable")


def _quoted(text: Any) -> str:
    return f"{_QUOTE}{text}{_QUOTE}"


def _object(fields: Mapping[str, str | None]) -> str:
    return "{" + ",".join(f"{key}:{text}" for key, text in fields.items() if text) + "}"


def _value(value: Any, key_quote: str = _QUOTE) -> str:
    if isinstance(value, dict):
        return _object({f"{key_quote}{k}{key_quote}": _value(value[k], key_quote) for k in sorted(value)})
    if isinstance(value, list | tuple):
        return f"[{','.join(_value(item, key_quote) for item in value)}]"
    if value is None or isinstance(value, bool):
        return to_json(value)
    return _quoted(value) if isinstance(value, str) else str(value)


def _names(names: Any) -> str:
    return f"[{','.join(map(_quoted, names))}]"


def _properties(schemas: Tool) -> str:
    return _object({key: _schema(schemas[key]) for key in sorted(schemas) if isinstance(schemas[key], dict)})


def _schema(schema: Tool) -> str:
    kind = schema["type"].upper() if isinstance(schema.get("type"), str) else ""
    fields = {"description": _quoted(schema["description"]) if schema.get("description") else None}
    if kind == "STRING" and schema.get("enum"):
        fields["enum"] = _value(schema["enum"])
    if kind == "ARRAY" and isinstance(items := schema.get("items"), dict) and items:
        fields["items"] = _object({key: _item_field(key, items[key]) for key in sorted(items)})
    if schema.get("nullable"):
        fields["nullable"] = "true"
    if kind == "OBJECT":
        inner = schema.get("properties")
        others = {key: value for key, value in schema.items() if key not in _SCHEMA_KEYS}
        fields["properties"] = _properties(inner if isinstance(inner, dict) else others)
        fields["required"] = _names(schema["required"]) if schema.get("required") else None
    return _object(fields | {"type": _quoted(kind)})


def _item_field(key: str, value: Any) -> str | None:
    if value is None:
        return None
    if key == "properties" and isinstance(value, dict):
        return _properties(value)
    if key == "type":
        value = value.upper() if isinstance(value, str) else [str(kind).upper() for kind in value]
    return _names(value) if key == "required" else _value(value)


def swift_definition(tool: Tool) -> str:
    function = tool["function"]
    schema = function.get("parameters") or {}
    kind = schema.get("type")
    parameters = {
        "properties": _properties(schema["properties"]) if schema.get("properties") else None,
        "required": _names(schema["required"]) if schema.get("required") else None,
        "type": _quoted(kind.upper()) if isinstance(kind, str) and kind else None,
    }
    fields = {
        "description": _quoted(function.get("description") or ""),
        "parameters": _object(parameters) if any(parameters.values()) else None,
    }
    return f"declaration:{function.get('name', '')}{_object(fields)}"


def swift_call(name: Any, arguments: Any) -> str:
    return f"call:{name}{_value(arguments if isinstance(arguments, dict) else {}, '')}"


def swift_result(result: ToolResult) -> str:
    return f"response:{result.name or 'unknown'}{{value:{_quoted(result.text)}}}"


def llama_factory_definition(tool: Tool) -> str:
    def described(schema: Tool) -> dict[str, str]:
        texts = {"description": schema.get("description"), "type": str(schema.get("type") or "").upper()}
        return {key: _quoted(text) if text else "" for key, text in texts.items()}

    function = bare_tool(tool)
    fields = {"description": _quoted(function.get("description", ""))}
    if schema := function.get("parameters"):
        named = {name: _object(described(one)) for name, one in (schema.get("properties") or {}).items()}
        listed = {
            "properties": _object(named) if named else None,
            "required": _names(schema["required"]) if schema.get("required") else None,
        }
        fields["parameters"] = _object(listed | {"type": described(schema)["type"]})
    if response := function.get("response"):
        is_object = str(response.get("type")).upper() == "OBJECT"
        fields["response"] = _object(described(response) | ({} if is_object else {"type": ""}))
    return f"{function['name']}{_object(fields)}"


def llama_factory_call(name: Any, arguments: Any) -> str:
    text = arguments if isinstance(arguments, str) else _value(arguments, "")
    return f"{name}{text}" if isinstance(arguments, dict) else f"{name}{{{text}}}"
