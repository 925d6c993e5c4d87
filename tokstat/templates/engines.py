"""The two ways to run a template: our sandbox, and transformers itself."""

from collections.abc import Callable
from contextlib import nullcontext
from datetime import datetime
from functools import partial
from types import SimpleNamespace
from typing import Any

import jinja2

from tokstat.conversation import Message
from tokstat.errors import TokstatError, describe
from tokstat.locks import TRANSFORMERS_LOCK, loading_transformers
from tokstat.templates.rendered import Span
from tokstat.templates.sandbox import Sandbox

Engine = Callable[[list[Message], list[Any] | None, dict[str, Any]], tuple[str, list[Span]]]
"""From messages, tools and variables to the text and its generation spans."""
Render = Callable[[list[Message], list[Any] | None], str | None]
"""A render for probing and labelling, which gives None where the template raises."""

OPTIONS = frozenset({"continue_final_message"})
"""What `apply_chat_template` acts on itself, and does not pass to the template."""
RESERVED = frozenset({"messages", "conversations", "tools", "chat_template", "return_assistant_tokens_mask"})
"""Names that a variable cannot have."""
_SCALARS = frozenset({str, int, float, bool, type(None)})


def is_json(value: Any) -> bool:
    """Other objects, such as the dates of a Parquet file, have methods that a template must not reach."""
    if type(value) is dict:
        return _SCALARS.issuperset(map(type, value)) and all(map(is_json, value.values()))
    return all(map(is_json, value)) if type(value) is list else type(value) in _SCALARS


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

    with loading_transformers():
        from transformers.utils import chat_template_utils

    # transformers has no argument for the date.
    clock = patch.object(chat_template_utils, "datetime", SimpleNamespace(now=lambda: now))
    dated = clock if "strftime_now" in source else nullcontext()

    def run(
        messages: list[Message], tools: list[Any] | None, variables: dict[str, Any]
    ) -> tuple[str, list[Span]]:
        if variables.get("continue_final_message") and variables.get("add_generation_prompt"):
            raise ValueError("continue_final_message and add_generation_prompt exclude each other")
        with TRANSFORMERS_LOCK, dated:
            texts, spans = chat_template_utils.render_jinja_template(
                [messages],
                tools=tools,
                chat_template=source,
                return_assistant_tokens_mask=tagged,
                **variables,
            )
        return texts[0], spans[0] if tagged else []

    return run


def lenient(engine: Engine, variables: dict[str, Any]) -> Render:
    def render(messages: list[Message], tools: list[Any] | None) -> str | None:
        try:
            return engine(messages, tools, variables)[0]
        except Exception:
            return None

    return render
