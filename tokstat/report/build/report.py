"""From a run's summary to the report's JSON."""

from collections.abc import Collection
from typing import Any, cast

from tokstat.conversation import MODALITIES
from tokstat.findings import KINDS, Remedy, remedy_for
from tokstat.notices import CONVERSATION, relevant
from tokstat.report.build.lengths import breakdown_by_length, curves_to_store
from tokstat.report.build.media_limits import judge_media_limits
from tokstat.report.build.plan import Fault, make_plan
from tokstat.report.build.trainer import TrainerReport
from tokstat.report.build.training import Training
from tokstat.report.schema import (
    BUCKETS,
    SCHEMA_VERSION,
    BudgetRow,
    FindingEntry,
    LimitRow,
    LongestSample,
    MaskSource,
    PartFigures,
    PreferenceFigures,
    ReasoningFigures,
    RecordCounts,
    ReportData,
    Statistics,
    ToolFigures,
    Total,
)
from tokstat.run.analysis import Analysis
from tokstat.segments import LABELS
from tokstat.sources import is_array
from tokstat.stats.histogram import Histogram
from tokstat.stats.limits import judge_budget, judge_limit, keeps_whole, powers_of_two, with_cues
from tokstat.stats.open_ends import settle_open_ends
from tokstat.stats.summary import Example, LongestRecord, SubsetSummary, Summary
from tokstat.text import with_index, with_public_urls


def build(analysis: Analysis) -> ReportData:
    summary, about = analysis.summary, with_public_urls(analysis.about)
    provenance = about["provenance"]
    settings, names = provenance["settings"], [source["name"] for source in provenance["inputs"]]
    lengths, sums = summary.histograms["length"], summary.sums
    counted, shapes, sources = lengths.count, summary.named("shape"), summary.named("source")
    # Tokens that the data brings need no tokenizer to be exact.
    estimated = sums["estimated"] if about["exact_tokenizer"] else counted - shapes.get("input_ids", 0)

    def amount(tokens: int) -> Total:
        return {"mean": tokens / counted if counted else 0.0, "sum": tokens}

    facts, training = about["trainer"], Training(about["trainer"], settings)
    trainer = facts and TrainerReport(summary, facts, training)
    if trainer and not provenance["shard"]:
        trainer.check_size()
    if trainer and trainer.found_estimates:
        estimated = counted
    reserved, with_cue = facts["reserved_tokens"] if facts else 0, with_cues(summary, "length")
    needed = Histogram(with_cue.values + reserved, with_cue.weights)
    recommended, context = keeps_whole(needed, 99), about["context_length"]
    only_documents = bool(shapes) and shapes.keys() <= {"text", "input_ids", "embedding"}
    present = [*summary.named("items"), *[CONVERSATION] * (not only_documents)]
    limits = {*powers_of_two(needed), *settings["max_length"]}
    if trainer:
        own = trainer.own_limit
        rows = [trainer.limit_row(one) for one in sorted(limits | {own} if own else limits)]
        cost = trainer.cost(own)
    else:
        rows = [_plain_limit(summary, one, training, settings["batch_size"]) for one in sorted(limits)]
        cost = training.cost(summary.histograms["sequence"].sum, counted, counted)
    media_options = facts.get("media_options", {}) if facts else {}
    for row in rows:
        if lowered := judge_media_limits(summary, row["max_length"] - reserved, media_options):
            row["media_limits"] = lowered
    least_certain: tuple[MaskSource, ...] = ("inferred", "template", "data")
    mask = (
        "trainer" if trainer else next((name for name in least_certain if name in sources), least_certain[0])
    )
    row_limits = {limit: limit - reserved for limit in settings["max_length"]}
    positions, counts = lengths.to_lists()
    settled = settle_open_ends(summary)
    faults = _faults(settled, facts["remedies"] if facts else {})
    report: ReportData = {
        "total_samples": counted,
        "tokenizer_type": about["tokenizer_type"],
        "model_name": about["model_name"],
        "total_tokens": _statistics(lengths),
        "content_tokens": amount(lengths.sum - sums["label:template"]),
        "role_tokens": amount(sums["label:template"]),
        "distribution": _distribution(lengths),
        "schema_version": SCHEMA_VERSION,
        "method": "raw" if only_documents else settings["method"],
        "exact": not estimated,
        "complete": not sums["finding:damaged_file"],
        "records": _records(counted, sums["failed"]),
        "estimated_samples": estimated,
        "formats": shapes,
        "breakdown": {label: sums[f"label:{label}"] for label in LABELS},
        "trainable_tokens": {**amount(sums["trainable"]), "source": mask},
        "longest": [_longest(summary, names, one) for one in summary.longest],
        "context_length": context,
        "recommended_max_length": min(recommended, context) if recommended and context else recommended,
        "limits": rows,
        "training": cost,
        "trainer": trainer.figures() if trainer else None,
        "preference": _preference(summary),
        "prompt_tokens": _if_any(summary.histograms["prompt"]),
        "completion_tokens": _if_any(summary.histograms["completion"]),
        "tools": _tools(summary),
        "unknown_tokens": sums["unknown_tokens"],
        "characters_per_token": _characters_per_token(summary.files.values()),
        "reasoning": _reasoning(summary, settings["thinking_budget"]),
        "media": {
            kind: {"items": sums[f"items:{kind}"], "tokens": sums[f"label:{kind}"]}
            for kind in MODALITIES
            if sums[f"items:{kind}"]
        },
        "files": [
            {**_part(name, part, row_limits), "container": container}
            for (name, container), part in _by_file(summary, names).items()
        ],
        "groups": _groups(summary, row_limits),
        "findings": _findings(settled, names, faults),
        "notices": relevant(about["notices"], present)
        + (trainer.notices() if trainer and not provenance["shard"] else []),
        "histogram": {"lengths": positions, "counts": counts},
        "loss_curves": curves_to_store(summary),
        "breakdown_by_length": breakdown_by_length(summary),
        "provenance": provenance,
    }
    report["plan"] = make_plan(report, faults, summary, facts)
    if provenance["shard"]:
        report["state"] = {"summary": summary.to_json(), "exact_tokenizer": about["exact_tokenizer"]}
        report["state"] |= {"trainer": facts} if facts else {}
    else:  # Of a shard this would say little: another may have the field.
        report["notices"] += [
            f"No record has {path!r}, so --field {name} added nothing."
            for name, path in settings["fields"].items()
            if not (sums[f"field:{name}"] or trainer)
        ]
    return report


