import csv
import gzip
import io
import json
import os
import shutil
import signal
import subprocess
import time

import pyarrow.parquet as pq
import pytest

from tests.gates.data import SIMPLE, lines, refusal, sized, text, thought
from tests.sources.containers import jsonl, parquet
from tests.support import COMMAND, SAMPLES, chat, cli, invoke, read_jsonl, reference_length, write_jsonl

RECORDS = [text(at % 9 + 1) | {"id": str(at)} for at in range(400)]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data(tmp_path):
    return sized(tmp_path / "data.jsonl", 1, 5, 9)


def split(path, *flags):
    result = invoke("filter", path, *flags, "-o", "kept.jsonl", "--rejected", "rest.jsonl")
    assert result.exit_code == 0, result.output
    return read_jsonl("kept.jsonl"), read_jsonl("rest.jsonl")


def table(records):
    file = io.StringIO()
    writer = csv.DictWriter(file, ["text", "id"])
    writer.writeheader()
    writer.writerows(records)
    return file.getvalue().encode()


CONTAINERS = {
    "jsonl": (jsonl, read_jsonl),
    "json": (
        lambda records: json.dumps(records, indent=1).encode(),
        lambda path: json.loads(path.read_text()),
    ),
    "csv": (table, lambda path: list(csv.DictReader(io.StringIO(path.read_text())))),
    "parquet": (
        lambda records: parquet(records, row_group_size=50),
        lambda path: pq.read_table(path).to_pylist(),
    ),
    "jsonl.gz": (
        lambda records: gzip.compress(jsonl(records)),
        lambda path: [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()],
    ),
}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("suffix", CONTAINERS)
def test_each_container_is_split_in_order(tmp_path, small_shards, suffix, workers):
    write, read = CONTAINERS[suffix]
    source, kept, rest = (tmp_path / f"{name}.{suffix}" for name in ("source", "kept", "rest"))
    source.write_bytes(write(RECORDS))
    result = invoke(
        "filter", source, *SIMPLE, "--max-length", 4, "-o", kept, "--rejected", rest, "--workers", workers
    )
    assert result.exit_code == 0
    assert read(kept) == [record for record in RECORDS if len(record["text"]) <= 16]
    assert read(rest) == [record for record in RECORDS if len(record["text"]) > 16]
    assert invoke("check", kept, *SIMPLE, "--max-length", 4).exit_code == 0


def test_dedupe_keeps_the_first_copy_across_files_and_workers(tmp_path, small_shards):
    paths = [write_jsonl(tmp_path / name, RECORDS) for name in ("a.jsonl", "b.jsonl")]
    assert split(*paths, "--dedupe", "--workers", 2) == (RECORDS[:9], RECORDS[9:] + RECORDS)


def test_dedupe_keeps_a_copy_when_another_rule_rejects_the_first(tmp_path):
    clean = chat("question", "answer")
    line = json.dumps(clean)
    (tmp_path / "data.jsonl").write_text(f"{json.dumps(text(1))}\n{line}{line}\n{line}\n")
    kept, rest = split("data.jsonl", "--dedupe", "--fail-on", "glued_records")
    assert kept.count(clean) == 1
    assert len(kept) + len(rest) == 4


def test_max_thinking(tmp_path):
    inline = chat("question", f"<think>{'abcd' * 9}</think>answer")
    records = [thought(8, 8), thought(9, 1), chat("a", "b"), inline]
    assert split(write_jsonl(tmp_path / "data.jsonl", records), *SIMPLE, "--max-thinking", 8) == (
        records[::2],
        records[1::2],
    )


def test_what_is_kept_fits_by_transformers(qwen3):
    records = read_jsonl(SAMPLES / "chat.jsonl")
    limit = reference_length(qwen3, records[0])
    kept, _ = split(SAMPLES / "chat.jsonl", "-m", qwen3, "--max-length", limit)
    assert kept == [record for record in records if reference_length(qwen3, record) <= limit]


def test_the_outcome_and_the_report(data):
    data.write_bytes(data.read_bytes() + b"{broken\n")
    result = invoke(
        "filter", data, *SIMPLE, "--max-length", 5, "-o", "kept.jsonl", "--report", "report.json", "--json"
    )
    outcome = json.loads(result.stdout)
    assert [outcome[key] for key in ("read", "kept", "rejected", "kept_tokens")] == [4, 2, 2, 6]
    assert {one["rule"]: lines(one) for one in outcome["reasons"]} == {
        "max-length": [3],
        "invalid_record": [4],
    }
    assert json.loads((data.parent / "report.json").read_text())["total_tokens"]["sum"] == 15


