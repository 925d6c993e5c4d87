import json
import os
import shutil
from pathlib import Path

import pytest

from tests.gates.data import judged, refusal, sized, text
from tests.support import SAMPLES, chat, invoke, read_jsonl, write_jsonl


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder is two below the project's root."""
    (tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a" / "b")
    sized(Path("data.jsonl"), 10, 20, 30)
    return tmp_path


def configure(content, path="../../tokstat.toml"):
    Path(path).write_text(content, encoding="utf-8")


def limit(*flags):
    return judged("data.jsonl", *flags)[1].get("max-length", {}).get("limit")


def report(*flags):
    return json.loads(invoke("analyze", "data.jsonl", "--json", *flags).stdout)


def test_the_nearest_file_with_settings_wins_alone():
    assert limit() is None
    configure("[tool.tokstat]\nmax-length = 1\nmin-length = 1", "../../pyproject.toml")
    assert limit() == 1
    configure("max-length = 2")
    assert limit() == 2
    configure('[project]\ndependencies = ["tokstat-cli"]', "../pyproject.toml")
    configure("broken, and not about us", "pyproject.toml")
    assert limit() == 2
    configure("[tool.tokstat.check]\nmax-length = 3", "../pyproject.toml")
    assert limit() == 3
    assert "min-length" not in judged("data.jsonl")[1]


def test_a_flag_beats_a_table_and_a_table_the_top_level():
    configure("max-length = [11, 12]\n[check]\nmax-length = 13")
    assert (limit(), limit("--max-length", 14)) == (13, 14)
    assert report()["provenance"]["settings"]["max_length"] == [11, 12]
    assert report("--max-length", 15)["provenance"]["settings"]["max_length"] == [15]


def test_naming_a_file_or_none():
    configure("max-length = 1")
    configure("\ufeffmax-length = 2", "other.toml")
    configure("[tool.tokstat]\nmax-length = 3", "third.toml")
    assert (limit("--no-config"), limit("--config", "other.toml"), limit("--config", "third.toml")) == (
        None,
        2,
        3,
    )
    assert "not both" in refusal("check", "data.jsonl", "--no-config", "--config", "other.toml")
    assert "absent.toml: No such file" in refusal("check", "data.jsonl", "--config", "absent.toml")
    configure("[project]", "pyproject.toml")
    assert "no [tool.tokstat]" in refusal("check", "data.jsonl", "--config", "pyproject.toml")


def test_the_file_is_named_on_stderr():
    configure("tokenizer = 'simple'\nmax-length = 30")
    path = os.path.join("..", "..", "tokstat.toml")
    assert invoke("check", "data.jsonl").stderr == f"Using the settings in {path}\n"


def test_every_command_takes_the_top_level_keys_that_it_has():
    invoke("analyze", "data.jsonl", "--shard", "0/1", "-o", "part.json")
    invoke("analyze", "data.jsonl", "-o", "whole.json")
    configure(
        "tokenizer = 'simple'\njson = true\nmax-length = 30\nmax-over = 1\nthinking-budget = 64\n"
        "index = 1\nchoice = 0"
    )
    for command in (
        "analyze data.jsonl",
        "expand data.jsonl",
        "check data.jsonl",
        "filter data.jsonl -o kept.jsonl",
        "compare whole.json whole.json",
        "merge part.json",
    ):
        result = invoke(*command.split())
        assert result.exit_code == 0, result.stderr
        assert json.loads(result.stdout)
    assert json.loads(invoke("stream", SAMPLES / "stream.sse").stdout.splitlines()[0])["type"]


def test_a_command_that_takes_one_value_can_override_a_list():
    configure("thinking-budget = [1, 2]")
    assert "thinking-budget takes a whole number" in refusal("stream", SAMPLES / "stream.sse")
    configure("thinking-budget = [1, 2]\n[stream]\nthinking-budget = 6400")
    assert "6,400" in invoke("stream", SAMPLES / "stream.sse").stdout


def test_toml_types_arrive_as_their_flags_would():
    write_jsonl(Path("data.jsonl"), [{"body": "abcd" * 7}])
    configure(
        'epochs = 2\ndate = 2026-03-14\nmax-record-size = 4096\nfield = {text = "body"}\n'
        'template-arg = {on = false, word = "true", n = [1]}\n[check]\nmax-percentile = {"99.9" = 6}'
    )
    settings = report()["provenance"]["settings"]
    assert settings["template_args"] == {"on": False, "word": "true", "n": [1]}
    assert (settings["epochs"], settings["max_record_size"]) == (2, 4096)
    assert judged("data.jsonl")[1]["max-percentile 99.9"]["measured"] == 7


def test_a_flag_turns_a_switch_off():
    write_jsonl(Path("data.jsonl"), [text(1), text(1)])
    configure("dedupe = true")
    for flags, kept in (("", 1), ("--no-dedupe", 2), ("--ignore duplicate", 2)):
        invoke("filter", "data.jsonl", "-o", "kept.jsonl", *flags.split())
        assert len(read_jsonl("kept.jsonl")) == kept
    assert "not both" in refusal("filter", "data.jsonl", "-o", "kept.jsonl", "--dedupe", "--no-dedupe")


@pytest.mark.parametrize(
    ("content", "flags", "code"),
    [
        ('ignore = ["duplicate"]', "--fail-on duplicate", 1),
        ('fail-on = "duplicate"', "", 1),
        ('fail-on = "duplicate"', "--ignore duplicate", 0),
        ('output-format = "junit"', "--json", 0),
        ("json = true", "--output-format junit", 0),
        ('max-drift = "5%"', "", 0),
    ],
)
def test_a_flag_wins_over_a_key_that_contradicts_it(content, flags, code):
    write_jsonl(Path("data.jsonl"), [text(1), text(1)])
    configure(content)
    assert invoke("check", "data.jsonl", *flags.split()).exit_code == code


def test_paths_start_at_the_config_file(project):
    write_jsonl(Path("data.jsonl"), [chat("question", "answer")])
    configure("{{ 'abcd' * 5 }}", project / "chat.jinja")
    configure("{{ 'abcd' * 9 }}", "chat.jinja")
    configure('chat-template = "chat.jinja"\nbaseline = "base.json"\nmax-drift = "0%"')
    assert report("-o", project / "base.json")["total_tokens"]["sum"] == 5
    assert judged("data.jsonl")[1]["drift tokens"]["limit"] == 0
    assert report("--chat-template", "chat.jinja")["total_tokens"]["sum"] == 9
    (project / "chat.jinja").unlink()
    assert "cannot read the chat template" in refusal("analyze", "data.jsonl")


def test_a_model_is_a_path_only_if_it_is_beside_the_file(project):
    configure('tokenizer = "simple"\nmodel = "owner/name"')
    assert report()["model_name"] == "owner/name"
    shutil.copytree(".", project / "owner" / "name")
    assert os.path.samefile(report()["model_name"], project / "owner" / "name")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("max_length = 5", "unknown key 'max_length'. Did you mean 'max-length'?"),
        ("[tool.tokstat]\nmodle = 'x'", "unknown key 'tool.tokstat.modle'. Did you mean 'model'?"),
        ("[chekc]", "Did you mean 'check'?"),
        ("[check]\nmax-ovr = 1", "unknown key 'check.max-ovr'. Did you mean 'max-over'?"),
        ("[filter]\nmax-over = 1", "`tokstat filter` has no --max-over"),
        ("config = 'other.toml'", "unknown key"),
        ("check = 1", "check must be a table"),
        ("tool.tokstat = 1", "must be a table"),
        ("workers = 1\n[tool.tokstat]", "outside [tool.tokstat]"),
        ("max-length = '5'", 'max-length takes a whole number, not "5"'),
        ("max-length = [true]", "a whole number, not true"),
        ("workers = [1]", "a whole number, not [1]"),
        ("workers = 0", "from 1 up"),
        ("epochs = 1" + "0" * 400, "takes a number"),
        ("dedupe = 'yes'", "true or false"),
        ("model = 5", "text in quotes"),
        ('media-root = "a\\u0000"', "text in quotes"),
        ("max-drift = 0.05", "text in quotes"),
        ("truncate = 'lft'", "one of right, left, not \"lft\". Did you mean 'left'?"),
        ("[stream]\nchoice = -1", "from 0 up"),
        ("max-length = ", "cannot read the config file"),
    ],
)
def test_mistakes(content, message):
    configure(content)
    error = refusal("analyze", "data.jsonl")
    assert message in error
    assert "tokstat.toml" in error


