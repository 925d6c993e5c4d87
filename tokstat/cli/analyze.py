"""`tokstat analyze`."""

from typing import Any

from tokstat.cli.options import Full, Json, PathsUnlessTrainer, with_options
from tokstat.cli.printing import print_report
from tokstat.settings.commands import AnalyzeSettings

EXAMPLES = (
    "tokstat analyze data.jsonl -m Qwen/Qwen3-8B",
    "tokstat analyze data/ -m gpt-4o --group-by source -o report.html",
    "tokstat analyze --trainer-config train.yaml",
    "tokstat analyze -- swift sft --model Qwen/Qwen3-8B --dataset data.jsonl",
    "tokstat analyze data.parquet -m ./checkpoint --max-length 4096",
)


@with_options(AnalyzeSettings)
def analyze(
    paths: PathsUnlessTrainer = None, as_json: Json = False, full: Full = False, *, options: dict[str, Any]
) -> None:
    """Measure a dataset: lengths, where tokens go, and what limits cost."""
    from tokstat.api.analyze import analyze

    print_report(analyze(paths or None, **options).data, as_json, full)
