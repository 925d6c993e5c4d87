"""What a worker needs of a TRL config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TrlOptions:
    command: str
    templates: Mapping[str, str]
    arguments: Mapping[str, Any]
    eos: str
    special: tuple[tuple[int, ...], tuple[int, ...]]
    bos: str | None
    processor: bool
    """The model has one, so contents are passed as parts."""
    vision: bool
    """The first record has an image column, so TRL leaves all to a collator that drops nothing."""
    columns: tuple[str, ...] | None = None
    keep_end: bool = False

    text_field: str = "text"
    layout: str | None = None
    """That of the first record, which TRL expects of all."""
    assistant_only: bool = False
    completion_only: bool = True
    packing: str | None = None

    served: bool = False
    """vLLM generates, and refuses a prompt that fills the limit."""
    completion_room: int = 0
