"""Writes a sample as a record of a given shape. What the shape cannot hold raises `RecordError`."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tokstat.conversation import LOSS_KEYS, Conversation, Message, are_same_turns, trains_on
from tokstat.errors import RecordError
from tokstat.formats.edits import text_of
from tokstat.formats.layout import LABEL_KEYS
from tokstat.formats.media_writers import media_columns, with_described_parts, with_inline_media
from tokstat.formats.values import Record, fold_key, is_flag, is_true
from tokstat.samples import Document, Pair, Sample, Side, kind_of_sample
from tokstat.text import json_text

RecordWriter = Callable[[Sample, Record], Record]
"""Takes a sample and its record's other columns. It removes any of those that it writes itself."""

SHAREGPT_TAGS = {
    "role_tag": "from",
    "content_tag": "value",
    "user_tag": "human",
    "assistant_tag": "gpt",
    "observation_tag": "observation",
    "function_tag": "function_call",
    "system_tag": "system",
}
_TAG_OF_ROLE = {"user": "user", "assistant": "assistant", "tool": "observation", "system": "system"}


def cannot_hold(shape: str, what: str) -> RecordError:
    return RecordError(f"{shape} cannot hold {what}")


def conversation_of(side: Sample, shape: str) -> Conversation:
    if not isinstance(side, Conversation):
        raise cannot_hold(shape, kind_of_sample(side))
    return side


def take_label(columns: Record) -> bool:
    """KTO's judgement of a completion."""
    for key, value in columns.items():
        if fold_key(str(key)) in LABEL_KEYS and is_flag(value):
            return is_true(columns.pop(key))
    raise RecordError("it has no 'label' of true or false")


def flagged_messages(side: Conversation, flag: Mapping[str, Any]) -> list[Message]:
    """Its messages, with `flag` on each reply that is not trained, such as one within its prompt."""
    start = side.completion_start or 0
    return [
        message | dict(flag)
        if message["role"] == "assistant" and (at < start or not trains_on(message))
        else message
        for at, message in enumerate(side.messages)
    ]


def extra_columns(side: Side, tools_as_text: bool = False) -> Record:
    """What stands beside the turns. As JSON text, tools keep their keys in a table."""
    columns: Record = {}
    if isinstance(side, Conversation):
        columns["tools"] = json_text(side.tools) if side.tools and tools_as_text else side.tools
        columns |= {"chat_template_kwargs": side.template_args, "response_format": side.response_format}
    return {key: value for key, value in columns.items() if value} | media_columns(side.media)


def pair_columns(pair: Pair, tools_as_text: bool = False) -> Record:
    """As `extra_columns`, and those in which the rejected side differs."""
    chosen, rejected = (extra_columns(side, tools_as_text) for side in pair.sides)
    return chosen | {f"rejected_{key}": value for key, value in rejected.items() if value != chosen.get(key)}


def split_pair(pair: Pair, shape: str) -> tuple[list[Message], list[Message], list[Message]]:
    """The prompt and the two completions. If each side has a prompt of its own, the shared one is empty."""
    chosen, rejected = (conversation_of(side, shape) for side in pair.sides)
    start = chosen.completion_start or 0
    start = start if are_same_turns(chosen.messages[:start], rejected.messages[:start]) else 0
    return chosen.messages[:start], chosen.messages[start:], rejected.messages[start:]


@dataclass(frozen=True)
class MessagesWriter:
    """The shapes of transformers and TRL, whose turns are in the form that `apply_chat_template` takes."""

    splits_prompt: bool = False
    """A conversation is a `prompt` and a `completion`, and not `messages`."""
    tools_as_text: bool = False
    flag: Mapping[str, Any] = field(default_factory=lambda: {"weight": 0})
    inlines_images: bool = False
    """A conversation's images are OpenAI's `image_url` parts, and not a column."""

    def __call__(self, sample: Sample, columns: Record) -> Record:
        if isinstance(sample, Pair):
            return self._pair(sample) | pair_columns(sample, self.tools_as_text)
        if isinstance(sample, Document):
            return {"text": sample.text} | extra_columns(sample)
        if not isinstance(sample, Conversation):
            raise cannot_hold("a list of messages", kind_of_sample(sample))
        if self.inlines_images and sample.media:
            sample = replace(sample, messages=with_inline_media(sample.messages, sample.media), media=())
        sample = with_described_parts(sample) if sample.media else sample
        messages, record = sample.messages, Record()
        if sample.shape == "prompt-only":
            record["prompt"] = messages
        elif self.splits_prompt or sample.shape == "kto":
            start = sample.completion_start or next(
                (n for n, one in enumerate(messages) if trains_on(one)), 0
            )
            if not start:
                raise cannot_hold("prompt-completion", "a conversation without a prompt or a trained reply")
            record |= {"prompt": messages[:start], "completion": messages[start:]}
            if sample.shape == "kto":
                record["label"] = take_label(columns)
        else:
            record["messages"] = (
                flagged_messages(sample, self.flag) if _needs_flags(sample, self.flag) else messages
            )
        return record | extra_columns(sample, self.tools_as_text)

    @staticmethod
    def _pair(pair: Pair) -> Record:
        if isinstance(pair.chosen, Document) and isinstance(pair.rejected, Document):
            return {"chosen": pair.chosen.text, "rejected": pair.rejected.text}
        prompt, chosen, rejected = split_pair(pair, "a pair of messages")
        return ({"prompt": prompt} if prompt else {}) | {"chosen": chosen, "rejected": rejected}


