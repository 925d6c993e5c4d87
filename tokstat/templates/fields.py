"""The stretches of a conversation that a template copies into its text, and rewriting them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tokstat.conversation import LABEL, ROLE_LABEL, Message, ThinkTags

Path = tuple[Any, ...]


class Field(NamedTuple):
    path: Path
    """The keys that lead from the list of messages to a string."""
    start: int
    end: int
    text: str
    label: int
    kind: str
    """What a finding calls it."""

    @property
    def owner(self) -> int:
        return int(self.path[0])


def find_fields(messages: list[Message], tags: ThinkTags) -> list[Field]:
    return [
        field
        for index, message in enumerate(messages)
        for field in _fields(index, message, tags)
        if field.text
    ]


def _fields(index: int, message: Message, tags: ThinkTags) -> Iterator[Field]:
    role, content = message["role"], message["content"]
    label = ROLE_LABEL.get(role, LABEL["text"])
    if isinstance(reasoning := message.get("reasoning_content"), str):
        yield Field(
            (index, "reasoning_content"), 0, len(reasoning), reasoning, LABEL["reasoning"], "reasoning"
        )
    if isinstance(content, str):
        texts: list[tuple[Path, str]] = [((index, "content"), content)]
    else:
        texts = [
            ((index, "content", at, "text"), part["text"])
            for at, part in enumerate(content)
            if "text" in part
        ]
    for path, text in texts:
        for start, end, thinking in tags.split(message, text):
            stretch = text[start:end]
            if stretch.isspace() and len(stretch) < len(text):
                continue  # Padding around a tag.
            if thinking:
                yield Field(path, start, end, stretch, LABEL["reasoning"], "reasoning")
            else:
                yield Field(path, start, end, stretch, label, f"role {role!r}")
    for path, function in functions(index, message):
        for key in ("name", "arguments"):
            if isinstance(value := function.get(key), str):
                yield Field((*path, key), 0, len(value), value, label, "tool calls")


def functions(index: int, message: Message) -> Iterator[tuple[Path, dict[str, Any]]]:
    for at, call in enumerate(message.get("tool_calls") or ()):
        if isinstance(function := call.get("function"), dict):
            yield (index, "tool_calls", at, "function"), function


def rewrite(messages: list[Message], changes: Iterable[tuple[Field, str]]) -> list[Message]:
    """A copy in which each field is replaced. The fields of one string must come in order."""
    for field, text in reversed(list(changes)):
        messages = update(messages, field.path, lambda old: old[: field.start] + text + old[field.end :])  # noqa: B023
    return messages


def update(value: Any, path: Path, change: Callable[[Any], Any]) -> Any:
    if not path:
        return change(value)
    copy = value.copy()
    copy[path[0]] = update(value[path[0]], path[1:], change)
    return copy
