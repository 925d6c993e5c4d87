"""The options that a command has beside the shared ones."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from tokstat.errors import TokstatError
from tokstat.settings.option import Options, StrPath, option
from tokstat.settings.shared import (
    HASH,
    LONGEST,
    NOTHING,
    REPORT,
    TOKENIZER,
    ReadSettings,
    Settings,
    TokenizerLike,
    TokenizerSettings,
)

RECORD_RULES, DATASET_RULES = "Rules for each record", "Rules for the dataset"


@runtime_checkable
class ReportLike(Protocol):
    """Stands for `tokstat.Report`, which is slow to import."""

    def to_dict(self) -> dict[str, Any]: ...


@runtime_checkable
class FrameLike(Protocol):
    """Stands for a data frame or an Arrow table, which need not be iterable."""

    def __getitem__(self, key: Any, /) -> Any: ...


def output_option(help: str, **more: Any) -> Any:
    return option(help, NOTHING, "FILE", danger="overwrite files", **more)


def option_of(owner: type[Options], name: str) -> Any:
    """For a command that takes only some of another's options."""
    return owner.options[name]


def record_rule(help: str, metavar: str = "N", **more: Any) -> Any:
    return option(help, NOTHING, metavar, RECORD_RULES, least=0, **more)


def dataset_rule(help: str, metavar: str = "N", **more: Any) -> Any:
    return option(help, NOTHING, metavar, DATASET_RULES, least=0, **more)


class ReportOutput(Options):
    output: StrPath | Sequence[StrPath] = output_option(
        "Save the report: JSON, or .html or .md by suffix. Repeatable.", short="-o"
    )


class PerSampleOutput(Options):
    per_sample: StrPath | None = output_option("Save a row for each record: .jsonl, .csv or .parquet.")


class AnalyzeSettings(PerSampleOutput, ReportOutput, Settings):
    pass


class RuleSettings(Settings):
    """The rules that judge one record at a time."""

    # Several are taken, so that a second limit is refused and does not quietly replace the first.
    max_length: int | Sequence[int] = option(
        "At most N tokens.", REPORT, "N", RECORD_RULES, least=1, most=LONGEST, in_tokens=True
    )
    min_length: int | None = record_rule("At least N tokens.", in_tokens=True)
    max_prompt_length: int | None = record_rule("At most N tokens before the completion.", in_tokens=True)
    max_completion_length: int | None = record_rule("At most N tokens in the completion.", in_tokens=True)
    max_thinking: int | None = record_rule("At most N tokens of stored reasoning in a turn.", in_tokens=True)
    against: StrPath | Sequence[StrPath] | Iterable[Any] | FrameLike = record_rule(
        "Forbid the prompts of this evaluation set. Repeatable.", "FILE"
    )
    against_field: Sequence[str] = record_rule("The column of its prompts, such as ctx. Repeatable.", "PATH")
    fail_on: Sequence[str] = record_rule("Forbid a finding, or every warning or info. Repeatable.", "CODE")
    ignore: Sequence[str] = record_rule(
        "Allow a finding; errors and blocking ones are forbidden by default. Repeatable.", "CODE"
    )

    def _validate(self) -> None:
        super()._validate()
        if len(self.limits) > 1:
            raise TokstatError("a rule takes one --max-length. To weigh several, use `tokstat analyze`.")
        if self.against_field and not self.against:
            raise TokstatError(
                "--against-field names a column of an evaluation set. Pass --against FILE too."
            )
        self._require_order("min_length", self.min_length, "max_length", self.limit)

    @property
    def limit(self) -> int | None:
        return min(self.limits, default=None)

    def _require_order(self, lower: str, least: int | None, upper: str, most: int | None) -> None:
        if least is not None and most is not None and least > most:
            lower, upper = self.options[lower].flag, self.options[upper].flag
            raise TokstatError(f"--{lower} {least} is above --{upper} {most}, so nothing could pass.")


