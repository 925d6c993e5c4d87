"""The rules that judge one record at a time. `check` and `filter` share them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokstat.arrays import Ints
from tokstat.errors import TokstatError
from tokstat.findings import FLAG, KINDS, NEEDS, TRAINER_LOSSES, Need
from tokstat.gates.figures import JsonObject
from tokstat.measure.rows import Rows
from tokstat.settings.commands import RuleSettings
from tokstat.sources import Input
from tokstat.stats.summary import EXAMPLES
from tokstat.text import plural, suggest, with_index
from tokstat.trainers.base import TrainerFacts
from tokstat.trainers.setup import Recipe

Mask = NDArray[np.bool_]
_SEVERITIES = ("error", "warning", "info")
_LACKING: dict[Need, str] = {
    "model": "no model's tokenizer. Pass --model",
    "context": "no known context. Pass a --model whose config gives it, or use --max-length",
    "template": "no chat template. Pass a --model that has one, or --chat-template",
    "trainer": "no trainer. Pass --trainer-config or --trainer, or use --max-length",
    "format": "no trainer's own `template` to hold against a model's, as LLaMA-Factory and ms-swift have",
    "evaluation": "no evaluation set to look for. Pass --against FILE",
}
_UNITS = {
    "total": "",
    "prompt": " of prompt",
    "completion": " of completion",
    "thinking": " of reasoning in a turn",
}


class Offender(NamedTuple):
    file: str
    line: int
    message: str

    @classmethod
    def at(cls, source: Input, rows: Rows, at: int, message: str) -> "Offender":
        line = int(rows.line[at])
        index = rows.index(at) if rows.in_array and line == 1 else None
        return cls(source.name, line, with_index(index, message))


@dataclass
class Bound:
    """A bound on each counted record's length, or that of a part of it, with a tally of those beyond it."""

    name: str
    limit: int
    column: str = "total"
    """Of `Rows`."""
    count: int = 0
    extreme: int | None = None
    """The value that came closest to the bound, or went furthest past it."""
    offenders: list[Offender] = field(default_factory=list)

    def observe(self, source: Input, rows: Rows, members: NDArray[np.int64] | None = None) -> Mask:
        """Which of the records, or of those that are `members`, are beyond the bound."""
        chosen = np.arange(len(rows.total)) if members is None else members
        values = getattr(rows, self.column)[chosen]
        if self.column == "completion":  # Either side of a pair can be too long.
            values = np.maximum(values, np.maximum(rows.chosen, rows.rejected)[chosen])
        counted = rows.total[chosen] >= 0
        if (unjudged := chosen[counted & (values < 0)]).size:
            raise TokstatError(
                f"--{self.name} cannot judge {source.name}:{rows.line[unjudged[0]]}, since documents and "
                "token ids have no prompt or completion. Use --max-length, or judge such records apart."
            )
        beyond: Mask = counted & self._beyond(values, rows.flags[chosen])
        if counted.any():
            value = int(values[counted].max() if self.upper else values[counted].min())
            earlier = value if self.extreme is None else self.extreme
            self.extreme = max(value, earlier) if self.upper else min(value, earlier)
        self.count += int(beyond.sum())
        for at in np.flatnonzero(beyond)[: EXAMPLES - len(self.offenders)].tolist():
            message = self._describe(int(values[at]), int(rows.kept[chosen[at]]))
            self.offenders.append(Offender.at(source, rows, int(chosen[at]), message))
        return beyond

    def _beyond(self, values: Ints, flags: Ints) -> Mask:
        return values > self.limit if self.upper else values < self.limit

    def _describe(self, value: int, kept: int) -> str:
        return f"{self._amount(value)}, {self._side} {self.limit:,}"

    @property
    def upper(self) -> bool:
        return not self.name.startswith("min")

    @property
    def fault(self) -> str:
        """To follow a number of samples."""
        return f"{'with ' * (self.column != 'total')}{self._side} {self._amount(self.limit)}"

    @property
    def _side(self) -> str:
        return "over" if self.upper else "under"

    def _amount(self, tokens: int) -> str:
        return plural(tokens, "token") + _UNITS[self.column]


@dataclass
class TrainerBound(Bound):
    """The records that a trainer drops or cuts, by its own rules. `limit` is 0 if it has none."""

    codes: tuple[str, ...] = ()
    """Those of `TRAINER_LOSSES` that count."""
    spares_masked: bool = False
    """A record that fits and is dropped for its mask is left to the rule for `nothing_trained`."""

    def _beyond(self, values: Ints, flags: Ints) -> Mask:
        masked = (flags & FLAG["nothing_trained"] > 0) & (values <= (self.limit or values))
        lost: Mask = (flags & sum(FLAG[code] for code in self.codes) > 0) & ~(masked & self.spares_masked)
        return lost

    def _describe(self, value: int, kept: int) -> str:
        return f"{self._amount(value)}, {'dropped' if kept < 0 else 'cut'}"

    @property
    def fault(self) -> str:
        verbs = " or ".join(TRAINER_LOSSES[code] for code in self.codes)
        return f"that the trainer {verbs}" + f" at {self._amount(self.limit)}" * bool(self.limit)


