"""From the pieces that a template wrote to segments."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property
from itertools import filterfalse, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

from tokstat.render.jinja.definitions import Definitions
from tokstat.render.jinja.origins import Origins
from tokstat.render.jinja.runtime import GENERATION_END, GENERATION_START
from tokstat.render.jinja.turns import TurnMarkers
from tokstat.segments import (
    BODY,
    CLOSER,
    EMPTY,
    HEADER,
    LABEL,
    LABEL_BITS,
    MARKED,
    MESSAGE_SHIFT,
    REPLY,
    TEMPLATE,
    UNATTRIBUTED,
    message_of,
    pack,
)

_FIRST_MESSAGE = 1 << MESSAGE_SHIFT
_TURN_BITS = -_FIRST_MESSAGE | REPLY
_START, _END = object(), object()
_TAGS = {id(GENERATION_START): _START, id(GENERATION_END): _END}
_END_OF_TEXT = TEMPLATE | EMPTY
_SYSTEM = LABEL["system"]
_MOST_PIECES, _MOST_LAYOUTS, _MOST_STEPS, _LONGEST_GAP = 160, 2048, 20_000, 4000


class SegmentLayout(NamedTuple):
    """How one sequence of pieces becomes segments, whatever the record's own strings are."""

    select: Callable[[list[str]], Sequence[str]]
    """Takes the pieces, followed by `constants`."""
    constants: list[str]
    codes: bytes
    absent: tuple[int, ...]
    """The codes of what was marked and never written. 0 stands for the tools."""
    unattributed: bool


class _State(dict[tuple[Any, ...], "_Step"]):
    """Where a text stands after one of the record's strings. It maps what comes next to its segments."""

    def __init__(self, before: int, reached: int, inside: int, opening: int) -> None:
        self.before = before
        """That string's turn, or 0."""
        self.reached = reached
        """The latest turn so far."""
        self.inside = inside
        """`MARKED` inside generation tags."""
        self.opening = opening
        """The turn of a system message that opens the conversation, or 0."""


class _Step(NamedTuple):
    """The template's text up to one of the record's strings."""

    texts: list[str]
    codes: list[int]
    """With that of the string, if it is `kept`."""
    kept: bool
    state: _State