class CheckSettings(PerSampleOutput, ReportOutput, RuleSettings):
    max_over: int | str | None = dataset_rule(
        "Samples that may exceed --max-length, or that the trainer may drop or cut. Default: 0.", "COUNT|P%"
    )
    max_percentile: Mapping[float, int] | Sequence[str] = dataset_rule(
        "As in 99=4096. Repeatable.", "P=N", in_tokens=True
    )
    min_percentile: Mapping[float, int] | Sequence[str] = dataset_rule(
        "As in 50=100. Repeatable.", "P=N", in_tokens=True
    )
    max_total_tokens: int | None = dataset_rule("At most N tokens.", in_tokens=True)
    min_total_tokens: int | None = dataset_rule("At least N tokens.", in_tokens=True)
    max_total_samples: int | None = dataset_rule("At most N samples.")
    min_samples: int | None = dataset_rule("At least N samples.")
    baseline: StrPath | ReportLike | None = dataset_rule("A JSON report to stay close to.", "FILE")
    max_drift: str | None = dataset_rule("From the baseline, up or down. Default: 10%.", "P%")
    drift_on: Sequence[str] = dataset_rule(
        "Default: samples, tokens, mean, median, p95. Or trainable, or any percentile.", "FIGURE"
    )
    per_group: bool = dataset_rule("These rules hold for each value of --group-by too.", "")

    def _validate(self) -> None:
        super()._validate()
        self._require_order(
            "min_total_tokens", self.min_total_tokens, "max_total_tokens", self.max_total_tokens
        )
        self._require_order("min_samples", self.min_samples, "max_total_samples", self.max_total_samples)
        if self.max_over is not None and self.limit is None and not self.has_trainer:
            raise TokstatError(
                "--max-over says how many samples may exceed --max-length or a trainer's limit. Give one."
            )
        if self.per_group and not self.group_by:
            raise TokstatError("--per-group needs --group-by FIELD to say what the groups are.")
        if self.baseline is None and (self.max_drift is not None or self.drift_on):
            raise TokstatError("--max-drift and --drift-on need a --baseline report to measure from.")


class AuditSettings(ReportOutput, TokenizerSettings):
    save: StrPath | None = output_option("Save each row's ids and labels, as .jsonl.")
    max_samples: int | None = option_of(RuleSettings, "max_samples")
    fail_on: Sequence[str] = option_of(RuleSettings, "fail_on")
    ignore: Sequence[str] = option_of(RuleSettings, "ignore")
    workers: int | None = option_of(RuleSettings, "workers")
    progress: bool = option_of(RuleSettings, "progress")


class FilterSettings(PerSampleOutput, RuleSettings):
    output: StrPath | None = output_option("The records that pass; - is stdout. Required.", short="-o")
    rejected: StrPath | None = output_option("All other records, unparsable ones too.")
    report: StrPath | Sequence[StrPath] = output_option(
        "Save the input's report: JSON, .html or .md. Repeatable."
    )
    dedupe: bool = record_rule("Keep one copy of a record: --fail-on duplicate.", "")


class CompareSettings(Settings):
    model: StrPath | Sequence[StrPath | TokenizerLike] = option(  # type: ignore[assignment]
        "A model to count DATA with. Give two or more.", HASH, "MODEL", TOKENIZER, short="-m"
    )
    output: StrPath | Sequence[StrPath] = output_option(
        "Save the comparison: JSON, or .html or .md by suffix. Repeatable.", short="-o"
    )


class ExpandSettings(ReadSettings):
    index: int | None = option("The record's position in its file, from 0.", NOTHING, "N")
    side: Literal["chosen", "rejected"] | None = option(
        "chosen or rejected. Default: the longer.", NOTHING, "SIDE"
    )
    finding: str | None = option("Show the first 20 records that have this finding.", NOTHING, "CODE")
    text: str | None = option("A prompt in the place of a record.", NOTHING, "TEXT")
    image: Sequence[str] = option("An image for --text. Repeatable.", NOTHING, "FILE")
    video: Sequence[str] = option("A video for --text. Repeatable.", NOTHING, "FILE")
    audio: Sequence[str] = option("A clip for --text. Repeatable.", NOTHING, "FILE")
