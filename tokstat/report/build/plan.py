"""The steps that take a report's data to a `check` that passes, from the remedies of its findings."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast

from tokstat.findings import CONVERTED, KINDS, MIXED_SHAPES, TRAINER_LOSSES, Remedy
from tokstat.report.commands import PLACEHOLDER, Commands
from tokstat.report.losses import reserved_tokens, split_at
from tokstat.report.schema import Plan, PlanStep, PlanYield, ReportData, StepAction
from tokstat.report.spelling import MEDIA_MEASURES, listed
from tokstat.report.subject import only_prompts
from tokstat.stats.histogram import Histogram
from tokstat.stats.limits import keeps_whole, limit_in_force, trimmed_size, with_cues
from tokstat.stats.summary import Summary
from tokstat.text import plural
from tokstat.trainers.base import TrainerFacts

_ALWAYS_DROPPED = ("duplicate", "identical_pair", "processor_crash")
"""They fail no check, but their records add nothing or cannot be trained on."""
_MOST_DROPPED = 0.1
"""Records are dropped for another finding that fails no check only if at most this share has it."""
_MOST_REFUSED = 0.01
"""If a conversion would refuse a larger share of the records, what is trained is changed to let them in."""
_ROUND = 64
"""A new limit is a multiple of this."""
_COUNT_AGAIN = "Count again, for the steps that depend on this"
_SHAPELESS = (
    "Neither the trainer nor tokstat can read any record of {}. Take it out of the config, or name its "
    "columns, as in `tokstat convert FILE --field prompt=COLUMN --field response=COLUMN -o NEW.jsonl`, and "
    "put the new file in its place."
)
_EXPORT = (
    "Some rows have to change, and they are not records that tokstat can copy. Export them as JSONL with "
    f"Dataset.to_json, and pass that file as {PLACEHOLDER}."
)


class Fault(NamedTuple):
    """The records that have a finding for one cause."""

    code: str
    cause: str
    records: int
    remedy: Remedy
    share: float
    """Of the records of the dataset in which the finding is commonest."""

    @property
    def is_error(self) -> bool:
        return KINDS[self.code].severity == "error"

    @property
    def is_converted(self) -> bool:
        return self.code in CONVERTED or f"{self.code}:{self.cause}" in CONVERTED

    @property
    def fails(self) -> bool:
        return self.is_error or KINDS[self.code].blocking or self.code in (*TRAINER_LOSSES, "leaked")


Cure = Literal["edit", "set", "offer", "convert", "shorten", "drop", "leave"]


def make_plan(
    report: ReportData, faults: Sequence[Fault], summary: Summary, facts: TrainerFacts | None
) -> Plan | None:
    """None for a part of the data, and for a run that no command can repeat."""
    about = report["provenance"]
    is_part = about["shard"] or about["settings"]["max_samples"] == report["records"]["read"]
    is_measured = report["total_samples"] or summary.histograms["stopped"].count
    if is_part or "arguments" not in about or not is_measured:
        return None
    plan = _Planner(report, faults, summary, facts).plan()
    if plan["outputs"] and about["arguments"].get("needs_export"):
        again = Commands(report).words("analyze", paths=[PLACEHOLDER])
        steps: list[PlanStep] = [
            {"action": "edit", "purpose": _EXPORT, "codes": []},
            {"action": "run", "purpose": _COUNT_AGAIN, "codes": [], "command": again},
        ]
        return {"steps": steps, "outputs": [], "keeps": None, "left": []}
    return plan


class _Planner:
    def __init__(
        self, report: ReportData, faults: Sequence[Fault], summary: Summary, facts: TrainerFacts | None
    ) -> None:
        self._report, self._facts, self._commands = report, facts, Commands(report)
        self._summary, self._faults = summary, faults
        self._refused = Counter(summary.named("refused"))
        """The records that the trainer refuses, by the shape that they really have."""
        self._steps: list[PlanStep] = []
        self._read, self._asked = report["records"]["read"], report["provenance"]["settings"]["max_length"]
        self._stopped, self._parts = summary.histograms["stopped"], summary.histograms["longest_part"]
        self._lengths = with_cues(summary, "length")
        self._lengths = Histogram(
            [*self._lengths.values, *self._stopped.values], [*self._lengths.weights, *self._stopped.weights]
        )
        self._own_limit = facts["max_length"] if facts else min(self._asked, default=None)
        """The limit by which `check` judges."""
        self._limit = limit_in_force(self._own_limit, report["context_length"])
        self._over = self._lengths.above(self._limit) if self._limit else 0
        self._cures = defaultdict[Cure, list[Fault]](list)
        for fault in faults:
            self._cures[self._cure(fault)].append(fault)
        if facts and not self._cures["shorten"]:  # It slices or packs what is longer.
            self._over = 0

    def _cure(self, fault: Fault) -> Cure:
        """The one that keeps most."""
        action, options = fault.remedy.action, fault.remedy.trainer_options
        if action == "shorten":
            return "shorten" if self._over else "drop" if fault.fails else "leave"
        if action == "configure" and options and None not in options.values():
            return "offer" if KINDS[fault.code].severity == "info" else "set"
        # For a few records that a trainer refuses, a conversion could cost more than it saves.
        is_few = self._refused.total() <= _MOST_DROPPED * self._read and fault.share <= 0.5
        is_stray = self._facts and fault.is_error and action != "supply" and is_few
        # Without a trainer, each role that a conversion could rename is read under its usual name already.
        is_beyond_repair = "input_ids" in self._report["formats"] or (
            fault.cause == "role" and not self._facts
        )
        if fault.is_converted and not (is_stray or is_beyond_repair):
            return "convert"
        if fault.code == "duplicate" and self._facts and self._repeats_files():
            return "leave"
        if not fault.fails:
            # A filter goes by the code, whatever the cause.
            alike = (one for one in self._faults if one.code == fault.code and not one.is_converted)
            is_rare = sum(one.records for one in alike) <= _MOST_DROPPED * self._read
            is_dropped = action == "filter" and (is_rare or fault.code in _ALWAYS_DROPPED)
            return "drop" if is_dropped and fault.share < 1 else "leave"
        # What most of a dataset has is a fault of the set-up, and dropping those records is no cure.
        is_of_setup = fault.share >= 1 if action == "filter" else fault.share > 0.5
        if fault.code == "media_error" and not self._report["media"]:  # None of it could be counted.
            is_of_setup = fault.share > _MOST_DROPPED
        is_unseen = fault.code == "leaked" and not self._commands.against()
        return "edit" if action == "supply" or is_of_setup or is_unseen else "drop"

    def _repeats_files(self) -> bool:
        """The config asks for more records than a dataset has, and a filter would drop those copies too."""
        names = [one["name"] for one in self._report["provenance"]["inputs"]]
        return len({*names}) < len(names)

    def _is_common(self, fault: Fault) -> bool:
        return 2 * fault.records > self._read or (fault.is_error and fault.share > 0.5)

    def _of_other_shape(self) -> int:
        """The chats among prompts with completions, or the reverse, that a plain conversion would refuse."""
        if not (self._facts and MIXED_SHAPES in self._facts["remedies"]):
            return 0
        prompts = self._refused["prompt-completion"]
        chats = self._refused.total() - prompts - self._refused["text"] - self._refused["input_ids"]
        return chats if "prompt-completion" in self._report["formats"] else prompts

    def _shapeless_datasets(self) -> list[str]:
        """A conversion would set all their records aside."""
        names, sums = self._facts["datasets"] if self._facts else [], self._summary.sums
        if self._report["provenance"]["settings"]["fields"]:
            return []
        return [
            name
            for at, name in enumerate(names)
            if 0 < sums[f"dataset_records:{at}"] == sums[f"shapeless:{at}"]
        ]

    def _records_with(self, code: str) -> int:
        return sum(one.records for one in self._faults if one.code == code)

    def _codes(self, *cures: Cure) -> list[str]:
        return [*dict.fromkeys(fault.code for cure in cures for fault in self._cures[cure])]

    def _add(self, action: StepAction, purpose: str, codes: list[str], **more: Any) -> None:
        self._steps.append(cast(PlanStep, {"action": action, "purpose": purpose, "codes": codes, **more}))

    def plan(self) -> Plan:
        """Once most records are repaired or the set-up is changed, the other findings say little."""
        if names := self._shapeless_datasets():
            self._add("edit", _SHAPELESS.format(listed(names)), self._codes("convert"))
        elif self._cures["convert"] and self._of_other_shape() > _MOST_REFUSED * self._read:
            self._convert_mixed()
            self._point()
        elif any(map(self._is_common, self._cures["convert"])):
            self._convert()
            self._point()
        elif self._cures["edit"] or any(one.remedy.changes_lengths for one in self._cures["set"]):
            self._change_the_setup()
        else:
            return self._to_the_check()
        again = self._commands.analyze(*self._limit_flags("--max-length"))
        self._add("run", _COUNT_AGAIN, [], command=again)
        return {"steps": self._steps, "outputs": self._commands.written, "keeps": None, "left": []}

    def _change_the_setup(self) -> None:
        changed = self._apply_settings()
        for code, _, records, remedy, _ in self._cures["edit"]:
            if changed.isdisjoint(remedy.trainer_options):
                total = self._records_with(code)
                where = f"{records:,} of its {total:,} cases" if records < total else plural(total, "record")
                self._add("edit", f"{KINDS[code].title}, in {where}. {remedy.advice}", [code])

    def _apply_settings(self) -> set[str]:
        """Gives the names of the options that it changes."""
        for code, _, _, remedy, _ in self._cures["set"]:
            self._set(f"{KINDS[code].title}. Change this", [code], dict(remedy.trainer_options))
        return {name for one in self._cures["set"] for name in one.remedy.trainer_options}

    def _to_the_check(self) -> Plan:
        commands = self._commands
        self._apply_settings()
        losses = [self._lost_to_other_rules()]
        if self._over and not self._lower_media():
            self._raise_limit()
        errors = self._report["records"]["failed"] - self._stopped.count
        losses += [errors, self._over, *(one.records for one in self._cures["drop"] if not one.is_error)]
        shortens = self._write(errors, is_filtered=bool(losses[0]))
        whole = max(self._read - sum(losses), 0)
        if self._facts and whole < self._facts["least_rows"]:
            wanted = plural(self._facts["least_rows"], "example")
            self._add("edit", f"Add examples, if fewer than {wanted} are left.", ["too_few_examples"])
        self._point()
        rules = [*self._limit_flags(self._length_rule), *commands.against()]
        self._add("run", "Check the result", [], command=commands.words("check", *rules))
        # Records that are repaired or masked anew can have other lengths and findings.
        is_estimate = bool(self._cures["convert"] or self._cures["set"])
        is_estimate |= bool(self._limit) and not self._report["exact"]
        # Copies in different shards were not seen.
        is_merged = (self._report["provenance"].get("merged_shards") or 0) > 1
        is_estimate |= is_merged and "duplicate" in self._codes("drop")
        bound: Literal["exact", "at_least"] = "at_least" if sum(map(bool, losses)) > 1 else "exact"
        keeps: PlanYield = {
            "whole": whole,
            "shortened": self._over * shortens,
            "certainty": "estimate" if is_estimate else bound,
        }
        if repairable := min(self._repairable(), self._read - whole):
            keeps["repairable"] = repairable
        return {
            "steps": self._steps,
            "optional": [*map(self._offer, self._cures["offer"])],
            "outputs": commands.written,
            "keeps": keeps,
            "left": [code for code in self._codes("leave") if self._outlasts_the_filter(code)],
        }

    def _repairable(self) -> int:
        """The records that could not be counted, and that the plan's conversion may save."""
        if not self._cures["convert"]:
            return 0
        if self._facts:
            return self._refused.total() - self._of_other_shape()
        return sum(one.records for one in self._cures["convert"] if one.is_error)

    def _outlasts_the_filter(self, code: str) -> bool:
        """Whether any record has this finding and none for which it is set aside."""
        dropped, gone = {*self._codes("drop")} - {*self._codes("convert")}, 0
        for codes, records in self._summary.named("together").items():
            if code in (own := codes.split(",")) and dropped.intersection(own):
                gone += records
        return gone < self._records_with(code)

    def _offer(self, fault: Fault) -> PlanStep:
        purpose = f"{KINDS[fault.code].title}. If that is not meant, change this and count again"
        return self._setting_step(purpose, [fault.code], dict(fault.remedy.trainer_options))

    def _point(self) -> None:
        """The check then reads the config as the trainer will."""
        if self._facts and self._facts.get("takes_one_file") and len(self._commands.written) > 1:
            purpose = "Join the files, since the trainer refuses datasets whose columns differ in type"
            self._add("run", purpose, [], command=self._commands.join())
        settings = self._facts.get("data_settings", ()) if self._facts else ()
        for options, file, purpose in self._commands.point(settings):
            self._steps.append(self._setting_step(purpose, [], options, file))

    def _lost_to_other_rules(self) -> int:
        """The records that the trainer drops or cuts although they are not too long."""
        lost = sum(one.records for one in self._cures["shorten"] if one.code in TRAINER_LOSSES)
        return max(lost - self._lengths.above(self._own_limit or 0) + self._stopped.count, 0)

    def _set(self, purpose: str, codes: list[str], options: dict[str, Any]) -> None:
        self._steps.append(self._setting_step(purpose, codes, options))

    def _setting_step(
        self, purpose: str, codes: list[str], options: dict[str, Any], file: str | None = None
    ) -> PlanStep:
        place = {"file": file} if file else self._commands.set_options(options)
        step = {"action": "set", "purpose": purpose, "codes": codes, "trainer_options": options}
        return cast(PlanStep, step | place)

    def _lower_media(self) -> bool:
        rows = (one for one in self._report["limits"] if one["max_length"] == self._setting)
        entries = [
            entry for row in rows for entry in row.get("media_limits", ()) if entry["value"] is not None
        ]
        if not entries:
            return False
        entry = entries[0]
        self._over, codes = entry["samples_over"], self._codes("shorten")
        purpose = (
            f"Lower the {MEDIA_MEASURES[entry['measure']]}, so that 99% of the samples fit {self._setting:,}"
        )
        if options := entry.get("trainer_options"):
            for name in (name for name, value in options.items() if isinstance(value, dict)):
                purpose += f". Keep any other key that {name} has"
            self._set(purpose, codes, options)
        else:
            flags = [word for text in entry["processor_args"] for word in ("--processor-arg", text)]
            self._commands.add_flags(flags)
            self._add(
                "set", f"{purpose}. Give your processor the setting that this flag gives", codes, flags=flags
            )
        return True

    @property
    def _setting(self) -> int:
        """The limit as the user writes it."""
        return (self._limit or 0) + reserved_tokens(self._report)

    def _raise_limit(self) -> None:
        """As far as the records that cannot be split need it. Memory is dear, so outliers do not count."""
        limit, lengths, trainer = self._limit or 0, self._lengths, self._report.get("trainer")
        option = trainer and trainer.get("limit_option")
        if limit != self._own_limit or (trainer and not option):
            return
        # A prompt is held against a limit with its cue, and is never split. Older shards lack the parts.
        parts = lengths if only_prompts(self._report) or not self._parts.count else self._parts
        every = Histogram([*parts.values, 0], [*parts.weights, lengths.count - parts.count])
        context = self._report["context_length"] or 1 << 62
        most = min(2 * max(keeps_whole(every, 99) or 0, limit), context)
        needed = max(parts.values[parts.values <= most].tolist(), default=0)
        if needed <= limit:
            return
        if (longest := int(lengths.values[-1])) <= min(2 * needed, context):  # Then nothing has to be split.
            needed = longest
        reserved = reserved_tokens(self._report)
        self._limit = self._own_limit = min(-(-(needed + reserved) // _ROUND) * _ROUND - reserved, context)
        self._over = lengths.above(self._limit)
        where = "" if option else " for training and for tokstat"
        fitting = f"all but {self._over:,} fit" if self._over else "all fit"
        purpose = f"Some records are too long and cannot be split. Raise the limit{where}, so that {fitting}"
        if option:
            self._set(purpose, self._codes("shorten"), {option: self._setting})
        else:
            self._add("set", purpose, self._codes("shorten"), flags=["--max-length", str(self._limit)])

    @property
    def _length_rule(self) -> str:
        return "--max-prompt-length" if only_prompts(self._report) else "--max-length"

    def _limit_flags(self, flag: str) -> list[str]:
        """A trainer brings its own limit, and the model's context needs a flag only if records exceed it."""
        is_needed = not self._facts if self._limit == self._own_limit else self._over or self._own_limit
        return [flag, str(self._limit), *self._commands.estimating()] if self._limit and is_needed else []

    def _convert_mixed(self) -> None:
        assert self._facts
        remedy = Remedy(*self._facts["remedies"][MIXED_SHAPES])
        purpose = (
            f"Some records are chats, and others a prompt with a completion. {remedy.advice.rstrip('.')}"
        )
        if remedy.trainer_options:
            self._set(purpose, ["trainer_stops"], dict(remedy.trainer_options))
            self._convert()
        else:
            self._run(purpose, self._codes("convert"), "convert", "--to", "prompt-completion")

    def _convert(self) -> None:
        purpose = "Repair the records, and set aside those that cannot be repaired"
        self._run(purpose, self._codes("convert"), "convert")

    def _write(self, errors: int, is_filtered: bool) -> bool:
        """Adds the commands that write the data anew. Tells whether one of them shortens records."""
        report, limit = self._report, self._limit or 0
        if converted := self._codes("convert"):
            self._convert()
        # A repaired record can be longer than it seemed.
        may_be_long = bool(self._over or (converted and self._own_limit))
        bands = split_at(report, limit)
        trims = bool(bands and bands[1].tokens.get("tool"))
        unsplit = sum(
            report["formats"].get(one, 0) for one in ("prompt-only", "kto", "input_ids", "embedding")
        )
        unsplit += report["preference"]["pairs"] if report["preference"] else 0
        fits = may_be_long and (trims or unsplit < report["total_samples"])
        if fits:
            trim = ["--trim-tool", str(trimmed_size(limit))] * trims
            what = "Trim and split" if trims else "Split"
            purpose = f"{what} what is over {limit:,} tokens, or else set it aside"
            self._run(purpose, self._codes("shorten"), "fit", *self._limit_flags("--max-length"), *trim)
        dropped = [one.code for one in self._cures["drop"] if not one.is_error]
        # What a repair leaves would fail the check.
        dropped += [code for code in converted if KINDS[code].blocking]
        by_length = may_be_long and (not fits or only_prompts(report))
        if dropped or by_length or is_filtered or (errors and not (converted or fits)):
            self._filter([*dict.fromkeys(dropped)], by_length, is_filtered)
        return fits

    def _filter(self, codes: list[str], by_length: bool, by_trainer: bool) -> None:
        rules = self._limit_flags(self._length_rule) if by_length else []
        forbidden = [*codes, *(TRAINER_LOSSES if self._facts and (by_length or by_trainer) else ())]
        rules += ["--fail-on", ",".join(dict.fromkeys(forbidden))] * bool(forbidden)
        rules += self._commands.against() * ("leaked" in codes)
        # An earlier command has left out the records with an error.
        errors = [] if self._commands.written else self._codes("drop")
        named = [*dict.fromkeys([*errors, *codes, *self._codes("shorten") * by_trainer])]
        parts = [f"are over {self._limit or 0:,} tokens"] * by_length
        if named:
            parts.append(f"have {'one of the findings' if named[1:] else 'the finding'} {listed(named)}")
        self._run(f"Set aside the records that {', or that '.join(parts)}", named, "filter", *rules)

    def _run(self, purpose: str, codes: list[str], command: str, *flags: str) -> None:
        if not self._commands.written and (folder := self._commands.folder):
            self._add("run", "Make a folder that is not read as data", [], command=["mkdir", "-p", folder])
        self._add("run", purpose, codes, command=self._commands.write(command, *flags))
