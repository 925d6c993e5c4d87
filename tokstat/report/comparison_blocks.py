"""A comparison as blocks."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from tokstat.report.blocks import (
    Block,
    Conclusion,
    ItemList,
    ListItem,
    Phrase,
    Section,
    SideBySide,
    TableBlock,
    Title,
    paragraphs,
)
from tokstat.report.explorer import overlay
from tokstat.report.losses import both_sides, comparable_totals, needed_lengths, recommended_limit
from tokstat.report.schema import ReportData
from tokstat.report.spelling import number, percent
from tokstat.report.subject import one_side
from tokstat.text import excerpt, plural

_SECTIONS = {
    "totals": "Totals",
    "trainer": "What the trainer does",
    "lengths": "Tokens per sample",
    "text": "Text",
    "samples_over": "Samples over a limit",
    "breakdown": "Where the tokens go",
    "findings": "Findings",
    "group_samples": "Samples by group",
    "group_tokens": "Tokens by group",
    "group_trainable": "Trainable tokens by group",
    "group_mean": "Mean length by group",
    "group_characters_per_token": "Characters per token by group",
    "group_unknown_share": "Unknown tokens by group",
}
_NAMES = {
    "text": {"characters_per_token": "characters per token", "unknown_share": "unknown tokens"},
    "trainer": {
        "dropped": "records dropped",
        "cut": "records cut",
        "kept": "tokens kept",
        "kept_trainable": "tokens trained",
    },
}
_MOST_GROUPS, _HEADLINES = 30, 3


def comparison_blocks(comparison: dict[str, Any], reports: Sequence[ReportData]) -> list[Block]:
    """`comparison` is what `compare` made of the reports."""
    names, letters = [one["name"] for one in comparison["reports"]], [*map(_letter, range(len(reports)))]
    others = names[1] if len(names) == 2 else f"{len(names) - 1} reports"
    beside = "but for the totals and a trainer's figures, " if all(map(both_sides, reports)) else ""
    legend = [
        ListItem(
            [
                Phrase(letter, "strong"),
                Phrase(one["name"], "place"),
                Phrase(f"{one['data']}, {one['model_name']}"),
            ],
            [
                *paragraphs(*one["warnings"], tone="warning"),
                *paragraphs(one_side(report) and beside + one_side(report), tone="quiet"),
            ],
        )
        for letter, one, report in zip(letters, comparison["reports"], reports, strict=True)
    ]
    counted = [report for report in reports if report["total_samples"]]
    asked = {limit for report in reports for limit in report["provenance"]["settings"]["max_length"]}
    limit = min(asked, default=recommended_limit(counted[0]) if counted else 1)
    headline = " ".join(_headline(reports, at, limit) for at in range(1, len(reports))[:_HEADLINES])
    blocks: list[Block] = [
        Title("comparison", f"{others} against {names[0]}", "changes are against A", [ItemList(legend)]),
        Conclusion(headline, "info"),
    ]
    if counted:
        judged = {int(one["name"]) for one in comparison["figures"] if one["section"] == "samples_over"}
        blocks.append(overlay(reports, letters, limit, {limit, *judged}))
    if differences := [*map(_difference, comparison["differences"])]:
        blocks.append(Section("Settings that differ", paragraphs(*differences)))
    else:
        blocks += paragraphs("All were measured with the same settings.", tone="quiet")
    sections = [*_sections(comparison["figures"], letters)]
    return [*blocks, SideBySide(sections)] if len(reports) == 2 else [*blocks, *sections]


def _letter(at: int) -> str:
    return (_letter(at // 26 - 1) if at >= 26 else "") + chr(ord("A") + at % 26)


def _headline(reports: Sequence[ReportData], at: int, limit: int) -> str:
    totals = comparable_totals(reports)
    tokens, before = totals[at][0], totals[0][0]
    change = "as many tokens as A"
    if tokens != before:
        amount = percent(abs(tokens - before), before) if before else f"{tokens:,}"
        change = f"{amount} {'more' if tokens > before else 'fewer'} tokens than A"
    if reports[at].get("trainer") or reports[0].get("trainer"):
        losses = [_trainer_loss(reports[one], _letter(one)) for one in (at, 0)]
        return " ".join([*filter(None, losses[: 2 if at == 1 else 1]), f"Uncut, {_letter(at)} has {change}."])
    over, over_before = (needed_lengths(one).above(limit) for one in (reports[at], reports[0]))
    long = f"{plural(over, 'sample')} over {limit:,} against A's {over_before:,}"
    return f"{_letter(at)} has {change}, and {long}."


def _trainer_loss(report: ReportData, letter: str) -> str:
    if not (trainer := report.get("trainer")):
        return ""
    return (
        f"In {letter}, {trainer['name']} drops {trainer['dropped']:,} and cuts {trainer['cut']:,} of "
        f"{plural(trainer['records'], 'record')}, and keeps {plural(trainer['kept'], 'token')}."
    )


def _difference(difference: dict[str, Any]) -> str:
    """Each value once, after the reports that have it."""
    holders: dict[str, list[str]] = {}
    for at, value in enumerate(difference["values"]):
        shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        holders.setdefault("none" if value in (None, [], {}) else shown, []).append(_letter(at))
    most = 8 if difference["setting"] == "chat_template" else None
    parts = [f"{', '.join(letters)} = {excerpt(shown[:most], 200)}" for shown, letters in holders.items()]
    return f"{difference['setting']}: {'; '.join(parts)}"


def _sections(figures: list[dict[str, Any]], letters: list[str]) -> Iterator[Section]:
    headers = ["", letters[0], *(header for letter in letters[1:] for header in (letter, ""))]
    for section, own in groupby(figures, lambda figure: figure["section"]):
        most_rows = _MOST_GROUPS if section.startswith("group_") else None
        yield Section(_SECTIONS[section], [TableBlock(headers, [*map(_row, own)], most_rows=most_rows)])


def _row(figure: dict[str, Any]) -> list[str]:
    """The figure's name and first value, and then each other report's value and change."""
    section, name = figure["section"], figure["name"]
    kind = name if section == "text" else section.removeprefix("group_")
    changes = [*map(_change, figure["changes"], figure["relative_changes"])]
    spell: Callable[[float], str] = number
    if kind == "characters_per_token":
        spell = "{:.2f}".format
    elif kind == "unknown_share":  # A percentage of a percentage would only confuse.
        spell, changes = percent, [""] * len(changes)
    first, *values = ["n/a" if value is None else spell(value) for value in figure["values"]]
    name = f"{int(name):,}" if section == "samples_over" else _NAMES.get(section, {}).get(name, name)
    return [
        excerpt(name, 40),
        first,
        *(cell for pair in zip(values, changes[1:], strict=True) for cell in pair),
    ]


def _change(change: float | None, share: float | None) -> str:
    if not change:
        return ""
    if share is None or abs(share) < 0.0005:  # No percentage would show it.
        return ("+" if change > 0 else "-") + number(abs(change)) if abs(change) >= 0.05 else ""
    if -1 < share < -0.999:  # Only a fall to nothing reads -100%.
        return "-99.9%"
    return f"{share:+.1%}" if share < 9 else f"{share + 1:,.0f}x"
