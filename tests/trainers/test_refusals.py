"""A file that the trainer's loader refuses for its types, judged by `datasets` itself."""

import json

import pytest

import tokstat
from tests.support import SMOL, write_jsonl

ABSENT = object()
TRAINERS = {
    "4.0": {"trainer": "llama-factory", "trainer_args": {"template": "chatml"}},
    "newest": {"trainer": "trl"},
}
CASES = [
    (ABSENT, "a"), ("a", ABSENT), (None, "a"), (ABSENT, None), (1, "a"), (1, "2"), ("a", 1), (True, "a"),
    (1, True), (1, 1.5), (1, 2.0), (1.5, 1), ([], ["a"]), ({"a": 1}, {"a": 1, "b": 2}),
    ({"a": 1, "b": 2}, {"a": 1}), ({"a": None}, {"a": 1}), ({}, {"a": 1}), ("a", {"a": 1}), ({"a": 1}, "a"),
    (["a"], "a"), ("2024-01-02", "a"), ({"a": 1}, [1]),
]  # fmt: skip


def record(value):
    return {"instruction": "Why?", "input": "", "output": "So.", "text": "So."} | (
        {} if value is ABSENT else {"note": value}
    )


def stops(data, release, **options):
    report = tokstat.analyze(data, model=SMOL, **TRAINERS[release], **options)
    return [
        one for found in report["findings"] if found["code"] == "trainer_stops" for one in found["examples"]
    ]


@pytest.mark.slow
@pytest.mark.parametrize("release", TRAINERS)
@pytest.mark.parametrize("stored", ["one file", "array", "two files"])
def test_just_the_files_that_datasets_refuses(loaders, tmp_path, release, stored):
    for number, values in enumerate(CASES):
        (folder := tmp_path / str(number)).mkdir()
        records = [*map(record, values)]
        if stored == "two files":
            paths = [write_jsonl(folder / f"{at}.jsonl", [one]) for at, one in enumerate(records)]
        elif stored == "array":
            (paths := [folder / "0.json"])[0].write_text(json.dumps(records))
        else:
            paths = [write_jsonl(folder / "0.jsonl", records)]
        found = [(one["file"], "'note" in one["message"]) for one in stops(folder, release)]
        assert found == ([] if loaders[release](*paths) else [(str(paths[-1]), True)]), values


@pytest.mark.parametrize("release", TRAINERS)
@pytest.mark.parametrize(("before", "is_late"), [(100, False), (110, True)])
def test_a_column_after_the_first_10_mib(loaders, tmp_path, release, before, is_late):
    records = [record(ABSENT) | {"id": "a" * 100_000}] * before + [record("b")]
    path = write_jsonl(tmp_path / "data.jsonl", records)
    assert (loaders[release](path) is None) == is_late
    assert [one["line"] for one in stops(path, release, workers=1)] == [before + 1] * is_late


def test_keys_that_vary_between_shards_are_kept_as_json(loaders, tmp_path):
    early = [record({key: 1}) | {"id": "a" * 100_000} for key in "ab" for _ in range(21)]
    paths = write_jsonl(tmp_path / "0.jsonl", early), write_jsonl(tmp_path / "1.jsonl", [record({"c": "d"})])
    assert loaders["newest"](*paths) and not stops(tmp_path, "newest", workers=1)


def test_check_fails_and_filter_drops_nothing(tmp_path):
    path = write_jsonl(tmp_path / "data.jsonl", [record("a"), record(2)])
    options = {"model": SMOL, **TRAINERS["4.0"]}
    (example,) = stops(path, "4.0")
    assert example["line"] == 2 and "'note' has a number here, and text in line 1" in example["message"]
    report = tokstat.analyze(path, **options, epochs=1)
    assert any("cannot load" in notice for notice in report["notices"])
    assert report["trainer"]["steps"] is report["training"]["steps"] is None
    assert not tokstat.check(path, **options)["passed"]
    done = tokstat.filter(path, **options, output=tmp_path / "kept.jsonl")
    assert (done["kept"], done["reasons"]) == (2, [])


def test_files_that_are_named_apart_may_differ(tmp_path):
    paths = [write_jsonl(tmp_path / f"{at}.jsonl", [record(one)]) for at, one in enumerate((None, "a"))]
    assert not stops(paths, "newest")
