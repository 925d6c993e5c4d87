"""A short cut for the commonest records. It gives what the full readers would, or leaves it to them."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from tokstat.conversation import Conversation
from tokstat.formats.assemble import SYSTEM_KEYS
from tokstat.formats.columns import MEDIA_KEYS
from tokstat.formats.detect import LABEL_KEYS, REQUEST_KEYS
from tokstat.formats.pairs import CHOSEN_KEYS, REJECTED_KEYS
from tokstat.formats.shapes import PARTNERS, PROMPT_KEYS, RESPONSE_KEYS, TURN_KEYS
from tokstat.formats.tools import TOOL_KEYS
from tokstat.formats.turns import PLAIN_ROLES
from tokstat.formats.values import Record, is_flag

Shortcut = Callable[[Record], Conversation | None]

# Columns that add to a conversation, or change how it is read.
_ADDING = frozenset((*SYSTEM_KEYS, *MEDIA_KEYS, *LABEL_KEYS, *CHOSEN_KEYS, *REJECTED_KEYS, *TURN_KEYS)) | {
    *TOOL_KEYS,
    "chat_template_kwargs",
    "input_ids",
}
_COMPETING = frozenset((*PROMPT_KEYS, *RESPONSE_KEYS, *REQUEST_KEYS)) | {
    "instruction",
    "instructions",
    "context",
    "history",
}
_ROLES = frozenset(PLAIN_ROLES)
_SPEAKERS = {"system": "system", "human": "user", "gpt": "assistant"}


@lru_cache(maxsize=256)
def shortcut(keys: tuple[Any, ...]) -> Shortcut | None:
    """The short cut for records with these keys, of which a file has few different sets."""
    names = {key.strip().lower(): key for key in keys if isinstance(key, str)}
    if len(names) < len(keys):
        return None
    adding, competing = names.keys() & _ADDING, names.keys() & _COMPETING
    if any(names[name] != name for name in adding | competing):
        return None
    read: Shortcut | None
    if adding == {"messages", "label"}:
        return _labelled
    if "messages" in adding:
        read, unused = plain_messages, adding - {"messages"}
    elif "conversations" in adding:
        read, unused = _sharegpt, adding - {"conversations"}
    else:
        read, unused = _by_columns(competing - {"history"}, "text" in keys), adding | competing & {"history"}
    return partial(_if_empty, tuple(unused), read) if read and unused else read


def _if_empty(keys: tuple[str, ...], read: Shortcut, record: Record) -> Conversation | None:
    """A table has its optional columns in every row."""
    for key in keys:
        value = record[key]
        if value is not None and (type(value) is not str or value):
            return None
    return read(record)


def _by_columns(competing: set[str], has_text: bool) -> Shortcut | None:
    for answer in ("output", "response"):
        if competing - {"input"} == {"instruction", answer}:
            return _exchange("alpaca", "instruction", answer, "input")
    for prompt, answer in PARTNERS.items():
        if competing == {prompt, answer}:
            return _exchange("prompt-completion", prompt, answer)
    return _text if has_text and not competing else None


def plain_messages(record: Record) -> Conversation | None:
    messages = record["messages"]
    if type(messages) is not list or not messages:
        return None
    try:
        for turn in messages:
            if len(turn) != 2 or turn["role"] not in _ROLES or type(turn["content"]) is not str:
                return None
    except (TypeError, LookupError):
        return None
    return Conversation(messages, "openai", True)


def _labelled(record: Record) -> Conversation | None:
    conversation = plain_messages(record)
    if conversation and is_flag(record["label"]) and conversation.messages[-1]["role"] == "assistant":
        conversation.shape = "kto"
    return conversation


def _sharegpt(record: Record) -> Conversation | None:
    turns = record["conversations"]
    if type(turns) is not list or not turns:
        return None
    messages = []
    try:
        for turn in turns:
            if len(turn) != 2 or type(said := turn["value"]) is not str:
                return None
            messages.append({"role": _SPEAKERS[turn["from"]], "content": said})
    except (TypeError, LookupError):
        return None
    return Conversation(messages, "sharegpt", True)


def _exchange(shape: str, prompt_key: str, answer_key: str, input_key: str | None = None) -> Shortcut:
    def read(record: Record) -> Conversation | None:
        prompt, answer = record[prompt_key], record[answer_key]
        more = record.get(input_key, "") if input_key else ""
        if type(prompt) is not str or type(answer) is not str or type(more) is not str:
            return None
        if prompt[:1] in "[{" or answer[:1] in "[{":  # Empty, or perhaps messages in JSON.
            return None
        user = {"role": "user", "content": f"{prompt}\n{more}" if more else prompt}
        return Conversation([user, {"role": "assistant", "content": answer}], shape, True)

    return read


def _text(record: Record) -> Conversation | None:
    text = record["text"]
    return Conversation([], "text", text=text) if type(text) is str else None
