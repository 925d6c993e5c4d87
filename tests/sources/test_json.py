import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.containers import jsonl
from tests.sources.reading import BAD, CHATS, chat, read, read_bytes

A, B, C = map(json.dumps, CHATS)
TURNS = CHATS[0]["messages"]

values = st.recursive(
    st.none() | st.integers(-(2**80), 2**80) | st.floats() | st.text('"\\[]{},\n1é\ud800', max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('"\\]a', max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(items=st.lists(values, min_size=1, max_size=4), as_array=st.booleans())
def test_values_are_those_of_the_standard_library(tmp_path, items, as_array):
    records = [{"text": item} for item in items]
    data = json.dumps(records) if as_array else jsonl(records)
    assert repr(read_bytes(tmp_path, data).values) == repr(records)


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1, 10**40])
@pytest.mark.parametrize("offset", range(8))
def test_huge_integers_stay_integers(tmp_path, number, offset):
    records = [CHATS[0], {"x" * offset: number}, CHATS[1]]
    assert repr(read_bytes(tmp_path, jsonl(records)).values) == repr(records)


@pytest.mark.parametrize("leaf", ["1", "NaN"])
@pytest.mark.parametrize(("depth", "is_read"), [(128, True), (129, False), (1100, False), (100_000, False)])
def test_nesting_limit(tmp_path, leaf, depth, is_read):
    deep = '{"a":' * depth + leaf + "}" * depth
    for data in (f"{deep}\n{A}\n{B}\n", f"[{deep},{A},{B}]"):
        result = read_bytes(tmp_path, data)
        assert result.values[1:] == CHATS[:2]
        assert result.errors == ([] if is_read else ["the record is nested more than 128 levels deep"])


@pytest.mark.parametrize(
    "first",
    [
        "{", "[1,", '{"messages": [', '{"messages": [{"role": "us', '{"data": [{"text": "a"},', A + ",",
        '[{"role": "user"}, {"role":', '{"m[', "prompt,completion", "[/INST]", "# export", "\0\0\0",
        A + "}", "{'a': 1}", "[", '{"n": ' + "9" * 5000 + "}",
    ],
    ids=lambda line: ascii(line[:25]),
)  # fmt: skip
def test_a_broken_first_line_costs_only_itself(tmp_path, first):
    result = read_bytes(tmp_path, f"{first}\n{A}\n{B}\n")
    assert (result.values, result.lines, result.container) == ([BAD, *CHATS[:2]], [1, 2, 3], "jsonl")


@pytest.mark.parametrize("first", ['{"m[', '{"messages": [', '[{"role": "user"}, {"role":', "oops"])
def test_a_broken_first_line_of_two(tmp_path, first):
    assert read_bytes(tmp_path, f"{first}\n{A}\n").values == [BAD, CHATS[0]]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "record",
    [
        TURNS,
        [{"from": "human", "value": "a"}],
        CHATS[0] | {"tools": [{"name": "f"}], "documents": [{"text": "a"}]},
        {"Question": "a", "Answer": "b", "passages": [{"text": "c"}]},
        {"input": [{"type": "input_text", "text": "a"}]},
        {"dialog": TURNS},
    ],
)
def test_one_record_is_not_taken_for_many(tmp_path, record, indent):
    assert read_bytes(tmp_path, json.dumps(record, indent=indent)).values == [record]
    assert read_bytes(tmp_path, jsonl([record, record], indent=indent)).values == [record, record]


def test_a_named_field_marks_a_record(tmp_path):
    record = {"turns": [{"who": "a"}, {"who": "b"}]}
    assert read_bytes(tmp_path, json.dumps(record)).values == record["turns"]
    assert read_bytes(tmp_path, json.dumps(record), fields=("turns",)).values == [record]


def test_a_first_record_longer_than_the_first_look(tmp_path):
    records = [{"passages": [{"text": "a" * 100}] * 2000, "question": "q"}, CHATS[0]]
    assert read_bytes(tmp_path, jsonl(records)).values == records


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{A}\n\ufeff{B}\n{C}",
        f"{A}\ufeff{B}\n{C}",
        f"{A}\r{B}\r{C}\r",
        f"{A},\n{B},\n{C}\n",
        f"[{A},{B},{C},]",
        f"[{A},\n{B}\n,{C}]",
        f"\ufeff[{A}]\ufeff[]\n[{B},{C}]",
        f"[]\n[{A},{B},{C}]",
        f"{json.dumps(CHATS[0], indent=1)}\n{B}\n{C}\n",
        f'{{"conversations": [{A},{B},{C}]}}',
    ],
)
def test_untidy_files(tmp_path, text):
    result = read_bytes(tmp_path, text)
    assert (result.values, result.damage) == (CHATS, [])


def test_glued_records_get_a_note_and_their_own_lines(tmp_path):
    result = read_bytes(tmp_path, f"{A}\n{B}{C}{A[:20]}\n")
    assert (result.values, result.lines) == ([*CHATS, BAD], [1, 2, 2, 2])
    assert result.notes == [(2, "glued_records")]
    result = read_bytes(tmp_path, f"[\n{A}\n{B},\n{C}\n]")
    assert (result.values, result.lines, result.notes) == (CHATS, [2, 3, 4], [(2, "glued_records")])


