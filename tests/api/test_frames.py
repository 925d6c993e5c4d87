"""Data in memory counts as the same records do in a file."""

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokstat
from tests.support import SMOL, chat, read_jsonl, reference_length

RECORDS = [chat("Why? " * at, f"Because {at}.", source="ab"[at % 2]) for at in range(1, 1100)]
KINDS = {
    "list": list,
    "pandas": lambda records: pd.DataFrame(records, index=range(len(records), 0, -1)),
    "pandas from Arrow": lambda records: pa.Table.from_pylist(records).to_pandas(),
    "pandas on Arrow": lambda records: pa.Table.from_pylist(records).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "table": pa.Table.from_pylist,
    "record batch": pa.RecordBatch.from_pylist,
    "reader": lambda records: pa.Table.from_pylist(records).to_reader(100),
    "dataset": datasets.Dataset.from_list,
    "selection": lambda records: datasets.Dataset.from_list(records[::-1]).select(range(len(records))[::-1]),
    "iterable dataset": lambda records: datasets.Dataset.from_list(records).to_iterable_dataset(),
}


@pytest.fixture(scope="module")
def lengths():
    return {at: reference_length(SMOL, RECORDS[at]) for at in (0, 1, 1023, 1024, 1098)}


@pytest.mark.parametrize("kind", KINDS)
def test_each_row_has_the_length_that_transformers_gives(kind, lengths):
    rows = tokstat.table(KINDS[kind](RECORDS), model=SMOL).to_pydict()
    assert {at: rows["total"][at] for at in lengths} == lengths
    assert (rows["index"], rows["line"]) == ([*range(1099)], [*range(1, 1100)])


@pytest.mark.parametrize("kind", ["list", "pandas from Arrow", "polars", "selection"])
def test_filter_writes_rows_from_memory(kind, tmp_path):
    kept, rejected = tmp_path / "kept.jsonl", tmp_path / "rejected.parquet"
    limit = reference_length(SMOL, RECORDS[2])
    tokstat.filter(KINDS[kind](RECORDS[:5]), model=SMOL, max_length=limit, output=kept, rejected=rejected)
    assert (read_jsonl(kept), pq.read_table(rejected).to_pylist()) == (RECORDS[:3], RECORDS[3:5])


def test_each_split_is_an_input():
    splits = {"train": RECORDS[:3], "test": RECORDS[2:4]}
    data = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in splits.items()})
    rows = tokstat.table(data).select(["file", "index", "findings"]).to_pylist()
    assert rows[3] == {"file": "test", "index": 0, "findings": ["duplicate"]}
    files = tokstat.analyze(data)["files"]
    assert {one["name"]: one["records"]["counted"] for one in files} == {"train": 3, "test": 2}


def test_a_transform_is_applied():
    data = datasets.Dataset.from_dict({"text": ["abcd"]})
    doubled = data.with_transform(lambda batch: {"text": [2 * text for text in batch["text"]]})
    assert [tokstat.analyze(one)["total_tokens"]["sum"] for one in (data, doubled)] == [1, 2]


def test_an_empty_cell_of_pandas_is_absent():
    records = [{"text": "abcd" * 3, "group": 1}, {"instruction": "abcd", "output": "efgh", "group": "b"}]
    for frame in (pd.DataFrame(records), pd.DataFrame(records).convert_dtypes()):
        assert tokstat.table(frame) == tokstat.table(records)
        assert {one["name"] for one in tokstat.analyze(frame, group_by="group")["groups"]} == {"1", "b"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "two columns called 'text'"),
        (pd.DataFrame({"text": []}), "holds no record"),
        (pa.table({"text": pa.array([], pa.string())}), "holds no record"),
        ({"text": "one record"}, "put a single record in a list"),
        (b"data.jsonl", "pass paths"),
        (7, "pass paths"),
        (pa.table({"text": pa.array([b"\xff"]).view(pa.string())}), "cannot read the Arrow data: .*UTF8"),
    ],
    ids=range(7),
)
def test_refusals(data, message):
    with pytest.raises(tokstat.TokstatError, match=message):
        tokstat.analyze(data)


class Once:
    """An iterable that is no iterator, and still gives its records only once."""

    def __init__(self, records):
        self._records = iter(records)

    def __iter__(self):
        yield from self._records


@pytest.mark.parametrize("kind", [KINDS["reader"], Once, iter], ids=["reader", "iterable", "iterator"])
def test_looking_at_the_first_record_of_a_stream_loses_none(kind, tmp_path):
    report = tokstat.analyze(kind(RECORDS), model=SMOL, trainer="trl")
    done = tokstat.convert(kind(RECORDS), to="sharegpt", output=tmp_path / "out.jsonl")
    assert report["records"]["counted"] == done["written"] == len(RECORDS)
