"""The base of the renderers for trainers that write turns in a prompt format of their own.

They give each part the number of its group. Neighbours in different groups are tokenized apart.
"""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.findings import Finding
from tokstat.render.base import Renderer, RenderSetup
from tokstat.render.prompts.parts import BOS, EOS, TEXT, CodedText, dated
from tokstat.segments import ALONE, CLOSER, FOLLOWS_MARK, PART_BITS, TEMPLATE, Segments, settle

_TOKEN = re.compile(f"([{BOS}{EOS}])")
_MOST_CACHED_TURNS = 64


class Sensitive(NamedTuple):
    """What in a text can change how it is rendered, apart from the think tags."""

    words: tuple[str, ...]
    outer_space: bool
    endings: tuple[str, ...] = ()
    """Of the last message."""


class PromptRenderer(Renderer):
    """Each order of roles is written once, since most records differ only in texts that no rule reads."""

    def __init__(self, setup: RenderSetup, tokens: Mapping[str, str]) -> None:
        """`tokens` are the tokenizer's named tokens, as the trainer leaves them."""
        super().__init__(setup)
        self._tokens = {BOS: tokens.get("bos_token", ""), EOS: tokens.get("eos_token", "")}
        self.trained_end = ""
        """It is trained where it starts a frame, straight after trained text."""
        self.sensitive: Sensitive | None = None
        """None if any text can change the rendering."""
        self._frames = lru_cache(maxsize=4096)(self._frame)
        self._settle = lru_cache(maxsize=4096)(settle)
        self._samples = lru_cache(maxsize=256)(self._sample)

    @abstractmethod
    def render_afresh(self, conversation: Conversation) -> Segments: ...

    def render(self, conversation: Conversation) -> Segments:
        sensitive, messages = self.sensitive, conversation.messages
        if not sensitive or conversation.stored_tools or conversation.media or conversation.template_args:
            return self.render_afresh(conversation)
        roles, contents, words = [], [], sensitive.words + self.setup.tags
        for message in messages:
            text = message["content"]
            if len(message) > 2 or not text or (sensitive.outer_space and len(text.strip()) < len(text)):
                return self.render_afresh(conversation)
            for word in words:
                if word[0] in text and word in text:  # Looking for one character is many times quicker.
                    return self.render_afresh(conversation)
            roles.append(message["role"])
            contents.append(text)
        is_usual = 0 < len(roles) <= _MOST_CACHED_TURNS and not contents[-1].endswith(sensitive.endings)
        if not (found := is_usual and self._samples(tuple(roles))):
            return self.render_afresh(conversation)
        sample, places = found
        texts = [*sample.texts]
        for at, text in enumerate(contents):
            texts[places[at]] = text
        return Segments(texts, sample.codes, sample.fixed, sample.findings, False, True)

    def _sample(self, roles: tuple[str, ...]) -> tuple[Segments, Sequence[int]] | None:
        """Rendered stand-ins and the segment of each, if each comes out whole and once."""
        if "tool" in roles:
            return None
        contents = [f"\ue010{at}\ue010" for at in range(len(roles))]
        messages = [{"role": role, "content": text} for role, text in zip(roles, contents, strict=True)]
        try:
            sample = self.render_afresh(Conversation(messages, "messages"))
        except RecordError:
            return None
        if any(sample.texts.count(text) != 1 for text in contents):
            return None
        return sample, [*map(sample.texts.index, contents)]

    def spell(self, text: str) -> str:
        """With the tokenizer's own BOS and EOS."""
        return _TOKEN.sub(lambda found: self._tokens[found[0]], text)

    def write(self, frame: str, code: int, content: Sequence[CodedText] = ()) -> list[CodedText]:
        """`code` is for the frame's own text, and has no label."""
        before, after = self._frames(frame, code)
        return [*before, *content, *after]

    def _frame(self, frame: str, code: int) -> tuple[list[CodedText], list[CodedText]]:
        """The parts before and after the content. Those after it are the turn's closer."""
        before, _, after = dated(frame, self.setup.now).partition(TEXT)
        closer = code & ~PART_BITS | CLOSER
        return self._parts(before, code | TEMPLATE), self._parts(after, closer | TEMPLATE)

    def _parts(self, text: str, code: int) -> list[CodedText]:
        parts: list[CodedText] = []
        for piece in _TOKEN.split(text):
            flags = ALONE if piece in self._tokens else 0
            piece = self._tokens.get(piece, piece)
            if self.trained_end and piece.startswith(self.trained_end):
                parts.append((self.trained_end, code | flags | FOLLOWS_MARK))
                piece = piece.removeprefix(self.trained_end)
            parts += [(piece, code | flags)] * bool(piece)
        return parts

    def finish(
        self,
        parts: Sequence[CodedText],
        findings: Sequence[Finding],
        around: tuple[tuple[int, ...], tuple[int, ...]] | None = None,
    ) -> Segments:
        """`around` has the ids to put before the first part and before the last."""
        texts, codes = zip(*parts or [("", TEMPLATE)], strict=True)
        fixed = around and [around[0], *[()] * (len(texts) - 2), around[1]]
        return Segments(texts, self._settle(codes), fixed, tuple(findings[:1]), False, True)
