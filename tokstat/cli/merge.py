"""`tokstat merge`."""

from typing import Annotated

import typer

from tokstat.cli.analyze import print_report
from tokstat.cli.options import Json, Output
from tokstat.errors import TokstatError

EXAMPLES = (
    "tokstat analyze data/ -m ./model --shard 0/2 -o part0.json",
    "tokstat analyze data/ -m ./model --shard 1/2 -o part1.json",
    "tokstat merge part0.json part1.json -o report.json",
)


def merge(
    parts: Annotated[
        list[str],
        typer.Argument(metavar="PART.json", help="The report of every shard.", show_default=False),
    ],
    as_json: Json = False,
    output: Output = None,
) -> None:
    """Join the reports of shards into the report of the whole."""
    from tokstat.report import merge as merging
    from tokstat.report.model import Report, check_suffixes
    from tokstat.report.outputs import check_targets, require_records

    if twice := next((part for at, part in enumerate(parts) if part in parts[:at]), None):
        raise TokstatError(f"{twice} is named twice, so the shards overlap. Name each once.")
    check_targets(output or (), parts)
    check_suffixes(output or ())
    report = merging.merge({part: Report.load(part) for part in parts})
    require_records(report)
    for path in output or ():
        report.save(path)
    print_report(report, as_json)
