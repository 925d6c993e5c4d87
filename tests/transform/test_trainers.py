"""`fit` and `mix` under a trainer. tests/trainers compares its counts with the real trainers'."""

import json

import pytest

import tokstat
from tests.support import SMOL, chat, read_jsonl, write_jsonl

TURNS = [f"Turn {at} " + "word " * 20 for at in range(8)]
SHAREGPT = {
    "conversations": [{"from": ("human", "gpt")[at % 2], "value": text} for at, text in enumerate(TURNS)]
}
INFO = {
    "stored": {"file_name": "in.jsonl", "formatting": "sharegpt"},
    "written": {"file_name": "out.jsonl", "formatting": "sharegpt"},
    "other": {"file_name": "other.json"},
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def llama_factory(tmp_path, dataset):
    (tmp_path / "dataset_info.json").write_text(json.dumps(INFO))
    arguments = {
        "stage": "sft",
        "template": "chatml",
        "cutoff_len": 130,
        "dataset": dataset,
        "dataset_dir": ".",
    }
    return {"model": SMOL, "trainer": "llama-factory", "trainer_args": arguments}


def test_fit_takes_the_data_and_the_limit_from_the_config(tmp_path):
    write_jsonl(tmp_path / "in.jsonl", [SHAREGPT])
    summary = tokstat.fit(None, output="out.jsonl", **llama_factory(tmp_path, "stored"))
    assert (summary["max_length"], summary["pieces"], summary["replies_kept"]) == (130, 2, 4)
    trained = tokstat.analyze(None, **llama_factory(tmp_path, "written"))["trainer"]
    assert (trained["cut"], trained["dropped"], trained["kept_trainable"]) == (
        0,
        0,
        summary["trainable"]["fit"],
    )


def test_records_that_the_config_does_not_take_are_among_the_rejected(tmp_path):
    write_jsonl(tmp_path / "in.jsonl", [SHAREGPT | {"id": at} for at in range(5)])
    options = llama_factory(tmp_path, "stored")
    options["trainer_args"]["max_samples"] = 2
    tokstat.fit(None, output="out.jsonl", rejected="rest.jsonl", **options)
    assert [[one["id"] for one in read_jsonl(name)] for name in ("out.jsonl", "rest.jsonl")] == [
        [0, 0, 1, 1],
        [2, 3, 4],
    ]


def test_each_dataset_of_a_config_gets_an_output_in_its_own_shape(tmp_path):
    write_jsonl(tmp_path / "in.jsonl", [SHAREGPT])
    alpaca = {"instruction": "Hi", "input": "", "output": "Hello"}
    (tmp_path / "other.json").write_text(json.dumps([alpaca]))
    summary = tokstat.fit(None, output="out.jsonl", **llama_factory(tmp_path, "stored,other"))
    assert [one["output"] for one in summary["outputs"]] == ["out.stored.jsonl", "out.other.jsonl"]
    assert read_jsonl("out.other.jsonl") == [alpaca]
    assert [turn for one in read_jsonl("out.stored.jsonl") for turn in one["conversations"]] == SHAREGPT[
        "conversations"
    ]


@pytest.mark.parametrize(
    ("trainer", "arguments"),
    [
        ("llama-factory", {"template": "chatml", "mask_history": True}),
        ("ms-swift", {"template": "qwen2_5", "loss_scale": "last_round"}),
    ],
)
def test_masked_replies_stay_untrained(qwen3, trainer, arguments):
    options = {"model": qwen3, "trainer": trainer, "trainer_args": arguments}
    summary = tokstat.fit([SHAREGPT], max_length=150, output="out.jsonl", **options)
    assert [one["conversations"][-1]["value"] for one in read_jsonl("out.jsonl")] == TURNS[-1:]
    assert summary["trainable"]["fit"] == summary["trainable"]["input"]


@pytest.mark.parametrize(
    ("trainer", "arguments", "flag"),
    [
        ("openai", {}, {"weight": 0}),
        ("ms-swift", {"template": "qwen2_5"}, {"loss": False}),
        ("axolotl", {"message_field_training": "learn"}, {"learn": False}),
        ("axolotl", {}, None),
        ("trl", {}, None),
        ("llama-factory", {"template": "chatml"}, None),
    ],
)
def test_context_is_untrained_or_refused(tmp_path, encodings, qwen3, trainer, arguments, flag):
    options = {
        "model": "gpt-4o" if trainer == "openai" else qwen3,
        "trainer": trainer,
        "trainer_args": arguments,
    }
    options |= {"max_length": 170, "context_turns": 1, "output": "out.jsonl"}
    if flag is None:
        with pytest.raises(tokstat.TokstatError, match="trained twice"):
            tokstat.fit([chat(*TURNS)], **options)
        assert not [*tmp_path.iterdir()]
    else:
        tokstat.fit([chat(*TURNS)], **options)
        assert flag.items() <= read_jsonl("out.jsonl")[-1]["messages"][1].items()


def test_labelled_completions_are_not_mixed_with_conversations(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [chat("Hi", "Hello")])
    write_jsonl(tmp_path / "b.jsonl", [{"prompt": "Hi", "completion": "Go away.", "label": False}])
    with pytest.raises(tokstat.TokstatError, match="labelled completions"):
        tokstat.mix({"a.jsonl": 0.5, "b.jsonl": 0.5}, budget=2, by="samples", output="out.jsonl")


def test_mix_shares_out_what_the_trainer_keeps(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [chat(*TURNS, id=at) for at in range(20)])
    write_jsonl(
        tmp_path / "b.jsonl", [{"instruction": f"Say {at}", "output": "word " * at} for at in range(1, 60)]
    )
    options = {"model": SMOL, "trainer": "trl", "trainer_args": {"max_length": 101}}
    summary = tokstat.mix({"a.jsonl": 0.5, "b.jsonl": 0.5}, budget=2020, output="out.jsonl", **options)
    assert summary["sources"][0]["samples"] == 10  # TRL trains on all of a record, up to its limit.
    assert summary["trainable"] == tokstat.analyze("out.jsonl", **options)["trainer"]["kept_trainable"]
