"""Faults that only token ids made elsewhere can have."""

import numpy as np

from tokstat.findings import Finding
from tokstat.measure.control_tokens import ControlTokens
from tokstat.samples import IGNORED, TokenIds
from tokstat.text import plural

_LEAST_PADDING = 3
"""Where the pad token is the EOS, one ends the sequence and two are `double_eos`."""


def check_ids(side: TokenIds, control: ControlTokens) -> tuple[list[Finding], bool]:
    """The findings, and whether the model is to learn these very ids, so that their turns can be judged."""
    ids = np.fromiter(side.ids, np.int64, len(side.ids))
    # Without its sign, a negative id is a huge one.
    if (size := control.vocabulary_size) and len(unknown := ids[ids.view(np.uint64) >= size]):
        return [Finding("unknown_id", f"it has the id {unknown[0]}, and the highest is {size - 1}")], False
    if side.labels is None:
        return [], True
    labels = np.fromiter(side.labels, np.int64, len(side.labels))
    trained = labels != IGNORED
    if (trained & (labels != ids)).any():  # Shifted, or for a task such as masked language modelling.
        finding = Finding("labels_shifted", "each label is the id of the next position")
        return [finding] * side.is_shifted(), False
    for pad in (control.pad, control.eos):  # Many scripts pad with the EOS, whatever the tokenizer names.
        if pad not in (*side.ids[1:2], *side.ids[-2:-1]):  # Padding would reach that far.
            continue
        edges = (np.logical_and.accumulate(ids[::step] == pad) & trained[::step] for step in (1, -1))
        if (count := max(int(edge.sum()) for edge in edges)) >= _LEAST_PADDING:
            return [Finding("padding_trained", f"the loss is taken on {plural(count, 'pad token')}")], True
    return [], True
