"""Runs the examples in docs/formats.md."""

import json
import re

import pytest

from tests.support import ROOT
from tokstat.errors import RecordError
from tokstat.formats import FORMATS, make_parser
from tokstat.samples import Document, Pair, TokenIds

PAGE = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
EXAMPLE = re.compile(r"(?:^With `([^`]+)`:\n\n)?^```json\n(.*?)\n```\n```text\n(.*?)\n```", re.M | re.S)


def examples():
    for match in EXAMPLE.finditer(PAGE):
        flags = match[1] or ""
        forced = re.search(r"--format (\S+)", flags)
        fields = dict(re.findall(r"--field (\w+)=(\S+)", flags))
        heading = re.findall(r"^### (\S+)", PAGE[: match.start()], re.M)[-1]
        shape = forced[1] if forced else "fields" if fields else heading
        yield pytest.param(json.loads(match[2]), forced and forced[1], fields, shape, match[3], id=shape)


def sketch(sample):
    return ("\n-- rejected --\n" if isinstance(sample, Pair) else "\n").join(map(sketch_side, sample.sides))


def sketch_side(conversation):
    if isinstance(conversation, Document):
        return f"text: {conversation.text}"
    if isinstance(conversation, TokenIds):
        labels = "" if conversation.labels is None else f"\nlabels: {conversation.labels}"
        return f"input_ids: {conversation.ids}{labels}"
    lines = [f"tools: {tool['function']['name']}" for tool in conversation.tools or ()]
    media = iter(conversation.media)
    for message in conversation.messages:
        said = message["content"]
        if not isinstance(said, str):
            said = "".join(part.get("text") or f"[{part['type']} {next(media).source}]" for part in said)
        thought = f"[reasoning {message['reasoning_content']}]" if "reasoning_content" in message else ""
        calls = "".join(f"[call {call['function']['name']}]" for call in message.get("tool_calls", ()))
        lines.append(f"{message['role']}: {thought}{said}{calls}")
    return "\n".join(lines)


@pytest.mark.parametrize(("record", "forced", "fields", "shape", "expected"), list(examples()))
def test_example(record, forced, fields, shape, expected):
    sample = make_parser(forced, fields)(record)
    findings = [f"{finding.code}: {finding.message}" for finding in sample.sides[0].findings]
    assert (sample.sides[0].shape, "\n".join([sketch(sample), *findings])) == (shape, expected)
    assert make_parser(shape, fields)(record) == sample


def test_every_format_has_an_example_and_every_example_runs():
    shapes = [example.id for example in examples()]
    assert set(shapes) == {*FORMATS.names(), "fields"} - set(FORMATS.plugins())
    assert len(shapes) == PAGE.count("```json")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs the page's plugin, with `extra` at the end of its module."""

    def write(extra=""):
        module = tmp_path.name
        source = re.search(r"```python\n(.*?)```", PAGE, re.S)[1]
        (tmp_path / f"{module}.py").write_text(source + extra)
        info = tmp_path / "riddles-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: riddles\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[tokstat.formats]\nriddles = {module}:read\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(FORMATS, "_plugins", None)

    return write


def test_plugin_comes_after_the_built_in_shapes_unless_forced(install):
    install()
    both = {"riddle": "Why?", "text": "Because."}
    assert sketch(make_parser()({"riddle": "Why?"})) == "user: Why?"
    assert make_parser()(both).shape == "text"
    assert make_parser("riddles")(both).shape == "riddles"
    with pytest.raises(RecordError, match="no known shape"):
        make_parser()({"joke": "Why?"})
    with pytest.raises(RecordError, match="does not fit --format riddles"):
        make_parser("riddles")({"text": "Because."})


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("read = lambda record: 1 / 0", "division"),
        ("read = list", "not a Conversation"),
        ("del read", "load"),
    ],
    ids=["raises", "returns", "absent"],
)
def test_broken_plugin_costs_one_record(install, extra, cause):
    install(extra)
    with pytest.raises(RecordError, match=cause):
        make_parser()({"riddle": "Why?"})
