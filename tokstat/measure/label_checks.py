"""Faults in the ids and labels that a model would get."""

from collections.abc import Iterator

import numpy as np

from tokstat.arrays import Ints
from tokstat.segments import BODY, CLOSER, HEADER, LABELS, MESSAGE_SHIFT, PART_BITS, REPLY
from tokstat.tokens.spans import Bools, Spans
from tokstat.trainers.cuts import BatchFinding
from tokstat.trainers.outcome import Outcome

_IS_PROMPT = np.array([label in ("system", "user", "tool") for label in LABELS])


def check_labels(outcome: Outcome, bos: int | None, generates: bool) -> Iterator[BatchFinding]:
    """`generates` says that the sequences are prompts, which need nothing to train."""
    batch, kept, live = outcome.batch, outcome.kept, ~outcome.dropped
    yield BatchFinding("trainer_drops", np.flatnonzero(outcome.dropped), lambda at: _why_dropped(outcome, at))
    yield BatchFinding(
        "trainer_cuts",
        np.flatnonzero(outcome.cut),
        lambda at: f"{kept[at]:,} of {batch.total[at]:,} tokens are kept",
    )
    if not generates:
        empty = np.flatnonzero(live & (outcome.kept_trained == 0))
        yield BatchFinding("nothing_trained", empty, lambda at: f"none of {kept[at]:,} tokens is trained")
    yield _loss_on_prompt(outcome)
    yield from _replies(outcome)
    if bos is not None:
        long = np.flatnonzero(live & (batch.total > 1))
        ids, first = batch.all_ids, batch.offset[long]
        doubled = long[(ids[first] == bos) & (ids[first + 1] == bos)]
        yield BatchFinding("double_bos", doubled, lambda _: "the first two tokens are both BOS")


def _why_dropped(outcome: Outcome, sequence: int) -> str:
    batch = outcome.batch
    total = max(batch.total[[sequence, batch.partner[sequence]]])
    if outcome.limit and total > outcome.limit:
        return f"{total:,} tokens, and the limit is {outcome.limit:,}"
    return f"{total:,} tokens, of which {outcome.trained.counts[sequence]:,} would be trained"


def _loss_on_prompt(outcome: Outcome) -> BatchFinding:
    batch = outcome.batch
    chosen = np.flatnonzero(
        _IS_PROMPT[batch.label] & (batch.end - batch.start > 2) & ~outcome.dropped[batch.owner]
    )
    # A token at either edge may be shared with a reply.
    inner = Spans(batch.owner[chosen], batch.start[chosen] + 1, batch.end[chosen] - 1)
    chosen = chosen[outcome.trained.within(inner) > 0]
    sequences, first = np.unique(batch.owner[chosen], return_index=True)
    labels = batch.label[chosen[first]]
    return BatchFinding(
        "loss_on_prompt",
        sequences,
        lambda at: f"the {LABELS[labels[np.searchsorted(sequences, at)]]} text is trained",
    )


def _replies(outcome: Outcome) -> Iterator[BatchFinding]:
    batch = outcome.batch
    chosen = (batch.codes & REPLY != 0) & (batch.end > batch.start) & ~outcome.dropped[batch.owner]
    spans, codes = batch.spans(chosen), batch.codes[chosen]
    keys, reply = np.unique(spans.owner << 32 | codes >> MESSAGE_SHIFT, return_inverse=True)
    owner, turn = keys >> 32, keys & 0xFFFFFFFF
    parts = codes & PART_BITS

    def tokens(part: int, counts: Ints) -> Ints:
        return np.bincount(reply, counts * (parts == part), len(keys)).astype(np.int64)

    def finding(code: str, found: Bools, words: str) -> BatchFinding:
        sequences, turns = owner[found], turn[found]
        return BatchFinding(
            code, np.unique(sequences), lambda at: f"turn {turns[np.searchsorted(sequences, at)]} {words}"
        )

    size, trained = spans.end - spans.start, outcome.trained.within(spans)
    learned, stops = tokens(BODY, trained) > 0, tokens(CLOSER, trained) > 0
    has_end = tokens(CLOSER, size) > 0
    yield finding("end_of_turn_untrained", learned & ~stops & has_end, "is trained without its end")
    if not outcome.cut.any():
        return
    kept = outcome.kept_tokens.within(spans)
    begun = tokens(BODY, kept) > 0
    yield finding("end_of_turn_cut", begun & stops & (tokens(CLOSER, kept) == 0), "is cut before its end")
    no_reply = np.bincount(owner, begun, len(batch.total))[owner] == 0
    headless = tokens(HEADER, kept) < tokens(HEADER, size)
    yield finding("header_cut", headless & (begun | no_reply), "loses its assistant header")
