"""What a report leads with: what the limit or the trainer loses, and the main cause."""

import json
from collections.abc import Iterator

from tokstat.findings import KINDS
from tokstat.report.audit import verdict
from tokstat.report.blocks import Block, Conclusion, Paragraph, paragraphs, pasted
from tokstat.report.commands import line
from tokstat.report.findings import finding_command
from tokstat.report.lengths import LABEL_NAMES
from tokstat.report.losses import (
    ideal_limit,
    losses,
    needed_lengths,
    recommended_limit,
    reserved_tokens,
    split_at,
    trainers_limit,
)
from tokstat.report.schema import FindingEntry, ReportData, TrainerFigures
from tokstat.report.spelling import MEDIA_MEASURES, listed, number, percent
from tokstat.report.subject import has_labels, only_prompts
from tokstat.text import excerpt, plural

_UNLIKE_SERVING = ("format_differs", "prompt_not_prefix", "foreign_markers", "ends_in_cue")
"""These fail no check, but a report leads with one that every record has."""


def chosen_limit(report: ReportData) -> int:
    """The trainer's, or else the smallest that was asked about, or else the recommended one."""
    asked = report["provenance"]["settings"]["max_length"]
    return trainers_limit(report) or min(asked, default=0) or recommended_limit(report)


def answer(report: ReportData) -> Conclusion:
    """For a report that has samples, or records that a trainer's limit stops."""
    limit, trainer = chosen_limit(report), report.get("trainer")
    if trainer and "audit" in report:
        return verdict(report, trainer, report["audit"])
    over = needed_lengths(report).above(limit)
    headline, *details = _trainer_loss(report, trainer) if trainer else _limit_loss(report, limit)
    loses = trainer["cut"] + trainer["dropped"] + trainer.get("stopped", 0) if trainer else over
    if loses and over and (not trainer or trainer["max_length"]):
        details += [*_cause(report, limit, over), *_main_part(report, limit, over)]
    if fault := next((one for one in report["findings"] if _ruins_every_record(report, one)), None):
        title, seen = KINDS[fault["code"]].title, fault["examples"][0]["message"]
        first = f"In the first, {seen}. {fault['advice']}".replace("`", "")
        blocks: list[Block] = [
            Paragraph(first),
            *finding_command(report, fault),
            Paragraph(" ".join([headline, *details])),
        ]
        return Conclusion(f"{title}, in every record ({fault['code']}).", "warning", blocks)
    tone = "warning" if loses else "good"
    return Conclusion(headline, tone, paragraphs(" ".join(details)), follows_limit=True)


def _ruins_every_record(report: ReportData, finding: FindingEntry) -> bool:
    """Its cure then lies in the set-up, and no filter can help."""
    if not (kind := KINDS.get(code := finding["code"])) or finding["count"] < report["total_samples"]:
        return False
    action = finding["remedy"]["action"] if "remedy" in finding else kind.action
    return (kind.blocking or code in _UNLIKE_SERVING) and action in ("configure", "repair")


def _limit_loss(report: ReportData, limit: int) -> list[str]:
    lost, whole, samples = losses(report, limit), losses(report, 0), report["total_samples"]
    noun = "prompt" if only_prompts(report) else "sample"
    if limit in report["provenance"]["settings"]["max_length"]:
        name = f"A max length of {limit:,}"
    elif limit < ideal_limit(report):
        name = f"The model's context of {limit:,}"
    else:
        name = f"The recommended max length of {limit:,}"
    if not (over := lost["samples_over"]):
        return [f"{name} keeps every {noun} whole."]
    headline = f"{name} cuts {over:,} of {plural(samples, noun)} ({percent(over, samples)})"
    is_trained = has_labels(report) and whole.get("trainable_lost")
    key, unit = ("trainable_lost", "trainable token") if is_trained else ("tokens_lost", "token")
    if key in whole:
        headline += f" and loses {plural(lost[key], unit)} ({percent(lost[key], whole[key])})"
    never = losses(report, 1 << 47).get("samples_untrainable")
    harms = {
        "left with nothing to train": 0 if never is None else lost["samples_untrainable"] - never,
        "cut inside media": lost.get("samples_cut_in_media"),
        "left with identical sides": lost.get("pairs_identical"),
    }
    parts = [f"{count:,} {'is' if count == 1 else 'are'} {harm}" for harm, count in harms.items() if count]
    return [f"{headline}.", *([f"Of those, {listed(parts)}."] if parts else [])]


