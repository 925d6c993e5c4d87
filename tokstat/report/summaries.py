"""What `filter`, `convert`, `fit` and `mix` did, as blocks. Each summary is what `--json` prints."""

from collections.abc import Iterator
from typing import Any

from tokstat.report.blocks import (
    Block,
    Conclusion,
    ItemList,
    ListItem,
    Phrase,
    Section,
    TableBlock,
    located,
    paragraphs,
    pasted,
)
from tokstat.report.schema import ReportData
from tokstat.report.spelling import listed, percent
from tokstat.report.subject import has_labels, title
from tokstat.text import plural

_EXAMPLES, _REASONS = 3, 8


def filter_blocks(report: ReportData, summary: dict[str, Any]) -> Iterator[Block]:
    yield title("filter", report)
    kept, rejected = summary["kept"], summary["rejected"]
    outputs = ", ".join(_name(one["output"]) for one in summary["outputs"])
    if summary["reasons"]:
        overlap = sum(reason["count"] for reason in summary["reasons"]) > rejected
        yield Section("Rejected", [_reasons(summary)], "some records for several reasons" if overlap else "")
    last = (
        f"Kept {kept:,} of {plural(summary['read'], 'record')} ({plural(summary['kept_tokens'], 'token')}) "
        f"in {outputs}. "
        f"Rejected {rejected:,}{_whereabouts(summary, bool(rejected))}"
    )
    yield from _ending(summary, last, kept and summary["complete"])


def _entry_lines(entries: list[str]) -> list[str]:
    """As one text: members of a JSON object get commas, and items of a YAML list share their key."""
    if all(entry.startswith('"') for entry in entries):
        return ",\n".join(entries).splitlines()
    key = entries[0].splitlines()[0]
    return [key, *(line for entry in entries for line in entry.splitlines() if line != key)]


def convert_blocks(report: ReportData, summary: dict[str, Any]) -> Iterator[Block]:
    yield title("convert", report)
    shapes = [[shape, f"{count:,}"] for shape, count in summary["shapes"].items()]
    yield Section("Read as", [TableBlock(["shape", "records"], shapes)])
    if repairs := [[one["title"], f"{one['count']:,}"] for one in summary["repairs"]]:
        yield Section("Repairs", [TableBlock(["repair", "records"], repairs)])
    if lines := _entry_lines([one["entry"] for one in summary["outputs"] if one["entry"]]):
        yield Section("For the trainer's config", pasted("", lines))
    rejected = plural(summary["rejected"], "record") if summary["rejected"] else ""
    yield from _rewritten(summary, summary["tokens"], rejected, not rejected)


def fit_blocks(report: ReportData, summary: dict[str, Any]) -> Iterator[Block]:
    yield title("fit", report)
    lines = [f"{summary['unchanged']:,} unchanged"]
    if summary["rewritten"]:
        lines.append(f"{summary['rewritten']:,} rewritten as {plural(summary['pieces'], 'piece')}")
        if trimmed := summary["trimmed_results"]:
            lines[-1] += f", with {plural(trimmed, 'tool result')} trimmed"
    if replies := summary["replies"]:
        kept = summary["replies_kept"]
        lines.append(f"Replies kept from long records: {kept:,} of {replies:,} ({percent(kept, replies)})")
    remark = f"{summary['long']:,} of {summary['read']:,} over {summary['max_length']:,} tokens"
    yield Section("Records", paragraphs(*lines), remark)

    trainable = summary["trainable"]
    if summary["long"] and (whole := trainable["input"]):
        ways = {"fit": trainable["fit"], "truncating": trainable["truncate"], "dropping": trainable["drop"]}
        rows = [[way, f"{tokens:,}", percent(tokens, whole)] for way, tokens in ways.items()]
        more = "; pieces can repeat tokens, or show reasoning that was hidden" if ways["fit"] > whole else ""
        name = "Trainable tokens kept" if has_labels(report) else "Tokens kept"
        yield Section(name, [TableBlock(["by", "tokens", "of the input"], rows)], f"of {whole:,}{more}")

    parts = [(summary["rejected"], "record"), (summary["rejected_pieces"], "piece")]
    rejected = " and ".join(plural(count, noun) for count, noun in parts if count)
    yield from _rewritten(summary, summary["written_tokens"], rejected, summary["written"])


