"""The processor on numpy scores, driven by a scripted model."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tests.support import SMOL
from tokstat.errors import TokstatError
from tokstat.reasoning import ThinkingBudgetProcessor

OPEN = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n"


@pytest.fixture(scope="module")
def smol():
    return AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture(scope="module", params=["several tokens", "one token"])
def tok(request, smol, qwen3):
    return smol if request.param == "several tokens" else AutoTokenizer.from_pretrained(qwen3)


def ids(tok, text):
    return tok.encode(text, add_special_tokens=False)


def blank(tok, rows=1):
    return np.zeros((rows, len(tok)), np.float32)


def run(processor, tok, prompts, scripts, steps=None, side="left"):
    """Greedy decoding of a model that wants each row's script, and ` a` once it is overruled or through."""
    rows = np.array(tok(prompts, padding=True, padding_side=side, add_special_tokens=False)["input_ids"])
    start, (filler,) = rows.shape[1], ids(tok, " a")
    wanted = [ids(tok, script) if isinstance(script, str) else list(script) for script in scripts]
    for _ in range(steps or max(map(len, wanted)) + 1):
        scores = blank(tok, len(rows))
        wishes = [script.pop(0) if script else filler for script in wanted]
        scores[range(len(rows)), wishes] = 10
        chosen = processor(rows, scores).argmax(axis=1)
        for row, wish in enumerate(wishes):
            if chosen[row] != wish:
                wanted[row].clear()
            if tok.eos_token_id in rows[row, start:]:
                chosen[row] = tok.pad_token_id
        rows = np.column_stack([rows, chosen])
    return [tok.decode(row[start:]) for row in rows]


def used(processor, row=0):
    stats = processor.get_thinking_stats(row)
    return stats["thinking_tokens_used"], stats["was_budget_enforced"]


def test_the_package_imports_no_heavy_library():
    code = "import sys, tokstat.reasoning; print({'torch', 'transformers', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("budget", "block"), [(0, ""), (1, "\n"), (2, " a\n"), (5, " a a a a\n")])
@pytest.mark.parametrize("opened_by", ["prompt", "model"])
def test_a_block_ends_with_its_budget(tok, budget, block, opened_by):
    prompt, script = (OPEN, "") if opened_by == "prompt" else ("Hi", "<think>")
    processor = ThinkingBudgetProcessor(tok, budget)
    [text] = run(processor, tok, [prompt], [script], steps=16)
    assert text.startswith(f"{script}{block}</think> a a a")
    assert processor.get_thinking_stats() == {
        "thinking_tokens_used": budget,
        "thinking_budget": budget,
        "budget_utilization_pct": 100.0 if budget else None,
        "was_budget_enforced": True,
        "mode": "budgeted",
    }


def test_an_unlimited_budget_only_counts(tok):
    processor = ThinkingBudgetProcessor(tok, -1)
    assert run(processor, tok, [OPEN], [" a b c</think> d"]) == [" a b c</think> d a"]
    assert processor.get_thinking_stats() == {
        "thinking_tokens_used": 3,
        "thinking_budget": -1,
        "budget_utilization_pct": None,
        "was_budget_enforced": False,
        "mode": "unlimited",
    }


@pytest.mark.parametrize("ending", ["</think>", " </think>", "</think>.", "</think>\n\n", " </think>,"])
@pytest.mark.parametrize("budget", [6, 7, 8, 9])
def test_nothing_is_forced_after_a_natural_end(tok, ending, budget):
    """At the smaller budgets, a tag of several tokens straddles the limit."""
    script = f" a b c{ending} d e f g h i j k l m"
    processor = ThinkingBudgetProcessor(tok, budget)
    assert run(processor, tok, [OPEN], [script]) == [script + " a"]
    space = len(ids(tok, ending)) - len(ids(tok, ending.lstrip()))
    assert used(processor) == (3 + space, False)
    assert processor.get_thinking_stats()["budget_utilization_pct"] == round(100 * (3 + space) / budget, 1)


def test_a_tag_begun_in_time_may_end_past_the_limit(smol):
    processor = ThinkingBudgetProcessor(smol, 4)
    assert run(processor, smol, [OPEN], [" a b</think>. c"]) == [" a b</think>. c a"]
    assert used(processor) == (2, False)


def test_what_only_looks_like_the_start_of_the_tag_is_cut(smol):
    [text] = run(ThinkingBudgetProcessor(smol, 4), smol, [OPEN], [" a b</div>"], steps=8)
    assert text == " a b</\n</think> a"


