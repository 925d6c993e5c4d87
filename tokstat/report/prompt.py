"""One record as the model sees it, on a terminal."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.text import Text

from tokstat.report.blocks import Block, Paragraph, Phrase, Section, paragraphs
from tokstat.report.writers.terminal import STYLES
from tokstat.text import plural, printable

_SHORTEST_RUN = 8


def _style(token: dict[str, Any]) -> Any:
    return (
        STYLES[token["label"]] + " underline" * token["trainable"] + " strike dim" * token.get("cut", False)
    )


def _runs(tokens: list[dict[str, Any]], fold: bool) -> Iterator[tuple[dict[str, Any], int]]:
    """Each token with how often it stands there, which is once unless a run is folded."""
    keys = ("id", "text", "label", "trainable", "cut", "over_budget")
    for _, group in groupby(tokens, lambda token: [token.get(key) for key in keys]):
        run = list(group)
        if not run[0]["text"] or (fold and len(run) >= _SHORTEST_RUN):
            yield run[0], len(run)
        else:
            yield from ((token, 1) for token in run)


def _events(view: dict[str, Any], previous: dict[str, Any] | None, token: dict[str, Any]) -> Iterator[str]:
    if "trainer" in view:
        if token["cut"] != bool(previous and previous["cut"]):
            verb = "dropped" if view["kept"] is None else "cut"
            yield f"{verb} by {view['trainer']['name']}" if token["cut"] else "end of the cut"
    elif previous and previous.get("cut") != token.get("cut"):
        yield f"cut at {view['max_length']:,} tokens"
    if token.get("over_budget") and not (previous and previous.get("over_budget")):
        yield f"thinking budget of {view['thinking_budget']:,} ends"


def show_text(console: Console, view: dict[str, Any], fold: bool) -> None:
    text, previous = Text(), None
    colourless, whole, cursor = console.color_system is None, view["text"], 0
    # Where the real layout is not public, the text has line breaks that belong to no token.
    spaced = whole != "".join(token["text"] for token in view["tokens"])
    for token, times in _runs(view["tokens"], fold):
        if spaced:
            start = whole.find(token["text"], cursor) if token["text"] else cursor
            start += not token["text"] and whole.startswith("\n", cursor)
            text.append(printable(whole[cursor : max(start, 0)], keep_lines=True))
            cursor = start + len(token["text"]) * times if start >= 0 else cursor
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
        quoted = printable(token["text"].replace("\\", "\\\\").replace('"', '\\"'))
        lines.append(f'"{quoted}"', _style(token))
        lines.append(f"×{times:,}\n" if times > 1 else "\n")
        previous = token
    console.print(lines, soft_wrap=True, end="")


def heading(view: dict[str, Any], marking: str) -> Block:
    """What comes before each of several records."""
    place = f"{view['file']}:{view['line']}"
    if "error" in view:
        return Section(place, paragraphs(view["error"], tone="warning"), "not counted")
    side = f", {view['side']} side" if view["side"] else ""
    size = f"{plural(view['total'], 'token')}, {view['trainable']:,} trainable{marking}{side}"
    findings = (f"{finding['message']} [{finding['code']}]" for finding in view["findings"])
    blocks = [*paragraphs(*findings, tone="warning"), *paragraphs(*_sentences(view))]
    return Section(place, blocks, size + ", an estimate" * (not view["exact"]))


def facts(view: dict[str, Any], marking: str) -> Block:
    """`marking` says how `show_text` marked the trainable tokens, if it came before."""
    labels = Counter(token["label"] for token in view["tokens"])
    blocks: list[Block] = [
        Paragraph([Phrase(f"{label} {size:,}  ", label) for label, size in labels.items()])
    ]
    if marking and any(token["id"] is None and not token["text"] for token in view["tokens"]):
        blocks.append(Paragraph("[+N] stands for N tokens that are counted but have no text.", "quiet"))
    title = f"{plural(view['total'], 'token')}, {view['trainable']:,} trainable{marking}"
    remark = f"{view['model_name']}: {'exact' if view['exact'] else 'estimate'}"
    return Section(title, [*blocks, *paragraphs(*_sentences(view))], remark)


def _sentences(view: dict[str, Any]) -> Iterator[str]:
    for item in view["media"]:
        facts = [
            f"{key.replace('_', ' ')} {_fact(value)}"
            for key, value in item.items()
            if key not in ("kind", "source", "tokens") and (key, value) != ("media_tokens", item["tokens"])
        ]
        name = " ".join(filter(None, [item["kind"], item.get("source")]))
        yield f"{name}: {', '.join([*facts, plural(item['tokens'], 'token')])}"
    if trainer := view.get("trainer"):
        kept = f"keeps {plural(view['kept'] or 0, 'token')}, {view['kept_trainable'] or 0:,} of them trained"
        verdict = "drops this record" if view["kept"] is None else kept
        yield f"{trainer['name']} {trainer['version']} {verdict}."
    if "max_length" in view:
        lost = [token["trainable"] for token in view["tokens"] if token["cut"]]
        cut = plural(len(lost), "token")
        yield f"A max length of {view['max_length']:,} cuts {cut}, {sum(lost):,} trainable."
    if "thinking_budget" in view:
        over = sum(token["over_budget"] for token in view["tokens"])
        yield f"A thinking budget of {view['thinking_budget']:,} cuts {plural(over, 'token')}."


def _fact(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "×".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
