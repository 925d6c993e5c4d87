"""What the writer makes of records when the output's name says another container."""

import base64
import csv
import gzip
import io
import json
import tarfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape

from tests.sources.containers import CONTAINERS, cells_parsed, jsonl, parquet
from tests.sources.reading import CHATS, read, split
from tokstat.errors import TokstatError
from tokstat.sources import ReadOptions, find_inputs, open_writer, plan


def _sheet(path):
    header, *rows = openpyxl.load_workbook(path).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def _table(path, delimiter):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def _samples(path):
    with tarfile.open(path) as archive:
        return [json.load(archive.extractfile(member)) for member in archive]


READERS = {
    "jsonl": lambda path: list(map(json.loads, path.read_bytes().splitlines())),
    "jsonl.gz": lambda path: list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines())),
    "csv": lambda path: _table(path, ","),
    "tsv": lambda path: _table(path, "\t"),
    "xlsx": _sheet,
    "parquet": lambda path: pq.read_table(path).to_pylist(),
    "feather": lambda path: pa.ipc.open_file(path).read_all().to_pylist(),
    "tar": _samples,
}


@pytest.fixture
def convert(tmp_path):
    def run(contents, name, choose=lambda _: True, **settings):
        paths = [tmp_path / f"in{number}" for number in range(len(contents))]
        for path, data in zip(paths, contents, strict=True):
            path.write_bytes(data)
        run.notes = split(paths, tmp_path / name, choose, **settings)
        return tmp_path / name

    return run


@pytest.fixture
def write(tmp_path):
    def run(records, name):
        with open_writer(tmp_path / name, [], ReadOptions(), new_records=True) as writer:
            for record in records:
                writer.write_records([record])
        run.notes = writer.notes
        return tmp_path / name

    return run


@pytest.mark.parametrize("suffix", READERS)
@pytest.mark.parametrize("name", ["jsonl", "pretty wrapper", "tsv", "parquet", "arrow", "xlsx", "tar"])
def test_the_name_chooses_the_container(convert, name, suffix):
    out = convert([CONTAINERS[name](CHATS)], f"out.{suffix}", bool)
    assert cells_parsed(READERS[suffix](out)) == CHATS[1:]
    assert convert.notes == []


@pytest.mark.parametrize("kept", [0, 3])
def test_a_json_array_from_a_table(convert, kept):
    out = convert([parquet(CHATS)], "out.json", lambda index: index < kept)
    assert json.loads(out.read_bytes()) == CHATS[:kept]


@pytest.mark.parametrize("suffix", ["parquet", "feather", "csv", "xlsx", "tar", "jsonl"])
def test_no_records_give_a_file_that_opens(write, suffix):
    out = write([], f"out.{suffix}")
    assert (list(openpyxl.load_workbook(out).active) if suffix == "xlsx" else READERS[suffix](out)) == []


def test_a_broken_line_is_kept_as_text(convert):
    out = convert([jsonl(CHATS[:1]) + b'{"text": "cut\n7\n'], "out.parquet")
    assert pq.read_table(out)["unparsed"].to_pylist() == [None, '{"text": "cut', "7"]
    assert "2 records could not be converted" in convert.notes[0]


@pytest.mark.parametrize("name", ["pretty array", "gz"])
def test_an_oversized_record_reaches_jsonl_and_is_refused_by_a_table(convert, tmp_path, name):
    records = [CHATS[0], {"text": "x" * 1_500_000}, CHATS[1]]
    settings = {"max_record_bytes": 1000, "shard_bytes": 100_000}
    assert READERS["jsonl"](convert([CONTAINERS[name](records)], "out.jsonl", **settings)) == records
    with pytest.raises(TokstatError, match="too large to convert"):
        convert([CONTAINERS[name](records)], "out.parquet", **settings)
    assert not (tmp_path / "out.parquet").exists()


def test_media_bytes_become_base64(convert):
    out = convert([parquet([{"image": {"bytes": b"\x89PNG"}}])], "out.jsonl")
    assert base64.b64decode(json.loads(out.read_bytes())["image"]["bytes"]) == b"\x89PNG"


@pytest.mark.parametrize(
    "values",
    [
        [{"a": 1, "b": 2}, {"b": 2, "a": 1}],
        [{"n": 1}, {"n": 1.5}],
        [{"a": None}, {"a": 1}],
        [{}, {}],
        ["text", ["parts"]],
        [10**30, 1],
        ["\ud800", "a"],
    ],
    ids=ascii,
)
def test_values_that_arrow_would_change_are_stored_as_json(write, values):
    out = write([{"text": "a", "arguments": value} for value in values], "out.parquet")
    stored = pq.read_table(out)["arguments"].to_pylist()
    assert repr(list(map(json.loads, stored))) == repr(values)
    assert repr([record["arguments"] for record in read(out).values]) == repr(values)
    assert "'arguments'" in write.notes[0]