@pytest.mark.parametrize("script", ["x <think>", "<think>.", "<think></think><think>"])
def test_an_opening_tag_is_found_however_it_splits(smol, script):
    [text] = run(ThinkingBudgetProcessor(smol, 3), smol, ["Hi"], [script], steps=18)
    assert text.startswith(script + " a a\n</think> a")


@pytest.mark.parametrize(
    "earlier",
    [
        "<|im_start|>assistant\n<think>\nx\n</think>\n\ny<|im_end|>\n<|im_start|>assistant\n",
        "<|im_start|>user\nReason in <think> tags.<|im_end|>\n<|im_start|>assistant\n",
        "<|im_start|>assistant\n<think>\n\n</think>\n\n",
    ],
)
def test_earlier_blocks_do_not_count(tok, earlier):
    processor = ThinkingBudgetProcessor(tok, 2)
    plain, thinking = run(processor, tok, [earlier, earlier + OPEN], ["", ""], steps=6)
    assert plain == " a" * 6
    assert thinking.startswith(" a\n</think> a")
    assert [used(processor, 0), used(processor, 1)] == [(0, False), (2, True)]


@pytest.mark.parametrize("side", ["left", "right"])
def test_each_row_of_a_padded_batch_has_its_own_budget(tok, side):
    processor = ThinkingBudgetProcessor(tok, 4)
    prompts = ["<think>\n", OPEN + "thought in the prompt is free", "Hi", OPEN]
    scripts = ["", " x</think>", "Well <think>", " x<|im_end|>"]
    first, second, third, ended = run(processor, tok, prompts, scripts, steps=14, side=side)
    assert first.startswith(" a a a\n</think> a")
    assert second.startswith(" x</think> a a a a a")
    assert third.startswith("Well <think> a a a\n</think> a")
    assert ended == " x<|im_end|>" + tok.pad_token * 12
    assert [used(processor, row) for row in range(4)] == [(4, True), (1, False), (4, True), (1, False)]


def test_a_finished_row_is_left_alone_whatever_pads_it(smol):
    processor = ThinkingBudgetProcessor(smol, 3)
    tail = ids(smol, " a<|im_end|>" + "<|endoftext|>" * 4)
    for size in range(len(tail) + 1):
        assert not processor(np.array([ids(smol, OPEN) + tail[:size]]), blank(smol)).any()
    assert used(processor) == (1, False)


def test_state_follows_beams_that_change_places(tok):
    thinking, closed = ids(tok, " a b c d e"), ids(tok, " a</think> b c d")[:5]
    processor = ThinkingBudgetProcessor(tok, 6)
    for step in range(6):
        beams = [ids(tok, OPEN) + beam[:step] for beam in (thinking, closed, thinking)]
        scores = processor(np.array(beams[step % 3 :] + beams[: step % 3]), blank(tok, 3))
    assert np.isinf(scores).any(axis=1).tolist() == [True, True, False]
    assert [used(processor, row) for row in range(3)] == [(6, True), (6, True), (1, False)]


def test_reuse_starts_afresh(tok):
    processor = ThinkingBudgetProcessor(tok, 3)
    first = run(processor, tok, [OPEN], [""], steps=8)
    assert run(processor, tok, [OPEN], [""], steps=8) == first
    assert run(processor, tok, ["Hi", "Ho"], ["", ""], steps=8) == [" a" * 8] * 2
    assert used(processor) == (0, False)


def test_a_new_prompt_one_token_longer_is_not_a_continuation(tok):
    processor = ThinkingBudgetProcessor(tok, 3)
    run(processor, tok, [OPEN], [""], steps=8)
    prompt = " b" * 8 + OPEN
    assert len(ids(tok, prompt)) == len(ids(tok, OPEN)) + 8
    assert run(processor, tok, [prompt], [""], steps=8)[0].startswith(" a a\n</think>")


def test_the_last_output_continues_its_block_unless_reset(tok):
    processor = ThinkingBudgetProcessor(tok, 4)
    for reset, expected in ((False, " a\n</think>"), (True, " a a a\n</think>")):
        [text] = run(processor, tok, [OPEN + "x"], [""], steps=2)
        if reset:
            processor.reset()
        assert run(processor, tok, [OPEN + "x" + text], [""], steps=8)[0].startswith(expected)


def test_stepping_back_warns(smol):
    processor = ThinkingBudgetProcessor(smol, 50)
    run(processor, smol, [OPEN + "x"], [""], steps=8)
    with pytest.warns(UserWarning, match="assisted generation"):
        run(processor, smol, [OPEN + "x a a a b"], [""], steps=1)


