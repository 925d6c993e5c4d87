"""Reading and writing a dataset, whether or not dataset_info.json describes it."""

import json
import os
import re
from collections.abc import Callable, Collection
from functools import cache
from itertools import groupby
from typing import Any

from tokstat.conversation import Message
from tokstat.formats import Parser
from tokstat.formats.codec import in_call_order, renamed, with_messages
from tokstat.formats.edits import text_of
from tokstat.formats.values import Record
from tokstat.formats.writers import SHAREGPT_TAGS, SharegptWriter, with_think_tags, write_alpaca
from tokstat.roles import RESULT_ROLES
from tokstat.samples import Document, Sample
from tokstat.trainers.context import BUILDERS
from tokstat.trainers.llama_factory.records import COLUMN_NAMES, DEFAULT_COLUMNS, ROLE_TAGS, DatasetFormat
from tokstat.trainers.llama_factory.render import RESULT_GAP
from tokstat.trainers.records import as_mapping

_OWN_NAMES = {name: name for name in COLUMN_NAMES if name not in DEFAULT_COLUMNS}
_EMPTY: Record = {"system": "", "tools": "", "history": [], "images": [], "videos": [], "audios": []}


def described_reader(
    layout: DatasetFormat | None, stage: str, reader: Callable[[DatasetFormat], Parser]
) -> Parser:
    """Without a layout, a record gets the one that LLaMA-Factory's own examples have for its columns."""

    @cache
    def usual(turns: str | None, has_roles: bool, is_text: bool, label: str) -> Parser:
        columns, ranking = _OWN_NAMES | {"kto_tag": label}, stage in ("dpo", "rm")
        tags = ROLE_TAGS if has_roles else SHAREGPT_TAGS
        columns |= {"messages": turns} if turns else DEFAULT_COLUMNS | ({"prompt": "text"} if is_text else {})
        return reader(DatasetFormat("sharegpt" if turns else "alpaca", ranking, columns, tags))

    def read(record: Any) -> Sample:
        record = as_mapping(record)
        key = next(filter(record.get, ("messages", "conversations")), None)
        first = record[key][0] if key and type(record[key]) is list else None
        label = "" if stage != "kto" else "kto_tag" if "kto_tag" in record else "label"
        return usual(key, type(first) is dict and "role" in first, stage == "pt" and "text" in record, label)(
            record
        )

    return reader(layout) if layout else read


def write_record(layout: DatasetFormat | None, sample: Sample, columns: Record) -> Record:
    """Without a layout, as `sharegpt` under the usual names."""
    names = layout.columns if layout else _OWN_NAMES | {"prompt": "text", "messages": "conversations"}
    if isinstance(sample, Document):
        return {names.get("prompt", "text"): sample.text}
    sample = with_messages(sample, lambda messages: [*map(with_think_tags, _joined_results(messages))])
    if layout and layout.formatting == "alpaca":
        record = renamed(write_alpaca(sample, columns), {own: key for key, own in DEFAULT_COLUMNS.items()})
    else:
        tags = layout.tags if layout else SHAREGPT_TAGS
        record = SharegptWriter({"system_tag": "system", **tags})(sample, columns)
        turns = record["messages"] = record.pop("conversations")
        if "system_tag" not in tags and turns[0][tags["role_tag"]] == "system":
            record["system"] = turns.pop(0)[tags["content_tag"]]
    if layout:  # It stops at a mapped column that is absent.
        record |= {key: empty for key, empty in _EMPTY.items() if key in names and key not in record}
    return {names.get(key, key): value for key, value in record.items() if value or key in names}


def _joined_results(messages: list[Message]) -> list[Message]:
    """The results of parallel calls are one observation, joined as `formatting: openai` joins them."""
    joined: list[Message] = []
    for is_result, run in groupby(in_call_order(messages), lambda message: message["role"] in RESULT_ROLES):
        own = [*run]
        joined += (
            [own[0] | {"role": "tool", "content": RESULT_GAP.join(map(text_of, own))}] if is_result else own
        )
    return joined


def dataset_entry(layout: DatasetFormat | None, stage: str, path: str, written: Collection[str]) -> str:
    name = re.sub(r"[^\w-]+", "_", os.path.splitext(os.path.basename(path))[0])
    if "input_ids" in written:
        return (
            "# LLaMA-Factory takes token ids from a folder. Make it with datasets:\n"
            f'#   load_dataset("{BUILDERS.get(os.path.splitext(path)[1], "json")}", '
            f"data_files={json.dumps(path)}).save_to_disk({json.dumps(name)})\n"
            f"tokenized_path: {json.dumps(name)}"
        )
    if layout is None:
        columns = {"prompt": "text"} if stage == "pt" else {"messages": "conversations"}
        columns |= {key: key for key in _OWN_NAMES if key in written}
        layout = DatasetFormat("alpaca" if stage == "pt" else "sharegpt", "chosen" in columns, columns)
    entry: Record = {"file_name": os.path.abspath(path), "formatting": layout.formatting}
    entry |= {"ranking": True} if layout.ranking else {}
    entry |= {"columns": layout.columns} | ({} if layout.tags == SHAREGPT_TAGS else {"tags": layout.tags})
    return json.dumps({name: entry}, ensure_ascii=False)[1:-1]
