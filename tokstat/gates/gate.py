"""The gate of `tokstat check`: it watches one pass, and then judges the report."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from tokstat.errors import TokstatError
from tokstat.findings import KINDS, TRAINER_LOSSES
from tokstat.gates.baseline import Baseline
from tokstat.gates.figures import JsonObject, as_report, figure, percentage, percentile, percentile_bound
from tokstat.gates.records import Bound, RecordRules, caveats, examples, scope
from tokstat.gates.verdict import Result, Verdict
from tokstat.run.analysis import MeasuredShard
from tokstat.run.provenance import provenance
from tokstat.run.runner import Run
from tokstat.settings.commands import CheckSettings
from tokstat.stats.histogram import Histogram
from tokstat.text import excerpt, plural, printable
from tokstat.trainers.base import TrainerFacts

_WITH_ALLOWANCE = ("max-length", "trainer-limit")
"""The rules that `--max-over` relaxes."""


class _Tally:
    """What the rules have to note during the pass, of the whole dataset or of one group."""

    def __init__(self, bounds: list[Bound], percentiles: list[tuple[str, float, int]]) -> None:
        self.bounds = bounds
        self.percentiles = [(rank, Bound(name, limit)) for name, rank, limit in percentiles]

    def all_bounds(self) -> list[Bound]:
        return [*self.bounds, *(bound for _, bound in self.percentiles)]


class Gate:
    """Holds tallies, so it serves one run."""

    def __init__(self, settings: CheckSettings, baseline: Baseline | None) -> None:
        self._settings, self._baseline = settings, baseline
        self._rules = RecordRules(settings, blocking=True)
        self._trainer: TrainerFacts | None = None
        max_over = "0" if settings.max_over is None else str(settings.max_over)
        self._over, self._over_is_share = _allowance(max_over)
        self._percentiles = [
            (f"{side}-percentile {rank:g}", rank, limit)
            for side, given in (("max", settings.max_percentile), ("min", settings.min_percentile))
            for text in ([f"{p}={n}" for p, n in given.items()] if isinstance(given, Mapping) else given)
            for rank, limit in [percentile_bound(f"--{side}-percentile", text)]
        ]
        totals = (
            ("max-total-tokens", "token", settings.max_total_tokens),
            ("min-total-tokens", "token", settings.min_total_tokens),
            ("max-total-samples", "sample", settings.max_total_samples),
            ("min-samples", "sample", settings.min_samples),
        )
        self._totals = [(name, noun, limit) for name, noun, limit in totals if limit is not None]
        self._whole = _Tally(self._rules.bounds(), self._percentiles)
        self._groups = defaultdict[str, _Tally](self._group_tally)
        self._group_lengths = defaultdict[str, Histogram](Histogram)

    def _group_tally(self) -> _Tally:
        # Without --max-over the limit is a rule for each record, which a group adds nothing to.
        bounds = [*self._rules.bounds(), *self._rules.trainer_bounds(self._trainer)]
        return _Tally(
            [one for one in bounds if self._over and one.name in _WITH_ALLOWANCE], self._percentiles
        )

    def start(self, run: Run) -> None:
        """Take on the run's trainer. A run that these rules cannot judge is refused before its pass."""
        self._rules.require_judgeable(run.recipe)
        self._trainer = run.recipe.facts
        self._whole.bounds += self._rules.trainer_bounds(self._trainer)
        whole = ["max-over"] * bool(self._over) + ["baseline"] * bool(self._baseline)
        whole += [name for name, _, _ in [*self._percentiles, *self._totals]]
        whole += ["fail-on duplicate"] * ("duplicate" in self._rules.forbidden)
        if run.settings.part and whole:
            raise TokstatError(
                f"--{whole[0]} judges the whole dataset, and --shard sees a part of it. "
                "Run this check without --shard; --workers and --scheduler share out the work too."
            )
        if self._baseline:
            tokenizer, made = run.recipe.model.tokenizer, provenance(run.settings, run.recipe)
            self._baseline.require_comparable(tokenizer.kind, tokenizer.name, made)

    def observe(self, shard: MeasuredShard[Any]) -> None:
        rows = shard.rows
        for bound in self._whole.all_bounds():
            bound.observe(shard.source, rows)
        for name, members in rows.groups.items() if self._settings.per_group else ():
            totals = rows.total[members]
            self._group_lengths[name].add(Histogram(totals[totals >= 0]))
            for bound in self._groups[name].all_bounds():
                bound.observe(shard.source, rows, members)

    def judge(self, report: JsonObject) -> Verdict:
        results = [
            *self._judge_part(self._whole, report, bool(report["preference"])),
            *self._judge_groups(report),
            *(_judge_finding(code, report) for code in self._rules.codes()),
        ]
        # What ruins a run comes first, since the other failures may follow from it.
        results.sort(key=lambda one: one.passed or not (one.rule in KINDS and KINDS[one.rule].blocking))
        notes = [*report["notices"], *caveats(report, self._rules)]
        choices = self._rules.choices()
        choices |= dict.fromkeys(TRAINER_LOSSES, True)
        others = [one for one in report["findings"] if choices.get(one["code"], False) is None]
        if others:
            listed = ", ".join(f"{one['code']} ({one['count']:,})" for one in others)
            notes.append(f"Findings with no rule: {listed}. See --fail-on and --ignore.")
        if (
            self._baseline
            and not self._settings.per_group
            and (changed := self._baseline.changed_groups(report))
        ):
            listed = excerpt(", ".join(changed), 200)
            notes.append(f"Groups that are new or gone since the baseline: {listed}. See --per-group.")
        return Verdict(report, results, notes, scope(report))

    def _judge_part(
        self, tally: _Tally, figures: JsonObject, has_pairs: bool, group: str | None = None
    ) -> Iterator[Result]:
        yield from (self._judge_bound(bound, figures) for bound in tally.bounds)
        yield from (_judge_percentile(rank, bound, figures) for rank, bound in tally.percentiles)
        yield from (_judge_total(*total, figures, has_pairs) for total in self._totals)
        if self._baseline:
            yield from self._baseline.judge(figures, group)

    def _judge_groups(self, report: JsonObject) -> list[Result]:
        if not self._settings.per_group:
            return []
        results, has_pairs = [], bool(report["preference"])
        for part in report["groups"]:
            name = part["name"]
            figures = as_report(part, self._group_lengths[name])
            judged = self._judge_part(self._groups[name], figures, has_pairs, name)
            results += [(name, result) for result in judged]
        if self._baseline:
            results += self._baseline.changed_groups(report).items()
        return [
            replace(
                result,
                rule=f"{result.rule} per group",
                message=f"{printable(excerpt(name, 100))}: {result.message}",
                group=name,
            )
            for name, result in results
        ]

    def _judge_bound(self, bound: Bound, report: JsonObject) -> Result:
        samples, allowed, wanted, share = report["total_samples"], 0, "none", ""
        if bound.name in _WITH_ALLOWANCE and self._over:
            allowed = int(self._over * samples / 100 if self._over_is_share else self._over)
            wanted = f"{float(self._over):g}% ({allowed:,})" if self._over_is_share else f"{allowed:,}"
        if bound.count:
            share = f" ({figure(100 * bound.count / samples, 100)}%)"
        extreme = bound.extreme or 0
        message = (
            f"{plural(bound.count, 'sample')}{share} {bound.fault}, {wanted} allowed; "
            f"{'longest' if bound.upper else 'shortest'} {extreme:,}"
        )
        return Result(
            bound.name, bound.count <= allowed, bound.limit, extreme, message, bound.offenders, bound.count
        )


