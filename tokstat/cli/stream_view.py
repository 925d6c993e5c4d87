"""What `tokstat stream` prints: the text as it arrives, and then the counts."""

import json
from collections.abc import Iterator
from typing import Any

from tokstat.conversation import ThinkTags
from tokstat.text import plural, printable

Stats = dict[str, Any]

_CUT_SHORT = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_SOURCES = {"usage": "the server's usage", "tokenizer": "the text, under the tokenizer", "chunks": "chunks"}


class JsonView:
    def show(self, event: dict[str, Any]) -> None:
        print(json.dumps(event), flush=True)

    def summarize(self, stats: Stats) -> None:
        self.show({"type": "stats", "stats": stats})


class TerminalView:
    def __init__(self, tags: ThinkTags | None, choice: int) -> None:
        """With `tags`, an answer that only closes a block gets a hint."""
        from tokstat.report.writers.terminal import make_console

        self._console = make_console()
        self._tags, self._choice = tags, choice
        self._section = ""
        self._blanks = ""
        self._unopened = False

    def show(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "thinking_delta":
                self._text("Thinking", event["content"], "dim")
            case "response_delta":
                self._text("Answer", event["content"])
            case "tool_call":
                self._text("Tool calls", event["name"] + "\n")
            case "response_end" if self._tags:
                answer = event["stats"]["full_response_content"]
                self._unopened = self._tags.close in answer and self._tags.open not in answer

    def summarize(self, stats: Stats) -> None:
        if not (self._section or stats["complete"] or stats["thinking_hidden"]):
            return
        self._heading("Tokens" if stats["complete"] else "Tokens so far (incomplete)")
        rows = list(_rows(stats))
        width = max(len(value) for _, value, _ in rows)
        for label, value, remark in rows:
            self._write(f"  {label:<14}{value:>{width}}")
            self._write(f"  {remark}\n" if remark else "\n", "dim")
        if notes := list(self._notes(stats)):
            self._write("\n")
        for note in notes:
            self._console.print(note, style="yellow")

    def _notes(self, stats: Stats) -> Iterator[str]:
        if stats["source"] != "usage":
            if stats["thinking_hidden"]:
                yield "The server hid or summarised the thinking and gave no count of it."
            if stats["source"] == "chunks":
                yield "~ Estimated as one token per chunk. Pass --model to count the text."
            elif stats["estimated"] and not stats["thinking_hidden"]:
                yield "~ Estimated from the text's length. Pass --model to count the text."
            if stats["tool_calls"]:
                yield "The arguments of tool calls are not counted."
        if len(stats["choices"]) > 1:
            yield f"This is choice {self._choice} of {len(stats['choices'])}; --choice picks another."
        if stats["finish_reason"] in _CUT_SHORT:
            yield "The response stopped at its token limit."
        if self._tags and self._unopened and not stats["thinking_tokens"]:
            tag = printable(self._tags.close)
            yield f"The answer holds a lone {tag}. If the prompt opened it, pass --starts-inside."

    def _text(self, section: str, text: str, style: str = "") -> None:
        if section != self._section:
            if not (text := text.lstrip()):
                return
            self._heading(section)
        # Trailing blanks wait for more text, so that one empty line ends every section.
        text = self._blanks + text
        body = text.rstrip()
        self._blanks = text[len(body) :]
        self._write(printable(body, keep_lines=True), style)

    def _heading(self, title: str) -> None:
        if self._section:
            self._write("\n\n")
        self._section, self._blanks = title, ""
        self._write(f"{title}\n", "bold")

    def _write(self, text: str, style: str = "") -> None:
        from rich.segment import Segment, Segments

        # As a segment, the text is neither wrapped nor are its tabs expanded.
        segment = Segment(text, self._console.get_style(style) if style else None)
        self._console.print(Segments([segment]), end="", crop=False)


View = JsonView | TerminalView


def _rows(stats: Stats) -> Iterator[tuple[str, str, str]]:
    mark = "~" if stats["estimated"] else ""
    thinking, source = stats["thinking_tokens"], f"from {_SOURCES[stats['source']]}"
    if stats["thinking_hidden"] and stats["source"] != "usage":
        yield "Thinking", "unknown", f"{mark}{thinking:,} shown" if thinking else ""
    else:
        yield "Thinking", f"{mark}{thinking:,}", source
    yield "Answer", f"{mark}{stats['response_tokens']:,}", _calls(stats) or source
    for label, key in (("All output", "completion_tokens"), ("Prompt", "prompt_tokens")):
        if stats[key] is not None:
            is_shared = key == "completion_tokens" and len(stats["choices"]) > 1
            remark = "from the server's usage" + (", for all choices" if is_shared else "")
            yield label, f"{stats[key]:,}", remark
    if (budget := stats.get("thinking_budget")) is not None:
        yield "Budget used", *_budget(stats, budget, mark)
    if (wait := stats["time_to_first_answer_ms"]) is not None:
        spent = stats["thinking_duration_ms"]
        remark = f"with {spent / 1000:.2f} s of thinking" if spent else ""
        if stats["answered_during_startup"]:
            remark = "at most: it came while tokstat was starting"
        yield "First answer", f"{wait / 1000:.2f} s", remark
    elif stats["thinking_duration_ms"] is None:
        yield "First answer", "-", "only timed on a pipe"


def _calls(stats: Stats) -> str:
    if stats["source"] == "usage" and stats["tool_calls"]:
        return f"from the server's usage, with {plural(stats['tool_calls'], 'tool call')}"
    return ""


def _budget(stats: Stats, budget: int, mark: str) -> tuple[str, str]:
    if budget < 0:
        return "-", "unlimited"
    over = stats["thinking_tokens"] - budget
    remark = f"of {budget:,}" + (f", {mark}{over:,} over" if over > 0 else "")
    share = stats["budget_utilization_pct"]
    return "-" if share is None else f"{mark}{share:.1f}%", remark
