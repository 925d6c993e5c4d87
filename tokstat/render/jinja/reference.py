"""transformers' own renderer: for `--engine reference`, and for what it does around a template."""

from collections.abc import Callable
from contextlib import nullcontext
from datetime import datetime
from types import SimpleNamespace
from typing import Any

from tokstat.conversation import Message
from tokstat.locks import TRANSFORMERS_LOCK, loading_transformers
from tokstat.render.jinja.sandbox import CharRange

OPTIONS = frozenset({"continue_final_message"})
"""What `apply_chat_template` acts on itself, and does not pass to the template."""
_SCALARS = frozenset({str, int, float, bool, type(None)})


def is_json(value: Any) -> bool:
    """Other objects, such as the dates of a Parquet file, have methods that a template must not reach."""
    if type(value) is dict:
        return _SCALARS.issuperset(map(type, value)) and all(map(is_json, value.values()))
    return (
        all(map(is_json, value)) if type(value) is list else type(value) in _SCALARS or isinstance(value, str)
    )


def reference(
    source: str, now: datetime, tagged: bool
) -> Callable[[list[Message], list[Any] | None, dict[str, Any]], tuple[str, list[CharRange]]]:
    """A function from messages, tools and variables to the text and its generation spans."""
    from unittest.mock import patch

    with loading_transformers():
        from transformers.utils import chat_template_utils

    # transformers has no argument for the date.
    clock = patch.object(chat_template_utils, "datetime", SimpleNamespace(now=lambda: now))
    dated = clock if "strftime_now" in source else nullcontext()

    def run(
        messages: list[Message], tools: list[Any] | None, variables: dict[str, Any]
    ) -> tuple[str, list[CharRange]]:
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
