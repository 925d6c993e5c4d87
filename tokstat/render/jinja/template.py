"""One chat template with one set of variables, ready to render conversations."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import jinja2

from tokstat.conversation import CALLS_AS_TEXT, Conversation, Message
from tokstat.errors import RecordError, TokstatError, describe
from tokstat.findings import Finding
from tokstat.render.base import RenderSetup
from tokstat.render.jinja.compiler import Compiled, compile_template
from tokstat.render.jinja.cue import unusual_cue
from tokstat.render.jinja.definitions import Definitions
from tokstat.render.jinja.fields import Marker, has_text, spellings
from tokstat.render.jinja.forms import PRINTED_PART, Forms, Probe
from tokstat.render.jinja.layout import Layouts
from tokstat.render.jinja.origins import Origins, locate
from tokstat.render.jinja.reference import OPTIONS, is_json, reference
from tokstat.render.jinja.runtime import GENERATION_END, GENERATION_START
from tokstat.render.jinja.sandbox import CharRange, Refusal, Sandbox, has_generation_tags
from tokstat.render.jinja.turns import TurnMarkers
from tokstat.roles import ROLE_KIND
from tokstat.segments import LABEL, LABEL_BITS, Segments, item_of, message_of
from tokstat.text import excerpt

_RESERVED = frozenset({"messages", "conversations", "tools", "chat_template", "return_assistant_tokens_mask"})
_TURN_LABELS = (LABEL["user"], LABEL["assistant"], LABEL["text"])
"""A role that is not known, such as `human` or a misspelt one, stands for one of the other two."""
_BESIDE_TEXT = (LABEL["reasoning"], LABEL["tool_definitions"])


class ParsedTemplate:
    """What all the uses of one template's source share. Not thread-safe."""

    def __init__(self, text: str, setup: RenderSetup) -> None:
        self.text, self.tagged, self._now = text, has_generation_tags(text), setup.now
        self.sandbox, self.origins = Sandbox(setup.now), Origins(not setup.reference)
        try:
            self.jinja = self.sandbox.load(text)
        except (jinja2.TemplateSyntaxError, SyntaxError, RecursionError) as error:
            line = f" on line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            raise TokstatError(
                f"the chat template is not valid Jinja{line}: {describe(error)} "
                "Fix it, or pass another --chat-template."
            ) from error
        self.bind = compile_template(text, self.sandbox, self.origins)

    @cached_property
    def transformers(self) -> Any:
        return reference(self.text, self._now, self.tagged)


