"""`--max-prompt-length` and `--max-completion-length`."""

import pytest

import tokstat
from tests.gates.data import lines, text
from tests.support import SMOL, chat, read_jsonl, reference_length

LONG = "Tell me all about it. " * 9
RECORDS = [
    chat("Why?", "Because."),
    chat("Why?", LONG, LONG, "No."),
    chat("Why?", LONG),
    {"prompt": "Why?", "chosen": "No.", "rejected": LONG},
    {"prompt": [{"role": "user", "content": LONG}]},
]


@pytest.fixture(scope="module")
def lengths():
    """transformers' lengths of the longest prompt, and of the long completion."""
    prompt = reference_length(SMOL, chat("Why?", LONG, LONG), add_generation_prompt=True)
    short = reference_length(SMOL, chat("Why?"), add_generation_prompt=True)
    return prompt, reference_length(SMOL, chat("Why?", LONG)) - short, short


def test_check(lengths):
    prompt, completion, short = lengths
    assert tokstat.check(RECORDS, model=SMOL, max_prompt_length=prompt, max_completion_length=completion)[
        "passed"
    ]
    verdict = tokstat.check(
        RECORDS, model=SMOL, max_prompt_length=short, max_completion_length=completion - 1
    )
    prompts, completions = verdict["rules"][:2]
    assert (prompts["rule"], prompts["measured"], lines(prompts)) == ("max-prompt-length", prompt, [2, 5])
    assert (completions["measured"], lines(completions)) == (completion, [3, 4])


def test_filter(lengths, tmp_path):
    _, completion, short = lengths
    rules = {"max_prompt_length": short, "max_completion_length": completion - 1}
    tokstat.filter(RECORDS, model=SMOL, **rules, output=tmp_path / "kept.jsonl")
    assert read_jsonl(tmp_path / "kept.jsonl") == [RECORDS[0]]


@pytest.mark.parametrize("rule", ["max_prompt_length", "max_completion_length"])
def test_a_document_cannot_pass_unjudged(rule, tmp_path):
    records, options = [RECORDS[0], text(500)], {"model": SMOL, rule: 100}
    with pytest.raises(tokstat.TokstatError, match=r"cannot judge .*:2"):
        tokstat.check(records, **options)
    with pytest.raises(tokstat.TokstatError, match=r"cannot judge .*:2"):
        tokstat.filter(records, **options, output=tmp_path / "kept.jsonl")
    assert not [*tmp_path.iterdir()]


def test_a_bound_on_the_total_says_which_side_of_a_pair_it_counts():
    pair = {"prompt": "Why?", "chosen": "No.", "rejected": LONG}
    for records, is_said in (([pair], True), (RECORDS[:1], False)):
        verdict = tokstat.check(records, model=SMOL, max_total_tokens=5, min_total_tokens=1, min_samples=1)
        said = {one["rule"] for one in verdict["rules"] if "longer side of each pair" in one["message"]}
        assert said == ({"max-total-tokens", "min-total-tokens"} if is_said else set())
