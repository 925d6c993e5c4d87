import gzip
import json

import numpy as np
import pytest

import tokstat
from tests.gates.data import SIMPLE, judged, lines, refusal, sized, text, thought
from tests.support import SAMPLES, SMOL, chat, cli, invoke, read_jsonl, reference_length, write_jsonl
from tokstat.findings import KINDS

LENGTHS = (10, 20, 30, 40, 50, 60, 70, 80, 90, 100)


@pytest.fixture
def data(tmp_path):
    return sized(tmp_path / "data.jsonl", *LENGTHS)


@pytest.fixture
def baseline(tmp_path, data):
    assert invoke("analyze", data, "-o", tmp_path / "base.json").exit_code == 0
    return tmp_path / "base.json"


@pytest.mark.parametrize(
    ("rule", "passing", "failing", "measured", "offenders"),
    [
        ("max-length", "100", "99", 100, [10]),
        ("min-length", "10", "21", 10, [1, 2]),
        ("max-percentile", "90=91", "90=90", np.percentile(LENGTHS, 90), [10]),
        ("max-percentile", "p99.9=100", "p99.9=99", np.percentile(LENGTHS, 99.9), [10]),
        ("max-percentile", "p0.5=11", "p0.5=10", np.percentile(LENGTHS, 0.5), [2, 3, 4, 5, 6]),
        ("min-percentile", "10=19", "10=20", np.percentile(LENGTHS, 10), [1]),
        ("max-total-tokens", "550", "549", 550, []),
        ("min-total-tokens", "550", "551", 550, []),
        ("max-total-samples", "10", "9", 10, []),
        ("min-samples", "10", "11", 10, []),
    ],
)
def test_a_rule_passes_on_its_limit_and_fails_past_it(data, rule, passing, failing, measured, offenders):
    assert invoke("check", data, *SIMPLE, f"--{rule}", passing).exit_code == 0
    code, rules = judged(data, f"--{rule}", failing)
    [failed] = [one for one in rules.values() if not one["passed"]]
    assert (code, failed["rule"].split()[0], lines(failed)) == (1, rule, offenders)
    assert failed["limit"] == int(failing.rpartition("=")[2])
    assert failed["measured"] == pytest.approx(measured)


@pytest.mark.parametrize(("allowed", "code"), [("3", 0), ("2", 1), ("30%", 0), ("29.99%", 1), ("0%", 1)])
def test_max_over(data, allowed, code):
    assert invoke("check", data, *SIMPLE, "--max-length", 70, "--max-over", allowed).exit_code == code


def test_a_share_on_its_limit_is_not_lost_to_rounding(tmp_path):
    path = sized(tmp_path / "data.jsonl", *[2] * 29, *[1] * 71)  # As floats, 0.29 * 100 < 29.
    assert invoke("check", path, *SIMPLE, "--max-length", 1, "--max-over", "29%").exit_code == 0


def test_max_thinking_judges_each_turn(tmp_path):
    path = write_jsonl(tmp_path / "data.jsonl", [chat("a", "b"), thought(8, 8), thought(9, 1)])
    assert judged(path, "--max-thinking", 9)[0] == 0
    code, rules = judged(path, "--max-thinking", 8)
    assert (code, rules["max-thinking"]["measured"], lines(rules["max-thinking"])) == (1, 9, [3])


def test_max_thinking_on_data_without_any(data):
    assert judged(data, "--max-thinking", 0)[1]["max-thinking"]["measured"] == 0


def test_the_longest_reasoning_is_that_of_either_side_of_a_pair(tmp_path):
    question, short = thought(9)["messages"]
    pair = {
        "prompt": [question],
        "chosen": [{"role": "assistant", "content": "a" * 400}],
        "rejected": [short],
    }
    code, rules = judged(write_jsonl(tmp_path / "data.jsonl", [pair]), "--max-thinking", 8)
    assert (code, rules["max-thinking"]["measured"]) == (1, 9)


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("", 0),
        ("--fail-on duplicate", 1),
        ("--fail-on empty_content", 0),
        ("--fail-on empty-content,duplicate", 1),
        ("--fail-on warning", 1),
        ("--fail-on warning --ignore duplicate", 0),
        ("--fail-on duplicate --ignore warning", 1),
    ],
)
def test_findings(tmp_path, flags, code):
    path = write_jsonl(tmp_path / "data.jsonl", [text(1), text(1)])
    assert invoke("check", path, *flags.split()).exit_code == code


def test_records_that_cannot_be_counted_fail_unless_ignored(data):
    data.write_bytes(data.read_bytes() + b"{broken\n")
    code, rules = judged(data)
    assert (code, lines(rules["invalid_record"])) == (1, [11])
    result = invoke("check", data, "--ignore", "invalid_record", *SIMPLE, "--min-length", 1)
    assert result.exit_code == 0
    assert "No length was judged for 1 record" in result.stdout


