"""Records that are already token ids, which a trainer only cuts."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokstat.samples import IGNORED, TokenIds
from tokstat.trainers.base import fatal


def read_tokenized(record: Mapping[str, Any], masks: Sequence[str] = ()) -> TokenIds:
    """Without `labels`, a token is trained if each of the columns `masks` that is present says so."""
    keys = ["labels"] if "labels" in record else [key for key in masks if key in record]
    ids = record.get("input_ids")
    for key in ("input_ids", *keys):
        values = record.get(key)
        if values is None and key != "input_ids":
            raise fatal(f"it has no {key!r}, and its dataset has that column")
        if not (
            isinstance(values, list) and all(isinstance(one, int) and abs(one) < 1 << 48 for one in values)
        ):
            raise fatal(f"{key!r} is not a list of whole numbers")
        if not isinstance(ids, list) or len(values) != len(ids):
            raise fatal(f"{key!r} and 'input_ids' differ in length")
    if keys == ["labels"] and (wrong := [one for one in {*record["labels"]} - {IGNORED} if one < 0]):
        raise fatal(f"'labels' holds {wrong[0]}, and the loss passes over only {IGNORED}")
    rows = zip(record["input_ids"], *(record[key] for key in keys), strict=True)
    labels = record["labels"] if keys == ["labels"] else [one if all(on) else IGNORED for one, *on in rows]
    return TokenIds(record["input_ids"], labels, "tokenized")
