"""`tokstat fit`."""

from typing import Any

import typer

from tokstat.cli.options import Json, PathsUnlessTrainer, with_options
from tokstat.cli.printing import print_summary
from tokstat.settings.transform import FitSettings

EXAMPLES = (
    "tokstat fit agent.jsonl -m Qwen/Qwen3-8B --max-length 4096 --trim-tool 256 -o fit.jsonl",
    "tokstat fit chats/ -m Qwen/Qwen3-8B --max-length 2048 -o fit.jsonl --rejected rest.jsonl",
    "tokstat fit docs/ -m intfloat/e5-base --max-length 512 --prefix 'passage: ' -o rag.parquet",
)


@with_options(FitSettings)
def fit(paths: PathsUnlessTrainer = None, as_json: Json = False, *, options: dict[str, Any]) -> None:
    """Trim and split long records, so that each fits a limit."""
    from tokstat.api.fit import fit_records
    from tokstat.report.summaries import fit_blocks

    settings = FitSettings(**options)
    summary, report = fit_records(paths or None, settings)
    print_summary(report, summary, fit_blocks(report, summary), as_json)
    raise typer.Exit(0 if summary["written"] or settings.part else 1)
