"""`merge`."""

from collections.abc import Sequence

from tokstat.api.outputs import Outputs
from tokstat.errors import TokstatError
from tokstat.report.build.merge import merge
from tokstat.report.completeness import require_answer
from tokstat.report.model import Report
from tokstat.report.schema import ReportData
from tokstat.settings.commands import ReportOutput


def merge_files(parts: Sequence[str], settings: ReportOutput) -> ReportData:
    if twice := next((part for at, part in enumerate(parts) if part in parts[:at]), None):
        raise TokstatError(f"{twice} is named twice, so the shards overlap. Name each once.")
    with Outputs(parts, settings.output) as files:
        report = merge({part: Report.load(part).data for part in parts})
        require_answer(report)
        files.save_report(report)
    return report
