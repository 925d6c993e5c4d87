"""Reports side by side, each against the first, as plain JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokstat.report.losses import comparable_totals, lengths_of, trainers_limit
from tokstat.report.names import distinct, short_names
from tokstat.report.schema import PartFigures, ReportData, TrainerFigures
from tokstat.report.spelling import epochs, first_few, listed
from tokstat.report.subject import common_folder, data_name, exactness, gaps
from tokstat.run.provenance import recorded_settings
from tokstat.text import plural

_BY_PART = ("samples", "tokens", "trainable", "mean", "characters_per_token", "unknown_share")
_KEPT = ("dropped", "cut", "kept", "kept_trainable", "packs", "steps")
Parts = dict[str, PartFigures]
"""A report's files or its groups, by name."""


def compare(named: Sequence[tuple[str, ReportData]], common: Sequence[ReportData] = ()) -> dict[str, Any]:
    """docs/compare.md describes the result. `common` has the same runs on the records that all count."""
    reports = [report for _, report in named]
    parts = _parts(common or reports)
    return {
        "reports": [
            {
                "name": name,
                "data": data_name(report),
                "model_name": report["model_name"],
                "exact": report["exact"],
                "complete": report["complete"],
                "warnings": [*_warnings(report), *_parts_changed(parts, at)],
            }
            for at, (name, report) in enumerate(named)
        ],
        "basis": "common" if common else "unlike" if _fail_differently(reports) else "all",
        "differences": _differences(reports),
        "figures": _figures(common or reports, reports, parts),
    }


def _fail_differently(reports: Sequence[ReportData]) -> bool:
    """Whether two of them read the same records, and did not count the same ones."""
    counted: dict[str, object] = {}
    for report in reports:
        read = repr([report["provenance"]["inputs"], report["records"]["read"]])
        errors = (one for one in report["findings"] if one["severity"] == "error")
        places = {
            (one["file"], one["line"], one.get("index")) for error in errors for one in error["examples"]
        }
        own = report["records"]["failed"], places
        if counted.setdefault(read, own) != own:
            return True
    return False


def _parts(reports: Sequence[ReportData]) -> dict[str, list[Parts]]:
    """Each report's files and groups, where they can be matched by name."""
    found = {}
    names = [[file["name"] for file in report["files"]] for report in reports]
    # The same files may lie in another folder, as in before/ and after/.
    moved = not any({*names[0]} & {*own} for own in names[1:])
    folders = [common_folder(own if moved else [name for one in names for name in one]) for own in names]
    files = [
        dict(zip(distinct([name.removeprefix(folder) for name in own]), report["files"], strict=True))
        for report, own, folder in zip(reports, names, folders, strict=True)
    ]
    if max(map(len, files)) > 1 and any(files[0].keys() & own.keys() for own in files[1:]):
        found["file"] = [Parts(own) for own in files]
    if len({report["provenance"]["settings"]["group_by"] for report in reports}) == 1:
        found["group"] = [{group["name"]: group for group in report["groups"]} for report in reports]
    return found


def _warnings(report: ReportData) -> Iterator[str]:
    if failed := report["records"]["failed"]:
        codes = ", ".join(one["code"] for one in report["findings"] if one["severity"] == "error")
        yield f"could not count {failed:,} of {plural(report['records']['read'], 'record')} ({codes})"
    if not report["exact"]:
        yield exactness(report)
    yield from gaps(report)


def _parts_changed(parts: dict[str, list[Parts]], at: int) -> Iterator[str]:
    for noun, every in parts.items():
        short = short_names([name for own in every for name in own], 40)
        for change, these, those in (("vanished", every[0], every[at]), ("new", every[at], every[0])):
            if names := [short[name] for name in these if name not in those]:
                yield f"{change} {noun}{'s' * (len(names) > 1)}: {first_few(names, 10)}"


def _figures(
    reports: Sequence[ReportData], whole: Sequence[ReportData], parts: dict[str, list[Parts]]
) -> list[dict[str, Any]]:
    """Failures and findings are those of the `whole` runs, of which `reports` may leave records out."""
    asked = {limit for report in reports for limit in report["provenance"]["settings"]["max_length"]}
    needed = max(report["recommended_max_length"] or 1 for report in reports)
    power = 1 << (needed - 1).bit_length()
    limits = sorted({*asked, power, power // 2, power // 4} - {0})
    columns = [
        _column(report, whole[at], limits, *totals) | _part_columns(parts, at)
        for at, (report, totals) in enumerate(zip(reports, comparable_totals(reports), strict=True))
    ]
    figures = []
    for section in columns[0]:
        if section.endswith("_unknown_share") and not any(any(one[section].values()) for one in columns):
            continue
        # A file or a group that a report lacks has no samples there, and so no averages.
        absent = None if section.endswith(_BY_PART[3:]) else 0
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


def _column(
    report: ReportData, whole: ReportData, limits: list[int], tokens: int, trainable: int
) -> dict[str, dict[str, Any]]:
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
            "failed": whole["records"]["failed"],
            "tokens": tokens,
            "trainable": trainable,
        },
        "trainer": {"limit": trainers_limit(report)} | {key: trainer.get(key) for key in _KEPT},
        "lengths": spread if report["total_samples"] else dict.fromkeys(spread),
        "text": _text(report),
        # From the histograms, since two reports seldom judge the same limits.
        "samples_over": {str(limit): lengths.above(limit) for limit in limits},
        "breakdown": report["breakdown"],
        "findings": {finding["code"]: finding["count"] for finding in whole["findings"]},
    }


