import importlib
import json
import os
import signal
import socket
import sys
from types import SimpleNamespace

import dask
import pytest
from distributed import Client

import tokstat
from tests.cluster import local_client
from tests.run.data import OPTIONS, conversations, valid
from tests.sources.containers import CONTAINERS
from tests.support import SMOL, invoke, read_jsonl, reference_length
from tokstat.api.analyze import make_report
from tokstat.errors import TokstatError
from tokstat.files import OutputFiles
from tokstat.run import cluster
from tokstat.run.analysis import Pass
from tokstat.run.runner import Run
from tokstat.settings import Settings

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_shards")]
RECORDS = conversations(400)


def produce(run, join):
    with run:
        return make_report(run, OutputFiles(), Pass(join))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Two worker processes that are like other machines: no tokenizer on disk, and no Hub."""
    home = tmp_path_factory.mktemp("workers")
    bare = {name: str(home / name) for name in ("TOKSTAT_CACHE_DIR", "TIKTOKEN_CACHE_DIR", "HF_HUB_CACHE")}
    with (
        dask.config.set({"distributed.nanny.environ": bare | {"HF_HUB_OFFLINE": "1"}}),
        local_client(n_workers=2) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for at, name in enumerate(["jsonl", "gz", "pretty array", "one row group"]):
        (folder / f"{at}.json").write_bytes(CONTAINERS[name](RECORDS[100 * at : 100 * at + 110]))
    return folder


def test_the_scheduler_flag(client, data):
    flags = "analyze", data, "--json", "--group-by", "source"
    remote = invoke(*flags, "--scheduler", client.scheduler.address)
    assert (remote.exit_code, remote.stdout) == (0, invoke(*flags, "--workers", 1).stdout)
    assert "duplicate" in [finding["code"] for finding in json.loads(remote.stdout)["findings"]]
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("model", [SMOL, "gpt-4o"])
def test_workers_get_the_tokenizer_from_the_client(client, data, tmp_path, encodings, rows, model):
    def own_cache(folder):
        os.environ["TOKSTAT_CACHE_DIR"] = os.path.join(folder, str(os.getpid()))

    client.run(own_cache, str(tmp_path / "caches"))
    out = tmp_path / "rows.jsonl"
    report = tokstat.analyze(data, model=model, executor=client, per_sample=out, **OPTIONS)
    assert report.to_dict() == tokstat.analyze(data, model=model, workers=1, **OPTIONS).to_dict()
    assert read_jsonl(out) == rows(data, model=model, workers=1)
    assert list((tmp_path / "caches").glob("*/*/entry.json"))


def test_a_worker_that_joins_later_gets_the_tokenizer_too(client, data, tmp_path, monkeypatch):
    client.run(lambda: os.environ.update(TOKSTAT_CACHE_DIR=f"{tmp_path}/{os.getpid()}"))
    monkeypatch.setattr(cluster, "_send_tokenizer", lambda *_: None)
    report = tokstat.analyze(data, model="google-t5/t5-small", executor=client)
    assert report.to_dict() == tokstat.analyze(data, model="google-t5/t5-small", workers=1).to_dict()
    assert list(tmp_path.glob("*/*/entry.json"))


def test_a_connection_to_the_scheduler_that_ends_mid_run(client, data):
    own = Client(client.scheduler.address, set_as_default=False)
    with pytest.raises(TokstatError, match="the Dask scheduler is gone"):
        produce(Run(data, Settings(executor=own)), lambda _: own.close())


def test_records_in_memory(client):
    report = tokstat.analyze(iter(RECORDS), model=SMOL, executor=client)
    assert report["total_tokens"]["sum"] == sum(reference_length(SMOL, one) for one in valid(RECORDS))
    assert client.status == "running"  # It is the caller's to close.


def test_a_file_that_workers_cannot_see_is_reported(client, tmp_path):
    (path := tmp_path / "data.jsonl").write_bytes(CONTAINERS["jsonl"](RECORDS * 5))
    run = Run(path, Settings(executor=client))
    report = produce(run, lambda _: path.unlink(missing_ok=True))
    assert not report["complete"]


@pytest.mark.parametrize(
    ("stand_in", "message"),
    [(None, "has no tokstat"), (SimpleNamespace(__version__="0.0"), "has tokstat 0.0")],
)
def test_a_worker_without_our_version(client, data, stand_in, message):
    def swap(module):
        sys.kept = importlib.import_module("tokstat")
        sys.modules["tokstat"] = module

    worker = min(client.nthreads())
    client.run(swap, stand_in, workers=[worker])
    try:
        with pytest.raises(TokstatError, match=f"{worker} {message}"):
            tokstat.analyze(data, executor=client)
    finally:
        client.run(lambda: sys.modules.update(tokstat=sys.kept), workers=[worker])


def test_a_worker_killed_mid_run(client, data):
    victims = [*client.run(os.getpid).values()][:1]
    killed = victims[0]

    def kill(*_):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)

    report = produce(Run(data, Settings(model=SMOL, executor=client, **OPTIONS)), kill)
    assert report == tokstat.analyze(data, model=SMOL, workers=1, **OPTIONS).to_dict()
    assert killed not in client.run(os.getpid).values()


def test_no_scheduler_at_the_address(data, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = invoke("analyze", data, "--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    assert result.exit_code == 2 and "cannot reach a Dask scheduler" in result.stderr


def test_a_scheduler_and_an_executor(client, data):
    with pytest.raises(TokstatError, match="not both"):
        tokstat.analyze(data, executor=client, scheduler=client.scheduler.address)
