"""Finding the turns of a chat that is already rendered, as text or as token ids."""

import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tokstat.arrays import Ints, lengths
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
from tokstat.text import any_of

TAG_STARTS = frozenset("<[〈 \n")
"""A text that begins with any other character is no rendered chat."""
_END, _THINK, _ANSWER, _BETWEEN = "end", "think", "answer", "between"
"""What a marker can stand for, apart from the header of a role."""
_GOES_ON = -1
"""In the place of a code, for a part that belongs to the same stretch as the next."""
_REMEMBERED = 256
"""Sequences of markers. Most records of a dataset have one of a few."""
_TAG_AND_SPACE = re.compile(r"([<\[〈]\S+)(\s*)")
_FAMILIES = re.compile(
    r"\s*(?:<[^<>\s]{1,30}>\s*|\[gMASK]){0,2}?"
    r"(\[INST]|\[SYSTEM_PROMPT]|<start_of_turn>|<｜User｜>"
    r"|<\|(?:im_start|start_header_id|header_start|system|user|start|START_OF_TURN_TOKEN)\|>|<\|turn>)"
)
"""How the chats of well-known models begin, after any BOS."""
_EXCHANGES: list[Message] = [{"role": role, "content": "probe"} for role in ("user", "assistant") * 2]
PROBE_CALL = {"id": "call12345", "type": "function", "function": {"name": "probe", "arguments": {}}}
_PROBES: dict[str, list[Message]] = {
    "chat": _EXCHANGES,
    "system": [{"role": "system", "content": "probe"}, *_EXCHANGES[:2]],
    "tool": [
        _EXCHANGES[0],
        {"role": "assistant", "content": "", "tool_calls": [PROBE_CALL]},
        {"role": "tool", "content": "probe", "tool_call_id": PROBE_CALL["id"]},
        _EXCHANGES[1],
    ],
}


class Stretch(NamedTuple):
    end: int
    code: int


class TurnFinder:
    """Searches a string for markers. It is a text, or has one character for each token id."""

    def __init__(self, meanings: dict[str, str]) -> None:
        """What each marker stands for."""
        self._meanings = meanings
        self.pattern = any_of(meanings) or re.compile("(?!)")
        self._split = re.compile(f"({self.pattern.pattern})").split
        self._codes = lru_cache(_REMEMBERED)(self._codes_between)

    def stretches(self, string: str) -> list[Stretch]:
        """The whole string in order, or nothing if it has no header of a user or an assistant."""
        parts = self._split(string)
        places = zip(accumulate(map(len, parts)), self._codes(*parts[1::2]), strict=False)
        return [Stretch(end, code) for end, code in places if code != _GOES_ON]

    def in_each(self, strings: Iterable[str]) -> tuple[Ints, Ints, list[bool]]:
        """The stretches' ends in the joined strings, their codes, and whether each string is a chat."""
        parts, codes, are_chats = list[str](), array("q"), []
        for string in strings:
            own = self._split(string)
            found = self._codes(*own[1::2])
            parts += own if found else [string]
            codes.extend(found or [LABEL["text"]])
            are_chats.append(bool(found))
        ends, each = lengths(parts).cumsum(), np.asarray(codes)
        return ends[each != _GOES_ON], each[each != _GOES_ON], are_chats

    def _codes_between(self, *markers: str) -> Sequence[int]:
        """A code for each marker, and for what lies around them. Nothing if they make no chat."""
        codes = array("q")
        index, turn, content, is_chat = -1, 0, LABEL["text"], False
        for meaning in map(self._meanings.__getitem__, markers):
            if meaning in (_THINK, _ANSWER) and not turn & REPLY:
                codes.extend([_GOES_ON, _GOES_ON])
                continue
            codes.append(content)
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
            codes.append(code | TEMPLATE)
        codes.append(content)
        return codes if is_chat else ()


def as_characters(ids: Sequence[int]) -> str:
    """One character for each id, so that a pattern can search them."""
    points = np.minimum(np.asarray(ids, np.int64).view(np.uint64), 0x10FFFF - 0x800).astype("<u4")
    points += (points >= 0xD800) * np.uint32(0x800)  # Past the surrogates.
    return points.tobytes().decode("utf-32-le")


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
        # A turn without a header, such as Mistral's reply, begins where the one before it ends.
        reply, user = (written("chat", at, HEADER) or written("chat", at - 1, CLOSER) for at in (1, 2))
        # LLaMA-Factory's templates write the end of the user's turn and the reply's header as one text.
        reply = reply.removeprefix(written("chat", 1, CLOSER)).lstrip() or reply
        # SmolLM2's BOS is also the first token of its headers, and is not counted as part of the first.
        if (system := written("system", 0, HEADER)) and not _TAG_AND_SPACE.match(system):
            system = named.get("bos_token", "") + system
        opening = self._probes["chat"].text.partition(user)[0] if user else ""
        for text, meaning in (
            (user, "user"),
            (reply, "assistant"),
            (reply + written("chat", 1, BODY).partition("probe")[0], "assistant"),  # With gpt-oss's channel.
            *((written("chat", index, CLOSER), _END) for index in (1, 3, 0)),
            (system, "system"),
            (written("system", 0, CLOSER), _END),
            (named.get("eos_token", ""), _END),
            (opening, _BETWEEN),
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
        each = self._markers.items()
        return TurnFinder({marker + end: meaning for marker, (space, meaning) in each for end in ("", space)})

    @cached_property
    def in_ids(self) -> TurnFinder:
        meanings: dict[str, str] = {}
        for marker, (space, meaning) in self._markers.items():
            # White space can join the marker's last token, and is split in another way before a word.
            bare, spaced, followed = self._setup.encode([marker, marker + space, f"{marker}{space}x"])
            forms = (bare, spaced, followed[:-1] if space else bare)
            meanings |= dict.fromkeys(map(as_characters, forms), meaning)
        return TurnFinder(meanings)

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
