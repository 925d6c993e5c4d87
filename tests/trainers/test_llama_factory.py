"""What test_recorded.py cannot show: refusals, findings, labels, and how datasets are found."""

import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support import SMOL
from tests.trainers.harness import run
from tokstat import TokenCounter
from tokstat.errors import TokstatError
from tokstat.render.prompts.llama_factory import FORMATS

ASKED, ANSWERED = (
    {"from": "human", "value": "Name three colours."},
    {"from": "gpt", "value": "Red, tan, blue."},
)
CHAT = {"conversations": [ASKED, ANSWERED]}


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Runs records as the dataset `d` of data/dataset_info.json."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()

    def train(records=(CHAT,), entry=None, **options):
        entry = {"file_name": "d.jsonl", "formatting": "sharegpt"} | (entry or {})
        (tmp_path / "data" / "dataset_info.json").write_text(json.dumps({"d": entry}))
        (tmp_path / "data" / "d.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return run(trainer="llama-factory", model=SMOL, **{"dataset": "d", "template": "chatml"} | options)

    return train


@pytest.mark.parametrize(
    ("entry", "options", "message"),
    [
        ({}, {"template": "qwen33"}, "template is 'qwen33'.*Did you mean"),
        ({}, {"tool_format": "hermes"}, "tool_format is 'hermes'"),
        ({}, {"train_dataset": "data/v1.yaml"}, "train_dataset is for LLaMA-Factory v1.*tokstat audit"),
        ({}, {"stage": "ppo"}, "stage is 'ppo'"),
        ({}, {"dataset": "dd"}, "dataset names 'dd', which is not in data.dataset_info.json"),
        ({}, {"dataset_dir": "elsewhere"}, "dataset_dir is 'elsewhere', which has no dataset_info.json"),
        ({}, {"cutoff_len": "long"}, "cutoff_len takes a whole number"),
        ({}, {"mask_history": True, "train_on_prompt": True}, "mask_history cannot be combined"),
        ({}, {"template": "glm4", "train_on_prompt": True}, "train_on_prompt does not work"),
        ({}, {"stage": "pt", "neat_packing": True}, "neat_packing is only for"),
        ({}, {"stage": "dpo"}, r"dataset_info.json: d\.ranking must be true"),
        ({"formatting": "chatml"}, {}, r"d\.formatting is 'chatml'"),
        ({"script_url": "loader"}, {}, r"d\.script_url is a script.*Pass the path"),
        ({"ms_hub_url": "a/b"}, {}, r"d\.ms_hub_url is on ModelScope"),
        ({"file_name": "absent.jsonl"}, {}, r"d\.file_name cannot be read"),
        ({"columns": ["prompt"]}, {}, r"d\.columns takes"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused_by_key(train, entry, options, message):
    with pytest.raises(TokstatError, match=message):
        train(entry=entry, **options)


@pytest.mark.parametrize(
    ("entry", "options", "named"),
    [
        ({}, {"split_special_tokens": True}, "split_special_tokens"),
        ({}, {"mix_strategy": "interleave_over"}, "mix_strategy"),
        ({}, {"cutof_len": 9}, "cutof_len"),
        ({"columns": {"messages": "conversations", "sytem": "s"}}, {}, "d.columns.sytem"),
    ],
)
def test_an_option_that_is_not_followed_makes_an_estimate(train, entry, options, named):
    (reason,) = train(
        entry=entry, lora_rank=8, swanlab_mode="local", deepspeed="z3.json", **options
    ).estimates
    assert reason.startswith(named)


def test_sample_limits_hold_for_each_dataset(train):
    records = [{"conversations": [ASKED, ANSWERED | {"value": "a " * size}]} for size in range(1, 11)]
    whole = [sides[0].uncut for sides in train(records).records]

    def lengths(entry=None, **options):
        return [sides[0].uncut for sides in train(records, entry, **options).records]

    assert lengths(max_samples=3, dataset="d, d") == whole[:3]
    assert lengths({"split": "train[2:7]"}, max_samples=3) == whole[2:5]
    assert len({*lengths({"num_samples": 4})}) == 4
    repeated = lengths({"num_samples": 13})
    assert (len(repeated), {*repeated}) == (13, {*whole})


def test_steps_leave_out_the_validation_split(train):
    options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "num_train_epochs": 2}
    assert [train([CHAT] * 20, val_size=size, **options).steps for size in (0, 0.2, 9)] == [10, 8, 6]


@pytest.mark.parametrize(
    ("variables", "options", "devices"),
    [
        ("", {}, 1),
        ("CUDA_VISIBLE_DEVICES=0,1,2", {}, 3),
        ("CUDA_VISIBLE_DEVICES=0,1,2 NPROC_PER_NODE=2 NNODES=4", {}, 8),
        ("NPROC_PER_NODE=4", {}, 4),
        ("CUDA_VISIBLE_DEVICES=5 NNODES=2", {}, 1),
        ("CUDA_VISIBLE_DEVICES=5 NNODES=2 FORCE_TORCHRUN=1", {}, 2),
        ("CUDA_VISIBLE_DEVICES=0,1 USE_KT=true", {}, 1),
        ("CUDA_VISIBLE_DEVICES=0,1 USE_RAY=1", {"ray_num_workers": 4}, 4),
        ("CUDA_VISIBLE_DEVICES=0,1", {"ray_num_workers": 4}, 2),
        ("CUDA_VISIBLE_DEVICES=0,1", {"world_size": 5}, 5),
        ("CUDA_VISIBLE_DEVICES=0,1", {"command": None}, 1),
        ("", {"command": None, "ray_num_workers": 4}, 4),
    ],
)
def test_a_command_gets_the_devices_that_the_launcher_would_start(monkeypatch, variables, options, devices):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    arguments = {"template": "chatml", "command": "train"} | options
    counter = TokenCounter(SMOL, trainer="llama-factory", trainer_args=arguments)
    assert counter.recipe.trainer.schedule.devices == devices


def test_a_format_refuses_only_the_records_that_it_cannot_count(train, monkeypatch):
    monkeypatch.setitem(FORMATS, "kimi_vl", replace(FORMATS["kimi_vl"], uncounted=("image", "tools")))
    plain = CHAT | {"images": [], "tools": ""}
    pictured = plain | {"conversations": [ASKED | {"value": "<image>"}, ANSWERED], "images": ["a.png"]}
    entry = {"columns": {"messages": "conversations", "images": "images", "tools": "tools"}}
    result = train([plain, pictured, plain | {"tools": '[{"name": "now"}]'}], entry, template="kimi_vl")
    assert [bool(sides) for sides in result.records] == [True, False, False]
    assert (result.findings["media_error"], result.findings["template_error"]) == (1, 1)


@pytest.mark.parametrize(("processor", "estimate"), [("qwen2_5_vl", False), ("qwen3_vl", True)])
def test_media_is_an_estimate_under_the_format_of_another_family(processor, estimate, tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    options = {"trainer": "llama-factory", "trainer_args": {"template": "qwen2_vl"}, "processor": processor}
    counter = TokenCounter(SMOL, **options)
    pictured = {"conversations": [ASKED | {"value": "<image>"}, ANSWERED], "images": ["a.png"]}
    measured = counter.measure_batch([CHAT, pictured], str(tmp_path))
    assert (measured.errors, measured.estimates) == ({}, [1] * estimate)
    assert any("not made for the processor" in notice for notice in counter.notices) == estimate


THOUGHT = {"conversations": [ASKED, ANSWERED | {"value": "<think>\nWell.\n</think>\n\nRed."}]}


@pytest.mark.parametrize(
    ("record", "options", "codes"),
    [
        (CHAT, {}, set()),
        (CHAT, {"cutoff_len": 12}, {"trainer_cuts", "header_cut", "end_of_turn_cut"}),
        (CHAT, {"train_on_prompt": True}, {"loss_on_prompt"}),
        ({"conversations": [ASKED, ASKED, ANSWERED]}, {}, {"trainer_skips"}),
        ({"conversations": [ASKED]}, {}, {"trainer_skips"}),
        ({"messages": [ASKED, ANSWERED]}, {}, {"trainer_stops"}),
        (CHAT | {"system": "Be brief."}, {}, {"dropped_content"}),
        ({"conversations": [ASKED, ANSWERED | {"reasoning_content": "Well."}]}, {}, {"dropped_content"}),
        (THOUGHT, {"template": "qwen3"}, set()),
        (THOUGHT, {"template": "qwen3", "enable_thinking": False}, {"dropped_content"}),
    ],
)
def test_surprises_are_findings(train, record, options, codes):
    # SmolLM2's own template has a default system prompt, which these formats lack.
    is_counted = not codes & {"trainer_skips", "trainer_stops"}
    assert {*train([record], **options).findings} == codes | ({"format_differs"} if is_counted else set())


def test_a_mapped_column_that_no_record_has_is_refused(train):
    """LLaMA-Factory's converters index each row by it, which raises KeyError."""
    task, alpaca = {"instruction": "Add 1 and 2.", "output": "3"}, {"formatting": "alpaca"}
    with pytest.raises(TokstatError, match=r"d\.columns takes `query` from the column 'input'"):
        train([task], alpaca)
    with pytest.raises(TokstatError, match="takes `tools` from the column 'functions'"):
        train(entry={"columns": {"messages": "conversations", "tools": "functions"}})
    assert all(train([task, task | {"input": "Now."}], alpaca).records)
    pq.write_table(pa.Table.from_pylist([task | {"input": None}]), "data/d.parquet")
    assert all(train(entry=alpaca | {"file_name": "d.parquet"}).records)
    assert all(train([task], alpaca | {"columns": {"prompt": "instruction", "response": "output"}}).records)


def test_so_are_the_mapped_columns_that_the_stage_does_not_need(train):
    with pytest.raises(TokstatError, match="takes `kto_tag` from the column 'label'"):
        train(entry={"columns": {"messages": "conversations", "kto_tag": "label"}})
    with pytest.raises(TokstatError, match="takes `response` from the column 'output'"):
        train([{"instruction": "Some prose.", "input": ""}], {"formatting": "alpaca"}, stage="pt")


def test_an_absent_system_column_stops_at_a_record_without_a_system_turn(train):
    """0.9.5's converter for `sharegpt` raises KeyError at just that record. That for `openai` does not."""
    entry = {"columns": {"messages": "conversations", "system": "rules"}}
    own = {"conversations": [{"from": "system", "value": "Be brief."}, ASKED, ANSWERED]}
    result = train([own, CHAT], entry)
    assert ([*map(bool, result.records)], result.findings["trainer_stops"]) == ([True, False], 1)
    assert all(train([CHAT, CHAT | {"rules": "Be brief."}], entry).records)
    assert all(train([own, CHAT], entry | {"formatting": "openai"}).records)


def test_a_path_replaces_the_data_and_needs_no_dataset_info(train, tmp_path):
    (expected,) = train().records
    turns = [{"role": "user", "content": ASKED["value"]}, {"role": "assistant", "content": ANSWERED["value"]}]
    for record in (CHAT, {"messages": turns}, {"instruction": ASKED["value"], "output": ANSWERED["value"]}):
        (path := tmp_path / "other.jsonl").write_text(json.dumps(record))
        assert run(trainer="llama-factory", model=SMOL, paths=[path], template="chatml").records == [expected]
