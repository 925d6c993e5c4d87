"""The stages before tokenizing, for each record of a batch: parse, render, and expand media."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tokstat.backends import Backend
from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.measure.digest import digest
from tokstat.measure.measurement import Measurement
from tokstat.measure.recipe import Recipe
from tokstat.measure.splicing import splice, with_placeholders
from tokstat.media.pipeline import Expanded
from tokstat.render import RENDERERS, Placeholders, RenderSetup, documents
from tokstat.render.base import reconcile
from tokstat.segments import Segments
from tokstat.trainers.base import Render


class Rendering:
    def __init__(
        self, recipe: Recipe, backend: Backend, own: Backend, special: re.Pattern[str] | None
    ) -> None:
        """`own` is the model's tokenizer, and `backend` the same with any tokens that had to be added."""
        self._recipe, tokenizer = recipe, recipe.tokenizer
        self._expander = expander = recipe.media.open()
        self.setup = RenderSetup(
            model=tokenizer.name,
            count=backend.count,
            prefix=tokenizer.prefix,
            suffix=tokenizer.suffix,
            encoding=tokenizer.encoding,
            special=special,
            tags=recipe.tags,
            placeholders=Placeholders(expander.placeholder, expander.pattern),
            templates=recipe.templates,
            named_tokens=tokenizer.named_tokens,
            arguments=recipe.template_args,
            now=recipe.now,
            reference=recipe.reference,
            lacks_template=recipe.lacks_template,
            from_processor=recipe.media.chat_template is not None,
            processor_wraps=bool((tokenizer.prefix or tokenizer.suffix) and recipe.media.adds_special_tokens),
            chat_ids=own.chat_ids if tokenizer.own_chat else None,
            spell=own.spell if tokenizer.spells_chat else None,
        )
        renderer = "mistral" if tokenizer.spells_chat and recipe.method == "template" else recipe.method
        self._render_chat = RENDERERS.load(renderer)(self.setup).render

    def render_batch(
        self,
        values: list[Any],
        folder: str | None,
        result: Measurement,
        parse: Callable[[Any], Conversation],
        render: Render,
    ) -> None:
        has_placeholders = bool(self._expander.pattern)
        sequences, conversations, digests = result.sequences, result.conversations, result.digests
        for index, value in enumerate(values):
            try:
                if isinstance(value, RecordError):
                    raise value
                conversation = value if type(value) is Conversation else parse(value)
                segments = render(conversation)
                digests[index], broken = digest(conversation, value, folder)
                if has_placeholders or conversation.media:
                    segments, expanded = self._expand(segments, conversation, folder)
                    if expanded:
                        result.media[index] = expanded
                if conversation.rejected or conversation.others:
                    self._render_further(index, conversation, folder, result, render)
                elif conversation.shape == "prompt-only":
                    result.cued[index] = self._cued(conversation, folder) or segments
            except RecordError as error:
                result.errors[index] = error.with_traceback(None)
                continue
            sequences[index], conversations[index] = segments, conversation
            if conversation.notes or segments.notes:
                result.notes[index] = [*conversation.notes, *segments.notes, *result.notes.get(index, ())]
            if broken:
                result.note(index, ("lone_surrogate", "the text holds half of a surrogate pair"))

    def render(self, conversation: Conversation) -> Segments:
        """One sequence, before its media is expanded."""
        if conversation.input_ids is not None:
            return documents.tokenized(conversation.input_ids, conversation.labels)
        if conversation.text is None:
            return self._render_chat(conversation)
        text = with_placeholders(conversation, self._expander) if conversation.media else conversation.text
        return documents.document(text, self.setup.prefix, self.setup.suffix)

    def _expand(
        self, segments: Segments, conversation: Conversation, folder: str | None
    ) -> tuple[Segments, Expanded | None]:
        if not (conversation.media or self._expander.pattern):
            return segments, None
        expanded = self._expander.expand(segments.text, conversation.media, folder)
        if not conversation.media:
            return segments, None
        spliced = splice(segments, expanded, self._recipe.method == "openai" and bool(conversation.messages))
        return reconcile(spliced, expanded.input_ids, self.setup.count), expanded

    def _render_further(
        self, index: int, first: Conversation, folder: str | None, result: Measurement, render: Render
    ) -> None:
        """The rejected side of a pair, or the other texts of an embedding row."""
        sides = [first.rejected, *first.others] if first.rejected else first.others
        # Any of them can fail the record, so none is entered before all are rendered.
        rendered = [self._expand(render(side), side, folder) for side in sides]
        if first.rejected:
            result.rejected[index] = len(result.sequences)
            if first.messages == first.rejected.messages and first.text == first.rejected.text:
                result.note(index, ("identical_pair", "both sides are the same conversation"))
        for side, (segments, expanded) in zip(sides, rendered, strict=True):
            if expanded:
                result.media[len(result.sequences)] = expanded
            result.sequences.append(segments)
            result.conversations.append(side)
            result.further.append(index)
            for note in (*side.notes, *segments.notes):
                result.note(index, note)

    def _cued(self, prompt: Conversation, folder: str | None) -> Segments | None:
        """A prompt as the model gets it for generating, if that differs."""
        arguments = {**self._recipe.template_args, **(prompt.template_args or {})}
        if (
            self._recipe.trainer
            or self._recipe.method != "template"
            or arguments.get("add_generation_prompt")
        ):
            return None
        if arguments.get("continue_final_message"):
            return None
        cued = replace(prompt, template_args={**(prompt.template_args or {}), "add_generation_prompt": True})
        return self._expand(self.render(cued), cued, folder)[0]
