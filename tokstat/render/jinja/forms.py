"""The forms in which a template takes content, tools and calls, learnt by trying them.

They serve records of other shapes, and those in OpenAI's dialect at which the template raises.
"""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

from tokstat.conversation import MODALITIES, Conversation, Message, as_text_parts, is_text_part
from tokstat.render.base import RenderSetup
from tokstat.text import json_text

Probe = Callable[[list[Message], list[Any] | None], str]
"""From messages and tools to their text, which is empty if the template raises."""

_ASK, _ANSWER, _VALUE, _MORE = "probe-question", "probe-answer", "probe-value", "probe-more"
_FUNCTION = {
    "name": "probe_tool",
    "description": "A probe.",
    "parameters": {
        "type": "object",
        "properties": {"probe_key": {"type": "string", "description": "A key."}},
        "required": ["probe_key"],
    },
}
PROBE_TOOL = {"type": "function", "function": _FUNCTION}
PRINTED_PART = "'type': 'text'"
"""What a template writes when it prints a list of parts as Python would."""
_MOST_ROLES = 64


def _without_nulls(message: Message) -> Message:
    return {key: value for key, value in message.items() if value is not None}


def _shows(text: str, *words: str) -> bool:
    """Whether the words came through, and not merely inside a printed list of parts."""
    return all(word in text for word in words) and PRINTED_PART not in text


