"""The tests that a record must pass, once it is read back by the trainer's own encoder, to be written.

Each gives the reason why it must not be written, or None.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tokstat.conversation import LOSS_KEYS, Conversation, Message, trains_on
from tokstat.errors import RecordError
from tokstat.formats import Parser
from tokstat.formats.columns import MARKER
from tokstat.formats.edits import text_of
from tokstat.measure.counter import TokenCounter
from tokstat.measure.measurement import Measurement
from tokstat.samples import Document, Sample, Side, messages_of
from tokstat.segments import Segments
from tokstat.text import excerpt
from tokstat.transform.measured import MeasuredRecord


def differs(meant: Sample, read: Sample) -> bool:
    """For a record that was changed in its own shape, and so must read exactly as it was meant to."""
    return [*map(_content, meant.sides)] != [*map(_content, read.sides)]


def reads_as(meant: Sample, record: Any, read: Parser) -> bool:
    try:
        return not differs(meant, read(record))
    except RecordError:
        return False


def _content(side: Side) -> object:
    if not isinstance(side, Conversation):
        return (side.text, side.media) if isinstance(side, Document) else side
    messages = [
        message
        if _FLAG_KEYS.isdisjoint(message)
        else {key: one for key, one in message.items() if key not in _FLAG_KEYS}
        for message in side.messages
    ]
    return messages, side.tools, side.template_args, side.media


_FLAG_KEYS = frozenset((*LOSS_KEYS, "training"))


def _is_reshaped(segments: Segments) -> bool:
    """Whether the template did not take the record as it is stored."""
    return any(one.code == "reshaped" for one in segments.findings)


def train_alike(
    counter: TokenCounter,
    before: list[Any],
    after: list[Any],
    folder: str | None,
    dataset: int,
    measured: Measurement | None = None,
) -> bool:
    """Whether records that are only stored in another type have the same ids, trained tokens and errors.

    The template must also go on taking as stored those that it took so. `measured` spares rendering `after`.
    """
    old = counter.render_batch(before, folder, dataset)
    new = measured or counter.render_batch(after, folder, dataset)
    if _before_tokenizing(old) == _before_tokenizing(new):
        return True

    def training(side: Measurement) -> list[object]:
        counted, errors = side.counted, {at: error.code for at, error in side.errors.items()}
        return [counted.all_ids.tobytes(), counted.total.tolist(), side.trainable.tolist(), errors]

    pairs = zip(old.sequences, new.sequences, strict=True)
    old, new = counter.count_rendered(old, dataset), measured or counter.count_rendered(new, dataset)
    return training(old) == training(new) and all(_is_reshaped(b) <= _is_reshaped(a) for a, b in pairs)


def _before_tokenizing(rendered: Measurement) -> list[object]:
    """What decides the ids and the mask, of all that another type can change."""
    starts = [(one.shape, one.completion_start) for one in rendered.sides if isinstance(one, Conversation)]
    return [rendered.sequences, starts, {at: error.code for at, error in rendered.errors.items()}]


def lacks_prompt(sample: Sample) -> bool:
    """Whether all its requests are empty, as when a config names a column that the record lacks."""
    side = sample.sides[0]
    requests = [one for one in messages_of(side) if one["role"] == "user"]
    return bool(requests) and not (side.media or any(one.get("content") for one in requests))


def wrongly_trained(meant: Iterable[bool | None], read: MeasuredRecord) -> bool | None:
    """`meant` says for each reply whether it is to be trained, or None if either will do.

    True if a reply is trained that must not be, and false if one is not that must be.
    """
    trained = read.trained_messages()
    replies = (at for at, message in enumerate(read.messages) if message["role"] == "assistant")
    for wanted, at in zip(meant, replies, strict=False):
        if wanted is not None and trained.get(at, wanted) != wanted:
            return not wanted
    return None


def loss_in_conversion(meant: Sample, read: MeasuredRecord, has_trainer: bool) -> str | None:
    """For a record in another shape. A trainer may regroup its turns, but must see all that they say.

    Without a trainer there is no mask to ask, so the record itself must say which replies are trained.
    """
    if len(meant.sides) != len(read.sample.sides):
        return "the trainer would not read it as the same kind of record"
    for side, other in zip(meant.sides, read.sample.sides, strict=True):
        if lost := _lost(side, other):
            return f"the trainer would not read {lost}"
    if isinstance(meant, Conversation) and meant.shape != "kto":
        on = _trained_replies(meant)
        if not has_trainer and isinstance(read.sample, Conversation) and on == _trained_replies(read.sample):
            return None
        is_aligned = len(on) == sum(one["role"] == "assistant" for one in read.messages)
        if not all(on) and (not is_aligned or wrongly_trained([None if one else False for one in on], read)):
            return "the trainer would train a reply that the record leaves untrained"
    return None


def _trained_replies(side: Conversation) -> list[bool]:
    start, messages = side.completion_start or 0, enumerate(side.messages)
    return [at >= start and trains_on(one) for at, one in messages if one["role"] == "assistant"]


def _lost(meant: Side, read: Side) -> str | None:
    if sorted(ref.kind for ref in meant.media) != sorted(ref.kind for ref in read.media):
        return "its media"
    if isinstance(meant, Conversation):
        tools, arguments = (
            (read.tools, read.template_args) if isinstance(read, Conversation) else (None, None)
        )
        if len(meant.tools or ()) != len(tools or ()):
            return "its tools"
        if not (meant.template_args or {}).items() <= (arguments or {}).items():
            return "its chat_template_kwargs"
        if meant.messages == messages_of(read):
            return None
    if [*_calls(messages_of(meant))] != [*_calls(messages_of(read))]:
        return "its tool calls"
    whole, at = "".join(_texts(read)), 0
    for text in _texts(meant):
        if (at := whole.find(text.strip(), at)) < 0:
            return f"the text {excerpt(text, 40)!r}"
        at += len(text.strip())
    return None


def _texts(side: Side) -> Iterator[str]:
    if isinstance(side, Document):
        yield side.text
    for message in messages_of(side):
        yield message.get("reasoning_content", "")
        yield MARKER.sub("", text_of(message))


def _calls(messages: list[Message]) -> Iterator[tuple[Any, Any]]:
    for message in messages:
        for call in message.get("tool_calls", ()):
            function = call.get("function", call)
            arguments = function.get("arguments")
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
            yield function.get("name"), arguments
