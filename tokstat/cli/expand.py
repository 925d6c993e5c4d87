"""`tokstat expand`."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

from tokstat.cli.options import Json, argument, flag, with_options
from tokstat.cli.printing import print_blocks, print_json
from tokstat.settings.commands import ExpandSettings
from tokstat.text import public_name

if TYPE_CHECKING:
    from rich.console import Console

EXAMPLES = (
    "tokstat expand data.jsonl:42 -m Qwen/Qwen3-8B --max-length 512",
    "tokstat expand data.jsonl:1-20 -m Qwen/Qwen3-8B",
    "tokstat expand data.jsonl -m Qwen/Qwen3-8B --finding never_stops",
    "tokstat expand data.parquet --index 0 -m Qwen/Qwen3-8B --tokens",
    "tokstat expand --trainer-config train.yaml --index 3",
    "tokstat expand --text '<image>Who?' --image a.jpg --processor opencua",
)


@with_options(ExpandSettings)
def expand(
    place: Annotated[
        str | None, argument("PATH[:LINE]", "The record, or lines as in :1-20. Default: the file's first.")
    ] = None,
    tokens: Annotated[bool, flag("--tokens", help="List the tokens with their ids.")] = False,
    full: Annotated[bool, flag("--full", help="Do not fold runs of one token.")] = False,
    as_json: Json = False,
    *,
    options: dict[str, Any],
) -> None:
    """Show records as the model sees them. Piped, one record is its exact text."""
    from tokstat.api.expand import expand_record, expand_records, names_several

    settings = ExpandSettings(**options)
    if not names_several(place, settings):
        view = expand_record(place, settings)
        if as_json:
            print_json(view)
        else:
            _show(view, tokens, full)
    elif as_json:
        print_json([*expand_records(place, settings)])
    else:
        _show_several(expand_records(place, settings), tokens, full, settings.finding, place)


def _show_several(
    views: Iterable[dict[str, Any]], tokens: bool, full: bool, finding: str | None, place: str | None
) -> None:
    """Each under its place, with its mask marked in a pipe too."""
    from tokstat.api.expand import FIRST_FOUND
    from tokstat.report import prompt
    from tokstat.report.blocks import paragraphs
    from tokstat.report.writers.terminal import make_console, show

    console, notices, count = make_console(), dict[str, None](), 0
    marking = "" if tokens else _marking(console)
    for view in views:
        count += 1
        show(console, [prompt.heading(view, marking)])
        if "error" not in view:
            (prompt.show_tokens if tokens else prompt.show_text)(console, view, not full)
            notices |= dict.fromkeys(view["notices"])
        console.print()
    if finding and not count:
        notices[f"No record{f' in {public_name(place)}' if place else ''} has {finding}."] = None
    elif finding and count == FIRST_FOUND:
        notices[f"There may be more: `tokstat analyze --per-sample rows.csv` lists every {finding}."] = None
    print_blocks(paragraphs(*notices, tone="quiet"), stderr=True)


def _marking(console: "Console") -> str:
    return " (in [[ ]])" if console.color_system is None else " (underlined)"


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
        target = console if console.is_terminal else remarks
        target.print()
        show(target, [prompt.facts(view, _marking(console) if console.is_terminal and not tokens else "")])
    side = f"This is the {view['side']} side of a pair; see --side." if view["side"] else ""
    findings = [f"{finding['message']} [{finding['code']}]" for finding in view["findings"]]
    show(remarks, paragraphs(*view["notices"], side, tone="quiet") + paragraphs(*findings, tone="warning"))
