"""Labelling the turns of what no template rendered in this run: documents, joined strings and token ids."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from tokstat.conversation import Conversation
from tokstat.findings import Finding
from tokstat.measure.control_tokens import ControlTokens
from tokstat.measure.stored_ids import check_ids
from tokstat.render import RenderSetup, open_renderer
from tokstat.render.markers import ChatMarkers, Stretch, as_characters
from tokstat.samples import Side, TokenIds
from tokstat.segments import (
    BODY,
    CLOSER,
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
from tokstat.trainers.pieces import with_pieces

_ROLE_BITS = LABEL_BITS | PART_BITS | REPLY
_MESSAGE = MESSAGE_BITS << MESSAGE_SHIFT
RENDERED = Finding("already_rendered", "the text is in the model's chat format")
_NO_CUE = Finding("prompt_not_prefix", "the completion follows no assistant header", cause="no_cue")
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
        pieces = _overlay(segments.pieces(), stretches, bits, False)
        findings = (*segments.findings, RENDERED, *[_NO_CUE] * _lacks_cue(side, text, stretches))
        return replace(with_pieces(segments, [*pieces]), findings=findings)

    def label_ids(self, side: TokenIds, segments: Segments) -> Segments:
        control = self._control
        findings, are_targets = check_ids(
            side, control, lambda: control.is_causal and bool(self._turns(side))
        )
        if are_targets and control.vocabulary_size:
            if stretches := self._turns(side):
                pieces = _overlay(segments.pieces(), stretches, _ROLE_BITS | _MESSAGE, True)
            else:
                pieces = self._replies(segments.pieces())
            segments = with_pieces(segments, [*pieces])
        return replace(segments, findings=(*segments.findings, *findings))

    def _turns(self, side: TokenIds) -> list[Stretch]:
        return self._markers.in_ids.stretches(as_characters(side.ids))

    def _replies(self, pieces: list[Piece]) -> Iterator[Piece]:
        """Without markers, a reply is what is trained after a masked prompt, or before a masked EOS."""
        control = self._control
        frame = {control.bos, control.eos, control.pad}
        for at, (_, code, ids) in enumerate(pieces):
            if code & MARKED:
                prompted = at and sum(token not in frame for token in pieces[at - 1][2]) > 1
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


def _overlay(pieces: list[Piece], stretches: list[Stretch], bits: int, of_ids: bool) -> Iterator[Piece]:
    """The pieces, divided where a stretch ends. Each takes these `bits` from its stretch."""
    waiting, start = stretches[::-1], 0
    for text, code, ids in pieces:
        if not (size := len(ids if of_ids else text)):
            yield text, code, ids
        at = 0
        while at < size:
            while waiting[-1].end <= start + at:
                waiting.pop()
            end, own = min(waiting[-1].end - start, size), code & ~bits | waiting[-1].code & bits
            if of_ids:
                yield "", own, ids[at:end]
            else:
                yield text[at:end], as_template(own) if text[at:end].isspace() else own, () if at else ids
            at, code = end, code & ~SPLIT
        start += size
