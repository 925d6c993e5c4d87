"""Turns the chunks of a streamed response into thinking and answer events."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

from tokstat.conversation import ThinkTags
from tokstat.errors import TokstatError
from tokstat.reasoning.counts import Tally, joined
from tokstat.reasoning.dialects import Signal, read_signals
from tokstat.reasoning.tags import TaggedText, TagSplitter, checked_tags

Event = dict[str, Any]
Events = Iterator[Event]


class ThinkingStreamParser:
    """Splits one streamed response into thinking and answer, and counts both.

    Counts come from the server's usage. Without it they come from `tokenizer` (a Hugging Face tokenizer,
    a tiktoken encoding, or a function from text to a count, with `exact=False` if it only estimates),
    and without that from the number of chunks. `starts_inside` says that the prompt opened the think
    block. Of several choices, the parser follows `choice`. `clock` gives the seconds for durations.
    """

    def __init__(
        self,
        tokenizer: Any = None,
        *,
        think_tags: Sequence[str] = ThinkTags(),
        starts_inside: bool = False,
        choice: int = 0,
        exact: bool = True,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._tally = Tally(tokenizer, exact)
        self._splitter = TagSplitter(checked_tags(think_tags), starts_inside)
        self._choice, self._clock = choice, clock
        self._created = clock()
        self._thinking_since: float | None = None
        self._thinking_ms = 0.0
        self._first_answer_ms: float | None = None
        self._responding = self._done = self._complete = False
        self._id = ""
        self._next_response = False
        self._finish_reason: str | None = None
        self._error: str | None = None
        self._tool_calls = 0

    @property
    def phase(self) -> Literal["idle", "thinking", "responding", "done"]:
        if self._done:
            return "done"
        if self._thinking_since is not None:
            return "thinking"
        return "responding" if self._responding or self._tally.thought else "idle"

    def process_chunk(self, chunk: Any) -> list[Event]:
        """Take one chunk, as a dict or an SDK object, and return the events that it causes."""
        events: list[Event] = []
        for signal in read_signals(chunk):
            if signal.choice is not None:
                self._tally.choices.add(signal.choice)
            if signal.choice in (None, self._choice):
                events += self._handle(signal)
        return events

    def finish(self) -> list[Event]:
        """End a stream that just stopped. After a finish reason it has nothing to add."""
        return list(self._end())

    def get_full_thinking_content(self) -> str:
        return joined(self._tally.thinking)

    def get_full_response_content(self) -> str:
        return joined(self._tally.response)

    def stats(self) -> dict[str, Any]:
        """The counts so far. They are final once the last chunk is in, or after `finish()`."""
        usage = self._tally.usage
        return self._tally.counts() | {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.completion,
            "reasoning_tokens": usage.reasoning,
            "thinking_hidden": self._tally.hidden,
            "thinking_duration_ms": self._thinking_duration(),
            "time_to_first_answer_ms": self._first_answer_ms,
            "tool_calls": self._tool_calls,
            "choices": sorted(self._tally.choices),
            "finish_reason": self._finish_reason,
            "complete": self._complete and self._error is None,
            "error": self._error,
        }

    def _handle(self, signal: Signal) -> Events:
        kind, text = signal.kind, signal.text
        if kind in ("thinking", "text") and not text:
            return
        if self._next_response and kind in ("block", "hidden", "thinking", "text", "tool_call"):
            raise TokstatError("a second response starts here. Read each response on its own.")
        match kind:
            case "id":
                self._next_response = self._done and bool(self._id and text) and text != self._id
                self._id = self._id if self._done else text or self._id
            case "usage":
                self._tally.add_usage(signal.usage)
            case "block" | "hidden" | "thinking":
                self._tally.separated = True
                self._tally.withheld |= kind == "hidden"
                # OpenRouter may send an encrypted trace last, which starts no new round of thinking.
                if text or kind == "block" or not self._responding:
                    yield from self._think(text)
            case "text" if self._tally.separated or self._done:
                yield from self._answer(self._splitter.release() + text)
            case "text":
                yield from self._route(self._splitter.feed(text))
            case "tool_call":
                self._tool_calls += 1
                yield from self._respond()
                yield {"type": "tool_call", "name": text}
            case "finish":
                self._complete = True
                self._finish_reason = self._finish_reason or text or None
                yield from self._end()
            case "error":
                self._error = self._error or text
                yield from self._flush()
                yield {"type": "error", "message": text}
                yield from self._end()

    def _route(self, pieces: Iterable[TaggedText]) -> Events:
        for kind, text in pieces:
            if kind == "close":
                yield from self._stop_thinking()
            else:
                yield from self._answer(text) if kind == "answer" else self._think(text)

    def _flush(self) -> Events:
        if self._tally.separated:
            return self._answer(self._splitter.release())
        return self._route(self._splitter.flush())

    def _think(self, text: str) -> Events:
        self._tally.thought = True
        if self._thinking_since is None and not self._done:
            self._thinking_since = self._clock()
            yield {"type": "thinking_start", "timestamp": time.time()}
        if text:
            self._tally.thinking.append(text)
            yield {"type": "thinking_delta", "content": text, "token_index": len(self._tally.thinking) - 1}

    def _stop_thinking(self) -> Events:
        if self._thinking_since is None:
            return
        self._thinking_ms, self._thinking_since = self._thinking_duration(), None
        stats = {
            "tokens_used": self._tally.measure(self._tally.thinking),
            "duration_ms": self._thinking_ms,
            "full_thinking_content": self.get_full_thinking_content(),
        }
        yield {"type": "thinking_end", "stats": stats | self._tally.own_source()}

    def _respond(self) -> Events:
        yield from self._stop_thinking()
        if not self._responding and not self._done:
            self._responding = True
            yield {"type": "response_start", "timestamp": time.time()}

    def _answer(self, text: str) -> Events:
        if not text:
            return
        if self._first_answer_ms is None and not text.isspace():
            self._first_answer_ms = self._since(self._created)
        yield from self._respond()
        self._tally.response.append(text)
        yield {"type": "response_delta", "content": text}

    def _end(self) -> Events:
        if self._done:
            return
        yield from self._flush()
        yield from self._stop_thinking()
        self._done = True
        stats = self._tally.counts() | {"full_response_content": self.get_full_response_content()}
        yield {"type": "response_end", "finish_reason": self._finish_reason, "stats": stats}

    def _thinking_duration(self) -> float:
        running = 0.0 if self._thinking_since is None else self._since(self._thinking_since)
        return round(self._thinking_ms + running, 1)

    def _since(self, start: float) -> float:
        return round((self._clock() - start) * 1000, 1)
