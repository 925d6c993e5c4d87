"""The columns at whose null TRL stops, and what a record that lacks one can hold instead."""

from collections.abc import Callable
from typing import Any

from tokstat.formats.values import Record


def fillers(command: str) -> dict[str, Callable[[Record], Any]]:
    """Each gives the value with which a record trains as it does without the column, or None."""
    if command != "sft":
        return {"prompt": _nothing, "chat_template_kwargs": _no_arguments}
    masks = dict.fromkeys(("completion_mask", "assistant_masks"), _all_trained)
    return {"labels": _own_ids, **masks, "chat_template_kwargs": _no_arguments}


def _nothing(record: Record) -> None:
    return None


def _no_arguments(record: Record) -> Record:
    return {}


def _own_ids(record: Record) -> Any:
    return record.get("input_ids")


def _all_trained(record: Record) -> list[int] | None:
    return [1] * len(ids) if isinstance(ids := record.get("input_ids"), list) else None
