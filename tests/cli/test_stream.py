import json
import os
import re
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from tokenizers import Tokenizer
from typer.testing import CliRunner

from tests.reasoning.chunks import chat, types, usage
from tests.support import ROOT, SAMPLES
from tokstat.cli import _build

COMMAND = [sys.executable, "-m", "tokstat", "stream"]
SAMPLE = SAMPLES / "stream.sse"
ENV = os.environ | {"PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "", "COLUMNS": "80"}


def sse(*chunks):
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


def run(*args, stdin="", charset="utf-8"):
    done = CliRunner(charset).invoke(_build(), ["stream", *map(str, args)], stdin, catch_exceptions=False)
    return done.exit_code, done.stdout, done.stderr


def events(out):
    return [json.loads(line) for line in out.splitlines()]


@contextmanager
def live(*args):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*COMMAND, "-", *args], **pipes, env=ENV, bufsize=0) as process:
        signal.signal(signal.SIGINT, previous)
        try:
            yield process
        finally:
            process.kill()


def exchange(process, chunk, expected):
    process.stdin.write(sse(chunk).encode())
    seen = b""
    while expected not in seen:
        assert select.select([process.stdout], [], [], 60)[0], f"only {seen} came out"
        more = process.stdout.read(4096)
        assert more
        seen += more


def test_the_sample_prints_what_the_manual_shows():
    code, out, err = run(SAMPLE, "--thinking-budget", 64)
    assert (code, err) == (0, "")
    assert re.search(r"Thinking +43 .*\n +Answer +19 ", out)
    assert f"{100 * 43 / 64:.1f}%" in out
    assert f"--thinking-budget 64\n{out}```" in (ROOT / "docs" / "reasoning.md").read_text(encoding="utf-8")


def test_json_lines_in_and_out():
    chunks = [chat(reasoning="a"), chat("stop", content="b"), usage(30, 20)]
    code, out, _ = run("-", "--json", "--thinking-budget", 16, stdin="\n".join(map(json.dumps, chunks)))
    assert code == 0
    phases = [f"{phase}_{part}" for phase in ("thinking", "response") for part in ("start", "delta", "end")]
    assert types(events(out)) == [*phases, "stats"]
    stats = events(out)[-1]["stats"]
    assert (stats["thinking_tokens"], stats["source"], stats["budget_utilization_pct"]) == (20, "usage", 125)


def test_counting_with_a_model_and_other_tags(qwen3):
    stdin = sse(chat(content="Unbelievably long.[/T"), chat("stop", content="]Straße"))
    _, out, _ = run("-", "--json", "--starts-inside", "--think-tags", "[T],[/T]", "-m", qwen3, stdin=stdin)
    reference = Tokenizer.from_file(f"{qwen3}/tokenizer.json")
    stats = events(out)[-1]["stats"]
    assert stats["thinking_tokens"] == len(reference.encode("Unbelievably long."))
    assert stats["response_tokens"] == len(reference.encode("Straße"))
    assert (stats["source"], stats["estimated"]) == ("tokenizer", False)


@pytest.mark.parametrize(("args", "count"), [((), 1), (("--tokenizer", "simple"), 10)])
def test_estimates_are_marked(args, count):
    _, out, _ = run("-", *args, stdin=sse(chat("stop", reasoning="x" * 40)))
    assert re.search(rf"Thinking +~{count} ", out)
    assert "~ Estimated" in out


def test_hidden_thinking_has_no_count(shared):
    code, out, _ = run(shared / "streams" / "anthropic_redacted.sse", "--thinking-budget", 100)
    assert code == 0
    assert re.search(r"Thinking +unknown.*All output +189 .*Budget used +- ", out, re.DOTALL)


def test_notes_say_what_to_do():
    call = [{"function": {"name": "search"}}]
    _, out, _ = run("-", stdin=sse(chat(index=1), chat("length", content="a</think>b", tool_calls=call)))
    for words in ("--starts-inside", "--choice", "token limit", "Tool calls\nsearch"):
        assert words in out


def test_text_stays_text_on_a_narrow_encoding():
    text = "[/INST] [bold]:smile:\t" + "long " * 30 + "\x1b[2J 😀"
    code, out, _ = run("-", stdin=sse(chat("stop", content=text)), charset="cp1252")
    assert code == 0
    assert text[:-2].replace("\x1b", "\\x1b") in out


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("", ":1: the stream was cut before its finish reason"),
        ('data: {"choi', ":3: the stream was cut in the middle"),
        (sse({"error": {"message": "Busy\x1b"}}), ":3: the server sent an error: Busy\\x1b"),
        (sse(chat("stop"), chat(content="x") | {"id": "b"}), ":5: a second response"),
    ],
)
def test_a_failure_comes_after_what_was_read(rest, message):
    stdin = sse(chat(content="<think>So far <")) + rest
    code, out, err = run("-", stdin=stdin)
    assert code == 2
    assert "So far <" in out
    assert "incomplete" in out
    assert message in err
    code, out, _ = run("-", "--json", stdin=stdin)
    assert (code, types(events(out)).count("error")) == (2, 1)
    assert events(out)[-1]["stats"]["complete"] is False


@pytest.mark.parametrize(
    ("args", "stdin", "message"),
    [
        (["absent.sse"], "", "cannot read absent.sse"),
        (["-"], "", "holds no chunks"),
        (["-"], '{"messages": []}', "is not a chunk"),
        (["-"], '{"type": "message"}', "holds no thinking or answer"),
        (["-"], '{\n  "error": {"message": "Bad key"}\n}', "Bad key"),
        ([SAMPLE, "--choice", 2], "", "has no choice 2"),
        ([SAMPLE, "--think-tags", "<t>"], "", "--think-tags takes two"),
    ],
)
def test_bad_input(args, stdin, message):
    code, out, err = run(*args, stdin=stdin)
    assert (code, out) == (2, "")
    assert message in err


def test_output_keeps_up_with_a_pipe_and_ctrl_c_gives_the_counts():
    with live() as process:
        exchange(process, chat(reasoning="first"), b"first")
        exchange(process, chat(content="second"), b"second")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert re.search(rb"Tokens so far.*First answer +\d+\.\d\d s", process.stdout.read(), re.DOTALL)
        assert process.stderr.read() == b""


@pytest.mark.parametrize("args", [(), ("--json",)])
def test_a_closed_pipe_ends_quietly(args):
    with live(*args) as process:
        exchange(process, chat(content="first"), b"first")
        process.stdout.close()
        process.stdin.write(sse(chat(content="second")).encode())
        assert process.wait(60) == 141
        assert process.stderr.read() == b""
