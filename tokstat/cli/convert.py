"""`tokstat convert`."""

from typing import Any

import typer

from tokstat.cli.options import Json, PathsUnlessTrainer, with_options
from tokstat.cli.printing import print_summary
from tokstat.settings.transform import ConvertSettings

EXAMPLES = (
    "tokstat convert raw/ -m Qwen/Qwen3-8B -o train.jsonl",
    "tokstat convert chats.jsonl --to sharegpt -o sharegpt.json",
    "tokstat convert --trainer-config sft.yaml --to ids -o ids.jsonl",
)


@with_options(ConvertSettings)
def convert(paths: PathsUnlessTrainer = None, as_json: Json = False, *, options: dict[str, Any]) -> None:
    """Write records in the shape that a trainer or a template takes."""
    from tokstat.api.convert import convert_records
    from tokstat.report.summaries import convert_blocks

    summary, report = convert_records(paths or None, ConvertSettings(**options))
    print_summary(report, summary, convert_blocks(report, summary), as_json)
    raise typer.Exit(1 if summary["rejected"] else 0)
