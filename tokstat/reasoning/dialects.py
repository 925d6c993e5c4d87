"""What each API's chunks mean, as signals that do not depend on the API."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tokstat.errors import TokstatError
from tokstat.text import excerpt

DONE = "[DONE]"


class Usage(NamedTuple):
    prompt: int | None = None
    completion: int | None = None
    """All output, the reasoning included."""
    reasoning: int | None = None


class Signal(NamedTuple):
    kind: Literal["id", "block", "thinking", "hidden", "text", "tool_call", "usage", "finish", "error"]
    """`block` announces thinking. `hidden` is thinking that the server withholds or only summarises."""
    text: str = ""
    choice: int | None = None
    """None concerns the whole response."""
    usage: Usage = Usage()


Signals = Iterator[Signal]


def _get(value: Any, path: str) -> Any:
    """Follow a dotted path through dicts and SDK objects alike."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, Mapping) else getattr(value, key, None)
    return value


def _typed(value: Any, path: str, kind: type, noun: str) -> Any:
    found = _get(value, path)
    if found is None or isinstance(found, kind):
        return found
    raise TokstatError(f"the chunk's `{path}` should be {noun}, not {excerpt(repr(found))}.")


def _text(value: Any, *paths: str) -> str:
    return next((found for path in paths if (found := _typed(value, path, str, "text"))), "")


def _number(value: Any, *paths: str) -> int | None:
    for path in paths:
        found = _get(value, path)
        if isinstance(found, float) and found.is_integer():
            return int(found)
        if found is not None:
            return int(_typed(value, path, int, "a whole number"))
    return None


def _items(value: Any, path: str) -> Sequence[Any]:
    return _typed(value, path, list, "a list") or ()


def _usage(usage: Any) -> Signal:
    prompt = _number(usage, "prompt_tokens", "input_tokens")
    completion = _number(usage, "completion_tokens", "output_tokens")
    reasoning = _number(
        usage,
        "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens",
        "output_tokens_details.thinking_tokens",
        "reasoning_tokens",
    )
    if prompt is not None and _get(usage, "prompt_tokens") is None:
        # Anthropic's `input_tokens` leaves out the cached part of the prompt.
        prompt += sum(_number(usage, f"cache_{part}_input_tokens") or 0 for part in ("creation", "read"))
    # Some servers count the reasoning beside the completion instead of within it.
    if reasoning and completion is not None:
        beside = _number(usage, "total_tokens") == (prompt or 0) + completion + reasoning
        completion += reasoning if beside else 0
    return Signal("usage", usage=Usage(prompt, completion, reasoning))


def _error(error: Any) -> Signal:
    message = error if isinstance(error, str) else _get(error, "message") or _get(error, "detail")
    code = _get(error, "code") or _get(error, "type")
    text = str(message or error or "no reason given")
    return Signal("error", f"{text} ({code})" if message and code not in (None, "error") else text)


def _chat(chunk: Any) -> Signals:
    yield Signal("id", str(_get(chunk, "id") or ""))
    yield _usage(_get(chunk, "usage") or _get(chunk, "x_groq.usage"))
    for choice in _items(chunk, "choices"):
        index = _number(choice, "index") or 0
        for signal in _choice(choice):
            yield signal._replace(choice=index)


def _choice(choice: Any) -> Signals:
    # `message` is a response that was not streamed, and `text` the completions endpoint's.
    delta = _get(choice, "delta") or _get(choice, "message")
    details = _items(delta, "reasoning_details")
    if any(_get(detail, "type") in ("reasoning.encrypted", "reasoning.summary") for detail in details):
        yield Signal("hidden")
    # Servers repeat one text under several names, so only the first counts.
    thinking = _text(delta, "reasoning_content", "reasoning", "thinking")
    yield Signal("thinking", thinking or "".join(_text(detail, "text", "summary") for detail in details))
    if isinstance(parts := _get(delta, "content"), list):
        yield from map(_part, parts)
    else:
        yield Signal("text", _text(delta, "content", "refusal") or _text(choice, "text"))
    for call in (*_items(delta, "tool_calls"), delta):
        if name := _text(call, "function.name", "function_call.name"):
            yield Signal("tool_call", name)
    if error := _get(choice, "error"):
        yield _error(error)
    elif reason := _text(choice, "finish_reason"):
        yield _error(None) if reason == "error" else Signal("finish", reason)


