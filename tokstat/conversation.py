"""A conversation and its parts, in the one form that every dialect is read into."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from tokstat.errors import TokstatError
from tokstat.findings import Finding
from tokstat.segments import Segments
from tokstat.text import find

Message = dict[str, Any]
"""Besides the keys that `Conversation` describes, it keeps whatever keys it was stored with."""
Modality = Literal["image", "video", "audio"]

MODALITIES: tuple[Modality, ...] = ("image", "video", "audio")
LOSS_KEYS = ("weight", "loss", "loss_weight", "loss_mask", "step_loss_mask", "train")
"""The keys with which a message turns its own loss on or off."""
CALLS_AS_TEXT, TOOLS_AS_TEXT = "function_calls", "functions"
"""The keys under which Olmo's messages hold their calls and their tools, already written out."""


class ThinkTags(NamedTuple):
    """The markers around reasoning that is written inside a message's text."""

    open: str = "<think>"
    close: str = "</think>"

    @classmethod
    def parse(cls, text: str) -> "ThinkTags":
        tags = [tag.strip() for tag in text.split(",")] if "," in text else text.split()
        if len(tags) != 2 or not all(tags) or tags[0] == tags[1]:
            raise TokstatError(
                f"--think-tags takes two different tags, as in '<think>,</think>', not {text!r}."
            )
        return cls(*tags)

    def split(self, message: Message, text: str) -> list[tuple[int, int, bool]]:
        """The stretches of a message's `text` around the tags, each with whether it is reasoning.

        A closing tag that comes first ends a block that the prompt opened, unless the message keeps its
        reasoning in a field. An open block runs to the end.
        """
        if message["role"] != "assistant":
            return [(0, len(text), False)]
        opening, closing = find(text, self.open, 0), find(text, self.close, 0)
        inside = closing >= 0 and not 0 <= opening < closing and not message.get("reasoning_content")
        stretches, at = [], 0
        while (found := closing if inside else opening) >= 0:
            stretches.append((at, found, inside))
            at, inside = found + len(self.close if inside else self.open), not inside
            if 0 <= opening < at:
                opening = find(text, self.open, at)
            if 0 <= closing < at:
                closing = find(text, self.close, at)
        return [*stretches, (at, len(text), inside)]


@dataclass(frozen=True, slots=True)
class MediaRef:
    """An image, video or audio clip as the record names it. Nothing has been opened yet."""

    kind: Modality
    source: str | bytes | tuple[str | bytes, ...] | None = None
    """A path, URL or data URI; a file's bytes; or a video's frames."""
    width: int | None = None
    height: int | None = None
    frames: int | None = None
    fps: float | None = None
    samples: int | None = None
    sample_rate: int | None = None
    duration: float | None = None
    detail: str | None = None
    """OpenAI's `low`, `high` or `auto`."""
    options: tuple[tuple[str, Any], ...] = ()
    """The part's own resizing and sampling keys, such as `max_pixels`. Only some trainers read them."""


@dataclass(slots=True, kw_only=True)
class SideBase:
    """What every kind of sequence has."""

    media: tuple[MediaRef, ...] = ()
    """In order of appearance. Items that no part stands for (the text holds the model's own
    placeholder instead) come in their column's order."""
    findings: tuple[Finding, ...] = ()
    estimate: bool = False
    """A trainer would get something else than this reading, so its count is an estimate."""
    rendered: Segments | None = None
    """Set by a trainer whose reading of a record already fixes its text."""

    @property
    def sides(self) -> tuple[Self]:
        return (self,)


@dataclass(slots=True)
class Conversation(SideBase):
    """Messages, in the form that `apply_chat_template` takes.

    A message has a `role` and a `content`, and no key whose value is None. Content is a string, or,
    only where the message holds media, a list of `{"type": "text", "text": ...}` parts and bare
    `{"type": "image"}`, `{"type": "video"}` and `{"type": "audio"}` parts. Reasoning is under
    `reasoning_content`, and calls are under `tool_calls` in OpenAI's form.
    """

    messages: list[Message]
    shape: str
    """The name of the record's format, as `--format` takes it."""
    tools: list[Any] | None = None
    template_args: dict[str, Any] | None = None
    completion_start: int | None = None
    """The index of the completion's first message, where the record says which part is its prompt."""
    stored_messages: list[Message] | None = None
    """For a record in OpenAI's dialect, each of `messages` as it was stored. A message that needed no
    change is the same object in both lists, and if none did, so is the list. None for other shapes,
    with media, and where roles were renamed or messages were merged, split or added."""
    stored_tools: Any = None
    """The record's `tools` as its renderer is to get them: `tools` itself if they needed no change."""
    response_format: dict[str, Any] | None = None
    """The schema that an OpenAI request asks the reply to follow."""


def as_text_parts(*texts: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


def is_text_part(part: Any) -> bool:
    return type(part) is dict and part.get("type") == "text" and isinstance(part.get("text"), str)


def parts_of(content: str | list[Any]) -> list[Any]:
    return as_text_parts(content) if isinstance(content, str) else content


def is_same_turn(left: Message, right: Message) -> bool:
    """Equality alone would miss arguments in another order, and 1.0 or true for 1."""
    return left == right and repr(left.get("tool_calls")) == repr(right.get("tool_calls"))


def are_same_turns(left: list[Message], right: list[Message]) -> bool:
    return left == right and all(map(is_same_turn, left, right))


def trains_on(message: Message) -> bool:
    """Whether the message is trained on: as its loss flag says, or else if it is the assistant's."""
    for key in filter(message.__contains__, LOSS_KEYS):
        value: Any = message[key]
        if isinstance(value, str):
            return value.strip().lower() not in ("0", "0.0", "false", "no")
        if hasattr(value, "__float__") and not getattr(value, "ndim", 0):  # numpy's numbers too.
            return bool(value > 0)
    return bool(message["role"] == "assistant")
