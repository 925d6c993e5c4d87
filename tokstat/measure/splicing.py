"""Putting expanded media, and ids that only the real library can give, into a rendered sequence."""

from dataclasses import replace
from itertools import chain

from tokstat.backends import Backend
from tokstat.conversation import LABEL
from tokstat.measure.methods import UNKNOWN, Piece, assemble
from tokstat.media.pipeline import Expanded
from tokstat.templates.rendered import JOINED, LABEL_BITS, UNATTRIBUTED, Rendered


def splice(rendered: Rendered, expanded: Expanded, apart: bool) -> Rendered:
    """Each placeholder becomes one piece with its modality's label."""
    waiting = expanded.splices[::-1]
    pieces: list[Piece] = []
    start = done = 0  # Of the piece, and of the text that has been passed on or replaced.
    fixed = rendered.fixed or [()] * len(rendered.pieces)
    for text, code, before in zip(rendered.pieces, rendered.codes, fixed, strict=True):
        end = start + len(text)
        if before or not text:
            pieces.append(("", code, before))
        while waiting and waiting[-1].start < end:
            item = waiting.pop()
            if done < item.start:
                pieces.append((text[done - start : item.start - start], code, ()))
            if apart:
                code &= ~JOINED  # The API takes the texts around an item as separate parts.
            pieces.append((item.text, code & ~LABEL_BITS | LABEL[item.kind], UNKNOWN * item.fixed_tokens))
            done = item.end
        if done < end:
            pieces.append((text[done - start :], code, ()))
            done = end
        start = end
    spliced = assemble(pieces, rendered.estimate or expanded.estimate)
    return replace(spliced, notes=(*rendered.notes, *expanded.notes))


def reconcile(rendered: Rendered, truth: list[int] | None, backend: Backend) -> Rendered:
    """The same sequence if it tokenizes to the ids `truth`, and else those ids without labels."""
    if truth is None:
        return rendered
    tokens = backend.tokenize(["".join(rendered.pieces)], None)
    if not tokens.errors and tokens.counts[0] + len([*chain(*rendered.fixed or ())]) == len(truth):
        return rendered
    note = (
        "unattributed",
        "the model's own code gives other tokens than the rendered text; its count is used",
    )
    return Rendered([""], bytes([UNATTRIBUTED]), [tuple(truth)], (*rendered.notes, note), rendered.estimate)
