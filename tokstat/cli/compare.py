"""`tokstat compare`."""

from typing import Annotated, Any

from tokstat.cli.options import Json, argument, with_options
from tokstat.cli.printing import print_blocks, print_json
from tokstat.settings.commands import CompareSettings

EXAMPLES = (
    "tokstat compare before.json after.json",
    "tokstat compare qwen.json llama.json gpt.json -o comparison.html",
    "tokstat compare data.jsonl -m Qwen/Qwen3-8B -m gpt-4o --group-by lang",
)


@with_options(CompareSettings)
def compare(
    paths: Annotated[list[str], argument("PATH", "Two or more saved reports; or, with -m, data.")],
    as_json: Json = False,
    *,
    options: dict[str, Any],
) -> None:
    """Set reports, or one dataset under several models, side by side."""
    from tokstat.api.compare import compare_reports

    comparison, blocks = compare_reports(paths, CompareSettings(**options))
    if as_json:
        print_json(comparison)
    else:
        print_blocks(blocks)
