"""How a command is started and ended. These need no trainer."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import pytest

from tests.auditing.support import has_ended
from tests.support import COMMAND, ROOT, invoke

STUB = """
class CallbackHandler:
    def on_train_begin(self): open("harm", "w")
    def call_event(self, event, args, state, control, **more): open("harm", "w")

class Trainer:
    def train(self): open("harm", "w")
    def get_train_dataloader(self): raise ValueError("the collator broke")
"""


def write_module(name, source):
    Path(name).parent.mkdir(parents=True)
    Path(name).with_name("__init__.py").touch()
    Path(name).write_text(source)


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
    write_module("transformers/trainer.py", STUB)
    script = f"from transformers.trainer import *\nclass Own(Trainer):\n  def train(self): {call}\n"
    result = invoke(
        "audit", "--", sys.executable, "-c", f"{script}try: Own().train()\nfinally: open('harm', 'w')"
    )
    assert result.exit_code == 2 and "ValueError: the collator broke" in result.stderr
    assert not Path("harm").exists()


def test_an_evaluation_before_training_starts_no_tracker():
    """A tracker's callback starts its run at the first event that it gets, such as `on_log`."""
    write_module("transformers/trainer.py", STUB)
    script = "from transformers.trainer import *; CallbackHandler().call_event('on_log', 1, 2, 3, logs={})"
    result = invoke("audit", "--", sys.executable, "-c", f"{script}; Trainer().train()")
    assert "the collator broke" in result.stderr and not Path("harm").exists()


def test_a_trainer_that_a_pth_file_imports_does_not_train():
    venv.create("environment", symlinks=True)
    packages = next(Path().glob("environment/lib/*/site-packages"))
    write_module(packages / "transformers/trainer.py", STUB)
    (packages / "early.pth").write_text("import transformers.trainer")
    script = "from transformers.trainer import *; Trainer().train()"
    result = invoke("audit", "--", "environment/bin/python", "-c", script)
    assert "the collator broke" in result.stderr and not Path("harm").exists()


def test_an_mlx_optimizer_takes_no_step():
    write_module("mlx/optimizers/optimizers.py", "class Optimizer:\n  def apply_gradients(*_): pass")
    script = "from mlx.optimizers.optimizers import *; Optimizer().apply_gradients({}, {}); open('harm', 'w')"
    result = invoke("audit", "--", sys.executable, "-c", script)
    assert "trains without transformers.Trainer" in result.stderr and not Path("harm").exists()


@pytest.mark.parametrize("detached", ["start_new_session=True", "preexec_fn=os.setpgrp, env={}"])
def test_a_job_in_the_background_is_ended_and_a_stranger_is_not(detached):
    start = f"print(subprocess.Popen(['/bin/sleep', '20'], {detached}).pid, file=open('pid', 'w'))"
    with subprocess.Popen(["sleep", "20"]) as stranger:
        invoke("audit", "--", sys.executable, "-c", f"import os, subprocess; {start}")
        ended = has_ended(Path("pid").read_text()), has_ended(stranger.pid)
        stranger.kill()
    assert ended == (True, False)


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
