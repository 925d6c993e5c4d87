"""The texts of a streamed response, counted by the server's usage, a tokenizer or the number of chunks."""

import operator
from collections.abc import Callable
from typing import Any

from tokstat.errors import TokstatError
from tokstat.reasoning.dialects import Usage


def _counter(tokenizer: Any) -> Callable[[str], int] | None:
    if hasattr(tokenizer, "encode_ordinary"):
        return lambda text: len(tokenizer.encode(text, disallowed_special=()))
    if hasattr(tokenizer, "token_to_id") or hasattr(tokenizer, "convert_tokens_to_ids"):
        return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
    if callable(tokenizer):
        return lambda text: operator.index(tokenizer(text))
    if tokenizer is None:
        return None
    raise TokstatError(
        "tokenizer takes a Hugging Face tokenizer, a tiktoken encoding or a function from text to a count, "
        f"not a {type(tokenizer).__name__}."
    )


def joined(pieces: list[str]) -> str:
    """The whole text. JSON lets a server cut a surrogate pair in two; a half left alone becomes U+FFFD."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Tally:
    def __init__(self, tokenizer: Any, exact: bool) -> None:
        self._count, self._exact = _counter(tokenizer), exact
        self.thinking: list[str] = []
        self.response: list[str] = []
        self.usage = Usage()
        self.choices: set[int] = set()
        self.thought = False
        """There was a think block, with or without text."""
        self.separated = False
        """The server sends thinking in a field of its own, so a tag in the answer is just text."""
        self.withheld = False

    @property
    def hidden(self) -> bool:
        return self.withheld or (self.separated and not self.thinking)

    def add_usage(self, new: Usage) -> None:
        old = self.usage
        self.usage = Usage(
            # A later figure may leave out the cached part, and a prompt never shrinks.
            max((size for size in (old.prompt, new.prompt) if size is not None), default=None),
            old.completion if new.completion is None else new.completion,
            old.reasoning if new.reasoning is None else new.reasoning,
        )

    def measure(self, pieces: list[str]) -> int:
        if self._count is None or not pieces:
            return len(pieces)
        return self._count(joined(pieces))

    def own_source(self) -> dict[str, Any]:
        if self._count is None:
            return {"source": "chunks", "estimated": True}
        return {"source": "tokenizer", "estimated": self.hidden or not self._exact}

    def counts(self) -> dict[str, Any]:
        _, completion, reasoning = self.usage
        if not reasoning:
            # A server that leaves the tags in the text reports no reasoning, or 0.
            unreported = self.thinking or (self.thought and reasoning is None)
            reasoning = None if unreported else 0
        # Usage is the sum of all choices.
        if completion and reasoning is not None and reasoning <= completion and len(self.choices) <= 1:
            counts = {"thinking_tokens": reasoning, "response_tokens": completion - reasoning}
            return counts | {"source": "usage", "estimated": False}
        counts = {
            "thinking_tokens": self.measure(self.thinking),
            "response_tokens": self.measure(self.response),
        }
        return counts | self.own_source()