def test_forcing_overrules_a_ban_and_leaves_the_input_alone(tok):
    scores = blank(tok)
    scores[0, ids(tok, "\n")] = -np.inf
    before = scores.copy()
    result = ThinkingBudgetProcessor(tok, 1)(np.array([ids(tok, OPEN)]), scores)
    assert np.flatnonzero(np.isfinite(result)).tolist() == ids(tok, "\n")
    assert np.array_equal(scores, before)


def test_one_sequence_may_come_without_a_batch_axis(smol):
    result = ThinkingBudgetProcessor(smol, 1)(ids(smol, OPEN), blank(smol)[0])
    assert result.shape == (len(smol),)
    assert [result.argmax()] == ids(smol, "\n")


@pytest.mark.parametrize(
    ("options", "nudged", "biases"),
    [
        ({}, [95, 96, 97, 98], (3.0, 2.0)),
        ({"nudge_from": 0.97, "newline_bias": 1.0, "close_bias": 5.0}, [97, 98], (1.0, 5.0)),
        ({"nudge_from": None}, [], None),
    ],
)
def test_the_nudge(smol, options, nudged, biases):
    processor = ThinkingBudgetProcessor(smol, 100, **options)
    seen = {}
    for count in range(99):
        [scores] = processor(np.array([ids(smol, OPEN) + ids(smol, " a") * count]), blank(smol))
        if scores.any():
            assert np.count_nonzero(scores) == 2
            seen[count] = (scores[ids(smol, "\n")[0]], scores[ids(smol, "</think>")[0]])
    assert seen == dict.fromkeys(nudged, biases)


@pytest.mark.parametrize("tags", [("[THINK]", "[/THINK]"), ("◁think▷", "◁/think▷"), ("<|im_start|>t", "🏁")])
def test_other_tags(tok, tags):
    processor = ThinkingBudgetProcessor(tok, 3, think_tags=tags)
    forced, natural = run(processor, tok, ["Hi", "Hi"], [tags[0], f"{tags[0]} x"], steps=24)
    assert forced.startswith(f"{tags[0]} a a\n{tags[1]} a")
    assert natural.startswith(f"{tags[0]} x a\n{tags[1]} a")
    assert used(processor) == (3, True)


def test_a_tokenizer_that_puts_a_space_before_its_text():
    vocab = {piece: index for index, piece in enumerate(["</s>", "▁", "▁a", *"\n</>thinka"])}
    core = Tokenizer(models.BPE(vocab, [("▁", "a")]))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tok = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>", pad_token="</s>")
    assert run(ThinkingBudgetProcessor(tok, 3), tok, ["<think>"], [[]], steps=12) == ["a a\n</think> a"]
    with pytest.raises(TokstatError, match="cannot write"):
        ThinkingBudgetProcessor(tok, 3, think_tags=("[", "]"))


@given(
    st.lists(st.sampled_from([" a", "\n", "<", "</", " </", "think", ">", ">.", "/", "></"]), max_size=12),
    st.integers(1, 8),
)
def test_no_script_outlasts_the_budget(smol, pieces, budget):
    script = [token for piece in pieces for token in ids(smol, piece)]
    processor = ThinkingBudgetProcessor(smol, budget)
    [text] = run(processor, smol, [OPEN], [script], steps=budget + 7)
    block, closed, _ = text.partition("</think>")
    assert closed
    processor.reset()
    assert run(processor, smol, [OPEN], [script], steps=budget)[0].startswith(block)


def test_work_per_step_does_not_grow_with_the_sequence(smol, monkeypatch):
    decode, sizes = smol.decode, []
    processor = ThinkingBudgetProcessor(smol, 10_000)
    monkeypatch.setattr(smol, "decode", lambda ids, **kw: sizes.append(len(ids)) or decode(ids, **kw))
    work = []
    for count in range(300):
        processor(np.array([ids(smol, OPEN) + ids(smol, " a") * count]), blank(smol))
        work.append(sum(sizes))
        sizes.clear()
    assert work[299] == work[10] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_thinking_tokens": None}, "whole number"),
        ({"nudge_from": 95}, "from 0 to 1"),
        ({"think_tags": "<>"}, "two different tags"),
        ({"tokenizer": "gpt2"}, "AutoTokenizer"),
    ],
)
def test_bad_arguments(smol, options, message):
    with pytest.raises(TokstatError, match=message):
        ThinkingBudgetProcessor(**{"tokenizer": smol, "max_thinking_tokens": 4} | options)
