"""Labelling as `tool_definitions` the words that a template only writes because there are tools."""

from collections.abc import Callable
from functools import lru_cache
from os.path import commonprefix
from typing import Any

from tokstat.render.jinja.forms import PROBE_TOOL, Probe
from tokstat.render.jinja.origins import DEFINITION
from tokstat.render.jinja.turns import common_end, gaps_between
from tokstat.segments import LABEL, LABEL_BITS, REPLY, TEMPLATE

_SYSTEM, _ASSISTANT, _EDGE = LABEL["system"], LABEL["assistant"], -1
_PROBES = (("system", "user", "assistant", "user", "assistant"), ("user", "assistant"), ("user",))


class Definitions:
    """Knows what the template writes between two roles without tools, and labels whatever it adds."""

    def __init__(self, probe: Probe, content: Callable[[str], Any]) -> None:
        self._without: dict[tuple[int, int], str] = {}
        self._changed: set[tuple[int, int]] = set()
        for roles in _PROBES:
            without, with_tools = (
                gaps_between(probe, content, roles, tools) for tools in (None, [PROBE_TOOL])
            )
            labels = [_EDGE, *(LABEL[role] for role in roles), _EDGE]
            for at, gap in enumerate(without):
                self._without.setdefault((labels[at], labels[at + 1]), gap)
                if with_tools and with_tools[at] != gap:
                    self._changed.add((labels[at], labels[at + 1]))
        self._added = lru_cache(256)(self._find_added)

    def relabel(self, texts: list[str], codes: list[int]) -> bool:
        """Changes both lists. Says whether the text has anything of the tools."""
        last = bytes([code & LABEL_BITS for code in codes]).rfind(DEFINITION)
        stretches, own, shown = [], [], False
        start, left = 0, _EDGE
        for at, code in enumerate([*codes, None]):
            label = _EDGE if code is None else code & LABEL_BITS
            if label == DEFINITION:
                own.append(at)
            elif label != TEMPLATE:
                right = _ASSISTANT if code and code & REPLY else label
                if own or (left in (_EDGE, _SYSTEM) and (left, right) in self._changed):
                    stretches.append((start, at, own, (left, right)))
                start, left, own = at + 1, right, []
                if at > last and left != _SYSTEM:
                    break
        for start, end, own, roles in reversed(stretches):
            head = "".join(texts[start : own[0] if own else end])
            tail = "".join(texts[own[-1] + 1 : end]) if own else None
            kept_head, kept_tail = self._added(head, tail, roles)
            shown = _relabel(texts, codes, start, end, kept_head, kept_tail) or shown or bool(own)
        return shown

    def _find_added(self, head: str, tail: str | None, roles: tuple[int, int]) -> tuple[int, int]:
        """How many characters at the start and at the end of a gap are there without tools too."""
        without = self._without.get(roles)
        if without is None:
            return len(head), len(tail or "")
        kept = len(commonprefix([head, without]))
        return kept, common_end(head[kept:] if tail is None else tail, without[kept:])


def _relabel(texts: list[str], codes: list[int], start: int, end: int, head: int, tail: int) -> bool:
    """Label the segments from `start` to `end`, less `head` and `tail` characters."""
    if head + tail >= sum(map(len, texts[start:end])):
        return False
    # Only the segments at the two ends can be cut.
    while head >= len(texts[start]):
        start, head = start + 1, head - len(texts[start])
    while tail >= len(texts[end - 1]):
        end, tail = end - 1, tail - len(texts[end - 1])
    if tail:
        _cut(texts, codes, end - 1, len(texts[end - 1]) - tail)
    if head:
        _cut(texts, codes, start, head)
        start, end = start + 1, end + 1
    for at in range(start, end):
        if texts[at]:
            codes[at] = codes[at] & ~LABEL_BITS | DEFINITION
    return True


def _cut(texts: list[str], codes: list[int], at: int, position: int) -> None:
    texts[at : at + 1] = texts[at][:position], texts[at][position:]
    codes.insert(at, codes[at])
