"""The outputs of a run appear together or not at all, and a failure says which file and why."""

import errno
import os
import stat
import subprocess
from pathlib import Path

import pytest

import tokstat
from tests.gates.data import SIMPLE, refusal, sized
from tests.support import COMMAND, invoke, read_jsonl, write_jsonl

posix = pytest.mark.skipif(os.name != "posix", reason="needs modes, resource limits or /dev")
OUTPUTS = {
    "-o": "kept.jsonl",
    "--rejected": "rest.jsonl",
    "--report": "report.json",
    "--per-sample": "rows.csv",
}
FILTER = [
    "filter",
    "data.jsonl",
    *SIMPLE,
    "--max-length",
    "300",
    *(word for pair in OUTPUTS.items() for word in pair),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sized(Path("data.jsonl"), 200, 250, 400)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@posix
@pytest.mark.parametrize("failing", OUTPUTS.values())
def test_a_full_disk_is_named_and_changes_no_other_output(failing):
    for name in OUTPUTS.values():
        Path(name).write_text("earlier")
    before = contents()
    os.symlink("/dev/full", link := f"full-{failing}")
    error = refusal(*(link if word == failing else word for word in FILTER))
    os.unlink(link)
    assert f"cannot write {link}: No space left on device" in error
    assert contents() == before


@posix
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_full_disk_in_the_middle_of_a_pass(suffix):
    os.symlink("/dev/full", name := f"rows.{suffix}")
    with pytest.raises(tokstat.TokstatError, match=f"cannot write {name}: No space"):
        tokstat.analyze(
            [{"text": "abcd" * at} for at in range(1, 2000)], per_sample=name, output="report.json"
        )
    assert not Path("report.json").exists()


@posix
@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_full_disk_behind_stdout(flags):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [*COMMAND, "analyze", "data.jsonl", *flags], stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (
        2,
        b"Error: cannot write standard output: No space left on device. Choose another path.\n",
    )


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("failing", OUTPUTS.values())
def test_a_rename_that_fails_undoes_the_others(monkeypatch, failing, links):
    """As on Windows, where a file that is open in another program cannot be replaced."""
    rename = os.replace

    def replace(source, target):
        if Path(target).name == failing and str(source).endswith(".tmp"):
            raise PermissionError(errno.EACCES, "Permission denied")
        rename(source, target)

    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    for name in ("kept.jsonl", "rows.csv"):
        Path(name).write_text("earlier")
    before = contents()
    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(os, "link", os.link if links else link)
    assert f"cannot write {failing}: Permission denied" in refusal(*FILTER)
    assert contents() == before


def test_a_run_that_succeeds_leaves_only_its_outputs():
    for _ in range(2):
        assert invoke(*FILTER).exit_code == 0
    assert contents().keys() == {"data.jsonl", *OUTPUTS.values()}


def test_rows_that_say_why_nothing_was_counted_are_kept_only_if_they_are_all_the_outputs():
    write_jsonl(Path("data.jsonl"), [{"messages": 7}])
    refusal("analyze", "data.jsonl", "--per-sample", "rows.jsonl", "-o", "report.json")
    refusal(*FILTER)
    assert contents().keys() == {"data.jsonl"}
    refusal("analyze", "data.jsonl", "--per-sample", "rows.jsonl")
    assert read_jsonl("rows.jsonl")[0]["findings"] == ["invalid_record"]


@pytest.mark.parametrize("flag", ["--rejected", "--per-sample", "--report"])
def test_an_output_cannot_replace_the_file_behind_stdout(flag):
    with open("b", "wb") as file:
        line = [*COMMAND, "filter", "data.jsonl", "-o", "-", flag, "b"]
        done = subprocess.run(line, stdout=file, stderr=subprocess.PIPE)
    assert done.returncode == 2 and b"another output" in done.stderr


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(mode):
    for name in OUTPUTS.values():
        Path(name).touch()
        Path(name).chmod(mode)
    assert invoke(*FILTER).exit_code == 0
    tokstat.Report.load("report.json").save("report.json")
    assert {stat.S_IMODE(os.stat(name).st_mode) for name in OUTPUTS.values()} == {mode}


@posix
def test_a_private_file_is_private_while_it_is_written():
    Path("rows.csv").touch(0o600)

    def records():
        yield {"text": "abcd"}
        modes.extend(stat.S_IMODE(path.stat().st_mode) for path in Path().glob(".rows.csv*"))
        yield {"text": "efgh"}

    modes = []
    tokstat.analyze(records(), per_sample="rows.csv")
    assert modes == [0o600]


@posix
def test_running_out_of_memory_is_exit_code_2_with_advice():
    """The address space is capped once everything is loaded, far below what the record needs."""
    Path("data.jsonl").write_text('{"text": "a", "input_ids": [' + "[]," * 6_000_000 + "1]}\n")
    script = (
        "import psutil, resource, tokstat.cli, tokstat.formats, tokstat.report.overview\n"
        "import tokstat.report.writers.terminal\n"
        "cap = psutil.Process().memory_info().vms + (150 << 20)\n"
        "resource.setrlimit(resource.RLIMIT_AS, (cap, cap))\n"
        "tokstat.cli.main()"
    )
    line = [COMMAND[0], "-c", script, "analyze", "data.jsonl", "--workers", "1", "--per-sample", "rows.csv"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (
        done.returncode == 2 and done.stderr.startswith("Error: out of memory") and "--workers" in done.stderr
    )
    assert contents().keys() == {"data.jsonl"}


def test_running_out_of_memory_in_python():
    def records():
        yield {"text": "abcd"}
        yield bytearray(1 << 60)

    with pytest.raises(tokstat.TokstatError, match="out of memory"):
        tokstat.analyze(records())
