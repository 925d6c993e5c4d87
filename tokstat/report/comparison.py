"""Reports side by side, each against the first, as plain JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokstat.report.losses import comparable_totals, lengths_of, trainers_limit
from tokstat.report.schema import PartFigures, ReportData
from tokstat.report.spelling import first_few
from tokstat.report.subject import data_name, exactness, gaps
from tokstat.run.provenance import recorded_settings
from tokstat.text import excerpt

_BY_GROUP = ("samples", "tokens", "trainable", "mean", "characters_per_token", "unknown_share")
_KEPT = ("dropped", "cut", "kept", "kept_trainable", "packs", "steps")


def compare(named: Sequence[tuple[str, ReportData]]) -> dict[str, Any]:
    """docs/compare.md describes the result."""
    reports = [report for _, report in named]
    return {
        "reports": [
            {
                "name": name,
                "data": data_name(report),
                "model_name": report["model_name"],
                "exact": report["exact"],
                "complete": report["complete"],
                "warnings": [*_warnings(report, reports[0])],
            }
            for name, report in named
        ],
        "differences": _differences(reports),
        "figures": _figures(reports),
    }


def _grouping(report: ReportData) -> str | None:
    return report["provenance"]["settings"]["group_by"]


def _warnings(report: ReportData, first: ReportData) -> Iterator[str]:
    if not report["exact"]:
        yield exactness(report)
    yield from gaps(report)
    if _grouping(report) == _grouping(first):
        ours, theirs = (dict.fromkeys(group["name"] for group in one["groups"]) for one in (report, first))
        for change, these, those in (("vanished", theirs, ours), ("new", ours, theirs)):
            if names := [excerpt(name) for name in these if name not in those]:
                yield f"{change} group{'s' * (len(names) > 1)}: {first_few(names, 10)}"


def _figures(reports: list[ReportData]) -> list[dict[str, Any]]:
    asked = {limit for report in reports for limit in report["provenance"]["settings"]["max_length"]}
    needed = max(report["recommended_max_length"] or 1 for report in reports)
    power = 1 << (needed - 1).bit_length()
    limits = sorted({*asked, power, power // 2, power // 4} - {0})
    totals = comparable_totals(reports)
    columns = [_column(report, limits, *own) for report, own in zip(reports, totals, strict=True)]
    if len({*map(_grouping, reports)}) == 1:
        columns = [column | _group_columns(report) for column, report in zip(columns, reports, strict=True)]
    figures = []
    for section in columns[0]:
        if section == "group_unknown_share" and not any(any(one[section].values()) for one in columns):
            continue
        # A group that a report lacks has no samples there, and so no averages.
        absent = None if section.removeprefix("group_") in _BY_GROUP[3:] else 0
        for name in dict.fromkeys(name for column in columns for name in column[section]):
            first, *others = values = [column[section].get(name, absent) for column in columns]
            is_unknown = section == "trainer" and all(value is None for value in values)
            if is_unknown or (section == "breakdown" and not any(values)):
                continue
            changes = [None if first is None or value is None else value - first for value in others]
            shares = [change / first if first and change is not None else None for change in changes]
            figures.append(
                {
                    "section": section,
                    "name": name,
                    "values": values,
                    "changes": [None, *changes],
                    "relative_changes": [None, *shares],
                }
            )
    return figures


def _column(report: ReportData, limits: list[int], tokens: int, trainable: int) -> dict[str, dict[str, Any]]:
    stats: Mapping[str, Any] = report["total_tokens"]
    trainer: Mapping[str, Any] = report.get("trainer") or {}
    lengths = lengths_of(report)
    spread = {
        **{name: stats[name] for name in ("min", "mean", "median")},
        **{f"p{mark}": stats["percentiles"][f"{mark}th"] for mark in (90, 95, 99)},
        "max": stats["max"],
        "recommended": report["recommended_max_length"],
    }
    return {
        "totals": {
            "samples": report["total_samples"],
            "failed": report["records"]["failed"],
            "tokens": tokens,
            "trainable": trainable,
        },
        "trainer": {key: trainer.get(key) for key in _KEPT},
        "lengths": spread if report["total_samples"] else dict.fromkeys(spread),
        "text": _text(report),
        # From the histograms, since two reports seldom judge the same limits.
        "samples_over": {str(limit): lengths.above(limit) for limit in limits},
        "breakdown": report["breakdown"],
        "findings": {finding["code"]: finding["count"] for finding in report["findings"]},
    }


def _text(part: ReportData | PartFigures) -> dict[str, Any]:
    """How well the tokenizer suits the text of a report or a group. An older report does not say."""
    unknown, tokens = part.get("unknown_tokens"), part["total_tokens"]["sum"]
    return {
        "characters_per_token": part.get("characters_per_token"),
        "unknown_share": unknown / tokens if tokens and unknown is not None else None,
    }


def _group_columns(report: ReportData) -> dict[str, dict[str, Any]]:
    figures = {
        group["name"]: {
            "samples": group["records"]["counted"],
            "tokens": group["total_tokens"]["sum"],
            "trainable": group["trainable"],
            "mean": group["total_tokens"]["mean"] if group["records"]["counted"] else None,
            **_text(group),
        }
        for group in report["groups"]
    }
    return {f"group_{key}": {name: own[key] for name, own in figures.items()} for key in _BY_GROUP}


def _differences(reports: list[ReportData]) -> list[dict[str, Any]]:
    abouts = [report["provenance"] for report in reports]
    # A tokenizer counts by its hash, wherever it lies and whatever it is called.
    identities = [report["provenance"]["tokenizer_hash"] or report["model_name"] for report in reports]
    tokenizers = [
        report["model_name"] + (f" ({digest[:8]})" if (digest := about["tokenizer_hash"]) else "")
        for report, about in zip(reports, abouts, strict=True)
    ]
    # Another release of a library may count differently. One that only some reports used says nothing new.
    libraries = [name for name in abouts[0]["versions"] if all(name in one["versions"] for one in abouts)]
    conditions = [
        {
            "method": report["method"],
            "chat_template": about["template_hash"],
            "trainable_source": report["trainable_tokens"]["source"],
            **{name: value for name, value in recorded_settings({**about}).items() if name != "method"},
            "trainer": trainer,
            **{f"{name}_version": about["versions"][name] for name in libraries if name != "python"},
        }
        for report, about, trainer in zip(reports, abouts, _trainers(reports), strict=True)
    ]
    differences = [{"setting": "tokenizer", "values": tokenizers}] if len({*identities}) > 1 else []
    return differences + list(_differing(conditions))


def _trainers(reports: list[ReportData]) -> list[str | None]:
    """Each in words. Where those hide a difference, the hash of its options follows."""
    words = [*map(_trainer_in_words, reports)]
    recorded = [recorded_settings({**report["provenance"]})["trainer"] for report in reports]
    if len({*zip(words, recorded, strict=True)}) == len({*words}):
        return words
    return [
        text and f"{text}, options {own.split()[-1][:8]}" for text, own in zip(words, recorded, strict=True)
    ]


def _trainer_in_words(report: ReportData) -> str | None:
    if not (trainer := report.get("trainer")):
        return None
    limit = f"a limit of {most:,}" if (most := trainers_limit(report)) else "no limit"
    return f"{trainer['name']} {trainer['stage']} with {limit}"


def _differing(mappings: list[dict[str, Any]], prefix: str = "") -> Iterator[dict[str, Any]]:
    for key in dict.fromkeys(key for mapping in mappings for key in mapping):
        values: list[Any] = [mapping.get(key) for mapping in mappings]
        if all(value == values[0] for value in values):
            continue
        # Two families of processor have too little in common to list.
        if prefix + key == "processor" and len({*(names := [one and one["name"] for one in values])}) > 1:
            values = names
        if all(isinstance(value, dict) for value in values):
            yield from _differing(values, f"{prefix}{key}.")
        else:
            yield {"setting": prefix + key, "values": values}