class ChatTemplate:
    def __init__(self, source: ParsedTemplate, setup: RenderSetup, variables: dict[str, Any]) -> None:
        if taken := _RESERVED.intersection(variables):
            raise RecordError(f"{min(taken)!r} cannot be an argument of the template", "template_error")
        self.source, self._setup, self._variables = source, setup, variables
        self._origins, self._tagged = source.origins, source.tagged
        self._plain_variables = {
            name: value for name, value in variables.items() if name not in OPTIONS and is_json(value)
        }
        self._compiled = source.bind(self._plain_variables)
        # What transformers changes before or after the template runs is left to it.
        self._ask_transformers = setup.reference or len(self._plain_variables) < len(variables)
        self._mark = Marker(source.origins, setup.tags, setup.copies_reasoning).mark
        probe = self._probe(False)
        self.forms = Forms(probe, setup)
        bos = setup.named_tokens.get("bos_token", "")
        markers = TurnMarkers(probe, self._probe(True), self.forms.content, setup.special, bos)
        is_prompt = variables.get("add_generation_prompt") or variables.get("continue_final_message")
        self._cue = None if is_prompt else unusual_cue(probe, self._probe(True), self.forms.content, setup)
        self._arrange = Layouts(
            source.origins, markers, lambda: Definitions(probe, self.forms.content), not setup.reference
        ).arrange

    def _probe(self, generation_prompt: bool) -> Probe:
        variables = self._plain_variables | {"add_generation_prompt": generation_prompt}

        def probe(messages: list[Message], tools: list[Any] | None) -> str:
            try:
                return self.source.sandbox.run(self.source.jinja, messages, tools, variables)[0]
            except Exception:
                return ""

        return probe

    def render(self, conversation: Conversation) -> tuple[Segments, list[Message], Any]:
        """The segments, and the messages and tools that the template was given.

        A record in OpenAI's dialect goes to the template as it is stored, whatever that loses. Only if the
        template raises is it reshaped, and then its count is an estimate.
        """
        forms, setup, is_stored = self.forms, self._setup, conversation.stored_messages is not None
        if not setup.reshape or (
            is_stored and not (setup.encoding and forms.needs_parsed_arguments(conversation))
        ):
            messages, tools = forms.as_stored(conversation)
            try:
                segments = self._render(messages, tools)
            except RecordError:
                if not setup.reshape:
                    raise
            else:
                if messages is not conversation.messages:
                    segments.findings += (*_check_parts(messages, segments),)
                return segments, messages, tools
        messages, tools, changes = forms.reshaped(conversation, True)
        try:
            segments = self._render(messages, tools)
        except RecordError:
            usual = forms.reshaped(conversation, False)[:2]
            if usual == (messages, tools):
                raise
            segments, changes, (messages, tools) = self._render(*usual), [], usual
        if is_stored:
            segments.findings += (
                Finding("reshaped", "; ".join(dict.fromkeys(changes)) or "put in OpenAI's form"),
            )
        segments.estimate = is_stored
        return segments, messages, tools

    def _render(self, given: list[Message], tools: list[Any] | None) -> Segments:
        messages, marked, surely_json = self._mark(given, tools)
        compiled, arranged = self._compiled, None
        try:
            if compiled and surely_json and not self._ask_transformers:
                try:
                    arranged = self._arrange(compiled(messages, tools), marked, bool(tools), self._tagged)
                except Refusal:
                    raise
                except Exception:  # Jinja says whether that is the template's error, and words it.
                    compiled = None
            if arranged is None:
                pieces = self._uncompiled(messages, tools, compiled)
                arranged = self._arrange(pieces, marked, bool(tools), self._tagged)
        except (MemoryError, TokstatError):
            raise
        except Exception as error:
            raise RecordError(f"the template raised: {describe(error, 200)}", "template_error") from error
        texts, layout = arranged
        findings: tuple[Finding, ...] = ()
        if layout.absent or layout.unattributed:
            lists = self._lost_lists(given, tools, layout.absent)
            findings += (*_notes(given, layout.absent, layout.unattributed, lists),)
        if self._cue and given and given[-1].get("role") == "assistant":
            findings += self._cue.check("".join(texts))
        return Segments(texts, layout.codes, None, findings, False, self._tagged)

    def _lost_lists(
        self, messages: list[Message], tools: list[Any] | None, absent: tuple[int, ...]
    ) -> set[int]:
        """Those of the `absent` codes whose text is a list of parts, and would be rendered as one string."""
        marks = {
            message_of(code): f"tokstat{message_of(code)}text"
            for code in absent
            if _is_text(code) and type(messages[message_of(code)].get("content")) is list
        }
        if not marks:
            return set()
        flat = [one | {"content": marks[at]} if at in marks else one for at, one in enumerate(messages)]
        text = self._probe(False)(flat, tools)
        shown = {at for at, mark in marks.items() if mark in text}
        return {code for code in absent if _is_text(code) and message_of(code) in shown}

    def _uncompiled(
        self, messages: list[Message], tools: list[Any] | None, compiled: Compiled | None
    ) -> list[str]:
        """The pieces of the text that Jinja or transformers gives."""
        source, origins = self.source, self._origins
        safe = is_json([messages, tools])
        if self._ask_transformers or not safe:
            text, spans = source.transformers(messages, tools, self._variables)
        else:
            text, spans = source.sandbox.run(source.jinja, messages, tools, self._variables)
        try:
            followed = origins.join(["", *compiled(messages, tools)]) if compiled and safe else ""
        except Exception:
            followed = ""
        if text and followed.startswith(text):  # `continue_final_message` cuts the end off.
            traced = origins.part(followed, text, 0)
        else:
            origins.has_mixed = True
            own = [
                [message.get(key) for key in ("reasoning_content", "content", "tool_calls")]
                for message in messages
            ]
            found = [(forms, code) for forms, code in spellings(origins, tools) if forms[0] in text]
            traced = origins.mark_runs(text, locate(text, _in_order(text, found, [*spellings(origins, own)])))
        return _with_tags(origins, traced, spans)


def _in_order(text: str, tools: list[Any], contents: list[Any]) -> list[Any]:
    """The tools go before the first content that comes after them in the text."""
    place = text.find(tools[0][0][0]) if tools else 0
    earlier = next(
        (at for at, (forms, _) in enumerate(contents) if text.find(forms[0]) > place), len(contents)
    )
    return [*contents[:earlier], *tools, *contents[earlier:]]


