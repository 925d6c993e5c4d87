"""A conversation while it is being read."""

from dataclasses import dataclass, field

from tokstat.conversation import Message, Note


@dataclass(slots=True)
class Draft:
    """Messages are final except for media: such content is still a list of strings and MediaRefs."""

    messages: list[Message] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    dialect: str | None = None
    """The first format whose own way of writing a message, part or tool was seen."""
    thinking: Message | None = None
    """A message made of a Responses reasoning item, which the next assistant message completes."""

    def saw(self, dialect: str) -> None:
        self.dialect = self.dialect or dialect

    def note(self, code: str, message: str) -> None:
        self.notes.append((code, message))

    def hidden_reasoning(self) -> None:
        self.note("dropped_content", "redacted or encrypted reasoning has no text to count")

    def branch(self, messages: list[Message]) -> "Draft":
        """A draft of `messages` that can be extended without changing this one."""
        return Draft([dict(message) for message in messages], list(self.notes), self.dialect)
