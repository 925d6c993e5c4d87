"""Readers for records that dataset_info.json does not describe."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from tokstat.formats import Parser
from tokstat.samples import Sample
from tokstat.trainers.llama_factory.records import (
    COLUMN_NAMES,
    DEFAULT_COLUMNS,
    ROLE_TAGS,
    TAGS,
    DatasetFormat,
)
from tokstat.trainers.records import as_mapping

_OWN_NAMES = {name: name for name in COLUMN_NAMES if name not in DEFAULT_COLUMNS}


def described_reader(
    layout: DatasetFormat | None, stage: str, reader: Callable[[DatasetFormat], Parser]
) -> Parser:
    """Without a layout, a record gets the one that LLaMA-Factory's own examples have for its columns."""

    @cache
    def usual(turns: str | None, has_roles: bool, is_text: bool, label: str) -> Parser:
        columns, ranking = _OWN_NAMES | {"kto_tag": label}, stage in ("dpo", "rm")
        if turns:
            return reader(
                DatasetFormat(
                    "sharegpt", ranking, columns | {"messages": turns}, ROLE_TAGS if has_roles else TAGS
                )
            )
        return reader(
            DatasetFormat(
                "alpaca", ranking, DEFAULT_COLUMNS | columns | ({"prompt": "text"} if is_text else {})
            )
        )

    def read(record: Any) -> Sample:
        record = as_mapping(record)
        key = (
            "messages" if record.get("messages") else "conversations" if record.get("conversations") else None
        )
        first = record[key][0] if key and type(record[key]) is list else None
        label = "" if stage != "kto" else "kto_tag" if "kto_tag" in record else "label"
        return usual(key, type(first) is dict and "role" in first, stage == "pt" and "text" in record, label)(
            record
        )

    return reader(layout) if layout else read


def standard_reader(
    layout: DatasetFormat | None, stage: str, reader: Callable[[DatasetFormat], Parser]
) -> Parser:
    """For the records that `fit` and `mix` write: as `sharegpt`, or as `openai` if they have calls."""
    if stage == "pt":
        return reader(DatasetFormat(columns={"prompt": "text"}))
    label = layout.columns.get("kto_tag", "") if layout else "label" * (stage == "kto")
    columns = _OWN_NAMES | {"messages": "messages", "kto_tag": label}
    usual, calling = (
        reader(
            DatasetFormat(
                formatting, stage in ("dpo", "rm"), columns, ROLE_TAGS | {"observation_tag": "tool"}
            )
        )
        for formatting in ("openai" if layout and layout.formatting == "openai" else "sharegpt", "openai")
    )

    def read(record: Any) -> Sample:
        record = dict(record)
        if "messages" not in record and record.get("chosen") and record.get("rejected"):
            record["messages"] = [*record["prompt"], *record["chosen"][:-1]]
            record.update(chosen=record["chosen"][-1], rejected=record["rejected"][-1])
        if isinstance(record.get("tools"), list):
            record["tools"] = json.dumps(record["tools"], ensure_ascii=False)
        has_calls = any(message.get("tool_calls") for message in record.get("messages", ()))
        return (calling if has_calls else usual)(record)

    return read