@pytest.mark.parametrize("content", ["", "\n\n", "[]", '{"a": 1}\n', "{broken\n"])
@pytest.mark.parametrize("flags", ["", "--ignore error", "--shard 0/1", "--output-format junit"])
def test_nothing_never_passes(tmp_path, content, flags):
    (tmp_path / "data.jsonl").write_text(content)
    assert refusal("check", tmp_path / "data.jsonl", *flags.split()).startswith("Error: ")


def test_an_incomplete_input_is_not_judged_nor_a_baseline(tmp_path, data):
    whole = gzip.compress(sized(tmp_path / "large.jsonl", *range(1, 300)).read_bytes())
    (cut := tmp_path / "cut.jsonl.gz").write_bytes(whole[:-300])
    assert "unread" in refusal("check", data, cut, "--ignore", "error")
    assert invoke("analyze", data, cut, "-o", tmp_path / "base.json").exit_code == 2
    assert "is incomplete" in refusal("check", data, "--baseline", tmp_path / "base.json")


@pytest.mark.parametrize(("limit", "code", "said"), [(100, 0, "Passed"), (35, 1, "Failed 1 rule")])
def test_a_saved_page_begins_with_the_verdict(tmp_path, data, limit, code, said):
    saved = [tmp_path / name for name in ("a.html", "a.md", "a.json")]
    outputs = [word for path in saved for word in ("-o", path)]
    assert invoke("check", data, *SIMPLE, "--max-length", limit, *outputs).exit_code == code
    for page in (path.read_text("utf-8") for path in saved[:2]):
        assert (
            page.index(said)
            < page.index(f"over {limit} tokens, none allowed")
            < page.index("Tokens per sample")
        )
    analyzed = tokstat.analyze(data, tokenizer="simple", max_length=limit)
    assert tokstat.Report.load(saved[2]).to_dict() == analyzed.to_dict()


def test_the_page_of_an_incomplete_input_has_no_verdict(tmp_path, data):
    (cut := tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(data.read_bytes())[:-9])
    assert "unread" in refusal("check", data, cut, "-o", tmp_path / "a.md")
    page = (tmp_path / "a.md").read_text("utf-8")
    assert "No verdict: part of the input is unread" in page and "Passed" not in page


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_every_rule_can_be_ignored(data, form):
    codes = ["error", *(code for code, kind in KINDS.items() if kind.blocking)]
    result = invoke("check", data, "--ignore", ",".join(codes), "--output-format", form)
    assert result.exit_code == 0 and "Passed" in result.stdout


def test_a_reply_that_ends_in_ordinary_text_is_judged(tmp_path, qwen3, assets):
    """The model lists no stop tokens, and another's template ends replies with none of its tokens."""
    data = write_jsonl(tmp_path / "chat.jsonl", [chat("Why?", "Frost.")])
    model = ("-m", qwen3, "--chat-template", assets / "templates" / "llama3_2.jinja")
    shards = [tmp_path / "0.json", tmp_path / "1.json"]
    for at, shard in enumerate(shards):
        invoke("analyze", data, *model, "--shard", f"{at}/2", "-o", shard)
    for line in (("check", data, *model), ("expand", data, *model), ("merge", *shards)):
        shown = invoke(*line, "--json").stdout
        assert "ends in ordinary text" in shown and "Any control token that ends a reply" in shown


def test_the_text_gives_limit_measure_and_places(data):
    shown = invoke("check", data, *SIMPLE, "--max-length", 35).stdout
    assert "FAIL max-length 7 samples (70%) over 35 tokens, none allowed; longest 100" in " ".join(
        shown.split()
    )
    assert [n for n in range(1, 11) if f"{data}:{n}" in shown.split()] == [4, 5, 6, 7, 8]
    assert "and 2 more" in shown
    assert shown.endswith("Failed 1 rule, judging an estimate.\n")


def test_exact_lengths_are_those_of_transformers(qwen3):
    path = SAMPLES / "chat.jsonl"
    lengths = [reference_length(qwen3, record) for record in read_jsonl(path)]
    result = invoke("check", path, "-m", qwen3, "--max-length", max(lengths))
    assert result.exit_code == 0
    assert "estimate" not in result.stdout
    code, rules = judged(path, "-m", qwen3, "--max-length", max(lengths) - 1)
    assert (code, lines(rules["max-length"])) == (1, [lengths.index(max(lengths)) + 1])


