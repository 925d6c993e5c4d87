import datetime
import io
import json
import pickle
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.containers import CONTAINERS, arrow, parquet
from tests.sources.reading import BAD, CHATS, chat, collect, read, read_bytes
from tests.support import ROOT
from tokstat.sources import ReadOptions, find_inputs, plan
from tokstat.sources.rows import row_sizes, to_values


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


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pa.timestamp("us", "Europe/Rome"), [1_700_000_000_000_001, -1]),
        (pa.timestamp("ms", "-03:30"), [1_700_000_000_000, 5]),
        (pa.timestamp("s"), [0, 1_700_000_000]),
        (pa.date64(), [86_400_000, 0]),
        (pa.time32("ms"), [1, 3_600_000]),
        (pa.time64("us"), [1, 3_600_000_000]),
        (pa.duration("s"), [90_000, -1]),
    ],
    ids=str,
)
def test_times_are_what_python_prints(kind, values):
    array = pa.array([None, *values, None], kind).slice(1)
    assert to_values(array, 1000) == [*map(str, array.to_pylist()[:2]), None]


@given(
    rows=st.lists(st.none() | st.lists(st.none() | st.text("aé", max_size=20), min_size=2, max_size=2)),
    make=st.sampled_from([pa.list_, pa.large_list, pa.list_view, lambda kind: pa.list_(kind, 2)]),
    text=st.sampled_from([pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), "str")]),
    start=st.integers(0, 9),
)
def test_any_slice_of_nested_lists(rows, make, text, start):
    batch = pa.record_batch({"a": pa.array(rows, make(text))}).slice(min(start, len(rows)))
    assert to_values(batch["a"], 1000) == rows[start:]
    for size, row in zip(row_sizes(batch), rows[start:], strict=True):
        assert 0 <= size - len("".join(filter(None, row or [])).encode()) <= 40


_WITHOUT_PANDAS_OR_ZONES = """
import json, sys, zoneinfo
class Absent:
    def find_spec(self, name, *args):
        if name in ("pandas", "tzdata", "pytz", "dateutil"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
zoneinfo.reset_tzpath([])
from tokstat.sources import ReadOptions, find_inputs, plan
[shard] = plan(find_inputs(sys.argv[1:], ReadOptions()), ReadOptions())
print(json.dumps(shard.read().values, default=str))
"""


@pytest.mark.base
def test_times_need_neither_pandas_nor_a_time_zone_database(tmp_path):
    columns = {
        "text": ["a"],
        "seen": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns")),
        "log": pa.array([[{"at": 0}]], pa.list_(pa.struct({"at": pa.timestamp("ns", "UTC")}))),
        "local": pa.array([0], pa.timestamp("ms", "Asia/Tokyo")),
        "until": pa.array([2**62], pa.timestamp("us")),
    }
    (tmp_path / "data").write_bytes(parquet(pa.table(columns)))
    command = [sys.executable, "-c", _WITHOUT_PANDAS_OR_ZONES, tmp_path / "data"]
    assert json.loads(subprocess.check_output(command, cwd=ROOT)) == [
        {
            "text": "a",
            "seen": "2023-11-14 22:13:20.123456789",
            "log": [{"at": "1970-01-01 00:00:00+00:00"}],
            "local": "1970-01-01 00:00:00+00:00",
            "until": "148108-07-06T14:00:27.387904",
        }
    ]


@pytest.mark.parametrize("form", ["parquet", "categorical parquet", "categorical arrow", "nested parquet"])
def test_batches_are_bounded_by_their_decoded_size(tmp_path, form):
    text = pa.DictionaryArray.from_arrays([0] * 300 + [1] * 200, ["a", "x" * 100_000])
    column = text if form.startswith("categorical") else text.dictionary_decode()
    table = pa.table({"text": pa.ListArray.from_arrays(range(501), column) if "nested" in form else column})
    (tmp_path / "data").write_bytes(arrow(table) if "arrow" in form else parquet(table))
    shards = list(plan(find_inputs([tmp_path / "data"], ReadOptions()), ReadOptions()))
    assert max(len(str(batch.values)) for shard in shards for _, batch in shard.batches()) < 2.2e6
    assert collect(shards).lines == list(range(1, 501))


def test_workers_read_ordinary_row_groups_themselves(tmp_path):
    records = [{"text": f"{number:04} " * 900} for number in range(2000)]
    (tmp_path / "data").write_bytes(parquet(records, row_group_size=1000))
    shards = list(plan(find_inputs([tmp_path / "data"], ReadOptions()), ReadOptions()))
    assert len(pickle.dumps(shards)) < 5000
    assert [value for shard in shards for value in shard.read().values] == records


def test_a_bad_row_costs_only_itself(tmp_path):
    texts = pa.array([b"a", b"\xff", b"x" * 500, b"b"]).view(pa.string())
    result = read_bytes(tmp_path, parquet(pa.table({"text": texts})), max_record_bytes=100)
    assert (result.values, result.lines) == ([{"text": "a"}, BAD, BAD, {"text": "b"}], [1, 2, 3, 4])


def test_a_huge_row_group_is_sliced_even_if_it_is_stored_small(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(parquet([{"text": "x" * 1000}] * 10_000))
    options = ReadOptions(shard_bytes=500_000)
    shards = plan(find_inputs([path], options), options)
    counts = [len(batch.values) for shard in shards for _, batch in shard.batches()]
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


@pytest.mark.parametrize("name", ["arrow", "feather"])
def test_a_corrupt_column_name(tmp_path, name):
    assert (
        "corrupt" in read_bytes(tmp_path, CONTAINERS[name](CHATS).replace(b"role", b"r\xffle")).damage[0][1]
    )


def test_joined_arrow_streams_are_not_half_read_in_silence(tmp_path):
    assert "more data follows" in read_bytes(tmp_path, arrow(CHATS) * 2).damage[0][1]
