"""`tokstat filter`."""

from typing import Any

import typer

from tokstat.cli.options import Json, PathsUnlessTrainer, with_options
from tokstat.cli.printing import print_summary
from tokstat.settings.commands import FilterSettings

EXAMPLES = (
    "tokstat filter data.jsonl -m Qwen/Qwen3-8B --max-length 4096 -o kept.jsonl",
    "tokstat filter data/ --dedupe -o kept.parquet --rejected rest.parquet",
    "tokstat filter data.jsonl --fail-on warning -o - | shuf > train.jsonl",
)


@with_options(FilterSettings)
def filter(paths: PathsUnlessTrainer = None, as_json: Json = False, *, options: dict[str, Any]) -> None:
    """Write the records that pass the rules, in order."""
    from tokstat.api.filter import filter_records
    from tokstat.report.summaries import filter_blocks

    settings = FilterSettings(**options)
    summary, report = filter_records(paths or None, settings)
    print_summary(report, summary, filter_blocks(report, summary), as_json)
    raise typer.Exit(0 if summary["kept"] or settings.part else 1)
