"""However a run is stopped, it leaves no traceback, process or half-written file."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

from tests.support import COMMAND

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs process groups")]
MEGABYTE = (json.dumps({"text": "x" * 100_000}) + "\n").encode() * 10


def workers_of(process):
    children = psutil.Process(process.pid).children()
    return [one for one in children if "tracker" not in " ".join(one.cmdline())]


def alive(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(running, processes))


def feed(process, megabytes):
    with suppress(BrokenPipeError):
        for _ in range(megabytes):
            process.stdin.write(MEGABYTE)


def default_signals():
    """The tests may run as a background job or under nohup, which ignore these."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("data") / "large.jsonl").write_bytes(MEGABYTE * 20)
    return path


@pytest.fixture(params=["fresh", "early"])
def started(tmp_path, large_file, request):
    """The command, which cannot finish while its stdin is open. For a large file its workers start early."""
    paths = [large_file, "-"] if request.param == "early" else ["-"]
    (tmp_path / "report.json").write_text("earlier")
    process = subprocess.Popen(
        [*COMMAND, "analyze", *paths, "--workers", "2", "-o", "report.json", "--per-sample", "rows.csv"],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=default_signals,
    )
    process.family = []
    yield process
    for one in [process, *alive(process.family)]:
        one.kill()
    process.wait()


@pytest.fixture
def run(started):
    """The command in the middle of a run with a pool."""
    feed(started, 80)
    assert workers_of(started)
    started.family = psutil.Process(started.pid).children(recursive=True)
    return started


def ending(process, more=b""):
    stdout, stderr = process.communicate(more, timeout=60)
    deadline = time.monotonic() + 30
    while alive(process.family) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert (stdout, alive(process.family)) == (b"", [])
    return process.returncode, stderr.decode().strip()


def assert_untouched(folder):
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"report.json": "earlier"}


def test_ctrl_c(run, tmp_path):
    os.killpg(run.pid, signal.SIGINT)
    assert ending(run) == (130, "Interrupted.")
    assert_untouched(tmp_path)


@pytest.mark.parametrize("started", ["fresh"], indirect=True)
def test_ctrl_c_while_workers_start_and_tasks_wait(started, tmp_path):
    run = started
    feeder = threading.Thread(target=feed, args=[run, 1000])
    feeder.start()
    while not (starting := [one for one in workers_of(run) if "loky" in " ".join(one.cmdline())]):
        assert run.poll() is None
    run.family = psutil.Process(run.pid).children(recursive=True)
    while starting[0].cpu_times().user < 0.05:  # By now it is importing, and has no handler of its own.
        time.sleep(0.002)
    os.killpg(run.pid, signal.SIGINT)
    feeder.join()
    assert ending(run) == (130, "Interrupted.")
    assert_untouched(tmp_path)


@pytest.mark.parametrize("send", [os.kill, getattr(os, "killpg", None)], ids=["command", "group"])
def test_termination(run, tmp_path, send):
    send(run.pid, signal.SIGTERM)
    assert ending(run) == (143, "")
    assert_untouched(tmp_path)


def test_termination_between_the_starts_of_two_workers(large_file):
    script = (
        "import os, signal, tokstat.cli\n"
        "from multiprocessing.process import BaseProcess\n"
        "start = BaseProcess.start\n"
        "BaseProcess.start = lambda self: (start(self), os.killpg(0, signal.SIGTERM))\n"
        "tokstat.cli.main()"
    )
    line = [sys.executable, "-c", script, "analyze", large_file, "--workers", "2"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=60, start_new_session=True)
    assert (done.returncode, done.stderr.strip()) == (143, "")


def test_a_dead_worker(run, tmp_path):
    workers_of(run)[0].kill()
    code, message = ending(run, MEGABYTE * 40)
    assert code == 2 and message.startswith("Error: a worker died") and "\n" not in message
    assert_untouched(tmp_path)


def test_workers_do_not_outlive_a_killed_command(run, tmp_path):
    run.kill()
    assert ending(run)[0] == -signal.SIGKILL
    assert (tmp_path / "report.json").read_text() == "earlier"
    assert not (tmp_path / "rows.csv").exists()


@pytest.mark.parametrize("send", [os.kill, getattr(os, "killpg", None)], ids=["command", "group"])
def test_a_closed_terminal(run, tmp_path, send):
    send(run.pid, signal.SIGHUP)
    assert ending(run) == (129, "")
    assert_untouched(tmp_path)


def test_nohup_is_respected():
    process = subprocess.Popen(
        ["nohup", *COMMAND, "analyze", "-", "--workers", "1", "--json"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    feed(process, 1)
    process.send_signal(signal.SIGHUP)
    assert json.loads(process.communicate(timeout=60)[0])["total_samples"] == 10


@pytest.mark.parametrize("module", ["typer", "tokstat.cli.check", "numpy._core._multiarray_umath"])
def test_ctrl_c_during_start_up(module):
    script = (
        "import signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"sys.addaudithook(lambda event, about: event in ('import', 'exec') and {module!r} in "
        "str(about[0]).replace('/', '.') and signal.raise_signal(signal.SIGINT))\n"
        "from tokstat.cli import main; main()"
    )
    done = subprocess.run([COMMAND[0], "-c", script, "analyze", "-"], input=b"", capture_output=True)
    assert (done.returncode, done.stderr.strip()) == (130, b"Interrupted.")
