import fsspec
import pytest

import tokstat
from tests.run.data import OPTIONS, conversations
from tests.servers import s3_server
from tests.sources.containers import CONTAINERS
from tokstat.sources import remote

pytestmark = pytest.mark.slow

FILES = {
    f"{name}.json": CONTAINERS[name](conversations(500, seed))
    for seed, name in enumerate(["array", "gz", "jsonl"])
} | {"parquet.json": CONTAINERS["one row group"](conversations(500, 9))}


@pytest.fixture(scope="module")
def s3():
    with s3_server(FILES) as server:
        yield server


@pytest.fixture
def local(tmp_path, monkeypatch):
    """The report on local copies, under the names that the objects have."""
    for name, data in FILES.items():
        (tmp_path / name).write_bytes(data)

    def renamed(value):
        if isinstance(value, dict):
            return {key: renamed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [renamed(item) for item in value]
        return f"s3://bucket/{value}" if value in [*FILES] else value

    monkeypatch.chdir(tmp_path)
    return lambda *names: renamed(tokstat.analyze(names, workers=1, **OPTIONS).to_dict())


@pytest.mark.parametrize("workers", [1, 2])
def test_the_report_equals_the_local_one(s3, local, small_shards, workers):
    report = tokstat.analyze("s3://bucket/", storage_options=s3.options, workers=workers, **OPTIONS)
    expected = local(*FILES)
    expected["provenance"]["arguments"]["paths"] = ["s3://bucket/"]
    first = next(one["command"] for one in expected["plan"]["steps"] if "tokstat" in one.get("command", ()))
    first[2 : 2 + len(FILES)] = ["s3://bucket/"]
    assert report.to_dict() == expected
    assert report["records"]["read"] == 2000


def test_the_driver_reads_its_settings_from_the_environment(s3, local, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", s3.options["endpoint_url"])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    assert tokstat.analyze("s3://bucket/gz.json", **OPTIONS).to_dict() == local("gz.json")


def test_an_object_that_grew_since_the_last_run_is_read_to_its_new_end(s3):
    elsewhere = fsspec.filesystem("s3", skip_instance_cache=True, **s3.options)
    try:
        for count in (3, 9):
            elsewhere.pipe("bucket/growing/a.jsonl", CONTAINERS["jsonl"](conversations(count)))
            for path in ("growing/a.jsonl", "growing/*.jsonl", "growing"):
                report = tokstat.analyze(f"s3://bucket/{path}", storage_options=s3.options)
                assert report["total_samples"] == count
    finally:
        elsewhere.rm("bucket/growing/a.jsonl")


@pytest.fixture
def unsteady(s3, monkeypatch):
    """Without the driver's own retries, which are slow and would hide ours."""
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0, 0, 0))
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    yield s3
    s3.drops = 0


@pytest.mark.parametrize("name", FILES)
def test_a_dropped_connection_is_retried(unsteady, local, name):
    unsteady.drops = 2
    report = tokstat.analyze(f"s3://bucket/{name}", storage_options=unsteady.options, **OPTIONS)
    assert (report.to_dict(), unsteady.drops) == (local(name), 0)


def test_a_connection_that_keeps_dropping_is_reported(unsteady, local, tmp_path):
    unsteady.drops = 1000
    paths = [tmp_path / "gz.json", "s3://bucket/jsonl.json"]
    report = tokstat.analyze(paths, storage_options=unsteady.options)
    [damage] = [one for one in report["findings"] if one["code"] == "damaged_file"]
    assert not report["complete"]
    assert damage["examples"][0]["file"] == paths[1] and "reading failed" in damage["examples"][0]["message"]
