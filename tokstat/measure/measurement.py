"""All that is known about a batch of records."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tokstat.conversation import Conversation, Modality, Note
from tokstat.errors import RecordError
from tokstat.measure.counting import Counted
from tokstat.measure.tool_use import ToolUse
from tokstat.media.pipeline import Expanded
from tokstat.segments import BODY, PART_BITS, REPLY, Segments, message_of
from tokstat.trainers.batch import Ints, Spans
from tokstat.trainers.examples import Examples, Surprise

NONE = -1
"""In a column of counts, where there is nothing to count."""


@dataclass
class Measurement:
    """Record `i` is sequence `i`. Further sequences, such as rejected sides, follow the last record."""

    sequences: list[Segments]
    conversations: list[Conversation | None]
    """For each sequence. None where the record could not be read or rendered."""
    digests: list[int]
    """For each record."""
    notes: dict[int, list[Note]] = field(default_factory=dict)
    errors: dict[int, RecordError] = field(default_factory=dict)
    further: list[int] = field(default_factory=list)
    """The record of each sequence after the last record."""
    rejected: dict[int, int] = field(default_factory=dict)
    """From a pair's record to its second sequence."""
    media: dict[int, Expanded] = field(default_factory=dict)
    cued: dict[int, Segments] = field(default_factory=dict)
    """Each record that is only a prompt, with the generation cue."""
    cued_lengths: dict[int, int] = field(default_factory=dict)
    unknown_tokens: Ints | None = None
    """For each sequence, if the tokenizer has such a token."""
    examples: Examples | None = None
    """What a trainer keeps of each sequence."""
    surprises: list[Surprise] = field(default_factory=list)
    """A trainer's findings. A whole batch can have one, so its message is only made on demand."""
    estimate: bool = False
    """Every count is one, because of an option of the trainer."""

    counted: Counted = field(init=False)
    trained: Spans = field(init=False)
    """Apart, and not empty."""
    completion_start: Ints = field(init=False)
    """For each sequence, the first message of its completion if the record says, and else 0."""
    reasoning_owners: Ints = field(init=False)
    """The sequence of each turn that has stored reasoning."""
    reasoning_tokens: Ints = field(init=False)

    def note(self, sequence: int, note: Note) -> None:
        self.notes.setdefault(self.record_of(sequence), []).append(note)

    def record_of(self, sequence: int) -> int:
        size = len(self.digests)
        return sequence if sequence < size else self.further[sequence - size]

    def items(self, sequence: int) -> list[Modality]:
        return [item.kind for item in self.media[sequence].splices] if sequence in self.media else []

    @cached_property
    def records(self) -> Ints:
        """For each sequence."""
        return np.concatenate([np.arange(len(self.digests)), np.array(self.further, np.int64)])

    @cached_property
    def longest(self) -> Ints:
        """For each record, the first of its longest sequences, which gives it its length."""
        if not self.further:
            return self.records
        order = np.lexsort((-self.counted.total, self.records))
        longest: Ints = order[np.searchsorted(self.records[order], np.arange(len(self.digests)))]
        return longest

    @cached_property
    def trainable(self) -> Ints:
        """For each sequence."""
        owner, start, end = self.trained
        return np.bincount(owner, end - start, len(self.sequences)).astype(np.int64)

    @cached_property
    def tool_use(self) -> ToolUse:
        return ToolUse(self.conversations, self.counted)

    @cached_property
    def prompt_and_completion(self) -> tuple[Ints, Ints]:
        """For each sequence, the tokens before its completion and from there on. `NONE` without roles.

        The completion starts after a header: of the message that the record names, or else of the last reply.
        """
        counted = self.counted
        codes, first, message = counted.codes, counted.first[:-1], message_of(counted.codes)
        said = codes & PART_BITS >= BODY
        last_reply = np.maximum.reduceat(np.where(said & (codes & REPLY > 0), message, -1), first)
        target = np.where(self.completion_start > 0, self.completion_start, last_reply)[counted.owner]
        inside = said & (message >= target) & (target >= 0)
        prompt = np.minimum.reduceat(np.where(inside, counted.start, counted.total[counted.owner]), first)
        completion = counted.total - prompt
        prompt[[*self.cued_lengths]] = [*self.cued_lengths.values()]
        completion[[*self.cued_lengths]] = 0
        has_roles = np.maximum.reduceat(message, first) >= 0
        return np.where(has_roles, prompt, NONE), np.where(has_roles, completion, NONE)
