"""The limits table against cutting the real ids and masks."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokstat
from tests.stats.test_histogram import best_fit_decreasing
from tests.support import auto_tokenizer, chat

words = st.lists(st.sampled_from(["one", "two", "three", "é"]), min_size=1, max_size=9).map(" ".join)
dialogues = st.lists(words, min_size=1, max_size=4).map(lambda texts: chat(*texts))
pairs = st.builds(
    lambda p, c, r: {"chosen": chat(p, c)["messages"], "rejected": chat(p, r)["messages"]},
    words,
    words,
    words,
)


@settings(max_examples=25)
@given(
    records=st.lists(dialogues | pairs, min_size=1, max_size=12),
    limits=st.lists(st.integers(1, 70), min_size=4, max_size=8),
    truncate=st.sampled_from(["right", "left"]),
)
def test_the_table_is_what_cutting_gives(assets, qwen3, records, limits, truncate):
    template = assets / "templates" / "qwen3_training.jinja"
    options = {"chat_template": template.read_text("utf-8"), "return_assistant_tokens_mask": True}
    samples = [
        [auto_tokenizer(qwen3).apply_chat_template(side, **options) for side in record.values()]
        for record in records
    ]
    report = tokstat.analyze(
        records, model=qwen3, chat_template=template, max_length=limits, truncate=truncate
    )
    assert set(limits) <= {row["max_length"] for row in report["limits"]}
    for row in report["limits"]:
        limit = row["max_length"]
        kept = slice(limit) if truncate == "right" else slice(-limit, None)
        ids = [[side["input_ids"] for side in sample] for sample in samples]
        masks = [[side["assistant_masks"] for side in sample] for sample in samples]
        over = [at for at, sample in enumerate(ids) if max(map(len, sample)) > limit]
        sizes = [len(side) for sample in ids for side in sample]
        tokens_kept, packs = sum(min(size, limit) for size in sizes), best_fit_decreasing(sizes, limit)
        assert row == {
            "max_length": limit,
            "samples_over": len(over),
            "tokens_lost": sum(sizes) - tokens_kept,
            "trainable_lost": sum(sum(mask) - sum(mask[kept]) for sample in masks for mask in sample),
            "samples_untrainable": sum(not all(any(mask[kept]) for mask in sample) for sample in masks),
            "samples_cut_in_media": 0,
            "pairs_identical": sum(one[0] != one[-1] and one[0][kept] == one[-1][kept] for one in ids),
            "drop_tokens_lost": sum(len(side) for at in over for side in ids[at]),
            "drop_trainable_lost": sum(sum(mask) for at in over for mask in masks[at]),
            "tokens_kept": tokens_kept,
            "packs": packs,
            "pack_fill": pytest.approx(tokens_kept / packs / limit),
            "padded_fill": pytest.approx(tokens_kept / len(sizes) / limit),
        }


@pytest.mark.parametrize("truncate", ["right", "left"])
def test_pairs_that_share_a_long_start_or_end(qwen3, truncate):
    texts = [["so " * size + word + " so" * size for word in ("yes", "no no")] for size in range(1, 150, 7)]
    texts += [["so" + " so" * size for size in (80, 90)], ["so " * 70] * 2]
    records = [{"chosen": chosen, "rejected": rejected} for chosen, rejected in texts]
    report = tokstat.analyze(records, model=qwen3, max_length=range(1, 160), truncate=truncate)
    ids = [auto_tokenizer(qwen3)(sides)["input_ids"] for sides in texts]
    for row in report["limits"]:
        kept = slice(row["max_length"]) if truncate == "right" else slice(-row["max_length"], None)
        assert row["pairs_identical"] == sum(one != other and one[kept] == other[kept] for one, other in ids)


@pytest.mark.parametrize(("truncate", "inside"), [("right", range(2, 65)), ("left", range(3, 66))])
def test_a_cut_inside_media_is_counted(qwen3, truncate, inside):
    # One token, then the 64 of a 128-pixel image in 16-pixel patches, then two.
    record = {"text": "a<pixel>b c", "images": [{"width": 640, "height": 480}]}
    report = tokstat.analyze(
        [record], model=qwen3, processor="vectorllm", max_length=range(1, 70), truncate=truncate
    )
    assert [row["max_length"] for row in report["limits"] if row["samples_cut_in_media"]] == list(inside)


@pytest.mark.parametrize("truncate", ["right", "left"])
def test_a_cut_inside_either_sides_media_counts_a_pair_once(qwen3, truncate):
    image = {"type": "image", "width": 640, "height": 480}
    prompt = [{"role": "user", "content": [image, {"type": "text", "text": "What?"}]}]
    sides = {
        name: [*prompt, {"role": "assistant", "content": "a" + " a" * size}]
        for name, size in (("chosen", 20), ("rejected", 0))
    }

    def cutting(record):
        report = tokstat.analyze(
            [record], model=qwen3, processor="vectorllm", max_length=range(1, 120), truncate=truncate
        )
        return {row["max_length"]: n for row in report["limits"] if (n := row["samples_cut_in_media"])}

    chosen, rejected = (cutting({"messages": side}) for side in sides.values())
    assert len(chosen) == len(rejected) == 63
    assert cutting(sides) == chosen | rejected


def test_cost_counts_both_sides_of_a_pair():
    records = [{"input_ids": [1] * 100}] * 5 + [{"chosen": "a" * 400, "rejected": "b" * 200}]
    report = tokstat.analyze(records, epochs=3, batch_size=4, price_per_million=2000, max_length=50)
    assert report["total_tokens"]["sum"] == 600
    assert report["training"] == {"epochs": 3, "tokens": 1950, "steps": 6, "cost": pytest.approx(3.9)}
    assert report["limits"][0]["training"]["tokens"] == 7 * 50 * 3
    assert report["preference"]["mean_difference"] == 50
