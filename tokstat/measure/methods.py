"""The methods that need no chat template: from a conversation to the pieces that are counted."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby, repeat

from tokstat.backends import Backend, Resolved
from tokstat.conversation import LABEL, ROLE_LABEL, Conversation, Message, Modality, ThinkTags, trains_on
from tokstat.errors import RecordError
from tokstat.templates.rendered import JOINED, TEMPLATE, TRAINABLE, Rendered

UNKNOWN = (-1,)
Piece = tuple[str, int, tuple[int, ...]]
"""A text, its code, and the ids that come before it."""


def assemble(pieces: Sequence[Piece], estimate: bool = False) -> Rendered:
    texts, codes, fixed = zip(*pieces, strict=True)
    return Rendered(texts, bytes(codes), fixed, estimate=estimate)


def document(text: str, tokenizer: Resolved) -> Rendered:
    """A text with the tokenizer's own special tokens, all of which a trainer learns from."""
    around = TEMPLATE | TRAINABLE
    return assemble(
        [
            ("", around, tokenizer.prefix),
            (text, LABEL["text"] | TRAINABLE, ()),
            ("", around, tokenizer.suffix),
        ]
    )


def tokenized(ids: list[int], labels: list[int] | None) -> Rendered:
    pieces: list[Piece] = []
    at = 0
    runs = [(True, ids)] if labels is None else groupby(labels, lambda label: label != -100)
    for trained, run in runs:
        size = len(list(run))
        pieces.append(("", LABEL["text"] | TRAINABLE * trained, tuple(ids[at : at + size])))
        at += size
    return assemble(pieces or [("", TEMPLATE, ())])


class Method:
    """Subclasses lay out a conversation; this class reuses the layout for plain ones of the same roles."""

    apart = False
    """Each piece is tokenized alone."""

    def __init__(
        self, tokenizer: Resolved, backend: Backend, tags: ThinkTags, placeholder: Callable[[Modality], str]
    ) -> None:
        self.tokenizer, self._tags, self._placeholder = tokenizer, tags, placeholder
        self.count = cache(backend.count)
        self._layout = lru_cache(4096)(self._find_layout)

    def render(self, conversation: Conversation) -> Rendered:
        raise NotImplementedError

    def trainable_source(self, conversation: Conversation) -> str:
        return "inferred"

    def fill(self, roles: tuple[str, ...], turns: list[list[str]]) -> list[Rendered | None]:
        """What `render` gives for plain conversations without blanks or think tags, or None where only it
        can tell. `turns` has each turn's contents, one for each conversation."""
        try:
            layout, places = self._layout(roles)
        except RecordError:  # The tokenizer refuses a role.
            return [None] * len(turns[0])
        contents = dict(zip(places, turns, strict=True))
        return layout.with_pieces(
            [contents.get(at) or repeat(own) for at, own in enumerate(layout.pieces)], len(turns[0])
        )

    def _find_layout(self, roles: tuple[str, ...]) -> tuple[Rendered, list[int]]:
        layout = self.render(Conversation([{"role": role, "content": "\0"} for role in roles], ""))
        return layout, [at for at, code in enumerate(layout.codes) if code != TEMPLATE and layout.pieces[at]]

    def content(self, message: Message) -> Iterator[Piece]:
        """A message's content, as pieces that are tokenized together."""
        text, role = message["content"], message["role"]
        if not isinstance(text, str):
            text = "".join(
                part["text"] if "text" in part else self._placeholder(part["type"]) for part in text
            )
        trained, joined, at = TRAINABLE * trains_on(message), 0, 0
        for start, end, thinking in self._tags.split(message, text):
            label = LABEL["reasoning"] if thinking else ROLE_LABEL.get(role, LABEL["text"])
            for piece, code in ((text[at:start], TEMPLATE), (text[start:end], label)):
                if piece:
                    yield piece, code | trained | joined, ()
                    joined = JOINED
            at = end

    def contents_only(
        self, conversation: Conversation, before: tuple[int, ...], after: tuple[int, ...]
    ) -> Rendered:
        messages = conversation.messages
        pieces = [piece for message in messages for piece in self.content(message)]
        rendered = assemble([("", TEMPLATE, before), *pieces, ("", TEMPLATE, after)], estimate=True)
        present = {
            "tools": conversation.tools,
            "tool calls": any(message.get("tool_calls") for message in messages),
            "reasoning fields": any(message.get("reasoning_content") for message in messages),
        }
        if left_out := [name for name, found in present.items() if found]:
            rendered.notes = (("uncounted_content", f"{' and '.join(left_out)} are not counted"),)
        return rendered


class Flat(Method):
    def render(self, conversation: Conversation) -> Rendered:
        overhead = sum(self.count(message["role"]) + 3 for message in conversation.messages)
        return self.contents_only(conversation, UNKNOWN * overhead, ())


class Raw(Method):
    def render(self, conversation: Conversation) -> Rendered:
        return self.contents_only(conversation, self.tokenizer.prefix, self.tokenizer.suffix)
