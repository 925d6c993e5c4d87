"""What a worker needs of a TRL config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TrlOptions:
    command: str
    release: tuple[int, int]
    """The major and minor number of the TRL whose rules are followed."""
    templates: Mapping[str, str]
    arguments: Mapping[str, Any]
    eos: str
    processor: bool
    """TRL uses the model's, so contents are passed as parts."""
    vision: bool
    """The first record has an image column, so TRL leaves all to a collator that drops nothing."""
    columns: Sequence[str] | None = None
    null_columns: tuple[str, ...] = ()
    """The dataset has these columns, so a record that lacks one gets a null, which TRL does not skip."""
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
    prompt_column: str | None = None
    """open-r1 makes a user's message of this column, after any `system_prompt`."""
    system_prompt: str | None = None

    @property
    def generates(self) -> bool:
        return self.command not in ("sft", "dpo", "kto", "reward")

    @property
    def reads_labels(self) -> bool:
        """A column `labels` takes the place of the mask."""
        return self.command == "sft" and not self.vision