def test_a_bad_element_costs_only_itself(tmp_path):
    result = read_bytes(tmp_path, f'[\n{A},\n{{"a": True}},\n7,\n{B}\n]')
    assert (result.values, result.lines, result.damage) == ([CHATS[0], BAD, 7, CHATS[1]], [2, 3, 4, 5], [])


@pytest.mark.parametrize(
    ("rest", "line", "cause"),
    [
        ("", 3, "cut off"),
        (B[:-1], 3, "cut off"),
        (f"{B[:-1]},\n{C}\n]", 3, "bracket is missing"),
        (f"{B}}},\n{C}\n]", 3, "closes nothing"),
        (f'{{"text": "5" nails"}},\n{C}\n]', 3, "string is not closed"),
        ("]\n\nmore", 5, "more text follows"),
    ],
)
def test_a_broken_array_is_damage(tmp_path, rest, line, cause):
    result = read_bytes(tmp_path, f"[\n{A},\n{rest}")
    assert result.values == CHATS[:1]
    assert result.damage[0][0] == line
    assert cause in result.damage[0][1]


@pytest.mark.parametrize("size", [300, 1_500_000])
@pytest.mark.parametrize("form", [jsonl, lambda r: gzip.compress(jsonl(r)), lambda r: jsonl([r], indent=1)])
def test_an_oversized_record_costs_only_itself(tmp_path, form, size):
    path = tmp_path / "data"
    path.write_bytes(form([CHATS[0], chat(0, "x" * size), CHATS[1], CHATS[2]]))
    for shard_bytes in (size // 10, 2**21):
        result = read(path, max_record_bytes=250, shard_bytes=shard_bytes)
        assert (result.values, result.lines) == ([CHATS[0], BAD, *CHATS[1:]], read(path).lines)
        assert "--max-record-size" in result.errors[0]


@pytest.mark.parametrize("size", [1, 3_000_000])
def test_an_ambiguous_wrapper_names_the_flag(tmp_path, size):
    path = tmp_path / "data"
    path.write_text(json.dumps({"train": [chat(0, "x" * size)] * 3, "test": CHATS[:1]}))
    assert "--records-key" in read(path).damage[0][1]
    assert read(path, records_key="test").values == CHATS[:1]


def test_huge_records_are_not_unwrapped_in_silence(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(jsonl([{"passages": [{"text": "x" * 3_000_000}] * 3, "question": "q"}] * 2))
    assert "--field" in read(path).damage[0][1]


def test_records_key(tmp_path):
    text = json.dumps({"n": [1], "result": {"a": "]", "rows": CHATS}, "z": None})
    assert read_bytes(tmp_path, text * 2, records_key="result.rows").values == CHATS * 2
    assert "Did you mean 'rows'" in read_bytes(tmp_path, text, records_key="result.row").damage[0][1]
    assert "does not hold a list" in read_bytes(tmp_path, text, records_key="result").damage[0][1]
    assert read_bytes(tmp_path, jsonl(CHATS), records_key="rows").values == CHATS


def test_a_wrapper_that_is_cut_off_after_its_records(tmp_path):
    result = read_bytes(tmp_path, json.dumps({"data": CHATS, "version": 12})[:-2])
    assert result.values == CHATS
    assert "cut off" in result.damage[0][1]


def test_other_encodings(tmp_path):
    records = [{"text": "日本語"}, {"text": "表"}]
    data = jsonl(records, ensure_ascii=False).decode().encode("shift_jis")
    assert read_bytes(tmp_path, data, encoding="shift_jis").values == records
    broken = f'{A}\n{{"text": "\ud800"}}\n{B}\n'.encode("utf-16", "surrogatepass")
    assert read_bytes(tmp_path, broken).values == [CHATS[0], BAD, CHATS[1]]


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \n", "empty"),
        (gzip.compress(b"", mtime=0), "empty"),
        (gzip.compress(b"a", mtime=0)[:11], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
        (b"PK\x03\x04\x14\0", "zip"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
        (b'```json\n[\n {"text": "a"}\n]\n```', "text in front of it"),
        (b"\x1f", "neither JSON nor a table"),
        (b"Entry not found", "neither JSON nor a table"),
    ],
)
def test_files_that_are_not_data_are_named(tmp_path, data, name):
    result = read_bytes(tmp_path, data)
    assert result.values == []
    assert name in result.damage[0][1]


def test_huge_integers_anywhere_in_a_long_block(tmp_path):
    path = tmp_path / "data"
    for length in range(2**17 - 50, 2**17):
        records = [{"text": "x" * length, "n": -(2**63) - 1}]
        path.write_bytes(jsonl(records).rstrip())
        assert [repr(value["n"]) for value in read(path).values] == [repr(records[0]["n"])]
