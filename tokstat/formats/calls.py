"""Requests to a model's API, and the replies that were logged with them."""

import re
from typing import Any

from tokstat.conversation import Conversation
from tokstat.formats.assemble import assemble, set_response_format
from tokstat.formats.cells import add_cell
from tokstat.formats.columns import place_media
from tokstat.formats.dialects import is_turn
from tokstat.formats.draft import extend, inherit, note
from tokstat.formats.embeddings import inputs
from tokstat.formats.layout import KeyLayout
from tokstat.formats.tools import add_tools
from tokstat.formats.turns import add_turns
from tokstat.formats.unread import check_unread, spare_columns
from tokstat.formats.values import (
    Record,
    as_list,
    as_object,
    filled,
    fold,
    lookup,
    loose_json,
    pick,
    structure,
)
from tokstat.samples import Document, Sample

REQUEST_KEYS = ("body", "params", "request", "modelinput")
"""Where the batch files of OpenAI, Anthropic, Gemini and Bedrock keep a request."""
REPLY_KEYS = ("response", "modeloutput")
SPAN_KEYS = ("gen_ai.input.messages", "gen_ai.output.messages")
SPAN_EXTRAS = ("gen_ai.system_instructions", "gen_ai.tool.definitions")

# Where a response keeps the reply. Anthropic's is itself a message.
_REPLY_PATHS = (
    "choices.0.message",  # OpenAI
    "candidates.0.content",  # Gemini and Vertex
    "output.message",  # Bedrock's Converse
    "output",  # OpenAI's Responses
    "message",  # Ollama
)
_COMPLETION_MODEL = re.compile(r"(ft:|text-|code-)?(davinci|curie|babbage|ada)\b|gpt-3\.5-turbo-instruct")


def responses(record: Record, layout: KeyLayout, key: str) -> Conversation:
    draft = Conversation([], "responses")
    for name, role in (("instructions", "system"), ("input", "user")):
        if filled(record.get(name)):
            add_cell(draft, record[name], role, name)
    if filled(record.get("output")):
        start = len(draft.messages)
        add_cell(draft, record["output"], "assistant", "output")
        if start and filled(record.get("input")):
            draft.completion_start = min(start, len(draft.messages) - 1)
    draft.stored_messages = None
    set_response_format(draft, lookup(record.get("text"), "format"))
    return assemble(draft, record, layout)


def is_embeddings_request(request: Record, url: Any = None) -> bool:
    if isinstance(url, str) and url:
        return _endpoint(url).endswith("/embeddings")
    return "embed" in str(request.get("model")).lower() and request.keys().isdisjoint(("output", "messages"))


def without_chat(request: Record, url: Any) -> Sample | None:
    """A request for embeddings or a legacy completion, whose text reaches the model as it is."""
    if "input" in request and is_embeddings_request(request, url):
        return inputs(request, "input", "batch")
    prompt = request.get("prompt")
    if prompt is None or filled(request.get("messages")) or isinstance(prompt, dict):
        return None
    if isinstance(prompt, list) and any(isinstance(item, dict) for item in prompt):
        return None
    if isinstance(url, str) and url:
        is_legacy = _endpoint(url).endswith("/completions") and "/chat/" not in url
    else:
        is_legacy = bool(_COMPLETION_MODEL.match(str(request.get("model"))))
    return inputs(request, "prompt", "batch") if is_legacy else None


def _endpoint(url: str) -> str:
    return url.partition("?")[0].rstrip("/")


def add_reply(request: Sample, record: Record) -> None:
    """Continues a finished request with its logged reply. A failed call has none."""
    key = pick(record, REPLY_KEYS)
    if key is None:
        return
    response = loose_json(record[key])
    response, first, turns = lookup(response, "body") or response, request.sides[0], None
    if isinstance(request, Conversation) and (turns := _reply_turns(response)) is not None:
        _continue_with(request, turns, key)
    elif isinstance(first, Document) and isinstance(more := lookup(response, "choices.0.text"), str):
        first.text += more
    if turns is None or lookup(response, "choices.1") or lookup(response, "candidates.1"):
        check_unread(request, record, spare_columns([key]))


def _continue_with(request: Conversation, turns: list[Any], key: str) -> None:
    reply = Conversation([], request.shape)
    add_turns(reply, turns, key)
    if reply.messages:
        place_media(reply, {})
        request.completion_start, media = len(request.messages), request.media + reply.media
        extend(request, reply.messages, None)
        inherit(request, reply)
        request.media = media


def _reply_turns(response: Any) -> list[Any] | None:
    if isinstance(response, str):
        return None if response.startswith("{") else [{"role": "assistant", "content": response}]
    for path in _REPLY_PATHS:
        found = loose_json(lookup(response, path))
        if isinstance(found, dict) and filled(found.get("parts")):
            return [{"role": "model"} | found]
        if isinstance(found, dict) and found.get("content") is None and filled(found.get("refusal")):
            return [{"role": "assistant", "content": found["refusal"]}]
        if any(map(is_turn, as_list(found))):
            return as_list(found)
    return [{"role": response["role"], "content": response.get("content")}] if _is_message(response) else None


def _is_message(value: Any) -> bool:
    return is_turn(value) and "role" in value


def span(record: Record, layout: KeyLayout, key: str) -> Conversation:
    """The attributes of an OpenTelemetry GenAI span."""
    attributes = fold(as_object(loose_json(record[key]), repr(key))) if key == "attributes" else record
    draft = Conversation([], "opentelemetry")
    (inputs_key, outputs_key), (system_key, tools_key) = SPAN_KEYS, SPAN_EXTRAS
    if filled(parts := loose_json(attributes.get(system_key))):
        add_turns(draft, [{"role": "system", "parts": parts}], system_key)
    if filled(loose_json(attributes.get(inputs_key))):
        add_turns(draft, attributes[inputs_key], inputs_key)
    if filled(choices := attributes.get(outputs_key)) and filled(choices := structure(choices, outputs_key)):
        start = len(draft.messages)
        add_turns(draft, as_list(choices)[:1], outputs_key)
        draft.completion_start = min(start, len(draft.messages) - 1) if start else None
        if len(as_list(choices)) > 1:
            note(draft, "unread_column", f"only the first of the replies in {outputs_key!r} was counted")
    add_tools(draft, attributes.get(tools_key), tools_key)
    draft.stored_messages = None
    return assemble(draft, record, layout)
