import os
import re
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import fsspec
import pytest

import tokstat
from tests.servers import s3_server
from tests.sources.containers import CONTAINERS, cells_parsed
from tests.sources.reading import chat, read
from tests.support import invoke, read_jsonl, write_jsonl
from tokstat.errors import TokstatError
from tokstat.sources import ReadOptions, find_inputs, remote, was_replaced
from tokstat.text import excerpt

RECORDS = [chat(number, os.urandom(200).hex()) for number in range(600)]
NAMES = ["jsonl", "gz", "array", "one row group"]
FILES = {name.replace(" ", "-"): CONTAINERS[name](RECORDS) for name in NAMES}
SIGNED = "/a%2Fb%3D/jsonl?key=a%2Fb%7E%3a"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.respond()

    def do_GET(self):
        start, body = self.respond()
        if self.server.drops and start + len(body) > 100_000:
            self.server.drops -= 1
            body = body[: len(body) // 2]
        for offset in range(0, len(body), 20_000):
            self.wfile.write(body[offset : offset + 20_000])
            threading.Event().wait(self.server.pause)

    def respond(self):
        server = self.server
        server.requests.append(self.path)
        if self.path == "/moved" or server.is_busy(self):
            self.send_response(302 if self.path == "/moved" else 429)
            self.send_header("Location", SIGNED)
            self.send_header("Retry-After", server.retry_after)
            self.end_headers()
            return 0, b""
        data = FILES.get(urlsplit(self.path).path.rpartition("/")[2])
        if data is None:
            self.send_error(404)
            return 0, b""
        wanted = self.server.mode == "ranges" and re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        start, end = (int(wanted[1]), int(wanted[2]) + 1) if wanted else (0, len(data))
        self.send_response(206 if wanted else 200)
        if self.server.mode != "no size":
            self.send_header("Content-Length", str(end - start))
        self.send_header("ETag", server.etag)
        self.end_headers()
        return start, data[start:end]

    def log_message(self, *args):
        pass


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.mode, server.drops, server.url = "ranges", 0, f"http://127.0.0.1:{server.server_port}"
        server.requests, server.is_busy, server.retry_after = [], lambda request: False, "5"
        server.etag, server.pause = '"1"', 0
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


@pytest.mark.parametrize(
    ("path", "sent"), [(SIGNED, SIGNED), ("/moved", SIGNED), ("/é 5%/jsonl", "/%C3%A9%205%25/jsonl")]
)
def test_a_url_is_sent_as_it_was_signed(web, path, sent):
    assert read(web.url + path).values == RECORDS
    assert set(web.requests) - {"/moved"} == {sent}


def test_a_file_is_named_without_its_password(web):
    url = f"{web.url}/jsonl".replace("://", "://me:hunter2@")
    assert [source.name for source in find_inputs([url], ReadOptions())] == [f"{web.url}/jsonl"]
    assert read(url).values == RECORDS


@pytest.mark.parametrize("query", ["", "&X-Amz-Signature=hunter2", "&sig=hunter2&access_token=hunter2"])
def test_nothing_that_is_written_holds_a_urls_credentials(web, tmp_path, query):
    url = f"{web.url}/jsonl?id=7{query}".replace("://", "://" if query else "://me:hunter2@")
    reports = [tmp_path / f"report.{suffix}" for suffix in ("json", "html", "md")]
    report = tokstat.analyze(url, output=reports, per_sample=tmp_path / "rows.jsonl", workers=1)
    assert [file["name"] for file in report["files"]] == [f"{web.url}/jsonl?id=7"]
    tokstat.check(url, against=[url], output=tmp_path / "check.json", workers=1)
    tokstat.filter(url, tokenizer="simple", max_length=1, output=tmp_path / "kept.jsonl")
    assert not [path.name for path in tmp_path.iterdir() if "hunter2" in path.read_text()]
    with pytest.raises(TokstatError, match="cannot read") as raised:
        tokstat.analyze(url.replace("/jsonl", "/missing"))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


SECRET_URLS = [
    "http://me:hunter2@{}/jsonl",
    "http://hunter2@{}/jsonl",
    "http://me:hunter2" + "0" * 60 + "@{}/jsonl",  # An excerpt would end before the `@`.
    "http://{}/jsonl?sig=hunter2",
]
MIX = "--budget 2 --by samples -o out.jsonl"


@pytest.mark.parametrize("url", SECRET_URLS)
@pytest.mark.parametrize(
    ("words", "code"),
    [
        (f"mix URL=2 {MIX}", 2),
        (f"mix URL {MIX}", 2),
        (f"mix URL=1 {MIX}", 0),
        *(
            (f"analyze a.jsonl --{flag} URL", 2)
            for flag in ("chat-template", "trainer-config", "config", "output", "media-root", "date")
        ),
        ("check a.jsonl --baseline URL --output-format github", 2),
        ("analyze a.jsonl --template-arg URL", 2),
        ("compare URL URL", 2),
        ("URL", 2),
        ("stream a.jsonl URL", 2),
        ("merge URL", 2),
        ("stream URL", 2),
        ("expand URL --finding invalid_record", 0),
        ("expand a.jsonl:1 -m URL --tokenizer simple --json", 0),
        ("analyze a.jsonl -m URL -m URL --tokenizer simple --template-arg logo=URL --json", 0),
        ("compare a.jsonl -m URL -m gpt-4o --tokenizer simple --json", 0),
    ],
)
def test_no_command_repeats_a_urls_credentials(web, tmp_path, monkeypatch, url, words, code):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "a.jsonl", RECORDS[:2])
    result = invoke(*words.replace("URL", url.format(web.url.removeprefix("http://"))).split())
    assert (result.exit_code, "http:/" in result.output, "hunter2" in result.output) == (code, True, False)
    assert not [path.name for path in tmp_path.iterdir() if "hunter2" in path.read_text()]


