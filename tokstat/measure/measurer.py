"""From decoded records to counted sequences."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

from tokstat.backends import Backend
from tokstat.backends.added import WithTokens
from tokstat.backends.base import Ints
from tokstat.conversation import Conversation, Modality, Note
from tokstat.errors import RecordError
from tokstat.formats import make_parser
from tokstat.measure import checks, methods
from tokstat.measure.counting import Counted
from tokstat.measure.digest import digest, plain_digest
from tokstat.measure.openai_rule import OpenAI
from tokstat.measure.recipe import Recipe
from tokstat.measure.splicing import reconcile, splice
from tokstat.media.pipeline import Expanded
from tokstat.templates.rendered import TEMPLATE, Rendered

_ROLE, _CONTENT = itemgetter("role"), itemgetter("content")
_NOTHING = Rendered([""], bytes([TEMPLATE]))
_WITHOUT_TEMPLATE = {"flat": methods.Flat, "raw": methods.Raw, "openai": OpenAI}


@dataclass
class Measurement:
    """A batch of records. Record `i` is sequence `i`; the rejected sides of pairs follow the last."""

    sequences: list[Rendered] = field(default_factory=list)
    shapes: list[str] = field(default_factory=list)
    digests: list[int] = field(default_factory=list)
    notes: dict[int, tuple[Note, ...]] = field(default_factory=dict)
    errors: dict[int, RecordError] = field(default_factory=dict)
    rejected: dict[int, int] = field(default_factory=dict)
    """From a pair's record to its second sequence."""
    sources: dict[int, str] = field(default_factory=dict)
    """What says which tokens are trainable, where it may not be `usual_source`."""
    usual_source: str = ""
    media: dict[int, Expanded] = field(default_factory=dict)
    reasoning_owners: list[int] = field(default_factory=list)
    """The sequence of each turn that has stored reasoning."""
    reasoning_tokens: Ints = field(init=False)
    counted: Counted = field(init=False)

    def items(self, sequence: int) -> list[Modality]:
        return [item.kind for item in self.media[sequence].splices] if sequence in self.media else []


def _any_of(literals: Iterable[str]) -> re.Pattern[str] | None:
    longest_first = sorted(filter(str.strip, literals), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first))) if longest_first else None


