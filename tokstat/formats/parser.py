"""Builds the function that turns each record of a run into a Conversation."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError, TokstatError, describe
from tokstat.formats.detect import detect
from tokstat.formats.fast import plain_messages, shortcut
from tokstat.formats.fields import OPTIONAL, check_fields, optional_fields, read_fields
from tokstat.formats.values import Record, fold, keys_of, kind_of, loose_json
from tokstat.registry import Registry

Format = Callable[[Any], Conversation | None]
"""Takes a decoded record and returns None if it has another shape. RecordError rejects the record."""

_BUILTIN = {
    "openai": "shapes:chat",
    "batch": "detect:batch",
    "responses": "shapes:responses",
    "anthropic": "shapes:chat",
    "gemini": "shapes:gemini",
    "bedrock": "shapes:chat",
    "sharegpt": "shapes:sharegpt",
    "llava": "shapes:sharegpt",
    "ms-swift": "pairs:ms_swift",
    "llama-factory": "shapes:chat",
    "alpaca": "shapes:alpaca",
    "prompt-completion": "shapes:prompt_completion",
    "prompt-only": "shapes:prompt_only",
    "preference": "pairs:preference",
    "kto": "detect:kto",
    "text": "shapes:text",
    "input_ids": "shapes:input_ids",
}
FORMATS: Registry[Format] = Registry(
    "format", "tokstat.formats", {name: f"tokstat.formats.{target}" for name, target in _BUILTIN.items()}
)


def make_parser(
    format: str | None = None, fields: Mapping[str, str] | None = None
) -> Callable[[Any], Conversation]:
    """The parser raises only RecordError and never changes a record, but may share its lists with it."""
    fields = dict(fields or {})
    check_fields(fields)
    if fields.keys() - OPTIONAL:
        if format not in (None, "fields"):
            FORMATS.load(format or "")
            raise TokstatError("--format and --field both say where the conversation is: give one of them.")
        return partial(_guarded, partial(_by_fields, fields))
    if format == "fields":
        raise TokstatError("--format fields needs a --field, as in --field messages=data.turns.")
    if format is None:
        return partial(_guarded, partial(_detected, fields)) if fields else _parse
    if fields and format not in _BUILTIN and format in FORMATS.plugins():
        raise TokstatError(f"the format {format!r} comes from a plugin, which --field does not apply to.")
    return partial(_guarded, partial(_forced, format, FORMATS.load(format), fields))


def _parse(stored: Any) -> Conversation:
    if type(stored) is dict:
        read = shortcut(tuple(stored))
        if read is not None and (conversation := read(stored)) is not None:
            return conversation
    elif type(stored) is list and (conversation := plain_messages({"messages": stored})) is not None:
        return conversation
    return _guarded(_detect_all, stored)


def _guarded(read: Callable[[Any], Conversation], stored: Any) -> Conversation:
    try:
        return read(stored)
    except RecordError:
        raise
    except RecursionError:
        raise RecordError("the record is nested too deeply") from None
    except Exception as error:  # Plugins, and the objects of an in-memory dataset, can raise anything.
        raise RecordError(f"the record cannot be read: {describe(error)}") from error


def _columns(stored: Any, fields: Mapping[str, str]) -> Record:
    if isinstance(stored, Mapping):
        record = fold(stored)
    elif not isinstance(stored, str) and isinstance(turns := loose_json(stored), list):
        record = {"messages": turns}
    else:
        raise RecordError(f"the record is {kind_of(stored)}, not an object or a list of messages")
    return record | optional_fields(stored, fields) if fields else record


def _by_fields(fields: Mapping[str, str], stored: Any) -> Conversation:
    return read_fields(stored, _columns(stored, fields), fields)


def _forced(name: str, read: Format, fields: Mapping[str, str], stored: Any) -> Conversation:
    conversation = _named(name, read(_columns(stored, fields) if name in _BUILTIN else stored))
    if conversation is None:
        raise RecordError(f"the record does not fit --format {name}; it {_sketch(stored)}")
    return conversation


def _detected(fields: Mapping[str, str], stored: Any) -> Conversation:
    if isinstance(stored, Mapping):
        conversation = detect(_columns(stored, fields)) or _by_plugin(stored)
    else:
        try:
            conversation = detect(_columns(stored, fields))
        except RecordError:  # Not a list of messages, but it may be a plugin's list or string.
            conversation = _by_plugin(stored)
            if conversation is None:
                raise
    if conversation is None:
        raise RecordError(
            f"no known shape fits: the record {_sketch(stored)}. Say where the text is with "
            "--field messages=PATH, --field prompt=PATH --field response=PATH, or --field text=PATH"
        )
    return conversation


_detect_all = partial(_detected, {})


def _by_plugin(stored: Any) -> Conversation | None:
    for name in FORMATS.plugins():
        if name not in _BUILTIN and (conversation := _named(name, FORMATS.load(name)(stored))):
            return conversation
    return None


def _named(name: str, conversation: object) -> Conversation | None:
    if conversation is None:
        return None
    if not isinstance(conversation, Conversation):
        raise RecordError(f"what the format {name!r} returned is {kind_of(conversation)}, not a Conversation")
    conversation.shape = name
    if conversation.rejected is not None:
        conversation.rejected.shape = name
    return conversation


def _sketch(stored: Any) -> str:
    return f"has {keys_of(stored)}" if isinstance(stored, Mapping) else f"is {kind_of(stored)}"
