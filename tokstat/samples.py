"""The kinds of sample that a record can be read as."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tokstat.conversation import Conversation, Message, SideBase

IGNORED = -100
"""The label of a token that is not trained."""


@dataclass(slots=True)
class Document(SideBase):
    """A text without roles."""

    text: str
    shape: str


@dataclass(slots=True)
class TokenIds(SideBase):
    """A sequence that is already tokenized."""

    ids: Sequence[int]
    """A list, or an `array` of 64-bit integers, as are the labels."""
    labels: Sequence[int] | None
    shape: str
    is_cut: bool | None = None
    """Whether it lost its end to a limit, if that is known."""

    def is_shifted(self) -> bool:
        """Whether each label is the id of the next position, and not of its own."""
        places = zip(self.labels or (), self.ids, self.ids[1:], strict=False)
        trained = [place for place in places if place[0] != IGNORED]
        moved = sum(label != own for label, own, _ in trained)
        return moved > 1 and all(label == following for label, _, following in trained)


Side = Conversation | Document | TokenIds
"""What the model reads as one sequence."""


@dataclass(slots=True)
class Pair:
    """A preference pair. Each side is whole, with the prompt."""

    chosen: Side
    rejected: Side

    @property
    def sides(self) -> tuple[Side, ...]:
        return self.chosen, self.rejected


@dataclass(slots=True)
class Passages:
    """The texts of an embedding or reranker row, which the model reads one at a time."""

    sides: tuple[Side, ...]


Sample = Side | Pair | Passages
"""The first of its `sides` has the record's shape and findings."""


def with_sides(sample: Sample, sides: Iterable[Side]) -> Sample:
    """A sample of the same kind."""
    if isinstance(sample, Passages):
        return Passages((*sides,))
    return Pair(*sides) if isinstance(sample, Pair) else next(iter(sides))


def kind_of_sample(sample: Sample) -> str:
    """In the plural. Samples of different kinds have no shape in common."""
    if isinstance(sample, Conversation):
        return {"prompt-only": "prompts", "kto": "labelled completions"}.get(sample.shape, "conversations")
    kinds = {
        Pair: "preference pairs",
        Passages: "embedding rows",
        Document: "documents",
        TokenIds: "token ids",
    }
    return kinds[type(sample)]


def messages_of(side: Side | None) -> list[Message]:
    return side.messages if isinstance(side, Conversation) else []
