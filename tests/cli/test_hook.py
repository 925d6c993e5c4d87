"""The hook, installed from a git repository and run by pre-commit itself."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.gates.data import sized
from tests.support import ROOT

pytestmark = pytest.mark.slow


def git(folder, *args):
    command = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
    ]
    return subprocess.check_output([*command, *args], cwd=folder, text=True).strip()


def test_the_hook_stops_data_that_breaks_a_rule(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)  # They would lead git to the checkout that runs the tests.
    source, project = tmp_path / "source", tmp_path / "project"
    shutil.copytree(ROOT / "tokstat", source / "tokstat", ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".pre-commit-hooks.yaml", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    git(source, "init", "-q")
    git(source, "add", ".")
    git(source, "commit", "-m", "Copy")

    project.mkdir()
    git(project, "init", "-q")
    hook = {"id": "tokstat-check", "args": ["--tokenizer=simple", "--min-length=2"]}
    repo = {"repo": str(source), "rev": git(source, "rev-parse", "HEAD"), "hooks": [hook]}
    (project / ".pre-commit-config.yaml").write_text(json.dumps({"repos": [repo]}))
    (project / "tokstat.toml").write_text("max-length = 10")
    (project / "package.json").write_text("{}")

    # tokstat is really built and installed. pip finds its dependencies here, which saves minutes.
    (borrowed := tmp_path / "borrowed").mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "tokstat" not in package.name and package.name.partition("-")[0] != "pip":
            (borrowed / package.name).symlink_to(package)

    def run(*lengths):
        sized(project / "train set.jsonl", *lengths)
        git(project, "add", ".")
        return subprocess.run(
            [sys.executable, "-m", "pre_commit", "run"],
            cwd=project,
            env=os.environ | {"PYTHONPATH": str(borrowed), "PRE_COMMIT_HOME": str(tmp_path / "hooks")},
            capture_output=True,
            text=True,
            timeout=600,
        )

    failed = run(5, 11, 1)
    assert failed.returncode == 1, failed.stdout
    assert "train set.jsonl:2  11 tokens, over 10" in failed.stdout
    assert "train set.jsonl:3  1 token, under 2" in failed.stdout
    passed = run(5, 10, 2)
    assert passed.returncode == 0, passed.stdout
    assert "Passed" in passed.stdout
