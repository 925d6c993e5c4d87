"""A record that is too large to decode reaches the rejected file of `fit` whole."""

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