@pytest.mark.parametrize("flags", [(), ("--config", "../../tokstat.toml")])
@pytest.mark.parametrize("table", ["", "[filter]\n"])
@pytest.mark.parametrize(
    "setting",
    [
        "trust-remote-code = true",
        "scheduler = 'not an address'",
        *(f"{key} = 'mine.txt'" for key in ("output", "per-sample", "rejected", "report")),
    ],
)
def test_a_file_can_neither_run_code_nor_write(project, setting, table, flags):
    configure(table + setting)
    assert "a config file may not" in refusal("filter", "data.jsonl", "-o", "kept.jsonl", *flags)
    assert {path.name for path in project.rglob("*.*")} == {"tokstat.toml", "data.jsonl"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize(("name", "header"), [("tokstat.toml", ""), ("pyproject.toml", "[tool.tokstat]\r\n")])
def test_a_file_as_windows_saves_it(name, header, encoding):
    content = (
        f"{header}# Réglages de l'équipe, à ne pas modifier\r\nmax-length = 7\r\ngroup-by = 'catégorie'\r\n"
    )
    Path(name).write_bytes(content.encode(encoding))
    settings = report()["provenance"]["settings"]
    assert (settings["max_length"], settings["group_by"]) == ([7], "catégorie")


def test_a_file_in_a_code_page_is_refused_unless_it_is_another_tools():
    Path("pyproject.toml").write_bytes("# Réglages\n".encode("cp1252"))
    assert invoke("analyze", "data.jsonl").exit_code == 0
    Path("tokstat.toml").write_bytes("max-length = 7\ngroup-by = 'catégorie'\n".encode("cp1252"))
    result = invoke("analyze", "data.jsonl")
    assert result.exit_code == 2
    assert "tokstat.toml: line 2 is not UTF-8" in result.stderr