def _index(summary: Summary, place: Example | LongestRecord) -> int | None:
    return place.position if place.line == 1 and is_array(summary.containers[place.file]) else None


def _longest(summary: Summary, names: list[str], sample: LongestRecord) -> LongestSample:
    place = {"file": names[sample.file], "line": sample.line, "index": _index(summary, sample)}
    return cast(LongestSample, {**place, "total": -sample.negative_length, **(sample.makeup or {})})


def _statistics(lengths: Histogram) -> Statistics:
    return cast(Statistics, lengths.describe())


def _records(counted: int, failed: int) -> RecordCounts:
    return {"read": counted + failed, "counted": counted, "failed": failed}


def _distribution(lengths: Histogram) -> dict[str, int]:
    from_here = [lengths.above(low - 1) for low in BUCKETS.values()]
    counts = [here - later for here, later in zip(from_here, [*from_here[1:], 0], strict=True)]
    return {name: count for name, count in zip(BUCKETS, counts, strict=True) if count}


def _characters_per_token(parts: Collection[SubsetSummary]) -> float | None:
    tokens = sum(part.text_tokens for part in parts)
    return sum(part.characters for part in parts) / tokens if tokens else None


def _part(name: str, part: SubsetSummary, limits: dict[int, int]) -> PartFigures:
    """`limits` has the most tokens in a row for each max length that was asked about."""
    return {
        "name": name,
        "records": _records(part.lengths.count, part.failed),
        "total_tokens": _statistics(part.lengths),
        "trainable": part.trainable,
        "trainable_share": part.trainable / (part.lengths.sum or 1),
        "limits": [{"max_length": n, "samples_over": part.lengths.above(most)} for n, most in limits.items()],
        "unknown_tokens": part.unknown,
        "characters_per_token": _characters_per_token([part]),
    }


def _by_file(summary: Summary, names: list[str]) -> dict[tuple[str, str], SubsetSummary]:
    """By name and container. A file that a config lists several times is one."""
    parts: dict[tuple[str, str], SubsetSummary] = {}
    for file, container in sorted(summary.containers.items()):
        parts.setdefault((names[file], container), SubsetSummary()).add(summary.files[file])
    return parts


def _groups(summary: Summary, limits: dict[int, int]) -> list[PartFigures]:
    largest_first = sorted(summary.groups.items(), key=lambda item: (-item[1].lengths.sum, item[0]))
    return [_part(name, part, limits) for name, part in largest_first]


