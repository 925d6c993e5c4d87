import json
from datetime import date
from pathlib import Path

import pytest

from tests.run.data import conversations
from tests.sources.containers import CONTAINERS
from tests.support import SMOL, invoke, write_jsonl


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "data.jsonl", conversations(30))


def part(shard, *flags, data="data.jsonl", name=None):
    name = name or f"part{shard.replace('/', 'of')}.json"
    invoke("analyze", data, "--shard", shard, "-o", name, *flags)
    return name


def refusal(*parts):
    result = invoke("merge", *parts, "-o", "whole.json")
    assert (result.exit_code, result.stdout, Path("whole.json").exists()) == (2, "", False)
    return result.stderr


def test_merge_prints_and_saves_the_whole():
    parts = [part("1/2"), part("0/2")]
    shown = invoke("merge", *parts, "-o", "whole.json", "-o", "whole.md")
    assert shown.exit_code == 0
    assert "data.jsonl: 29 samples" in shown.stdout and "Merged from shards" in shown.stdout
    assert "data.jsonl:23" in shown.stdout and "data.jsonl:23" in Path("whole.md").read_text("utf-8")
    assert invoke("merge", *parts, "--json").stdout == Path("whole.json").read_text()


def test_a_shard_says_that_it_is_one_and_may_be_empty():
    result = invoke("analyze", "data.jsonl", "--shard", "9998/9999")
    assert result.exit_code == 0
    assert result.stdout.startswith("data.jsonl, shard 9998/9999: 0 samples")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--max-length", "10"], "max-length: [] against [10]"),
        (["--truncate", "left"], "truncate: 'right' against 'left'"),
        (["--method", "raw"], "method: 'flat' against 'raw'"),
        (["--group-by", "source"], "group-by: None against 'source'"),
        (["--model", SMOL], "tokenizer: 'simple' against 'transformers'"),
    ],
)
def test_different_settings(flags, named):
    assert named in refusal(part("0/2"), part("1/2", *flags))


def test_different_numbers_of_shards():
    assert "number of shards: 2 against 3" in refusal(part("0/2"), part("1/3"))


@pytest.mark.slow
def test_workers_and_engine_may_differ():
    parts = part("0/2", "-m", SMOL, "--workers", 1), part("1/2", "-m", SMOL, "--engine", "reference")
    assert invoke("merge", *parts).exit_code == 0


def test_an_input_that_changed():
    first, size = part("0/2"), Path("data.jsonl").stat().st_size
    write_jsonl(Path("data.jsonl"), conversations(31))
    message = refusal(first, part("1/2"))
    assert "different inputs" in message and f"{first}: data.jsonl ({size:,} bytes)" in message


def test_a_report_that_was_saved_among_the_data():
    assert "no further file" in refusal(part("0/2", data="."), part("1/2", data="."))


def test_overlapping_shards():
    parts = part("0/2"), part("1/2")
    assert "again.json overlap: each is shard 1/2" in refusal(*parts, part("1/2", name="again.json"))
    assert "named twice" in refusal(*parts, parts[0])


def test_missing_shards_are_named():
    assert "missing shards: 0/4, 2/4." in refusal(part("1/4"), part("3/4"))
    assert "20/999999 and 999,978 more" in refusal(part("0/999999"))


def test_an_incomplete_shard():
    Path("cut.gz").write_bytes(CONTAINERS["gz"](conversations(30))[:-40])
    message = refusal(part("0/2", data="cut.gz"), part("1/2", data="cut.gz"))
    assert "is unread" in message and "cut.gz:" in message


def test_no_record_in_any_shard():
    Path("bad.jsonl").write_text('{"a": 1}\n' * 4)
    assert "none of 4 records" in refusal(part("0/2", data="bad.jsonl"), part("1/2", data="bad.jsonl"))


def test_files_that_are_not_the_reports_of_shards():
    invoke("analyze", "data.jsonl", "-o", "single.json")
    assert "not the report of a shard" in refusal("single.json")
    assert "not a JSON report" in refusal("data.jsonl")
    assert "cannot read the report absent.json" in refusal("absent.json")


@pytest.mark.parametrize("state", [None, {}, {"summary": {}, "exact_tokenizer": False}])
def test_a_damaged_state(state):
    path = Path(part("0/1"))
    report = json.loads(path.read_text()) | {"state": state}
    path.write_text(
        json.dumps({key: one for key, one in report.items() if key != "state" or one is not None})
    )
    assert "damaged" in refusal(path)


@pytest.mark.parametrize("changes", [{}, {"exact_tokenizer": False, "trainer": {"advice": 1, "schedule": 1}}])
def test_a_state_with_only_its_summary_whole(changes):
    path = Path(part("0/1"))
    report = json.loads(path.read_text())
    path.write_text(json.dumps(report | {"state": {"summary": report["state"]["summary"], **changes}}))
    assert "damaged" in refusal(path)


def test_a_part_is_not_replaced():
    name = part("0/1")
    before = Path(name).read_bytes()
    assert invoke("merge", name, "-o", name).exit_code == 2
    assert Path(name).read_bytes() == before


def test_the_date_matters_only_to_a_template_that_prints_it(assets):
    dated = "-m", SMOL, "--chat-template", assets / "templates" / "llama3_2.jinja"
    first = part("0/2", *dated, "--date", "2024-03-14")
    today = part("1/2", *dated)
    message = refusal(first, today)
    assert "pin --date" in message and f"'2024-03-14' against '{date.today().year}-" in message
    assert invoke("merge", first, part("1/2", *dated, "--date", "2024-03-14")).exit_code == 0
    assert (
        invoke("merge", part("0/2", "-m", SMOL, "--date", "2024-03-14"), part("1/2", "-m", SMOL)).exit_code
        == 0
    )
