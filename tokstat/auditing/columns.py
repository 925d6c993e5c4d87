"""The ways in which loaders lay out a batch, brought to one: matrices under transformers' names."""

import re
from collections.abc import Iterator
from operator import length_hint
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokstat.errors import TokstatError
from tokstat.samples import IGNORED, TokenIds
from tokstat.text import excerpt

Matrix = NDArray[Any]
Columns = dict[str, Matrix]
_ALIASES = {
    "ids": "input_ids",
    "tokens": "input_ids",
    "input_pos": "position_ids",
    "cu_seq_lens_q": "cu_seqlens",
    "cu_seq_lens": "cu_seqlens",
    "cu_seqlens_q": "cu_seqlens",
    **{
        spelling: f"{part}_{name}"
        for part in ("chosen", "rejected", "prompt", "completion")
        for name in ("input_ids", "labels", "attention_mask")
        for spelling in (f"{name}_{part}", f"{part}_{name.removeprefix('input_')}")
    },
}
_IDS = re.compile(r"((chosen|completion)_)?(input_)?ids|input_ids_chosen|tokens")
_VAGUE = {"ids", "tokens"}
"""Beside a column such as `input_ids`, these hold something else, such as the examples' own ids."""


def tables(batch: Any) -> Iterator[Columns]:
    """One for a padded batch or a single row, and one for each row of a batch that is not padded."""
    if isinstance(batch, list) and batch and isinstance(batch[0], dict):
        for row in batch:
            yield from tables(row)
        return
    if not isinstance(batch, dict):
        is_tuple = isinstance(batch, list) and batch and isinstance(batch[0], np.ndarray) and batch[0].ndim
        batch = _named(*batch) if is_tuple else {"input_ids": batch}
    given = {name: value for name, value in batch.items() if value is not None}
    if not _VAGUE.isdisjoint(given) and any(map(_IDS.fullmatch, given.keys() - _VAGUE)):
        given = {name: value for name, value in given.items() if name not in _VAGUE}
    if (ids := next((given[name] for name in given if _IDS.fullmatch(name)), None)) is None:
        raise TokstatError(
            f"a batch has no token ids: it has {excerpt(', '.join(batch), 200) or 'nothing'}. An audit needs "
            "input_ids. For records of text, use `tokstat analyze`."
        )
    if isinstance(ids, list) and ids and hasattr(ids[0], "__len__") and len({*map(length_hint, ids)}) > 1:
        if short := [name for name, value in given.items() if length_hint(value) < len(ids)]:
            raise TokstatError(f"a batch has {len(ids)} rows of ids, and its {short[0]} have fewer.")
        for at in range(len(ids)):
            yield from tables({name: value[at] for name, value in given.items()})
        return
    columns = {_ALIASES.get(name, name): _matrix(name, value) for name, value in given.items()}
    if "label" in columns:
        columns.setdefault("labels", columns["label"])
    # torchtune's models do not shift the labels.
    if "tokens" in given and "labels" in columns and _are_shifted(columns["input_ids"], columns["labels"]):
        columns["shift_labels"] = columns.pop("labels")
    if "labels" in columns:
        columns.pop("shift_labels", None)
    elif "shift_labels" in columns:  # They stay, since each row's last target has no place among the ids.
        columns["labels"] = _moved_on(columns["shift_labels"], IGNORED)
    yield columns


def _matrix(name: str, value: Any) -> Matrix:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(None)
    if array.size and array.dtype.kind not in ("iu" if _IDS.fullmatch(name) else "iufb"):
        raise TokstatError(f"a batch's {name} are not rows of whole numbers, so they cannot be audited.")
    if array.ndim == 3 and name.endswith("position_ids"):  # Of a multimodal model: the first axis is text.
        return array[0]  # type: ignore[no-any-return]
    return array.reshape(-1, array.shape[-1]) if array.ndim > 2 else np.atleast_2d(array)


def _named(ids: Matrix, *others: Any) -> dict[str, Any]:
    """The parts of a tuple, told by their shapes and values."""
    columns, width = {"input_ids": ids}, ids.shape[-1]
    for other in (one for one in others if isinstance(one, np.ndarray)):
        if other.shape == ids.shape and not np.isin(other, (0, 1)).all():
            columns.setdefault("shift_labels" if _are_shifted(ids, other) else "labels", other)
        elif other.shape == ids.shape and "attention_mask" not in columns:
            columns["attention_mask"] = other
        elif other.shape == ids.shape:  # OpenRLHF, whose rows have an axis more, marks the token before.
            columns["loss_mask"] = _moved_on(other, 0) if ids.ndim == 3 else other
        elif other.shape == (len(ids), 2):  # mlx-lm gives where each row's reply starts and ends.
            columns["attention_mask"] = np.arange(width) < other[:, 1:]
            columns["loss_mask"] = np.arange(width) >= other[:, :1]
        elif other.shape == ids.shape[:-1]:
            columns.setdefault("labels", other)
        else:
            raise TokstatError(
                "the parts of a batch cannot be told apart. Give dicts with input_ids, and any of labels, "
                "attention_mask and position_ids."
            )
    return columns


def _are_shifted(ids: Matrix, labels: Matrix) -> bool:
    """Whether the labels are the ids of the next position. Padding may stand in the place of the last."""
    if labels.shape != ids.shape or not ids.size:
        return False
    for own, targets in zip(*(one.reshape(-1, ids.shape[-1]) for one in (ids, labels)), strict=True):
        last = np.flatnonzero(targets != IGNORED).max(initial=0)
        if any(TokenIds(own.tolist(), one.tolist(), "").is_shifted() for one in (targets, targets[:last])):
            return True
    return False


def _moved_on(matrix: Matrix, first: int) -> Matrix:
    return np.insert(matrix[..., :-1].astype(np.int64), 0, first, axis=-1)
