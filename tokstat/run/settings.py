"""The options of a run. The command's flags and `tokstat.analyze` both arrive here."""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from numbers import Real
from typing import Any

from tokstat.errors import TokstatError
from tokstat.text import excerpt, suggest

_CHOICES = {
    "method": (None, "template", "openai", "flat", "raw"),
    "engine": ("auto", "reference"),
    "truncate": ("right", "left"),
}
_TEXTS = (
    "tokenizer", "revision", "think_tags", "format", "encoding", "delimiter", "records_key", "processor",
    "media_preset", "assume_image_size", "assume_video_size", "group_by", "scheduler",
)  # fmt: skip
_TYPES: tuple[tuple[tuple[str, ...], Any, str], ...] = (
    (_TEXTS, str, "a string"),
    (("model", "chat_template", "media_root"), str | os.PathLike, "a name or a path"),
    (("trust_remote_code", "add_generation_prompt"), bool, "True or False"),
    (("template_args", "fields", "processor_args", "storage_options"), Mapping, "a dict"),
    (("assume_audio_seconds", "epochs", "price_per_million"), Real, "a number"),
)
"""What typer ensures for flags, and a Python caller can get wrong."""
_NOT_VARIABLES = {
    "messages": "They come from each record.",
    "tools": "They come from each record; see --field tools=PATH.",
    "chat_template": "Pass --chat-template.",
    "continue_final_message": "Set it in each record's chat_template_kwargs.",
}
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


@dataclass(frozen=True)
class Settings:
    """docs/commands.md explains each, under its flag."""

    tokenizer: str | None = None
    model: str | os.PathLike[str] | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    method: str | None = None
    engine: str = "auto"

    chat_template: str | os.PathLike[str] | None = None
    template_args: Mapping[str, Any] = field(default_factory=dict)
    add_generation_prompt: bool = False
    date: str | None = None
    think_tags: str | None = None

    format: str | None = None
    fields: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    delimiter: str | None = None
    records_key: str | None = None
    max_record_size: int | str = "64MiB"
    max_samples: int | None = None
    storage_options: dict[str, Any] | None = None

    processor: str | None = None
    processor_args: Mapping[str, Any] = field(default_factory=dict)
    media_preset: str = "hf"
    media_root: str | os.PathLike[str] | None = None
    assume_image_size: str | None = None
    assume_video_size: str | None = None
    assume_audio_seconds: float | None = None

    group_by: str | None = None
    max_length: Sequence[int] = ()
    truncate: str = "right"
    thinking_budget: Sequence[int] = ()
    epochs: float | None = None
    batch_size: int | None = None
    price_per_million: float | None = None

    workers: int | None = None
    shard: str | None = None
    scheduler: str | None = None
    executor: Any = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        """Settings from keyword arguments, in which None means the default."""
        known = [one.name for one in fields(cls)]
        for name in options:
            if name not in known:
                raise TokstatError(f"there is no option {name!r}.{suggest(name, known)}")
        return cls(**{name: value for name, value in options.items() if value is not None})

    def __post_init__(self) -> None:
        self._check_types()
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise self._bad(name, f"one of {', '.join(filter(None, choices))}")
        for name, least in (("max_length", 1), ("thinking_budget", 0)):
            given = getattr(self, name)
            values = list(given) if isinstance(given, Collection) else [given]
            if not all(_whole(value) and least <= value < 1 << 48 for value in values):
                raise self._bad(name, f"a whole number from {least} up")
            object.__setattr__(self, name, tuple(sorted({*map(int, values)})))
        for name in ("max_samples", "batch_size", "workers"):
            if (value := getattr(self, name)) is not None:
                if not (_whole(value) and value > 0):
                    raise self._bad(name, "a whole number from 1 up")
                object.__setattr__(self, name, int(value))
        for name in self.template_args:
            if name in _NOT_VARIABLES:
                raise TokstatError(f"--template-arg cannot set {name}. {_NOT_VARIABLES[name]}")
        if self.epochs is not None and not 0 < self.epochs < 1e9:
            raise self._bad("epochs", "a number above 0")
        if self.price_per_million is not None and not 0 <= self.price_per_million < math.inf:
            raise self._bad("price_per_million", "a price from 0 up")
        if self.group_by == "":
            raise self._bad("group_by", "a field such as source")
        if self.part and self.max_samples is not None:
            raise TokstatError(
                "--max-samples cannot go with --shard: a shard does not know what came before it."
            )
        if self.scheduler and self.executor:
            raise TokstatError("pass a scheduler or an executor, not both.")

    def _check_types(self) -> None:
        for names, kind, wanted in _TYPES:
            for name in names:
                if (value := getattr(self, name)) is not None and not isinstance(value, kind):
                    raise TokstatError(f"{name} takes {wanted}, not {excerpt(repr(value))}.")
                if kind is Real and value is not None and type(value) is not int:
                    object.__setattr__(self, name, float(value))  # JSON does not take numpy's numbers.
        if not all(isinstance(path, str) for path in self.fields.values()):
            raise TokstatError(f"fields takes one path for each key, not {excerpt(repr(self.fields))}.")

    def _bad(self, name: str, wanted: str) -> TokstatError:
        value = getattr(self, name)
        shown = ", ".join(map(repr, value)) if isinstance(value, list | tuple) else repr(value)
        return TokstatError(f"--{name.replace('_', '-')} takes {wanted}, not {shown}.")

    @property
    def part(self) -> tuple[int, int] | None:
        if self.shard is None:
            return None
        found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", str(self.shard).strip())
        if not found or int(found[1]) >= int(found[2]):
            raise self._bad("shard", "I/N with I from 0 to N-1, as in 0/4")
        return int(found[1]), int(found[2])

    @property
    def max_record_bytes(self) -> int:
        found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([kmg]?)(?:i?b)?", str(self.max_record_size).lower())
        if not found or (size := int(float(found[1]) * _UNITS[found[2]])) < 1:
            raise self._bad("max_record_size", "a size such as 256MiB")
        return size

    @property
    def now(self) -> datetime:
        try:
            return datetime.now() if self.date is None else datetime.fromisoformat(str(self.date))
        except ValueError:
            raise self._bad("date", "a date such as 2026-03-14") from None


def _whole(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool)
