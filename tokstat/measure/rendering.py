"""The stages before tokenizing, for each record of a batch: read, render, and expand media."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from tokstat.backends import Backend
from tokstat.conversation import Conversation, are_same_turns
from tokstat.errors import RecordError
from tokstat.findings import Finding
from tokstat.measure.control_tokens import ControlTokens
from tokstat.measure.digest import digest
from tokstat.measure.measurement import Measurement
from tokstat.measure.splicing import splice
from tokstat.measure.stored_turns import StoredTurns
from tokstat.media.expander import Expanded
from tokstat.render import Placeholders, RenderSetup
from tokstat.render.base import reconcile
from tokstat.render.markers import TAG_STARTS
from tokstat.samples import Document, Pair, Sample, Side, TokenIds, messages_of
from tokstat.segments import Segments
from tokstat.trainers.base import Encoder
from tokstat.trainers.setup import Recipe

T = TypeVar("T")
RenderedSide = tuple[Side, Segments, Expanded | None]
_NOTHING = Segments.of([])
_READY = (Conversation, Document)


class Rendering:
    def __init__(
        self, recipe: Recipe, backend: Backend, own: Backend, special: re.Pattern[str] | None
    ) -> None:
        """`own` is the model's tokenizer, and `backend` the same with any tokens that had to be added."""
        model, tokenizer = recipe.model, recipe.model.tokenizer
        self._expander = expander = model.media.open()

        def encode(texts: list[str]) -> list[list[int]]:
            tokens = backend.tokenize(texts, None)
            return [np.asarray(tokens.ids(at)).tolist() for at in range(len(texts))]

        self.setup = RenderSetup(
            model=tokenizer.name,
            method=model.method,
            count=backend.count,
            encode=encode,
            prefix=tokenizer.prefix,
            suffix=tokenizer.suffix,
            encoding=tokenizer.encoding,
            special=special,
            tags=model.tags,
            placeholders=Placeholders(expander.placeholder, expander.pattern),
            templates=model.templates,
            named_tokens=tokenizer.named_tokens,
            arguments=model.template_args,
            now=model.now,
            reference=model.reference,
            lacks_template=model.lacks_template,
            from_processor=model.media.chat_template is not None,
            processor_wraps=any(model.special) and model.media.adds_special_tokens,
            drops_nulls=tokenizer.drops_nulls,
            copies_reasoning=tokenizer.copies_reasoning,
            chat_ids=own.chat_ids if tokenizer.own_chat else None,
            spell=own.spell if tokenizer.spells_chat else None,
        )
        self.control = ControlTokens(recipe, encode)
        self._turns = StoredTurns(self.setup, self.control)

    def render_batch(self, values: list[Any], folder: str | None, encoder: Encoder) -> Measurement:
        """Each step takes all the records in turn, which is faster than one record at a time."""
        size, read, render = len(values), encoder.codec.read, encoder.render
        has_placeholders = bool(self._expander.pattern)

        def read_sample(index: int) -> Sample:
            if isinstance(value := values[index], RecordError):
                raise value
            return value if type(value) in _READY else read(value)

        def render_sides(index: int) -> list[RenderedSide]:
            sample, sides = samples[index], []
            for side in (sample,) if type(sample) is Conversation else sample.sides:
                segments, expanded = side.rendered or render(side), None
                if segments.verbatim or type(side) is Document:
                    segments = self._with_turns(side, segments)
                if has_placeholders or side.media:
                    segments, expanded = self._expand(segments, side, folder)
                sides.append((side, segments, expanded))
            return sides

        errors: dict[int, RecordError] = {}
        samples = _for_each(read_sample, range(size), errors)
        rendered = _for_each(render_sides, samples, errors)
        digests = _for_each(lambda index: digest(samples[index], values[index], folder), rendered, errors)
        result = Measurement([None] * size, [None] * size, [_NOTHING] * size, [0] * size)
        result.errors.update(sorted(errors.items()))
        for index, (fingerprint, is_broken) in digests.items():
            result.digests[index] = fingerprint
            _enter(result, index, samples[index], rendered[index])
            if is_broken:
                result.add_finding(
                    index, Finding("lone_surrogate", "the text holds half of a surrogate pair")
                )
        self._label_ids(result)
        return result

    def _label_ids(self, result: Measurement) -> None:
        stored = {at: side for at, side in enumerate(result.sides) if type(side) is TokenIds and side.ids}
        if not stored:
            return
        for at, segments in zip(stored, self._turns.label_ids([*stored.values()]), strict=True):
            result.sequences[at] = segments
            for finding in segments.findings:
                result.add_finding(at, finding)

    def _with_turns(self, side: Side, segments: Segments) -> Segments:
        text = side.text if isinstance(side, Document) else messages_of(side)[0]["content"]
        return self._turns.label_text(side, segments) if text[:1] in TAG_STARTS else segments

    def _expand(self, segments: Segments, side: Side, folder: str | None) -> tuple[Segments, Expanded | None]:
        expanded = self._expander.expand(segments.text, side.media, folder)
        if not side.media:  # The expander has only checked that the text has no placeholder.
            return segments, None
        spliced = splice(segments, expanded, self.setup.method == "openai" and isinstance(side, Conversation))
        spliced = reconcile(spliced, expanded.input_ids, self.setup.count)
        if segments.prompt:
            spliced.prompt = self._expand(segments.prompt, side, folder)[0]
        return spliced, expanded


def _for_each(
    step: Callable[[int], T], records: Iterable[int], errors: dict[int, RecordError]
) -> dict[int, T]:
    """The step's result for each record that it does not fail."""
    results = {}
    for index in records:
        try:
            results[index] = step(index)
        except RecordError as error:
            errors[index] = error.with_traceback(None)
    return results


def _enter(result: Measurement, index: int, sample: Sample, rendered: list[RenderedSide]) -> None:
    result.samples[index], sequence = sample, index
    for side, segments, expanded in rendered:
        if result.sides[index] is None:
            result.sides[index], result.sequences[index] = side, segments
        else:
            sequence = len(result.sequences)
            result.sides.append(side)
            result.sequences.append(segments)
            result.further.append(index)
        if expanded:
            result.media[sequence] = expanded
        if segments.prompt:
            result.prompts[sequence] = segments.prompt
        if side.estimate or segments.estimate:
            result.estimates.append(sequence)
        if side.findings or segments.findings:
            result.findings.setdefault(index, []).extend((*side.findings, *segments.findings))
    if type(sample) is Pair:
        result.rejected[index] = sequence
        if _are_identical(sample.chosen, sample.rejected):
            result.add_finding(index, Finding("identical_pair", "both sides are the same conversation"))


def _are_identical(chosen: Side, rejected: Side) -> bool:
    if isinstance(chosen, Conversation):
        return are_same_turns(chosen.messages, messages_of(rejected))
    if isinstance(chosen, Document):
        return isinstance(rejected, Document) and chosen.text == rejected.text
    return isinstance(rejected, TokenIds) and chosen.ids == rejected.ids
