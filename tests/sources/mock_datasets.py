"""A dataset repository on a Hub on loopback, which this process's clients are pointed at."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import pytest
from huggingface_hub import HfFileSystem, constants, hf_api

REPOSITORY, COMMIT = "owner/name", "a" * 40


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code, body = self._answer(urlsplit(self.path))
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        if status == 200 and (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            status, body = 206, body[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body), "X-Error-Code": code}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_GET

    def _answer(self, url):
        root, sent = self.server.root, self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        found = re.fullmatch(f"(?:/api)?/datasets/{REPOSITORY}(?:/([\\w-]+)/[^/]+/?(.*))?", url.path)
        if not found:
            return 404, "RepoNotFound", b""
        action, path = found[1], root / unquote(found[2] or "")
        if not path.exists():
            return 404, "EntryNotFound", b""
        if action == "resolve":
            return 200, "", path.read_bytes()
        if action == "tree":
            paths = path.rglob("*") if "recursive=true" in url.query.lower() else path.iterdir()
        elif action == "paths-info":
            paths = (root / name for name in parse_qs(sent)["paths"] if (root / name).exists())
        else:
            return 200, "", json.dumps({"id": REPOSITORY, "sha": COMMIT}).encode()
        entries = [
            {"type": "file" if one.is_file() else "directory", "oid": "0" * 40, "size": one.stat().st_size}
            | {"path": one.relative_to(root).as_posix()}
            for one in sorted(paths)
        ]
        return 200, "", json.dumps(entries).encode()

    def log_message(self, *_):
        pass


@contextmanager
def mock_repository(root, cache):
    """Serves the folder `root` as `REPOSITORY`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server, pytest.MonkeyPatch.context() as patch:
        server.root, url = root, f"http://127.0.0.1:{server.server_port}"
        files = "/{repo_id}/resolve/{revision}/"
        patch.setattr(constants, "ENDPOINT", url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + files + "{filename}")
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        patch.setattr(hf_api.api, "endpoint", url)
        patch.setattr(datasets.config, "HF_ENDPOINT", url)
        patch.setattr(datasets.config, "HUB_DATASETS_URL", f"{url}/datasets{files}{{path}}")
        patch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
        # Both would ask other hosts.
        patch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        patch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
        HfFileSystem.clear_instance_cache()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            HfFileSystem.clear_instance_cache()


@contextmanager
def file_server(body):
    """Serves `body` at any path. Gives its URL, and a list of the Authorization header of each request."""
    requests = []

    class Handler(_Handler):
        def _answer(self, url):
            requests.append(self.headers.get("Authorization"))
            return 200, "", body

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
