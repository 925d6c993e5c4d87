"""The library's entry point."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from tokstat.report.model import Report
from tokstat.report.outputs import produce
from tokstat.run.runner import Run
from tokstat.run.settings import Settings


def analyze(
    data: str | os.PathLike[str] | Iterable[Any],
    *,
    output: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    per_sample: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **options: Any,
) -> Report:
    """Count the tokens of a path, a list of paths, or any iterable of records.

    The options are the flags of `tokstat analyze`, with underscores: `model`, `max_length` and so on.
    `template_args`, `processor_args` and `fields` are dicts, and `executor` takes a Dask client or
    any `concurrent.futures.Executor`.

    Raises `TokstatError` if the run cannot start or counts no record. If part of a file is unread,
    the report's `complete` is false.
    """
    outputs = [output] if isinstance(output, str | os.PathLike) else output or ()
    return produce(Run(data, Settings.of(options)), outputs=outputs, per_sample=per_sample, progress=progress)
