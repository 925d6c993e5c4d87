"""Printing a command's result. Imports stay late here, for the sake of `--help`."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tokstat.text import printable, with_public_urls

if TYPE_CHECKING:
    from tokstat.report.blocks import Block
    from tokstat.report.schema import ReportData


def print_message(text: str) -> None:
    """To stderr. The text may quote any argument."""
    sys.stderr.write(f"{printable(with_public_urls(text), keep_lines=True)}\n")


def print_json(data: object, *, stderr: bool = False) -> None:
    from tokstat.report.model import to_json

    (sys.stderr if stderr else sys.stdout).write(to_json(data))


def print_blocks(blocks: "Iterable[Block]", *, stderr: bool = False) -> None:
    from tokstat.report.writers.terminal import make_console, show

    show(make_console(stderr=stderr), blocks)


def print_report(report: "ReportData", as_json: bool, full: bool) -> None:
    """Print the report, and then end the command with an error if it is incomplete."""
    from tokstat.report.completeness import require_complete
    from tokstat.report.overview import report_blocks

    if as_json:
        print_json(report)
    else:
        print_blocks(report_blocks(report, full))
    require_complete(report)


def print_summary(
    report: "ReportData", summary: dict[str, Any], blocks: "Iterable[Block]", as_json: bool
) -> None:
    """The same for a command that writes records. If they went to stdout, it uses stderr."""
    from tokstat.report.completeness import require_complete

    stderr = "-" in (summary["output"], summary.get("rejected_output"))
    if as_json:
        print_json(summary, stderr=stderr)
    else:
        print_blocks(blocks, stderr=stderr)
    require_complete(report)
