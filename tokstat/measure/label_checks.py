"""Faults in the ids and labels that a model would get, whatever made them."""

from collections.abc import Iterator

import numpy as np

from tokstat.arrays import Ints
from tokstat.measure.control_tokens import ControlTokens
from tokstat.measure.reply_checks import check_replies
from tokstat.segments import BODY, HEADER, LABEL, LABELS, PART_BITS, REPLY, TEMPLATE, message_of
from tokstat.tokens.spans import Bools, Spans
from tokstat.trainers.base import Trainer
from tokstat.trainers.cuts import BatchFinding
from tokstat.trainers.outcome import Outcome

_IS_PROMPT = np.array([label in ("system", "user", "tool") for label in LABELS])
_TAIL = 4
"""Tokens: two ends, each with a newline after it."""


def check_labels(outcome: Outcome, control: ControlTokens, trainer: Trainer) -> Iterator[BatchFinding]:
    batch, kept = outcome.batch, outcome.kept
    yield BatchFinding(
        "trainer_cuts",
        np.flatnonzero(outcome.cut),
        lambda at: f"{kept[at]:,} of {batch.total[at]:,} tokens are kept",
    )
    yield from _untrained(outcome, trainer)
    on_prompt = [*_loss_on_prompt(outcome)]
    yield from on_prompt
    yield from _ends_in_cue(outcome, trainer)
    yield from _prompt_not_prefix(outcome)
    judged = ~outcome.dropped
    for inverted in (one for one in on_prompt if one.code == "reply_untrained"):
        judged[inverted.sequences] = False
    yield from check_replies(outcome, judged, control, trainer.infers_labels)
    yield from _doubled(outcome, control)


def _untrained(outcome: Outcome, trainer: Trainer) -> Iterator[BatchFinding]:
    """The sequences that are dropped or have nothing to train, apart by whether the limit is to blame."""
    batch, dropped = outcome.batch, outcome.dropped
    masked = (outcome.trained.counts == 0) & (not trainer.generates)
    if trainer.infers_labels and masked.any():  # Prompts and empty texts are no fault here.
        replied = batch.has((batch.codes & REPLY > 0) & (batch.codes & PART_BITS >= BODY) & (batch.size > 0))
        for at in np.flatnonzero(masked).tolist():
            masked[at] = batch.origin(at) == "labels" or (replied[at] and batch.is_answered(at))
    longer = np.maximum(batch.total, batch.total[batch.partner])
    by_mask = (masked | masked[batch.partner]) & (longer <= (outcome.limit or longer))

    def why_dropped(at: int) -> str:
        if outcome.limit and longer[at] > outcome.limit:
            return f"{longer[at]:,} tokens, and the limit is {outcome.limit:,}"
        return f"{longer[at]:,} tokens, of which {outcome.trained.counts[at]:,} would be trained"

    yield BatchFinding("trainer_drops", np.flatnonzero(dropped & ~by_mask), why_dropped)
    for cause, found in batch.by_origin(np.flatnonzero(dropped & by_mask)):
        yield BatchFinding("trainer_drops", found, why_dropped, cause)
    for cause, found in batch.by_origin(np.flatnonzero(masked)):
        yield BatchFinding(
            "nothing_trained", found, lambda at: f"none of {batch.total[at]:,} tokens has a label", cause
        )
    yield BatchFinding(
        "nothing_trained",
        np.flatnonzero(~dropped & (outcome.kept_trained == 0) & (outcome.trained.counts > 0)),
        lambda at: f"none of the {outcome.kept[at]:,} tokens that are kept is trained",
    )


def _loss_on_prompt(outcome: Outcome) -> Iterator[BatchFinding]:
    batch = outcome.batch
    chosen = np.flatnonzero(_IS_PROMPT[batch.label] & outcome.touched)
    chosen = chosen[(batch.end[chosen] - batch.start[chosen] > 2) & ~outcome.dropped[batch.owner[chosen]]]
    # A token at either edge may be shared with a reply.
    inner = Spans(batch.owner[chosen], batch.start[chosen] + 1, batch.end[chosen] - 1)
    chosen = chosen[outcome.trained.within(inner) > 0]
    sequences, first = np.unique(batch.owner[chosen], return_index=True)
    labels = batch.label[chosen[first]]

    def describe(at: int) -> str:
        return f"the {LABELS[labels[np.searchsorted(sequences, at)]]} text is trained"

    for cause, found in batch.by_origin(sequences):
        if cause == "labels":
            inverted = _trains_no_reply(outcome)[found]
            yield BatchFinding("reply_untrained", found[inverted], lambda at: f"{describe(at)}, and no reply")
            found = found[~inverted]
        yield BatchFinding("loss_on_prompt", found, describe, cause)


