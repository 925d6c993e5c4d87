"""axolotl's choice of a tokenizer, and its Alpaca styles. test_recorded.py has the rest."""

import json
import shutil
from importlib.resources import files

import pytest

import tokstat
from tests.support import SMOL, auto_tokenizer, chat, write_jsonl
from tests.trainers.harness import run
from tokstat.errors import TokstatError

TASK = {"instruction": "Add", "input": "1 and 2", "output": "It is 3."}
OPENING = (
    "Below is an instruction that describes a task, paired with an input that provides further context. "
    "Write a response that appropriately completes the request."
)


@pytest.fixture
def train(tmp_path):
    def train(records, model=SMOL, **options):
        (path := tmp_path / "d.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return run(trainer="axolotl", model=str(model), paths=[str(path)], command="train", **options)

    return train


def test_the_tokenizer_is_loaded_with_the_class_that_the_config_names(train):
    from transformers import LlamaTokenizer

    result = train([{"text": "It is 3."}], type="completion", tokenizer_type="LlamaTokenizer")
    expected = LlamaTokenizer.from_pretrained(SMOL)("It is 3.")["input_ids"]
    assert result.records[0][0].ids[:-1] == expected != auto_tokenizer(SMOL)("It is 3.")["input_ids"]
    with pytest.raises(TokstatError, match="no class LamaTokenizer"):
        train([TASK], type="alpaca", tokenizer_type="LamaTokenizer")


@pytest.mark.parametrize(
    ("style", "prompt"),
    [
        ("chat", f"SYSTEM: {OPENING}\nUSER: Add\n1 and 2\nASSISTANT:"),
        ("phi", f"<|system|>\n{OPENING}<|end|>\n<|user|>\nAdd<|end|>1 and 2<|assistant|>"),
    ],
)
def test_alpaca_styles(train, style, prompt):
    ((side,),) = train([TASK], type=f"alpaca:{style}").records
    assert side.ids[: side.labels.count(-100)] == auto_tokenizer(SMOL)(prompt)["input_ids"]


def test_a_record_without_the_system_column_of_the_others_gets_an_empty_turn(train, tmp_path):
    """axolotl 0.21.0 gives these lengths, and under the model's own template it stops at the second."""
    records = [chat("Hi there", "Hello") | {"system": "x"}, chat("Hi there", "Hello")]
    template = "{% for m in messages %}<|im_start|>{{m.role}}\n{{m.content}}<|im_end|>\n{% endfor %}"
    assert [len(side.ids) for (side,) in train(records, chat_template_jinja=template).records] == [20, 19]
    assert train(records).findings["template_error"] == 1
    # The columns of the config's file do not bind another that takes its place.
    config = {"base_model": SMOL, "datasets": [{"path": str(tmp_path / "d.jsonl"), "type": "chat_template"}]}
    (path := tmp_path / "train.json").write_text(json.dumps(config))
    other = write_jsonl(tmp_path / "other.jsonl", records[1:])
    assert run(path, paths=[str(other)], options={"per_dataset": True}).findings == {}


def test_split_thinking_leaves_a_reply_in_parts_whole(train):
    """axolotl 0.21.0 gives 42 tokens, and trains 9."""
    record = chat("Hi there", [{"type": "text", "text": "<think>a</think>Hello"}])
    ((side,),) = train([record], split_thinking=True).records
    assert (len(side.ids), side.labels.count(-100)) == (42, 33)


ENDS = ["<|im_end|>", "<|im_start|>"]


def test_the_eos_among_other_eot_tokens_needs_one_policy(train):
    """axolotl 0.21.0's `ChatTemplateStrategy` raises for the first of these, and for no other."""
    records, differing = [chat("Hi", "Hello")], {"train_on_eos": "none", "train_on_eot": "turn"}
    with pytest.raises(TokstatError, match="train_on_eot is turn and train_on_eos is none"):
        train(records, eot_tokens=ENDS, **differing)
    assert all(train(records, eot_tokens=ENDS, train_on_eos="last").records)
    for ends in (None, ENDS[:1], ENDS[1:]):
        assert all(train(records, eot_tokens=ends, **differing).records)


def test_an_eos_that_the_template_does_not_spell_is_no_end_of_turn_among_others(train):
    """axolotl 0.21.0 drops it from `eot_tokens`, so it finds no conflict, and trains only the reply."""
    template = "{% for m in messages %}{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
    options = {"eot_tokens": ENDS, "train_on_eos": "none", "train_on_eot": "turn"}
    ((side,),) = train([chat("Hi", "Hello")], chat_template_jinja=template, **options).records
    assert [one for one in side.labels if one != -100] == auto_tokenizer(SMOL)("Hello")["input_ids"]


@pytest.mark.parametrize("lacking", [0, 1])
@pytest.mark.parametrize("column", ["labels", "attention_mask"])
def test_a_row_of_ids_without_a_column_of_the_others_stops_the_run(train, lacking, column):
    """`datasets` gives it a null, at which axolotl 0.21.0's collator raises."""
    rows = [{"input_ids": [5, 6, 2], "attention_mask": [1, 1, 1], "labels": [-100, 6, 2]} for _ in range(2)]
    del rows[lacking][column]
    result = train(rows)
    assert (result.records.index(None), result.findings["trainer_stops"]) == (lacking, 1)


def test_mistral_common_writes_the_prompt(train, tmp_path):
    shutil.copy(files("mistral_common") / "data" / "tekken_240911.json", tmp_path / "tekken.json")
    options = {"model": tmp_path, "base_model": "mistralai/Magistral-Small-2506"}  # The name turns it on.
    result = train([chat("the", "the")], **options)
    ((side,),) = result.records
    assert (side.ids, side.labels) == ([1, 3, 3265, 4, 3265, 2], [-100] * 4 + [3265, 2])
    assert result.report["exact"]
    moved = {"messages": [{"role": "system", "content": "Be brief."}, *chat("a", "b")["messages"] * 2]}
    assert not train([moved], **options).report["exact"]


def test_packs_that_fill_no_batch_make_no_step():
    """`MultipackBatchSampler` has `drop_last`, so its loader is then empty."""
    options = {"sample_packing": True, "micro_batch_size": 4, "chat_template": "tokenizer_default"}
    record = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
    report = tokstat.analyze([record], model=SMOL, trainer="axolotl", trainer_args=options)
    assert (report["trainer"]["packs"], report["trainer"]["steps"]) == (1, 0)
    assert any("no step" in notice for notice in report["notices"])
