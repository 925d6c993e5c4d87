import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import tiktoken

from tests.cli.terminal import on_terminal, plain
from tests.run.data import conversations
from tests.sources.containers import CONTAINERS
from tests.support import COMMAND, SAMPLES, SMOL, auto_tokenizer, chat, invoke, read_jsonl, write_jsonl

HOSTILE = chat('[/INST][bold]:smile: \x1b[31m\r\n\t海🙂 "a" \\n', "Fine.")
THINKING = chat("Why?", "<think>\none two three four five\n</think>\n\nBecause.")


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    write_jsonl(tmp_path / "data.jsonl", [HOSTILE, THINKING, {"a": 1}])


def rendered(model, record, **arguments):
    options = {"tools": record.get("tools"), "tokenize": False, **arguments}
    return auto_tokenizer(model).apply_chat_template(record["messages"], **options)


def ids(model, record):
    return rendered(model, record, tokenize=True, return_dict=False)


def view(*args):
    result = invoke("expand", *args, "--json")
    assert (result.exit_code, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_piped_output_is_the_text_of_apply_chat_template(qwen3):
    for path in ("data.jsonl", SAMPLES / "agent.jsonl"):
        for line, record in enumerate(read_jsonl(path)[:2], 1):
            result = invoke("expand", f"{path}:{line}", "-m", qwen3)
            assert result.stdout_bytes == rendered(qwen3, record).encode()
            shown = view(f"{path}:{line}", "-m", qwen3)
            assert shown["input_ids"] == [token["id"] for token in shown["tokens"]] == ids(qwen3, record)
            assert shown["text"] == "".join(token["text"] for token in shown["tokens"])
            assert shown["total"] == sum(shown["breakdown"].values()) == len(shown["input_ids"])


def test_piped_output_is_utf_8_under_any_encoding():
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*COMMAND, "expand", "data.jsonl", "-m", SMOL], capture_output=True, env=env)
    assert (done.stdout, done.stderr) == (rendered(SMOL, HOSTILE).encode(), b"")


def test_template_options(qwen3, assets):
    flags = "--text", "Hi", "-m", qwen3
    assert invoke("expand", *flags).stdout == "Hi"
    shown = invoke("expand", *flags, "--add-generation-prompt", "--template-arg", "enable_thinking=false")
    assert shown.stdout == rendered(qwen3, chat("Hi"), add_generation_prompt=True, enable_thinking=False)
    dated = "--chat-template", assets / "templates" / "llama3_2.jinja", "--date", "2024-03-14"
    assert "14 Mar 2024" in invoke("expand", *flags, *dated).stdout


def test_tokens_are_listed_without_ambiguity(qwen3):
    _, *lines = invoke("expand", "data.jsonl", "-m", qwen3, "--tokens").stdout.splitlines()
    assert [[int(cell) for cell in line.split()[:2]] for line in lines] == [
        list(pair) for pair in enumerate(ids(qwen3, HOSTILE))
    ]
    texts = [json.loads(line[line.index('"') :].replace("\\x1b", "\\u001b")) for line in lines]
    assert "".join(texts) == rendered(qwen3, HOSTILE)
    assert lines[-4].split()[2:] == ["yes", "assistant", '"Fine"']


@pytest.mark.parametrize("side", ["right", "left"])
def test_max_length(qwen3, side):
    flags, whole = ("data.jsonl:2", "-m", qwen3, "--max-length", 7, "--truncate", side), ids(qwen3, THINKING)
    kept = [token["id"] for token in view(*flags)["tokens"] if not token["cut"]]
    assert kept == (whole[:7] if side == "right" else whole[-7:])
    result = invoke("expand", *flags)
    assert result.stdout == rendered(qwen3, THINKING)
    assert f"A max length of 7 cuts {len(whole) - 7} tokens" in result.stderr and "[[" not in result.stderr
    listed = invoke("expand", *flags, "--tokens").stdout.splitlines()[1:]
    assert listed.index("[cut at 7 tokens]") == (7 if side == "right" else len(whole) - 7)


def test_thinking_budget_agrees_with_analyze(qwen3):
    flags = "-m", qwen3, "--thinking-budget", 2
    over = [token["text"] for token in view("data.jsonl:2", *flags)["tokens"] if token["over_budget"]]
    assert over == [" three", " four", " five"]
    report = json.loads(invoke("analyze", "data.jsonl", *flags, "--json").stdout)
    assert report["reasoning"]["budgets"][0]["tokens_saved"] == 3


def test_a_terminal_shows_labels_trainable_tokens_and_cuts(qwen3):
    shown = on_terminal("expand", "data.jsonl:2", "-m", qwen3, "--max-length", 5, "--thinking-budget", 2)
    assert "36mWhy" in shown  # Cyan, for the user.
    underlined = re.findall(r"\x1b\[((?:\d+;)*)4(?:;\d+)*m([^\x1b]*)", shown)
    assert "".join(text for _, text in underlined).endswith("Because.<|im_end|>")
    assert "Why" not in "".join(text for _, text in underlined)
    text, _, facts = plain(shown).rpartition("<|im_end|>\n")
    assert "two[thinking budget of 2 ends] three" in text and "[cut at 5 tokens]" in text
    assert facts.startswith(f"\n{len(ids(qwen3, THINKING))} tokens, ") and "(underlined)" in facts


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}, {"PYTHONIOENCODING": "cp1252"}])
def test_users_text_stays_text_on_a_terminal(env):
    shown = on_terminal("expand", "data.jsonl", "-m", SMOL, **env)
    assert "[/INST][bold]:smile: \\x1b[31m\\r\n" in plain(shown)
    assert bool(re.search(r"\x1b\[(\d+;)*[39]\d", shown)) == ("NO_COLOR" not in env)


