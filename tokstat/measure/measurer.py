"""From decoded records to counted sequences."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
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
from tokstat.measure.digest import digest, plain_digests
from tokstat.measure.openai_rule import OpenAI
from tokstat.measure.plain import Plain
from tokstat.measure.recipe import Recipe
from tokstat.measure.splicing import reconcile, splice
from tokstat.media.pipeline import Expanded
from tokstat.templates.rendered import TEMPLATE, Rendered
from tokstat.text import any_of

_ROLE = itemgetter("role")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOTHING = Rendered([""], bytes([TEMPLATE]))
_WITHOUT_TEMPLATE = {"flat": methods.Flat, "raw": methods.Raw, "openai": OpenAI}


@dataclass
class Measurement:
    """A batch of records. Record `i` is sequence `i`; the rejected sides of pairs follow the last."""

    sequences: list[Rendered]
    shapes: list[str]
    digests: list[int]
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


class Measurer:
    """Holds a tokenizer and compiled templates, so a thread makes one and keeps it."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, tokenizer = recipe, recipe.tokenizer
        self.backend: Backend = tokenizer.open()
        if recipe.lacking_tokens:
            self.backend = WithTokens(self.backend, recipe.lacking_tokens, tokenizer.vocabulary_size)
        self._parse = make_parser(recipe.format, recipe.fields)
        self._expander = recipe.media.open()
        suspects = {*filter(str.strip, tokenizer.special_tokens)} - {*recipe.media.tokens, *recipe.tags}
        self._special = any_of(suspects)
        if recipe.method == "template":
            from tokstat.measure.templated import Templated  # Spares the other methods importing Jinja.

            self.method: methods.Method = Templated(recipe, self.backend, self._expander, self._special)
        else:
            method = _WITHOUT_TEMPLATE[recipe.method]
            self.method = method(tokenizer, self.backend, recipe.tags, self._expander.placeholder)
        self._plain = Plain(self.method, [*suspects, *recipe.tags], self._expander.pattern)

    def measure(self, values: list[Any], folder: str | None) -> Measurement:
        """`values` must not be empty. `folder` is where relative media paths start."""
        size = len(values)
        result = Measurement([_NOTHING] * size, [""] * size, [0] * size)
        result.usual_source = self.method.trainable_source(Conversation([], ""))
        alike: defaultdict[tuple[str, ...], dict[int, Conversation]] = defaultdict(dict)
        others: dict[int, Conversation] = {}
        parse, shapes = self._parse, result.shapes
        for index, value in enumerate(values):
            try:
                if isinstance(value, RecordError):
                    raise value
                conversation = parse(value)
            except RecordError as error:
                result.errors[index] = error.with_traceback(None)
                continue
            shapes[index] = conversation.shape
            if conversation.plain:
                alike[*map(_ROLE, conversation.messages)][index] = conversation
            else:
                others[index] = conversation
        for roles, group in alike.items():
            others.update(self._alike(roles, group, result))
        reasoning: list[str] = []
        for index, conversation in sorted(others.items()):
            try:
                self._any(conversation, index, folder, result, reasoning)
            except RecordError as error:
                result.errors[index] = error.with_traceback(None)
        result.counted = Counted(result.sequences, self.backend, self.method.apart)
        result.reasoning_tokens = self.backend.tokenize(reasoning, None).counts
        records = {sequence: record for record, sequence in result.rejected.items()}
        for sequence, refused in result.counted.errors.items():
            result.errors[records.get(sequence, sequence)] = refused
        return result

    def _alike(
        self, roles: tuple[str, ...], group: dict[int, Conversation], result: Measurement
    ) -> dict[int, Conversation]:
        """Enter plain records with these roles into `result`, and return those that need `_any`."""
        conversations = [one.messages for one in group.values()]
        rendered, left = self._plain.render(roles, conversations), {}
        sequences, digests, shapes = result.sequences, result.digests, result.shapes
        faults = {shape: checks.check_roles(roles, shape) for shape in {*map(shapes.__getitem__, group)}}
        for index, one, fingerprint in zip(group, rendered, plain_digests(conversations), strict=True):
            if one is None or fingerprint is None:
                left[index] = group[index]
                continue
            sequences[index], digests[index] = one, fingerprint
            if notes := one.notes + faults[shapes[index]]:
                result.notes[index] = notes
        return left

    def _any(
        self,
        conversation: Conversation,
        index: int,
        folder: str | None,
        result: Measurement,
        reasoning: list[str],
    ) -> None:
        """Enter any record into `result`, and its stored reasoning into `reasoning`."""
        sides, next_sequence = {index: conversation}, len(result.sequences)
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
                # Where the template drops it, a surrogate does not fail the record.
                reasoning.append(_SURROGATE.sub("\ufffd", text))
                result.reasoning_owners.append(sequence)
        if conversation.rejected:
            result.rejected[index] = next_sequence
            result.sequences.append(rendered[1][0])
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
        result.sequences[index], result.digests[index] = rendered[0][0], fingerprint
        if notes:
            result.notes[index] = tuple(notes)

    def _side(self, side: Conversation, folder: str | None) -> tuple[Rendered, Expanded | None]:
        if side.input_ids is not None:
            return methods.tokenized(side.input_ids, side.labels), None
        if side.text is not None:
            rendered = methods.document(self._with_placeholders(side.text, side), self._recipe.tokenizer)
        elif _only_text(side) and (
            quick := self._plain.render(roles := (*map(_ROLE, side.messages),), [side.messages])[0]
        ):
            quick.notes += checks.check_roles(roles, side.shape)
            return quick, None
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
    """Plain, apart perhaps from being half of a pair or having notes."""
    return not (side.tools or side.template_args or side.media) and all(
        len(message) == 2 for message in side.messages
    )
