"""What a renderer is given, and what those without a template have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from tokstat.conversation import Conversation, Message, Modality, ThinkTags
from tokstat.findings import Finding
from tokstat.segments import (
    LABEL,
    LABEL_BITS,
    UNATTRIBUTED,
    Piece,
    Segments,
    TokenRun,
    as_template,
    content_code,
)


class Placeholders(NamedTuple):
    """How the processor wants media to appear in the text."""

    text: Callable[[Modality], str]
    pattern: re.Pattern[str] | None


@dataclass(frozen=True)
class RenderSetup:
    model: str
    method: str
    count: Callable[[str], int]
    encode: Callable[[list[str]], list[list[int]]]
    """Gives the ids of each text, without special tokens around them."""
    prefix: tuple[int, ...]
    """With `suffix`, the ids that the tokenizer puts around a plain text."""
    suffix: tuple[int, ...]
    encoding: str | None
    """The name of an OpenAI encoding."""
    special: re.Pattern[str] | None
    """Matches the tokenizer's control tokens."""
    tags: ThinkTags
    placeholders: Placeholders
    templates: Mapping[str, str]
    """By use: `default`, `tool_use`, `video`."""
    named_tokens: Mapping[str, str]
    arguments: Mapping[str, Any]
    """For the template: `add_generation_prompt`, and the user's own."""
    now: datetime
    reference: bool = False
    """Take no shortcut."""
    reshape: bool = True
    """Change a message that the template does not take as it is."""
    lacks_template: bool = False
    """The model should have a chat template, so an estimate has to stand in for all that one would write."""
    from_processor: bool = False
    """The template is a processor's, which takes every record."""
    processor_wraps: bool = False
    """The processor puts `prefix` and `suffix` around a prompt that does not start with BOS."""
    drops_nulls: bool = True
    """A template does not see a message's null values."""
    copies_reasoning: bool = True
    """A template sees a message's reasoning as both `reasoning_content` and `thinking`."""
    chat_ids: Callable[..., list[int] | None] | None = None
    """For a tokenizer that does more than render and encode: from messages, tools and arguments to ids."""
    spell: Callable[[list[int]], list[TokenRun]] | None = None
    """For a format that is built in ids: their control tokens, and the stretches of text between them."""


def tag_finder(tags: ThinkTags) -> Callable[[str], bool]:
    """Says whether a text holds either tag. Looking for one character first is several times faster."""
    (opening, closing), first, other = tags, tags.open[0], tags.close[0]
    return lambda text: (first in text and opening in text) or (other in text and closing in text)


class Renderer(ABC):
    def __init__(self, setup: RenderSetup) -> None:
        self.setup, self._has_tags = setup, tag_finder(setup.tags)

    @abstractmethod
    def render(self, conversation: Conversation) -> Segments:
        """Raises `RecordError` for a conversation that cannot be rendered."""

    def content(self, index: int, message: Message) -> list[Piece]:
        """A message's content, cut around the tags of any reasoning in it."""
        if not isinstance(text := message["content"], str):
            placeholder = self.setup.placeholders.text
            text = "".join(part["text"] if "text" in part else placeholder(part["type"]) for part in text)
        parts = self.label_reasoning(message, text, content_code(index, message["role"]))
        return [(part, code, ()) for part, code in parts if part]

    def label_reasoning(self, message: Message, text: str, code: int) -> list[tuple[str, int]]:
        """The `text` of a message in parts that have `code`, but for any reasoning and the tags around it."""
        if message["role"] != "assistant" or not self._has_tags(text):
            return [(text, code)]
        parts, at = [], 0
        for start, end, is_reasoning in self.setup.tags.split(message, text):
            own = code & ~LABEL_BITS | LABEL["reasoning"] if is_reasoning else code
            parts += [(text[at:start], as_template(code)), (text[start:end], own)]
            at = end
        return [part for part in parts if part[0]]


def reconcile(segments: Segments, ids: list[int] | None, count: Callable[[str], int]) -> Segments:
    """`segments` if they have as many tokens as the model's own code gave, and else its unlabelled `ids`."""
    if ids is None or segments.length(count) == len(ids):
        return segments
    unlabelled = Segments.of([("", UNATTRIBUTED, tuple(ids))], estimate=segments.estimate)
    note = "the model's own code gives other tokens than the rendered text; its count is used"
    unlabelled.findings = (*segments.findings, Finding("unattributed", note))
    return unlabelled
