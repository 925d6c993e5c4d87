"""`tokstat expand`."""

import sys
from typing import Annotated, Any

import typer

from tokstat.cli.options import Json, flag, with_options
from tokstat.settings.commands import ExpandSettings

EXAMPLES = (
    "tokstat expand data.jsonl:42 -m Qwen/Qwen3-8B --max-length 512",
    "tokstat expand data.parquet --index 0 -m Qwen/Qwen3-8B --tokens",
    "tokstat expand --trainer-config train.yaml --index 3",
    "tokstat expand --text '<image>Who?' --image a.jpg --processor opencua",
)


@with_options(ExpandSettings)
def expand(
    place: Annotated[
        str | None,
        typer.Argument(
            metavar="PATH[:LINE]", help="The record. Default: the file's first.", show_default=False
        ),
    ] = None,
    tokens: Annotated[bool, flag("--tokens", help="List the tokens with their ids.")] = False,
    full: Annotated[bool, flag("--full", help="Do not fold runs of one token.")] = False,
    as_json: Json = False,
    *,
    options: dict[str, Any],
) -> None:
    """Show one record as the model sees it. Piped, that is the exact text."""
    from tokstat.api.expand import expand_record

    view = expand_record(place, ExpandSettings(**options))
    if as_json:
        from tokstat.report.model import to_json

        sys.stdout.write(to_json(view))
    else:
        _show(view, tokens, full)


def _show(view: dict[str, Any], tokens: bool, full: bool) -> None:
    from tokstat.report import prompt
    from tokstat.report.blocks import paragraphs
    from tokstat.report.writers.terminal import make_console, show

    console, remarks = make_console(), make_console(stderr=True)
    if tokens:
        prompt.show_tokens(console, view, console.is_terminal and not full)
    elif console.is_terminal:
        prompt.show_text(console, view, not full)
    else:
        sys.stdout.buffer.write(view["text"].encode(errors="backslashreplace"))
    sys.stdout.flush()
    if console.is_terminal or view.keys() & {"max_length", "thinking_budget", "trainer"}:
        marking = " (in [[ ]])" if console.color_system is None else " (underlined)"
        target = console if console.is_terminal else remarks
        target.print()
        show(target, [prompt.facts(view, marking if console.is_terminal and not tokens else "")])
    side = f"This is the {view['side']} side of a pair; see --side." if view["side"] else ""
    findings = [f"{finding['message']} [{finding['code']}]" for finding in view["findings"]]
    show(remarks, paragraphs(*view["notices"], side, tone="quiet") + paragraphs(*findings, tone="warning"))