def _with_tags(origins: Origins, text: str, spans: list[CharRange]) -> list[str]:
    """The text in pieces, with generation tags around the spans, which may overlap."""
    edges: list[int] = []
    for start, end in sorted((min(start, len(text)), min(end, len(text))) for start, end in spans):
        if edges and start < edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += [start, end]
    if not edges:
        return [text]
    pieces = []
    for at, (start, end) in enumerate(pairwise([0, *edges, len(text)])):
        part = origins.slice(text, start, end, None) if start < end else ""
        pieces += [GENERATION_START, part, GENERATION_END] if at % 2 else [part]
    return pieces


def _is_text(code: int) -> bool:
    return bool(code) and item_of(code) < 0 and code & LABEL_BITS not in _BESIDE_TEXT


def _notes(
    messages: list[Message], absent: tuple[int, ...], unattributed: bool, lists: set[int]
) -> Iterator[Finding]:
    kinds = dict.fromkeys(filter(None, (_dropped(messages, code, code in lists) for code in absent)))
    if kinds:
        cause = "role" * all(kind.startswith("role ") for kind in kinds)
        yield Finding("dropped_content", f"the template drops {' and '.join(kinds)}", cause=cause)
    calls = [code for code in absent if item_of(code) >= 0]
    without_calls = Counter(map(message_of, calls))
    for code in calls:
        turn = messages[index := message_of(code)]
        says_more = _text(messages, code).strip() or turn.get("reasoning_content")
        if not says_more and without_calls[index] >= len(turn.get("tool_calls") or ()):
            seen = f"turn {index + 1} ({turn['role']}) is empty, since the template drops its tool calls"
            yield Finding("empty_content", seen, cause="calls")
            break
    for code in absent:
        if not (code in lists or (_is_text(code) and code & LABEL_BITS in _TURN_LABELS)):
            continue
        # Some templates are meant to write a turn's calls in the place of its text.
        shows_calls = messages[index := message_of(code)].get("tool_calls") and index not in without_calls
        if not shows_calls and _text(messages, code).strip():
            yield _lost_turn(messages, index)
            break
    if unattributed:
        yield Finding("unattributed", "part of the text could not be traced to a message")


def _dropped(messages: list[Message], code: int, for_its_form: bool) -> str | None:
    """What a finding calls the content with this code, or None if it is only white space."""
    if not code:
        return "tools"
    message = messages[message_of(code)]
    if item_of(code) >= 0:
        return "tool calls"
    if code & LABEL_BITS == LABEL["reasoning"]:
        return None if str(message.get("reasoning_content")).isspace() else "reasoning"
    if code & LABEL_BITS == LABEL["tool_definitions"]:
        return "tools"
    if not (text := _text(messages, code)):
        return "tool calls" if message.get(CALLS_AS_TEXT) else None
    if text.isspace():
        return None
    return "content that is a list of parts" if for_its_form else f"role {message['role']!r}"


def _text(messages: list[Message], code: int) -> str:
    content = messages[message_of(code)].get("content", "")
    if isinstance(content, list):
        return "".join(part["text"] for part in content if has_text(part))
    return content if isinstance(content, str) else ""


def _lost_turn(messages: list[Message], index: int) -> Finding:
    message = messages[index]
    form = ", which is a list of parts," * isinstance(message.get("content"), list)
    seen = f"the text of turn {index + 1} ({message['role']}){form} renders as nothing"
    return Finding("lost_turn", seen, cause="" if message["role"] in ROLE_KIND else "role")


def _check_parts(messages: list[Message], segments: Segments) -> Iterator[Finding]:
    """A template that expects strings may print a list of parts, or write only the first of them."""
    lists = [(at, one["content"]) for at, one in enumerate(messages) if type(one.get("content")) is list]
    text = segments.text if lists else ""
    for index, parts in lists:
        texts = [part["text"].strip() for part in parts if has_text(part)]
        if PRINTED_PART in text and str(parts) in text:
            yield Finding("printed_parts", f"turn {index + 1} is written as {excerpt(str(parts))}")
            return
        shown = [own in text or json.dumps(own, ensure_ascii=False)[1:-1] in text for own in texts]
        if len(shown) > 1 and shown[0] and not any(shown[1:]):
            yield Finding("dropped_content", f"the template writes only the first part of turn {index + 1}")
            yield _lost_turn(messages, index)
            return