def test_keeping_nothing_exits_with_1(data):
    result = invoke("filter", data, *SIMPLE, "--min-length", 10, "-o", "kept.jsonl")
    assert (result.exit_code, read_jsonl("kept.jsonl")) == (1, [])
    assert "No record passed" in result.stdout


def test_counting_nothing_writes_nothing(tmp_path):
    write_jsonl(tmp_path / "data.jsonl", [{"a": 1}])
    assert "none of 1 record" in refusal(
        "filter", "data.jsonl", "-o", "kept.jsonl", "--rejected", "rest.jsonl"
    )
    assert os.listdir() == ["data.jsonl"]


def test_a_damaged_input_exits_with_2(tmp_path):
    (tmp_path / "cut.json").write_text(json.dumps(RECORDS[:3])[:-9])
    result = invoke("filter", "cut.json", "-o", "kept.json")
    assert result.exit_code == 2
    assert "in neither output" in " ".join(result.stdout.split())
    assert json.loads((tmp_path / "kept.json").read_text()) == RECORDS[:2]


def test_shards_add_up_to_the_whole(tmp_path):
    write_jsonl(tmp_path / "data.jsonl", RECORDS)
    parts = [split("data.jsonl", *SIMPLE, "--max-length", 4, "--shard", f"{at}/3")[0] for at in range(3)]
    assert [record for part in parts for record in part] == split("data.jsonl", *SIMPLE, "--max-length", 4)[0]


def test_a_partial_read_is_pointed_out(data):
    flags, note = "-o kept.jsonl --max-samples 1", "in neither output"
    assert note in " ".join(invoke("filter", data, *flags.split()).stdout.split())


@pytest.mark.parametrize(
    "flags",
    [
        "-o data.jsonl",
        "-o soft.jsonl",
        "-o hard.jsonl",
        "-o kept.jsonl --rejected ./data.jsonl",
        "-o kept.jsonl --report data.jsonl",
        "-o kept.jsonl --per-sample data.jsonl",
        "-o kept.jsonl --rejected kept.jsonl",
        "-o kept.jsonl --report kept.jsonl",
    ],
)
def test_no_output_replaces_an_input_or_another_output(data, flags):
    before = data.read_bytes()
    os.symlink(data, "soft.jsonl")
    os.link(data, "hard.jsonl")
    assert "Choose another path" in refusal("filter", data, *SIMPLE, "--max-length", 1, *flags.split())
    assert data.read_bytes() == before
    assert len(os.listdir()) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "name a file"),
        ("-o - --rejected -", "both go to stdout"),
        ("-o no/kept.jsonl", "folder that exists"),
    ],
)
def test_outputs_that_cannot_be(data, flags, message):
    assert message in refusal("filter", data, *flags.split())


def test_in_a_pipe_stdout_holds_only_records(data):
    result = cli("filter", "-", *SIMPLE, "--max-length", 5, "-o", "-", input=data.read_text())
    assert result.stdout == "".join(data.read_text().splitlines(keepends=True)[:2])
    assert "Kept 2 of 3 records" in result.stderr


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143)])
@pytest.mark.parametrize("workers", ["1", "2"])
def test_an_interrupted_run_leaves_no_partial_output(tmp_path, name, code, workers):
    (tmp_path / "kept.jsonl").write_text("earlier")
    flags = "filter - --tokenizer simple --max-length 999 "
    flags += "-o kept.jsonl --rejected rest.jsonl --per-sample rows.csv --workers"
    with subprocess.Popen(
        [*COMMAND, *flags.split(), workers],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        # The input stays open, so the run cannot end by itself.
        while not any(path.stat().st_size for path in tmp_path.glob(".kept.jsonl*")):
            process.stdin.write(jsonl([text(999), text(1000)]) * 100)
            time.sleep(0.01)
        process.send_signal(getattr(signal, name))
        assert process.wait(timeout=60) == code
        assert b"Traceback" not in process.stderr.read()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept.jsonl": "earlier"}


def test_the_records_do_not_replace_the_tokenizer(qwen3, tmp_path):
    target = shutil.copytree(qwen3, tmp_path / "model") / "tokenizer.json"
    before, data = target.read_bytes(), write_jsonl(tmp_path / "data.jsonl", [chat("Hi", "Ho")])
    result = invoke("filter", data, "-m", target.parent, "-o", target)
    assert result.exit_code == 2 and "is also an input" in result.stderr
    assert target.read_bytes() == before
