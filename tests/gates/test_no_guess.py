"""No gate passes, and no record goes, on a guess."""

import json
import os
from pathlib import Path

import pytest

import tokstat
from tests.gates.data import judged, refusal
from tests.render.oracle import in_two_parts
from tests.support import SMOL, chat, invoke, read_jsonl, reference_length, write_jsonl

CHINESE = chat("请讲一讲长江的历史。" * 20, "长江发源于青藏高原，蜿蜒东流，滋养了沿岸的城市。" * 40)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(Path("chinese.jsonl"), [CHINESE])


@pytest.mark.parametrize(
    "line",
    [
        *(f"check chinese.jsonl --{flag} 512" for flag in ("max-length", "min-length", "max-thinking")),
        *(f"check chinese.jsonl --max-{flag} 512" for flag in ("prompt-length", "completion-length")),
        *(f"check chinese.jsonl --{side}-total-tokens 512" for side in ("max", "min")),
        *(f"check chinese.jsonl --{side}-percentile 99=512" for side in ("max", "min")),
        "filter chinese.jsonl --max-length 512 -o out.jsonl",
        "fit chinese.jsonl --max-length 512 -o out.jsonl",
        "mix chinese.jsonl=1 --budget 100 -o out.jsonl",
        "mix chinese.jsonl=1 --budget 1 --by samples --max-length 512 -o out.jsonl",
    ],
)
def test_a_limit_in_tokens_needs_a_model(line):
    message = refusal(*line.split())
    assert "--model" in message and "--tokenizer simple" in message
    assert not Path("out.jsonl").exists()
    assert invoke(*line.split(), "--tokenizer", "simple").exit_code in (0, 1)


def test_the_estimate_would_have_passed_what_the_model_fails(qwen3):
    code, rules = judged("chinese.jsonl", "--max-length", 512, "-m", qwen3)
    assert (code, rules["max-length"]["measured"]) == (1, reference_length(qwen3, CHINESE))
    assert judged("chinese.jsonl", "--max-length", 512, "--tokenizer", "simple")[0] == 0


@pytest.mark.parametrize(
    "line",
    [
        "analyze chinese.jsonl --max-length 512",
        "check chinese.jsonl --min-samples 1",
        "check ids.jsonl --max-length 3",
        "filter chinese.jsonl --dedupe -o out.jsonl",
        "mix chinese.jsonl=1 --budget 1 --by samples -o out.jsonl",
    ],
)
def test_what_needs_no_model(line):
    write_jsonl(Path("ids.jsonl"), [{"input_ids": [5, 6, 7]}])
    assert invoke(*line.split()).exit_code == 0


@pytest.mark.parametrize(
    ("code", "flag"),
    [
        *((code, "--model") for code in ("over_context", "special_token", "unknown_tokens")),
        *((code, "--chat-template") for code in ("dropped_content", "lost_turn", "reshaped")),
        *((code, "--trainer") for code in ("trainer_cuts", "trainer_drops", "little_room")),
    ],
)
@pytest.mark.parametrize("command", ["check", "filter -o out.jsonl"])
def test_a_rule_that_cannot_fail_is_refused(command, code, flag):
    message = refusal(*command.split(), "chinese.jsonl", "--fail-on", code)
    assert f"--fail-on {code}" in message and flag in message


def test_a_bound_that_judges_no_record_gives_no_verdict():
    write_jsonl(Path("ids.jsonl"), [{"input_ids": [5, 6, 7]}])
    assert "cannot judge ids.jsonl:1" in refusal("check", "ids.jsonl", "--max-prompt-length", 1)


def test_a_lost_turn_blocks_check_and_not_filter(qwen3):
    record = in_two_parts(chat("Name a colour.", "Blue, like the sea."))
    write_jsonl(Path("parts.jsonl"), [record, chat("Name a colour.", "Red.")])
    code, rules = judged("parts.jsonl", "-m", qwen3, "--per-sample", "rows.jsonl")
    assert (code, rules["lost_turn"]["measured"]) == (1, 1)
    assert read_jsonl("rows.jsonl")[0]["total"] == reference_length(qwen3, record)
    assert judged("parts.jsonl", "-m", qwen3, "--ignore", "warning")[0] == 1
    assert judged("parts.jsonl", "-m", qwen3, "--ignore", "lost_turn")[0] == 0
    assert tokstat.filter("parts.jsonl", model=qwen3, output="out.jsonl")["kept"] == 2


