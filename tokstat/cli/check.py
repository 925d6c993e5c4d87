"""`tokstat check`, and the options for the rules that it shares with `tokstat filter`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import typer

from tokstat.cli.options import Json, Output, Paths, PerSample, option, reads_data
from tokstat.errors import TokstatError

EXAMPLES = (
    "tokstat check data/ -m Qwen/Qwen3-8B --max-length 4096 --max-over 1%",
    "tokstat check data.jsonl -m gpt-4o --fail-on warning --ignore duplicate",
    "tokstat check data/ -m ./model --baseline main.json --output-format github",
)
RECORDS, DATASET = "Rules for each record", "Rules for the dataset"


def _rule(flag: str, metavar: str, help: str, panel: str = DATASET) -> Any:
    return option(flag, help=help, panel=panel, metavar=metavar)


# A list, so that a second limit is refused and does not quietly replace the first.
MaxLength = Annotated[list[int] | None, _rule("--max-length", "N", "At most N tokens.", RECORDS)]
MinLength = Annotated[int | None, _rule("--min-length", "N", "At least N tokens.", RECORDS)]
MaxThinking = Annotated[
    int | None, _rule("--max-thinking", "N", "At most N tokens of stored reasoning in a turn.", RECORDS)
]
FailOn = Annotated[
    list[str] | None,
    _rule("--fail-on", "CODE", "Forbid a finding, or every warning or info. Repeatable.", RECORDS),
]
Ignore = Annotated[
    list[str] | None,
    _rule("--ignore", "CODE", "Allow a finding; errors are forbidden by default. Repeatable.", RECORDS),
]
_Format = Literal["text", "json", "github", "markdown", "junit"]


def one_limit(max_length: list[int] | None) -> int | None:
    if len(limits := set(max_length or ())) > 1:
        raise TokstatError("a rule takes one --max-length. To weigh several, use `tokstat analyze`.")
    return min(limits, default=None)


@reads_data(without=("max_length",))
def check(
    paths: Paths,
    max_length: MaxLength = None,
    min_length: MinLength = None,
    max_thinking: MaxThinking = None,
    fail_on: FailOn = None,
    ignore: Ignore = None,
    max_over: Annotated[
        str | None, _rule("--max-over", "COUNT|P%", "Samples that may exceed --max-length. Default: 0.")
    ] = None,
    max_percentile: Annotated[
        list[str] | None, _rule("--max-percentile", "P=N", "As in 99=4096. Repeatable.")
    ] = None,
    min_percentile: Annotated[
        list[str] | None, _rule("--min-percentile", "P=N", "As in 50=100. Repeatable.")
    ] = None,
    max_total_tokens: Annotated[int | None, _rule("--max-total-tokens", "N", "At most N tokens.")] = None,
    min_total_tokens: Annotated[int | None, _rule("--min-total-tokens", "N", "At least N tokens.")] = None,
    max_total_samples: Annotated[int | None, _rule("--max-total-samples", "N", "At most N samples.")] = None,
    min_samples: Annotated[int | None, _rule("--min-samples", "N", "At least N samples.")] = None,
    baseline: Annotated[str | None, _rule("--baseline", "FILE", "A JSON report to stay close to.")] = None,
    max_drift: Annotated[
        str | None, _rule("--max-drift", "P%", "From the baseline, up or down. Default: 10%.")
    ] = None,
    drift_on: Annotated[
        list[str] | None, _rule("--drift-on", "FIGURE", "Default: samples, tokens, mean, median, p95.")
    ] = None,
    output_format: Annotated[
        _Format | None,
        option("--output-format", metavar="FORMAT", help="text (default), json, github, markdown or junit."),
    ] = None,
    as_json: Json = False,
    output: Output = None,
    per_sample: PerSample = None,
    *,
    options: dict[str, Any],
) -> None:
    """Gate a dataset in CI. Exits with 0 if it passes, 1 if it fails, 2 if it cannot be judged."""
    from tokstat.gates.baseline import Baseline
    from tokstat.gates.gate import Gate
    from tokstat.gates.records import RecordRules
    from tokstat.report.model import Report
    from tokstat.report.outputs import check_targets, produce, require_complete, require_records
    from tokstat.run.runner import Run
    from tokstat.run.settings import Settings

    if as_json and output_format not in (None, "json"):
        raise TokstatError(f"--json and --output-format {output_format} disagree. Give one of them.")
    chosen = "json" if as_json else output_format or "text"
    with _errors_annotated(chosen == "github"):
        earlier = None
        if baseline is not None:
            earlier = Baseline(baseline, Report.load(baseline).to_dict(), max_drift, drift_on or ())
            check_targets([*(output or ()), per_sample], [baseline])
        elif max_drift is not None or drift_on:
            raise TokstatError("--max-drift and --drift-on need a --baseline report to measure from.")
        gate = Gate(
            RecordRules(one_limit(max_length), min_length, max_thinking, fail_on or (), ignore or ()),
            max_over=max_over,
            max_percentile=max_percentile or (),
            min_percentile=min_percentile or (),
            max_total_tokens=max_total_tokens,
            min_total_tokens=min_total_tokens,
            max_total_samples=max_total_samples,
            min_samples=min_samples,
            baseline=earlier,
        )
        run = Run(paths, Settings.of(options | {"max_length": max_length}))
        gate.require_fit(run)
        report = produce(
            run, [gate.observe], outputs=output or (), per_sample=per_sample, progress=sys.stderr.isatty()
        )
        require_complete(report)
        require_records(report)  # Of a shard too.
    verdict = gate.judge(report.to_dict())
    if chosen == "text":
        from tokstat.report.terminal import make_console
        from tokstat.report.verdict import show

        show(make_console(), verdict)
    else:
        from tokstat.report.verdict_formats import FORMATS

        sys.stdout.buffer.write(FORMATS[chosen](verdict).encode())  # UTF-8, whatever the locale.
    sys.stdout.flush()
    raise typer.Exit(0 if verdict.passed else 1)


@contextmanager
def _errors_annotated(wanted: bool) -> Iterator[None]:
    """GitHub reads commands from stderr too, and an error can quote file names and data."""
    try:
        yield
    except TokstatError as error:
        if not wanted:
            raise
        from tokstat.report.verdict_formats import github_command

        sys.stderr.write(github_command("error", str(error), title="tokstat could not judge") + "\n")
        raise typer.Exit(2) from None
