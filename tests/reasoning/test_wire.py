import gzip
import json

import pytest

from tokstat.reasoning.wire import WireError, read_chunks

CHUNKS = [{"a": "é\u2028😀"}, {"b": [1, {"c": None}]}]
A, B = (json.dumps(chunk, ensure_ascii=False) for chunk in CHUNKS)
PRETTY = json.dumps(CHUNKS[1], indent=2)
SSE = f": hello\n\nevent: x\nid: 1\ndata: {A}\n\nretry: 5\ndata: {B}\n\n"


def read(*blocks):
    return [chunk for _, chunk in read_chunks(blocks)]


@pytest.mark.parametrize(
    "data",
    [
        SSE.encode(),
        SSE.encode("utf-8-sig"),
        SSE.encode("utf-16"),
        SSE.replace("\n", "\r\n").encode(),
        SSE.replace("\n", "\r").encode(),
        f"data:{A}\ndata:\ndata:{B}".encode(),
        f"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nServer: x\r\n\r\n{SSE}".encode(),
        (f"data: {A}\n\n" + "".join(f"data: {line}\n" for line in PRETTY.split("\n"))).encode(),
        f"{A}\n\n{B}".encode(),
        f"{A}{B}\n".encode(),
        f"{A}\n{PRETTY}\n".encode(),
        json.dumps(CHUNKS, indent=2).encode(),
    ],
)
def test_framings_whole_and_byte_by_byte(data):
    assert read(data) == CHUNKS
    assert read(*(bytes([byte]) for byte in data)) == CHUNKS


def test_a_chunk_comes_before_the_next_block_is_asked_for():
    blocks = iter([f"data: {A}\n".encode(), b"unread"])
    assert next(read_chunks(blocks)) == (1, CHUNKS[0])
    assert list(blocks) == [b"unread"]


def test_error_events_and_the_end_marker():
    data = b'event: error\ndata: busy\n\nevent: error\ndata: {"message": "x"}\n\ndata: [DONE]\n'
    assert read(data) == [{"error": "busy"}, {"error": {"message": "x"}}, "[DONE]"]


def test_a_cut_anywhere_in_a_chunk_is_named():
    whole, last = f"data: {B}\n\n".encode(), f"data: {A}".encode()
    for size in range(len("data: {"), len(last)):
        with pytest.raises(WireError, match="was cut") as caught:
            read(whole + last[:size])
        assert caught.value.line == 3


@pytest.mark.parametrize(
    ("data", "line", "message"),
    [
        (b"<html>502</html>\n", 1, "found `<html>502"),
        (b'{}\r\n{"a": "b\r\n{}\r\n', 2, "expected a JSON chunk"),
        (b'{}\n{"a": "\xe9"}\n', 2, "not UTF-8"),
        (gzip.compress(SSE.encode(), mtime=0), 1, "not UTF-8"),
        (b"[" * 100_000 + b"\n", 1, "expected a JSON chunk"),
    ],
    ids=["html", "broken", "latin-1", "gzip", "deep"],
)
def test_bad_input_names_its_line(data, line, message):
    with pytest.raises(WireError, match=message) as caught:
        read(data)
    assert caught.value.line == line