def _rewritten(summary: dict[str, Any], tokens: int, rejected: str, good: bool) -> Iterator[Block]:
    """How the summaries of `convert` and `fit` end. `rejected` is the amount in words, if there is any."""
    outputs = summary["outputs"]
    filled = [one["output"] for one in outputs if one["written"]]
    last = _written(summary["written"], tokens, *filled) if filled else "Wrote no record."
    if len(outputs) > 1:
        rows = [[one["output"], f"{one['written']:,}", f"{one['rejected']:,}"] for one in outputs]
        yield Section("Outputs", [TableBlock(["file", "written", "rejected"], rows)])
    if empty := [one["output"] for one in outputs if not one["written"] and one["output"] != "-"]:
        last += f" {listed(empty)} {'is' if len(empty) == 1 else 'are'} empty, and cannot be trained on."
    if rejected:
        yield Section("Rejected", [*_rejections(summary)], rejected)
        last += f" Rejected {rejected}{_whereabouts(summary, True)}"
    yield from _ending(summary, last, good and summary["complete"])


def _rejections(summary: dict[str, Any]) -> Iterator[Block]:
    shown = summary["reasons"][:_REASONS]
    items = []
    for one in shown:
        place = f"{one['file']}:{one['line']}" + f" and {one['count'] - 1:,} more" * (one["count"] > 1)
        cells = [Phrase(f"{one['count']:,}", "strong"), Phrase(place, "place")]
        items.append(ListItem(cells, paragraphs(one["message"])))
    yield ItemList(items)
    rest = summary["rejected"] + summary.get("rejected_pieces", 0) - sum(one["count"] for one in shown)
    advice = "Where a reason names no remedy, correct the record, or train without it."
    yield from paragraphs(f"{rest:,} more have other reasons. " * (rest > 0) + advice, tone="quiet")


def mix_blocks(report: ReportData, summary: dict[str, Any]) -> Iterator[Block]:
    yield title("mix", report)
    rows = [
        [
            part["source"],
            *(f"{part[key]:.1%}" for key in ("wanted_share", "achieved_share")),
            f"{part['repeats']:.2f}",
            *(f"{part[key]:,}" for key in ("samples", "tokens", "trainable")),
        ]
        for part in summary["sources"]
    ]
    table = TableBlock(["source", "wanted", "achieved", "repeats", "samples", "tokens", "trainable"], rows)
    unit = "trainable tokens" if summary["by"] == "trainable" else summary["by"]
    yield Section("Mixture", [table], f"shares of {summary['budget']:,} {unit}, seed {summary['seed']}")
    if summary["reasons"]:
        left_out = sum(part["left_out"] for part in summary["sources"])
        yield Section("Left out of the draw", [_reasons(summary)], plural(left_out, "record"))
    last = _written(summary["samples"], summary["tokens"], summary["output"])
    if summary["unwritable"]:
        last += f" Left out {plural(summary['unwritable'], 'record')} that its shape cannot hold."
    yield from _ending(summary, last, summary["samples"] and not summary["unwritable"])


def _reasons(summary: dict[str, Any]) -> Block:
    items = []
    for one in summary["reasons"]:
        cells = [Phrase(f"{one['title']}: {one['count']:,}"), Phrase(one["rule"], "tag")]
        places = [located(**offender) for offender in one["offenders"][:_EXAMPLES]]
        items.append(ListItem(cells, [ItemList(places)]))
    return ItemList(items)


def _name(output: str) -> str:
    return "standard output" if output == "-" else output


def _written(records: int, tokens: int, *outputs: str) -> str:
    return (
        f"Wrote {plural(records, 'record')} ({plural(tokens, 'token')}) to {', '.join(map(_name, outputs))}."
    )


def _whereabouts(summary: dict[str, Any], any_rejected: bool) -> str:
    """The end of the sentence about rejected records."""
    if output := summary["rejected_output"]:
        return f", in {_name(output)}."
    return "; --rejected FILE saves them." if any_rejected else "."


def _ending(summary: dict[str, Any], last: str, good: bool) -> list[Block]:
    return [*paragraphs(*summary["notes"], tone="warning"), Conclusion(last, "good" if good else "error")]
