"""`type: chat_template`: reading a record's turns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tokstat.conversation import Conversation, Message
from tokstat.findings import Finding
from tokstat.formats.codec import Codec, renamed
from tokstat.formats.values import Record
from tokstat.formats.writers import MessagesWriter, conversation_of
from tokstat.render import RenderSetup, open_chat, open_template
from tokstat.samples import Sample
from tokstat.sources import Selection
from tokstat.text import excerpt
from tokstat.trainers.axolotl.limits import Limits
from tokstat.trainers.axolotl.mistral import render_mistral, replies
from tokstat.trainers.axolotl.options import Shared
from tokstat.trainers.axolotl.templates import chosen_templates, message_keys
from tokstat.trainers.axolotl.turns import ROLE, Flagging, TurnMask, TurnRules
from tokstat.trainers.base import Encoder, EncoderOpener, fatal
from tokstat.trainers.config import Config
from tokstat.trainers.records import are_plain, as_mapping, as_stored, column, decoded, message_list

_ROLES = {"human": "user", "gpt": "assistant"}
_POLICIES = ("all", "turn", "last", "none")
_THINKING = (
    ("<think>", "</think>"),
    ("<reasoning>", "</reasoning>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
)
_SOLUTION = ("<|begin_of_solution|>", "<|end_of_solution|>")
_MISTRAL_KEYS = frozenset(("tool_call_id", "name", "tool_calls"))
_CARRY_TEXT = ("tool_calls", "reasoning_content")


@dataclass(frozen=True)
class ChatOptions:
    templates: Mapping[str, str]
    arguments: Mapping[str, Any]
    column: str
    properties: Mapping[str, str]
    """From the template's name for a key to the record's."""
    template_keys: frozenset[str]
    roles: Mapping[str, str]
    training_key: str | None
    detail_key: str | None
    thinking_key: str
    split_thinking: bool
    drop_system: bool
    has_system_column: bool
    """A record that lacks it then gets a system turn without a content."""
    rules: TurnRules
    limits: Limits


def opener(entry: Config, shared: Shared, selections: list[Selection]) -> EncoderOpener:
    config, templates = shared.config, shared.templates
    if entry is not config:
        name = entry.text("chat_template", "tokenizer_default")
        templates = chosen_templates(entry, name, shared.context, shared.model, templates)
    mistral = shared.model.tokenizer.spells_chat
    if not (source := templates.get("default", "")) and not mistral:
        raise config.error(
            "chat_template", "is not set, and the tokenizer has none. Set it, or pass --chat-template"
        )
    entry.ignore("field_tools field_thinking")  # This release accepts them, and reads neither.
    properties = {key: entry.text(f"message_field_{key}", key) for key in ("role", "content")}
    mappings = entry.section("message_property_mappings")
    properties |= {key: mappings.required(key) for key in mappings.values}
    listed = entry.section("roles")
    roles = {stored: role for role in listed.values for stored in listed.texts(role, [])} or _ROLES
    eos, on_eos = shared.tokens.get("eos_token"), entry.choice("train_on_eos", _POLICIES, "turn")
    named = config.texts("eot_tokens", [eos or ""])
    is_checked = named != [eos] and not mistral  # axolotl takes the EOS alone as it is.
    ends = [token for token in named if token and (token in source or (token == eos and not is_checked))]
    single = {*shared.tokens.values(), *shared.model.tokenizer.added_tokens, *shared.added_tokens}
    split = [one for one in ends if one not in single and shared.model.tokenizer.open().count(one) > 1]
    if split and not mistral:
        raise config.error(
            "eot_tokens", f"has {split[0]}, which is not one token, so axolotl stops. Add it to tokens"
        )
    on_eot = entry.choice("train_on_eot", _POLICIES, on_eos)
    if is_checked and eos in ends and on_eot != on_eos:
        raise entry.error(
            "train_on_eot",
            f"is {on_eot} and train_on_eos is {on_eos}, while eot_tokens has the EOS {eos}, so axolotl "
            "stops. Give both one value, or take the EOS out of eot_tokens",
        )
    rules = TurnRules(
        frozenset(roles.get(role, role) for role in entry.texts("roles_to_train", ["assistant"])),
        shared.train_on_inputs,
        ((tuple(ends), on_eot), ((eos,) if eos else (), on_eos)),
        "mistral" in shared.model.name.lower(),
    )
    messages_column = entry.text("field_messages", "messages")
    options = ChatOptions(
        templates,
        {**shared.tokens, **config.mapping("chat_template_kwargs")},
        messages_column,
        properties,
        _MISTRAL_KEYS if mistral else message_keys(source, messages_column) - {*properties.values()},
        roles,
        entry.text("message_field_training", None),
        entry.text("message_field_training_detail", None),
        entry.text("template_thinking_key", "reasoning_content"),
        entry.flag("split_thinking", False),
        entry.flag("drop_system_message", False),
        "system" in shared.context.columns(selections, whole_array=False),
        rules,
        shared.limits,
    )
    usual = rules.roles == {"assistant"} and not rules.all_roles and on_eos == on_eot == "turn"
    if mistral and (not usual or options.training_key or options.detail_key):
        config.estimate("tokenizer_use_mistral_common", "is followed only where every reply is trained")
    return partial(_open, options)


def _open(options: ChatOptions, setup: RenderSetup) -> Encoder:
    untrained = {options.training_key or "weight": False if options.training_key else 0}
    codec = Codec(_Reader(options).read, partial(_write, options, untrained), untrained)
    if setup.spell:
        return Encoder(codec, partial(render_mistral, open_chat(setup)), replies, options.limits.cut)
    template = open_template(setup, options.templates, options.arguments)
    flagging = Flagging(template, options.rules, options.thinking_key)
    return Encoder(codec, flagging.render, TurnMask(options.rules, setup), options.limits.cut)


def _write(options: ChatOptions, untrained: Mapping[str, Any], sample: Sample, columns: Record) -> Record:
    record = MessagesWriter(tools_as_text=True, flag=untrained)(conversation_of(sample, "a chat"), columns)
    # `human` and `gpt` are read by default, but the usual names need no mapping.
    own = {} if options.roles == _ROLES else {role: stored for stored, role in options.roles.items()}
    if "messages" in record:
        turns = (one | {"role": own.get(one["role"], one["role"])} for one in record["messages"])
        record["messages"] = [renamed(turn, options.properties) for turn in turns]
    return renamed(record, {"messages": options.column})


class _Reader:
    def __init__(self, options: ChatOptions) -> None:
        self._options = options
        self._unchanged = options.properties == {"role": "role", "content": "content"} and not (
            options.split_thinking or options.drop_system or options.has_system_column
        )
        self._renamed = {stored for stored, role in options.roles.items() if stored != role}

    def read(self, record: Any) -> Conversation:
        options, record = self._options, as_mapping(record)
        if not isinstance(stored := record.get(options.column), list):
            stored = decoded(column(record, options.column), repr(options.column))
        messages = message_list(stored, options.column)
        as_it_is = self._unchanged and "tools" not in record and "system" not in record
        if as_it_is and are_plain(messages) and self._renamed.isdisjoint(map(ROLE, messages)):
            return Conversation(messages, "messages")
        turns = [self._turn(_without_nulls(message)) for message in messages]
        if turns[0].get("role") != "system" and (options.has_system_column or "system" in record):
            turns.insert(0, {"role": "system", "content": record.get("system")})
        if options.drop_system and turns[0].get("role") == "system":
            del turns[0]
        conversation = as_stored(message_list(turns, options.column), "messages", self._tools(record))
        passed = {*options.template_keys, *options.properties.values()}
        for key in _CARRY_TEXT:
            if key not in passed and any(message.get(key) for message in messages):
                conversation.findings += (
                    Finding("dropped_content", f"axolotl does not pass {key} to this template"),
                )
        return conversation

    def _turn(self, message: Message) -> Message:
        options = self._options
        turn = {key: message[stored] for key, stored in options.properties.items() if stored in message}
        if isinstance(role := turn.get("role"), str):
            turn["role"] = options.roles.get(role, role)
        if options.split_thinking and turn.get("role") == "assistant":
            self._split_thinking(turn)
        turn |= {key: value for key, value in message.items() if key in options.template_keys}
        if isinstance(calls := turn.get("tool_calls"), list):
            turn["tool_calls"] = [_with_decoded(call, "arguments") for call in calls]
        for key, stored in (("training", options.training_key), ("training_detail", options.detail_key)):
            if stored in message:
                turn[key] = message[stored]
        for key, detail_key in (
            ("content", "training_detail"),
            (options.thinking_key, "reasoning_training_detail"),
        ):
            if isinstance(turn.get(key), list):
                turn[key], details = _join_parts(turn[key])
                if details is not None:
                    turn[detail_key] = details
        return turn

    def _split_thinking(self, turn: Message) -> None:
        if isinstance(text := turn.get("content"), list):  # axolotl looks for no tags within its parts.
            return
        if not isinstance(text, str):
            raise fatal("split_thinking is on, and a reply has no text")
        for opening, closing in _THINKING:
            if opening in text and closing in text:
                turn[self._options.thinking_key] = _between(text, opening, closing)
                rest = text.partition(closing)[2].lstrip()
                turn["content"] = (
                    _between(rest, *_SOLUTION) if all(tag in rest for tag in _SOLUTION) else rest
                )
                return

    @staticmethod
    def _tools(record: Mapping[str, Any]) -> list[Any] | None:
        if record.get("tools") is None:
            return None
        if not isinstance(tools := decoded(_without_nulls(record["tools"]), "'tools'"), list):
            raise fatal(f"'tools' is {excerpt(repr(tools))}, not a list")
        return [_with_decoded(tool, "parameters") for tool in tools] or None


def _between(text: str, opening: str, closing: str) -> str:
    return text[text.find(opening) + len(opening) : text.find(closing)].strip()


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def _with_decoded(item: Any, key: str) -> Any:
    """A call or a tool whose function has no JSON string under `key`."""
    function = item.get("function") if isinstance(item, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get(key), str)):
        return item
    return {**item, "function": {**function, key: decoded(function[key], f"a function's {key!r}")}}


def _join_parts(parts: list[Any]) -> tuple[str, list[dict[str, Any]] | None]:
    """The text, and which characters are trained if any part says."""
    parts = [part for part in parts if isinstance(part, dict)]
    joined, details = "", []
    for part in parts:
        if text := str(part.get("text") or part.get("content") or part.get("value") or ""):
            train = part.get("train", part.get("weight") != 0)
            details.append(
                {"begin_offset": len(joined), "end_offset": len(joined + text) - 1, "train": train}
            )
            joined += text
    return joined, details if any("train" in part or "weight" in part for part in parts) else None
