"""An earlier report that today's data should stay close to."""

from collections.abc import Iterator
from fractions import Fraction

from tokstat.errors import TokstatError
from tokstat.gates.figures import JsonObject, as_report, figure, percentage, percentile, percentile_rank
from tokstat.gates.records import split_names
from tokstat.gates.verdict import Result
from tokstat.run.provenance import recorded_settings
from tokstat.settings import Settings
from tokstat.settings.commands import CheckSettings
from tokstat.settings.option import Affects
from tokstat.stats.histogram import PERCENTILES
from tokstat.text import excerpt, plural, public_name, suggest, with_public_urls

DEFAULT_DRIFT = "10%"
DEFAULT_FIGURES = ("samples", "tokens", "mean", "median", "p95")
_STATISTICS = {"tokens": "sum", "mean": "mean", "median": "median"}
_NAMED = ("samples", "trainable", *_STATISTICS)


def _figure(report: JsonObject, name: str) -> Fraction:
    if name == "samples":
        return Fraction(report["total_samples"])
    if name == "trainable":
        return Fraction(report["trainable_tokens"]["sum"])
    if name in _STATISTICS:
        return Fraction(report["total_tokens"][_STATISTICS[name]])
    return Fraction(percentile(report, percentile_rank(name) or 0))


def _conditions(kind: str, model: str, provenance: JsonObject, per_group: bool) -> JsonObject:
    """All that would move the figures of unchanged data. A tokenizer counts by its hash, wherever it lies."""
    settings = with_public_urls(recorded_settings({**provenance}))
    names = [one.name for one in Settings.affecting(Affects.COUNTS)] + ["group_by"] * per_group
    return {
        "tokenizer": f"{kind} {provenance['tokenizer_hash'] or public_name(model)}",
        "chat template": provenance["template_hash"],
        **{name.replace("_", "-"): settings[name] for name in names},
    }


class Baseline:
    def __init__(self, name: str, report: JsonObject, settings: CheckSettings) -> None:
        """`report` fits the schema."""
        limit = percentage(DEFAULT_DRIFT if settings.max_drift is None else settings.max_drift)
        if limit is None:
            raise TokstatError(f"--max-drift takes a percentage such as 5%, not {settings.max_drift!r}.")
        self._name, self._report, self._limit, self._per_group = name, report, limit, settings.per_group
        self._figures = [*dict.fromkeys(split_names(settings.drift_on) or DEFAULT_FIGURES)]
        for one in self._figures:
            self._require_known(one)
        if not report["complete"]:
            raise self._refusal("is incomplete: part of its input was unread")
        if report["provenance"]["shard"]:
            raise self._refusal("is the report of one shard")
        if not report["total_samples"]:
            raise self._refusal("holds no sample")
        self._groups = {part["name"]: as_report(part) for part in report["groups"]}

    def _require_known(self, name: str) -> None:
        if name in _NAMED:
            return
        if name[0] != "p" or (rank := percentile_rank(name)) is None:
            raise TokstatError(
                "--drift-on takes samples, tokens, trainable, mean, median or a percentile such as p99, "
                f"not {name!r}.{suggest(name, _NAMED)}"
            )
        if self._per_group and rank not in PERCENTILES:
            known = ", ".join(f"p{one}" for one in PERCENTILES)
            raise TokstatError(
                f"a report has no {name} for its groups. With --per-group, choose from {known}."
            )

    def _refusal(self, cause: str, more: str = "") -> TokstatError:
        return TokstatError(
            f"the baseline {self._name} {cause}. "
            "Make it again with `tokstat analyze DATA --output FILE.json` and the settings of this check."
            f"{more}"
        )

    def require_comparable(self, kind: str, model: str, provenance: JsonObject) -> None:
        """Refuse a run whose figures would differ for another reason than the data."""
        report, old_model = self._report, self._report["model_name"]
        then = _conditions(report["tokenizer_type"], old_model, report["provenance"], self._per_group)
        now = _conditions(kind, model, provenance, self._per_group)
        lines = []
        for key in (key for key in now if then[key] != now[key]):
            old, new = (excerpt(str("none" if side[key] is None else side[key])) for side in (then, now))
            if key == "tokenizer" and old_model != model:
                old, new = old_model, model
            lines.append(f"\n  {key}: {old} in the baseline, {new} now")
        if lines:
            raise self._refusal("was counted in another way, so drift would mean nothing", "".join(lines))

    def judge(self, report: JsonObject, group: str | None = None) -> Iterator[Result]:
        """The drift of each figure of the whole, or of a group unless that is new."""
        earlier, limit = self._report if group is None else self._groups.get(group), float(self._limit)
        if earlier is None:
            return
        for name in self._figures:
            then, now = _figure(earlier, name), _figure(report, name)
            # No percentage describes a rise from nothing.
            change = 100 * (now - then) / then if then else None if now else Fraction()
            shown = "from nothing"
            if change is not None:
                shown = f"{'+' * (change > 0)}{'-' * (change < 0)}{figure(abs(float(change)), limit)}%"
            yield Result(
                f"drift {name}",
                change is not None and round(abs(change), 9) <= self._limit,
                limit,
                None if change is None else float(change),
                f"{figure(float(then))} to {figure(float(now))} ({shown}), {limit:g}% allowed",
            )

    def changed_groups(self, report: JsonObject) -> dict[str, Result]:
        """A failure for each group that has vanished or is new, if both reports are grouped alike."""
        if report["provenance"]["settings"]["group_by"] != self._report["provenance"]["settings"]["group_by"]:
            return {}
        then, now = (
            {one["name"]: one["records"]["read"] for one in side["groups"]} for side in (self._report, report)
        )
        changes = {
            **{
                name: (-100.0, f"vanished; it had {plural(n, 'record')}")
                for name, n in then.items()
                if name not in now
            },
            **{
                name: (None, f"is new, with {plural(n, 'record')}")
                for name, n in now.items()
                if name not in then
            },
        }
        return {name: Result("drift", False, float(self._limit), *change) for name, change in changes.items()}
