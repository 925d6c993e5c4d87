"""Whatever a file is called and whatever it holds, each format carries it as text."""

import json
import os
import re
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.gates.data import SIMPLE, text
from tests.support import invoke, write_jsonl

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows forbids these file names")

NAME = "=1+1,a:b [red]<b>&`*x*`|%0A]]>\x1b[2J\n::warning::é.jsonl"
SPELLED = NAME.replace("\x1b", "\\x1b").replace("\n", "\\n")
PART = "<i>*x*|[a](b)\n::stop-commands::"


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = {"messages": [{"role": "user", "content": [{"type": PART}]}]}
    write_jsonl(tmp_path / NAME, [text(1), text(9), odd])

    def run(output_format):
        result = invoke(
            "check", NAME, *SIMPLE, "--max-length", 5, "--min-length", 1, "--output-format", output_format
        )
        assert (result.exit_code, result.stderr) == (1, "")
        assert "estimate" in result.stdout
        return result.stdout

    return run


def test_text(check):
    shown = check("text")
    assert f"{SPELLED}:2" in shown
    assert "<i>*x*|[a](b)" in shown
    assert "\x1b" not in shown
    assert not re.search(r"^\s*::", shown, re.M)


def test_json(check):
    verdict = json.loads(check("json"))
    assert (verdict["passed"], verdict["exact"]) == (False, False)
    assert verdict["records"] == {"read": 3, "counted": 2, "failed": 1}
    assert verdict["rules"][0]["offenders"] == [{"file": NAME, "line": 2, "message": "9 tokens, over 5"}]


def commands(output):
    """As GitHub's runner reads them."""
    found = []
    for line in output.splitlines():
        if match := re.fullmatch(r"\s*::(\S+) ?(.*?)::(.*)", line):
            pairs = (pair.split("=", 1) for pair in match[2].split(","))
            found.append((match[1], {key: unquote(value) for key, value in pairs}, unquote(match[3])))
        else:
            assert "::" not in line
    return found


def test_github(check):
    found = commands(check("github"))
    assert {name for name, _, _ in found} == {"error", "notice"}
    placed = [(about["file"], about["line"], message) for _, about, message in found if "file" in about]
    file = NAME.replace("\x1b", "\\x1b")
    assert [one[:2] for one in placed] == [(file, "2"), (file, "3")]
    assert "::stop-commands::" in placed[1][2]


def test_github_gets_an_error_as_one_annotation(tmp_path):
    (tmp_path / NAME).write_text('{"a": 1}\n')
    result = invoke("check", tmp_path / NAME, "--output-format", "github")
    [(name, _, message)] = commands(result.stderr)
    assert (result.exit_code, name) == (2, "error")
    assert "\n::warning::é.jsonl:1" in message


def test_markdown(check):
    page = MarkdownIt("commonmark").enable("table").render(check("markdown"))
    root = ElementTree.fromstring(f"<div>{page}</div>")
    assert not {"a", "b", "i", "em"} & {element.tag for element in root.iter()}
    assert [one.text for one in root.iter("code")] == [SPELLED, f"{SPELLED}:2", f"{SPELLED}:3"]
    assert "<i>*x*|[a](b)" in "".join(root.itertext())
    rows = [["".join(cell.itertext()) for cell in row][:2] for row in root.findall(".//tbody/tr")]
    assert rows == [
        ["FAIL", "max-length"],
        ["pass", "min-length"],
        ["FAIL", "unknown_part"],
        ["pass", "findings"],
    ]


def test_junit(check):
    [suite] = ElementTree.fromstring(check("junit").encode())
    cases = suite.findall("testcase")
    failures = {case.get("name"): one.text for case in cases for one in case.findall("failure")}
    assert (suite.get("name"), suite.get("tests"), suite.get("failures")) == (SPELLED, str(len(cases)), "2")
    assert f"\n{SPELLED}:2: 9 tokens, over 5" in failures["max-length"]
    assert "<i>*x*|[a](b)" in failures["unknown_part"]


@pytest.mark.parametrize("output_format", ["text", "json", "github", "markdown", "junit"])
def test_a_pass_on_a_name_that_is_not_unicode(tmp_path, output_format):
    try:
        path = write_jsonl(tmp_path / os.fsdecode(b"\xff.jsonl"), [text(1)])
    except OSError:
        pytest.skip("this file system wants UTF-8")
    result = invoke("check", path, "--output-format", output_format)
    assert result.exit_code == 0
    assert re.search('Passed|"passed": true', result.stdout)


def test_each_failed_rule_is_among_the_ten_errors_that_github_shows(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", [text(1)] * 6 + [text(9)] * 6)
    rules = "--tokenizer simple --max-length 5 --min-length 2 --min-samples 99 "
    rules += "--fail-on duplicate --output-format github"
    shown = [
        about for name, about, _ in commands(invoke("check", data, *rules.split()).stdout) if name == "error"
    ][:10]
    titles = [f"tokstat {rule}" for rule in ("max-length", "min-length", "min-samples", "duplicate")]
    assert shown[:4] == [{"title": title} for title in titles]
    assert {about["title"] for about in shown[4:]} == {*titles} - {"tokstat min-samples"}
