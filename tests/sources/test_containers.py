import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.containers import COMPRESSORS, CONTAINERS, cells_parsed, jsonl
from tests.sources.reading import BAD, CHATS, chat, collect, read, read_bytes
from tokstat.errors import TokstatError
from tokstat.sources import ReadOptions, find_inputs, plan, plan_records

texts = st.text('ab"\\\n\r{}[],: é\u2028\ufeff🙂', max_size=12)
chats = st.lists(texts, min_size=1, max_size=6).map(lambda items: [chat(*item) for item in enumerate(items)])


@pytest.mark.parametrize("name", CONTAINERS)
@settings(max_examples=8)
@given(records=chats, shard_bytes=st.integers(5, 300), count=st.integers(1, 4))
def test_every_container_gives_the_same_records_however_it_is_cut(
    tmp_path, name, records, shard_bytes, count
):
    path = tmp_path / "data"
    path.write_bytes(CONTAINERS[name](records))
    whole = read(path)
    assert cells_parsed(whole.values) == records
    assert (whole.damage, whole.notes, whole.weight) == ([], [], path.stat().st_size)
    assert read(path, shard_bytes=shard_bytes) == whole

    parts = [read(path, part=(i, count), positions=True, shard_bytes=shard_bytes) for i in range(count)]
    for name in ("values", "lines", "places"):
        assert [item for part in parts for item in getattr(part, name)] == getattr(whole, name)


@pytest.mark.parametrize("name", ["jsonl", "crlf", "pretty array", "flat array", "objects", "pretty wrapper"])
def test_a_line_is_where_its_record_starts(tmp_path, name):
    data = b"\n\n" + CONTAINERS[name](CHATS)
    starts = [data.rfind(b"{", 0, at) for at in range(len(data)) if data.startswith(b'"messages"', at)]
    assert read_bytes(tmp_path, data).lines == [data.count(b"\n", 0, start) + 1 for start in starts]


