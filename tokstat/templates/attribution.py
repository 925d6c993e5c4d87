"""Finding where each part of a conversation lands in the rendered text.

The conversation is rendered again with each field between private-use markers. The places are
accepted only if deleting the markers gives the real text. What cannot carry markers (tool
definitions, arguments that are objects) is whatever disappears when it is left out.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from operator import attrgetter
from os.path import commonprefix
from typing import Any, NamedTuple

from tokstat.conversation import LABEL, Message, ThinkTags
from tokstat.templates.engines import Render
from tokstat.templates.fields import Field, find_fields, functions, rewrite, update
from tokstat.templates.rendered import UNATTRIBUTED, Mark, Span

_MARKERS = [chr(code) for code in range(0xE000, 0xF900)]


class Attribution(NamedTuple):
    marks: list[Mark]
    dropped: list[str]
    """The kinds of content that the text lacks."""


class _Marked(NamedTuple):
    """A render with markers, taken apart."""

    gaps: list[str]
    """The text around the fields: one more than there are of those."""
    fields: list[int]
    inner: list[str]

    def stretches(self) -> list[str]:
        return [*(text for pair in zip(self.gaps, self.inner, strict=False) for text in pair), self.gaps[-1]]


def attribute(
    render: Render, messages: list[Message], tools: list[Any] | None, text: str, tags: ThinkTags
) -> Attribution:
    return _Attributor(render, messages, tools, text, find_fields(messages, tags)).run()


class _Attributor:
    def __init__(
        self, render: Render, messages: list[Message], tools: list[Any] | None, text: str, fields: list[Field]
    ) -> None:
        self.render, self.messages, self.tools, self.text, self.fields = render, messages, tools, text, fields
        free = (marker for marker in _MARKERS if marker not in text)
        self.open, self.close = next(free, "\U0010fffc"), next(free, "\U0010fffd")
        self.pattern = re.compile(f"{self.open}([0-9]+){self.open}([^{self.close}]*){self.close}")
        self.chosen = list(range(len(fields)))
        self.stripped = False

    def run(self) -> Attribution:
        marked = self.accept(self.chosen)
        if marked is None:
            # Markers around whitespace keep the template from trimming it.
            self.stripped = True
            self.chosen = self.markable([at for at in self.chosen if not self.fields[at].text.isspace()])
            marked = self.accept(self.chosen)
        if marked is None:
            return Attribution([Mark(0, len(self.text), UNATTRIBUTED, None)], [])
        self.marked = marked
        self.edges = [0, *accumulate(map(len, marked.stretches()))]
        marks = [
            Mark(start, end, self.fields[at].label, self.fields[at].owner)
            for at, (start, end) in zip(marked.fields, self.field_spans(), strict=True)
        ]
        shown = {*marked.fields}
        missing = [self.fields[at] for at in self.chosen if at not in shown and self.fields[at].text.strip()]
        # A call shows if its name or its arguments do.
        calls = {self.fields[at].path[:3] for at in shown if self.fields[at].kind == "tool calls"}
        dropped = [
            field.kind for field in missing if field.kind != "tool calls" or field.path[:3] not in calls
        ]
        if self.tools:
            spans = self.vanishing(self.with_markers(), None)
            marks += [Mark(*span, LABEL["tool_definitions"], None) for span in spans or ()]
            if spans == []:
                dropped.insert(0, "tools")
            elif spans is None:
                marks += self.unattributed_gaps()
        marks += self.object_arguments()
        marks += self.unmarkable(dropped)
        return Attribution(_apart(marks), list(dict.fromkeys(dropped)))

    def markable(self, candidates: list[int]) -> list[int]:
        """The fields that can carry markers without changing what the template does."""
        if not candidates or self.accept(candidates):
            return candidates
        half = len(candidates) // 2
        return self.markable(candidates[:half]) + self.markable(candidates[half:]) if half else []

    def accept(self, chosen: list[int]) -> _Marked | None:
        marked = self.take_apart(self.with_markers(chosen), self.tools)
        return marked if marked and "".join(marked.stretches()) == self.text else None

    def with_markers(
        self, chosen: list[int] | None = None, instead: dict[int, str] | None = None
    ) -> list[Message]:
        changes = {at: self.wrap(at) for at in (self.chosen if chosen is None else chosen)} | (instead or {})
        return rewrite(self.messages, [(self.fields[at], changes[at]) for at in sorted(changes)])

    def wrap(self, at: int) -> str:
        text = self.fields[at].text
        lead, core, trail = _edges(text) if self.stripped else ("", text, "")
        return f"{lead}{self.open}{at}{self.open}{core}{self.close}{trail}"

    def take_apart(self, messages: list[Message], tools: list[Any] | None) -> _Marked | None:
        text = self.render(messages, tools)
        if text is None:
            return None
        parts = self.pattern.split(text)
        fields = list(map(int, parts[1::3]))
        return (
            _Marked(parts[::3], fields, parts[2::3]) if all(at < len(self.fields) for at in fields) else None
        )

    def field_spans(self) -> list[Span]:
        """Each marked field's place, with as much of its outer whitespace as the template kept."""
        spans = [[self.edges[at], self.edges[at + 1]] for at in range(1, len(self.edges) - 1, 2)]
        # One side at a time: a gap between two fields could have its whitespace from either.
        for side, strip in enumerate((str.lstrip, str.rstrip) if self.stripped else ()):
            bare = {at: strip(self.wrap(at)) for at in self.chosen if _edges(self.fields[at].text)[2 * side]}
            other = self.take_apart(self.with_markers(instead=bare), self.tools) if bare else None
            if not other or other.fields != self.marked.fields:
                continue
            for place, at in enumerate(other.fields):
                gap = self.marked.gaps[place + side]
                kept = max(len(gap) - len(other.gaps[place + side]), 0)
                lead, _, trail = _edges(self.fields[at].text)
                if side:
                    spans[place][1] += len(commonprefix([gap[:kept], trail]))
                else:
                    spans[place][0] -= _common_end(gap[len(gap) - kept :], lead)
        return [(start, end) for start, end in spans]

    def vanishing(self, messages: list[Message], tools: list[Any] | None) -> list[Span] | None:
        """The places that a render of less lacks, or None if the two cannot be lined up."""
        other = self.take_apart(messages, tools)
        if other is None:
            return None
        if other.fields == self.marked.fields:
            pairs = zip(self.edges[::2], self.marked.gaps, other.gaps, strict=True)
        else:
            pairs = zip([0], [self.text], ["".join(other.stretches())], strict=True)
        spans = []
        for at, full, less in pairs:
            if full != less:
                head = len(commonprefix([full, less]))
                spans.append((at + head, at + len(full) - _common_end(full[head:], less[head:])))
        return spans

    def object_arguments(self) -> Iterator[Mark]:
        paths = [
            path
            for index, message in enumerate(self.messages)
            for path, function in functions(index, message)
            if isinstance(function.get("arguments"), dict) and function["arguments"]
        ]
        if paths:
            emptied, callers = self.with_markers(), [path[0] for path in paths]
            for path in paths:
                emptied = update(emptied, (*path, "arguments"), lambda _: {})
            for start, end in self.vanishing(emptied, self.tools) or ():
                if self.text[start - 1 : start] + self.text[end : end + 1] == "{}":
                    start, end = start - 1, end + 1
                yield Mark(start, end, LABEL["assistant"], self.owner_at(start, callers))

    def unmarkable(self, dropped: list[str]) -> Iterator[Mark]:
        """The fields that the template looks into."""
        chosen = {*self.chosen}
        rest = [at for at, field in enumerate(self.fields) if at not in chosen and field.text.strip()]
        if not rest:
            return
        spans = self.vanishing(self.with_markers(instead=dict.fromkeys(rest, self.open)), self.tools)
        if spans is None:
            yield from self.unattributed_gaps()
        elif not spans:
            dropped += [self.fields[at].kind for at in rest]
        for start, end in spans or ():
            owner = self.owner_at(start, [self.fields[at].owner for at in rest])
            same = (
                self.fields[at].label
                for at in rest
                if self.fields[at].text.strip() == self.text[start:end].strip()
            )
            yield Mark(start, end, next(same, UNATTRIBUTED), owner)

    def unattributed_gaps(self) -> list[Mark]:
        return [
            Mark(self.edges[at], self.edges[at + 1], UNATTRIBUTED, None)
            for at in range(0, len(self.edges) - 1, 2)
        ]

    def owner_at(self, position: int, candidates: list[int]) -> int:
        """The first candidate message from that of the last field before `position` on."""
        earlier = [
            at for at, end in zip(self.marked.fields, self.edges[2::2], strict=False) if end <= position
        ]
        floor = self.fields[earlier[-1]].owner if earlier else 0
        return next((index for index in candidates if index >= floor), candidates[-1])


def _edges(text: str) -> tuple[str, str, str]:
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    return text[:start], text[start:end], text[end:]


def _common_end(left: str, right: str) -> int:
    return len(commonprefix([left[::-1], right[::-1]]))


def _apart(marks: list[Mark]) -> list[Mark]:
    """In order and without overlap: where two meet, the one that was found first stays."""
    kept: list[Mark] = []
    for mark in marks:
        start = mark.start
        at = bisect_right(kept, start, key=attrgetter("end"))
        while start < mark.end:
            end = min(mark.end, kept[at].start) if at < len(kept) else mark.end
            if start < end:
                kept.insert(at, Mark(start, end, mark.label, mark.owner))
                at += 1
            start = kept[at].end if at < len(kept) else mark.end
            at += 1
    return kept
