import json

import pytest

import tokstat
from tests.run.data import OPTIONS, conversations, valid
from tests.sources.containers import CONTAINERS
from tests.support import SAMPLES, SMOL, chat, read_jsonl, reference_length, write_jsonl
from tokstat.errors import TokstatError
from tokstat.report.build.merge import merge
from tokstat.report.model import Report

pytestmark = pytest.mark.usefixtures("small_shards")
RECORDS = conversations(150)


def merged(data, count, folder, **options):
    """Through files, and in the order that a shell's glob would not give."""
    paths = [folder / f"part{index}.json" for index in range(count)]
    for index, path in enumerate(paths):
        tokstat.analyze(data, shard=f"{index}/{count}", output=path, workers=1, **options)
    return merge({path.name: Report.load(path).data for path in reversed(paths)})


def assert_merges_to_the_whole(data, count, folder, **options):
    whole = tokstat.analyze(data, workers=1, **options).to_dict()
    joined = merged(data, count, folder, **options)
    assert joined["provenance"].pop("merged_shards") == count
    if count > 1:
        assert "not seen across" in joined["notices"].pop()
    assert joined == whole
    return whole


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("name", ["jsonl", "gz", "array", "pretty array", "parquet", "one row group", "csv"])
def test_merged_shards_equal_the_single_run(tmp_path, name, count):
    (path := tmp_path / "data").write_bytes(CONTAINERS[name](RECORDS))
    whole = assert_merges_to_the_whole(path, count, tmp_path, group_by="source", **OPTIONS)
    assert whole["records"] == {"read": 150, "counted": len(valid(RECORDS)), "failed": 6}
    assert {"invalid_record", "empty_content"} <= {finding["code"] for finding in whole["findings"]}


def test_with_a_real_tokenizer_and_truncation_on_the_left(tmp_path):
    path = write_jsonl(tmp_path / "data", RECORDS)
    whole = assert_merges_to_the_whole(path, 3, tmp_path, model=SMOL, truncate="left", **OPTIONS)
    assert whole["total_tokens"]["sum"] == sum(reference_length(SMOL, one) for one in valid(RECORDS))


@pytest.mark.parametrize("count", [2, 5, 11])
def test_several_files(tmp_path, count):
    (folder := tmp_path / "data").mkdir()
    for seed, name in enumerate(["jsonl", "gz", "pretty array", "parquet"]):
        (folder / f"{name}.json").write_bytes(CONTAINERS[name](conversations(20 + 30 * seed, seed)))
    paths = [folder, SAMPLES / "preferences.jsonl", SAMPLES / "agent.jsonl"]
    whole = assert_merges_to_the_whole(paths, count, tmp_path, **OPTIONS)
    assert [file["records"]["read"] for file in whole["files"]] == [50, 20, 110, 80, 3, 3]
    assert whole["preference"]["pairs"] == 3


@pytest.mark.parametrize("name", ["jsonl", "gz", "array", "parquet"])
def test_more_shards_than_records(tmp_path, name):
    (path := tmp_path / "data").write_bytes(CONTAINERS[name](RECORDS[:2]))
    assert assert_merges_to_the_whole(path, 9, tmp_path)["total_samples"] == 2


def test_media_in_one_shard_only(tmp_path, qwen3):
    paths = [write_jsonl(tmp_path / "data", RECORDS[:20]), SAMPLES / "multimodal.jsonl"]
    options = {"model": qwen3, "processor": "qwen2_5_vl"}
    whole = assert_merges_to_the_whole(paths, 2, tmp_path, **options)
    assert whole["media"] and whole["notices"]
    assert Report.load(tmp_path / "part0.json")["notices"] == []


def test_examples_on_one_line_keep_their_order(tmp_path):
    records = [{"messages": [{"role": f"role{at}", "content": at}], "pad": "x" * 1500} for at in range(40)]
    records = [*RECORDS[:3], *({f"key{at}": one} for at, one in enumerate(records))]
    (path := tmp_path / "data").write_text(json.dumps(records))
    examples = assert_merges_to_the_whole(path, 4, tmp_path)["findings"][0]["examples"]
    assert [f"key{at}" in one["message"] for at, one in enumerate(examples)] == [True] * 5


def test_duplicates_are_seen_within_a_shard_only(tmp_path):
    path = write_jsonl(tmp_path / "data", [chat("a", "b")] * 10)
    assert tokstat.analyze(path)["findings"][0]["count"] == 9
    assert merged(path, 2, tmp_path)["findings"][0]["count"] == 8


@pytest.mark.parametrize("name", ["jsonl", "gz", "pretty array", "parquet"])
def test_the_rows_of_shards_concatenate(tmp_path, rows, name):
    (path := tmp_path / "data").write_bytes(CONTAINERS[name](RECORDS))
    found = []
    for index in range(3):
        tokstat.analyze(path, shard=f"{index}/3", per_sample=tmp_path / "rows.jsonl", workers=1)
        found += read_jsonl(tmp_path / "rows.jsonl")
    assert found == rows(path, workers=1)
    assert [row["index"] for row in found] == list(range(150))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SAMPLES / "chat.jsonl", {"shard": "0/2", "max_samples": 5}, "--max-samples cannot go with --shard"),
        *((SAMPLES / "chat.jsonl", {"shard": bad}, "I/N") for bad in ("2/2", "0/0", "1", "-1/2", "/2", "")),
        (RECORDS, {"shard": "0/2"}, "needs files"),
    ],
)
def test_impossible_shards(data, options, message):
    with pytest.raises(TokstatError, match=message):
        tokstat.analyze(data, **options)
