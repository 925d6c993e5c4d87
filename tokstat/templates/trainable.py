"""Which characters a trainer learns from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from os.path import commonprefix

from tokstat.conversation import Message, trains_on
from tokstat.templates.engines import Render
from tokstat.templates.forms import Forms
from tokstat.templates.rendered import UNATTRIBUTED, Mark, Span
from tokstat.text import any_of

_CUE = -1
_TAG_OR_CHARACTER = re.compile(r"<[^<>\s]+>|\[[^][\s]+]|.", re.DOTALL)


@dataclass
class _Turn:
    start: int
    content_end: int
    owner: int | None = None


class TurnMarkers:
    """What a template without generation tags writes before and after an assistant's turn."""

    def __init__(self, render: Render, prompt: Render, forms: Forms, special: re.Pattern[str] | None) -> None:
        """`prompt` renders with the generation prompt, and `render` without."""
        self._special = special
        roles = ("user", "assistant", "user", "assistant")
        turns = [{"role": role, "content": forms.content(f"probe{at}x")} for at, role in enumerate(roles)]

        def gaps(text: str | None, expected: int) -> list[str]:
            found = re.split("probe[0-3]x", text or "")
            return found if len(found) == expected else [""] * expected

        opening, before_first, after_first, before_last, after_last = gaps(render(turns, None), 5)
        user_closer, asked = gaps(render(turns[:1], None), 2)[1], gaps(prompt(turns[:1], None), 2)[1]
        if asked == user_closer:  # No generation prompt: the reply follows whatever ends the question.
            cue = _shared(before_first, before_last)
            cues = [cue[len(self._through_special(cue)) :] or cue]
        else:
            ending = len(_shared(user_closer, asked))
            cues = [_shared(asked, gap)[ending:] for gap in (before_first, before_last)]
        closer = _shared(after_first, after_last)
        closers = [closer if closer == after_last else self._through_special(closer)]
        if after_last and not closers[0]:  # The last turn has a closer of its own, as in gpt-oss.
            user_opener = len(commonprefix([opening[::-1], after_first[::-1]]))
            closers = [after_first[: len(after_first) - user_opener], after_last]
        self._cue = any_of([cue for cue in cues if cue.strip()])
        self._closer = any_of(closers)

    def _through_special(self, text: str) -> str:
        """The text up to its first special token and the whitespace after that, or nothing."""
        found = self._special and self._special.search(text)
        return text[: len(text) - len(text[found.end() :].lstrip())] if found else ""

    def spans(self, text: str, marks: list[Mark], messages: list[Message]) -> Iterator[Span]:
        turn: _Turn | None = None
        for mark in self._with_cues(text, marks):
            own = mark.owner is not None and messages[mark.owner]["role"] == "assistant"
            if turn and not (own and turn.owner in (None, mark.owner)):
                yield from self._finish(turn, text, mark.start)
                turn = None
            if mark.label == _CUE:
                turn = _Turn(mark.end, mark.end)
            elif own:
                turn = _Turn(turn.start if turn else mark.start, mark.end, mark.owner)
        if turn:
            yield from self._finish(turn, text, len(text))

    def _with_cues(self, text: str, marks: list[Mark]) -> Iterator[Mark]:
        at = 0
        for mark in [*marks, None]:
            if mark and mark.label == UNATTRIBUTED and mark.owner is None:
                continue  # May hold whole turns.
            if self._cue:
                for cue in self._cue.finditer(text, at, mark.start if mark else len(text)):
                    yield Mark(*cue.span(), _CUE, None)
            if mark:
                yield mark
                at = mark.end

    def _finish(self, turn: _Turn, text: str, limit: int) -> Iterator[Span]:
        closer = self._closer and self._closer.search(text, turn.content_end, limit)
        if not closer and turn.owner is not None and self._closer and self._special:
            # A tool call may end in its own way.
            closer = self._special.search(text, turn.content_end, limit)
        end = closer.end() if closer else turn.content_end
        if turn.start < end:
            yield turn.start, end


def _shared(left: str, right: str) -> str:
    """What both start with, not counting half of a tag."""
    return "".join(commonprefix([_TAG_OR_CHARACTER.findall(text) for text in (left, right)]))


def honour_weights(spans: list[Span], marks: list[Mark], messages: list[Message]) -> list[Span]:
    """Drop the turns that the data switches off, and add the other roles' content that it switches on."""
    wanted = [trains_on(message) for message in messages]
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    if [index for index, on in enumerate(wanted) if on] == replies:
        return spans
    owned = [(mark.start, mark.end, mark.owner) for mark in marks if mark.owner is not None]
    kept = [(start, end) for start, end, owner in owned if wanted[owner] and owner not in replies]
    for at, (start, end) in enumerate(spans):
        owner = next((owner for left, right, owner in owned if left < end and right > start), None)
        if owner is None and len(spans) == len(replies):
            owner = replies[at]
        elif owner is None:  # A turn without content belongs to the next reply after the last content.
            floor = max((owner for _, right, owner in owned if right <= start), default=0)
            owner = next((index for index in replies if index >= floor), None)
        if owner is None or wanted[owner]:
            kept.append((start, end))
    return kept
