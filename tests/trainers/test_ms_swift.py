"""What test_recorded.py cannot show: refusals, findings, and what is inferred."""

import json

import pytest

import tokstat
from tests.support import SMOL
from tests.trainers.harness import run
from tokstat.errors import TokstatError
from tokstat.trainers.ms_swift.models import usual_template

ASKED = {"role": "user", "content": "Name three colours."}
ANSWERED = {"role": "assistant", "content": "Red, tan, blue."}
CHAT = {"messages": [ASKED, ANSWERED]}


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
        ({"template": None}, "template is not set.*Set it to one of"),
        ({"agent_template": "toolbench"}, "agent_template is 'toolbench'"),
        ({"loss_scale": "all+agentflan"}, "loss_scale has 'agentflan'"),
        ({"rlhf_type": "ppo"}, "rlhf_type is 'ppo'"),
        ({"task_type": "seq_cls"}, "task_type is 'seq_cls'"),
        ({"command": "sft", "truncation_strategy": "split"}, "split only in pre-training"),
        ({"rlhf_type": "grpo", "truncation_strategy": "right"}, "truncation_strategy is 'right'"),
        ({"system": "absent.txt"}, "system names the file absent.txt"),
        ({"template": "gemma3_text", "system": "Be brief."}, "system is set, but"),
        ({"dataset": "swift/self-cognition#500"}, "ModelScope.*Pass the path"),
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
        ({"max_lenght": 9}, "max_lenght"),
    ],
)
def test_an_option_that_is_not_followed_makes_an_estimate(train, options, named):
    (reason,) = train(lora_rank=8, ENV={"CUDA_VISIBLE_DEVICES": 0}, **options).estimates
    assert reason.startswith(named)


@pytest.mark.parametrize(
    ("model", "template"),
    [
        ("Qwen/Qwen2.5-7B-Instruct-AWQ", "qwen2_5"),
        ("/models/Qwen2___5-VL-3B-Instruct/", "qwen2_5_vl"),
        ("/hub/models--Qwen--Qwen3-30B-A3B/snapshots/0123", "qwen3"),
        ("Qwen/Qwen3-4B-Instruct-2507", "qwen3_nothinking"),
        ("meta-llama/Llama-3.2-1B-Instruct", "llama3_2"),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B", "deepseek_r1"),
        ("google/gemma-3-1b-it", "gemma3_text"),
        ("me/Qwen3-8B-tuned", None),
    ],
)
def test_the_template_follows_from_the_name_as_in_its_registry(model, template):
    assert usual_template(model) == template


def test_the_stage_follows_from_the_data(train):
    document, pair = {"text": "Red, tan, blue."}, CHAT | {"rejected_response": "No."}
    assert train([document]).records == train([document], command="pt").records
    assert train([document]).records != train([document], command="sft").records
    assert [len(train([pair], **options).records[0]) for options in ({}, {"command": "sft"})] == [2, 1]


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
    ],
)
def test_steps(train, options, steps):
    assert train([CHAT] * 40, **options).steps == steps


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
        ({"messages": [ASKED, {"content": "Hi"}]}, "in 'messages' has no 'role'. Add"),
    ],
)
def test_a_record_of_the_wrong_shape_is_told_its_column_and_a_fix(record, message):
    with pytest.raises(TokstatError, match=message):
        tokstat.analyze([record], model=SMOL, trainer="ms-swift", trainer_args={"template": "chatml"})
