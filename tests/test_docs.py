"""Follows the manual word for word. docs/formats.md has tests of its own."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.cli.terminal import on_terminal, plain
from tests.support import ROOT, SAMPLES, chat, cli, read_jsonl, write_jsonl
from tokstat.cli import _COMMANDS
from tokstat.settings import Settings

PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# Their other examples need a model or a server; tests/reasoning and tests/formats run those.
RUNNABLE_PYTHON = ("README.md", "python.md", "report.md", "scale.md", "multimodal.md", "recipes.md")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in map(str.strip, lines) if line.startswith("tokstat ")]


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch, encodings, qwen3):
    (tmp_path / "Qwen").mkdir()  # A folder wins over the Hub id of the same name.
    (tmp_path / "Qwen" / "Qwen3-8B").symlink_to(qwen3)
    shutil.copytree(SAMPLES, tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def shell(line):
    return subprocess.run(line, shell=True, capture_output=True, encoding="utf-8", timeout=300)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page != "README.md"))
        for page in PAGES
        if commands(page)
    ],
)
def test_the_examples_run(page):
    for line in commands(page):
        expected = re.search(r"# exits with (\d)$", line)
        result = shell(line)
        assert result.returncode == (int(expected[1]) if expected else 0), f"{line}\n{result.stderr}"
    for source in blocks(page, "python") if page in RUNNABLE_PYTHON else ():
        subprocess.run([sys.executable, "-c", source], check=True, timeout=300)


def test_the_python_page():
    *examples, plugin = blocks("python.md", "python")
    for source in examples:
        subprocess.run([sys.executable, "-c", source], check=True, timeout=300)

    project = tomllib.loads(blocks("python.md", "toml")[0])["project"]
    ((group, points),) = project["entry-points"].items()
    Path("byte_tokens.py").write_text(plugin, "utf-8")
    (installed := Path("byte_tokens-1.0.dist-info")).mkdir()
    (installed / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nbytes = {points['bytes']}\n")
    write_jsonl(Path("data.jsonl"), [chat("née", "海"), chat("\ud800", "a")])
    cli("analyze", "data.jsonl", "--tokenizer", "bytes", "--per-sample", "rows.jsonl")
    counted, refused = read_jsonl("rows.jsonl")
    assert (counted["user"], counted["assistant"], counted["total"]) == (4, 3, 7)
    assert refused["findings"] == ["tokenizer_error"]


def test_the_readme_shows_real_output():
    for line, shown in zip(commands("README.md"), blocks("README.md", "text"), strict=False):
        screen = iter(plain(on_terminal(*line.split()[1:])).splitlines())
        for expected in filter(None, shown.splitlines()):
            assert expected in screen, line  # Consumes the screen, so the order counts too.


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    prose = re.sub(r"^```.*?^```", "", PAGES[page], flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        assert (folder / path).exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", PAGES[Path(path).name or page], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_every_command_and_shared_option_is_listed():
    flags = [f"`--{one.flag}" for one in Settings.options.values() if not one.python_only]
    names = [f"`tokstat {name} " for name in _COMMANDS]
    assert [word for word in flags + names if word not in PAGES["commands.md"]] == []