def _plain_limit(summary: Summary, limit: int, training: Training, batch_size: int | None) -> LimitRow:
    judged, samples = judge_limit(summary, limit, batch_size), summary.histograms["length"].count
    row = cast(LimitRow, judged)
    if cost := training.cost(judged["tokens_kept"], samples, samples):
        row["training"] = {**cost, "packed_steps": training.schedule.steps(judged["packs"])}
    return row


def _preference(summary: Summary) -> PreferenceFigures | None:
    of = summary.histograms
    gaps = of["pair_gap"]
    if not gaps.count:
        return None
    return {
        "pairs": gaps.count,
        "chosen": _statistics(of["chosen"]),
        "rejected": _statistics(of["rejected"]),
        "chosen_completion": _if_any(of["chosen_completion"]),
        "rejected_completion": _if_any(of["rejected_completion"]),
        "chosen_longer": gaps.above(0),
        "rejected_longer": gaps.count - gaps.above(-1),
        "mean_difference": gaps.sum / gaps.count,
    }


def _if_any(lengths: Histogram) -> Statistics | None:
    return _statistics(lengths) if lengths.count else None


def _tools(summary: Summary) -> list[ToolFigures]:
    """The costliest first."""
    tokens = ("definition_tokens", "call_tokens", "result_tokens")
    figures = {key: summary.named(f"tool_{key}") for key in ("defined", "calls", *tokens)}
    tools: list[dict[str, Any]] = [
        {"name": name, **{key: by_name.get(name, 0) for key, by_name in figures.items()}}
        for name in sorted({name for by_name in figures.values() for name in by_name})
    ]
    return cast(list[ToolFigures], sorted(tools, key=lambda tool: -sum(tool[key] for key in tokens)))


def _reasoning(summary: Summary, budgets: list[int]) -> ReasoningFigures | None:
    of = summary.histograms
    stored, rendered = of["stored_turn"], of["rendered_turn"]
    if not (stored.count or budgets):
        return None
    return {
        "samples": of["stored_sample"].count,
        "stored": {"turns": stored.count, **_statistics(stored)},
        "rendered": {"turns": rendered.count, **_statistics(rendered)},
        "share": rendered.sum / of["length"].sum if rendered.count else 0.0,
        "budgets": [cast(BudgetRow, judge_budget(summary, budget)) for budget in budgets],
    }


def _faults(summary: Summary, own: dict[str, list[Any]]) -> list[Fault]:
    """One for each cause of each finding, the commonest cause first. `own` are the trainer's remedies."""
    faults, sizes = [], summary.named("dataset_records")
    read = max(summary.histograms["length"].count + summary.sums["failed"], 1)
    for code, kind in KINDS.items():
        if not (count := summary.sums[f"finding:{code}"]):
            continue
        usual = Remedy(*own.get(code, kind.remedy))
        causes = {
            key: records for key, records in summary.named("cause").items() if key.startswith(f"{code}:")
        }
        causes[code] = count - sum(causes.values())
        for key in sorted((key for key in causes if causes[key] > 0), key=lambda key: -causes[key]):
            remedy = Remedy(*own[key]) if key in own else remedy_for(key, usual)
            shares = [
                min(summary.sums[f"in_dataset:{at}:{code}"], causes[key]) / n for at, n in sizes.items()
            ]
            share = max([causes[key] / read, *shares])
            faults.append(Fault(code, key.partition(":")[2], causes[key], remedy, share))
    return faults


def _findings(summary: Summary, names: list[str], faults: list[Fault]) -> list[FindingEntry]:
    """Each has the remedy of its commonest cause, with the advice for the others too."""
    entries: list[FindingEntry] = []
    for code, kind in KINDS.items():
        if not (count := summary.sums[f"finding:{code}"]):
            continue
        remedies = [one.remedy for one in faults if one.code == code]
        action, options = remedies[0].action, remedies[0].trainer_options
        examples = [(one, _index(summary, one)) for one in summary.examples[code]]
        flags = next((one.flags for one, _ in examples if one.flags), ())
        entries.append(
            {
                "code": code,
                "severity": kind.severity,
                "count": count,
                "advice": " ".join(dict.fromkeys(one.advice for one in remedies)),
                "remedy": {"action": action, "flags": [*flags], "trainer_options": dict(options)},
                "examples": [
                    {
                        "file": names[one.file],
                        "line": one.line,
                        "index": index,
                        "message": with_index(index, one.message),
                    }
                    for one, index in examples
                ],
            }
        )
    # After the errors come the faults that ruin a run.
    return sorted(entries, key=lambda one: (one["severity"] != "error", not KINDS[one["code"]].blocking))
