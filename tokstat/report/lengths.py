"""The sections on how long the samples are, and what they are made of."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from tokstat.report.blocks import (
    Bar,
    BarChart,
    Block,
    ItemList,
    ListItem,
    Paragraph,
    Phrase,
    Section,
    SideBySide,
    StackedBar,
    TableBlock,
)
from tokstat.report.commands import Commands
from tokstat.report.schema import BUCKETS, LongestSample, ReportData, Statistics
from tokstat.report.spelling import number, percent
from tokstat.report.subject import one_side, only_prompts
from tokstat.text import excerpt, plural

LABEL_NAMES = {
    "system": "system prompts",
    "user": "user turns",
    "assistant": "replies",
    "tool": "tool results",
    "tool_definitions": "tool definitions",
    "image": "images",
    "template": "the template",
    "unattributed": "untraced text",
}
"""For use in a sentence. The other labels read well as they are."""
_MOST_BINS, _BRIEF_BARS, _NAMED_PARTS = 8, 5, 4


def spread(stats: Statistics) -> dict[str, str]:
    marks = {f"p{key[:-2]}": value for key, value in stats["percentiles"].items()}
    cells = {"mean": stats["mean"], "std": stats["std"], "min": stats["min"], **marks, "max": stats["max"]}
    return {"median" if name == "p50" else name: number(value) for name, value in cells.items()}


def lengths(report: ReportData) -> Iterator[Block]:
    total, prompt, completion = (
        report["total_tokens"],
        report.get("prompt_tokens"),
        report.get("completion_tokens"),
    )
    parts: dict[str, Statistics | None] = {"sample": total}
    if only_prompts(report):
        parts = {"as stored": total, "with its cue": prompt}
    elif completion and completion["sum"]:
        parts |= {"prompt": prompt, "completion": completion}
    rows = [[name, *spread(stats).values()] for name, stats in parts.items() if stats]
    table = TableBlock(["", *spread(total)], rows, spare=("std", "p25", "p75", "p95", "min"))
    yield Section(
        "Tokens per prompt" if only_prompts(report) else "Tokens per sample", [table], one_side(report)
    )


def label_bars(breakdown: dict[str, int]) -> list[Bar]:
    """The labels that have tokens, the largest first."""
    bars = [Bar(label, tokens, f"label-{label}") for label, tokens in breakdown.items() if tokens]
    return sorted(bars, key=lambda bar: -bar.amount)


def charts(report: ReportData, full: bool) -> Iterator[Block]:
    bins, labels = [*_bins(report)], label_bars(report["breakdown"])
    if not full:
        bins = joined(bins, _BRIEF_BARS, bins[:_BRIEF_BARS][-1].name.partition("-")[0] + "+")
        labels = joined(labels, _BRIEF_BARS, "the rest") if len(labels) > 1 else []
    sections = [Section("Samples by length", [BarChart(bins, "samples" if full else "")])]
    if labels:
        remark = "in longer sides" if report["preference"] else ""
        sections.append(Section("Where the tokens go", [BarChart(labels, "tokens" if full else "")], remark))
    yield SideBySide(sections, minor=True)


def joined(bars: list[Bar], most: int, name: str) -> list[Bar]:
    """At most `most` bars. If there are more, the last stands for the rest, and is called `name`."""
    if len(bars) <= most:
        return bars
    return [*bars[: most - 1], Bar(name, sum(bar.amount for bar in bars[most - 1 :]), "others")]


def _bins(report: ReportData) -> Iterator[Bar]:
    """The buckets, with finer bins in the place of one that holds nearly everything."""
    counts = dict(zip(report["histogram"]["lengths"], report["histogram"]["counts"], strict=True))
    for name, (low, high) in zip(BUCKETS, pairwise([*BUCKETS.values(), 2**63]), strict=True):
        samples = report["distribution"].get(name, 0)
        if samples >= 0.9 * report["total_samples"]:
            yield from _finer({length: count for length, count in counts.items() if low <= length < high})
        elif samples:
            yield Bar(name, samples)


def _finer(counts: dict[int, int]) -> list[Bar]:
    step = 1
    while max(counts) // step - min(counts) // step >= _MOST_BINS:
        step *= 2
    totals = Counter[int]()
    for length, count in counts.items():
        totals[length // step] += count
    return [Bar(f"{at * step}-{(at + 1) * step}", totals[at]) for at in range(min(totals), max(totals) + 1)]


def longest(report: ReportData) -> Iterator[Block]:
    items: list[ListItem] = []
    commands = Commands(report)
    for sample in report["longest"]:
        blocks: list[Block] = []
        if bars := label_bars(sample.get("breakdown", {})):
            blocks += [
                StackedBar(bars, report["total_tokens"]["max"]),
                Paragraph(_makeup(sample, bars), "quiet"),
            ]
        blocks += commands.offer("" if items else "To see it as the model does", commands.expand(sample))
        index = "" if sample.get("index") is None else f", index {sample['index']}"
        place = Phrase(f"{sample['file']}:{sample['line']}{index}", "place")
        items.append(ListItem([Phrase(f"{sample['total']:,}", "strong"), place], blocks))
    yield Section("Longest", [ItemList(items)], minor=True)


def _makeup(sample: LongestSample, bars: list[Bar]) -> str:
    parts = []
    for label, tokens, _ in bars[:_NAMED_PARTS]:
        name = LABEL_NAMES.get(label, label)
        if items := sample.get("media", {}).get(label):
            name = plural(items, "audio clip" if label == "audio" else label)
        results = sample.get("tool_results", {}) if label == "tool" else {}
        tools = ", ".join(f"{excerpt(tool, 40)} {count:,}" for tool, count in results.items())
        if tokens * 50 >= sample["total"]:
            parts.append(f"{name} {percent(tokens, sample['total'])}" + (f" ({tools})" if tools else ""))
    messages = sample.get("messages", 0)
    return ", ".join(parts) + (f"; {messages:,} messages" if messages > 2 else "")
