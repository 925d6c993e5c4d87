"""`tokstat check`."""

import sys
from typing import Annotated, Any, Literal

import typer

from tokstat.cli.options import Json, PathsUnlessTrainer, flag, with_options
from tokstat.cli.printing import print_blocks
from tokstat.errors import TokstatError
from tokstat.settings.commands import CheckSettings

EXAMPLES = (
    "tokstat check data/ -m Qwen/Qwen3-8B --max-length 4096 --max-over 1%",
    "tokstat check data.jsonl -m gpt-4o --fail-on warning --ignore duplicate",
    "tokstat check data/ -m ./model --baseline main.json --output-format github",
)
_OutputFormat = Literal["text", "json", "github", "markdown", "junit"]


@with_options(CheckSettings)
def check(
    paths: PathsUnlessTrainer = None,
    output_format: Annotated[
        _OutputFormat | None,
        flag("--output-format", metavar="FORMAT", help="text (default), json, github, markdown or junit."),
    ] = None,
    as_json: Json = False,
    *,
    options: dict[str, Any],
) -> None:
    """Gate a dataset in CI. Exits with 0 if it passes, 1 if it fails, 2 if it cannot be judged."""
    from tokstat.api.check import judge
    from tokstat.report.verdict import verdict_blocks
    from tokstat.report.verdict_formats import FORMATS, github_command

    if as_json and output_format not in (None, "json"):
        raise TokstatError(f"--json and --output-format {output_format} disagree. Give one of them.")
    chosen = "json" if as_json else output_format or "text"
    try:
        verdict = judge(paths or None, CheckSettings(**options))
    except TokstatError as error:
        if chosen != "github":
            raise
        # GitHub reads commands from stderr too, and an error can quote file names and data.
        sys.stderr.write(github_command("error", str(error), title="tokstat could not judge") + "\n")
        raise typer.Exit(2) from None
    if chosen == "text":
        print_blocks(verdict_blocks(verdict))
    else:
        sys.stdout.buffer.write(FORMATS[chosen](verdict).encode())  # UTF-8, whatever the locale.
    raise typer.Exit(0 if verdict.passed else 1)
