"""A dataset's reading and writing, side by side."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

from tokstat.conversation import Conversation, Message
from tokstat.formats.edits import text_of
from tokstat.formats.media_writers import MediaForm
from tokstat.formats.parser import Parser
from tokstat.formats.values import Record
from tokstat.formats.writers import WRITERS, RecordWriter
from tokstat.samples import Sample, Side, with_sides


class Codec(NamedTuple):
    """A record that is changed keeps its shape: `edits` and `TurnPlaces` need only `read` for that."""

    read: Parser
    """Takes a decoded record. A trainer's raises `skipped` or `fatal`."""
    write: RecordWriter = WRITERS["messages"]
    """Writes a sample that came in another shape, as a record that `read` takes."""
    untrained: Mapping[str, Any] = MappingProxyType({"weight": 0})
    """The keys that turn a message's loss off. Reading the record back shows whether they do."""
    is_templated: bool = True
    """False if prompts are written as strings, which the trainer puts in no chat template."""
    media: MediaForm = MediaForm()
    reserved: tuple[str, ...] = ()
    """Names that a further column must not have beside text, since the trainer would misread it."""


def with_messages(sample: Sample, change: Callable[[list[Message]], list[Message]]) -> Sample:
    """The sample with `change` applied to the list of messages of each side."""

    def changed(side: Side) -> Side:
        if not isinstance(side, Conversation):
            return side
        if start := side.completion_start:  # A change may merge or remove messages.
            prompt, completion = change(side.messages[:start]), change(side.messages[start:])
            return replace(side, messages=prompt + completion, completion_start=len(prompt))
        return replace(side, messages=change(side.messages))

    return with_sides(sample, map(changed, sample.sides))


def with_markers(sample: Sample) -> Sample:
    """Each content is a string, with a marker such as `<image>` for each media item."""
    return with_messages(sample, lambda messages: [one | {"content": text_of(one)} for one in messages])


def in_call_order(messages: list[Message]) -> list[Message]:
    """The results of parallel calls go in the order of the calls, where their ids match one to one."""
    ordered = [*messages]
    for start, message in enumerate(messages, 1):
        if len(ids := [str(call.get("id")) for call in message.get("tool_calls", ())]) > 1:
            results = {str(one.get("tool_call_id")): one for one in messages[start : start + len(ids)]}
            if len(results) == len(ids) and results.keys() == {*ids} - {"None"}:
                ordered[start : start + len(ids)] = [results[one] for one in ids]
    return ordered


def renamed(record: Record, names: Mapping[str, str]) -> Record:
    return {names.get(key, key): value for key, value in record.items()}


def writing_as(write: RecordWriter, names: Mapping[str, str]) -> RecordWriter:
    """A writer whose columns have other names."""
    return lambda sample, columns: renamed(write(sample, columns), names)


def beside(record: Record, columns: Mapping[Any, Any], reserved: tuple[str, ...] = ()) -> Record:
    """The record and further columns. One whose name is taken or reserved gets `original_` in front."""
    whole = dict(record)
    for key, value in columns.items():
        name = key
        while name in whole or name in reserved or (name != key and name in columns):
            name = f"original_{name}"
        whole[name] = value
    return whole
