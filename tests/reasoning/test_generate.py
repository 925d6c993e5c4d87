"""The processor inside a real `generate`."""

import pytest

from tests.support import SMOL
from tokstat.reasoning import ThinkingBudgetProcessor

pytestmark = pytest.mark.slow

torch = pytest.importorskip("torch")

MODES = {
    "greedy": {"do_sample": False},
    "sampled": {"do_sample": True, "temperature": 0.8},
    "beams": {"do_sample": False, "num_beams": 2},
}


@pytest.fixture(scope="module")
def tok():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL, padding_side="left")


@pytest.fixture(scope="module")
def generate(tok):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    questions = ["Why is the sky blue?", "Explain at length how rivers shape the valleys they run through."]
    prompts = [f"<|im_start|>user\n{q}<|im_end|>\n<|im_start|>assistant\n<think>\n" for q in questions]
    batch = tok(prompts, padding=True, return_tensors="pt")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # More threads stall when other tests share the cores.

    def run(processors, steps, **options):
        torch.manual_seed(0)
        output = model.generate(**batch, logits_processor=processors, max_new_tokens=steps, **options)
        return output, output[:, batch["input_ids"].shape[1] :].tolist()

    yield run
    torch.set_num_threads(threads)


def check(tok, generate, budget, options):
    processor = ThinkingBudgetProcessor(tok, budget)
    output, rows = generate([processor], budget + 4, **options)
    for index, row in enumerate(rows):
        assert tok.decode(row[budget : budget + 3]) == "</think>"
        assert budget == 0 or tok.decode(row[budget - 1]) == "\n"
        stats = processor.get_thinking_stats(index, output)
        assert (stats["thinking_tokens_used"], stats["was_budget_enforced"]) == (budget, True)
        assert processor.get_thinking_stats(index) == stats


@pytest.mark.parametrize("budget", [0, 1, 16])
@pytest.mark.parametrize("mode", MODES)
def test_budgets(tok, generate, mode, budget):
    check(tok, generate, budget, MODES[mode])


@pytest.mark.parametrize(
    "options",
    [{"do_sample": True, "num_beams": 2}, {"do_sample": False, "no_repeat_ngram_size": 1}],
    ids=["sampled beams", "tag banned by an earlier processor"],
)
def test_other_settings(tok, generate, options):
    check(tok, generate, 1, options)


@pytest.mark.parametrize("mode", MODES)
def test_unlimited_changes_nothing(tok, generate, mode):
    processor = ThinkingBudgetProcessor(tok, -1)
    output, rows = generate([processor], 6, **MODES[mode])
    assert rows == generate([], 6, **MODES[mode])[1]
    assert processor.get_thinking_stats(1, output)["thinking_tokens_used"] == 6
