"""The public functions: their examples, their arguments, and that each gives what its command prints."""

import doctest
import glob
import inspect
import json
import shutil
from pathlib import Path

import orjson
import pyarrow.parquet as pq
import pytest

import tokstat
from tests.support import SAMPLES, chat, invoke, write_jsonl

DATA = "sample_data/chat.jsonl"
CALLABLE = [name for name in tokstat.__all__ if not name.startswith("_") and not name.endswith("Error")]
FUNCTIONS = [name for name in CALLABLE if name.islower()]


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch, encodings):
    shutil.copytree(SAMPLES, tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", CALLABLE)
def test_the_examples_in_the_docstrings(name):
    runner, public = doctest.DocTestRunner(), getattr(tokstat, name)
    members = [
        one for key, one in vars(public).items() if inspect.isclass(public) and inspect.isfunction(one)
    ]
    assert ">>>" in public.__doc__
    for one in [public, *members]:
        runner.run(doctest.DocTestParser().get_doctest(one.__doc__ or "", {name: public}, name, None, 0))
    assert runner.tries and not runner.failures


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_option_is_a_typed_keyword_that_refuses_another_type(name):
    function = getattr(tokstat, name)
    _, *keywords = inspect.signature(function).parameters.values()
    assert {"model", "workers"} <= {one.name for one in keywords}
    for one in keywords:
        assert one.kind == one.KEYWORD_ONLY and one.annotation is not one.empty
        for wrong in (object(), [object()]) if one.name != "executor" else ():
            with pytest.raises(tokstat.TokstatError, match=f"{one.name}|{one.name.replace('_', '-')}"):
                function(DATA, **{one.name: wrong})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tokstat.analyze(DATA, per_sample=True), "per_sample takes a string or a path, not True"),
        (lambda: tokstat.analyze(DATA, output=3), "output takes"),
        (lambda: tokstat.analyze(DATA, output="a\0.json"), "takes a path"),
        (lambda: tokstat.analyze(DATA, max_length=1.5), "max_length takes a whole number or a list"),
        (lambda: tokstat.analyze(DATA, maxlength=5), "Did you mean 'max_length'"),
        (lambda: tokstat.analyze(DATA, "gpt-4o"), "options by name"),
        (lambda: tokstat.analyze(DATA, executor=4), "executor must be"),
        (lambda: tokstat.table(DATA, output="rows.csv"), "no option 'output'"),
        (lambda: tokstat.check(DATA, max_length=[5, 6]), "one --max-length"),
        (lambda: tokstat.check(DATA, max_percentile={0.99: 5}), "not a quantile"),
        (lambda: tokstat.check(DATA, baseline={}), "baseline takes"),
        (lambda: tokstat.filter(DATA), "name a file"),
        (lambda: tokstat.Report.load(None), "takes a path"),
        (lambda: tokstat.analyze(DATA).save(7), "takes a path"),
        (lambda: tokstat.analyze(DATA, fields={1: "text"}), "fields takes strings as keys"),
        (lambda: tokstat.analyze(DATA, processor_args={1: 2}), "processor_args takes strings as keys"),
        (lambda: tokstat.analyze(DATA, max_record_size="9" * 400), "takes a size"),
        (lambda: tokstat.analyze(DATA, max_record_size=1 << 63), "takes a size"),  # No report could store it.
        (lambda: tokstat.mix({DATA: "1e9999999"}, budget=5, output="mixed.jsonl"), "needs a share"),
    ],
    ids=range(19),
)
def test_a_wrong_argument(call, message):
    with pytest.raises(tokstat.TokstatError, match=message):
        call()


def printed(line):
    return json.loads(invoke(*line.split(), "--json").stdout)


def test_check_gives_what_the_command_prints():
    report = tokstat.analyze(DATA, output="base.json")
    expected = printed(
        f"check {DATA} --tokenizer simple --max-length 64 --max-over 2 --max-percentile 99=70 "
        "--fail-on warning "
        "--baseline base.json"
    )
    rules = {
        "tokenizer": "simple",
        "max_length": 64,
        "max_over": 2,
        "max_percentile": {99: 70},
        "fail_on": "warning",
    }
    assert not expected["passed"]
    for baseline in (report, Path("base.json")):
        assert tokstat.check(DATA, **rules, baseline=baseline) == expected


def test_filter_gives_and_writes_what_the_command_does():
    expected = printed(f"filter {DATA} --tokenizer simple --max-length 64 --dedupe -o kept.jsonl")
    written = Path("kept.jsonl").read_bytes()
    Path("kept.jsonl").unlink()
    assert (
        tokstat.filter(DATA, tokenizer="simple", max_length=64, dedupe=True, output=Path("kept.jsonl"))
        == expected
    )
    assert Path("kept.jsonl").read_bytes() == written != b""


def test_compare_gives_what_the_command_prints():
    reports = [tokstat.analyze(DATA, max_samples=n, output=f"{n}.json") for n in (3, 9)]
    expected = printed("compare 3.json 9.json")
    assert tokstat.compare([Path("3.json"), "9.json"]) == expected
    assert tokstat.compare(reports)["figures"] == expected["figures"]


def test_the_table_is_that_of_per_sample():
    Path("data.jsonl").write_bytes(Path(DATA).read_bytes() + b"{broken\n")
    invoke("analyze", "data.jsonl", "--per-sample", "rows.parquet")
    table = tokstat.table("data.jsonl")
    assert table.equals(pq.read_table("rows.parquet").cast(table.schema)) and table["error"][14].is_valid
    assert table.schema.metadata[b"exact"] == b"false"


def test_a_table_is_never_silently_short():
    import gzip

    Path("cut.jsonl.gz").write_bytes(gzip.compress(Path(DATA).read_bytes())[:-20])
    with pytest.raises(tokstat.TokstatError, match="unread"):
        tokstat.table("cut.jsonl.gz")


def test_a_report_in_a_notebook():
    shown = tokstat.analyze([{"text": "abcd" * 1234, "kind": "<b>x"}], group_by="kind")._repr_html_()
    assert "1,234 tokens" in shown and "&lt;b&gt;x" in shown and "<b>" not in shown


def test_paths_can_come_from_an_iterator(tmp_path):
    for name in ("a", "b"):
        write_jsonl(tmp_path / f"{name}.jsonl", [chat("Why?", name)])
    assert tokstat.analyze(glob.iglob(str(tmp_path / "*.jsonl")), tokenizer="simple")["total_samples"] == 2


def test_a_setting_that_json_cannot_hold_is_saved_as_text(tmp_path):
    arguments = {"heat": float("nan")}
    tokstat.analyze([chat("Why?", "Frost.")], template_args=arguments, output=tmp_path / "report.json")
    saved = orjson.loads((tmp_path / "report.json").read_bytes())
    assert saved["provenance"]["settings"]["template_args"] == {"heat": "NaN"}