def _trains_no_reply(outcome: Outcome) -> Bools:
    """For each sequence, whether it has replies, and none of their words is trained."""
    batch = outcome.batch
    replies = (batch.codes & REPLY > 0) & (batch.label == LABEL["assistant"]) & (batch.size > 0)
    trained = replies.copy()
    trained[replies] = outcome.trained.within(batch.spans(np.flatnonzero(replies))) > 0
    return batch.has(replies) & ~batch.has(trained)


def _ends_in_cue(outcome: Outcome, trainer: Trainer) -> Iterator[BatchFinding]:
    batch, codes = outcome.batch, outcome.batch.codes
    headers = np.flatnonzero((codes & (REPLY | PART_BITS) == REPLY | HEADER) & outcome.touched)
    if not len(headers):
        return
    content = np.where((batch.label != TEMPLATE) & (batch.size > 0), np.arange(len(codes)), 0)
    last = np.maximum.reduceat(content, batch.first[:-1])[batch.owner[headers]]
    # A text that has a question before its cue may be a prompt, unless it is known to be trained.
    headers = headers[(headers > last) & ((codes[last] & REPLY > 0) | (not trainer.infers_labels))]
    headers = headers[outcome.trained.within(batch.spans(headers)) > 0]
    # A template gives a message's number to an empty reply, which is `empty_content`.
    cues = [
        at
        for at, message in zip(batch.owner[headers].tolist(), message_of(codes[headers]), strict=True)
        if (message < 0 or batch.origin(at) != "messages") and not outcome.dropped[at]
    ]
    words = "it ends with the assistant's header, and no reply"
    yield BatchFinding("ends_in_cue", np.unique(np.array(cues, np.int64)), lambda _: words)


def _prompt_not_prefix(outcome: Outcome) -> Iterator[BatchFinding]:
    batch = outcome.batch
    if not (
        completed := [at for at in batch.prompts if outcome.trained.counts[at] and batch.is_answered(at)]
    ):
        return
    shared, whole = batch.shared_with_prompt, batch.prompt_total
    sequences = np.array(completed)

    def describe(at: int) -> str:
        return (
            f"the prompt alone has {whole[at]:,} tokens, and the sequence begins with {shared[at]:,} of them"
        )

    for cause, found in batch.by_origin(sequences[shared[sequences] < whole[sequences]]):
        yield BatchFinding("prompt_not_prefix", found, describe, cause)


def _doubled(outcome: Outcome, control: ControlTokens) -> Iterator[BatchFinding]:
    batch = outcome.batch
    long = np.flatnonzero(~outcome.dropped & (batch.total > 1))
    if control.bos is not None:
        found = long
        for position in (1, 0):
            found = found[batch.ids_at(batch.offset[found] + position) == control.bos]
        if control.bos in (control.pad, control.eos):  # Then token ids may be padded on the left.
            found = found[[batch.origin(at) != "labels" for at in found]]
        yield BatchFinding("double_bos", found, lambda _: "the first two tokens are both BOS")
    if control.stops and control.newline is not None:
        yield _double_eos(outcome, long[batch.total[long] >= _TAIL], control)


def _double_eos(outcome: Outcome, sequences: Ints, control: ControlTokens) -> BatchFinding:
    batch = outcome.batch
    place = batch.offset[sequences + 1]

    def step_back() -> Ints:
        """Moves `place` to the token before it, passing over one newline."""
        place[:] -= 1
        ids = batch.ids_at(place)
        newlines = np.flatnonzero(ids == control.newline)
        place[newlines] -= 1
        ids[newlines] = batch.ids_at(place[newlines])
        return ids

    last, end = step_back(), place - batch.offset[sequences]
    found = np.flatnonzero((step_back() == last) & np.isin(last, control.stops))
    # Padding is longer, or is not trained.
    found = found[batch.ids_at(np.maximum(place[found] - 1, 0)) != last[found]]
    found = found[outcome.trained.within(Spans(sequences[found], end[found], end[found] + 1)) > 0]
    tokens = dict(zip(sequences[found].tolist(), last[found].tolist(), strict=True))
    return BatchFinding(
        "double_eos", sequences[found], lambda at: f"it ends in {control.name(tokens[at])} twice"
    )
