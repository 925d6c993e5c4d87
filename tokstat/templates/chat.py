"""A chat template, ready to render conversations."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from tokstat.conversation import Conversation, Message, Note, ThinkTags
from tokstat.errors import RecordError, describe
from tokstat.templates import engines
from tokstat.templates.attribution import attribute
from tokstat.templates.forms import Forms, Placeholders
from tokstat.templates.rendered import UNATTRIBUTED, Rendered, cut
from tokstat.templates.skeleton import Skeleton
from tokstat.templates.tracing import FIRST_SYMBOL, Tracer
from tokstat.templates.trainable import TurnMarkers, honour_weights

_MOST_SKELETONS = 4096
_MOST_TURNS = 512


@dataclass(frozen=True)
class TemplateSetup:
    """What all the templates of a run share."""

    variables: dict[str, Any]
    """The tokenizer's named tokens, `add_generation_prompt`, and the user's arguments."""
    now: datetime
    tags: ThinkTags
    placeholders: Placeholders
    special: re.Pattern[str] | None
    reference: bool


def has_generation_tags(source: str) -> bool:
    return bool(re.search(r"\{%[-+]?\s*generation\s*[-+]?%\}", source))


class ChatTemplate:
    def __init__(self, source: str, setup: TemplateSetup) -> None:
        self.source, self._setup = source, setup
        self.tagged = has_generation_tags(source)
        self._engine = self._reference if setup.reference else engines.sandboxed(source, setup.now)
        self._forms = Forms(self._probe(setup.variables, False), setup.placeholders)
        self._markers: dict[str, TurnMarkers] = {}
        self._skeletons: dict[tuple[str, ...], Skeleton | None] = {}

    @cached_property
    def _reference(self) -> engines.Engine:
        return engines.reference(self.source, self._setup.now, self.tagged)

    def _choose(self, variables: dict[str, Any], *data: Any) -> engines.Engine:
        """What is rare, and what transformers changes before or after the template runs, is left to it."""
        usual = engines.OPTIONS.isdisjoint(variables) and engines.is_json([variables, *data])
        return self._engine if usual else self._reference

    def _probe(self, variables: dict[str, Any], generation_prompt: bool) -> engines.Render:
        own = {name: value for name, value in variables.items() if name not in engines.OPTIONS}
        return engines.lenient(self._choose(own), own | {"add_generation_prompt": generation_prompt})

    def adapt(self, messages: list[Message]) -> list[Message]:
        """The messages in the form that the template takes."""
        return [self._forms.adapt(message) for message in messages]

    def render(self, conversation: Conversation) -> Rendered:
        messages, tools = self.adapt(conversation.messages), conversation.tools
        variables = self._setup.variables | (conversation.template_args or {})
        if taken := engines.RESERVED.intersection(variables):
            raise RecordError(f"{min(taken)!r} cannot be an argument of the template", "template_error")
        engine = self._choose(variables, messages, tools)
        try:
            text, spans = engine(messages, tools, variables)
        except Exception as error:
            raise RecordError(f"the template raised: {describe(error, 200)}", "template_error") from error
        marks, dropped = attribute(
            engines.lenient(engine, variables), messages, tools, text, self._setup.tags
        )
        if not self.tagged:
            spans = list(self._turn_markers(conversation, variables).spans(text, marks, messages))
        notes: list[Note] = []
        if dropped:
            notes.append(("dropped_content", f"the template drops {' and '.join(dropped)}"))
        if any(mark.label == UNATTRIBUTED for mark in marks):
            notes.append(("unattributed", "part of the text could not be traced to a message"))
        return Rendered(*cut(text, marks, honour_weights(spans, marks, messages)), notes=tuple(notes))

    def _turn_markers(self, conversation: Conversation, variables: dict[str, Any]) -> TurnMarkers:
        key = repr(conversation.template_args)
        if key not in self._markers:
            if len(self._markers) > _MOST_SKELETONS:
                self._markers.clear()
            probes = self._probe(variables, False), self._probe(variables, True)
            self._markers[key] = TurnMarkers(*probes, self._forms, self._setup.special)
        return self._markers[key]

    def fill(self, roles: tuple[str, ...], turns: list[list[str]]) -> list[Rendered | None]:
        """Many conversations with these roles at once, from each turn's contents. None asks for `render`."""
        try:
            skeleton = self._skeletons[roles]
        except KeyError:
            if len(self._skeletons) > _MOST_SKELETONS:
                self._skeletons.clear()
            skeleton = self._skeletons[roles] = self._skeleton(roles)
        return skeleton.fill(turns) if skeleton else [None] * len(turns[0])

    @cached_property
    def _tracer(self) -> Tracer | None:
        if self._setup.reference or self._choose(self._setup.variables) is not self._engine:
            return None
        try:
            return Tracer(self.source, self._setup.now)
        except Exception:
            return None

    def _skeleton(self, roles: tuple[str, ...]) -> Skeleton | None:
        if self._tracer is None or len(roles) > _MOST_TURNS:
            return None
        messages = [{"role": role, "content": chr(FIRST_SYMBOL + at)} for at, role in enumerate(roles)]
        try:
            trace = self._tracer.trace(self.adapt(messages), self._setup.variables)
            return Skeleton(trace, self.render(Conversation(messages, "")), len(roles))
        except Exception:  # Whatever the cause, `render` gives such records their result or their error.
            return None
