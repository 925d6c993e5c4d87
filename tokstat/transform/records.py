"""Writing a conversation back as a record in one of the standard shapes."""

from collections.abc import Callable, Mapping
from typing import Any

import orjson

from tokstat.conversation import LOSS_KEYS, Conversation, Message, trains_on
from tokstat.measure.counter import TokenCounter
from tokstat.measure.measurement import Measurement
from tokstat.run.reading import Task
from tokstat.samples import Document, Pair, Passages, Sample, TokenIds, messages_of
from tokstat.transform.media import Style, place

Record = dict[str, Any]
Encoded = bytes | Record
"""A line of JSON, or the record itself if JSON would change one of its values."""

CONVERSATIONS, PAIRS, PROMPTS, DOCUMENTS = "conversations", "preference pairs", "prompts", "documents"
TOKENIZED, EMBEDDING = "token ids", "embedding rows"


def kind_of(sample: Sample) -> str:
    if isinstance(sample, Conversation):
        return PROMPTS if sample.shape == "prompt-only" else CONVERSATIONS
    return {Pair: PAIRS, Passages: EMBEDDING, Document: DOCUMENTS, TokenIds: TOKENIZED}[type(sample)]


def untrained(message: Message) -> Message:
    """With `weight: 0`, and any other flag for its loss turned off too."""
    if not trains_on(message):
        return message
    flags = {key: False if isinstance(message[key], bool) else 0 for key in LOSS_KEYS if key in message}
    return message | flags | {"weight": 0}


def map_sides(sample: Any, change: Callable[[Any], Any]) -> Any:
    return Pair(*map(change, sample.sides)) if isinstance(sample, Pair) else change(sample)


def as_record(sample: Sample, messages: list[Message], columns: Mapping[Any, Any], style: Style) -> Record:
    """The record of a conversation, a pair, a prompt or a document, followed by its other `columns`.

    `messages` stand for those of its first side, one for one.
    """
    media: dict[str, list[Any]] = {}
    side, record = sample.sides[0], Record()
    conversation = side if isinstance(side, Conversation) else Conversation([], side.shape)
    if side.media:
        messages, media = place(messages, side.media, style)
    if isinstance(sample, Pair):
        record = _pair(sample, messages, style, media)
    elif isinstance(side, Document):
        record["text"] = side.text
    elif side.shape == "prompt-only":
        record["prompt"] = messages
    elif (start := conversation.completion_start) and start > 1:  # Replies within a prompt are not trained.
        record["messages"] = [*map(untrained, messages[:start]), *messages[start:]]
    else:
        record["messages"] = messages
    if conversation.tools is not None:
        record["tools"] = conversation.tools
    if conversation.template_args:
        record["chat_template_kwargs"] = conversation.template_args
    if conversation.response_format:
        record["response_format"] = conversation.response_format
    record.update(media)
    for key, value in columns.items():
        record.setdefault(key, value)
    return record


def _pair(pair: Pair, good: list[Message], style: Style, media: dict[str, Any]) -> Record:
    """It adds the rejected side's own items to `media`."""
    chosen, rejected, bad = pair.chosen, pair.rejected, messages_of(pair.rejected)
    bad, own = place(bad, rejected.media, style) if rejected.media else (bad, {})
    media.update({f"rejected_{key}": items for key, items in own.items() if items != media.get(key)})
    if isinstance(chosen, Document) and isinstance(rejected, Document):
        return {"chosen": chosen.text, "rejected": rejected.text}
    assert isinstance(chosen, Conversation) and isinstance(rejected, Conversation)
    start = chosen.completion_start or 0
    if chosen.messages[:start] != rejected.messages[:start] or (chosen.media and good[:start] != bad[:start]):
        start = 0  # Each side has a prompt of its own.
    return {"prompt": good[:start], "chosen": good[start:], "rejected": bad[start:]}


def count_written(counter: TokenCounter, records: list[Any], task: Task) -> Measurement:
    """Count records in a standard shape, whatever shape the run was told that its input has."""
    return counter.measure_batch(records, task.folder, task.dataset, standard=True)


def encode(record: Any) -> Encoded:
    try:
        line = orjson.dumps(record, option=orjson.OPT_PASSTHROUGH_DATETIME)
        return record if b"null" in line and orjson.loads(line) != record else line  # It has no NaN.
    except (
        TypeError
    ):  # Bytes, a date, a huge integer or a lone surrogate, which the writer knows how to keep.
        return record  # type: ignore[no-any-return]


def with_columns(record: Encoded, columns: Record) -> Encoded:
    """`record` must be an object that lacks these columns."""
    if isinstance(record, bytes):
        if isinstance(added := encode(columns), bytes):
            return added if record == b"{}" else b"%b,%b" % (record[:-1], added[1:])
        record = dict(orjson.loads(record))
    return record | columns
