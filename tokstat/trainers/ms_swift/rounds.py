"""ms-swift's first step: messages become rounds, each a prompt and its reply, with tools written out."""

from dataclasses import dataclass, field

from tokstat.conversation import Message
from tokstat.errors import RecordError
from tokstat.render.prompts.format import PromptFormat
from tokstat.render.prompts.parts import EOS, TEXT, CodedText, Listing, between, joined
from tokstat.render.prompts.render import PromptRenderer
from tokstat.render.prompts.tools import ToolFormat, ToolResult
from tokstat.segments import HEADER, as_template, content_code, turn_code
from tokstat.trainers.ms_swift.weights import TRAINED

_OBSERVATION = "Observation:"


@dataclass(slots=True)
class Round:
    """Its parts have weight 1 so far in the reply, and the prompts' weight in the prompt."""

    index: int
    """Of the prompt's first message, or -1 if the record starts with a reply."""
    prompt: list[CodedText]
    after_calls: bool = False
    """The prompt is tool results."""
    around: tuple[str, str] | None = None
    """What closes the reply before and opens this one, if the results are not a user's turn."""
    in_pieces: bool = False
    """The prompt's parts are weighed one by one."""
    replies: list[tuple[list[CodedText], Message]] = field(default_factory=list)
    """Consecutive replies, and a reply's text and its calls, are weighed one by one."""
    reply_index: int = -1
    last_index: int = -1


class RoundWriter:
    def __init__(
        self, prompt: PromptFormat, tools: ToolFormat | None, renderer: PromptRenderer, prompt_flags: int
    ) -> None:
        self._format, self._tools, self._renderer, self._flags = prompt, tools, renderer, prompt_flags

    @property
    def tools(self) -> ToolFormat:
        if self._tools is None and (self._format.tools or "tools" in self._format.uncounted):
            raise RecordError(
                "it has tools, which tokstat cannot count under this `template`", "template_error"
            )
        if self._tools is None:
            raise ValueError("it has tools, and the template has no format for them. Set `agent_template`")
        return self._tools

    def rounds(self, messages: list[Message], start: int) -> list[Round]:
        rounds: list[Round] = []
        results: list[CodedText] = []
        trims, last = self._format.quirk == "qwen3_5", len(messages) - 1
        for index in range(start, last + 1):
            message = messages[index]
            role, text = message["role"], message["content"]
            if trims:
                text = _tidy_reply(text) if role == "assistant" else text.strip()
            current = rounds[-1] if rounds else None
            if role == "assistant":
                if current is None:
                    rounds.append(current := Round(-1, []))
                self._add_reply(current, message, text, index)
            elif role == "user":
                part = (text, content_code(index, role) | self._flags)
                if current is None or current.replies:
                    rounds.append(Round(index, [part]))
                elif current.after_calls:
                    raise ValueError("a user's turn follows a tool result")
                else:
                    current.prompt.append(part)
            elif role == "tool" and current:
                results.append((text, content_code(index, role) | self._flags))
                if index == last or messages[index + 1]["role"] != "tool":
                    self._add_results(rounds, results, messages, index + 1 - len(results))
                    results = []
            else:
                raise ValueError(f"it has a {role} message out of place")
        if not rounds:
            raise ValueError("it has no turns")
        return rounds

    def _add_reply(self, current: Round, message: Message, text: str, index: int) -> None:
        replies, code = current.replies, content_code(index, "assistant") | TRAINED
        if not replies:
            current.reply_index = index
        current.last_index = index
        if text or "tool_calls" not in message:
            replies.append((self._renderer.label_reasoning(message, text, code), message))
        if "tool_calls" not in message:
            return
        tools = self.tools
        calls = tools.write_calls(message["tool_calls"], code)
        if replies and tools.after_text:
            before, source = replies[-1]
            said = joined(before)
            if tools.trims_text and (said.strip() or tools.after_text == "\n\n"):
                replies[-1] = (stripped(before), source)
            if (said if tools.trims_text else said.rpartition("</think>")[2]).strip():
                calls.insert(0, (tools.after_text, as_template(code)))
        replies.append((calls, message))

    def _add_results(
        self, rounds: list[Round], results: list[CodedText], messages: list[Message], index: int
    ) -> None:
        current, tools = rounds[-1], self.tools
        code = turn_code(index, "tool") | HEADER | self._flags
        if not current.replies:
            if tools.lone_results is None:
                raise ValueError("a tool result follows no call")
            if tools.around_results is None:
                separator = self._format.reply.removeprefix(TEXT) + self._format.user.partition(TEXT)[0]
                if EOS in separator:
                    raise ValueError("a tool result follows no call")
                current.prompt += self._renderer.write(separator, code)
            current.prompt += tools.lone_results.write(results)
        elif self._is_react(current):
            parts, message = current.replies[-1]
            if not (said := joined(parts)).endswith(_OBSERVATION):
                opening = _OBSERVATION if said.endswith("\n") else f"\n{_OBSERVATION}"
                current.replies[-1] = ([*parts, (opening, as_template(parts[-1][1]))], message)
            lines = [(text if text.endswith("\n") else text + "\n", code) for text, code in results]
            rounds.append(Round(index, Listing(separator=_OBSERVATION).write(lines), True, ("", ""), True))
        else:
            if tools.opens_results:
                parts, message = current.replies[-1]
                kept = len(joined(parts).removesuffix(tools.opens_results))
                current.replies[-1] = (between(parts, 0, kept) or [("", parts[0][1])], message)
            if tools.result:
                reply = "".join(joined(parts) for parts, _ in current.replies)
                results = [
                    (tools.result(ToolResult(text, messages[index + at].get("name"), at, reply)), code)
                    for at, (text, code) in enumerate(results)
                ]
            rounds.append(Round(index, tools.results.write(results), True, tools.around_results))

    def _is_react(self, current: Round) -> bool:
        """A reply in ReAct's words gets its results in them too, under nearly any tool format."""
        if self.tools.react == "never" or (len(current.replies) > 1 and self.tools.react != "always"):
            return False
        said = joined(current.replies[-1][0])
        return "Action:" in said and "Action Input:" in said


def stripped(parts: list[CodedText], characters: str | None = None) -> list[CodedText]:
    """The parts without outer white space."""
    text = joined(parts)
    return between(parts, len(text) - len(text.lstrip(characters)), len(text.rstrip(characters)))


def _tidy_reply(text: str) -> str:
    """As Qwen3.5's own template lays out reasoning."""
    text = text.strip()
    if "<think>" not in text or "</think>" not in text:
        return text
    reasoning, _, answer = text.partition("</think>")
    return f"<think>\n{reasoning.rpartition('<think>')[2].strip()}\n</think>\n\n" + answer.lstrip("\n")