@pytest.mark.parametrize("url", SECRET_URLS)
def test_nor_does_the_name_of_a_configs_dataset_or_of_its_output(web, tmp_path, qwen3, url):
    hosts = (f"127.0.0.1:{web.server_port}/{folder}" for folder in "ab")
    datasets = [{"path": url.format(host), "type": "chat_template"} for host in hosts]
    options = {"trainer": "axolotl", "trainer_args": {"datasets": datasets}, "max_samples": 1, "workers": 1}
    done = tokstat.convert(model=qwen3, output=tmp_path / "out.jsonl", **options)
    assert len(done["outputs"]) == 2 and "hunter2" not in f"{done} {os.listdir(tmp_path)}"


def test_a_source_and_a_baseline_are_still_known_without_their_credentials(web, tmp_path):
    url = f"{web.url}/jsonl?id=7&sig=hunter2"
    done = tokstat.mix({url: 1}, budget=1, by="samples", output=tmp_path / "out.jsonl", workers=1)
    named = [one["source"] for one in (*done["sources"], *read_jsonl(tmp_path / "out.jsonl"))]
    assert named == [f"{web.url}/jsonl?id=7"] * 2
    options = {"model": url, "tokenizer": "simple", "template_args": {"logo": url}}
    assert tokstat.check(RECORDS[:2], baseline=tokstat.analyze(RECORDS[:2], **options), **options)["passed"]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("read 's3://id:hunter/2@bucket/a': no.", "read 's3://bucket/a': no."),
        ("read zip://a::https://host/b?id=1&sig=hunter2: no.", "read zip://a::https://host/b?id=1: no."),
        ("http://me:hun?ter2@host/a?jwt=hunter2&AWSAccessKeyId=hunter2", "http://host/a"),
        ("['https://me:hunter2@host/a','https://me:hunter2@host/b']", "['https://host/a','https://host/b']"),
        ("https://host/a?apikey=hunter2&id=1&auth[token]=hunter2", "https://host/a?id=1"),
        ("https://host/a?authz=hunter2&tokenid=hunter2&apikeys=hunter2&sigv4=hunter2", "https://host/a"),
        ("https://host/s?keywords=a&author=b&design=c&passage=d&tokenizer=e or https://host/faq? Yes", None),
        ("s3://bucket/2026-01-01T10:00@v1/a.jsonl and https://host?to=a@b", None),
        ("hf://datasets/a/b@main/c, http://host:80/a@b, s3://bucket/?/key=1/* or a?key=1", None),
    ],
)
def test_an_error_loses_only_the_credentials(given, shown):
    assert str(TokstatError(given)) == (shown or given)


