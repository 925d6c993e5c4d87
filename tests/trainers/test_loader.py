"""A record is an estimate if `datasets` gives the trainer values that change its tokens, and only then."""

import json
import random
from pathlib import Path

import pytest

import tokstat
from tests.support import SMOL, chat, invoke, read_jsonl, write_jsonl
from tokstat.trainers.loader import Loader

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::DeprecationWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(name):
    from datasets import load_dataset

    return [*load_dataset("csv" if name.endswith("csv") else "json", data_files=name, cache_dir="c")["train"]]


def calling(arguments):
    call = {"type": "function", "function": {"name": "buy", "arguments": arguments}}
    record = chat("Buy it.")
    record["messages"].append({"role": "assistant", "content": "", "tool_calls": [call]})
    return record


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


CASES = {
    "numbers among words": ("a.csv", "prompt,completion\nAgent?,007\nWho?,Me\n", 0, None),
    "unread cells": ("a.csv", "id,note,prompt,completion\n007,N/A,Who?,Me\n", 0, None),
    "a date among words": ("a.jsonl", lines(chat("When?", "2024-01-02")), 0, None),
    "unread values": (
        "a.jsonl",
        lines(*(chat("Hi", "Ho", on="2024-01-02", p=p) for p in (1, 2.78))),
        0,
        None,
    ),
    "2.78": ("a.jsonl", lines(calling({"price": 2.78}), calling({"price": 0.5})), 1, "2.7800000000000002"),
    "2.78 in an array": ("a.json", json.dumps([calling({"price": 2.78})]), 1, "2.7800000000000002"),
    "2.78 in text": ("a.jsonl", lines(calling('{"price": 2.78}')), 0, None),
}


@pytest.mark.parametrize(("name", "text", "changed", "cause"), CASES.values(), ids=CASES)
def test_just_the_records_that_the_loader_changes_are_estimates(qwen3, name, text, changed, cause):
    Path(name).write_text(text)
    options = {"trainer": "trl", "model": qwen3}
    report = tokstat.analyze(name, **options)
    assert (report["exact"], report["estimated_samples"]) == (not changed, changed)
    assert [cause in notice for notice in report["notices"] if "loader" in notice] == [True] * bool(changed)
    if not changed:
        assert tokstat.analyze(loaded(name), **options)["trainer"]["kept"] == report["trainer"]["kept"]
    assert tokstat.analyze(name, model=qwen3)["estimated_samples"] == 0
    tokstat.filter(name, output=f"kept.{name}", **options)
    assert "".join(Path(f"kept.{name}").read_text().split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "prompt,completion\nAny?,None\nWhich?,N/A\nWho?,Me\n", "None and N/A"),
        ("a.csv", "prompt,completion\nAgent?,007\nNext?,008\n", "007 as numbers"),
        ("a.csv", "prompt,completion\nAny?,\nWho?,Me\n", "empty cells"),
        ("a.jsonl", lines({"prompt": "When?", "completion": "2024-01-02"}), "as dates"),
    ],
)
def test_a_completion_that_is_no_text_once_loaded_stops_the_trainer(qwen3, name, text, cause):
    Path(name).write_text(text)
    broken = sum(type(row["completion"]) is not str for row in loaded(name))
    flags, every = (name, "--trainer", "trl", "-m", qwen3), broken == len(loaded(name))
    checked = invoke("check", *flags)
    assert checked.exit_code == (2 if every else 1) and cause in " ".join(checked.output.split())
    assert cause in invoke("expand", *flags).stderr
    if not every:
        invoke("filter", *flags, "-o", "kept.jsonl", "--rejected", "rejected.jsonl")
        assert read_jsonl("kept.jsonl") == [{"prompt": "Who?", "completion": "Me"}]
        assert len(read_jsonl("rejected.jsonl")) == broken


def test_numbers_after_a_start_of_words_do_not_stop_the_trainer(qwen3, small_shards):
    Path("a.csv").write_text("prompt,completion\nWho?,Me\n" + f"{'Well? ' * 20},007\n" * 500)
    assert loaded("a.csv")[-1]["completion"] == "007"
    assert tokstat.filter("a.csv", output="kept.csv", trainer="trl", model=qwen3, workers=1)["kept"] == 501


@pytest.mark.parametrize("at", [0, 9])
def test_the_order_of_the_rows_changes_nothing(at):
    inputs = [*"123456789"]
    inputs.insert(at, "007")
    Path("a.csv").write_text(
        "instruction,input,output\n" + "".join(f"Spell it.,{one},Ok.\n" for one in inputs)
    )
    arguments = {"datasets": [{"path": "a.csv", "type": "alpaca"}], "sequence_len": 512}
    assert tokstat.analyze(trainer="axolotl", model=SMOL, trainer_args=arguments)["estimated_samples"] == 1


def test_ms_swift_keeps_the_words_for_missing_values():
    Path("a.csv").write_text("query,response\nAny?,None\nWho?,Me\n")
    arguments = {"dataset": "a.csv", "template": "chatml", "max_length": 99}
    assert tokstat.analyze(trainer="ms-swift", model=SMOL, trainer_args=arguments)["exact"]


def predicted(records, container):
    for change in [*Loader().changes(records, container)]:
        records = [*map(change.apply, records)]
    return records


def test_the_rules_for_json_agree_with_datasets():
    datasets = pytest.importorskip("datasets")
    if not hasattr(datasets, "Json"):
        pytest.skip("needs datasets 4.7, as TRL does")
    draw = random.Random(0)
    numbers = [round(draw.uniform(-500, 500), draw.randint(1, 13)) for _ in range(300)]
    records = [
        {"mixed": {f"key{at % 2}": [number]}, "day": "2024-01-02 10:30", "either": ["42", [1]][at % 2]}
        | {"same": [{"a": 1, "b": "x"}, {"b": "y", "a": 0.5}][at % 2]}
        for at, number in enumerate(numbers)
    ]
    write_jsonl(Path("a.jsonl"), records)
    assert [*map(repr, predicted(records, "jsonl"))] == [*map(repr, loaded("a.jsonl"))]


def test_the_rules_for_csv_agree_with_datasets():
    columns = {
        "whole": ["007", "-1", "+3"],
        "gap": ["1", "", "NULL"],
        "decimal": ["1e3", ".50", "2"],
        "flag": ["True", "false", "TRUE"],
        "words": ["None", "none", "n/a"],
        "mixed": ["007", "x", "1_000"],
    }
    rows = [*zip(*columns.values(), strict=True)]
    Path("a.csv").write_text("".join(",".join(row) + "\n" for row in [columns, *rows]))
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    assert repr(predicted(records, "csv")) == repr(loaded("a.csv"))
