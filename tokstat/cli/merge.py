"""`tokstat merge`."""

from typing import Annotated, Any

from tokstat.cli.options import Full, Json, argument, with_options
from tokstat.cli.printing import print_report
from tokstat.settings.commands import ReportOutput

EXAMPLES = (
    "tokstat analyze data/ -m ./model --shard 0/2 -o part0.json",
    "tokstat analyze data/ -m ./model --shard 1/2 -o part1.json",
    "tokstat merge part0.json part1.json -o report.json",
)


@with_options(ReportOutput)
def merge(
    parts: Annotated[list[str], argument("PART.json", "The report of every shard.")],
    as_json: Json = False,
    full: Full = False,
    *,
    options: dict[str, Any],
) -> None:
    """Join the reports of shards into the report of the whole."""
    from tokstat.api.merge import merge_files

    print_report(merge_files(parts, ReportOutput(**options)), as_json, full)
