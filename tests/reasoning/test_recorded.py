"""Recorded streams, read from bytes and through the real `openai` client."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from tests.reasoning.chunks import parse, texts, types
from tests.support import SAMPLES
from tokstat.reasoning.wire import read_chunks

REPORTED = {  # Prompt, completion and reasoning tokens, as each file's usage has them.
    "anthropic": (43, 282, None),
    "anthropic_redacted": (92, 189, None),
    "deepseek": (6, 212, 198),
    "openai_responses": (3727, 347, 128),
    "openrouter": (43, 36, 13),
}


def expected_texts(path):
    lines = path.read_text(encoding="utf-8").split("\n")
    chunks = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
    if path.stem == "openai_responses":  # Its last event repeats the whole response.
        output = chunks[-1]["response"]["output"]
        return output[0]["summary"][0]["text"], next(
            chunk["text"] for chunk in chunks if chunk["type"] == "response.output_text.done"
        )
    deltas = [(chunk.get("choices") or [chunk])[0].get("delta", {}) for chunk in chunks]
    keys = {"anthropic": ("thinking", "text"), "openrouter": ("reasoning", "content")}
    return tuple(
        "".join(delta.get(key) or "" for delta in deltas)
        for key in keys.get(path.stem.split("_")[0], ("reasoning_content", "content"))
    )


def check(parser, events, path, reported):
    assert texts(parser) == expected_texts(path)
    assert texts(parser)[1]
    edges = [kind for kind in types(events) if kind.endswith(("_start", "_end"))]
    assert edges == ["thinking_start", "thinking_end", "response_start", "response_end"]
    stats = parser.stats()
    assert (stats["prompt_tokens"], stats["completion_tokens"], stats["reasoning_tokens"]) == reported
    assert stats["complete"]
    _, completion, reasoning = reported
    assert stats["source"] == ("usage" if reasoning else "chunks")
    if reasoning:
        assert (stats["thinking_tokens"], stats["response_tokens"]) == (reasoning, completion - reasoning)


def test_every_recorded_stream(shared):
    paths = sorted((shared / "streams").glob("*.sse"))
    assert [path.stem for path in paths] == list(REPORTED)
    for path in paths:
        parser, events = parse(chunk for _, chunk in read_chunks([path.read_bytes()]))
        check(parser, events, path, REPORTED[path.stem])
        assert parser.stats()["thinking_hidden"] == (path.stem in ("anthropic_redacted", "openai_responses"))


@contextmanager
def client_for(path):
    import openai

    class Replay(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(path.read_bytes())

    with HTTPServer(("127.0.0.1", 0), Replay) as server:
        Thread(target=server.handle_request, daemon=True).start()
        direct = openai.DefaultHttpxClient(trust_env=False)
        url = f"http://127.0.0.1:{server.server_port}"
        with openai.OpenAI(base_url=url, api_key="unused", http_client=direct, max_retries=0) as client:
            yield client


REQUEST = {"model": "m", "messages": [{"role": "user", "content": "Is 91 prime?"}]}


def test_the_openai_client_on_the_sample():
    path = SAMPLES / "stream.sse"
    with client_for(path) as client:
        check(*parse(client.chat.completions.create(**REQUEST, stream=True)), path, (14, 62, 43))
    with client_for(path) as client, client.chat.completions.stream(**REQUEST) as helper:
        check(*parse(helper), path, (14, 62, 43))


@pytest.mark.parametrize("name", ["deepseek", "openrouter", "openai_responses"])
def test_the_openai_client_on_recordings(shared, name):
    path = shared / "streams" / f"{name}.sse"
    with client_for(path) as client:
        if name == "openai_responses":
            chunks = client.responses.create(model="m", input="Hi", stream=True)
        else:
            chunks = client.chat.completions.create(**REQUEST, stream=True)
        check(*parse(chunks), path, REPORTED[name])