def _part(part: Any) -> Signal:
    if isinstance(inner := _get(part, "thinking"), list):
        return Signal("thinking", "".join(_text(piece, "text") for piece in inner))
    return Signal("thinking", _text(part, "thinking")) if inner else Signal("text", _text(part, "text"))


def _anthropic(kind: str, event: Any) -> Signals:
    match kind:
        case "message_start":
            yield Signal("id", _text(event, "message.id"))
            # Its `output_tokens` is only a first guess.
            yield Signal("usage", usage=Usage(_usage(_get(event, "message.usage")).usage.prompt))
        case "content_block_start":
            yield from _block_start(_get(event, "content_block"))
        case "content_block_delta":
            yield _part(_get(event, "delta"))
        case "message_delta":
            yield _usage(_get(event, "usage"))
            if reason := _text(event, "delta.stop_reason"):
                yield Signal("finish", reason)
        case "message_stop":
            yield Signal("finish")


def _block_start(block: Any) -> Signals:
    kind = _text(block, "type")
    if kind == "redacted_thinking":
        yield Signal("hidden")
    elif kind.endswith("tool_use"):
        yield Signal("tool_call", _text(block, "name"))
    elif kind == "thinking":
        yield from (Signal("block"), _part(block))
    elif kind == "text":
        yield _part(block)


def _responses(kind: str, event: Any) -> Signals:
    """An event of OpenAI's Responses API. `kind` is its type, after `response.`."""
    match kind:
        case "output_text.delta" | "refusal.delta":
            yield Signal("text", _text(event, "delta"))
        case "reasoning_text.delta" | "reasoning_summary_text.delta":
            yield Signal("thinking", _text(event, "delta"))
        case "reasoning.delta" | "reasoning_summary.delta":
            if kind == "reasoning_summary.delta":
                yield Signal("hidden")
            # Open Responses servers send the text itself; OpenAI's earlier events wrapped it in an object.
            yield Signal("thinking", _text(event, "delta.text", "delta"))
        case "reasoning_summary_part.added":
            yield Signal("hidden")
            if _number(event, "summary_index"):
                yield Signal("thinking", "\n\n")
        case "output_item.added":
            if (item := _text(event, "item.type")) == "reasoning":
                yield Signal("block")
            elif item.endswith("_call"):
                yield Signal("tool_call", _text(event, "item.name") or item.removesuffix("_call"))
        case "created":
            yield Signal("id", _text(event, "response.id"))
        case "completed" | "incomplete":
            yield _usage(_get(event, "response.usage"))
            yield Signal("finish", _text(event, "response.incomplete_details.reason") or kind)
        case "failed":
            yield _usage(_get(event, "response.usage"))
            yield _error(_get(event, "response.error"))


def read_signals(chunk: Any) -> list[Signal]:
    if isinstance(chunk, str) and chunk == DONE:
        return [Signal("finish")]
    kind = _get(chunk, "type")
    is_chat = _get(chunk, "choices") is not None or (kind is None and _get(chunk, "usage") is not None)
    error = _get(chunk, "error") or (None if is_chat or kind else _get(chunk, "detail"))
    if error or "error" in (kind, _get(chunk, "object")):
        before = [signal for signal in _chat(chunk) if signal.kind not in ("error", "finish")]
        return [*before, _error(error or chunk)]
    if is_chat:
        return list(_chat(chunk))
    if kind == "chunk":  # The wrapper that the openai package's `.stream()` puts around a chat chunk.
        return list(_chat(_get(chunk, "chunk")))
    if isinstance(kind, str):
        # Both APIs add event types over time, and their SDKs interleave events that repeat the text.
        name = kind.removeprefix("response.")
        return list(_anthropic(kind, chunk) if name == kind else _responses(name, chunk))
    if isinstance(chunk, Mapping) and not chunk:
        return []
    raise TokstatError(
        f"{excerpt(repr(chunk))} is not a chunk of a Chat Completions, Responses or Anthropic stream. "
        "Give the chunks of a streamed response, one at a time."
    )
