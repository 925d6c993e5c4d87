import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from tests.servers import s3_server
from tests.sources.containers import CONTAINERS, cells_parsed
from tests.sources.reading import chat, read
from tokstat.errors import TokstatError
from tokstat.sources import ReadOptions, find_inputs, storage

RECORDS = [chat(number, os.urandom(200).hex()) for number in range(600)]
NAMES = ["jsonl", "gz", "array", "one row group"]
FILES = {name.replace(" ", "-"): CONTAINERS[name](RECORDS) for name in NAMES}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.respond()

    def do_GET(self):
        start, body = self.respond()
        if self.server.drops and start + len(body) > 100_000:
            self.server.drops -= 1
            body = body[: len(body) // 2]
        self.wfile.write(body)

    def respond(self):
        data = FILES.get(self.path[1:].partition("?")[0])
        if data is None:
            self.send_error(404)
            return 0, b""
        wanted = self.server.mode == "ranges" and re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        start, end = (int(wanted[1]), int(wanted[2]) + 1) if wanted else (0, len(data))
        self.send_response(206 if wanted else 200)
        if self.server.mode != "no size":
            self.send_header("Content-Length", str(end - start))
        self.end_headers()
        return start, data[start:end]

    def log_message(self, *args):
        pass


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr(storage, "RETRY_SECONDS", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.mode, server.drops, server.url = "ranges", 0, f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *args: None  # The probe for ranges hangs up early.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("mode", ["ranges", "whole", "no size"])
@pytest.mark.parametrize("name", FILES)
def test_http(web, mode, name):
    web.mode, url = mode, f"{web.url}/{name}?signature=a/b*"
    [source] = find_inputs([url], ReadOptions())
    assert (source.seekable, source.folder) == (mode == "ranges", web.url)
    parts = [read(url, part=(index, 2), shard_bytes=50_000) for index in range(2)]
    found = sorted((item for part in parts for item in part.values), key=RECORDS.index)
    assert (found, parts[0].damage, parts[1].damage) == (RECORDS, [], [])
    assert all(part.values for part in parts)


@pytest.mark.parametrize("name", FILES)
def test_a_dropped_range_is_retried(web, name):
    web.drops = 2
    assert read(f"{web.url}/{name}", shard_bytes=50_000).values == RECORDS
    assert web.drops == 0


@pytest.mark.parametrize("mode", ["ranges", "whole"])
@pytest.mark.parametrize("name", FILES)
def test_a_connection_that_keeps_dropping_is_reported_by_the_part_that_it_costs(web, mode, name):
    web.mode, web.drops = mode, 1000
    assert "reading failed" in read(f"{web.url}/{name}", shard_bytes=50_000).damage[0][1]
    assert read(f"{web.url}/{name}", part=(9, 10), shard_bytes=5_000).damage


def test_a_missing_page(web):
    with pytest.raises(TokstatError, match="404"):
        read(f"{web.url}/absent")


@pytest.fixture(scope="module")
def s3():
    objects = {f"set/{name}.json": data for name, data in FILES.items()}
    with s3_server(objects | {"set/README.md": b"# Data", "set/.hidden/a.json": b"{}"}) as server:
        yield server.options


@pytest.mark.parametrize(
    ("path", "copies"), [("set", 4), ("set/", 4), ("set/*y.json", 1), ("s*", 4), ("set/gz.json", 1)]
)
def test_s3(s3, path, copies):
    result = read(f"s3://bucket/{path}", storage_options=s3, shard_bytes=100_000)
    assert (cells_parsed(result.values), result.damage) == (RECORDS * copies, [])
    assert result.lines[:2] == ([1, 2] if "gz" in path else [1, 1])


def test_a_missing_object(s3):
    with pytest.raises(TokstatError, match="cannot read s3://bucket/absent"):
        read("s3://bucket/absent", storage_options=s3)


def test_a_missing_driver_is_named(monkeypatch):
    def missing(url, **settings):
        raise ImportError

    monkeypatch.setattr(fsspec.core, "url_to_fs", missing)
    with pytest.raises(TokstatError, match="pip install gcsfs"):
        read("gs://bucket/data.jsonl")
