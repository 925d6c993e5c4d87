"""Labelling the turns of what no template rendered in this run: documents, joined strings and token ids."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import filterfalse, islice, pairwise

import numpy as np

from tokstat.arrays import lengths, starts
from tokstat.conversation import Conversation
from tokstat.findings import Finding
from tokstat.measure.control_tokens import ControlTokens
from tokstat.measure.stored_ids import check_ids, doubtful_rows
from tokstat.render import RenderSetup, open_renderer
from tokstat.render.markers import ChatMarkers, Stretch, as_characters
from tokstat.samples import IGNORED, Side, TokenIds
from tokstat.segments import (
    BODY,
    CLOSER,
    LABEL,
    LABEL_BITS,
    MARKED,
    MESSAGE_BITS,
    MESSAGE_SHIFT,
    PART_BITS,
    REPLY,
    SPLIT,
    TEMPLATE,
    Piece,
    Segments,
    as_template,
)
from tokstat.tokens.counted import joined
from tokstat.trainers.pieces import with_pieces

_ROLE_BITS = LABEL_BITS | PART_BITS | REPLY
_MESSAGE = MESSAGE_BITS << MESSAGE_SHIFT
RENDERED = Finding("already_rendered", "the text is in the model's chat format")
_NO_CUE = Finding("prompt_not_prefix", "the completion follows no assistant header", cause="no_cue")
_NO_MARKER = as_characters([-1])
_ENDING = 4
"""An EOS before this many last tokens of a trained run lies between documents."""


class StoredTurns:
    def __init__(self, setup: RenderSetup, control: ControlTokens) -> None:
        self._setup, self._control = setup, control

    @cached_property
    def _markers(self) -> ChatMarkers:
        return ChatMarkers(self._setup, open_renderer(self._setup))

    def label_text(self, side: Side, segments: Segments) -> Segments:
        if not self._markers.opens(text := segments.text):
            return replace(segments, findings=segments.findings + self._markers.foreign(text))
        # A conversation's segments go on naming its own messages: the prompt and the completion.
        bits = _ROLE_BITS if isinstance(side, Conversation) else _ROLE_BITS | _MESSAGE
        stretches = self._markers.in_text.stretches(text)
        pieces = _overlay(segments.pieces(), stretches, bits)
        findings = (*segments.findings, RENDERED, *[_NO_CUE] * _lacks_cue(side, text, stretches))
        return replace(with_pieces(segments, [*pieces]), findings=findings)

    def label_ids(self, sides: list[TokenIds]) -> Iterator[Segments]:
        """A batch's rows, none of them empty, divided where a turn's part or a trained run ends."""
        control, offset = self._control, starts(lengths([side.ids for side in sides]))
        whole = joined(side.ids for side in sides)
        ids, labels = np.asarray(whole), np.asarray(joined(side.labels or side.ids for side in sides))
        findings: list[tuple[Finding, ...]] = [()] * len(sides)
        has_turns = [bool(control.vocabulary_size)] * len(sides)
        for at in doubtful_rows(ids, labels, offset, control):
            found, are_targets = check_ids(sides[at], control, partial(self._is_causal_chat, sides[at]))
            findings[at], has_turns[at] = tuple(found), has_turns[at] and are_targets
        ends, codes, are_chats = offset[1:], np.full(len(sides), LABEL["text"]), has_turns
        if any(has_turns):
            text, rows = as_characters(whole), zip(pairwise(offset.tolist()), has_turns, strict=True)
            ends, codes, are_chats = self._markers.in_ids.in_each(
                text[start:end] if wanted else _NO_MARKER * (end - start) for (start, end), wanted in rows
            )
        trained = labels != IGNORED
        edges = np.union1d(ends, np.append(0, np.flatnonzero(trained[1:] != trained[:-1]) + 1))
        codes = codes[np.searchsorted(ends, edges[:-1], "right")] & (_ROLE_BITS | _MESSAGE)
        packed = (codes | MARKED * trained[edges[:-1]]).astype(np.int64).tobytes()
        runs = [whole[start:end] for start, end in pairwise(edges.tolist())]
        for at, (first, last) in enumerate(pairwise(np.searchsorted(edges, offset).tolist())):
            own = packed[8 * first : 8 * last]
            segments = Segments(("",) * (last - first), own, runs[first:last], findings[at], marked=True)
            if has_turns[at] and not are_chats[at]:
                segments = with_pieces(segments, [*self._replies(segments.pieces())])
            yield segments

    def _is_causal_chat(self, side: TokenIds) -> bool:
        return self._control.is_causal and bool(self._markers.in_ids.stretches(as_characters(side.ids)))

    def _replies(self, pieces: list[Piece]) -> Iterator[Piece]:
        """Without markers, a reply is what is trained after a masked prompt, or before a masked EOS."""
        control = self._control
        frame = {control.bos, control.eos, control.pad}
        for at, (_, code, ids) in enumerate(pieces):
            if code & MARKED:
                words = filterfalse(frame.__contains__, pieces[at - 1][2] if at else ())
                prompted = len([*islice(words, 2)]) > 1
                prompted = prompted and control.eos not in ids[:-_ENDING]
                ended = at + 1 < len(pieces) and pieces[at + 1][2][0] == control.eos
                yield "", code | (REPLY | BODY if prompted or ended else 0), ids
            elif at and ids[0] == control.eos:
                yield from (("", REPLY | CLOSER | TEMPLATE, ids[:1]), ("", code, ids[1:]))
            else:
                yield "", code, ids


def _lacks_cue(side: Side, text: str, stretches: list[Stretch]) -> bool:
    """Whether a completion that follows a rendered prompt lies outside every reply."""
    if not isinstance(side, Conversation) or side.messages[-1]["role"] != "assistant":
        return False
    completion = side.messages[-1].get("content")
    if not isinstance(completion, str) or not completion.strip():
        return False
    start = text.rfind(completion)
    return not any(end >= start and code & (REPLY | PART_BITS) == REPLY | BODY for end, code in stretches)


def _overlay(pieces: list[Piece], stretches: list[Stretch], bits: int) -> Iterator[Piece]:
    """The pieces, divided where a stretch ends. Each takes these `bits` from its stretch."""
    waiting, start = stretches[::-1], 0
    for text, code, ids in pieces:
        if not (size := len(text)):
            yield text, code, ids
        at = 0
        while at < size:
            while waiting[-1].end <= start + at:
                waiting.pop()
            end, own = min(waiting[-1].end - start, size), code & ~bits | waiting[-1].code & bits
            yield text[at:end], as_template(own) if text[at:end].isspace() else own, () if at else ids
            at, code = end, code & ~SPLIT
        start += size
