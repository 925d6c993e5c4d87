"""The columns at whose null TRL stops, and what a record that lacks one can hold instead."""

from collections.abc import Callable
from typing import Any

from tokstat.formats.values import Record
from tokstat.trainers.trl.options import TrlOptions


def fillers(options: TrlOptions) -> dict[str, Callable[[Record], Any]]:
    """Each gives the value with which a record trains as it does without the column, or None."""
    if options.generates:
        return {}
    if options.command != "sft":
        return {"prompt": _nothing, "chat_template_kwargs": _no_arguments}
    if options.layout == "token ids":
        return {"labels": _own_ids, "completion_mask": _all_trained, "assistant_masks": _all_trained}
    return {"chat_template_kwargs": _no_arguments}


def _nothing(record: Record) -> None:
    return None


def _no_arguments(record: Record) -> Record:
    return {}


def _own_ids(record: Record) -> Any:
    return record.get("input_ids")


def _all_trained(record: Record) -> list[int] | None:
    return [1] * len(ids) if isinstance(ids := record.get("input_ids"), list) else None
