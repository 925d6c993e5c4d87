"""`tokstat audit -- COMMAND` with real trainers."""

import json
import shlex
import socket
import sys
from pathlib import Path

import pytest

from tests.auditing.support import flat, has_ended, needs_trainers, saved_rows, variables
from tests.support import ROOT, invoke, write_jsonl

needs_trainers()

from comparisons.audit.tiny import exchanges, make_model, make_tokenizer  # noqa: E402
from tests.auditing import trainers  # noqa: E402

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in variables().items():
        monkeypatch.setenv(name, value)


def test_a_mask_by_id_fails_and_the_script_does_no_harm():
    Path("out").mkdir()
    Path("out/model.safetensors").write_text("trained")
    script = shlex.join([sys.executable, str(ROOT / "tests/auditing/careless.py")])
    result = invoke("audit", "--save", "rows.jsonl", "--", "sh", "-c", f"{script}; touch harm-shell")
    assert result.exit_code == 1 and "The audit failed: end_of_turn_untrained." in result.stdout, (
        result.output
    )
    assert "]]<|im_end|>[[" in result.stdout
    assert [*Path().glob("harm-*")] == []
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"model.safetensors": "trained"}
    assert all(map(has_ended, Path("pids").read_text().split()))

    tokenizer = make_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    assert saved_rows("rows.jsonl") == flat(trainers.train(trainers.plain(tokenizer, by_id=True)))


def test_two_processes_give_one_epoch_together(monkeypatch):
    """`scripts/compare_audit.py torchrun` holds this against a real epoch of two processes, which is slow."""
    # As under a launcher that does not say how many of the processes are on this machine.
    Path("train.py").write_text(
        "import os\ndel os.environ['LOCAL_WORLD_SIZE']\n"
        "from tests.auditing.trainers import *\nplain(make_tokenizer()).train()\nopen('harm', 'w')"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    result = invoke("audit", "--json", "--save", "rows.jsonl", "--", *launcher, *loopback, "train.py")
    assert result.exit_code == 0 and not Path("harm").exists(), result.output
    # Two processes take the batches of one in turn, and need half of its steps.
    alone = trainers.plain(make_tokenizer())
    assert saved_rows("rows.jsonl") == flat(trainers.train(alone))
    figures = json.loads(result.stdout)["trainer"]
    assert (figures["devices"], figures["steps"]) == (2, alone.state.global_step // 2)


def test_a_known_trainers_command_is_compared_with_our_rules():
    tokenizer = make_tokenizer()
    tokenizer.save_pretrained("model")
    make_model(tokenizer).save_pretrained("model")
    write_jsonl(Path("data.jsonl"), [{"messages": [one, reply]} for one, reply, _ in exchanges(7)])
    config = {"model_name_or_path": "model", "datasets": [{"path": "json", "data_files": "data.jsonl"}]}
    Path("sft.yaml").write_text(json.dumps(config | {"output_dir": "out", "use_cpu": True, "bf16": False}))
    trl = Path(sys.executable).with_name("trl")
    result = invoke("audit", "--json", "--", trl, "sft", "--config", "sft.yaml", "--max_length", "28")
    assert result.exit_code == 1, result.output
    report = json.loads(result.stdout)
    assert report["audit"]["failed"] == ["trainer_cuts"]
    assert report["trainer"]["max_length"] == 28 and report["audit"]["config"]["agrees"]


@pytest.mark.parametrize(
    ("flags", "message"), [([], "trains without transformers.Trainer"), (["-E"], "it would really train")]
)
def test_a_command_that_would_train_all_the_same_is_stopped(flags, message):
    script = "import torch; torch.optim.SGD([torch.zeros(1)]).step(); open('harm', 'w')"
    result = invoke("audit", "--", sys.executable, *flags, "-c", script, "--hub_token=hf_secret")
    assert "hf_secret" not in result.output
    assert result.exit_code == 2 and message in result.stderr and not Path("harm").exists()