class Layouts:
    """Remembers whole layouts, which short conversations repeat, and single steps, which all of them do."""

    def __init__(
        self, origins: Origins, markers: TurnMarkers, definitions: Callable[[], Definitions], remember: bool
    ) -> None:
        self._origins, self._markers, self._make_definitions = origins, markers, definitions
        self._remember = remember
        self._layouts: dict[tuple[Any, ...], SegmentLayout] = {}
        self._state = cache(_State)
        self._steps = 0

    @cached_property
    def _definitions(self) -> Definitions:
        return self._make_definitions()

    def arrange(
        self, pieces: list[str], marked: list[int], tools: bool, tagged: bool
    ) -> tuple[Sequence[str], SegmentLayout]:
        """The segments' texts, and the rest of what is known about them. `marked` is from `Marker`."""
        origins = self._origins
        if origins.has_mixed:
            pieces = origins.separate(pieces)
        if tagged:
            origins.codes.update(_TAGS)
        # A piece of the record stands here as its code, so conversations of the same shape are equal.
        shape: tuple[Any, ...] = (*map(origins.codes.get, map(id, pieces), pieces), None, *marked)
        repeats = not tools and len(pieces) <= _MOST_PIECES and self._remember
        if repeats and (layout := self._layouts.get(shape)):
            return layout.select(pieces + layout.constants), layout
        texts, codes, shown = self._segments(pieces, shape, marked)
        lost = _untraced_messages(shown) if origins.has_mixed else ()
        absent = _absent(marked, shown, lost)
        if tools and not self._definitions.relabel(texts, codes):
            absent.insert(0, 0)
        layout = SegmentLayout(list, [], pack(codes), tuple(absent), bool(lost))
        if repeats:
            if len(self._layouts) > _MOST_LAYOUTS:
                self._layouts.clear()
            self._layouts[shape] = _reusable(layout, shape[: len(pieces)], texts, codes)
        return texts, layout

    def _segments(
        self, pieces: list[str], shape: tuple[Any, ...], marked: list[int]
    ) -> tuple[list[str], list[int], set[int]]:
        """The segments' texts and codes, and the codes of all the record's strings that were written."""
        if self._steps > _MOST_STEPS:
            self._state, self._steps = cache(_State), 0
        texts: list[str] = []
        codes: list[int] = []
        shown: set[int] = set()
        state = self._state(0, 0, 0, _FIRST_MESSAGE if marked[0] & LABEL_BITS == _SYSTEM else 0)
        start = end = 0
        for piece, code in zip(pieces, shape, strict=False):
            end += 1
            # A piece that is no string stays in its gap too, where it raises.
            if code is piece or code is _START or code is _END:
                continue
            key, start = shape[start:end], end
            own_texts, own_codes, kept, state = state.get(key) or self._step(state, key, marked)
            texts += own_texts
            codes += own_codes
            shown.add(code)
            if kept:
                texts.append(piece)
        key = (*shape[start:end], (marked[-1] & -_FIRST_MESSAGE) + _FIRST_MESSAGE | _END_OF_TEXT)
        last = state.get(key) or self._step(state, key, marked)
        texts += last.texts
        codes += last.codes
        # A final space can become a token without width, which lies past the last segment.
        if not texts or codes[-1] & LABEL_BITS != TEMPLATE or texts[-1].endswith(" "):
            texts.append("")
            codes.append(TEMPLATE)
        return texts, codes, shown

    def _step(self, state: _State, key: tuple[Any, ...], marked: list[int]) -> _Step:
        *gap, code = key
        goal = turn = code & _TURN_BITS
        if code & LABEL_BITS == TEMPLATE:  # The end of the text.
            turn = 0
        elif not turn and state.opening and state.reached <= state.opening:
            # Tool definitions belong to a system turn that opens the conversation, and else to none.
            turn, code = state.opening, code | state.opening | BODY
        skips = (goal >> MESSAGE_SHIFT) - (state.reached >> MESSAGE_SHIFT) > 1
        unseen = _replies(marked, state.reached, goal) if skips else ()
        texts, codes, inside = self._gap(gap, state.before, turn, unseen, state.inside)
        if kept := not code & EMPTY:
            codes.append(code | inside)
        step = _Step(texts, codes, kept, self._state(turn, turn or state.reached, inside, state.opening))
        self._steps += 1
        if self._remember and not skips and sum(map(len, texts)) <= _LONGEST_GAP:
            state[key] = step
        return step

    def _gap(
        self, pieces: list[Any], before: int, after: int, unseen: tuple[int, ...], inside: int
    ) -> tuple[list[str], list[int], int]:
        """The segments between two of the record's strings, and whether they end inside generation tags."""
        text, switches, at_first = "", [], inside
        for piece in pieces:
            if piece is _START or piece is _END:
                switches.append((len(text), MARKED if piece is _START else 0))
            else:
                text = "".join((text, piece))  # Adding Markup would escape the rest.
        stretches = [*self._markers.divide(text, before, after, unseen)]
        edges = sorted({0, len(text), *(end for end, _ in stretches), *(at for at, _ in switches)})
        texts, codes, passed = [], [], 0
        for start, end in pairwise([*edges, len(text)]):
            while passed < len(switches) and switches[passed][0] == start:
                inside, passed = switches[passed][1], passed + 1
                # transformers trains on a token that an empty span falls inside.
                if inside and (start == len(text) or switches[passed : passed + 1] == [(start, 0)]):
                    texts.append("")
                    codes.append(TEMPLATE | MARKED | (after | BODY if start == len(text) and after else 0))
            if start == end:
                continue
            code = next(code for stop, code in stretches if stop >= end)
            # What shares generation tags with a reply is in its turn.
            if inside and at_first and not passed and before & REPLY and code & _TURN_BITS != before:
                code = before | CLOSER if switches else code
            elif inside and passed == len(switches) > 0 and after & REPLY and code & _TURN_BITS != after:
                code = after | HEADER
            texts.append(text[start:end])
            codes.append(code | TEMPLATE | inside)
        return texts, codes, inside


def _untraced_messages(shown: set[int]) -> set[int]:
    return {message_of(code) for code in shown if code & LABEL_BITS == UNATTRIBUTED}


def _absent(marked: list[int], shown: set[int], untraced: Collection[int]) -> list[int]:
    """The codes of what was never written. Of an untraced message that cannot be known."""
    unseen = filterfalse(shown.__contains__, marked)
    return [code for code in unseen if not (code & EMPTY or (untraced and message_of(code) in untraced))]


def _reusable(
    layout: SegmentLayout, shape: tuple[Any, ...], texts: list[str], codes: list[int]
) -> SegmentLayout:
    """The layout for any pieces of this shape, with the template's own texts as its constants."""
    own = (at for at, code in enumerate(shape) if type(code) is int and not code & EMPTY)
    order = [len(shape) + at if code & LABEL_BITS == TEMPLATE else next(own) for at, code in enumerate(codes)]
    constants = [text if at >= len(shape) else "" for at, text in zip(order, texts, strict=True)]
    select = itemgetter(*order) if len(order) > 1 else itemgetter(slice(order[0], order[0] + 1))
    return layout._replace(select=select, constants=constants)


def _replies(marked: list[int], after: int, before: int) -> tuple[int, ...]:
    """The turns of the assistant's messages between two others."""
    low, high = (
        bisect_left(marked, turn >> MESSAGE_SHIFT, key=_position) for turn in (after + _FIRST_MESSAGE, before)
    )
    return tuple(dict.fromkeys(code & _TURN_BITS for code in marked[low:high] if code & REPLY))


def _position(code: int) -> int:
    return code >> MESSAGE_SHIFT
