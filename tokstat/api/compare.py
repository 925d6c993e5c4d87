"""`compare`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from tokstat.api.analyze import make_report
from tokstat.api.outputs import Outputs, files_read
from tokstat.api.public import public
from tokstat.errors import TokstatError
from tokstat.report import comparison as comparing
from tokstat.report.blocks import Block
from tokstat.report.comparison_blocks import comparison_blocks
from tokstat.report.completeness import require_answer
from tokstat.report.model import MISTAKEN, Report
from tokstat.report.schema import ReportData
from tokstat.run.analysis import MeasuredShard, Pass
from tokstat.run.inputs import Data
from tokstat.run.runner import Run
from tokstat.settings import Settings
from tokstat.settings.commands import CompareSettings
from tokstat.settings.option import StrPath
from tokstat.text import public_name

_USAGE = (
    "as in `tokstat compare A.json B.json`, or data and two models, as in `tokstat compare DATA -m A -m B`"
)


class _Compared(NamedTuple):
    files: Outputs
    named: list[tuple[str, ReportData]]
    common: Sequence[ReportData] = ()
    """Where the models fail on different records, each one's report on those that all of them count."""


@public(CompareSettings)
def compare(data: Data, settings: CompareSettings) -> dict[str, Any]:
    """Set reports, or one dataset under several models, side by side, as `tokstat compare --json` does.

    >>> import tokstat
    >>> result = tokstat.compare([{"text": "お誕生日おめでとう"}], model=["gpt-4", "gpt-4o"])
    >>> next(one["values"] for one in result["figures"] if one["name"] == "tokens")
    [9, 8]

    With a list as `model`, the data and the other options are those of `analyze`. Otherwise `data` is a list
    of `Report` objects or of paths to saved ones.
    """
    return compare_reports(data, settings)[0]


def compare_reports(data: Data, settings: CompareSettings) -> tuple[dict[str, Any], list[Block]]:
    """The comparison, as JSON and as blocks."""
    for path in cast("Sequence[StrPath]", settings.output):
        if (suffix := Path(path).suffix.lower()) in MISTAKEN:
            raise TokstatError(
                f"a comparison cannot be saved as {suffix[1:].upper()}. End --output in .html, .md or .json."
            )
    files, named, common = (_count_under_each_model if settings.model else _load_reports)(data, settings)
    comparison = comparing.compare(named, common)
    blocks = comparison_blocks(comparison, common or [report for _, report in named])
    with files:
        files.save_report(comparison, lambda: blocks)
    return comparison, blocks


def _load_reports(data: Any, settings: CompareSettings) -> _Compared:
    given = list(data) if isinstance(data, list | tuple | Iterator) else []
    if len(given) < 2 or not all(isinstance(one, str | os.PathLike | Report) for one in given):
        raise TokstatError(f"compare needs two or more reports, {_USAGE}.")
    if unused := [name for name in settings.given if name not in ("output", "progress", "model")]:
        raise TokstatError(
            f"--{settings.options[unused[0]].flag} cannot change a saved report. "
            "Pass it to `tokstat analyze`, or to `tokstat compare DATA -m A -m B`."
        )
    files = Outputs([one for one in given if not isinstance(one, Report)], settings.output)
    named = [
        (f"report {at}", one.data) if isinstance(one, Report) else (os.fspath(one), Report.load(one).data)
        for at, one in enumerate(given, 1)
    ]
    return _Compared(files, named)


def _count_under_each_model(data: Data, settings: CompareSettings) -> _Compared:
    models = cast("Sequence[Any]", settings.model)
    if len(models) < 2:
        raise TokstatError(f"one model is nothing to compare. Pass reports, {_USAGE}.")
    if isinstance(data, Iterator) or hasattr(data, "read_next_batch"):
        raise TokstatError("the data is read once for each model, which an iterator cannot be. Pass a list.")
    # All of them load first, so that a mistake in the last does not wait for the others' passes.
    runs = [Run(data, Settings.taken_from(settings, model=model)) for model in models]
    if not runs[0].in_memory and (pipe := next((one for one in runs[0].inputs if one.kind == "pipe"), None)):
        raise TokstatError(
            f"the data is read once for each model, and {pipe.name} is a pipe. Save it to a file."
        )
    files = Outputs([path for run in runs for path in files_read(run)], settings.output)
    names = [
        public_name(os.fspath(model))
        if isinstance(model, str | os.PathLike)
        else run.recipe.model.tokenizer.name
        for model, run in zip(models, runs, strict=True)
    ]
    reports, failures = zip(*(_count(*pair, files) for pair in zip(names, runs, strict=True)), strict=True)
    named, failed = [*zip(names, reports, strict=True)], set[int]().union(*failures)
    if all(own == failed for own in failures) or len(failed) >= reports[0]["records"]["read"]:
        return _Compared(files, named)
    common = []
    for name, model in zip(names, models, strict=True):
        run = Run(data, Settings.taken_from(settings, model=model))
        run.reading.omitted = failed
        common.append(_count(name, run, files)[0])
    return _Compared(files, named, common)


def _count(name: str, run: Run, files: Outputs) -> tuple[ReportData, set[int]]:
    """The report, and the places in the run of the records that failed."""
    failed, read = set[int](), 0

    def note(shard: MeasuredShard[None]) -> None:
        nonlocal read
        failed.update((read + (shard.rows.total < 0).nonzero()[0]).tolist())
        read += len(shard.rows.total)

    with run:
        try:
            require_answer(report := make_report(run, files, Pass(note)))
            return report, failed
        except TokstatError as error:
            raise TokstatError(f"under {name}: {error}") from error
