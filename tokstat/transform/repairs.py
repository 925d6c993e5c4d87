"""The changes that make a trainer or a template take a sample. None of them changes a word."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tokstat.conversation import Conversation, Message, parts_of
from tokstat.formats.codec import in_call_order, with_messages
from tokstat.formats.edits import text_of
from tokstat.formats.writers import with_arguments
from tokstat.roles import ROLE_KIND
from tokstat.samples import Document, Sample, messages_of

REPAIRS = {
    "role_names": "Role names were changed to the usual ones",
    "text_parts": "Content was made one text, or a list of parts",
    "bare_tools": "Tools were put in OpenAI's form",
    "arguments": "Arguments were made JSON text, or objects",
    "reasoning_keys": "Reasoning was moved to the key that is read",
    "repeated_roles": "Two turns of one role were joined",
    "result_order": "Tool results were put in the order of their calls",
    "empty_system": "An empty system turn was removed",
    "double_bos": "A BOS token that would be doubled was removed",
    "column_types": "Values of a column with several types were made text",
}
"""By the names under which the summary counts them."""
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_ASK, _SAID, _THOUGHT, _VALUE = "probe-question", "probe-answer", "probe-thought", "probe-value"
_ARGUMENTS = {"key": _VALUE, "another": "é"}
"""A template that sorts keys or escapes letters writes these otherwise than their JSON text."""
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
_TOOL = {
    "type": "function",
    "function": {"name": "probe", "description": "A probe.", "parameters": _PARAMETERS},
}


class MessageStyle(NamedTuple):
    """How all the messages of one output are spelt. One type for each key is what lets a table hold them."""

    arguments_as_text: bool = True
    reasoning_key: str = "reasoning_content"
    text_parts: bool = False
    takes_parts: bool = True

    @classmethod
    def probe(cls, render: Callable[[Conversation], str], prefers_parts: bool) -> "MessageStyle":
        """`render` gives the text that the model gets once a sample is written, or nothing if that fails."""

        def shown(style: MessageStyle, tools: list[Any] | None = None, **reply: Any) -> str:
            messages = [{"role": "user", "content": _ASK}, {"role": "assistant", "content": _SAID} | reply]
            return render(Conversation([*map(style.spell, messages)], "openai", tools=tools))

        plain, parts = (shown(cls(text_parts=wanted)) for wanted in (False, True))
        takes_parts = _SAID in parts and "'type'" not in parts
        style = cls(text_parts=takes_parts and (prefers_parts or _SAID not in plain), takes_parts=takes_parts)
        styles = (style._replace(reasoning_key=key) for key in _REASONING_KEYS)
        style = next((one for one in styles if _THOUGHT in shown(one, reasoning_content=_THOUGHT)), style)
        call = {"id": "probe0001", "type": "function", "function": {"name": "probe", "arguments": _ARGUMENTS}}
        as_text, as_object = (
            shown(style._replace(arguments_as_text=wanted), [_TOOL], content="", tool_calls=[call])
            for wanted in (True, False)
        )
        # Text is best if it changes nothing, since a table fills each object with the keys of all the others.
        takes_objects = _VALUE in as_object and str(_ARGUMENTS) not in as_object
        is_text_shown = _VALUE in as_text or not as_object
        return style._replace(arguments_as_text=as_text == as_object or (is_text_shown and not takes_objects))

    def spell(self, message: Message) -> Message:
        if "tool_calls" in message:
            message = with_arguments(message, self.arguments_as_text)
        if self.text_parts and isinstance(message["content"], str):
            message = message | {"content": parts_of(message["content"])}
        if "reasoning_content" in message and self.reasoning_key != "reasoning_content":
            names = {"reasoning_content": self.reasoning_key}
            message = {names.get(key, key): value for key, value in message.items()}
        return message

    def apply(self, sample: Sample) -> Sample:
        return with_messages(sample, lambda messages: [*map(self.spell, messages)])

    def repairs(self, sample: Sample) -> Iterator[str]:
        """Those that reading the record, and then spelling it in this style, amount to."""
        if any(finding.code == "normalised_role" for finding in sample.sides[0].findings):
            yield "role_names"
        for side in sample.sides:
            if not isinstance(side, Conversation):
                continue
            if side.stored_tools and side.stored_tools is not side.tools:
                yield "bare_tools"
            for stored, message in zip(side.stored_messages or side.messages, side.messages, strict=True):
                if isinstance(stored.get("content"), list) != self.text_parts and not side.media:
                    yield "text_parts"
                if len(message) == 2:
                    continue
                if message.get("reasoning_content") and self.reasoning_key not in stored:
                    yield "reasoning_keys"
                calls = (call["function"]["arguments"] for call in message.get("tool_calls", ()))
                if any(isinstance(arguments, str) != self.arguments_as_text for arguments in calls):
                    yield "arguments"


def _usual_roles(messages: list[Message]) -> list[Message]:
    return [message | {"role": ROLE_KIND.get(message["role"], message["role"])} for message in messages]


def _without_empty_system(messages: list[Message]) -> list[Message]:
    return [one for one in messages if one["role"] != "system" or len(one) > 2 or text_of(one).strip()]


def _joined_turns(messages: list[Message]) -> list[Message]:
    joined: list[Message] = []
    for message in messages:
        if joined and _can_join(joined[-1], message):
            first, second = joined[-1]["content"], message["content"]
            if isinstance(first, str) and isinstance(second, str):
                content: Any = "\n\n".join(filter(None, [first, second]))
            else:
                content = [*parts_of(first), *parts_of("\n\n"), *parts_of(second)]
            joined[-1] = joined[-1] | message | {"content": content}
        else:
            joined.append(message)
    return joined


def _can_join(first: Message, second: Message) -> bool:
    """Only if no key is lost, and nothing changes its place: reasoning opens a turn, and calls end it."""
    rest = [
        {key: value for key, value in message.items() if key not in ("content", own)}
        for message, own in ((first, "reasoning_content"), (second, "tool_calls"))
    ]
    return (
        rest[0] == rest[1]
        and first["role"] != "tool"
        and not rest[0].keys() & {*_REASONING_KEYS, "tool_calls"}
    )


def restructure(sample: Sample) -> tuple[Sample, list[str]]:
    """For a sample that is refused as it is. With the repairs that were made."""
    made = []
    steps = {
        "role_names": _usual_roles,
        "empty_system": _without_empty_system,
        "repeated_roles": _joined_turns,
        "result_order": in_call_order,
    }
    for name, step in steps.items():
        before, sample = sample, with_messages(sample, step)
        made += [name] * ([*map(messages_of, before.sides)] != [*map(messages_of, sample.sides)])
    return sample, made


def without_bos(sample: Sample, bos: str) -> Sample:
    """Without the BOS token at the start of its text."""
    if isinstance(sample, Document):
        return replace(sample, text=sample.text.removeprefix(bos))
    first = next(iter(messages_of(sample.sides[0])), None)
    if first is None or not isinstance(first["content"], str):
        return sample
    stripped = first | {"content": first["content"].removeprefix(bos)}
    return with_messages(sample, lambda messages: [stripped if one == first else one for one in messages])