def _needs_flags(side: Conversation, flag: Mapping[str, Any]) -> bool:
    """Whether its prompt holds replies, or a message has a loss flag under another key."""
    others = {*LOSS_KEYS} - {*flag}
    return (side.completion_start or 0) > 1 or any(not others.isdisjoint(one) for one in side.messages)


def write_openai(sample: Sample, columns: Record) -> Record:
    """OpenAI's fine-tuning files. Every call and result gets an id, and arguments are JSON text."""
    if isinstance(sample, Pair):
        chosen = conversation_of(sample.chosen, "openai")
        prompt, good, bad = ([*map(_openai_message, one)] for one in split_pair(sample, "openai"))
        if chosen.media or not prompt:
            raise cannot_hold("openai", "a pair with media, or without a shared prompt")
        request = {"messages": _with_call_ids(prompt)} | extra_columns(chosen)
        return {"input": request, "preferred_output": good, "non_preferred_output": bad}
    if not isinstance(sample, Conversation) or sample.shape in ("kto", "prompt-only"):
        raise cannot_hold("openai", kind_of_sample(sample))
    messages = with_inline_media(flagged_messages(sample, {"weight": 0}), sample.media)
    extras = {key: value for key, value in extra_columns(sample).items() if key != "images"}
    return {"messages": _with_call_ids([*map(_openai_message, messages)])} | extras


def _openai_message(message: Message) -> Message:
    if message.get("reasoning_content"):
        raise cannot_hold("openai", "reasoning")
    written = {
        key: value
        for key, value in message.items()
        if key not in LOSS_KEYS or (key == "weight" and value is not False)
    }
    if trains_on(message) != trains_on(written):
        raise cannot_hold("openai", f"a trained {message['role']} message")
    return with_arguments(written, as_text=True)


def _with_call_ids(messages: list[Message]) -> list[Message]:
    """Results without an id answer the calls before them, in order."""
    written, waiting = [], list[Any]()
    for at, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            calls = [{"id": f"call_{at}_{number}"} | call for number, call in enumerate(calls)]
            message, waiting = message | {"tool_calls": calls}, [call["id"] for call in calls]
        elif message["role"] == "tool" and waiting and "tool_call_id" not in message:
            message = message | {"tool_call_id": waiting.pop(0)}
        written.append(message)
    return written


def with_arguments(message: Message, as_text: bool) -> Message:
    """The message with its calls' arguments as JSON text or as objects, or itself if they are so already."""
    calls = message.get("tool_calls") or ()
    if all(isinstance(call["function"]["arguments"], str) == as_text for call in calls):
        return message
    changed = []
    for call in calls:
        arguments = json_text(stored := call["function"]["arguments"])
        if not as_text:
            try:
                arguments = json.loads(stored or "{}") if isinstance(stored, str) else stored
            except (ValueError, RecursionError):
                raise RecordError("a call's arguments are not valid JSON") from None
        changed.append(call | {"function": call["function"] | {"arguments": arguments}})
    return message | {"tool_calls": changed}


def with_think_tags(message: Message) -> Message:
    """The message with its reasoning at the start of its text, for a reader that knows no key for it."""
    if not (reasoning := message.get("reasoning_content", "").strip("\n")):
        return message
    rest = {key: value for key, value in message.items() if key != "reasoning_content"}
    return rest | {"content": f"<think>\n{reasoning}\n</think>\n\n{text_of(message)}"}


