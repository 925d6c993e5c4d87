"""The two ways to run a template: our sandbox, and transformers itself for `--engine reference`."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from types import SimpleNamespace
from typing import Any

import jinja2

from tokstat.conversation import Message
from tokstat.errors import TokstatError, describe
from tokstat.templates.rendered import Span
from tokstat.templates.sandbox import Sandbox

Engine = Callable[[list[Message], list[Any] | None, dict[str, Any]], tuple[str, list[Span]]]
"""From messages, tools and variables to the text and its generation spans."""
Render = Callable[[list[Message], list[Any] | None], str | None]
"""A render for probing and labelling, which gives None where the template raises."""


def sandboxed(source: str, now: datetime) -> Engine:
    sandbox = Sandbox(now)
    try:
        return partial(sandbox.run, sandbox.from_string(source))
    except (jinja2.TemplateSyntaxError, SyntaxError, RecursionError) as error:
        line = f" on line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise TokstatError(
            f"the chat template is not valid Jinja{line}: {describe(error)} "
            "Fix it, or pass another --chat-template."
        ) from error


def reference(source: str, now: datetime, tagged: bool) -> Engine:
    from unittest.mock import patch

    from transformers.utils import chat_template_utils

    def run(
        messages: list[Message], tools: list[Any] | None, variables: dict[str, Any]
    ) -> tuple[str, list[Span]]:
        texts, spans = chat_template_utils.render_jinja_template(
            [messages], tools=tools, chat_template=source, return_assistant_tokens_mask=tagged, **variables
        )
        return texts[0], spans[0] if tagged else []

    if "strftime_now" not in source:
        return run
    # transformers has no argument for the date.
    return patch.object(chat_template_utils, "datetime", SimpleNamespace(now=lambda: now))(run)


def lenient(engine: Engine, variables: dict[str, Any]) -> Render:
    def render(messages: list[Message], tools: list[Any] | None) -> str | None:
        try:
            return engine(messages, tools, variables)[0]
        except Exception:
            return None

    return render