@pytest.mark.parametrize("role", ["system", "tool"])
def test_any_turn_that_vanishes_for_being_a_list_is_lost(qwen3, role):
    def findings(**options):
        found = tokstat.analyze([{"messages": messages}], model=qwen3, **options)["findings"]
        return {one["code"]: one["examples"][0]["message"] for one in found}

    messages = chat("Weather?", "It is mild.")["messages"]
    messages.insert(1, {"role": role, "content": [{"type": "text", "text": "Nineteen degrees"}]})
    found = findings()
    assert f"turn 2 ({role})" in found["lost_turn"] and "list of parts" in found["dropped_content"]
    Path("own.jinja").write_text("{% for m in messages if m.role[0] in 'ua' %}{{ m.content }}{% endfor %}")
    found = findings(chat_template="own.jinja")
    assert "lost_turn" not in found and f"role '{role}'" in found["dropped_content"]


def axolotl(strategy):
    """Ten records, of which four are over the limit."""
    long, short = "word " * 100, "word"
    records = [chat(f"Question {at}", long if at < 4 else short, source=at % 2) for at in range(10)]
    config = {
        "base_model": SMOL,
        "datasets": [{"path": str(write_jsonl(Path("data.jsonl"), records)), "type": "chat_template"}],
        "sequence_len": 64,
        "excess_length_strategy": strategy,
    }
    assert sum(reference_length(SMOL, record) > 64 for record in records) == 4
    Path("axolotl.json").write_text(json.dumps(config))
    return "--trainer-config", "axolotl.json"


@pytest.mark.parametrize(("strategy", "finding"), [("drop", "trainer_drops"), ("truncate", "trainer_cuts")])
def test_what_the_trainer_drops_or_cuts_fails(strategy, finding):
    config = axolotl(strategy)
    code, rules = judged(*config)
    assert (code, rules["trainer-limit"]["offender_count"]) == (1, 4)
    assert [one["line"] for one in rules["trainer-limit"]["offenders"]] == [1, 2, 3, 4]
    codes = [judged(*config, "--max-over", allowed)[0] for allowed in ("3", "4", "39%", "40%")]
    assert codes == [1, 0, 1, 0]
    assert judged(*config, "--ignore", finding)[0] == 0
    assert judged(*config, "--fail-on", finding, "--max-over", 4)[0] == 1
    grouped = judged(*config, "--max-over", "40%", "--group-by", "source", "--per-group")
    assert grouped[1]["trainer-limit per group"]["offender_count"] == 2


def analyzed(*flags):
    return json.loads(invoke("analyze", "--json", *flags).stdout)


@pytest.mark.parametrize("key", ["tokenizer = 'simple'", "tokenizer = 'tiktoken'", "revision = 'v2'"])
def test_a_model_flag_displaces_the_config_files_tokenizer_and_revision(qwen3, key):
    Path("tokstat.toml").write_text(key)
    report = analyzed("chinese.jsonl", "-m", qwen3)
    assert report["total_tokens"]["sum"] == reference_length(qwen3, CHINESE)
    assert report["provenance"]["settings"].get("revision") is None


def test_a_trainers_config_outranks_the_config_file(qwen3):
    config = axolotl("drop")
    Path("other.jinja").write_text("{% for message in messages %}{{ message.content }}{% endfor %}")
    expected = sum(reference_length(SMOL, record) for record in read_jsonl("data.jsonl"))
    Path("tokstat.toml").write_text(
        f"model = '{qwen3}'\nchat-template = 'other.jinja'\ntrainer = 'trl'\nmax-length = 4096\n"
    )
    report = analyzed(*config)
    assert (report["model_name"], report["total_tokens"]["sum"]) == (SMOL, expected)
    assert "chat-template, model, trainer" in invoke("analyze", *config).stderr
    assert analyzed(*config, "-m", qwen3)["model_name"] == qwen3
    assert json.loads(invoke("fit", *config, "-o", "out.jsonl", "--json").stdout)["max_length"] == 64

    Path("tokstat.toml").write_text("trainer-arg = { sequence_len = 4096, num_epochs = 7 }\n")
    assert [analyzed(*config)["trainer"][key] for key in ("max_length", "epochs")] == [64, 7]
    assert analyzed(*config, "--trainer-arg", "sequence_len=99")["trainer"]["max_length"] == 99


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
@pytest.mark.parametrize("settings", ["", "model = 'gpt-4o'"])
def test_a_trainers_config_can_be_a_pipe(settings):
    Path("tokstat.toml").write_text(settings)
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(Path(axolotl("drop")[1]).read_bytes())
        report = analyzed("--trainer-config", f"/dev/fd/{reading}")
    assert (report["model_name"], report["trainer"]["max_length"]) == (SMOL, 64)


def test_the_config_file_names_the_model_that_a_trainers_config_lacks(qwen3):
    Path("trl.yaml").write_text("packing: false\ndataset_text_field: text\n")
    Path("tokstat.toml").write_text(f"model = '{qwen3}'\n")
    assert analyzed("chinese.jsonl", "--trainer-config", "trl.yaml")["model_name"] == qwen3
    flags = "--trainer", "trl", "--trainer-arg", f"model_name_or_path={SMOL}"
    assert analyzed("chinese.jsonl", *flags)["model_name"] == SMOL
