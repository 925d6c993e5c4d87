import bz2
import csv
import gzip
import io
import json
import lzma
import os
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.gates.data import refusal
from tests.sources.containers import CONTAINERS, cells_parsed, jsonl, parquet
from tests.sources.reading import CHATS, chat, read, split
from tokstat.errors import TokstatError


@pytest.fixture
def filtered(tmp_path):
    def run(contents, choose, name="out", **settings):
        paths = [tmp_path / f"in{number}" for number in range(len(contents))]
        for path, data in zip(paths, contents, strict=True):
            path.write_bytes(data)
        split(paths, tmp_path / name, choose, **settings)
        return (tmp_path / name).read_bytes()

    return run


@pytest.mark.parametrize("name", CONTAINERS)
@settings(max_examples=5)
@given(keep=st.lists(st.booleans(), min_size=6, max_size=6), shard_bytes=st.sampled_from([30, 10_000]))
def test_the_output_holds_the_chosen_records(tmp_path, filtered, name, keep, shard_bytes):
    filtered([CONTAINERS[name](CHATS)] * 2, keep.__getitem__, shard_bytes=shard_bytes)
    expected = [record for record, kept in zip(CHATS * 2, keep, strict=True) if kept]
    assert cells_parsed(read(tmp_path / "out").values) == expected


@pytest.mark.parametrize("shard_bytes", [9, 10_000])
@pytest.mark.parametrize("store", [bytes, gzip.compress])
def test_jsonl_is_written_byte_for_byte(filtered, store, shard_bytes):
    lines = [b'\xef\xbb\xbf{ "a":1.0 }\r\n', b"\xff oops\n", b"x" * 9000 + b"\n", b' {"b": 2}\n', b"y" * 99]
    for parity in (0, 1):
        data = filtered(
            [store(b"".join(lines))],
            lambda index, parity=parity: index % 2 == parity,
            shard_bytes=shard_bytes,
            max_record_bytes=50,
        )
        assert data == b"".join(lines[parity::2])


@pytest.mark.parametrize("limit", [5, 1000])
def test_only_the_first_line_keeps_a_byte_order_mark(filtered, limit):
    data = b'\xef\xbb\xbf{"a": 1}\n'
    assert filtered([data, data], lambda _: True, max_record_bytes=limit) == data + data[3:]


def test_an_oversized_line_is_copied_if_only_blank_lines_share_its_shard(filtered):
    long = b'{"text": "%b"}\n' % (b"x" * 200)
    data = b'{"a": 1}\n' + b"\n" * 45 + long
    assert filtered([data], bool, shard_bytes=20, max_record_bytes=50) == long


def test_glued_records_and_files_without_a_last_newline(filtered):
    assert (
        filtered([b'{"a":1} {"a":2}\n{"a":3}', b'{"a":4}'], lambda _: True)
        == b'{"a":1}\n{"a":2}\n{"a":3}\n{"a":4}'
    )


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("text", ['{"text": "Schön"}\r\n', '[{"text": "Schön"}\n]\n'])
def test_json_is_written_in_utf8(filtered, text, encoding):
    assert filtered([text.encode(encoding)], lambda _: True, encoding=encoding) == text.encode()


def test_a_table_keeps_its_encoding(filtered):
    lines = ["text\r\n", "é\r\n", "🙂\ud800\r\n"]
    data = "".join(lines).encode("utf-16", "surrogatepass")
    assert filtered([data], lambda _: True) == data
    assert filtered([data], bool) == (lines[0] + lines[2]).encode("utf-16", "surrogatepass")


@pytest.mark.parametrize("kept", [0, 2, 3])
def test_arrays_and_wrappers_stay_valid(filtered, kept):
    records = [CHATS[0], chat(1, "x" * 1_500_000), CHATS[2]]
    for wrap in (lambda rows: rows, lambda rows: {"v": 1, "data": rows, "z": [2]}):
        data = json.dumps(wrap(records), indent=2).encode()
        out = filtered([data], lambda index: index < kept, max_record_bytes=1000)
        assert json.loads(out) == wrap(records[:kept])
    assert kept < 3 or out == data.replace(b"\n  ],", b"\n],") + b"\n"


def test_a_wrapper_that_was_cut_off_is_closed(filtered):
    data = json.dumps({"v": 1, "data": CHATS}).encode()[:-20]
    assert json.loads(filtered([data], lambda _: True)) == {"v": 1, "data": CHATS[:2]}


def test_csv_keeps_its_header_and_delimiter(filtered):
    data = b'Prompt;Completion\r\na;b\r\n"c\nd";\xe9'
    assert filtered([data], lambda _: False, encoding="cp1252") == b"Prompt;Completion\r\n"
    rows = csv.reader(
        io.StringIO(filtered([data, data], lambda index: index % 2, encoding="cp1252").decode("cp1252")),
        delimiter=";",
    )
    assert list(rows) == [["Prompt", "Completion"], ["c\nd", "é"], ["c\nd", "é"]]


@pytest.mark.parametrize("kept", [0, 1])
def test_parquet_keeps_its_schema(filtered, kept):
    table = pa.table({"text": ["a", None], "n": pa.array([1, 2], pa.int8())}, metadata={"k": "v"})
    out = pq.read_table(io.BytesIO(filtered([parquet(table)], lambda index: index < kept)))
    assert out.equals(table.slice(0, kept))
    assert out.schema.metadata == {b"k": b"v"}


def test_feather_with_a_dictionary_column(filtered):
    table, sink = pa.table({"text": pa.array(list("abcabc")).dictionary_encode()}), io.BytesIO()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    out = pa.ipc.open_file(filtered([sink.getvalue()], lambda index: index % 2)).read_all()
    assert out["text"].to_pylist() == list("bac")


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstandard)])
def test_the_suffix_chooses_the_compression(filtered, suffix, module):
    with module.open(io.BytesIO(filtered([jsonl(CHATS)], bool, f"out.{suffix}")), "rb") as file:
        assert file.read() == jsonl(CHATS[1:])


def test_stdin_to_stdout(monkeypatch, capsysbinary):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(CHATS).encode())))
    split(["-"], "-", bool)
    assert json.loads(capsysbinary.readouterr().out) == CHATS[1:]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([jsonl(CHATS), CONTAINERS["array"](CHATS)], "is jsonl and .* is json array"),
        ([b"text,a\n1,2\n", b"a,text\n1,2\n"], "different columns"),
        ([parquet(CHATS), parquet([{"text": "a"}])], "different columns"),
    ],
)
def test_unlike_inputs_are_refused(tmp_path, filtered, contents, message):
    with pytest.raises(TokstatError, match=message):
        filtered(contents, bool)
    assert sorted(os.listdir(tmp_path)) == ["in0", "in1"]


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("command", ["filter in", "fit in --max-length 99", "mix in=1 --budget 1"])
def test_an_input_is_never_the_output(tmp_path, monkeypatch, link, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").write_bytes(jsonl(CHATS))
    link("in", "out")
    for output, cause in (("out", "also an input"), ("memory://out", "outputs are local")):
        assert cause in refusal(*command.split(), "--tokenizer", "simple", "-o", output)
    assert (tmp_path / "in").read_bytes() == jsonl(CHATS)


@pytest.mark.parametrize("name", ["jsonl", "parquet"])
def test_an_interruption_leaves_nothing(tmp_path, filtered, name):
    def choose(index):
        if index == 2:
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt):
        filtered([CONTAINERS[name](CHATS)], choose, "out.gz", shard_bytes=10)
    assert os.listdir(tmp_path) == ["in0"]
