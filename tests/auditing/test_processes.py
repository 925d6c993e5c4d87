"""How a command is started and ended. These need no trainer."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.auditing.support import has_ended
from tests.support import COMMAND, ROOT, invoke

STUB = """
class CallbackHandler:
    def on_train_begin(self): open("harm", "w")

class Trainer:
    def train(self): open("harm", "w")
    def get_train_dataloader(self): raise ValueError("the collator broke")
"""


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "messages"),
    [
        ([], ["name the training command"]),
        (["no-such-program"], ["cannot run no-such-program"]),
        (["sh", "-c", "seq 100"], ["ended before it called train()", "  99\n  100"]),
        ([sys.executable, "-c", "1 / 0"], ["failed with exit code 1", "ZeroDivisionError"]),
    ],
)
def test_a_command_that_reaches_no_trainer_gives_2(command, messages):
    result = invoke("audit", "--", *command)
    assert result.exit_code == 2 and all(message in result.stderr for message in messages), result.stderr


def test_an_output_may_not_be_a_file_that_the_command_names():
    Path("config.json").write_text("{}")
    result = invoke("audit", "-o", "config.json", "--", "cat", "--config=config.json")
    assert result.exit_code == 2 and "is also an input" in result.stderr


def test_an_existing_sitecustomize_still_runs(tmp_path, monkeypatch):
    Path("sitecustomize.py").write_text("WORD = 'their own'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    script = "import sys; print(sys.modules['sitecustomize'].WORD)"
    assert "  their own" in invoke("audit", "--", sys.executable, "-c", script).stderr


@pytest.mark.parametrize("call", ["Trainer.train(self)", "CallbackHandler().on_train_begin()"])
def test_an_error_of_the_loader_never_reaches_the_script(call):
    """The second is a subclass with a loop of its own. A stand-in for transformers starts at once."""
    Path("transformers").mkdir()
    Path("transformers/__init__.py").touch()
    Path("transformers/trainer.py").write_text(STUB)
    script = f"from transformers.trainer import *\nclass Own(Trainer):\n  def train(self): {call}\n"
    result = invoke(
        "audit", "--", sys.executable, "-c", f"{script}try: Own().train()\nfinally: open('harm', 'w')"
    )
    assert result.exit_code == 2 and "ValueError: the collator broke" in result.stderr
    assert not Path("harm").exists()


@pytest.fixture
def temporary():
    """Its path is short enough for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_process_and_no_file(number, temporary):
    Path("script.py").write_text(
        "import os, signal, subprocess, time\n"
        "for one in signal.SIGINT, signal.SIGTERM: signal.signal(one, lambda *_: open('harm', 'w'))\n"
        "child = subprocess.Popen(['sleep', '300'], start_new_session=True)\n"
        "print(os.getpid(), child.pid, file=open('part', 'w'), flush=True); os.rename('part', 'pids')\n"
        "time.sleep(300)"
    )
    audit = subprocess.Popen(
        [*COMMAND, "audit", "--", sys.executable, "script.py"],
        env={**os.environ, "TMPDIR": temporary, "PYTHONPATH": str(ROOT)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not Path("pids").exists() and audit.poll() is None:
        time.sleep(0.02)
    os.killpg(audit.pid, number)  # As a terminal does.
    assert audit.wait(60) == 128 + number
    assert all(map(has_ended, Path("pids").read_text().split()))
    assert not Path("harm").exists() and not os.listdir(temporary)
