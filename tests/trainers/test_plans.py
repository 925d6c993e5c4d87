"""The plan for each of the four trainers' reference configs, pasted as it is printed."""

from pathlib import Path

import pytest

from tests.report.plans import follow, run, verbs
from tests.support import SHARED, read_jsonl

CONFIGS = sorted(SHARED.glob("reference/trainers/*/*.yaml"))


@pytest.mark.slow
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_ends_in_a_passing_check(config, qwen3_with_config, trainer_templates, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path("reference", "trainers", config.parent.name)
    folder.mkdir(parents=True)
    Path("corpus").symlink_to(SHARED / "corpus")
    monkeypatch.chdir(folder)
    Path("qwen3").symlink_to(qwen3_with_config)
    for path in config.parent.iterdir():
        Path(path.name).write_text(path.read_text()) if path == config else Path(path.name).symlink_to(path)
    if "train_on_eos: none" in (text := config.read_text()):  # One dataset of two never trains an end.
        plan = run("analyze", "--trainer-config", config.name)["plan"]
        assert verbs(plan) == ["edit", "analyze"] and "train_on_eos: turn" in plan["steps"][0]["purpose"]
        Path(config.name).write_text(text.replace("train_on_eos: none", "train_on_eos: turn"))
    keeps = follow("--trainer-config", config.name)[0]["keeps"]
    case = next(one for one in read_jsonl("expected.jsonl") if one["config"] == config.name)
    readable = sum(length is not None for length in case["uncut"])
    assert keeps["whole"] + keeps["shortened"] >= readable - 2  # A copy or two may go.
