"""transformers' own renderer: for `--engine reference`, and for what it does around a template."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from tokstat.conversation import Message
from tokstat.locks import TRANSFORMERS_LOCK, loading_transformers
from tokstat.render.jinja.sandbox import CharRange, DictBuilder, PublicNamespace

OPTIONS = frozenset({"continue_final_message"})
"""What `apply_chat_template` acts on itself, and does not pass to the template."""
_SCALARS = frozenset({str, int, float, bool, type(None)})
_HARMLESS = _SCALARS | {bytes, date, datetime, time, timedelta, Decimal}


def is_json(value: Any) -> bool:
    """Other objects, such as the dates of a Parquet file, have methods that a template must not reach."""
    if type(value) is dict:
        return _SCALARS.issuperset(map(type, value)) and all(map(is_json, value.values()))
    return (
        all(map(is_json, value)) if type(value) is list else type(value) in _SCALARS or isinstance(value, str)
    )


class _Opaque:
    """Prints as an object does, and has none of its methods."""

    def __init__(self, value: Any) -> None:
        self._str, self._repr = str(value), repr(value)

    def __str__(self) -> str:
        return self._str

    def __repr__(self) -> str:
        return self._repr


def _guarded(value: Any) -> Any:
    """Without the objects through which a template could write a file, such as images and arrays."""
    if isinstance(value, Mapping):
        return {_guarded(key): _guarded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_guarded, value))
    if isinstance(value, str):
        return str.__str__(value)
    if getattr(value, "shape", None) == ():  # A number from numpy.
        value = value.item()
    return value if type(value) in _HARMLESS else _Opaque(value)


def reference(
    source: str, now: datetime, tagged: bool
) -> Callable[[list[Message], list[Any] | None, dict[str, Any]], tuple[str, list[CharRange]]]:
    """A function from messages, tools and variables to the text and its generation spans."""
    from unittest.mock import patch

    with loading_transformers():
        from transformers.utils import chat_template_utils

    render = chat_template_utils.render_jinja_template
    # Older releases hand a template any object as it is, and Jinja's own `dict` and `namespace`.
    unguarded = render([[]], chat_template="{{ day.year }}", day=now)[0] == [str(now.year)]
    # transformers has no argument for the date.
    clock = patch.object(chat_template_utils, "datetime", SimpleNamespace(now=lambda: now))
    dated = clock if "strftime_now" in source else nullcontext()

    def run(
        messages: list[Message], tools: list[Any] | None, variables: dict[str, Any]
    ) -> tuple[str, list[CharRange]]:
        if variables.get("continue_final_message") and variables.get("add_generation_prompt"):
            raise ValueError("continue_final_message and add_generation_prompt exclude each other")
        if unguarded:
            messages, tools, variables = _guarded((messages, tools, variables))
            variables = {"dict": DictBuilder(), "namespace": PublicNamespace} | variables
        with TRANSFORMERS_LOCK, dated:
            texts, spans = render(
                [messages],
                tools=tools,
                chat_template=source,
                return_assistant_tokens_mask=tagged,
                **variables,
            )
        return texts[0], spans[0] if tagged else []

    return run
