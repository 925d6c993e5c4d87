import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import psutil
import pytest

import tokstat
from tests.run.data import OPTIONS, conversations, valid
from tests.support import SMOL, chat, reference_length, write_jsonl
from tokstat.errors import TokstatError
from tokstat.run.runner import Run
from tokstat.settings import Settings

RECORDS = conversations(300)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("data") / "data.jsonl", RECORDS + RECORDS[:10])


@pytest.fixture(scope="module")
def alone(data):
    report = tokstat.analyze(data, model=SMOL, workers=1, **OPTIONS).to_dict()
    lengths = [reference_length(SMOL, one) for one in valid(RECORDS + RECORDS[:10])]
    assert report["total_tokens"]["sum"] == sum(lengths)
    return report


def test_the_default_pool(data, alone, small_shards):
    assert tokstat.analyze(data, model=SMOL, workers=2, **OPTIONS).to_dict() == alone


@pytest.mark.parametrize(
    "make",
    [lambda: ThreadPoolExecutor(4), lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))],
    ids=["threads", "spawn"],
)
def test_any_executor(data, alone, small_shards, make):
    with make() as executor:
        # It stays open, and its workers keep nothing of one run's settings for the next.
        assert tokstat.analyze(data, executor=executor)["tokenizer_type"] == "simple"
        assert tokstat.analyze(data, model=SMOL, executor=executor, **OPTIONS).to_dict() == alone


@pytest.mark.slow
def test_threads_share_transformers_and_leave_it_as_it_was(tmp_path):
    source = "{{ messages[0].content }}{{ ' a' * strftime_now('%y') | int }}"
    (template := tmp_path / "dated.jinja").write_text(source)
    records = [chat("Hello", padding="x" * 100_000)] * 100
    script = f"""
import sys, tokstat
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
report = tokstat.analyze(sys.argv[1], model={SMOL!r}, chat_template=sys.argv[2], date="2001-01-01",
                         engine="reference", executor=ThreadPoolExecutor(4))
from transformers.utils.chat_template_utils import datetime
print(report["total_tokens"]["sum"], datetime.now().year > 2001)
"""
    tokstat.analyze(records[:1], model=SMOL)  # With a warm cache, the threads are the first to import it.
    path = write_jsonl(tmp_path / "data.jsonl", records)
    run = subprocess.run([sys.executable, "-c", script, path, template], capture_output=True, text=True)
    length = reference_length(SMOL, chat("Hello a"), chat_template="{{ messages[0].content }}")
    assert run.stdout == f"{length * len(records)} True\n", run.stderr


def test_something_that_is_no_executor(data):
    with pytest.raises(TokstatError, match="Executor or a Dask client"):
        tokstat.analyze(data, executor="threads")


def test_a_script_needs_no_main_guard(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import psutil, tokstat\n"
        "print('started')\n"
        "def records():\n"
        "    yield from ({'text': 'four' * 250_000} for _ in range(100))\n"
        "    print(len(psutil.Process().children()) >= 2)\n"
        "print(tokstat.analyze(records(), workers=2)['total_tokens']['sum'])\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert (done.stdout.split(), done.stderr) == (["started", "True", str(100 * 250_000)], "")


def processes_started(**options):
    before, during = set(psutil.Process().children()), set()

    def records():
        for number in range(300):
            yield chat(str(number), "x" * 1000)
        during.update(one for one in psutil.Process().children() if "tracker" not in " ".join(one.cmdline()))

    assert tokstat.analyze(records(), **options)["total_samples"] == 300
    assert not any(process.is_running() for process in during - before)
    return len(during - before)


def test_a_small_input_starts_no_process():
    assert processes_started(workers=2) == 0


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_interrupted_call_leaves_no_worker(small_shards):
    workers = set()

    def records():
        yield from (chat(str(number), "x" * 5000) for number in range(100))
        workers.update(one for one in psutil.Process().children() if "popen_loky" in " ".join(one.cmdline()))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tokstat.analyze(records(), workers=2)
    assert workers and not any(one.is_running() for one in workers)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_default_workers_respect_cpu_affinity(small_shards):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert processes_started() == 0
        assert processes_started(workers=3) > 0
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.base
@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
@pytest.mark.parametrize(
    ("first", "start"), [("", "fork"), ("Thread(target=Event().wait, daemon=True).start()", "None")]
)
def test_workers_that_start_early_are_the_only_ones_and_forked_unless_a_thread_runs(tmp_path, first, start):
    data = write_jsonl(tmp_path / "large.jsonl", [{"text": "abcd" * 250_000}] * 17)
    script = (
        "import sys, loky, tokstat.cli\n"
        "from threading import Event, Thread\n"
        "made = loky.ProcessPoolExecutor\n"
        "def pool(*given, context, **more):\n"
        "    print(context and context.get_start_method(), file=sys.stderr)\n"
        "    return made(*given, context=context, **more)\n"
        "loky.ProcessPoolExecutor = pool\n"
        f"{first}\n"
        "tokstat.cli.main()"
    )
    line = [sys.executable, "-c", script, "analyze", data, "--workers", "2", "--json"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert (done.stderr, json.loads(done.stdout)["total_tokens"]["sum"]) == (f"{start}\n", 17 * 250_000)
    done = subprocess.run([*line, "--epochs", "0"], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (
        2,
        f"{start}\nError: --epochs takes a number above 0, not 0.0.\n",
    )


class NewThreads(Executor):
    """Every task meets a worker that has just joined."""

    _max_workers = 1

    def submit(self, *call):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(*call)


def test_any_work_runs_on_workers_and_a_large_one_reaches_those_that_join_late(tmp_path, small_shards):
    data = write_jsonl(tmp_path / "data.jsonl", [{"text": f"{at:0100}"} for at in range(300)])
    index = {f"{at:0100}": at for at in range(5000)}

    def look_up(counter, batch, task):
        return [(line, index[value["text"]]) for line, value in zip(batch.lines, batch.values, strict=True)]

    with Run(data, Settings(executor=NewThreads())) as run:
        results = list(run.map(look_up))
    found = [(place.lines_before + line, at) for _, place, reply in results for line, at in reply.value]
    assert len(results) > 5 and found == [(at + 1, at) for at in range(300)]
