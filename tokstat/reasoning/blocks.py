"""Following a think block through token ids.

Tags are found in decoded text, because their ids depend on their neighbours: SmolLM2 writes
`</think>` with `</`, ` </` or `></` at the front and `>` or `>.` at the end.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tokstat.conversation import ThinkTags
from tokstat.errors import TokstatError
from tokstat.reasoning.tags import begun

TokenTuple = tuple[int, ...]


class SequenceState(NamedTuple):
    """The think block of one generated sequence. It is immutable, so beams can share it."""

    recent: TokenTuple
    """The last few tokens: enough to hold a tag."""
    inside: bool
    used: int = 0
    """Tokens generated in the open block, those of an unfinished closing tag included."""
    longest: int = 0
    """The longest closed block."""
    enforced: bool = False
    finished: bool = False
    owed: TokenTuple = ()
    """The rest of a closing tag that is being forced."""


class BlockTracker:
    def __init__(self, tokenizer: Any, tags: ThinkTags, budget: int) -> None:
        self._tokenizer, self._tags, self._budget = tokenizer, tags, budget
        self._pattern = re.compile("|".join(map(re.escape, sorted(tags, key=len, reverse=True))))
        self._window = max(len(tag.encode()) for tag in tags)  # A token is at least one byte.
        self._pad = tokenizer.pad_token_id if tokenizer.pad_token_id is not None else tokenizer.eos_token_id
        self._stops = {tokenizer.eos_token_id, self._pad}
        added = getattr(tokenizer, "added_tokens_decoder", {}).values()
        special = {*tokenizer.all_special_tokens, *(token.content for token in added if token.special)}
        self._turn_marks = [mark for mark in special if mark.strip() and mark not in tags.close]

        self.newline: int = (self._encode("\n") or (0,))[-1]
        self._endings = [self._spell(tags.close[size:]) for size in range(len(tags.close))]
        if not self._decode((self.newline, *self._endings[0])).endswith("\n" + tags.close):
            raise TokstatError(
                f"this tokenizer cannot write a newline and then {tags.close!r}. "
                "Pass the model's own tokenizer, and its tags as think_tags."
            )

    def start(self, prompt: list[int]) -> SequenceState:
        end = len(prompt)
        while end and prompt[end - 1] == self._pad:
            end -= 1
        text = self._decode(prompt[:end])
        opened = self._pattern.findall(text)[-1:] == [self._tags.open]
        rest = text.rpartition(self._tags.open)[2]
        # A tag that an earlier turn left open, or only mentions, is followed by that turn's end.
        inside = opened and not any(mark in rest for mark in self._turn_marks)
        return SequenceState(tuple(prompt[:end][-self._window :]), inside)

    def step(self, row: SequenceState, token: int) -> SequenceState:
        # `generate` may pad with another special token than the tokenizer's. A row resumes if it goes on.
        if token in self._stops or (row.finished and self._decode([token]) in self._turn_marks):
            return row._replace(finished=True)
        recent = (*row.recent, token)
        inside, used, longest, enforced = row.inside, row.used + row.inside, row.longest, row.enforced
        owed: TokenTuple = ()
        if self.at_limit(row):
            enforced = enforced or not self.continues_tag(row, token)
            ending = self.ending(row)
            owed = ending[1:] if token == ending[0] else ()
        for tag in self._new_tags(row.recent, token):
            if inside and tag == self._tags.close:
                longest = max(longest, self._content(used, recent, tag))
                inside, used, owed = False, 0, ()
            elif tag == self._tags.open:
                inside = True
        return SequenceState(recent[-self._window :], inside, used, longest, enforced, False, owed)

    def at_limit(self, row: SequenceState) -> bool:
        return row.inside and self._budget >= 0 and row.used >= self._budget - 1

    def closing(self, row: SequenceState) -> int:
        """How many characters of the closing tag the row ends with."""
        return begun(self._decode(row.recent), self._tags.close)

    def ending(self, row: SequenceState) -> TokenTuple:
        """The tokens that would close the block from here."""
        return row.owed or self._endings[self.closing(row)]

    def continues_tag(self, row: SequenceState, token: int) -> bool:
        if not (size := self.closing(row)):
            return False
        return (
            token == self.ending(row)[0]
            or self._tags.close in self._new_tags(row.recent, token)
            or begun(self._decode((*row.recent, token)), self._tags.close) > size
        )

    def tokens_used(self, row: SequenceState) -> int:
        """The length of the row's longest block, open or closed."""
        return max(row.longest, self._content(row.used, row.recent, self._tags.close[: self.closing(row)]))

    def _content(self, used: int, recent: TokenTuple, tag: str) -> int:
        """`used` without the last tokens, which spell `tag`. One that also holds a thought stays."""
        for size in range(1, len(recent) + 1) if tag else ():
            before, found, _ = self._decode(recent[-size:]).partition(tag)
            if found:
                holds_thought = bool(before.strip(" ")) and not self._tags.open.endswith(before)
                used -= size - holds_thought
                break
        return max(0, used if self._budget < 0 else min(used, self._budget))

    def _new_tags(self, recent: TokenTuple, token: int) -> list[str]:
        found = self._pattern.findall(self._decode((*recent, token)))
        return found and found[len(self._pattern.findall(self._decode(recent))) :]

    def _spell(self, text: str) -> TokenTuple:
        """The ids of `text` at the start of a line: on its own, SentencePiece puts a space before it."""
        line, both = self._encode("\n"), self._encode("\n" + text)
        return both[len(line) :] if both[: len(line)] == line else self._encode(text)

    def _encode(self, text: str) -> TokenTuple:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False))

    def _decode(self, ids: Sequence[int]) -> str:
        # Some multimodal prompts hold negative placeholders, which no tokenizer decodes.
        known = [token for token in ids if token >= 0]
        return str(
            self._tokenizer.decode(known, skip_special_tokens=False, clean_up_tokenization_spaces=False)
        )