def _allowance(text: str) -> tuple[Fraction, bool]:
    amount, is_share = percentage(text), text.strip().endswith("%")
    if amount is None or (amount > 100 if is_share else amount.denominator != 1):
        raise TokstatError(
            f"--max-over takes a count such as 10, or a percentage such as 0.5%, not {text!r}."
        )
    return amount, is_share


def _within(name: str, measured: float, limit: int) -> tuple[bool, str]:
    holds, words = (operator.le, "at most") if name.startswith("max") else (operator.ge, "at least")
    return holds(measured, limit), f"must be {words} {limit:,}"


def _judge_percentile(rank: float, bound: Bound, report: JsonObject) -> Result:
    value = percentile(report, rank)
    passed, wanted = _within(bound.name, value, bound.limit)
    message = f"p{rank:g} is {figure(value, bound.limit)} tokens, {wanted}"
    return Result(bound.name, passed, bound.limit, value, message, bound.offenders, bound.count)


def _judge_total(name: str, noun: str, limit: int, report: JsonObject, has_pairs: bool) -> Result:
    value = report["total_tokens"]["sum"] if noun == "token" else report["total_samples"]
    passed, wanted = _within(name, value, limit)
    sides = " with only the longer side of each pair" if has_pairs and noun == "token" else ""
    return Result(name, passed, limit, value, f"{plural(value, noun)}{sides}, {wanted}")


def _judge_finding(code: str, report: JsonObject) -> Result:
    count, first = examples(report, code)
    message = f"{KINDS[code].title}: {plural(count, 'record')}, none allowed"
    return Result(code, not count, 0, count, message, first, count)
