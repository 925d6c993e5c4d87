"""All that is known about a batch of records."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tokstat.arrays import Ints
from tokstat.conversation import Modality
from tokstat.errors import RecordError
from tokstat.findings import Finding
from tokstat.measure.tool_use import ToolUse
from tokstat.media.expander import Expanded
from tokstat.samples import Sample, Side
from tokstat.segments import BODY, PART_BITS, REPLY, TEMPLATE, Segments, message_of
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.spans import Bools
from tokstat.trainers.cuts import BatchFinding
from tokstat.trainers.outcome import Outcome

NONE = -1
"""In a column of counts, where there is nothing to count."""


@dataclass
class Measurement:
    """Record `i` is sequence `i`. Further sequences, such as rejected sides, follow the last record."""

    samples: list[Sample | None]
    """For each record. None where it could not be read or rendered."""
    sides: list[Side | None]
    """For each sequence, as are `sequences`."""
    sequences: list[Segments]
    digests: list[int]
    """For each record."""
    findings: dict[int, list[Finding]] = field(default_factory=dict)
    errors: dict[int, RecordError] = field(default_factory=dict)
    further: list[int] = field(default_factory=list)
    """The record of each sequence after the last record."""
    rejected: dict[int, int] = field(default_factory=dict)
    """From a pair's record to its second sequence."""
    media: dict[int, Expanded] = field(default_factory=dict)
    prompts: dict[int, Segments] = field(default_factory=dict)
    """Each `Segments.prompt` by its sequence, with media expanded."""
    estimates: list[int] = field(default_factory=list)
    """The sequences whose counts are estimates."""
    unknown_tokens: Ints | None = None
    """For each sequence, if the tokenizer has such a token."""
    batch_findings: list[BatchFinding] = field(default_factory=list)

    counted: TokenBatch = field(init=False)
    outcome: Outcome = field(init=False)
    reasoning_owners: Ints = field(init=False)
    """The sequence of each turn that has stored reasoning."""
    reasoning_tokens: Ints = field(init=False)

    def add_finding(self, sequence: int, finding: Finding) -> None:
        self.findings.setdefault(self.record_of(sequence), []).append(finding)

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
    def is_counted(self) -> Bools:
        """For each record. Ask only once all errors are known."""
        return ~np.isin(np.arange(len(self.digests)), [*self.errors])

    @property
    def trainable(self) -> Ints:
        """For each sequence, before the cut."""
        return self.outcome.trained.counts

    @cached_property
    def bare_prompts(self) -> list[int]:
        """The records whose completion is yet to be generated."""
        return [at for at, side in enumerate(self.sides) if side and side.shape == "prompt-only"]

    @cached_property
    def trained_messages(self) -> list[dict[int, bool]]:
        """For each sequence, whether the mask takes in each message, of those with tokens of their own."""
        counted, message = self.counted, message_of(self.counted.codes)
        said = np.flatnonzero((counted.label != TEMPLATE) & (counted.size > 0) & (message >= 0))
        trained = self.outcome.trained.within(counted.spans(said)) > 0
        found: list[dict[int, bool]] = [{} for _ in self.sequences]
        columns = counted.owner[said].tolist(), message[said].tolist(), trained.tolist()
        for sequence, at, is_trained in zip(*columns, strict=True):
            found[sequence][at] = is_trained or found[sequence].get(at, False)
        return found

    @cached_property
    def tool_use(self) -> ToolUse:
        return ToolUse(self.counted)

    @cached_property
    def prompt_and_completion(self) -> tuple[Ints, Ints]:
        """For each sequence, the tokens before its completion and from there on. `NONE` without roles.

        The completion starts after a header: of the message that the record names, or else of the last reply.
        """
        counted = self.counted
        codes, first, message = counted.codes, counted.first[:-1], message_of(counted.codes)
        said = codes & PART_BITS >= BODY
        last_reply = np.maximum.reduceat(np.where(said & (codes & REPLY > 0), message, -1), first)
        stated = counted.turns.completion_start
        target = np.where(stated > 0, stated, last_reply)[counted.owner]
        inside = said & (message >= target) & (target >= 0)
        prompt = np.minimum.reduceat(np.where(inside, counted.start, counted.total[counted.owner]), first)
        completion = counted.total - prompt
        if bare := self.bare_prompts:
            prompt[bare], completion[bare] = counted.prompt_total[bare], 0
        has_roles = np.maximum.reduceat(message, first) >= 0
        return np.where(has_roles, prompt, NONE), np.where(has_roles, completion, NONE)
