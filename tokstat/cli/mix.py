"""`tokstat mix`."""

from typing import Annotated, Any

import typer

from tokstat.cli.options import Json, argument, with_options
from tokstat.cli.printing import print_summary
from tokstat.settings.transform import MixSettings

EXAMPLES = (
    "tokstat mix chat.jsonl=0.7 math.parquet=0.3 -m Qwen/Qwen3-8B --budget 200k -o train.jsonl",
    "tokstat mix chat/=90% tools.json=10% --budget 50k --by samples --max-repeats 4 -o train.parquet",
    "tokstat mix a.jsonl=0.5 b.csv=0.5 -m gpt-4o --budget 1M --dedupe --against test.jsonl -o train.jsonl",
)
SourcesWithShares = Annotated[
    list[str], argument("PATH=SHARE", "A file, folder, glob or URL, and its share: 0.3 or 30%.")
]


@with_options(MixSettings)
def mix(sources: SourcesWithShares, as_json: Json = False, *, options: dict[str, Any]) -> None:
    """Draw a shuffled mixture of sources, to shares of a budget."""
    from tokstat.api.mix import mix_records
    from tokstat.report.summaries import mix_blocks

    summary, report = mix_records(sources, MixSettings(**options))
    print_summary(report, summary, mix_blocks(report, summary), as_json)
    raise typer.Exit(0 if summary["samples"] and not summary["unwritable"] else 1)
