"""Records that are already tokenized."""

from itertools import compress
from typing import Any

from tokstat.errors import RecordError
from tokstat.formats.layout import KeyLayout
from tokstat.formats.values import Record, filled, loose_json, structure
from tokstat.samples import IGNORED, TokenIds

LOSS_MASK_KEYS = ("completion_mask", "assistant_masks", "loss_mask")


def input_ids(record: Record, layout: KeyLayout, key: str) -> TokenIds:
    ids = read_ids(record[key], key)
    labels = None
    # A single label is a class, which says nothing of the tokens.
    if filled(stored := loose_json(record.get("labels"))) and isinstance(stored, list):
        labels = _numbers(stored, "labels", len(ids))
    for name in LOSS_MASK_KEYS:
        if (mask := _mask(record, name, len(ids))) is not None:
            labels = [label if on else IGNORED for label, on in zip(labels or ids, mask, strict=True)]
    if (mask := _mask(record, "attention_mask", len(ids))) is not None and 0 in mask:
        if not any(mask):
            raise RecordError("'attention_mask' marks every token as padding")
        ids, labels = list(compress(ids, mask)), labels and list(compress(labels, mask))
    return TokenIds(ids, labels, "input_ids")


def read_ids(stored: Any, key: str) -> list[int]:
    ids = _numbers(stored, key)
    if min(ids) < 0:
        raise RecordError(f"{key!r} holds a negative number")
    if max(ids) >= 1 << 48:
        raise RecordError(f"{key!r} holds a number that is too large for a token's id")
    return ids


def _mask(record: Record, key: str, length: int) -> list[int] | None:
    return _numbers(record[key], key, length, (int, bool, float)) if filled(record.get(key)) else None


def _numbers(stored: Any, key: str, length: int | None = None, types: tuple[type, ...] = (int,)) -> list[int]:
    values = structure(stored, key)
    if isinstance(values, list) and len(values) == 1 and isinstance(values[0], list):
        values = values[0]  # A batch of one, as `return_tensors` leaves it.
    if not isinstance(values, list) or not values or not set(map(type, values)).issubset(types):
        raise RecordError(f"{key!r} is empty or not a list of integers")
    if length is not None and len(values) != length:
        raise RecordError(f"{key!r} has {len(values):,} items, but 'input_ids' has {length:,}")
    return values
