"""`tokstat expand`."""

import sys
from typing import Annotated, Any, Literal

import typer

from tokstat.cli.options import Json, option, reads_data
from tokstat.errors import TokstatError

EXAMPLES = (
    "tokstat expand data.jsonl:42 -m Qwen/Qwen3-8B --max-length 512",
    "tokstat expand data.parquet --index 0 -m Qwen/Qwen3-8B --tokens",
    "tokstat expand --text '<image>Who?' --image a.jpg --processor opencua",
)
_UNUSED = (
    "max_samples",
    "group_by",
    "epochs",
    "batch_size",
    "price_per_million",
    "workers",
    "shard",
    "scheduler",
)


@reads_data(without=_UNUSED)
def expand(
    place: Annotated[
        str | None,
        typer.Argument(
            metavar="PATH[:LINE]", help="The record. Default: the file's first.", show_default=False
        ),
    ] = None,
    index: Annotated[
        int | None, option("--index", metavar="N", help="The record's position in its file, from 0.")
    ] = None,
    side: Annotated[
        Literal["chosen", "rejected"] | None,
        option("--side", metavar="SIDE", help="chosen or rejected. Default: the longer."),
    ] = None,
    text: Annotated[
        str | None, option("--text", metavar="TEXT", help="A prompt in the place of a record.")
    ] = None,
    image: Annotated[
        list[str] | None, option("--image", metavar="FILE", help="An image for --text. Repeatable.")
    ] = None,
    video: Annotated[
        list[str] | None, option("--video", metavar="FILE", help="A video for --text. Repeatable.")
    ] = None,
    audio: Annotated[
        list[str] | None, option("--audio", metavar="FILE", help="A clip for --text. Repeatable.")
    ] = None,
    tokens: Annotated[bool, option("--tokens", help="List the tokens with their ids.")] = False,
    full: Annotated[bool, option("--full", help="Do not fold runs of one token.")] = False,
    as_json: Json = False,
    *,
    options: dict[str, Any],
) -> None:
    """Show one record as the model sees it. Piped, that is the exact text."""
    from tokstat.run.runner import Run
    from tokstat.run.settings import Settings
    from tokstat.run.single import expand_record, prompt_record, split_place

    media = {"image": image or [], "video": video or [], "audio": audio or []}
    if (place is None) == (text is None) and (place is not None or not any(media.values())):
        raise TokstatError("name a record, as in data.jsonl:3, or pass --text, but not both.")
    if place is None:
        if index is not None or side:
            raise TokstatError("--index and --side choose from a file, so they cannot go with --text.")
        # A config file may say what shape the dataset has, which is not this prompt's.
        run = Run([], Settings.of(options | {"format": None, "fields": None}))
        view = expand_record(run, record=prompt_record(run, text or "", media))
    else:
        path, line = split_place(place)
        if any(media.values()):
            raise TokstatError("--image, --video and --audio go with --text; a record names its own media.")
        if index is not None and (line is not None or index < 0):
            raise TokstatError("--index counts from 0, and takes the place of :LINE. Give one of them.")
        view = expand_record(Run(path, Settings.of(options)), line, index or 0, side)
    if as_json:
        from tokstat.report.model import to_json

        sys.stdout.write(to_json(view))
    else:
        _show(view, tokens, full)


def _show(view: dict[str, Any], tokens: bool, full: bool) -> None:
    from tokstat.report import prompt
    from tokstat.report.terminal import make_console, paragraph

    console, remarks = make_console(), make_console(stderr=True)
    if tokens:
        prompt.show_tokens(console, view, console.is_terminal and not full)
    elif console.is_terminal:
        prompt.show_text(console, view, not full)
    else:
        sys.stdout.buffer.write(view["text"].encode(errors="backslashreplace"))
    sys.stdout.flush()
    if console.is_terminal or "max_length" in view or "thinking_budget" in view:
        marked = console.is_terminal and not tokens
        prompt.show_facts(console if console.is_terminal else remarks, view, marked)
    notices = view["notices"] + (
        [f"This is the {view['side']} side of a pair; see --side."] if view["side"] else []
    )
    for notice in notices:
        paragraph(remarks, notice, "dim")
    for finding in view["findings"]:
        paragraph(remarks, f"{finding['message']} [{finding['code']}]", "yellow")