@dataclass(frozen=True)
class SharegptWriter:
    """A call is a turn of its own, and media is a marker in the text."""

    tags: Mapping[str, str] = field(default_factory=SHAREGPT_TAGS.copy)
    """The names of the keys and roles, as in LLaMA-Factory's dataset_info.json."""

    def __call__(self, sample: Sample, columns: Record) -> Record:
        if isinstance(sample, Pair):
            prompt, chosen, rejected = split_pair(sample, "sharegpt")
            if not prompt or len(chosen) != 1 or len(rejected) != 1:
                raise cannot_hold("sharegpt", "a pair whose sides differ in more than one reply")
            sides = {"chosen": self._turn(chosen[0]), "rejected": self._turn(rejected[0])}
            return {"conversations": [*map(self._turn, prompt)], **sides} | pair_columns(sample, True)
        if not isinstance(sample, Conversation) or sample.shape == "prompt-only":
            raise cannot_hold("sharegpt", kind_of_sample(sample))
        is_kto = sample.shape == "kto"
        messages = sample.messages if is_kto else flagged_messages(sample, {"weight": 0})
        record = {"conversations": [*map(self._turn, messages)]} | extra_columns(sample, True)
        return record | ({"kto_tag": take_label(columns)} if is_kto else {})

    def _turn(self, message: Message) -> Message:
        role, text, calls = message["role"], text_of(message), message.get("tool_calls")
        tag = "function" if calls else _TAG_OF_ROLE.get(role)
        if calls:
            written = [*map(_flat_call, calls)]
            said = json_text(written if len(written) > 1 else written[0])
            text = f"{text}<tool_call>{said}</tool_call>" if text else said
        if (speaker := self.tags.get(f"{tag}_tag") if tag else role) is None:
            raise cannot_hold("a dataset with these `tags`", f"a turn of the kind {tag!r}")
        others = {
            key: value for key, value in message.items() if key not in ("role", "content", "tool_calls")
        }
        return {self.tags["role_tag"]: speaker, self.tags["content_tag"]: text, **others}


def _flat_call(call: Record) -> Record:
    """Arguments are an object, unless they are a text that an object would not be spelt as again."""
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    with suppress(ValueError, RecursionError):
        if isinstance(arguments, str) and json_text(parsed := json.loads(arguments)) == arguments:
            arguments = parsed
    others = {key: value for key, value in call.items() if key not in ("type", "function")}
    return {"name": name, "arguments": arguments} | others


def write_alpaca(sample: Sample, columns: Record) -> Record:
    """Earlier exchanges go into `history`."""
    if isinstance(sample, Pair):
        messages, chosen, rejected = split_pair(sample, "alpaca")
        replies, extras = {"chosen": chosen, "rejected": rejected}, pair_columns(sample, True)
    elif isinstance(sample, Conversation) and sample.shape != "prompt-only":
        is_kto = sample.shape == "kto"
        *messages, last = sample.messages if is_kto else flagged_messages(sample, {"weight": 0})
        replies, extras = {"output": [last]}, extra_columns(sample, True)
        extras |= {"kto_tag": take_label(columns)} if is_kto else {}
    else:
        raise cannot_hold("alpaca", kind_of_sample(sample))
    if messages and messages[0]["role"] == "system":
        extras, messages = {"system": _alpaca_texts(messages[:1], ["system"])[0]} | extras, messages[1:]
    *history, request = _alpaca_texts(messages, [*["user", "assistant"] * (len(messages) // 2), "user"])
    record = {"instruction": request, "input": ""}
    record |= {key: _alpaca_texts(reply, ["assistant"])[0] for key, reply in replies.items()}
    pairs = [[*pair] for pair in zip(history[::2], history[1::2], strict=True)]
    return record | ({"history": pairs} if pairs else {}) | extras


def _alpaca_texts(messages: list[Message], roles: list[str]) -> list[str]:
    if [message["role"] for message in messages] != roles:
        raise cannot_hold("alpaca", "turns other than a system prompt, and requests and replies by turns")
    for message in messages:
        for key, value in message.items():
            if key not in ("role", "content") and not (key in LOSS_KEYS and value and trains_on(message)):
                raise cannot_hold("alpaca", f"a message's {key!r}")
    return [*map(text_of, messages)]


WRITERS: dict[str, RecordWriter] = {
    "messages": MessagesWriter(),
    "sharegpt": SharegptWriter(),
    "alpaca": write_alpaca,
    "prompt-completion": MessagesWriter(splits_prompt=True),
    "openai": write_openai,
}
"""By the names that `--to` takes."""