class Measurer:
    """Holds a tokenizer and compiled templates, so a thread makes one and keeps it."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, tokenizer = recipe, recipe.tokenizer
        self.backend: Backend = tokenizer.open()
        if recipe.lacking_tokens:
            self.backend = WithTokens(self.backend, recipe.lacking_tokens, tokenizer.vocabulary_size)
        self._parse = make_parser(recipe.format, recipe.fields)
        self._expander = recipe.media.open()
        suspects = {*tokenizer.special_tokens} - {*recipe.media.tokens, *recipe.tags}
        self._special = _any_of(suspects)
        # Looking for first characters is several times faster than the pattern, and usually enough.
        self._suspicious = _any_of([*suspects, *recipe.tags])
        self._triggers = {literal[0] for literal in [*suspects, *recipe.tags] if literal.strip()}
        if recipe.method == "template":
            from tokstat.measure.templated import Templated  # Spares the other methods importing Jinja.

            self.method: methods.Method = Templated(recipe, self.backend, self._expander, self._special)
        else:
            method = _WITHOUT_TEMPLATE[recipe.method]
            self.method = method(tokenizer, self.backend, recipe.tags, self._expander.placeholder)

    def measure(self, values: list[Any], folder: str | None) -> Measurement:
        """`values` must not be empty. `folder` is where relative media paths start."""
        result = Measurement(usual_source=self.method.trainable_source(Conversation([], "")))
        reasoning: list[str] = []
        second: list[Rendered] = []
        for index, value in enumerate(values):
            try:
                if isinstance(value, RecordError):
                    raise value
                conversation = self._parse(value)
                rendered, fingerprint, notes = (
                    conversation.plain and self._plain(conversation)
                ) or self._any(
                    conversation, index, len(values) + len(second), folder, result, second, reasoning
                )
                shape = conversation.shape
                if notes:
                    result.notes[index] = notes
            except RecordError as error:
                result.errors[index] = error.with_traceback(None)
                rendered, fingerprint, shape = _NOTHING, 0, ""
            result.sequences.append(rendered)
            result.digests.append(fingerprint)
            result.shapes.append(shape)
        result.sequences += second
        result.counted = Counted(result.sequences, self.backend, self.method.apart)
        result.reasoning_tokens = self.backend.tokenize(reasoning, None).counts
        records = {sequence: record for record, sequence in result.rejected.items()}
        for sequence, refused in result.counted.errors.items():
            result.errors[records.get(sequence, sequence)] = refused
        return result

    def _plain(self, conversation: Conversation) -> tuple[Rendered, int, tuple[Note, ...]] | None:
        """The quick way for the usual record, or None if anything about it needs a closer look."""
        messages = conversation.messages
        roles, contents = tuple(map(_ROLE, messages)), [*map(_CONTENT, messages)]
        if "" in contents or any(map(str.isspace, contents)) or "tool" in roles:
            return None
        text = "".join(contents)
        for trigger in self._triggers:
            if trigger in text:
                if self._suspicious and self._suspicious.search(text):
                    return None
                break
        if (placeholder := self._expander.pattern) and placeholder.search(text):
            return None
        rendered = self.method.fill(roles, contents)
        if rendered is None:
            return None
        try:
            return (
                rendered,
                plain_digest(messages),
                rendered.notes + checks.check_roles(roles, conversation.shape),
            )
        except TypeError:
            return None

    def _any(
        self,
        conversation: Conversation,
        index: int,
        next_sequence: int,
        folder: str | None,
        result: Measurement,
        second: list[Rendered],
        reasoning: list[str],
    ) -> tuple[Rendered, int, tuple[Note, ...]]:
        sides = {index: conversation}
        if conversation.rejected:
            sides[next_sequence] = conversation.rejected
        # Either side can fail the record, so nothing is noted before both are rendered.
        rendered = [self._side(side, folder) for side in sides.values()]
        notes: list[Note] = []
        for (sequence, side), (one, expanded) in zip(sides.items(), rendered, strict=True):
            notes += [*side.notes, *one.notes]
            if expanded:
                result.media[sequence] = expanded
            for text in checks.stored_reasoning(side, self._recipe.tags):
                reasoning.append(text)
                result.reasoning_owners.append(sequence)
        if conversation.rejected:
            result.rejected[index] = next_sequence
            second.append(rendered[1][0])
            if (conversation.messages, conversation.text) == (
                conversation.rejected.messages,
                conversation.rejected.text,
            ):
                notes.append(("identical_pair", "both sides are the same conversation"))
        if conversation.messages:
            result.sources[index] = self.method.trainable_source(conversation)
        else:
            result.sources[index] = "inferred" if conversation.input_ids is None else "data"
        fingerprint, broken = digest(conversation, folder)
        if broken:
            notes.append(("lone_surrogate", "the text holds half of a surrogate pair"))
        return rendered[0][0], fingerprint, tuple(notes)

    def _side(self, side: Conversation, folder: str | None) -> tuple[Rendered, Expanded | None]:
        if side.input_ids is not None:
            return methods.tokenized(side.input_ids, side.labels), None
        if side.text is not None:
            rendered = methods.document(self._with_placeholders(side.text, side), self._recipe.tokenizer)
        elif _only_text(side) and (quick := self._plain(side)):
            return replace(quick[0], notes=quick[2]), None
        else:
            rendered = self.method.render(side)
        rendered.notes += tuple(checks.check(side, self._recipe.tags, self._special))
        if not (side.media or self._expander.pattern):
            return rendered, None
        expanded = self._expander.expand("".join(rendered.pieces), side.media, folder)
        if not side.media:
            return rendered, None
        return reconcile(
            splice(rendered, expanded, self.method.apart), expanded.input_ids, self.backend
        ), expanded

    def _with_placeholders(self, text: str, side: Conversation) -> str:
        """A document's `<image>`-style markers become the processor's own, unless it has those already."""
        pattern = self._expander.pattern
        for kind in {item.kind for item in side.media}:
            placeholder = self._expander.placeholder(kind)
            if placeholder not in text or not (pattern and pattern.fullmatch(f"<{kind}>")):
                text = text.replace(f"<{kind}>", placeholder)
        return text


def _only_text(side: Conversation) -> bool:
    """Plain but for being half of a pair, or for having notes."""
    return not (side.plain or side.tools or side.template_args or side.media) and all(
        len(message) == 2 for message in side.messages
    )
