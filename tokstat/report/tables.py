"""A report's figures as tables and sentences, for every writer that people read."""

import os
import re
from collections import Counter
from typing import Any, NamedTuple

from tokstat.findings import KINDS
from tokstat.report.schema import BUCKETS
from tokstat.text import excerpt, plural

Data = dict[str, Any]

_METHODS = {"template": "chat template", "openai": "OpenAI's rule", "flat": "flat", "raw": "raw text"}
_SOURCES = {
    "template": "by the template's tags",
    "inferred": "inferred",
    "data": "by the data's labels",
    "trainer": "by the trainer's mask, before its cut",
}
_MOST_BINS, _NAMED_FILES, _NAMED_PARTS = 8, 3, 4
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
"""In a sentence. The other labels read well as they are."""


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    """Users' text, such as a file's name, is not escaped yet."""
    remark: str = ""
    named: bool = False
    """The first column holds names, not figures."""
    note: str = ""
    """What follows from the figures."""


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:,.1f}"


def percent(part: float, whole: float = 1) -> str:
    """Only nothing reads 0%, and only all reads 100%."""
    share = 100 * part / whole if whole else 0
    if 0 < share < 0.1 or 99.9 < share < 100:
        return "<0.1%" if share < 1 else ">99.9%"
    return f"{share:.1f}%" if 0 < share < 10 or 99 < share < 100 else f"{share:.0f}%"


def listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def common_folder(names: list[str]) -> str:
    """With its final separator."""
    return re.sub(r"[^/\\]*\Z", "", os.path.commonprefix(names))


def _inputs(report: Data) -> str:
    names = [*dict.fromkeys(one["name"] for one in report["provenance"]["inputs"])]
    if len(names) < 2:
        return "".join(names)
    folder = common_folder(names)
    own = [name[len(folder) :] for name in names]
    if len(own) > _NAMED_FILES:
        own[_NAMED_FILES - 1 :] = [f"{len(own) - _NAMED_FILES + 1:,} more files"]
    return listed(own) + f" in {folder}" * bool(folder)


def subject(report: Data) -> str:
    name = _inputs(report)
    shard = report["provenance"]["shard"]
    if (most := report["provenance"]["settings"]["max_samples"]) == report["records"]["read"]:
        return f"{name}, first {plural(most, 'record')}"
    return f"{name}, shard {shard[0]}/{shard[1]}" if shard else str(name)


def what(report: Data) -> str:
    records, formats = report["records"], report["formats"]
    shapes = [name if len(formats) == 1 else f"{count:,} {name}" for name, count in formats.items()]
    failed = f", and {records['failed']:,} that could not be counted" if records["failed"] else ""
    return plural(records["counted"], "sample") + (f" ({', '.join(shapes)})" if shapes else "") + failed


def how(report: Data) -> str:
    parts = [report["model_name"], _METHODS.get(report["method"]) or report["method"]]
    if trainer := report.get("trainer"):
        parts[1] = f"as {trainer['name']} {trainer['version']} trains"
    if report["media"] and (processor := report["provenance"]["settings"]["processor"]):
        parts.append(f"processor {processor['name']} (preset {processor['preset']})")
    return ", ".join(parts)


def exactness(report: Data) -> str:
    estimated = report["estimated_samples"]
    if report["exact"]:
        return "exact"
    return (
        "estimate" if estimated == report["total_samples"] else f"estimate for {plural(estimated, 'sample')}"
    )


def only_prompts(report: Data) -> bool:
    """Their completions are yet to be generated, so it is no fault that they have no trainable token."""
    return [*report["formats"]] == ["prompt-only"]


def trainable_source(report: Data) -> str:
    return _SOURCES[report["trainable_tokens"]["source"]]


def totals(report: Data) -> str:
    tokens, trainable = report["total_tokens"]["sum"], report["trainable_tokens"]["sum"]
    if only_prompts(report):
        return f"{plural(tokens, 'token')} of prompts, whose completions are yet to be generated"
    share = percent(trainable, tokens)
    return f"{plural(tokens, 'token')}, {trainable:,} trainable ({share}, {trainable_source(report)})"


def lengths(report: Data) -> Table:
    spreads = {"sample": report["total_tokens"]}
    if only_prompts(report):
        spreads = {"as stored": report["total_tokens"], "with its cue": report.get("prompt_tokens")}
    elif (report.get("completion_tokens") or {}).get("sum"):
        spreads |= {"prompt": report["prompt_tokens"], "completion": report["completion_tokens"]}
    rows = {name: _spread(stats) for name, stats in spreads.items() if stats}
    title = "Tokens per prompt" if only_prompts(report) else "Tokens per sample"
    headers = [*_spread(report["total_tokens"])]
    return Table(title, ["", *headers], [[name, *row.values()] for name, row in rows.items()], named=True)


def _spread(stats: Data) -> dict[str, str]:
    marks = {f"p{key[:-2]}": value for key, value in stats["percentiles"].items()}
    cells = {"mean": stats["mean"], "std": stats["std"], "min": stats["min"], **marks, "max": stats["max"]}
    return {"median" if name == "p50" else name: number(value) for name, value in cells.items()}


