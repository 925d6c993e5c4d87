"""ms-swift's text for a record, and the weight of each stretch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any

from tokstat.conversation import Conversation, Message
from tokstat.errors import RecordError, describe
from tokstat.findings import Finding
from tokstat.render import RenderSetup
from tokstat.render.prompts.format import PromptFormat, Thinking
from tokstat.render.prompts.ms_swift_tools import MS_SWIFT_TOOLS
from tokstat.render.prompts.parts import EOS, TEXT, CodedText, between, dated, joined, place_media
from tokstat.render.prompts.render import PromptRenderer, Sensitive
from tokstat.render.prompts.tools import MALFORMED, ToolFormat
from tokstat.samples import Document
from tokstat.segments import (
    BODY,
    CLOSER,
    HEADER,
    LABEL,
    LABEL_BITS,
    MESSAGE_BITS,
    MESSAGE_SHIFT,
    PART_BITS,
    REPLY,
    TEMPLATE,
    Segments,
    content_code,
    turn_code,
)
from tokstat.trainers.base import fatal, skipped
from tokstat.trainers.ms_swift import quirks
from tokstat.trainers.ms_swift.records import parse_tools
from tokstat.trainers.ms_swift.rounds import Round, RoundWriter, stripped
from tokstat.trainers.ms_swift.weights import SCALES, TRAINED, WEIGHT_BITS, weigh, weight_flags

WeightRun = list[CodedText]
"""A run of text with one loss weight."""


@dataclass(frozen=True)
class SwiftRules:
    prompt: PromptFormat
    base: str
    """The first part of `loss_scale`, and `scales` the rest."""
    scales: tuple[str, ...]
    chat: bool = True
    """False for pre-training, which leaves the prompt format out."""
    strict: bool = False
    system: str | None = None
    agent_template: str | None = None
    response_prefix: str | None = None
    enable_thinking: bool | None = None
    preserve_thinking: bool | None = None
    adds_empty_thinking: bool = True
    generates: bool = False
    """The text is a prompt, which the model goes on from."""

    @property
    def refuse(self) -> Callable[[str], RecordError]:
        return fatal if self.strict else skipped

    @property
    def tools(self) -> ToolFormat | None:
        name = self.agent_template or (self.chat and self.prompt.tools)
        return None if "tools" in self.prompt.uncounted else MS_SWIFT_TOOLS.get(name or "")


class SwiftRenderer(PromptRenderer):
    def __init__(self, setup: RenderSetup, rules: SwiftRules) -> None:
        super().__init__(setup, setup.named_tokens)
        self._rules, prompt = rules, rules.prompt
        if not rules.chat:
            bare = PromptFormat(TEXT, "", TEXT + EOS, special_tokens=True)
            kept = ("stop_words", "media", "media_apart", "multimodal", "uncounted", "quirk")
            prompt = replace(bare, **{name: getattr(prompt, name) for name in kept})
        self._format = prompt
        self._separator = prompt.reply.removeprefix(TEXT)
        self._end = prompt.end or self._separator
        end = self.spell(self._end)
        self._stop_words = (*prompt.stop_words, end.strip(), self.spell(EOS) or end)
        # What follows trained text is trained as far as its ids are those of the end.
        ids, following = setup.encode([end, self.spell(self._separator + prompt.user.partition(TEXT)[0])])
        self.trained_end = end if following[: len(ids)] == ids else ""
        around = setup.prefix, setup.suffix
        self._around = around if prompt.special_tokens and any(around) else None
        self._flags = TRAINED if rules.base == "all" else 0
        self._scales = [SCALES[name] for name in rules.scales]
        self.writer = RoundWriter(prompt, rules.tools, self, self._flags)
        default = prompt.default_system and dated(prompt.default_system, setup.now, "%Y-%m-%d")
        self.default_system = default if rules.system is None or prompt.quirk == "gpt_oss" else rules.system
        self._thinking = thinking = prompt.thinking or Thinking(native=False)
        self._last_only = rules.base == "last_round" or rules.generates
        self._definitions = lru_cache(maxsize=256)(self._define)
        # Empty reasoning takes the white space after it along.
        trims = bool(prompt.quirk or prompt.thinking) or not self.preserves(Conversation([], "messages"))
        if all(name.startswith("ignore_") for name in rules.scales):  # The others look for words anywhere.
            words = ("<think>", "</think>", "</mm:think>", "<|", "{{", "<img>", "</answer>")
            own = (thinking.close.strip(), thinking.empty or "<think>")
            self.sensitive = Sensitive((*dict.fromkeys(words + own),), trims, self._stop_words)

    def render_side(self, side: Conversation | Document) -> Segments:
        if isinstance(side, Conversation):
            return self.render(side)
        reply = Conversation([{"role": "assistant", "content": side.text}], side.shape)
        return self.render_afresh(reply, is_document=True)

    def render_afresh(self, dialogue: Conversation, is_document: bool = False) -> Segments:
        findings: list[Finding] = []
        try:
            stretches = self._write(dialogue, findings)
        except MALFORMED as error:
            lacking = f"a tool or a call has no {error}. Add that key"
            raise self._rules.refuse(lacking if type(error) is KeyError else describe(error)) from None
        if self._format.quirk == "glm":
            quirks.tighten_before_calls(stretches)
        parts = [part for part in chain.from_iterable(stretches) if part[0]]
        for kind in dict.fromkeys(ref.kind for ref in dialogue.media):
            group = weight_flags(-2) if kind in self._format.media_apart else 0
            items = [ref for ref in dialogue.media if ref.kind == kind]
            parts = place_media(parts, items, self._format.media, WEIGHT_BITS, group)
        if self._around and parts:
            closer = turn_code(len(dialogue.messages) - 1, "assistant") | CLOSER | TEMPLATE | TRAINED
            last = closer if self._around[1] else parts[-1][1]
            parts = [("", parts[0][1] & WEIGHT_BITS | TEMPLATE), *parts, ("", last)]
        if is_document:
            parts = [(text, _in_document(code)) for text, code in parts]
        segments = self.finish(parts, findings, self._around if parts else None)
        segments.estimate = quirks.is_unfollowed(dialogue, self._format)
        return segments

    def _write(self, dialogue: Conversation, findings: list[Finding]) -> list[WeightRun]:
        prompt, flags, write = self._format, self._flags, self.write
        rounds, system = self._prepare(dialogue, findings)
        of_results = {"QUERY": ""} if system is None else {"SYSTEM": joined(system), "QUERY": ""}
        system = system if system and joined(system) else []
        opening = write(prompt.start, flags)
        given = dialogue.messages[0]["role"] == "system"
        if not prompt.system and (system or (given and self._rules.chat and prompt.quirk != "gemma3")):
            raise ValueError("the template takes no system text")
        if system or prompt.always_system:
            system = write(prompt.system, HEADER | flags | (turn_code(0, "system") if given else 0), system)
            if prompt.system_in == "own turn":
                opening += system
            elif not (holder := rounds[-1 if prompt.system_in == "last turn" else 0]).after_calls:
                holder.prompt[:0] = system
        else:
            opening += write(prompt.without_system, flags)
        weighs = flags and self._scales
        stretches = weigh(opening, self._scales) if weighs else [opening]
        previous = None
        for number, this in enumerate(rounds):
            parts = []
            if previous:
                closer = this.around[0] if this.around else self._separator
                parts = write(closer, turn_code(previous.last_index, "assistant") | CLOSER | flags)
            values = of_results if this.after_calls else {}
            content = [(_filled(text, number, values), code) for text, code in this.prompt]
            if this.around:
                parts += content
            else:
                frame = _filled(prompt.user, number, {})
                if this.after_calls:
                    frame = frame.replace("user", self.writer.tools.result_role)
                parts += write(frame, turn_code(this.index, "user") | HEADER | flags, content)
            header = this.around[1] if this.around else prompt.header
            parts += write(header, turn_code(this.reply_index, "assistant") | HEADER | flags)
            for piece in [[part] for part in parts] if this.in_pieces else [parts]:
                stretches += weigh(piece, self._scales) if weighs else [piece]
            usual = self._rules.base != "last_round" or this is rounds[-1]
            for parts, message in this.replies:
                stretches += self._weigh_reply(parts, message, usual)
            previous = this
        stretches.append(self._ending(rounds[-1], dialogue))
        return stretches

    def _prepare(
        self, dialogue: Conversation, findings: list[Finding]
    ) -> tuple[list[Round], list[CodedText] | None]:
        """The rounds as they will be written, and the system text."""
        messages, quirk, flags = dialogue.messages, self._format.quirk, self._flags
        given = bool(messages) and messages[0]["role"] == "system"
        rounds = self.writer.rounds(messages, given)
        system = None
        if given:
            text = messages[0]["content"]
            if (parts := messages[0].get("parts")) and self._rules.chat:
                if not quirks.prints_system(dialogue, self._format, self.thinks(dialogue)):
                    raise ValueError("its system text is a list of parts. Store it as a string")
                text = str(parts)
            system = [(text.strip() if quirk == "qwen3_5" else text, content_code(0, "system") | flags)]
        if quirk == "gemma3":
            quirks.fit_gemma3(rounds, system)
            system = None
        if not self._rules.chat:
            if system or dialogue.tools or len(rounds) > 1:
                findings.append(
                    Finding("dropped_content", "without a chat format, only the last exchange is used")
                )
            return rounds[-1:], []
        if quirk == "gpt_oss":
            system = quirks.fit_gpt_oss(rounds, system, self.default_system or "", flags)
        if self._format.thinking or not self.preserves(dialogue):
            self._edit_thinking(rounds, dialogue, findings)
        if system is None and self.default_system is not None:
            system = [(self.default_system, TEMPLATE | flags)]
        if dialogue.tools:
            system = self._with_tools(system, dialogue, rounds[0], findings)
        if quirk == "kimi" and system is not None and "<|im_middle|>" not in joined(system):
            system = [("system<|im_middle|>", TEMPLATE | flags), *system]
        if (thinking := self._thinking).instruction and self.thinks(dialogue):
            system = system if system and joined(system) else []
            system = [(thinking.instruction + thinking.gap * bool(system), TEMPLATE | flags), *system]
        return rounds, system

    def _setting(self, name: str, dialogue: Conversation) -> Any:
        """A record's `chat_template_kwargs` win over the config."""
        own = dialogue.template_args.get(name) if dialogue.template_args else None
        return getattr(self._rules, name) if own is None else own

    def thinks(self, dialogue: Conversation) -> bool:
        enabled, thinking = self._setting("enable_thinking", dialogue), self._thinking
        return thinking.always or bool(thinking.native and not thinking.empty if enabled is None else enabled)

    def preserves(self, dialogue: Conversation) -> bool:
        for preserved in (self._setting("preserve_thinking", dialogue), self._thinking.preserved):
            if preserved is not None:
                return bool(preserved)
        return not self._last_only or not (self._thinking.native or self.thinks(dialogue))

    def _edit_thinking(self, rounds: list[Round], dialogue: Conversation, findings: list[Finding]) -> None:
        thinking, quirk = self._thinking, self._format.quirk
        opening, closing = thinking.open.strip(), thinking.close.strip()
        preserves = self.preserves(dialogue) or (quirk == "deepseek_v4" and dialogue.tools)
        empty = thinking.empty if self._rules.adds_empty_thinking else ""
        for this in rounds:
            if not this.replies:
                continue
            parts, message = this.replies[0]
            code = turn_code(this.reply_index, "assistant") | BODY | TEMPLATE | TRAINED
            is_last = this is rounds[-1]
            opens_turn = not thinking.after_user or (this.index >= 0 and not this.after_calls)
            is_due = opens_turn and (is_last or not self._last_only or thinking.preserved)
            if is_due and not joined(parts).startswith((opening, empty)):
                parts = [(empty, code), *parts]
            if not preserves and not is_last:
                before, closed, rest = joined(parts).rpartition(closing)
                if before.replace(opening, "").replace("</think>", "").strip():
                    findings.append(Finding("dropped_content", "reasoning is removed from an earlier reply"))
                kept = rest.rstrip().removesuffix("</answer>") if quirk == "hunyuan" else rest
                start = len(before + closed)
                parts = [(thinking.removed, code), *stripped(between(parts, start, start + len(kept)))]
            this.replies[0] = (parts, message)

    def _define(self, stored: bytes) -> list[CodedText]:
        parts = self.writer.tools.define(parse_tools(stored), self.setup.now)
        return [(text, code | self._flags) for text, code in parts]

    def _with_tools(
        self, system: list[CodedText] | None, dialogue: Conversation, first: Round, findings: list[Finding]
    ) -> list[CodedText]:
        tools, listed = self.writer.tools, self._definitions(dialogue.stored_tools)
        code = TEMPLATE | self._flags
        if tools.place == "after system" and system is None:
            return [(tools.without_system, code), *listed]
        system = stripped(system) if system and tools.trims_system else system
        system = system if system and joined(system) else []
        if tools.place == "after system":
            return [*system, (tools.after_system * bool(system), code), *listed]
        if tools.place == "first turn":
            if first.index >= 0:
                first.prompt[:0] = listed
            else:
                # A reply in several pieces is written here as Python prints a list.
                (parts, message), *more = first.replies
                said = [(str([joined(one) for one, _ in first.replies]), parts[0][1])] if more else parts
                first.replies = [([(text, code | TRAINED) for text, code in listed] + said, message)]
            return system
        if tools.place == "before system" and system:
            return [*listed, (tools.before_system, code), *system]
        if system and dialogue.messages[0]["role"] == "system":
            findings.append(Finding("dropped_content", "the tool format takes the place of the system text"))
        return [(tools.without_system, code), *listed]

    def _weigh_reply(
        self, parts: list[CodedText], message: Message, usually_trained: bool
    ) -> list[WeightRun]:
        """A message's own `loss` and `loss_scale` win."""
        loss, weight = message.get("loss"), message.get("loss_scale")
        if not (usually_trained if loss is None else loss):
            weight = 0
        if weight is None:
            return weigh(parts, self._scales)
        flip = TRAINED ^ weight_flags(weight)
        return [[(text, code ^ flip) for text, code in parts]]

    def _ending(self, last: Round, dialogue: Conversation) -> WeightRun:
        code = turn_code(last.last_index, "assistant")
        if last.replies:
            ended = (self._around and self._around[1]) or joined(last.replies[-1][0]).endswith(
                self._stop_words
            )
            return [] if ended or self._rules.generates else self.write(self._end, code | CLOSER | TRAINED)
        if (prefix := self._setting("response_prefix", dialogue)) is None:
            prefix = self._thinking.prompt if self.thinks(dialogue) else self._thinking.empty
        opening = [(prefix, code | HEADER | TEMPLATE | self._flags)]
        return [*chain(*weigh(opening, self._scales))] if self._flags else opening


def _in_document(code: int) -> int:
    """ms-swift writes a document as a reply, but it is no turn."""
    label = TEMPLATE if code & LABEL_BITS == TEMPLATE else LABEL["text"]
    return code & ~(MESSAGE_BITS << MESSAGE_SHIFT | REPLY | PART_BITS | LABEL_BITS) | label


def _filled(text: str, number: int, values: dict[str, str]) -> str:
    """ms-swift fills in its own placeholders wherever a prompt has them."""
    if "{{" in text:
        for name, value in (values | {"ROUND0": str(number), "ROUND1": str(number + 1)}).items():
            text = text.replace("{{" + name + "}}", value)
    return text
