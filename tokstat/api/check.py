"""`check`."""

import os
from typing import Any

from tokstat.api.analyze import make_report
from tokstat.api.outputs import Outputs, files_read
from tokstat.api.public import public
from tokstat.errors import TokstatError
from tokstat.gates.baseline import Baseline
from tokstat.gates.gate import Gate
from tokstat.gates.verdict import Verdict
from tokstat.report.completeness import require_answer, require_complete, require_records
from tokstat.report.model import Report
from tokstat.report.verdict import page_blocks
from tokstat.run.analysis import Pass
from tokstat.run.inputs import Data
from tokstat.run.runner import Run
from tokstat.settings.commands import CheckSettings


@public(CheckSettings)
def check(data: Data, settings: CheckSettings) -> dict[str, Any]:
    """Judge a dataset by rules, and return what `tokstat check --json` prints.

    >>> import tokstat
    >>> verdict = tokstat.check("sample_data/chat.jsonl", model="gpt-4o", max_length=512, min_samples=10)
    >>> verdict["passed"], [rule["rule"] for rule in verdict["rules"] if not rule["passed"]]
    (False, ['max-length'])

    The options are the command's flags, with underscores. `max_percentile` and `min_percentile` are dicts,
    as in `{99: 4096}`, and `baseline` is a path or a `Report`. A rule that fails raises nothing.
    `TokstatError` means that there is no verdict.
    """
    return judge(data, settings).to_dict()


def judge(data: Data, settings: CheckSettings) -> Verdict:
    gate = Gate(settings, _baseline(settings))
    with Run(data, settings) as run:
        gate.start(run)
        saved = [settings.baseline] if isinstance(settings.baseline, str | os.PathLike) else []
        with Outputs([*files_read(run), *saved], settings.output, settings.per_sample) as files:
            report = make_report(run, files, Pass(gate.observe), settings.per_sample)
            if files.reports:  # As in `analyze`, the rows alone are kept.
                require_answer(report)
            verdict = gate.judge(report) if report["complete"] and report["total_samples"] else None
            files.save_report(report, lambda: page_blocks(report, verdict))
    require_answer(report)
    require_complete(report)
    require_records(report)  # Of a shard too.
    assert verdict
    return verdict


def _baseline(settings: CheckSettings) -> Baseline | None:
    given = settings.baseline
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        return Baseline(os.fspath(given), Report.load(given).data, settings)
    if not isinstance(given, Report):
        raise TokstatError(f"baseline takes a path or a Report, not a {type(given).__name__}.")
    return Baseline("report", given.data, settings)