def test_lines_stay_right_at_every_boundary(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(b'{"a":1}\n\n \r\n{"a":2}{"a":3}\nbad\n{"long":"' + b"x" * 20 + b'"}\n{"a":4}')
    values = [{"a": 1}, {"a": 2}, {"a": 3}, BAD, BAD, {"a": 4}]
    expected = list(zip([1, 4, 4, 5, 6, 7], values, strict=True))
    for size in range(1, 72):
        parts = [read(path, part=(i, size), shard_bytes=size, max_record_bytes=20) for i in range(size)]
        assert [item for part in parts for item in zip(part.lines, part.values, strict=True)] == expected


@pytest.mark.parametrize("name", ["jsonl", "gz", "array", "csv", "one row group", "arrow"])
def test_parts_share_the_work_of_one_file(tmp_path, name):
    path = tmp_path / "data"
    path.write_bytes(CONTAINERS[name]([chat(number, os.urandom(200).hex()) for number in range(600)]))
    counts = [len(read(path, part=(i, 3), shard_bytes=4000).values) for i in range(3)]
    assert sum(counts) == 600
    assert min(counts) > 120


@pytest.mark.parametrize("count", [1, 2, 5, 40])
def test_one_part_reports_each_damaged_file(tmp_path, count):
    files = {
        "a": b"",
        "b": CONTAINERS["gz"](CHATS)[:-30],
        "c": jsonl(CHATS),
        "d": json.dumps(CHATS).encode()[:-9],
    }
    for name, data in files.items():
        (tmp_path / f"{name}.json").write_bytes(data)
    whole = read(tmp_path, shard_bytes=50)
    parts = [read(tmp_path, part=(i, count), shard_bytes=50) for i in range(count)]
    assert len(whole.damage) == 3
    assert [item for part in parts for item in part.damage] == whole.damage
    assert [item for part in parts for item in part.values] == whole.values


@pytest.mark.parametrize(("part", "message"), [((0, 2), "read only once"), ((2, 2), "does not exist")])
def test_impossible_parts(part, message):
    with pytest.raises(TokstatError, match=message):
        plan(find_inputs(["-"], ReadOptions()), ReadOptions(), part)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_data_that_is_cut_off_or_corrupt(tmp_path, suffix):
    first, second = COMPRESSORS[suffix](jsonl(CHATS)), COMPRESSORS[suffix](jsonl([chat(3)]))
    for rest, cause in [(second[:12], "cut off"), (b"garbage, and more of it" + second, "corrupt")]:
        result = read_bytes(tmp_path, first + rest)
        assert result.values == CHATS
        [(line, message)] = result.damage
        assert line == 4
        assert cause in message
        assert "the rest is unread" in message
    padded = read_bytes(tmp_path, first + bytes(512) + second + bytes(512))
    assert (padded.values, padded.damage) == ([*CHATS, chat(3)], [])


def test_a_bomb_is_given_up_on(tmp_path):
    path = tmp_path / "bomb"
    path.write_bytes(COMPRESSORS["zst"](jsonl(CHATS)) + COMPRESSORS["zst"](b"a" * 2**24) * 10_000)
    batches = (shard.read() for shard in plan(find_inputs([path], ReadOptions()), ReadOptions()))
    line, message = next(batch.damage for batch in batches if batch.damage)
    assert line == 4
    assert "256 MiB" in message


def test_a_file_that_shrinks_is_damage(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(jsonl(CHATS))
    shards = list(plan(find_inputs([path], ReadOptions()), ReadOptions()))
    path.write_bytes(jsonl(CHATS[:1]))
    assert "The file changed" in collect(shards).damage[0][1]


@pytest.mark.parametrize("rewrite", ["replace", "same size", "longer"])
@pytest.mark.parametrize("name", ["jsonl", "gz", "array", "parquet"])
def test_a_file_that_is_replaced_gives_no_record_of_the_new_one(tmp_path, name, rewrite):
    old, new = ([chat(number, os.urandom(200).hex()) for number in range(size)] for size in (500, 600))
    path = tmp_path / "data"
    path.write_bytes(CONTAINERS[name](old))
    os.utime(path, (0, 0))
    shards = plan(find_inputs([path], ReadOptions()), ReadOptions(shard_bytes=20_000))
    assert next(shards).read().values[0] == old[0]
    data = CONTAINERS[name](new)[: path.stat().st_size if rewrite == "same size" else None]
    if rewrite == "replace":
        (tmp_path / "new").write_bytes(data)
        os.replace(tmp_path / "new", path)
    else:
        path.write_bytes(data)
    result = collect(shards)
    assert all(value in old for value in result.values)
    assert "replaced or rewritten" in result.damage[0][1]


def test_a_file_that_grows_is_read_as_it_was_found(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(jsonl(CHATS))
    inputs = find_inputs([path], ReadOptions())
    with path.open("ab") as file:
        file.write(jsonl(CHATS))
    result = collect(plan(inputs, ReadOptions()))
    assert (result.values, result.damage) == (CHATS, [])


def test_another_machine_may_read_its_own_copy(tmp_path, monkeypatch):
    for name in ("data", "copy"):
        (tmp_path / name).write_bytes(jsonl(CHATS))
    shards = list(plan(find_inputs([tmp_path / "data"], ReadOptions()), ReadOptions()))
    os.replace(tmp_path / "copy", tmp_path / "data")
    monkeypatch.setattr("platform.node", lambda: "another machine")
    assert collect(shards).values == CHATS
    (tmp_path / "data").write_bytes(jsonl(CHATS[::-1]))
    assert collect(shards).damage


@pytest.mark.parametrize(
    "data",
    [
        b"{}\n" * 50_000,
        jsonl([{"text": "x" * 70_000}]) + b"{}\n" * 49_999,
        COMPRESSORS["gz"](b"{}\n" * 50_000),
        b"[" + b"{},\n" * 49_999 + b"{}]",
        b"text\n" + b"a\n" * 50_000,
    ],
    ids=["jsonl", "long first line", "gzip", "array", "csv"],
)
def test_batches_of_tiny_records_are_bounded_by_count(tmp_path, data):
    (tmp_path / "data").write_bytes(data)
    shards = list(plan(find_inputs([tmp_path / "data"], ReadOptions()), ReadOptions()))
    assert max(len(batch.values) for shard in shards for _, batch in shard.batches()) <= 16_384
    first = 2 if data.startswith(b"text") else 1
    assert collect(shards).lines == list(range(first, first + 50_000))


def test_python_objects():
    def reused():
        record = {}
        for number in range(50):
            record["text"] = (number,)
            yield record
        record["text"] = record
        yield record

    result = collect(plan_records(reused(), ReadOptions(shard_bytes=200)))
    assert result.values == [{"text": [number]} for number in range(50)] + [BAD]
    assert result.lines == list(range(1, 52))
    assert len(list(plan_records([], ReadOptions()))) == 1


def test_shared_cases(shared):
    for line in (shared / "cases/expected.jsonl").read_text().splitlines():
        case = json.loads(line)
        result = read(shared / "cases" / case["file"])
        rejected = {line for line, value in zip(result.lines, result.values, strict=True) if value == BAD}
        assert len(result.values) == len(case["lengths"]) + len(case["rejected_lines"]), case
        assert rejected <= set(case["rejected_lines"]) <= set(result.lines), case
        assert bool(result.damage) == case.get("must_fail", False), case


def test_shared_corpus(shared):
    paths = list(shared.glob("corpus/*/*.json*"))
    assert paths
    for path in paths:
        data = path.read_bytes()
        expected = list(map(json.loads, data.splitlines())) if path.suffix == ".jsonl" else json.loads(data)
        assert read(path).values == (expected["data"] if isinstance(expected, dict) else expected), path
