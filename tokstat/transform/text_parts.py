"""Joins the text parts of a message into the one text that the model's template would make of them."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from tokstat.conversation import Conversation, Message, is_text_part, text_parts
from tokstat.errors import RecordError
from tokstat.render.markers import PROBE_CALL
from tokstat.roles import ROLE_KIND
from tokstat.samples import Sample, Side, with_sides

_PARTS = text_parts("probe-first ", " probe-second")
_BETWEEN = re.compile("probe-first(.*?)probe-second", re.DOTALL)
_ASK, _REPLY = {"role": "user", "content": "probe-question"}, {"role": "assistant", "content": "probe-answer"}
_PROBES: dict[str, list[Message]] = {
    "system": [{"role": "system", "content": _PARTS}, _ASK, _REPLY],
    "user": [_ASK | {"content": _PARTS}, _REPLY],
    "assistant": [_ASK, _REPLY | {"content": _PARTS}],
    "tool": [
        _ASK,
        {"role": "assistant", "content": "", "tool_calls": [PROBE_CALL]},
        {"role": "tool", "content": _PARTS, "tool_call_id": PROBE_CALL["id"]},
        _REPLY,
    ],
}


class PartJoiner:
    """A reader puts nothing between the parts. Some templates put a blank line there, and some trim each."""

    def __init__(self, render: Callable[[Conversation], str]) -> None:
        """`render` gives the text that the model gets, or nothing if that fails."""
        self._render = render
        self._between = cache(self._find_between)

    def join(self, sample: Sample) -> Sample:
        return with_sides(sample, map(self._side, sample.sides))

    def _side(self, side: Side) -> Side:
        if not isinstance(side, Conversation) or not side.stored_messages:
            return side
        return replace(side, messages=[*map(self._message, side.stored_messages, side.messages)])

    def _message(self, stored: Message, message: Message) -> Message:
        parts = stored.get("content")
        if type(parts) is not list or len(parts) < 2 or not all(map(is_text_part, parts)):
            return message
        between = self._between(ROLE_KIND.get(message["role"], "user"))
        if between.strip():
            raise RecordError("the template writes markers between its text parts, so they cannot be joined")
        if len(between) > 1 and between[0] == between[-1] == " ":  # The probe's own spaces are kept.
            return message | {"content": between[1:-1].join(part["text"] for part in parts)}
        return message | {"content": between.join(part["text"].strip() for part in parts)}

    def _find_between(self, role: str) -> str:
        """What is rendered between the words of the probe's two parts."""
        found = _BETWEEN.search(self._render(Conversation(_PROBES[role], "openai")))
        return found[1] if found and "type" not in found[1] else "  "  # Some templates print the list.