def test_an_excerpt_does_not_end_in_a_secret_key():
    assert excerpt(f"s3://id:hunter2/{'0' * 60}@bucket/a") == "s3://..."


def test_sources_that_only_their_credentials_tell_apart_are_numbered(web, tmp_path):
    shares = {f"{web.url}/jsonl?key={key}": 0.5 for key in "ab"}
    done = tokstat.mix(shares, budget=2, by="samples", output=tmp_path / "out.jsonl", workers=1)
    for named in (done["sources"], read_jsonl(tmp_path / "out.jsonl")):
        assert sorted(one["source"] for one in named) == [f"{web.url}/jsonl (1)", f"{web.url}/jsonl (2)"]


def test_an_option_is_repeated_whole_or_not_at_all():
    given = {"cite": "See https://host/s?keywords=a", "logo": "See https://host/s?key=hunter2"}
    options = tokstat.analyze(RECORDS[:2], template_args=given)["provenance"]["arguments"]["options"]
    assert {f"cite={given['cite']}", "logo=VALUE"} <= set(options)


def test_a_proxy_is_used(web, monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", web.url)
    assert read(f"{web.url}/jsonl").values == RECORDS
    assert set(web.requests) == {f"{web.url}/jsonl"}  # A proxy is asked for the whole URL.


@pytest.mark.parametrize("stage", ["finding", "ranges", "whole"])
def test_a_busy_server_is_given_the_time_it_asks_for(web, monkeypatch, stage):
    waits = []
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=waits.append))
    web.mode = "whole" if stage == "whole" else "ranges"
    web.is_busy = lambda request: sum(waits) < 5 and (stage == "finding" or len(web.requests) > 2)
    assert read(f"{web.url}/jsonl").values == RECORDS
    assert waits == [5]


def test_a_server_that_asks_for_hours_is_not_waited_for(web):
    web.is_busy, web.retry_after = lambda request: True, "Fri, 01 Jan 2100 00:00:00 GMT"
    with pytest.raises(TokstatError, match="429"):
        read(f"{web.url}/jsonl")
    assert len(web.requests) == 2


def test_a_steady_download_outlasts_the_default_timeout(web, monkeypatch):
    import aiohttp

    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.1))
    web.mode, web.pause = "whole", 0.02
    result = read(f"{web.url}/jsonl", storage_options={"skip_instance_cache": True})
    assert (result.values, result.damage) == (RECORDS, [])


def test_a_remote_file_that_was_replaced(web):
    [source] = find_inputs([f"{web.url}/jsonl"], ReadOptions())
    assert not was_replaced(source)
    web.etag = '"2"'
    assert was_replaced(source)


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


def test_a_failure_to_read_shows_no_credentials(web):
    web.is_busy, web.retry_after = lambda request: request.headers["Range"] not in (None, "bytes=0-0"), "0"
    [(_, message)] = read(f"{web.url}/jsonl?sig=hunter2").damage
    assert "429" in message and "hunter2" not in message
    with pytest.raises(TokstatError, match="cannot read nothing://host/a") as raised:
        read("nothing://me:hunter2@host/a")
    assert "hunter2" not in str(raised.value)
