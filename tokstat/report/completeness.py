"""Refusing a report that counted nothing, or not all of its input."""

from collections.abc import Sequence

from tokstat.errors import TokstatError
from tokstat.report.schema import ReportData
from tokstat.report.subject import stopped_records
from tokstat.text import plural


def _first_faults(report: ReportData, codes: Sequence[str] | None = None) -> str:
    errors = [
        one for one in report["findings"] if (one["code"] in codes if codes else one["severity"] == "error")
    ]
    examples = [example for one in errors for example in one["examples"][: 5 if codes else 1]]
    return "".join(f"\n  {one['file']}:{one['line']}: {one['message']}" for one in examples)


def require_records(report: ReportData) -> None:
    if not report["total_samples"]:
        faults = _first_faults(report)
        if not (read := report["records"]["read"]):
            raise TokstatError(
                f"no record could be read.{faults}" if faults else "the input holds no record."
            )
        # When every record is invalid, the shape was more likely mistaken than the data is broken.
        if any(one["code"] == "invalid_record" for one in report["findings"]):
            faults += "\nIf the records have another shape, say where their text is with --field or --format."
        raise TokstatError(f"none of {plural(read, 'record')} could be counted.{faults}")


def require_answer(report: ReportData) -> None:
    """Records that only a trainer's limit stops were measured, so their report has a plan.

    One shard of many may be empty.
    """
    if not (stopped_records(report) or report["provenance"]["shard"]):
        require_records(report)


def require_complete(report: ReportData, subject: str = "the input") -> None:
    if not report["complete"]:
        raise TokstatError(f"part of {subject} is unread.{_first_faults(report, ['damaged_file'])}")