def test_columns_that_appear_late(write):
    turn = {"content": None, "role": "assistant", "name": "b"}
    records = [{"text": "a" * 1_500_000, "score": 1}] * 3 + [CHATS[0] | {"score": 0.5}, {"messages": [turn]}]
    table = pq.read_table(write(records, "out.parquet"))
    assert table["score"].to_pylist() == [1, 1, 1, 0.5, None]
    assert table["messages"].to_pylist()[::4] == [None, [turn]]


def test_new_records_between_stored_ones(tmp_path):
    (tmp_path / "a").write_bytes(b'{"text":   "a"}\r\n{"text": "b"}')
    (tmp_path / "b").write_bytes(parquet([{"text": "c"}]))
    inputs = find_inputs([tmp_path / "a", tmp_path / "b"], ReadOptions())
    with open_writer(tmp_path / "out", inputs, ReadOptions(), new_records=True) as writer:
        for shard in plan(inputs, ReadOptions()):
            batch = shard.read(raw=True)
            writer.write(batch, [True] * len(batch.values))
            writer.write_records([{"text": "é\ud800"}, b"[ 1]\n"])
    new = '{"text": "é\\ud800"}\n[ 1]\n'
    expected = f'{{"text":   "a"}}\r\n{{"text": "b"}}\n{new}{{"text": "c"}}\n{new}'
    assert (tmp_path / "out").read_bytes() == expected.encode()


def test_a_workbook_reads_back_the_same_in_openpyxl(write):
    texts = ["a_x000D_b", "_x005F_x000D_", "a\r\nb\r", " <&> ", "#N/A"]
    controls = ["a\ufffe\uffff", "\0\x1b", "\ud800"]
    records = [{"text": text} for text in texts + controls]
    out = write(records, "out.xlsx")
    assert read(out).values == records
    cells = [cell for (cell,) in openpyxl.load_workbook(out).active.values][1:]
    assert cells[: len(texts)] == texts
    assert [*map(unescape, cells[len(texts) :])] == controls  # XML cannot hold these in any other way.


def test_a_workbook_keeps_text_as_text_and_refuses_what_a_cell_cannot_hold(write):
    records = [{"text": "=1+1"}, {"text": "007"}, {"text": "a\r\n\x1bb"}]
    out = write(records, "out.xlsx")
    assert openpyxl.load_workbook(out).active["A2"].data_type == "s"
    assert read(out).values == records
    with pytest.raises(TokstatError, match="32,767 characters"):
        write([{"text": "x" * 40_000}], "long.xlsx")


@pytest.mark.parametrize("padding", [0, 1000])
@pytest.mark.parametrize(
    "encodings", [("utf-8-sig", "cp1252"), ("cp1252", "utf-8-sig"), ("utf-16", "cp1252")]
)
def test_tables_in_different_encodings_give_one(convert, encodings, padding):
    rows = ("a" * 70 + "\n") * padding + "Café crème\n"
    out = convert([f"text\n{rows}".encode(encoding) for encoding in encodings], "out.csv", encoding="cp1252")
    assert out.read_text("utf-16" if "utf-16" in encodings else "utf-8-sig") == f"text\n{rows}{rows}"


def _stored(table, kind):
    if kind == "parquet":
        return parquet(table)
    sink = io.BytesIO()
    with (pa.ipc.new_file if kind == "feather" else pa.ipc.new_stream)(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


TABLE_READERS = {
    "parquet": pq.read_table,
    "feather": lambda path: pa.ipc.open_file(path).read_all(),
    "arrow": lambda path: pa.ipc.open_stream(path).read_all(),
}


@pytest.mark.parametrize("kind", TABLE_READERS)
def test_string_views(convert, kind):
    turns = pa.large_list(pa.struct({"role": pa.string_view(), "content": pa.string_view()}))
    schema = pa.schema({"messages": turns, "id": pa.string_view()})
    records = [record | {"id": "a long name, not inline"} for record in CHATS * 500]
    out = convert([_stored(pa.Table.from_pylist(records, schema), "arrow")], f"out.{kind}", bool)
    table = TABLE_READERS[kind](out)
    assert (table.to_pylist(), table.schema.field("id").type) == (records[1:], pa.string_view())


@pytest.mark.parametrize("second", [pa.int8(), pa.int16()])
@pytest.mark.parametrize("kind", TABLE_READERS)
def test_categoricals_that_differ_between_files(convert, kind, second):
    names = [[f"{file}{number}" for number in range(100)] for file in "ab"]
    tables = [
        pa.table({"text": pa.array(some, pa.dictionary(codes, pa.string()))})
        for some, codes in zip(names, (pa.int8(), second), strict=True)
    ]
    out = convert([_stored(table, kind) for table in tables], f"out.{kind}", bool)
    assert TABLE_READERS[kind](out)["text"].to_pylist() == names[0][1:] + names[1]
