"""One record as the model sees it, on a terminal."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.text import Text

from tokstat.report.terminal import LABEL_STYLES, heading, paragraph
from tokstat.text import plural, printable

Token = dict[str, Any]
_SHORTEST_RUN = 8


def _style(token: Token) -> Any:
    return (
        LABEL_STYLES[token["label"]]
        + " underline" * token["trainable"]
        + " strike dim" * token.get("cut", False)
    )


def _runs(tokens: list[Token], fold: bool) -> Iterator[tuple[Token, int]]:
    """Each token with how often it stands there, which is once unless a run is folded."""
    keys = ("id", "text", "label", "trainable", "cut", "over_budget")
    for _, group in groupby(tokens, lambda token: [token.get(key) for key in keys]):
        run = list(group)
        if not run[0]["text"] or (fold and len(run) >= _SHORTEST_RUN):
            yield run[0], len(run)
        else:
            yield from ((token, 1) for token in run)


def _events(view: dict[str, Any], previous: Token | None, token: Token) -> Iterator[str]:
    if previous and previous.get("cut") != token.get("cut"):
        yield f"cut at {view['max_length']:,} tokens"
    if token.get("over_budget") and not (previous and previous.get("over_budget")):
        yield f"thinking budget of {view['thinking_budget']:,} ends"


def show_text(console: Console, view: dict[str, Any], fold: bool) -> None:
    text, previous = Text(), None
    colourless = console.color_system is None
    for token, times in _runs(view["tokens"], fold):
        if colourless and token["trainable"] != bool(previous and previous["trainable"]):
            text.append("[[" if token["trainable"] else "]]")
        for event in _events(view, previous, token):
            text.append(f"[{event}]", "reverse")
        if token["id"] is None and not token["text"]:
            text.append(f"[+{times}]", f"{_style(token)} italic")
        else:
            text.append(printable(token["text"], keep_lines=True), _style(token))
            if times > 1 and token["text"]:
                text.append(f"×{times:,}", "bold")
        previous = token
    if colourless and previous and previous["trainable"]:
        text.append("]]")
    console.print(text, soft_wrap=True, end="" if text.plain.endswith("\n") else "\n")


def show_tokens(console: Console, view: dict[str, Any], fold: bool) -> None:
    """A line for each token: position, id, whether it is trainable, label and text."""
    console.print(Text(f"{'#':>7}  {'id':>7}  train  {'label':<16}  text", "dim"), soft_wrap=True)
    lines, previous = Text(), None
    for token, times in _runs(view["tokens"], fold) if fold else ((token, 1) for token in view["tokens"]):
        for event in _events(view, previous, token):
            lines.append(f"[{event}]", "reverse").append("\n")
        number, trained = "-" if token["id"] is None else token["id"], "yes" if token["trainable"] else ""
        lines.append(f"{token['position']:>7}  {number:>7}  {trained:<5}  {token['label']:<16}  ")
        lines.append(f'"{printable(token["text"])}"', _style(token))
        lines.append(f"×{times:,}\n" if times > 1 else "\n")
        previous = token
    console.print(lines, soft_wrap=True, end="")


def show_facts(console: Console, view: dict[str, Any]) -> None:
    marking = "in [[ ]]" if console.color_system is None else "underlined"
    heading(
        console,
        f"{plural(view['total'], 'token')}, {view['trainable']:,} trainable",
        f"({marking}); {view['model_name']}: {'exact' if view['exact'] else 'estimate'}",
    )
    sizes = Counter(token["label"] for token in view["tokens"])
    legend = [Text(f"{label} {size:,}", LABEL_STYLES[label]) for label, size in sizes.items()]
    console.print(Text("  ") + Text(", ").join(legend))
    for item in view["media"]:
        facts = [
            f"{key.replace('_', ' ')} {_fact(value)}"
            for key, value in item.items()
            if key not in ("kind", "source", "tokens")
        ]
        name = " ".join(filter(None, [item["kind"], item.get("source")]))
        paragraph(console, f"{name}: {', '.join([*facts, plural(item['tokens'], 'token')])}")
    if "max_length" in view:
        lost = [token["trainable"] for token in view["tokens"] if token["cut"]]
        paragraph(
            console,
            f"A max length of {view['max_length']:,} cuts {len(lost):,} tokens, {sum(lost):,} trainable.",
        )
    if "thinking_budget" in view:
        over = sum(token["over_budget"] for token in view["tokens"])
        paragraph(console, f"A thinking budget of {view['thinking_budget']:,} cuts {plural(over, 'token')}.")


def _fact(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "×".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