def _trainer_loss(report: ReportData, trainer: TrainerFigures) -> list[str]:
    limit, records = trainers_limit(report), trainer["records"]
    opening = (
        f"At its limit of {limit:,}, {trainer['name']}" if limit else f"With no limit, {trainer['name']}"
    )
    acts = [
        f"{verb} {count:,}"
        for verb, count in (("drops", trainer["dropped"]), ("cuts", trainer["cut"]))
        if count
    ]
    packing = trainer["lost_in_packing"]
    more = [f"Packing throws {plural(packing, 'token')} away."] * bool(packing)
    if stopped := trainer.get("stopped", 0):
        others = [f"Of the others, it {listed(acts)}."] * bool(acts)
        share = f"{stopped:,} of {plural(records, 'record')} ({percent(stopped, records)})"
        return [f"{opening} would stop: {share} are too long for it.", *others, *more]
    if not acts and limit and (over := needed_lengths(report).above(limit)):
        return [
            f"{opening} cuts and drops nothing, though {over:,} of {plural(records, 'record')} exceed it.",
            *more,
        ]
    if not acts:
        which = "record that it can read" if report["records"]["failed"] else "record"
        return [f"{opening} keeps every {which} whole.", *more]
    headline = f"{opening} {listed(acts)} of {plural(records, 'record')}"
    headline += f" ({percent(trainer['cut'] + trainer['dropped'], records)})"
    whole = losses(report, 0)
    key, unit, kept = "trainable_lost", "trainable token", trainer["kept_trainable"]
    if not whole.get(key):
        key, unit, kept = "tokens_lost", "token", trainer["kept"]
    lost = whole.get(key, 0) - kept
    if lost > 0:
        headline += f", and loses {plural(lost, unit)} ({percent(lost, whole[key])})"
    return [f"{headline}.", *more]


def _cause(report: ReportData, limit: int, over: int) -> list[str]:
    """The label by which the samples over the limit exceed the others most, and the tool that does."""
    if not (bands := split_at(report, limit - reserved_tokens(report))):
        return []
    short, long = bands
    label = max(long.tokens, key=lambda label: long.mean(label) - short.mean(label), default="text")
    if label == "text":  # That a long document has much text explains nothing.
        return []
    own, others = (f"{band.mean(label):,.0f}" for band in (long, short))
    if not short.samples:
        share = percent(long.tokens[label], sum(long.tokens.values()))
        sentence = f"{share} of the tokens, {own} in a sample"
    elif long.samples == over == 1:
        sentence = f"{own} tokens in the longest sample, against an average of {others} in the rest"
    else:
        # The bands part near the limit, so they may not hold just the samples that it cuts.
        which = f"the {over:,} longest samples" if long.samples == over else "the longest samples"
        sentence = f"on average {own} tokens in {which}, against {others} in the rest"
    sentences = [f"The main cause is {LABEL_NAMES.get(label, label)}: {sentence}."]
    if label == "tool" and long.results:
        name, tokens = max(long.results.items(), key=lambda item: item[1])
        if 5 * tokens >= long.tokens["tool"]:
            sentences.append(
                f"{excerpt(name)} returns {percent(tokens, long.tokens['tool'])} of their results."
            )
    return sentences


def _main_part(report: ReportData, limit: int, over: int) -> list[str]:
    """The group or file that has most of the long samples, if that is more than its size explains."""
    for kind, parts in (("the group ", report["groups"]), ("", report["files"])):
        for part in parts:
            own = next(
                (row["samples_over"] for row in part.get("limits", ()) if row["max_length"] == limit), 0
            )
            if own / over > max(0.5, 1.25 * part["records"]["counted"] / report["total_samples"]):
                return [
                    f"{percent(own, over)} of the long samples are in {kind}{excerpt(part['name'], 100)}."
                ]
    return []


def recommendation(report: ReportData) -> list[str]:
    """The recommended limit, and why it is that."""
    ideal, limit, lengths = ideal_limit(report), recommended_limit(report), needed_lengths(report)
    kept = percent(lengths.count - lengths.above(limit), lengths.count)
    if limit < ideal:
        lost, whole = losses(report, limit).get("tokens_lost"), losses(report, 0).get("tokens_lost")
        cost = f" and loses {percent(lost, whole)} of the tokens" if lost and whole else ""
        return [
            f"The model's context of {limit:,} is the highest useful max length. It keeps {kept} of samples "
            f"whole{cost}; keeping 99% would take {ideal:,}."
        ]
    power = 1 << (limit - 1).bit_length()
    fits = limit < power <= (report["context_length"] or power)
    sentences = [
        f"{limit:,} is the smallest max length that keeps 99% of samples whole"
        + f" (next power of two: {power:,})" * fits
        + "."
    ]
    p99 = lengths.percentile(99)
    if (p99 <= limit - 1 or p99 > 1.01 * limit) and lengths.values[-1]:
        cut = f"{lengths.above(int(p99)):,} of {lengths.count:,}, which is over 1%"
        why = f"as a limit it would cut {cut}" if p99 < limit else "it is higher than need be"
        sentences.append(f"p99 ({number(p99)}) is interpolated between two samples, and {why}.")
    return sentences


def media_advice(report: ReportData) -> Iterator[Block]:
    for row in report["limits"]:
        for entry in row.get("media_limits", ()):
            name, limit = MEDIA_MEASURES[entry["measure"]], row["max_length"]
            if entry["value"] is None:
                over = plural(entry["samples_over"], "sample")
                yield Paragraph(f"Even the lowest {name} leaves {over} over {limit:,}.")
            else:
                flags = line(word for text in entry["processor_args"] for word in ("--processor-arg", text))
                own = [
                    f"{key}: {json.dumps(value)}" for key, value in entry.get("trainer_options", {}).items()
                ]
                purpose = f"The highest {name} that keeps 99% of samples whole at {limit:,}"
                yield from pasted(purpose, own or [flags])