def place(sample: Data) -> str:
    index = "" if sample.get("index") is None else f", index {sample['index']}"
    return f"{sample['file']}:{sample['line']}{index}"


def makeup(sample: Data) -> str:
    """What one of the longest samples is made of, the largest part first."""
    parts = []
    for label, tokens in sorted(sample["breakdown"].items(), key=lambda part: -part[1]):
        name, share = LABEL_NAMES.get(label, label), percent(tokens, sample["total"])
        if items := sample.get("media", {}).get(label):
            name = plural(items, "audio clip" if label == "audio" else label)
        results = sample.get("tool_results", {}) if label == "tool" else {}
        tools = ", ".join(f"{excerpt(tool, 40)} {count:,}" for tool, count in results.items())
        if tokens * 50 >= sample["total"]:
            parts.append(f"{name} {share}" + f" ({tools})" * bool(tools))
    messages: int = sample.get("messages", 0)
    return ", ".join(parts[:_NAMED_PARTS]) + f"; {plural(messages, 'message')}" * (messages > 2)


def finding_title(finding: Data) -> str:
    return str(KINDS[finding["code"]].title if finding["code"] in KINDS else finding["code"])


def bins(report: Data) -> list[tuple[str, int]]:
    """The buckets, with finer bins in the place of one that holds nearly everything."""
    buckets, shown = report["distribution"], []
    for (name, low), high in zip(BUCKETS.items(), [*[*BUCKETS.values()][1:], None], strict=True):
        if buckets.get(name, 0) >= 0.9 * report["total_samples"] > 0:
            pairs = zip(report["histogram"]["lengths"], report["histogram"]["counts"], strict=True)
            shown += _finer({n: count for n, count in pairs if n >= low and (high is None or n < high)})
        elif name in buckets:
            shown.append((name, buckets[name]))
    return shown


def _finer(counts: dict[int, int]) -> list[tuple[str, int]]:
    step = 1
    while max(counts) // step - min(counts) // step >= _MOST_BINS:
        step *= 2
    totals = Counter[int]()
    for length, count in counts.items():
        totals[length // step] += count
    return [(f"{at * step}-{(at + 1) * step}", totals[at]) for at in range(min(totals), max(totals) + 1)]


def breakdown(report: Data) -> list[tuple[str, int]]:
    return [(label, tokens) for label, tokens in report["breakdown"].items() if tokens]


def limit_columns(report: Data) -> dict[str, str]:
    """The figures of a limit that bear on this data, by their names."""
    trained = {"trainable lost": "trainable_lost", "left untrainable": "samples_untrainable"}
    return {
        "samples over": "samples_over",
        "tokens lost": "tokens_lost",
        **({} if only_prompts(report) else trained),
        **({"cut in media": "samples_cut_in_media"} if report["media"] else {}),
        **({"pairs identical": "pairs_identical"} if report["preference"] else {}),
        "lost if dropped": "drop_tokens_lost",
    }


def limits(report: Data, rows: list[Data] | None = None) -> Table:
    columns = {"max length": "max_length", **limit_columns(report)}
    cells = [[_cell(row[key]) for key in columns.values()] for row in rows or report["limits"]]
    return Table(
        "Limits", [*columns], cells, f"truncating on the {report['provenance']['settings']['truncate']}"
    )


def packing(report: Data, rows: list[Data] | None = None) -> Table:
    cells: list[dict[str, str]] = []
    for row in rows or report["limits"]:
        training = row.get("training") or {}
        own = {"max length": _cell(row["max_length"]), "packs": _cell(row["packs"])}
        own |= {
            "packed fill": _cell(row["pack_fill"], percent),
            "padded fill": _cell(row["padded_fill"], percent),
        }
        own["batch fill"] = _cell(row.get("batch_fill"), percent)
        own["packed steps"] = _cell(training.get("packed_steps"))
        own["trained tokens"] = _cell(training.get("tokens"))
        own["cost"] = _cell(training.get("cost"), _money)
        cells.append(own)
    headers = [name for name in (cells[0] if cells else ()) if any(own[name] != "-" for own in cells)]
    figures = [[own[name] for name in headers] for own in cells]
    return Table("Packing", headers, figures, "best-fit decreasing", note=_uncut(report["training"]))


def _cell(value: float | None, write: Any = "{:,}".format) -> str:
    return "-" if value is None else str(write(value))


def _money(cost: float) -> str:
    return f"{cost:,.2f}" if cost >= 0.1 or not cost else f"{cost:.4f}"


def _uncut(training: Data | None) -> str:
    if training is None:
        return ""
    parts = [plural(training["tokens"], "token")] if training["tokens"] is not None else []
    parts += [plural(training["steps"], "step")] if training["steps"] is not None else []
    parts += [f"a cost of {_money(training['cost'])}"] if training["cost"] is not None else []
    return f"Uncut, {training['epochs']:g} epoch{'s' * (training['epochs'] != 1)}: {', '.join(parts)}."
