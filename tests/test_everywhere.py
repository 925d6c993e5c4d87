"""The same conversations give the same lengths, however they are stored and wherever they are cut."""

from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats import shapes
from tests.sources.containers import CONTAINERS
from tests.support import reference_length
from tokstat.run import runner

# A table has one type for each column, so it cannot mix shapes.
TABLES = ["csv", "tsv", "parquet", "one row group", "gzip parquet", "arrow", "feather", "xlsx"]
DOCUMENTS = [name for name in CONTAINERS if name not in TABLES]
cuts = st.tuples(st.integers(20, 2000), st.integers(1, 3))


@pytest.fixture(scope="module")
def count(tmp_path_factory, rows, qwen3):
    """The rows of all parts of a run over these bytes."""
    path, usual = tmp_path_factory.mktemp("everywhere") / "data", runner.read_options

    def count(data, cut):
        size, parts = cut
        path.write_bytes(data)
        with patch.object(runner, "read_options", lambda given: replace(usual(given), shard_bytes=size)):
            found = [rows(path, model=qwen3, workers=1, shard=f"{at}/{parts}") for at in range(parts)]
        return [row for part in found for row in part]

    return count


def expected(model, write, messages):
    """Without a `system` column, Anthropic's text blocks are OpenAI's parts, and count as stored."""
    record = write(messages)
    is_stored = write is shapes.anthropic and "system" not in record
    return reference_length(model, {"messages": record["messages"] if is_stored else messages})


def lines_of(name, data, size):
    """Where each record starts, found by searching the text for its mark, which is its first key."""
    if name in ("csv", "tsv"):
        return [at for at, line in enumerate(data.split(b"\n"), 1) if line.startswith(b'"[')]
    if name == "xlsx":
        return list(range(2, size + 2))
    if name in (*TABLES, "gz", "bz2", "xz", "zst", "utf-16", "utf-16-be"):
        return list(range(1, size + 1))
    if name == "gzip array":
        return [1] * size
    starts = [data.rfind(b"{", 0, data.index(b'"mark%d"' % at)) for at in range(size)]
    return [data.count(b"\n", 0, start) + 1 for start in starts]


@pytest.mark.parametrize("name", CONTAINERS)
@settings(max_examples=3)
@given(dialogues=st.lists(shapes.dialogues(), min_size=2, max_size=8), cut=cuts, data=st.data())
def test_every_container(count, qwen3, name, dialogues, cut, data):
    objects = [write for shape, write in shapes.MULTI_TURN.items() if shape != "bare_list"]
    writers = st.sampled_from([shapes.openai] if name in TABLES else objects)
    drawn = [(data.draw(writers), messages) for messages in dialogues]
    records = [{f"mark{at}": 0} | write(messages) for at, (write, messages) in enumerate(drawn)]
    stored = CONTAINERS[name](records)
    found = count(stored, cut)
    assert [row["total"] for row in found] == [expected(qwen3, *one) for one in drawn]
    assert [row["line"] for row in found] == lines_of(name, stored, len(records))
    assert [row["index"] for row in found] == list(range(len(records)))


@pytest.mark.parametrize("name", DOCUMENTS)
@settings(max_examples=2)
@given(exchange=shapes.exchanges(), agentic=shapes.tool_dialogues(), cut=cuts)
def test_every_shape_in_every_json_container(count, qwen3, name, exchange, agentic, cut):
    records = [write(exchange) for write in shapes.WRITERS.values()]
    records += [write(agentic, shapes.TOOLS) for write in shapes.AGENTIC.values()]
    plain = [expected(qwen3, write, exchange) for write in shapes.WRITERS.values()]
    with_tools = reference_length(qwen3, {"messages": agentic, "tools": shapes.TOOLS})
    found = count(CONTAINERS[name](records), cut)
    assert [row["total"] for row in found] == plain + [with_tools] * len(shapes.AGENTIC)


@pytest.mark.parametrize("shape", [name for name in shapes.WRITERS if name != "bare_list"])
@settings(max_examples=3)
@given(exchanges=st.lists(shapes.exchanges(), min_size=1, max_size=4), cut=cuts)
def test_every_shape_in_parquet(count, qwen3, shape, exchanges, cut):
    records = [shapes.WRITERS[shape](messages) for messages in exchanges]
    columns = dict.fromkeys(key for record in records for key in record)
    found = count(CONTAINERS["parquet"]([columns | record for record in records]), cut)
    assert [row["total"] for row in found] == [
        expected(qwen3, shapes.WRITERS[shape], one) for one in exchanges
    ]
