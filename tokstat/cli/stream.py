"""`tokstat stream`: split and count a streamed model response."""

from typing import Annotated, Any

import typer

from tokstat.cli.options import argument, flag, with_options
from tokstat.settings.shared import TokenizerSettings

EXAMPLES: tuple[str, ...] = (
    "tokstat stream sample_data/stream.sse --thinking-budget 64",
    "curl -sN $URL/v1/chat/completions --json @request.json | tokstat stream -",
    "tokstat stream reply.jsonl --starts-inside -m Qwen/Qwen3-8B --json",
)


@with_options(TokenizerSettings)
def stream(
    path: Annotated[str, argument("PATH", "Server-sent events or JSON Lines; - reads standard input.")],
    thinking_budget: Annotated[
        int | None, typer.Option(metavar="N", help="Show the share of this budget that the thinking used.")
    ] = None,
    think_tags: Annotated[
        str, typer.Option(metavar="OPEN,CLOSE", help="The markers around thinking inside the text.")
    ] = "<think>,</think>",
    starts_inside: Annotated[
        bool, flag("--starts-inside", help="The prompt has already opened the think block.")
    ] = False,
    choice: Annotated[int, typer.Option(metavar="N", min=0, help="Which of several choices to follow.")] = 0,
    as_json: Annotated[bool, flag("--json", help="Print one JSON event per line.")] = False,
    *,
    options: dict[str, Any],
) -> None:
    """Split a streamed model response into thinking and answer, and count both.

    Counts come from the server's usage, else from --model, else from the chunks, as an estimate.
    """
    from tokstat.cli.stream_relay import Feed, relay
    from tokstat.cli.stream_view import JsonView, TerminalView
    from tokstat.conversation import ThinkTags
    from tokstat.reasoning import ThinkingStreamParser

    tags = ThinkTags.parse(think_tags)
    feed = Feed(path)  # First, so that chunks are timed while a tokenizer loads.
    count, exact = None, True
    if options.get("tokenizer") or options.get("model"):
        from tokstat.backends import resolve

        resolved = resolve(**options)
        count, exact = resolved.open().count, resolved.exact
    parser = ThinkingStreamParser(
        count, think_tags=tags, starts_inside=starts_inside, choice=choice, exact=exact, clock=feed.clock
    )
    view = JsonView() if as_json else TerminalView(None if starts_inside else tags, choice)
    raise typer.Exit(relay(feed, parser, view, choice, thinking_budget))
