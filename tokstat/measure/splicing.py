"""Putting expanded media into a rendered sequence."""

from tokstat.findings import Finding
from tokstat.media.expander import Expanded
from tokstat.segments import LABEL, LABEL_BITS, SPLIT, UNKNOWN, Piece, Segments


def splice(segments: Segments, expanded: Expanded, in_parts: bool) -> Segments:
    """Each placeholder becomes one segment with its modality's label.

    With `in_parts`, the texts around an item are tokenized apart, as an API takes them.
    """
    waiting = expanded.splices[::-1]
    pieces: list[Piece] = []
    start = done = 0  # Of the segment, and of the text that has been passed on or replaced.
    for text, code, before in segments.pieces():
        end = start + len(text)
        if before or not text:
            pieces.append(("", code, before))
            code &= ~SPLIT
        while waiting and waiting[-1].start < end:
            item = waiting.pop()
            if done < item.start:
                pieces.append((text[done - start : item.start - start], code, ()))
                code &= ~SPLIT
            apart = SPLIT if in_parts else 0
            pieces.append(
                (item.text, code & ~LABEL_BITS | LABEL[item.kind] | apart, UNKNOWN * item.fixed_tokens)
            )
            code, done = code & ~SPLIT | apart, item.end
        if done < end:
            pieces.append((text[done - start :], code, ()))
            done = end
        start = end
    spliced = Segments.of(pieces, estimate=segments.estimate or expanded.estimate, marked=segments.marked)
    spliced.findings = (*segments.findings, *(Finding(*note) for note in expanded.notes))
    return spliced