class RecordRules:
    def __init__(self, settings: RuleSettings, *, dedupe: bool = False, blocking: bool = False) -> None:
        """With `blocking`, the findings that ruin a run are forbidden unless they are ignored."""
        self._settings, self._blocking = settings, blocking
        self.forbidden = _names("--fail-on", [*settings.fail_on, *["duplicate"] * dedupe])
        """Finding codes and severities."""
        self._ignored = _names("--ignore", settings.ignore)
        if "damaged_file" in self._ignored:
            raise TokstatError("damaged_file cannot be ignored: what is unread cannot be judged.")
        if both := sorted(self.forbidden & self._ignored):
            raise TokstatError(f"--fail-on and --ignore both name {both[0]}. Keep one of them.")

    def bounds(self) -> list[Bound]:
        """With new tallies."""
        settings = self._settings
        given = (
            ("max-length", settings.limit, "total"),
            ("min-length", settings.min_length, "total"),
            ("max-prompt-length", settings.max_prompt_length, "prompt"),
            ("max-completion-length", settings.max_completion_length, "completion"),
            ("max-thinking", settings.max_thinking, "thinking"),
        )
        return [Bound(name, limit, column) for name, limit, column in given if limit is not None]

    def choices(self) -> dict[str, bool | None]:
        """Whether each finding fails a record (True), is ignored (False) or was not mentioned (None).

        A code outranks its severity. Damage is no record's fault, and ends a run whatever the rules.
        """
        blocking = [code for code, kind in KINDS.items() if kind.blocking and self._blocking]
        said = dict.fromkeys(["error", *blocking, *["leaked"] * bool(self._settings.against)], True)
        said |= dict.fromkeys(self.forbidden, True) | dict.fromkeys(self._ignored, False)
        return {
            code: said.get(code, said.get(kind.severity))
            for code, kind in KINDS.items()
            if code != "damaged_file"
        }

    def trainer_bounds(self, trainer: TrainerFacts | None) -> list[Bound]:
        """A loss whose code `--ignore` or `--fail-on` names is left to that."""
        codes = tuple(code for code in TRAINER_LOSSES if code not in self._ignored | self.forbidden)
        spares = bool(self.choices()["nothing_trained"])
        return (
            [TrainerBound("trainer-limit", trainer["max_length"] or 0, codes=codes, spares_masked=spares)]
            if trainer and codes
            else []
        )

    def require_judgeable(self, recipe: Recipe) -> None:
        """Refuse a rule that could never fail in this run."""
        model = recipe.model
        has: dict[Need, bool] = {
            "model": model.tokenizer.kind != "simple",
            "context": model.tokenizer.context is not None,
            "template": model.method == "template" or bool(recipe.facts),
            "trainer": bool(recipe.facts),
            "format": bool(recipe.trainer.prompt_format and model.templates),
            "evaluation": bool(self._settings.against),
        }
        for need, codes in NEEDS.items():
            if not has[need] and (named := self.forbidden.intersection(codes)):
                raise TokstatError(f"--fail-on {min(named)} could never fail: this run has {_LACKING[need]}.")

    def codes(self) -> list[str]:
        return [code for code, fails in self.choices().items() if fails]


def split_names(items: Iterable[str]) -> list[str]:
    """Codes and severities in their one true spelling."""
    names = (name.strip().lower().replace("-", "_") for item in items for name in item.split(","))
    return [name[:-1] if name in ("errors", "warnings") else name for name in names if name]


def _names(flag: str, items: Iterable[str]) -> set[str]:
    names, known = split_names(items), [*KINDS, *_SEVERITIES]
    for name in names:
        if name not in known:
            hint = suggest(name, known) or f" Choose from: {', '.join(known)}."
            raise TokstatError(f"{flag} takes a finding's code or a severity, not {name!r}.{hint}")
    return set(names)


def examples(report: JsonObject, code: str) -> tuple[int, list[Offender]]:
    """How many records have the finding, and the first of them."""
    for finding in report["findings"]:
        if finding["code"] == code:
            first = [Offender(one["file"], one["line"], one["message"]) for one in finding["examples"]]
            return finding["count"], first
    return 0, []


def scope(report: JsonObject) -> str | None:
    """The part of the input that the run saw, unless it saw the whole."""
    provenance = report["provenance"]
    if shard := provenance["shard"]:
        return f"shard {shard[0]}/{shard[1]}"
    most = provenance["settings"]["max_samples"]
    return (
        f"the first {plural(most, 'record')} (--max-samples)" if most == report["records"]["read"] else None
    )


def caveats(report: JsonObject, rules: RecordRules) -> list[str]:
    """What weakens any judgement of this report's records."""
    notes = []
    if not report["exact"]:
        notes.append(f"Lengths are estimates for {plural(report['estimated_samples'], 'sample')}.")
        notes += (  # Any other cause has a notice.
            f"One cause is the finding {code} ({KINDS[code].title}), which `tokstat convert` repairs."
            for code in ("reshaped", "normalised_role")
            if examples(report, code)[0]
        )
    choices = rules.choices()
    errors = [code for code, fails in choices.items() if not fails and KINDS[code].severity == "error"]
    if unjudged := sum(examples(report, code)[0] for code in errors):
        notes.append(f"No length was judged for {plural(unjudged, 'record')} that could not be counted.")
    if report["provenance"]["shard"] and choices["duplicate"]:
        notes.append("Duplicates were sought within this shard, and not across shards.")
    return notes
