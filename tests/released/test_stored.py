"""Reports, shards and baselines that releases stored must open, merge and judge in every later release.

The loose files in `stored/` were written by fdbd0e9. `scripts/store_release.py` wrote the archive with
6e9ce36. Each `merged.json` is what the release itself made of the two shards beside it.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import tokstat
from tests.released.surface import STORED
from tests.support import SMOL, invoke, read_jsonl, write_jsonl

ARCHIVE = STORED / "6e9ce36.tar.xz"
with tarfile.open(ARCHIVE) as _archive:
    RUNS = {"fdbd0e9": ["data.jsonl", "-m", SMOL]} | json.load(_archive.extractfile("runs.json"))
FIGURES = ("total_samples", "records", "total_tokens", "trainable_tokens", "breakdown", "histogram")

pytestmark = pytest.mark.parametrize("run", RUNS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, encodings, run):
    """The run's files are in a folder of its name, and its data is in the working folder."""
    monkeypatch.chdir(tmp_path)
    if run == "fdbd0e9":
        shutil.copytree(STORED, run)
        shutil.copy(STORED / "data.jsonl", ".")
    else:
        with tarfile.open(ARCHIVE) as archive:
            archive.extractall(filter="data")


def stored(run, name):
    return json.loads(Path(run, f"{name}.json").read_text("utf-8"))


def as_then(now, then):
    """Today's value without the keys that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_then(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [*map(as_then, now, then)]
    return pytest.approx(now) if isinstance(now, float) else now


@pytest.mark.parametrize("name", ["report", "shard0", "merged"])
def test_a_report_opens_in_every_form(run, name):
    then, report = stored(run, name), tokstat.Report.load(f"{run}/{name}.json")
    then.pop("state", None)  # The manual calls it opaque.
    assert as_then(report.to_dict(), then) == then
    report.save("again.json")
    assert tokstat.Report.load("again.json").to_dict() == report.to_dict()
    tokens = (then.get("trainer") or {}).get("kept") or then["total_tokens"]["sum"]
    for path in ("again.html", "again.md"):
        report.save(path)
        assert f"{tokens:,}" in Path(path).read_text("utf-8")


def test_shards_merge_to_the_figures_that_their_release_gave(run):
    shards, then = (f"{run}/shard0.json", f"{run}/shard1.json"), stored(run, "merged")
    result = invoke("merge", *shards, "-o", "all.json", "-o", "all.html", "-o", "all.md")
    assert result.exit_code == 0, result.output
    # Under a trainer, the `limits` and `training` of that release did not follow the trainer's rules.
    keys = [*FIGURES, *(["trainer"] if then.get("trainer") else ["limits", "training", "groups"])]
    expected = {key: then[key] for key in keys}
    assert as_then(tokstat.Report.load("all.json").to_dict(), expected) == expected
    assert f"{(then.get('trainer') or {}).get('kept') or then['total_tokens']['sum']:,}" in result.stdout


def test_a_baseline_still_judges(run):
    def drift():
        rules = ("--baseline", f"{run}/report.json", "--max-drift", "0%", "--drift-on", "samples,tokens,p95")
        result = invoke("check", *RUNS[run], *rules, "--json")
        assert result.exit_code in (0, 1), result.output
        judged = json.loads(result.stdout)["rules"]
        return {rule["rule"]: rule["passed"] for rule in judged if rule["rule"].startswith("drift")}

    assert drift() == {"drift samples": True, "drift tokens": True, "drift p95": True}
    for path in Path().glob("*.jsonl"):
        write_jsonl(path, read_jsonl(path)[:-1])
    assert {"drift samples": False, "drift tokens": False}.items() <= drift().items()


def test_a_report_and_its_rows_compare_with_todays(run):
    assert (
        invoke("analyze", *RUNS[run], "-o", "today.json", "--per-sample", "today.rows.jsonl").exit_code == 0
    )
    result = invoke("compare", f"{run}/report.json", "today.json", "-o", "a.md", "-o", "a.html", "--json")
    samples = json.loads(result.stdout)["figures"][0]
    assert (samples["name"], samples["values"]) == ("samples", [stored(run, "report")["total_samples"]] * 2)
    for then, now in zip(read_jsonl(f"{run}/rows.jsonl"), read_jsonl("today.rows.jsonl"), strict=True):
        assert then.keys() <= now.keys()
        kept = [key for key in then if key in ("file", "line", "index", "total") or "kept" in key]
        assert [now[key] for key in kept] == [then[key] for key in kept]
