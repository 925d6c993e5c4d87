"""Rows for embedding models and rerankers: several texts, each of which is a sequence of its own."""

import re
from collections.abc import Sequence
from typing import Any

from tokstat.errors import RecordError
from tokstat.formats.layout import KeyLayout
from tokstat.formats.tokenized import read_ids
from tokstat.formats.values import Record, as_list, cell_text, column, filled, first, loose_json
from tokstat.samples import Document, Passages, Sample, Side, TokenIds

ANCHOR_KEYS = ("anchor", "query", "question", "sentence1")
PASSAGE_KEYS = (
    *("positive", "pos", "positives", "positive_passages", "positive_ctxs", "sentence2", "documents"),
    *("negative", "neg", "negatives", "negative_passages", "negative_ctxs"),
    *("hard_negative", "hard_negatives", "hard_negative_ctxs"),
)
_NUMBERED = re.compile(r"(positive|negative)_?\d+")


def passage_keys(layout: KeyLayout) -> tuple[str, ...]:
    numbered = sorted(filter(_NUMBERED.fullmatch, layout.names), key=lambda key: (len(key), key))
    return (*layout.present(PASSAGE_KEYS), *numbered)


def holds_passages(stored: Any) -> bool:
    """False for the ids of passages, which mined rows have under the same names."""
    items = as_list(stored if isinstance(stored, str) else loose_json(stored))
    return any(isinstance(item, str) or (isinstance(item, dict) and "text" in item) for item in items[:1])


def embedding(record: Record, layout: KeyLayout, key: str) -> Sample:
    keys = passage_keys(layout)
    if not keys:
        return inputs(record, column(record, ("input",)), "embedding")
    anchor = column(record, ANCHOR_KEYS)
    sequences = _sequences(record[anchor], anchor, "embedding")
    for name in keys:
        if filled(record[name]):
            sequences += _sequences(record[name], name, "embedding")
    return _together(sequences, anchor)


def inputs(record: Record, key: str, shape: str) -> Sample:
    """What an API takes in the place of messages: a text, token ids, or a list of either."""
    value = record[key] if isinstance(record[key], str) else loose_json(record[key])
    if isinstance(value, list) and value and isinstance(value[0], (int, list)):
        rows = [value] if isinstance(value[0], int) else value
        return _together([TokenIds(read_ids(row, key), None, shape) for row in rows], key)
    texts = [Document(_passage(item, key), shape) for item in as_list(value)]
    return _together(texts, key)


def _sequences(stored: Any, key: str, shape: str) -> list[Side]:
    value = loose_json(stored)
    items = as_list(value)
    if isinstance(stored, str) and not (isinstance(value, list) and (not value or holds_passages(value))):
        items = [stored]  # A text that happens to be JSON.
    return [Document(_passage(item, key), shape) for item in items]


def _passage(item: Any, key: str) -> str:
    """Tevatron and DPR put a passage's title in front of its text."""
    if isinstance(item, dict):
        said, title = cell_text(item.get("text"), f"the text of a passage in {key!r}"), first(item, "title")
        return said if title is None else f"{title} {said}"
    return cell_text(item, repr(key))


def _together(sequences: Sequence[Side], key: str) -> Sample:
    if not sequences:
        raise RecordError(f"{key!r} is empty")
    return sequences[0] if len(sequences) == 1 else Passages(tuple(sequences))