def test_offenders_keep_their_files_and_lines_across_workers(tmp_path, small_shards):
    first = sized(tmp_path / "a.jsonl", *[20] * 60, 21, *[20] * 60)
    second = sized(tmp_path / "b.jsonl", *[19] * 99, 22)
    _, rules = judged(first, second, "--max-length", 20, "--min-length", 1, "--workers", 2)
    places = [(one["file"], one["line"]) for one in rules["max-length"]["offenders"]]
    assert places == [(str(first), 61), (str(second), 100)]
    assert (rules["max-length"]["measured"], rules["min-length"]["measured"]) == (22, 19)


def test_a_part_is_said_to_be_a_part(data):
    assert "Passed, on the first 2 records" in invoke("check", data, "--max-samples", 2).stdout
    assert "Passed, on shard 0/2 only" in invoke("check", data, "--shard", "0/2").stdout


@pytest.mark.parametrize(
    ("lengths", "flags", "failed"),
    [
        (LENGTHS, "--max-drift 0%", set()),
        ([n * 11 // 10 for n in LENGTHS], "", set()),
        ([n * 11 // 10 for n in LENGTHS], "--max-drift 9.9%", {"tokens", "mean", "median", "p95"}),
        ([n // 2 for n in LENGTHS], "--drift-on samples,p99", {"p99"}),
        (LENGTHS[1:-1], "", {"samples", "tokens"}),
    ],
)
def test_drift(tmp_path, baseline, lengths, flags, failed):
    code, rules = judged(sized(tmp_path / "new.jsonl", *lengths), "--baseline", baseline, *flags.split())
    assert {name.removeprefix("drift ") for name, rule in rules.items() if not rule["passed"]} == failed
    assert code == bool(failed)


def test_drift_is_a_signed_percentage(tmp_path, baseline):
    _, rules = judged(sized(tmp_path / "new.jsonl", *LENGTHS[:5]), "--baseline", baseline)
    assert rules["drift tokens"]["measured"] == pytest.approx(100 * (150 - 550) / 550)


def test_a_baseline_that_cannot_serve(tmp_path, data, baseline, qwen3):
    assert "tokenizer: simple in the baseline" in refusal("check", data, "--baseline", baseline, "-m", qwen3)
    assert "also an input" in refusal("check", data, "--baseline", baseline, "-o", baseline)
    assert "not a JSON report" in refusal("check", data, "--baseline", data)
    assert "Did you mean 'median'" in refusal("check", data, "--baseline", baseline, "--drift-on", "medain")
    assert "a percentage" in refusal("check", data, "--baseline", baseline, "--max-drift", "some")
    invoke("analyze", data, "--shard", "0/2", "-o", baseline)
    assert "one shard" in refusal("check", data, "--baseline", baseline)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-length 5 --max-length 6", "one --max-length"),
        ("--max-length 5 --min-length 6", "nothing could pass"),
        ("--min-samples 5 --max-total-samples 4", "nothing could pass"),
        ("--max-thinking -1", "from 0 up"),
        ("--max-over 1", "or a trainer's limit"),
        ("--max-length 5 --max-over 0.5", "a count such as 10"),
        ("--max-length 5 --max-over 101%", "a count such as 10"),
        ("--max-percentile 101=5", "P from 0 to 100"),
        ("--max-percentile 0.99=5", "write 99=5"),
        ("--min-percentile 50", "takes P=N"),
        ("--fail-on duplicat", "Did you mean 'duplicate'"),
        ("--fail-on duplicate --ignore duplicate", "both name"),
        ("--ignore damaged_file", "cannot be ignored"),
        ("--max-drift 5%", "need a --baseline"),
        ("--min-samples 1 --shard 0/2", "whole dataset"),
        ("--fail-on duplicate --shard 0/2", "whole dataset"),
        ("--json --output-format junit", "disagree"),
    ],
)
def test_rules_that_make_no_sense(data, flags, message):
    assert message in refusal("check", data, *flags.split())


def test_a_failing_check_of_stdin_still_saves_its_report(tmp_path, data):
    result = cli(
        "check", "-", *SIMPLE, "--max-length", 99, "-o", tmp_path / "report.json", input=data.read_text()
    )
    assert (result.returncode, result.stderr) == (1, "")
    assert json.loads((tmp_path / "report.json").read_text())["total_tokens"]["sum"] == 550


@pytest.mark.parametrize("code", ["over_context", "dropped_content"])
def test_a_forbidden_finding_needs_a_model_under_which_it_can_occur(code):
    flags = ["check", SAMPLES / "chat.jsonl", "--fail-on", code]
    assert f"--fail-on {code}" in refusal(*flags)
    assert invoke(*flags, "-m", SMOL).exit_code == 0
