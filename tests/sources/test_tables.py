import datetime
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sources.containers import CONTAINERS, arrow, parquet
from tests.sources.reading import BAD, CHATS, chat, read, read_bytes
from tokstat.sources import ReadOptions, find_inputs, plan


def test_padded_nulls_go_at_every_depth(tmp_path):
    records = [
        {"calls": [{"arguments": {"a": 1}}, None], "image": {"bytes": b"\xff\0"}},
        {"calls": [{"arguments": {"b": [{"c": "x"}, {"d": 2}]}, "id": "7"}]},
    ]
    assert read_bytes(tmp_path, parquet(records)).values == records
    assert read_bytes(tmp_path, arrow(records)).values == records


def test_other_types_become_json(tmp_path):
    columns = {
        "day": [datetime.date(2024, 2, 1)],
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        "tag": pa.array(["a"]).dictionary_encode(),
        "json": pa.array(['{"default": null}'], pa.json_()),
    }
    expected = {"day": "2024-02-01", "map": {"k": 1}, "tag": "a", "json": {"default": None}}
    assert read_bytes(tmp_path, parquet(pa.table(columns))).values == [expected]


def test_a_bad_row_costs_only_itself(tmp_path):
    texts = pa.array([b"a", b"\xff", b"x" * 500, b"b"]).view(pa.string())
    result = read_bytes(tmp_path, parquet(pa.table({"text": texts})), max_record_bytes=100)
    assert (result.values, result.lines) == ([{"text": "a"}, BAD, BAD, {"text": "b"}], [1, 2, 3, 4])


def test_a_huge_row_group_is_sliced_even_if_it_is_stored_small(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(parquet([{"text": "x" * 1000}] * 10_000))
    options = ReadOptions(shard_bytes=500_000)
    counts = [len(shard.read().values) for shard in plan(find_inputs([path], options), options)]
    assert sum(counts) == 10_000
    assert max(counts) <= 500


@pytest.mark.parametrize("shard_bytes", [10, 300])
def test_a_corrupt_row_group_costs_only_its_rows(tmp_path, shard_bytes):
    data = bytearray(parquet([chat(number) for number in range(6)], row_group_size=2))
    start = pq.read_metadata(io.BytesIO(data)).row_group(1).column(0).dictionary_page_offset
    data[start : start + 20] = b"\xff" * 20
    (tmp_path / "data").write_bytes(data)
    result = read(tmp_path / "data", shard_bytes=shard_bytes)
    assert (result.lines, result.places) == ([1, 2, 5, 6], [(0, 0), (0, 1), (0, 4), (0, 5)])
    assert result.damage[0][0] == 3
    assert "rows 3 to 4 are unread" in result.damage[0][1]


@pytest.mark.parametrize(
    ("name", "lost", "count"), [("parquet", 8, 0), ("feather", 8, 0), ("arrow", 8, 3), ("arrow", 20, 2)]
)
def test_cut_off(tmp_path, name, lost, count):
    result = read_bytes(tmp_path, CONTAINERS[name](CHATS)[:-lost])
    assert result.values == CHATS[:count]
    assert "cut off" in result.damage[0][1]


def test_joined_arrow_streams_are_not_half_read_in_silence(tmp_path):
    assert "more data follows" in read_bytes(tmp_path, arrow(CHATS) * 2).damage[0][1]
