"""`compare`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from tokstat.api.analyze import make_report
from tokstat.api.outputs import as_list, files_read, open_outputs
from tokstat.api.public import public
from tokstat.errors import TokstatError
from tokstat.files import OutputFiles
from tokstat.report import comparison as comparing
from tokstat.report.blocks import Block
from tokstat.report.comparison_blocks import comparison_blocks
from tokstat.report.model import MISTAKEN, Report, render_by_suffix
from tokstat.run.analysis import Pass
from tokstat.run.inputs import Data
from tokstat.run.runner import Run
from tokstat.settings import Settings
from tokstat.settings.commands import CompareSettings

_USAGE = (
    "as in `tokstat compare A.json B.json`, or data and two models, as in `tokstat compare DATA -m A -m B`"
)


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
    targets = as_list(settings.output)
    for path in targets:
        if (suffix := Path(path).suffix.lower()) in MISTAKEN:
            raise TokstatError(
                f"a comparison cannot be saved as {suffix[1:].upper()}. End --output in .html, .md or .json."
            )
    files, named = (_count_under_each_model if settings.model else _load_reports)(data, settings)
    comparison = comparing.compare([(name, report.data) for name, report in named])
    blocks = comparison_blocks(comparison, [report.data for _, report in named])
    with files:
        for path in targets:
            files.write(path, render_by_suffix(path, comparison, lambda: blocks))
    return comparison, blocks


def _load_reports(data: Any, settings: CompareSettings) -> tuple[OutputFiles, list[tuple[str, Report]]]:
    given = list(data) if isinstance(data, list | tuple | Iterator) else []
    if len(given) < 2 or not all(isinstance(one, str | os.PathLike | Report) for one in given):
        raise TokstatError(f"compare needs two or more reports, {_USAGE}.")
    if unused := [name for name in settings.given if name not in ("output", "progress", "model")]:
        raise TokstatError(
            f"--{settings.options[unused[0]].flag} cannot change a saved report. "
            "Pass it to `tokstat analyze`, or to `tokstat compare DATA -m A -m B`."
        )
    files = open_outputs(as_list(settings.output), [one for one in given if not isinstance(one, Report)])
    return files, [
        (f"report {at}", one) if isinstance(one, Report) else (os.fspath(one), Report.load(one))
        for at, one in enumerate(given, 1)
    ]


def _count_under_each_model(
    data: Data, settings: CompareSettings
) -> tuple[OutputFiles, list[tuple[str, Report]]]:
    models = cast("Sequence[Any]", settings.model)
    if len(models) < 2:
        raise TokstatError(f"one model is nothing to compare. Pass reports, {_USAGE}.")
    if isinstance(data, Iterator) or hasattr(data, "read_next_batch"):
        raise TokstatError("the data is read once for each model, which an iterator cannot be. Pass a list.")
    # All of them load first, so that a mistake in the last does not wait for the others' passes.
    runs = [Run(data, Settings.taken_from(settings, model=model)) for model in models]
    if runs[0].reads_files and (pipe := next((one for one in runs[0].inputs if one.kind == "pipe"), None)):
        raise TokstatError(
            f"the data is read once for each model, and {pipe.name} is a pipe. Save it to a file."
        )
    files = open_outputs(as_list(settings.output), [path for run in runs for path in files_read(run)])
    named = []
    for model, run in zip(models, runs, strict=True):
        name = os.fspath(model) if isinstance(model, str | os.PathLike) else run.recipe.model.tokenizer.name
        with run:
            try:
                named.append((name, make_report(run, files, Pass())))
            except TokstatError as error:
                raise TokstatError(f"under {name}: {error}") from error
    return files, named
