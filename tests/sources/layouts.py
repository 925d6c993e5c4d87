"""Dataset folders, in which each row's text says where it is stored."""

import gzip
import json
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def write_layout(root, files, rows=4):
    """`files` maps a name to its text, or to its number of rows. A list gives each name `rows`."""
    for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, rows)).items():
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
            continue
        records = [{"text": f"{name} row {at}", "n": at} for at in range(content)]
        if name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(records), path)
            continue
        if name.endswith((".csv", ".tsv")):
            lines = ["text,n", *(f"{one['text']},{one['n']}" for one in records)]
            lines = [line.replace(",", "\t" if name.endswith(".tsv") else ",") for line in lines]
        elif name.endswith(".txt"):
            lines = [one["text"] for one in records]
        else:
            lines = [json.dumps(records)] if name.endswith(".json") else map(json.dumps, records)
        data = "".join(f"{line}\n" for line in lines).encode()
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


def card(*configs, **others):
    configs = [{"config_name": "default"} | config for config in configs]
    return f"---\n{json.dumps({'configs': configs, **others})}\n---\n"


def reference_texts(path, split="train", **arguments):
    from datasets import load_dataset

    with tempfile.TemporaryDirectory() as cache:
        dataset = load_dataset(path, split=split, cache_dir=cache, keep_in_memory=True, **arguments)
        return [row.get("text") for row in dataset]


def texts_read(run):
    with run:
        results = run.map(lambda counter, batch, task: [record.get("text") for record in batch.values])
        return [text for _, _, reply in results for text in reply.value]
