"""A record that is too large to decode reaches the rejected file whole, and no other output."""

import json
import random
from itertools import chain

import pytest

import tokstat
from tests.sources.containers import CONTAINERS
from tests.support import SMOL, read_jsonl


@pytest.mark.parametrize("container", ["jsonl", "gz", "pretty array", "parquet"])
def test_it_is_rejected_whole(container, tmp_path, small_shards):
    records = [{"text": "One."}, {"text": "Two words. " * 20_000}, {"text": "Three."}]
    (tmp_path / "data").write_bytes(CONTAINERS[container](records))
    kept, rejected = tmp_path / "kept.jsonl", tmp_path / "rejected.jsonl"
    options = {"model": SMOL, "max_length": 50, "max_record_size": 1000, "workers": 1}
    done = tokstat.fit(tmp_path / "data", **options, output=kept, rejected=rejected)
    assert (read_jsonl(kept), read_jsonl(rejected), done["rejected"]) == (records[::2], records[1:2], 1)


# It compresses so little that it spans the parts of a run.
RECORDS = [{"text": "One."}, {"text": random.Random(0).randbytes(1 << 20).hex()}, {"text": "Three."}]


@pytest.fixture(params=["jsonl", "gz", "array"])
def filtered(request, tmp_path, small_shards):
    """Gives the kept and the rejected records."""
    (folder := tmp_path / "data").mkdir()
    name = {"jsonl": "train.jsonl", "gz": "train.jsonl.gz", "array": "train.json"}[request.param]
    (folder / name).write_bytes(CONTAINERS[request.param](RECORDS))

    def run(**options):
        outputs = {"output": tmp_path / "kept.jsonl", "rejected": tmp_path / "rejected.jsonl"}
        options |= {"tokenizer": "simple", "max_length": 50, "max_record_size": 1000, "workers": 1}
        tokstat.filter(folder, **options, **outputs)
        return [*map(read_jsonl, outputs.values())]

    return run


@pytest.mark.parametrize("options", [{"max_samples": 2}, {"split": "train[:2]"}], ids=str)
def test_it_is_whole_if_it_is_the_last_that_is_read(filtered, options):
    assert filtered(**options) == [RECORDS[:1], RECORDS[1:2]]


@pytest.mark.parametrize(("split", "kept"), [("train[:1]", [0]), ("train[:1]+train[2:]", [0, 2])])
def test_nothing_of_it_is_written_if_it_is_left_out(filtered, split, kept):
    assert filtered(split=split) == [[RECORDS[at] for at in kept], []]


def test_one_part_of_a_run_gets_all_of_it(filtered):
    kept, rejected = zip(*(filtered(shard=f"{index}/3") for index in range(3)), strict=True)
    assert ([*chain(*kept)], [*chain(*rejected)]) == (RECORDS[::2], RECORDS[1:2])


def test_its_byte_order_mark_is_not_copied(tmp_path, small_shards):
    records = [{"text": f"{word} words. " * 20_000} for word in ("Two", "Three")] + [{"text": "One."}]
    (tmp_path / "data.jsonl").write_text("".join(f"\ufeff{json.dumps(one)}\n" for one in records), "utf-8")
    rejected, options = tmp_path / "rejected.jsonl", {"max_length": 50, "max_record_size": 1000, "workers": 1}
    tokstat.fit(
        tmp_path / "data.jsonl", model=SMOL, **options, output=tmp_path / "a.jsonl", rejected=rejected
    )
    assert [*map(json.loads, rejected.read_text("utf-8").splitlines())] == records[:2]
