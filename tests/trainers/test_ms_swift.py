"""What test_recorded.py cannot show: refusals, findings, and what is inferred."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokstat
from tests.support import SMOL
from tests.trainers.harness import run
from tokstat.errors import TokstatError
from tokstat.sources import Selection
from tokstat.trainers.context import Context

ASKED = {"role": "user", "content": "Name three colours."}
ANSWERED = {"role": "assistant", "content": "Red, tan, blue."}
CHAT = {"messages": [ASKED, ANSWERED]}
SEVEN = {"world_size": 7, "gradient_accumulation_steps": 1}
MEGATRON = {"micro_batch_size": 3, "global_batch_size": 24, "num_train_epochs": 3, "lr": "1e-5"}
MEGATRON |= {"world_size": 8, "tensor_model_parallel_size": 2, "expert_model_parallel_size": 2}


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def train(records=(CHAT,), **options):
        (tmp_path / "d.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        options = {"dataset": "d.jsonl", "template": "chatml"} | options
        return run(
            trainer="ms-swift",
            model=SMOL,
            **{key: value for key, value in options.items() if value is not None},
        )

    return train


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "qwen2.5"}, "template is 'qwen2.5'.*Did you mean"),
        ({"template": None}, "template is not set.*Set it, or"),
        ({"agent_template": "toolbench"}, "agent_template is 'toolbench'"),
        ({"loss_scale": "all+agentflan"}, "loss_scale has 'agentflan'"),
        ({"rlhf_type": "ppo"}, "rlhf_type is 'ppo'"),
        ({"task_type": "seq_cls"}, "task_type is 'seq_cls'"),
        ({"command": "sft", "truncation_strategy": "split"}, "split only in pre-training"),
        ({"rlhf_type": "grpo", "truncation_strategy": "right"}, "truncation_strategy is 'right'"),
        ({"system": "absent.txt"}, "system names the file absent.txt"),
        ({"template": "gemma3_text", "system": "Be brief."}, "system is set, but"),
        (
            {"dataset": "swift/self-cognition#500"},
            "download --dataset swift/self-cognition .*dataset=data/self",
        ),
        ({"dataset": ["d.jsonl", "MS::me/mine:zh#500"]}, r'dataset=\["d.jsonl", "data/mine:zh#500"\]'),
        ({"dataset": "d.jsonl#0"}, "dataset asks for no records"),
        ({"dataset": "absent.jsonl"}, "dataset cannot be read"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused_by_key(train, options, message):
    with pytest.raises(TokstatError, match=message):
        train(**options)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"external_plugins": "plugin.py"}, "external_plugins"),
        ({"packing": True, "packing_num_proc": 4}, "packing_num_proc"),
        ({"rlhf_type": "kto"}, "rlhf_type"),
        ({"rlhf_type": "gkd"}, "lmbda"),
        ({"load_args": True}, "load_args"),  # A checkpoint's args.json would give the system text.
        ({"use_ray": True}, "use_ray"),
        ({"command": "megatron sft", "train_iters": 1, "micro_batch_size": 3}, "global_batch_size"),
        ({"command": "sft", "micro_batch_size": 4}, "micro_batch_size is for `megatron sft`"),
        ({"command": "sft", "rlhf_type": "dpo"}, "rlhf_type is for `swift rlhf`"),
        ({"train_type": "lora"}, "train_type is now called tuner_type"),
        (MEGATRON | {"world_size": 2, "tensor_model_parallel_size": 4}, "world_size does not divide"),
        ({"max_lenght": 9}, "max_lenght"),
    ],
)
def test_an_option_that_is_not_followed_makes_an_estimate(train, options, named):
    (reason,) = train(lora_rank=8, ENV={"CUDA_VISIBLE_DEVICES": 0}, **options).estimates
    assert reason.startswith(named)


def test_the_command_is_not_guessed_where_two_fit(train):
    document, pair = {"text": "Red, tan, blue."}, CHAT | {"rejected_response": "No."}
    for record, command in ((document, "pt"), (pair, "rlhf")):
        with pytest.raises(TokstatError, match=f"command={command} or command=sft"):
            train([record])
        assert train([record], command=command).records != train([record], command="sft").records
    assert train([pair], beta=0.1).report["trainer"]["stage"] == "dpo"  # Only `swift rlhf` takes it.


def test_gkd_trains_the_last_stored_reply_uncut_or_generates(train):
    chat, short = [{"messages": [ASKED, ANSWERED] * 2}], {"max_length": 9, "truncation_strategy": "left"}
    assert (
        train(chat, rlhf_type="gkd", lmbda=0, **short).records == train(chat, loss_scale="last_round").records
    )
    assert (
        train(chat, rlhf_type="gkd", lmbda=1, **short).records
        == train(chat, rlhf_type="grpo", **short).records
    )


def test_rows_are_held_out_before_the_rest_are_repeated(train):
    records = [{"messages": [ASKED, ANSWERED | {"content": "a " * at}]} for at in range(1, 5)]
    each = train(records).records
    result = train(records, dataset="d.jsonl#9", split_dataset_ratio=0.25, dataset_shuffle=False)
    assert result.records == [each[at] for at in (0, 1, 2, 0, 1, 2, 0, 1, 3)]
    assert result.report["trainer"]["held_out"] == 1
    assert "duplicate" not in result.findings and len(result.report["files"]) == 1
    assert train(records + records[:1], dataset="d.jsonl#15").findings["duplicate"] == 1


def test_records_are_held_out_before_the_long_ones_are_dropped(train):
    """The real trainer has 8 rows and 24 steps if the first 8 of 20 records fit, and there is no shuffle."""
    records = [CHAT] * 8 + [{"messages": [ASKED, ANSWERED | {"content": "a " * 40}]}] * 12
    options = {"split_dataset_ratio": 0.25, "max_length": 30, "gradient_accumulation_steps": 1}
    last, drawn = (train(records, dataset_shuffle=on, **options).report["trainer"] for on in (False, True))
    assert (last["rows"], last["steps"], last["one_draw"], last["estimates"]) == (8, 24, False, [])
    assert (drawn["rows"], drawn["one_draw"]) == (8 * 15 / 20, True)


@pytest.mark.parametrize("options", [{"dataset": "d.jsonl#4"}, {"split_dataset_ratio": 0.5}])
def test_a_share_of_a_dataset_with_unreadable_records_is_an_estimate(train, options):
    result = train([CHAT, {"messages": []}] * 2, **options)
    assert "can read" in result.estimates[0] and not result.report["exact"]


def test_the_loader_gives_every_record_the_columns_of_the_others(train):
    records = [CHAT, CHAT | {"rejected_response": "No."}, {"query": "Why?", "response": "So."}]
    assert [bool(one) for one in train(records, command="sft").records] == [False, True, False]


CALLED = {"role": "tool_call", "content": '{"name": "now", "arguments": {}}'}
IN_PARTS = {"messages": [{"role": "system", "content": [{"type": "text", "text": "s"}]}, ASKED, ANSWERED]}


def told(result, call=CALLED):
    return {
        "messages": [
            {"role": "system", "content": "S"},
            ASKED,
            call,
            {"role": "tool", "content": result},
            ANSWERED,
        ]
    }


@pytest.mark.parametrize("record", [IN_PARTS, CHAT | {"tools": ""}, told(["Oslo", 1])])
def test_what_the_real_trainer_fails_at_is_dropped(train, record):
    assert train([CHAT, record], template="qwen3").findings["trainer_skips"] == 1


def test_what_the_real_trainer_writes_as_other_text(train):
    def are_alike(record, plain, template):
        first, second = (train([one], template=template).records for one in (record, plain))
        return first == second != [None]

    printed = {"role": "system", "content": "[{'type': 'text', 'text': 's'}]"}
    for template in ("kimi_k25", "glm5_3"):
        assert are_alike(IN_PARTS, {"messages": [printed, ASKED, ANSWERED]}, template)
    assert are_alike(told("{{QUERY}}{{SYSTEM}} {{ROUND0}}"), told("S 1"), "glm4_5")
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "now", "arguments": "{}"}}]}
    assert are_alike(told(["Oslo", 1], call), told('["Oslo", 1]'), "qwen3")
    flat = {"type": "function", "name": "now", "description": "The time"}
    for template in ("glm5_2", "glm4v", "deepseek_v3_1"):
        wrapped = {"type": "function", "function": flat}
        assert are_alike(CHAT | {"tools": [flat]}, CHAT | {"tools": [wrapped]}, template)


def test_the_environment_chooses_the_hub_and_the_devices(train, monkeypatch, tmp_path):
    monkeypatch.setattr(Context, "load", lambda self, *_, **__: [Selection(self.files("d.jsonl"))])
    assert train(dataset="me/mine", ENV={"USE_HF": 1}).estimates == []
    assert "preprocessing of its own" in train(dataset="openai/gsm8k", use_hf=True).estimates[0]
    monkeypatch.setenv("NPROC_PER_NODE", "4")
    options = {"ENV": {"NPROC_PER_NODE": 2, "NNODES": 3}}
    assert [train(command=one, **options).report["trainer"]["devices"] for one in ("sft", None)] == [12, 6]


def test_a_null_in_parquet_is_a_missing_value_as_in_json(train):
    rows = [CHAT | {"rejected_response": "No."}, CHAT | {"rejected_response": None}]
    pq.write_table(pa.Table.from_pylist(rows), "d.parquet")
    expected = train(rows, command="sft").records
    assert train(rows, command="sft", dataset="d.parquet").records == expected
    assert expected[1] is None


def test_a_column_cannot_take_the_name_of_another(train):
    """`Dataset.map` then raises that the field exists twice."""
    record = {"q": "Why?", "query": "How?", "response": "So."}
    with pytest.raises(TokstatError, match="the name 'query', which another has"):
        train([record], columns={"q": "query"})
    assert all(train([record], columns={"q": "query", "query": "unused"}).records)


def test_the_system_text_can_be_in_a_file(train, tmp_path):
    (tmp_path / "system.txt").write_text("Be\nbrief.")
    assert train(system="system.txt").records == train(system="Be\\nbrief.").records != train().records


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, 3 * 3),  # 16 records a step, unless the accumulation is given.
        ({"split_dataset_ratio": 0.2}, 3 * 2),
        ({"gradient_accumulation_steps": 2, "ENV": {"NPROC_PER_NODE": 4}}, 3 * 5),
        ({"rlhf_type": "grpo", "per_device_train_batch_size": 12, "num_generations": 4}, 3 * 13),
        ({"split_dataset_ratio": 0.2, "save_strategy": "no"}, 3 * 3),
        # The lengths of its `BatchSamplerShard`, and of accelerate's sampler for ORPO.
        (SEVEN, 3 * 5),
        (SEVEN | {"rlhf_type": "orpo"}, 3 * 6),
        (SEVEN | {"world_size": 8, "deepspeed": "zero2", "deepspeed_autotp_size": 4}, 3 * 20),
        (SEVEN | {"world_size": 8, "deepspeed": '{"tensor_parallel": {"autotp_size": 2}}'}, 3 * 10),
        ({"rlhf_type": "gkd", "lmbda": 0}, 3 * 2),
        # By `MegatronArguments.init_iters`.
        ({"command": "megatron sft", "train_iters": 9}, 9),
        (MEGATRON | {"train_iters": 99}, 36 * 3 // 24),
        (MEGATRON | {"rlhf_type": "grpo", "num_generations": 4}, 36 * 4 * 3 // 24),
    ],
)
def test_steps(train, options, steps):
    result = train([CHAT | {"rejected_response": "No."} if "rlhf_type" in options else CHAT] * 40, **options)
    assert (result.steps, result.estimates) == (steps, [])


THOUGHT = {"messages": [ASKED, ANSWERED | {"content": "<think>\nWell.\n</think>\n\nRed."}, ASKED, ANSWERED]}
TOOLS = {
    "messages": [{"role": "system", "content": "Be brief."}, ASKED, ANSWERED],
    "tools": [{"name": "now"}],
}


@pytest.mark.parametrize(
    ("record", "options", "codes"),
    [
        (CHAT, {}, set()),
        (CHAT, {"max_length": 12}, {"trainer_drops"}),
        (CHAT, {"max_length": 16, "truncation_strategy": "right"}, {"trainer_cuts", "end_of_turn_cut"}),
        (
            CHAT,
            {"max_length": 9, "truncation_strategy": "right"},
            {"trainer_cuts", "header_cut", "nothing_trained"},
        ),
        (CHAT, {"loss_scale": "all"}, {"loss_on_prompt"}),
        (CHAT, {"rlhf_type": "grpo", "num_generations": 1}, set()),
        ({"messages": [ASKED, ANSWERED] * 2}, {"template": "default"}, set()),
        ({"messages": [ASKED, ANSWERED | {"role": "narrator"}]}, {}, {"trainer_skips"}),
        ({"messages": [ASKED, ANSWERED | {"role": "narrator"}]}, {"strict": True}, {"trainer_stops"}),
        (THOUGHT, {"template": "qwen3"}, set()),
        (THOUGHT, {"template": "qwen3", "loss_scale": "last_round"}, {"dropped_content"}),
        (TOOLS, {}, {"trainer_skips"}),
        (TOOLS, {"agent_template": "glm4"}, {"dropped_content"}),
    ],
)
def test_surprises_are_findings(train, record, options, codes):
    # SmolLM2's own template has a default system prompt, which these formats lack.
    is_counted = not codes & {"trainer_skips", "trainer_stops"}
    assert {*train([record], **options).findings} == codes | ({"format_differs"} if is_counted else set())


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (
            {"prompt": [ASKED], "chosen": [ANSWERED], "rejected": [ANSWERED]},
            "'prompt' holds messages.*convert",
        ),
        ({"question": "Why?", "completion": [ANSWERED]}, "'completion' holds messages.*convert"),
        ({"conversations": [ASKED | {"content": [{"text": "Hi"}]}]}, "in 'conversations' has no 'type'. Add"),
        ({"question": "Why?", "answer": 4}, "text is 4. Store it as a string"),
        ({"messages": [ASKED, {"content": "Hi"}]}, "in 'messages' has no 'role'. Add"),
    ],
)
def test_a_record_of_the_wrong_shape_is_told_its_column_and_a_fix(record, message):
    with pytest.raises(TokstatError, match=message):
        tokstat.analyze(
            [record], model=SMOL, trainer="ms-swift", trainer_args={"template": "chatml", "command": "sft"}
        )
