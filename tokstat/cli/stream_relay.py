"""Carries a stream from a file or pipe through the parser to a view, however the stream ends."""

import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO

from tokstat.cli.stream_view import View
from tokstat.errors import TokstatError
from tokstat.reasoning import ThinkingStreamParser
from tokstat.reasoning.budget import utilization
from tokstat.reasoning.wire import WireError, read_chunks
from tokstat.text import printable

_INTERRUPTED = 130
_ALREADY_WAITING_MS = 50


class Feed:
    """The input's bytes. A thread notes when each block arrives, so slow output cannot skew the times."""

    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == "-" else path
        if path == "-" and sys.stdin is None:
            raise TokstatError("standard input is closed. Pipe a response in, or name a file.")
        try:
            # Unbuffered, because a thread that waits in a buffered read aborts the interpreter's exit.
            stdin = sys.stdin.buffer if path == "-" else None
            file = getattr(stdin, "raw", stdin) or open(path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise TokstatError(
                f"cannot read {path}: {error.strerror}. Name a file, or - for standard input."
            ) from error
        self.live = False
        """Arrival times mean nothing for a recording."""
        with suppress(OSError):
            self.live = not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        self.startup_ms = time.process_time() * 1000
        """In a pipeline the request began with this process, whose start-up is nearly all CPU time."""
        self._now = time.monotonic()
        self._blocks: SimpleQueue[tuple[float, bytes | OSError]] = SimpleQueue()
        Thread(target=self._pump, args=(file, path != "-"), daemon=True).start()

    def clock(self) -> float:
        """When the block that is being handled arrived."""
        return self._now

    def __iter__(self) -> Iterator[bytes]:
        while True:
            try:
                arrival, block = self._blocks.get(timeout=0.2)  # On Windows, Ctrl-C cannot end a wait.
            except Empty:
                continue
            if isinstance(block, OSError):
                raise TokstatError(f"reading failed: {block.strerror}.")
            if not block:
                return
            self._now = arrival if self.live else self._now
            yield block

    def _pump(self, file: IO[bytes], close: bool) -> None:
        last: bytes | OSError = b""
        try:
            while block := file.read(1 << 16):
                self._blocks.put((time.monotonic(), block))
        except OSError as error:
            last = error
        if close:
            file.close()
        self._blocks.put((time.monotonic(), last))


def relay(feed: Feed, parser: ThinkingStreamParser, view: View, choice: int, budget: int | None) -> int:
    """Show the stream and its counts, and return the exit code. A failure is raised after both."""
    try:
        problem, interrupted = _follow(feed, parser, view, choice), False
    except KeyboardInterrupt:
        problem, interrupted = "interrupted.", True
    stats = parser.stats()
    if problem and stats["error"] is None:
        view.show({"type": "error", "message": problem})
    for event in parser.finish() if parser.phase != "idle" else ():
        view.show(event)
    stats = parser.stats()
    stats |= {"complete": problem is None, "error": stats["error"] or problem}
    if not feed.live:
        stats |= {"thinking_duration_ms": None, "time_to_first_answer_ms": None}
    elif (wait := stats["time_to_first_answer_ms"]) is not None:
        stats["time_to_first_answer_ms"] = round(wait + feed.startup_ms, 1)
        stats["answered_during_startup"] = wait < _ALREADY_WAITING_MS
    if budget is not None:
        unknown = stats["thinking_hidden"] and stats["source"] != "usage"
        share = None if unknown else utilization(stats["thinking_tokens"], budget)
        stats |= {"thinking_budget": budget, "budget_utilization_pct": share}
    view.summarize(stats)
    if problem and not interrupted:
        raise TokstatError(printable(problem))
    return _INTERRUPTED if interrupted else 0


def _follow(feed: Feed, parser: ThinkingStreamParser, view: View, choice: int) -> str | None:
    """Show every event, and return what went wrong, if anything did."""
    line = 0
    try:
        for line, chunk in read_chunks(feed):
            for event in (events := parser.process_chunk(chunk)):
                view.show(event)
            if error := next((event for event in events if event["type"] == "error"), None):
                return f"{feed.name}:{line}: the server sent an error: {error['message']}"
    except TokstatError as failure:
        return f"{feed.name}:{failure.line if isinstance(failure, WireError) else line}: {failure}"
    stats = parser.stats()
    if not line:
        return f"{feed.name} holds no chunks. Check that the request succeeded."
    if choice not in (known := stats["choices"] or [0]):
        return f"{feed.name} has no choice {choice}. Pass --choice with one of {known}."
    if stats["complete"]:
        return None
    if parser.phase == "idle" and not stats["choices"] and stats["prompt_tokens"] is None:
        return (
            f"{feed.name} holds no thinking or answer. It was cut at the start, or is not a streamed "
            "Chat Completions, Responses or Anthropic response."
        )
    return f"{feed.name}:{line}: the stream was cut before its finish reason."