def test_a_terminal_without_styles_gets_brackets():
    shown = on_terminal("expand", "data.jsonl", "-m", SMOL, TERM="dumb")
    assert "\x1b" not in shown and "assistant\n[[Fine.<|im_end|>" in plain(shown) and "(in [[ ]])" in shown


def test_only_a_terminal_folds_runs():
    flags = "expand", "--text", "a" + "<|endoftext|>" * 20, "-m", SMOL
    assert plain(on_terminal(*flags)).startswith("a<|endoftext|>×20\n")
    assert plain(on_terminal(*flags, "--full")).count("<|endoftext|>") == 20
    assert invoke(*flags, "--tokens").stdout.count("<|endoftext|>") == 20


def test_openai_messages_get_lines_of_their_own(encodings):
    write_jsonl(Path("plain.jsonl"), [chat("Hi\n\nthere", "Hello")])
    shown = plain(on_terminal("expand", "plain.jsonl", "-m", "gpt-4o"))
    assert (
        shown.startswith("[+3]user\nHi\n\nthere\n[+3]assistant\nHello[+3]\n") and "[+N] stands for" in shown
    )
    encode = tiktoken.get_encoding("o200k_base").encode
    expected = [*[None] * 3, *encode("user"), *encode("Hi\n\nthere"), *[None] * 3, *encode("assistant")]
    assert view("plain.jsonl", "-m", "gpt-4o")["input_ids"] == [*expected, *encode("Hello"), *[None] * 3]


@pytest.mark.parametrize("name", ["jsonl", "gz", "pretty array", "csv", "parquet"])
def test_the_places_that_analyze_prints_lead_to_their_records(small_shards, rows, name):
    records = conversations(40)
    Path("data").write_bytes(CONTAINERS[name](records))
    for row in rows("data", workers=1)[::13]:
        by_line = view(f"data:{row['line']}", "-m", SMOL)
        assert by_line == view("data", "--index", row["index"], "-m", SMOL)
        assert by_line["text"] == rendered(SMOL, records[row["index"]])


def test_any_line_of_a_record_and_a_name_that_ends_like_a_place():
    Path("pretty").write_bytes(CONTAINERS["pretty array"]([THINKING, HOSTILE]))
    assert (view("pretty:5")["line"], view("pretty:5")["index"]) == (2, 0)
    write_jsonl(Path("data.jsonl:2"), [chat("Other", "file")])
    assert "Other" in view("data.jsonl:2")["text"]


def test_the_sides_of_a_pair():
    write_jsonl(Path("pair.jsonl"), [{"prompt": "Well?", "chosen": "Yes", "rejected": "No, not at all"}])
    longer, chosen = (
        invoke("expand", "pair.jsonl", "-m", SMOL, *flags) for flags in ([], ["--side", "chosen"])
    )
    assert longer.stdout == rendered(SMOL, chat("Well?", "No, not at all")) and "rejected" in longer.stderr
    assert chosen.stdout == rendered(SMOL, chat("Well?", "Yes"))


def test_findings_go_to_stderr():
    result = invoke("expand", SAMPLES / "agent.jsonl", "-m", SMOL)
    assert "[dropped_content]" in result.stderr and "dropped_content" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "name a record"),
        ("data.jsonl --text a", "not both"),
        ("--text a --index 1", "cannot go with --text"),
        ("data.jsonl:3", "data.jsonl:3: "),
        ("data.jsonl:0", "The next one is on line 1"),
        ("data.jsonl:9", "has 3 records, and the last starts on line 3 (--index 2)"),
        ("data.jsonl --index 3", "has 3 records"),
        ("data.jsonl --index -1", "counts from 0"),
        ("data.jsonl:1 --index 0", "Give one of them"),
        ("data.jsonl --side chosen", "not one"),
        ("data.jsonl --image a.png", "go with --text"),
        ("data.jsonl --max-length 1 --max-length 2", "once each"),
        ("empty.jsonl", "empty"),
        (".", "names 2 files"),
    ],
)
def test_refusals(arguments, message):
    Path("empty.jsonl").touch()
    result = invoke("expand", *arguments.split())
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


def test_media_needs_no_text():
    flags = ["--image", SAMPLES / "media" / "chart.png", "--processor", "opencua"]
    assert view(*flags) == view(*flags, "--text", "<image>")


@pytest.mark.parametrize("setting", ['format = "openai"', 'field = { messages = "turns" }'])
def test_the_shape_in_a_config_file_does_not_apply_to_text(setting):
    Path("tokstat.toml").write_text(setting)
    assert invoke("expand", "--text", "Hi").stdout == "Hi"


def test_a_line_with_too_many_digits_is_part_of_the_name():
    result = invoke("expand", "data.jsonl:" + "9" * 5000)
    assert result.exit_code == 2 and result.stderr.startswith("Error: ")


def test_a_finding_is_sought_in_one_line():
    def found(line):
        views = json.loads(
            invoke("expand", f"data.jsonl:{line}", "--finding", "invalid_record", "--json").stdout
        )
        return [view["line"] for view in views]

    assert (found(2), found(3)) == ([], [3])
