"""A Hugging Face Hub on loopback, which this process's clients are pointed at."""

import hashlib
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, file_download, hf_api, hf_hub_url
from huggingface_hub.utils import _http

MODEL, COMMIT = "owner/name", "a" * 40


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code, body = self._answer(unquote(urlsplit(self.path).path), self.server.state)
        self.send_response(status)
        headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{_hash(body)}"', "Content-Length": len(body)}
        for header in (headers | ({"X-Error-Code": code} if code else {})).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self, path, state):
        files = {name: text.encode() for name, text in state.files.items()}
        for part, fault in state.faults.items():
            if part in path:
                return (*fault, b"") if isinstance(fault, tuple) else (fault, "", b"")
        if "/tree/" in path:
            folder = path.partition("/tree/")[2].partition("/")[2]
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": _hash(data)}
                for name, data in files.items()
                if name.startswith(folder)
            ]
            return 200, "", json.dumps(entries).encode()
        if path.startswith("/api/"):
            info = {"id": MODEL, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            return 200, "", json.dumps(info).encode()
        name = path.partition("/resolve/")[2].partition("/")[2]
        return (200, "", files[name]) if name in files else (404, "EntryNotFound", b"")

    def log_message(self, *_):
        pass


def _hash(data):
    return hashlib.sha1(data).hexdigest()


def _go_offline(patch):
    patch.setattr(constants, "HF_HUB_OFFLINE", True)
    _reset_sessions()


def _reset_sessions():
    """Older clients decide whether they are offline when they open a session."""
    if hasattr(_http, "reset_sessions"):
        _http.reset_sessions()


@contextmanager
def mock_hub(folder, files):
    """Serves `files`, from names to texts, as `MODEL`, with empty caches in `folder`.

    `faults` maps a part of a URL to the status that it gets, or to a status and an error code.
    `go_offline()` is `HF_HUB_OFFLINE=1`.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server, pytest.MonkeyPatch.context() as patch:
        url = f"http://127.0.0.1:{server.server_port}"
        server.state = SimpleNamespace(
            files=dict(files),
            faults={},
            repository=folder / "hub" / "models--owner--name",
            go_offline=lambda: _go_offline(patch),
        )
        patch.setenv("TOKSTAT_CACHE_DIR", str(folder / "cache"))
        patch.setattr(constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        for module in (constants, file_download):  # Older clients copy it.
            patch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        assert hf_hub_url(MODEL, "config.json").startswith(url)
        patch.setattr("transformers.utils.hub.TRANSFORMERS_CACHE", str(folder / "hub"), raising=False)
        patch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        patch.setattr(hf_api.api, "endpoint", url)
        patch.setattr("transformers.utils.hub._hf_api", hf_api.HfApi(url), raising=False)
        patch.setattr(
            "huggingface_hub.utils._http.time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None})
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.state
        finally:
            server.shutdown()
            _reset_sessions()
