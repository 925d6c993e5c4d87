"""Reads the content parts of every dialect."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tokstat.conversation import MODALITIES, Conversation, MediaRef, Message, Modality
from tokstat.errors import RecordError
from tokstat.formats.draft import note_hidden_reasoning, saw
from tokstat.formats.refs import read_ref
from tokstat.formats.tools import make_call, read_calls
from tokstat.formats.values import (
    Record,
    as_list,
    as_object,
    as_string,
    filled,
    first,
    keys_of,
    kind_of,
    without_nulls,
)
from tokstat.text import excerpt, json_text

_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")
_REASONING_TYPES = ("reasoning", "thinking", "reasoning_text", "summary_text")
_MEDIA_TYPES: dict[str, Modality] = {
    name: kind for kind in MODALITIES for name in (kind, f"{kind}_url", f"input_{kind}")
}


@dataclass(slots=True)
class Body:
    """What the parts of one stored message amount to."""

    draft: Conversation
    pieces: list[str | MediaRef] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[Record] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)
    """Tool results, each of which becomes a message of its own."""

    def content(self) -> str | list[str | MediaRef]:
        texts = [piece for piece in self.pieces if isinstance(piece, str)]
        if len(texts) == len(self.pieces):
            return "".join(texts)
        self.draft.media = tuple(piece for piece in self.pieces if isinstance(piece, MediaRef))
        return self.pieces


def read_parts(draft: Conversation, content: Any) -> Body:
    if not isinstance(content, (str, list)) and not is_part(content):
        raise RecordError(f"content is {kind_of(content)}, not a string or a list of parts")
    body = Body(draft)
    for part in as_list(content):
        if isinstance(part, str):
            body.pieces.append(part)
            continue
        part = without_nulls(as_object(part, "a content part"))
        if "type" in part:
            _typed(body, part)
        else:
            _keyed(body, part)
    return body


def is_part(value: Any) -> bool:
    """Whether a value is surely a content part, and not data that happens to be JSON."""
    if not isinstance(value, dict):
        return False
    kind = value.get("type")
    if isinstance(kind, str):
        return kind in _TEXT_TYPES or kind in _REASONING_TYPES or kind in _MEDIA_TYPES
    return list(value) == ["text"]


def tool_result(draft: Conversation, content: Any, call_id: Any, name: Any = None) -> Message:
    body = read_parts(draft, "" if content is None else content)
    if body.reasoning or body.calls or body.results:
        raise RecordError("a tool result holds reasoning, a call or another result")
    return without_nulls({"role": "tool", "content": body.content(), "tool_call_id": call_id, "name": name})


def _typed(body: Body, part: Record) -> None:
    kind, draft = as_string(part["type"], "a content part's type"), body.draft
    if "value" in part:
        saw(draft, "llama-factory")
    elif "source" in part or kind in ("tool_use", "tool_result", "thinking", "redacted_thinking"):
        saw(draft, "anthropic")

    if kind in _TEXT_TYPES:
        body.pieces.append(as_string(_payload(part, kind), "a text part's text"))
    elif kind in _MEDIA_TYPES:
        body.pieces.append(read_ref(_MEDIA_TYPES[kind], part))
    elif kind in _REASONING_TYPES or kind == "redacted_thinking":
        text = _payload(part, kind)
        if not filled(text) and (kind == "redacted_thinking" or "signature" in part):
            note_hidden_reasoning(draft)
        elif isinstance(text, list):  # Mistral nests text parts here.
            body.reasoning.append(as_string(read_parts(draft, text).content(), "a reasoning part's text"))
        else:
            body.reasoning.append(as_string(text, "a reasoning part's text"))
    elif kind in ("tool_call", "tool_use"):
        body.calls += read_calls(part.get("value", part))
    elif kind == "tool_result":
        failure = {"is_error": True} if part.get("is_error") is True else {}
        body.results.append(tool_result(draft, part.get("content"), part.get("tool_use_id")) | failure)
    elif kind == "tool_call_response":  # This and the next are OpenTelemetry's.
        result = json_text(part.get("response", part.get("result", "")))
        body.results.append(tool_result(draft, result, part.get("id")))
    elif kind in ("blob", "uri", "file") and part.get("modality") in MODALITIES:
        body.pieces.append(read_ref(part["modality"], part | {"data": part.get("content")}))
    else:
        raise RecordError(f"unknown content part of type {excerpt(kind)!r}", "unknown_part")


def _payload(part: Record, kind: str) -> Any:
    return next((part[key] for key in ("text", "value", kind, "content") if key in part), None)


def _keyed(body: Body, part: Record) -> None:
    """Gemini's and Bedrock's parts have no type: their one main key says what they are."""
    saw(body.draft, "bedrock")  # A Gemini turn has said so before its parts are read.
    if "text" in part:
        text = as_string(part["text"], "a text part's text")
        (body.reasoning if part.get("thought") is True else body.pieces).append(text)
        return
    for key, value in part.items():
        if key in _MEDIA_TYPES:
            body.pieces.append(read_ref(_MEDIA_TYPES[key], part))
            return
        reader = _KEYED.get(str(key).replace("_", "").lower())
        if reader is not None:
            reader(body, value)
            return
    if part.keys() - {"thought"} not in ({"thoughtSignature"}, {"thought_signature"}):
        raise RecordError(f"unknown content part with {keys_of(part)}", "unknown_part")
    note_hidden_reasoning(body.draft)


def _gemini_media(body: Body, value: Any) -> None:
    blob = as_object(value, "a media part")
    mime = str(first(blob, "mime_type", "mimeType"))
    kind = _MEDIA_TYPES.get(mime.partition("/")[0].lower())
    if kind is None:
        raise RecordError(f"unknown content part of MIME type {excerpt(mime)!r}", "unknown_part")
    body.pieces.append(read_ref(kind, blob))


def _gemini_result(body: Body, value: Any) -> None:
    result = as_object(value, "a function response")
    content = [json_text(result.get("response", {})), *as_list(first(result, "parts") or [])]
    body.results.append(tool_result(body.draft, content, result.get("id"), result.get("name")))


def _bedrock_call(body: Body, value: Any) -> None:
    call = as_object(value, "a tool call")
    body.calls.append(make_call(call.get("name"), call.get("input"), call.get("toolUseId")))


def _bedrock_result(body: Body, value: Any) -> None:
    result = as_object(value, "a tool result")
    body.results.append(tool_result(body.draft, result.get("content"), result.get("toolUseId")))


def _bedrock_reasoning(body: Body, value: Any) -> None:
    reasoning = as_object(value, "a reasoning part")
    if filled(reasoning.get("redactedContent")):
        note_hidden_reasoning(body.draft)
    else:
        text = as_object(reasoning.get("reasoningText"), "'reasoningText'").get("text")
        body.reasoning.append(as_string(text, "a reasoning part's text"))


_KEYED: dict[str, Callable[[Body, Any], None]] = {
    "inlinedata": _gemini_media,
    "filedata": _gemini_media,
    "functioncall": lambda body, value: body.calls.extend(read_calls(value)),
    "functionresponse": _gemini_result,
    "tooluse": _bedrock_call,
    "toolresult": _bedrock_result,
    "reasoningcontent": _bedrock_reasoning,
    "json": lambda body, value: body.pieces.append(json_text(value)),
    "cachepoint": lambda body, value: None,  # A caching hint, which holds no content.
}
