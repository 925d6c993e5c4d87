"""Finding the turns of a chat that is already rendered, as text or as token ids."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tokstat.conversation import Conversation, Message
from tokstat.errors import RecordError
from tokstat.findings import Finding
from tokstat.render.base import RenderSetup
from tokstat.segments import (
    BODY,
    CLOSER,
    HEADER,
    LABEL,
    LABEL_BITS,
    PART_BITS,
    REPLY,
    TEMPLATE,
    Segments,
    content_code,
    message_of,
    turn_code,
)

TAG_STARTS = frozenset("<[ \n")
"""A text that begins with any other character is no rendered chat."""
_END, _THINK, _ANSWER, _BETWEEN = "end", "think", "answer", "between"
"""What a marker can stand for, apart from the header of a role."""
_TAG_AND_SPACE = re.compile(r"([<\[]\S+)(\s*)")
_FAMILIES = re.compile(
    r"\s*(?:<[^<>\s]{1,30}>\s*|\[gMASK]){0,2}?"
    r"(\[INST]|\[SYSTEM_PROMPT]|<start_of_turn>|<｜User｜>"
    r"|<\|(?:im_start|start_header_id|header_start|system|user|start|START_OF_TURN_TOKEN)\|>|<\|turn>)"
)
"""How the chats of well-known models begin, after any BOS."""
_EXCHANGES: list[Message] = [{"role": role, "content": "probe"} for role in ("user", "assistant") * 2]
_CALL = {"id": "call12345", "type": "function", "function": {"name": "probe", "arguments": {}}}
_PROBES: dict[str, list[Message]] = {
    "chat": _EXCHANGES,
    "system": [{"role": "system", "content": "probe"}, *_EXCHANGES[:2]],
    "tool": [
        _EXCHANGES[0],
        {"role": "assistant", "content": "", "tool_calls": [_CALL]},
        {"role": "tool", "content": "probe", "tool_call_id": _CALL["id"]},
        _EXCHANGES[1],
    ],
}


class Stretch(NamedTuple):
    end: int
    code: int


class TurnFinder:
    """Searches a string for markers. It is a text, or has one character for each token id."""

    def __init__(self, markers: Iterable[tuple[str, str, str]]) -> None:
        """Each marker comes with the white space that may follow it, and with what it stands for."""
        longest_first = sorted((one for one in markers if one[0]), key=lambda one: -len(one[0]))
        self._meanings = [(marker, meaning) for marker, _, meaning in longest_first]
        self.pattern = re.compile(
            "|".join(f"{re.escape(marker)}(?:{re.escape(space)})?" for marker, space, _ in longest_first)
            or "(?!)"
        )
        self._known: dict[str, str] = {}

    def _meaning(self, found: str) -> str:
        if found not in self._known:
            self._known[found] = next(one for marker, one in self._meanings if found.startswith(marker))
        return self._known[found]

    def stretches(self, string: str) -> list[Stretch]:
        """The whole string in order, or nothing if it has no header of a user or an assistant."""
        stretches: list[Stretch] = []
        index, turn, content, is_chat = -1, 0, LABEL["text"], False
        for found in self.pattern.finditer(string):
            meaning = self._meaning(found[0])
            if meaning in (_THINK, _ANSWER) and not turn & REPLY:
                continue
            stretches.append(Stretch(found.start(), content))
            if meaning in (_THINK, _ANSWER):
                code = turn | BODY
                content = content & ~LABEL_BITS | LABEL["reasoning" if meaning == _THINK else "assistant"]
            elif meaning in (_END, _BETWEEN):
                code = turn | CLOSER if turn and meaning == _END else 0
                turn, content = 0, LABEL["text"]
            else:
                index += 1
                turn, content = turn_code(index, meaning), content_code(index, meaning)
                code = turn | HEADER
                is_chat |= meaning in ("user", "assistant")
            stretches.append(Stretch(found.end(), code | TEMPLATE))
        return [*stretches, Stretch(len(string), content)] if is_chat else []


def as_characters(ids: Sequence[int]) -> str:
    """One character for each id, so that a pattern can search them."""
    points = np.asarray(ids, np.int64).clip(0, 0x10FFFF - 0x800)
    points += 0x800 * (points >= 0xD800)  # Past the surrogates.
    return points.astype("<u4").tobytes().decode("utf-32-le")


class ChatMarkers:
    """The headers and ends of turns that the model's template writes. Probes show them, on first use."""

    def __init__(self, setup: RenderSetup, render: Callable[[Conversation], Segments]) -> None:
        self._setup, self._render = setup, render

    @cached_property
    def _probes(self) -> dict[str, Segments]:
        """Those that the template takes."""
        rendered = {}
        for name, messages in _PROBES.items() if self._setup.method == "template" else ():
            with suppress(RecordError):
                probe = Conversation(messages, "openai", template_args={"add_generation_prompt": False})
                rendered[name] = self._render(probe)
        return rendered

    def _written(self, probe: str, index: int, part: int) -> str:
        """A part of one turn of a probe, up to any reasoning."""
        pieces = self._probes[probe].pieces() if probe in self._probes else []
        text = "".join(
            text for text, code, _ in pieces if (message_of(code), code & PART_BITS) == (index, part)
        )
        return text.partition(self._setup.tags.open)[0].partition(self._setup.tags.close)[0].lstrip()

    @cached_property
    def _markers(self) -> dict[str, tuple[str, str]]:
        """For each, the white space after it and what it stands for. The first meaning wins."""
        written, named, tags = self._written, self._setup.named_tokens, self._setup.tags
        markers = {tags.open: ("\n", _THINK), tags.close: ("\n\n", _ANSWER)}
        for text, meaning in (
            (written("chat", 2, HEADER), "user"),
            # Mistral's replies have no header, and begin where the question ends.
            (written("chat", 1, HEADER) or written("chat", 0, CLOSER), "assistant"),
            *((written("chat", index, CLOSER), _END) for index in (1, 3, 0)),
            (written("system", 0, HEADER), "system"),
            (written("system", 0, CLOSER), _END),
            (named.get("eos_token", ""), _END),
            (written("system", -1, 0), _BETWEEN),
            *((named.get(name, ""), _BETWEEN) for name in ("bos_token", "pad_token")),
        ):
            # Only the first word counts, since a template can go on with a date or a default prompt.
            if found := _TAG_AND_SPACE.match(text):
                markers.setdefault(found[1], (found[2], meaning))
        if _TAG_AND_SPACE.match(header := written("tool", 2, HEADER)):  # It may go on from a user's header.
            markers.setdefault(header.rstrip(), (header[len(header.rstrip()) :], "tool"))
        return markers

    @cached_property
    def in_text(self) -> TurnFinder:
        return TurnFinder((marker, *rest) for marker, rest in self._markers.items())

    @cached_property
    def in_ids(self) -> TurnFinder:
        return TurnFinder(self._encoded())

    def _encoded(self) -> Iterator[tuple[str, str, str]]:
        for marker, (space, meaning) in self._markers.items():
            bare, spaced = map(as_characters, self._setup.encode([marker, marker + space]))
            if spaced.startswith(bare):
                yield bare, spaced[len(bare) :], meaning
            else:  # The marker is ordinary text, whose end joins the space.
                yield from ((bare, "", meaning), (spaced, "", meaning))

    def opens(self, text: str) -> bool:
        """Whether a text is a chat in this format. One that only quotes markers does not begin with one."""
        return bool(self.in_text.pattern.match(text.lstrip()) and self.in_text.stretches(text))

    def foreign(self, text: str) -> tuple[Finding, ...]:
        """For a text that opens a chat of another model family."""
        if not ((found := _FAMILIES.match(text)) and self._probes):
            return ()
        own = [*self._setup.templates.values(), *(probe.text for probe in self._probes.values())]
        if any(found[1] in source for source in own):
            return ()
        return (
            Finding("foreign_markers", f"it opens with {found[1]}, which the chat template never writes"),
        )
