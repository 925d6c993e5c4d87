"""`filter` loses nothing, agrees with brute force, and leaves what `check` passes."""

import json
from dataclasses import replace
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.gates.data import SIMPLE
from tests.support import invoke
from tokstat.run import runner

BROKEN = [b"{broken", b'{"text": "\xff"}', b'{"other": 1}', b"7", b'{"text": "cut']
STYLES = [{}, {"ensure_ascii": False}, {"separators": (" ,\t", " :  ")}]
texts = st.builds(lambda mark, size: mark * size, st.sampled_from("aé\u2028\n"), st.integers(1, 24))
good = st.builds(
    lambda text, style, extra: (json.dumps({"text": text} | extra, **style).encode(), text),
    texts,
    st.sampled_from(STYLES),
    st.sampled_from([{}, {"id": 1.50}, {"id": 10**30}]),
)
records = st.tuples(
    good | good | st.tuples(st.sampled_from(BROKEN), st.none()), st.sampled_from([b"\n", b"\r\n"])
)


@settings(max_examples=40)
@given(
    first=good,
    rest=st.lists(records, max_size=20),
    bounds=st.tuples(st.integers(1, 6), st.integers(1, 6)).map(sorted),
    dedupe=st.booleans(),
    last_newline=st.booleans(),
    shard_bytes=st.sampled_from([1, 100, 1 << 20]),
)
def test_filter(tmp_path_factory, first, rest, bounds, dedupe, last_newline, shard_bytes):
    rows = [(line + end, text) for (line, text), end in [(first, b"\n"), *rest]]
    if not last_newline:
        rows[-1] = rows[-1][0].rstrip(), rows[-1][1]
    expected, seen = {True: b"", False: b""}, set()
    for line, text in rows:
        passes = text is not None and bounds[0] <= len(text) // 4 <= bounds[1] and text not in seen
        expected[passes] += line
        if dedupe:
            seen.add(text)

    folder = tmp_path_factory.mktemp("filter")
    source, kept, rejected = (folder / f"{name}.jsonl" for name in ("source", "kept", "rejected"))
    source.write_bytes(b"".join(line for line, _ in rows))
    rules = ["--min-length", bounds[0], "--max-length", bounds[1], *["--fail-on", "duplicate"] * dedupe]
    rules += [*SIMPLE, "--encoding", "utf-8"]  # Several lines with bad bytes could otherwise be a code page.
    usual = runner.read_options
    with patch.object(runner, "read_options", lambda given: replace(usual(given), shard_bytes=shard_bytes)):
        result = invoke("filter", source, *rules, "-o", kept, "--rejected", rejected, "--workers", 1)

    assert (kept.read_bytes(), rejected.read_bytes()) == (expected[True], expected[False])
    assert result.exit_code == (0 if expected[True] else 1)
    assert invoke("check", kept, *rules).exit_code == (0 if expected[True] else 2)
    assert invoke("check", source, *rules).exit_code == (1 if expected[False] else 0)
