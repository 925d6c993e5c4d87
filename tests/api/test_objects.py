"""Tokenizers and evaluation sets that are in memory, and the columns that `Dataset.map` adds."""

import copy

import datasets
import pandas as pd
import polars as pl
import pytest

import tokstat
from tests.support import SMOL, auto_tokenizer, chat, read_jsonl, write_jsonl

WORD = "antidisestablishmentarianism"
RECORDS = [chat(f"What is {WORD} number {at}?", f"{WORD} " * (at % 5 + 1)) for at in range(60)]


@pytest.fixture(scope="module")
def tokenizer():
    """It differs from every tokenizer that has a name."""
    changed = copy.deepcopy(auto_tokenizer(SMOL))
    changed.add_tokens([WORD])
    return changed


def lengths(tokenizer, records):
    return [len(tokenizer.apply_chat_template(one["messages"], return_dict=False)) for one in records]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_loaded_tokenizer_counts_in_every_worker(tokenizer, workers, small_shards, tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", RECORDS)
    rows = tokstat.table(data, model=tokenizer, workers=workers)
    assert rows["total"].to_pylist() == lengths(tokenizer, RECORDS)


def test_every_function_takes_a_loaded_tokenizer(tokenizer, tmp_path):
    data, expected = write_jsonl(tmp_path / "data.jsonl", RECORDS), lengths(tokenizer, RECORDS)
    own, out = {"model": tokenizer, "max_length": max(expected)}, tmp_path / "out.jsonl"
    report = tokstat.analyze(data, **own, output=[tmp_path / "report.html", tmp_path / "report.json"])
    assert report["total_tokens"]["sum"] == sum(expected)
    assert "tokstat expand" not in (tmp_path / "report.html").read_text("utf-8")
    assert tokstat.analyze(data, trainer="trl", **own)["trainer"]["kept"] == sum(expected)
    assert tokstat.check(data, **own)["passed"]
    assert tokstat.filter(data, **own, output=out)["kept_tokens"] == sum(expected)
    assert tokstat.fit(data, **own, output=out)["written_tokens"] == sum(expected)
    assert tokstat.mix({data: 1}, **own, budget=60, by="samples", output=out)["tokens"] == sum(expected)
    figures = tokstat.compare(data, model=[tokenizer, SMOL])["figures"]
    plain = sum(lengths(auto_tokenizer(SMOL), RECORDS))
    assert next(one["values"] for one in figures if one["name"] == "tokens") == [sum(expected), plain]


def test_what_is_no_tokenizer_is_refused():
    with pytest.raises(tokstat.TokstatError, match="or a Tokenizer, not"):
        tokstat.analyze(RECORDS, model=object())


QUESTIONS = [
    {"question": "Which planet of the solar system has the most moons, and how many?", "answer": "Saturn"},
    {"question": "How many sides does a regular polygon with angles of 140 degrees have?", "answer": "9"},
]
SETS = {
    "records": lambda _: QUESTIONS,
    "generator": lambda _: iter(QUESTIONS),
    "conversations": lambda _: [chat(one["question"], one["answer"])["messages"] for one in QUESTIONS],
    "pandas": lambda _: pd.DataFrame(QUESTIONS),
    "polars": lambda _: pl.LazyFrame(QUESTIONS),
    "dataset": lambda _: datasets.Dataset.from_list(QUESTIONS),
    "splits": lambda _: {"a": pd.DataFrame(QUESTIONS[:1]), "b": pd.DataFrame(QUESTIONS[1:])},
    "frame and path": lambda path: [pd.DataFrame(QUESTIONS[:1]), write_jsonl(path, QUESTIONS[1:])],
    "lists": lambda _: [QUESTIONS[:1], QUESTIONS[1:]],
}


@pytest.mark.parametrize("kind", SETS)
def test_against_takes_data_in_memory(kind, tmp_path):
    records = [RECORDS[0], *(chat(one["question"], "I know.") for one in QUESTIONS)]
    tokstat.filter(records, against=SETS[kind](tmp_path / "test.jsonl"), output=tmp_path / "kept.jsonl")
    assert read_jsonl(tmp_path / "kept.jsonl") == RECORDS[:1]


def test_trl_trains_on_a_dataset_with_the_counters_columns(tmp_path):
    trl = pytest.importorskip("trl", reason="needs torch and TRL")
    from tests.trainers.test_real_trl import tiny_model

    tokenizer = auto_tokenizer(SMOL)
    data = datasets.Dataset.from_list(RECORDS[:4]).map(tokstat.TokenCounter(SMOL), batched=True)
    assert {"total", "trainable", "error", "image_tokens", "prompt_tokens"} <= {*data.column_names}
    settings = trl.SFTConfig(str(tmp_path), use_cpu=True, bf16=False, report_to=[])
    trainer = trl.SFTTrainer(
        copy.deepcopy(tiny_model(len(tokenizer))), settings, train_dataset=data, processing_class=tokenizer
    )
    (batch,) = trainer.get_train_dataloader()
    assert sorted(batch["attention_mask"].sum(1).tolist()) == sorted(data["total"])