class Forms:
    def __init__(self, probe: Probe, setup: RenderSetup) -> None:
        self._probe, self._placeholders = probe, setup.placeholders
        self._for_openai, self._drops_nulls = setup.encoding is not None, setup.drops_nulls
        self._media: dict[str, bool] = {}
        self._parts_by_role: dict[str, bool] = {}
        self.wants_parts = not self._takes_content(str) and self._takes_content(as_text_parts)

    def content(self, text: str) -> Any:
        return as_text_parts(text) if self.wants_parts else text

    def as_stored(self, conversation: Conversation) -> tuple[list[Message], Any]:
        """The messages and tools as `apply_chat_template` would pass them on."""
        messages, tools = conversation.messages, conversation.tools
        if (stored := conversation.stored_messages) is not None:
            tools = tools if conversation.stored_tools is None else conversation.stored_tools
            if stored is not messages:
                messages = [*map(_without_nulls, stored)] if self._drops_nulls else stored
        if conversation.media:
            messages = [*map(self._with_media, messages)]
        return messages, tools

    def needs_parsed_arguments(self, conversation: Conversation) -> bool:
        """OpenAI's own renderer writes JSON text as it is, and some templates quote it again."""
        calls = [call for message in conversation.messages for call in message.get("tool_calls", ())]
        return bool(calls) and self._quotes_arguments and self._with_argument_type(calls, []) is not calls

    def reshaped(self, conversation: Conversation, from_stored: bool) -> tuple[list[Message], Any, list[str]]:
        """The messages and tools in the template's own forms, and what had to be changed in them."""
        messages, tools = conversation.messages, conversation.tools
        stored = conversation.stored_messages if from_stored else None
        changes: list[str] = []
        if stored is not None:
            if (own := conversation.stored_tools) is not tools and own is not None:
                if not own or self._takes_tools(own, tools):
                    tools = own
                else:
                    changes.append("tool definitions were put in OpenAI's form")
            if stored is not messages:
                pairs = zip(stored, messages, strict=True)
                messages = [
                    usual if own is usual else self._stored(own, usual, changes) for own, usual in pairs
                ]
        if self.wants_parts or conversation.media:
            messages = [self._with_parts(message, changes) for message in messages]
        for at, message in enumerate(messages):
            if "tool_calls" in message and self._argument_type:
                calls = self._with_argument_type(message["tool_calls"], changes)
                if calls is not message["tool_calls"]:
                    messages = messages.copy() if messages is conversation.messages else messages
                    messages[at] = message | {"tool_calls": calls}
        return messages, tools, changes

    def _stored(self, stored: Message, usual: Message, changes: list[str]) -> Message:
        message = _without_nulls(stored)
        if len(message) < len(stored) and not self._drops_nulls:
            changes.append("null values were removed")
        content, calls = message.get("content"), message.get("tool_calls")
        if not isinstance(content, str | None) and not (
            type(content) is list and all(map(is_text_part, content))
        ):
            changes.append("content parts were converted")
            return usual
        if type(content) is list and not self._takes_parts(usual["role"]):
            changes.append("text parts were joined")
            message["content"] = usual["content"]
        elif content is None and not self._takes_no_content:
            changes.append("missing content was made empty")
            message["content"] = usual["content"]
        if calls != usual.get("tool_calls") and not self._takes_calls(calls):
            changes.append("tool calls were put in OpenAI's form")
            message.pop("tool_calls", None)
            message |= {key: usual[key] for key in usual.keys() & {"tool_calls"}}
        return message

    def _with_parts(self, message: Message, changes: list[str]) -> Message:
        if isinstance(content := message.get("content"), str) and self.wants_parts:
            changes.append("text was made a list of parts")
            return message | {"content": as_text_parts(content)}
        return self._with_media(message)

    def _with_media(self, message: Message) -> Message:
        """A media part that the template does not know becomes the processor's placeholder."""
        content = message.get("content")
        if type(content) is not list or all(map(is_text_part, content)):
            return message
        if not all(
            is_text_part(part) or (type(part) is dict and part.get("type") in MODALITIES) for part in content
        ):
            return message  # A trainer passes on whatever is stored.
        taken = [part["type"] == "text" or self._takes_media(part["type"]) for part in content]
        if not any(
            is_taken and part["type"] != "text" for part, is_taken in zip(content, taken, strict=True)
        ):
            return message | {"content": self.content("".join(map(self._spell, content)))}
        parts = (
            part if ok else as_text_parts(self._spell(part))[0]
            for part, ok in zip(content, taken, strict=True)
        )
        return message | {"content": [*parts]}

    def _spell(self, part: dict[str, Any]) -> str:
        return str(part["text"]) if part["type"] == "text" else self._placeholders.text(part["type"])

    def _with_argument_type(self, calls: Any, changes: list[str]) -> Any:
        result = calls
        for at, call in enumerate(calls if type(calls) is list else ()):
            function = call.get("function", call)
            if not isinstance(function, dict) or "arguments" not in function:
                continue
            arguments = function["arguments"]
            if self._argument_type is str and not isinstance(arguments, str):
                arguments = json_text(arguments)
                changes.append("tool arguments were written as JSON")
            elif self._argument_type is dict and isinstance(arguments, str):
                try:
                    arguments = json.loads(arguments or "{}")
                except (ValueError, RecursionError):
                    continue  # The template meets the broken string, as it would in training.
                changes.append("tool arguments were parsed")
            else:
                continue
            result = calls.copy() if result is calls else result
            own = function | {"arguments": arguments}
            result[at] = own if function is call else call | {"function": own}
        return result

    # The probes. Each runs once, and only if a record needs it.

    def _takes_content(self, form: Callable[[str], Any]) -> bool:
        turns = [{"role": "user", "content": form(_ASK)}, {"role": "assistant", "content": form(_ANSWER)}]
        return _shows(self._probe(turns, None), _ASK, _ANSWER)

    def _takes_parts(self, role: str) -> bool:
        if role not in self._parts_by_role:
            ask, own = (
                {"role": "user", "content": self.content(_ASK)},
                {"role": role, "content": as_text_parts(_ANSWER, _MORE)},
            )
            if role == "tool":
                turns = [
                    *self._calling(self._call()),
                    own | {"tool_call_id": "probe0001", "name": "probe_tool"},
                ]
            else:
                turns = {"user": [own], "assistant": [ask, own]}.get(role, [own, ask])
            if len(self._parts_by_role) > _MOST_ROLES:
                self._parts_by_role.clear()
            text = self._probe(turns, [PROBE_TOOL] if role == "tool" else None)
            self._parts_by_role[role] = _shows(text, _ANSWER, _MORE)
        return self._parts_by_role[role]

    def _takes_media(self, kind: str) -> bool:
        """Whether the template itself turns such a part into the processor's placeholder."""
        if kind not in self._media:
            text = self._probe([{"role": "user", "content": [{"type": kind}, *as_text_parts(_ASK)]}], None)
            pattern = self._placeholders.pattern
            self._media[kind] = bool(_shows(text, _ASK) and pattern and pattern.search(text))
        return self._media[kind]

    def _call(self, form: type | None = None) -> dict[str, Any]:
        arguments = {"probe_key": _VALUE}
        as_text = (form or self._argument_type) is str
        function = {"name": "probe_tool", "arguments": json.dumps(arguments) if as_text else arguments}
        return {"id": "probe0001", "type": "function", "function": function}

    def _calling(self, call: dict[str, Any]) -> list[Message]:
        return [
            {"role": "user", "content": self.content(_ASK)},
            {"role": "assistant", "content": self.content(""), "tool_calls": [call]},
        ]

    def _shows_call(self, call: dict[str, Any]) -> bool:
        return _VALUE in self._probe(self._calling(call), [PROBE_TOOL])

    @cached_property
    def _argument_type(self) -> type | None:
        """`str` or `dict` if the template takes tool arguments in that form only."""
        as_text, as_object = (self._shows_call(self._call(form)) for form in (str, dict))
        as_text &= not self._quotes_arguments
        return None if as_text == as_object else str if as_text else dict

    @cached_property
    def _quotes_arguments(self) -> bool:
        return self._for_openai and '\\"' in self._probe(self._calling(self._call(str)), [PROBE_TOOL])

    @cached_property
    def _takes_no_content(self) -> bool:
        ask, reply = self._calling(self._call())
        return bool(
            self._probe([ask, {"role": "assistant", "tool_calls": reply["tool_calls"]}], [PROBE_TOOL])
        )

    def _takes_calls(self, calls: Any) -> bool:
        if type(calls) is not list or not all(type(call) is dict for call in calls):
            return False
        return all(
            type(call["function"]) is dict and ("type" in call or self._takes_untyped_calls)
            if "function" in call
            else "arguments" in call and self._takes_bare_calls
            for call in calls
        )

    @cached_property
    def _takes_bare_calls(self) -> bool:
        return self._shows_call({"id": "probe0001", **self._call()["function"]}) or not self._shows_call(
            self._call()
        )

    @cached_property
    def _takes_untyped_calls(self) -> bool:
        untyped = {"id": "probe0001", "function": self._call()["function"]}
        return self._shows_call(untyped) or not self._shows_call(self._call())

    def _takes_tools(self, stored: Any, usual: list[Any] | None) -> bool:
        if (
            type(stored) is not list
            or len(stored) != len(usual or ())
            or not all(type(t) is dict for t in stored)
        ):
            return False
        return all(
            type(tool["function"]) is dict and ("type" in tool or self._takes_untyped_tools)
            if "function" in tool
            else ("parameters" in tool or "parameters" not in own["function"]) and self._takes_bare_tools
            for tool, own in zip(stored, usual or (), strict=True)
        )

    def _shows_tool(self, tool: dict[str, Any]) -> bool:
        """Or else shows no tool in any form."""
        turns = [{"role": "user", "content": self.content(_ASK)}]
        shown, usual = (self._probe(turns, [one]) for one in (tool, PROBE_TOOL))
        return bool(shown) and all((word in shown) >= (word in usual) for word in ("probe_tool", "probe_key"))

    @cached_property
    def _takes_bare_tools(self) -> bool:
        return self._shows_tool(_FUNCTION)

    @cached_property
    def _takes_untyped_tools(self) -> bool:
        return self._shows_tool({"function": _FUNCTION})