def _text(part: ReportData | PartFigures) -> dict[str, Any]:
    """How well the tokenizer suits the text of a report or a group. An older report does not say."""
    unknown, tokens = part.get("unknown_tokens"), part["total_tokens"]["sum"]
    return {
        "characters_per_token": part.get("characters_per_token"),
        "unknown_share": unknown / tokens if tokens and unknown is not None else None,
    }


def _part_columns(parts: dict[str, list[Parts]], at: int) -> dict[str, dict[str, Any]]:
    columns: dict[str, dict[str, Any]] = {}
    for noun, every in parts.items():
        figures = {
            name: {
                "samples": part["records"]["counted"],
                "tokens": part["total_tokens"]["sum"],
                "trainable": part["trainable"],
                "mean": part["total_tokens"]["mean"] if part["records"]["counted"] else None,
                **_text(part),
            }
            for name, part in every[at].items()
        }
        columns |= {f"{noun}_{key}": {name: own[key] for name, own in figures.items()} for key in _BY_PART}
    return columns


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
    options = _trainer_options(reports)
    conditions = [
        {
            "method": report["method"],
            "chat_template": about["template_hash"],
            "trainable_source": report["trainable_tokens"]["source"],
            **{name: value for name, value in recorded_settings({**about}).items() if name != "method"},
            "trainer": trainer,
            **{f"trainer.{name}": value for name, value in own.items()},
            **{f"{name}_version": about["versions"][name] for name in libraries if name != "python"},
        }
        for report, about, trainer, own in zip(
            reports, abouts, _trainers(reports, options), options, strict=True
        )
    ]
    if len({one["date"] for one in conditions} - {None}) < 2:  # It is recorded only if a template writes it.
        conditions = [one | {"date": None} for one in conditions]
    differences = [{"setting": "tokenizer", "values": tokenizers}] if len({*identities}) > 1 else []
    return differences + list(_differing(conditions))


def _trainer_options(reports: list[ReportData]) -> list[dict[str, Any]]:
    """Empty unless all are for one trainer and record its options, which older reports do not."""
    names = {own and own["name"] for own in (report.get("trainer") for report in reports)}
    is_known = len(names) == 1 and all("trainer_options" in report["provenance"] for report in reports)
    options = (report["provenance"]["trainer_options"] if is_known else {} for report in reports)
    return [{name: value for name, value in own.items() if value is not None} for own in options]


def _trainers(reports: list[ReportData], options: list[dict[str, Any]]) -> list[str | None]:
    """Each in words. Where those and the known options hide a difference, the hash of all follows."""
    facts = [_trainer_facts(one, own) if (own := one.get("trainer")) else [] for one in reports]
    shared = set.intersection(*({*own[2:]} for own in facts if own)) if any(facts) else set()
    words = [
        f"{own[0]} with {listed([fact for fact in own[1:] if fact not in shared])}" if own else None
        for own in facts
    ]
    recorded = [recorded_settings({**report["provenance"]})["trainer"] for report in reports]
    shown = [*zip(words, map(repr, options), strict=True)]
    if len({*zip(shown, recorded, strict=True)}) == len({*shown}):
        return words
    return [
        text and f"{text}, and other options ({own.split()[-1][:8]})"
        for text, own in zip(words, recorded, strict=True)
    ]


def _trainer_facts(report: ReportData, trainer: TrainerFigures) -> list[str]:
    """Its name and its limit, and then what is worth saying only where it differs."""
    limit, batch = trainers_limit(report), trainer["batch_size"]
    return [
        f"{trainer['name']} {trainer['stage']}",
        f"a limit of {limit:,}" if limit else "no limit",
        "packing" if trainer["pack_capacity"] else "no packing",
        f"batches of {batch:,}" if batch else "batches of unknown size",
        plural(trainer["max_steps"], "step") if trainer["max_steps"] else epochs(trainer["epochs"]),
    ]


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
