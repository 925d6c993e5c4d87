"""`tokstat compare`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tokstat.cli.options import Json, option
from tokstat.errors import TokstatError

EXAMPLES = (
    "tokstat compare before.json after.json",
    "tokstat compare qwen.json llama.json gpt.json -o comparison.md",
)


def compare(
    reports: Annotated[
        list[str],
        typer.Argument(metavar="REPORT.json", help="Two or more saved reports.", show_default=False),
    ],
    as_json: Json = False,
    output: Annotated[
        list[str] | None,
        option(
            "--output", "-o", metavar="FILE", help="Save the comparison: JSON, or .md by suffix. Repeatable."
        ),
    ] = None,
) -> None:
    """Set reports side by side, with each one's change against the first."""
    from tokstat.files import atomic_write
    from tokstat.report import compare as comparing
    from tokstat.report.model import MISTAKEN, WRITERS, Report, to_json
    from tokstat.report.outputs import check_targets
    from tokstat.report.terminal import make_console

    if len(reports) < 2:
        raise TokstatError("compare needs two or more reports, as in `tokstat compare A.json B.json`.")
    check_targets(output or (), reports)
    kinds = {path: WRITERS.get(Path(path).suffix.lower()) for path in output or ()}
    for path, kind in kinds.items():
        if kind == "html" or Path(path).suffix.lower() in MISTAKEN:
            form = (kind or Path(path).suffix[1:]).upper()
            raise TokstatError(f"a comparison cannot be saved as {form}. End --output in .md or .json.")
    comparison = comparing.compare([(path, Report.load(path).to_dict()) for path in reports])
    for path, kind in kinds.items():
        with atomic_write(path) as file:
            file.write((comparing.to_markdown if kind else to_json)(comparison).encode())
    if as_json:
        sys.stdout.write(to_json(comparison))
    else:
        comparing.show(make_console(), comparison)
