"""Ids and masks against `apply_chat_template`, over real templates."""

import os
import random
from collections import Counter
from datetime import date
from decimal import Decimal
from functools import cache

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.render.oracle import BOS, CONVERSATIONS, Oracle, calling, generated, texts, with_system
from tests.support import SMOL, auto_tokenizer, chat, reference_length
from tokstat import TokenCounter
from tokstat.segments import LABEL

SLICES = 4
GENERATED = int(os.environ.get("TOKSTAT_TEST_CONVERSATIONS", 10))
"""For each template."""
oracle_for = cache(Oracle)


def our_tokens(measured, record, tagged):
    if record in measured.errors:
        return None
    ids = measured.counted.ids(record)
    mask = measured.outcome.trained.flags(record).astype(int)
    return ids.tolist(), mask.tolist() if tagged else None


def compare(model, path, records):
    """The records that differ from transformers, and counts of all."""
    oracle, counts, differing = Oracle(model, path.read_text("utf-8")), Counter(), []
    measured = TokenCounter(model, chat_template=path, template_args=BOS).measure_batch(records, None)
    for at, record in enumerate(records):
        ours = our_tokens(measured, at, oracle.tagged)
        reshaped = any(one.code == "reshaped" for one in measured.findings.get(at, ()))
        # Only a record that transformers refuses may be reshaped.
        if (reshaped and oracle.tokens(record)) or not any(
            ours == oracle.tokens(form) for form in (oracle.reshapes(record) if reshaped else [record])
        ):
            differing.append((path.stem, record))
        counts["refused" if ours is None else "reshaped" if reshaped else "as stored"] += 1
    counts["tokens"] = int(measured.counted.breakdown.sum())
    counts["unattributed"] = int(measured.counted.breakdown[:, LABEL["unattributed"]].sum())
    assert counts["tokens"] == measured.counted.total.sum()
    return differing, counts


@pytest.mark.slow
@pytest.mark.parametrize("part", range(SLICES))
def test_every_template_gives_the_ids_and_masks_of_transformers(assets, qwen3, part):
    paths = sorted((assets / "templates").glob("*.jinja"))
    assert len(paths) == 202
    rng, counts = random.Random(part), Counter()
    for path in paths[part::SLICES]:
        differing, own = compare(qwen3, path, [*CONVERSATIONS, *(generated(rng) for _ in range(GENERATED))])
        assert differing == []
        counts += own
    print(counts)
    assert counts["as stored"] > 4 * counts["refused"] and counts["as stored"] > 3 * counts["reshaped"]
    assert counts["unattributed"] < counts["tokens"] / 1000


conversations = st.builds(
    lambda system, turns: chat(*turns) if system is None else with_system(system, chat(*turns)),
    st.none() | texts,
    st.lists(texts, min_size=1, max_size=5),
)


@pytest.mark.parametrize(
    "name",
    [
        "qwen3",
        "qwen3_training",
        "llama3_1_training",
        "gemma4_training",
        "deepseekv3",
        "glm4moe",
        "smolvlm_training",
    ],
)
@settings(max_examples=6, phases=[Phase.generate])  # Shrinking whole batches takes minutes.
@given(records=st.lists(conversations, min_size=40, max_size=40), small=st.booleans())
def test_random_unicode_agrees_with_transformers(assets, qwen3, rows, name, records, small):
    path, model = assets / "templates" / f"{name}.jinja", SMOL if small else qwen3
    records = [chat("One record", "that counts"), *records]
    oracle = oracle_for(model, path.read_text("utf-8"))
    found = rows(records, model=model, chat_template=path, template_args=BOS)
    for row, record in zip(found, records, strict=True):
        forms = oracle.reshapes(record) if "reshaped" in row["findings"] else [record]
        assert any(oracle.ours(row) == oracle.counts(form) for form in forms), ascii(record)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3", "llama3_1_training", "gemma3", "gptoss"])
def test_the_engines_give_the_same_labels(assets, qwen3, rows, name):
    options = {"model": qwen3, "template_args": BOS, "chat_template": assets / "templates" / f"{name}.jinja"}
    assert rows(CONVERSATIONS, **options) == rows(CONVERSATIONS, engine="reference", **options)


@pytest.mark.parametrize("name", ["qwen2_5", "llama3", "gemma3", "phi4", "deepseekv3", "smollm2", "cohere"])
def test_inferred_trainable_tokens_are_near_the_tagged_variant(assets, qwen3, rows, name):
    record = chat("When does the ferry leave?", "At a quarter past nine, " * 20, "And back?", "At six. " * 20)
    oracle = Oracle(qwen3, (assets / "templates" / f"{name}_training.jinja").read_text("utf-8"))
    (row,) = rows(
        [record], model=qwen3, chat_template=assets / "templates" / f"{name}.jinja", template_args=BOS
    )
    assert row["trainable"] == pytest.approx(oracle.counts(record)[1], abs=2)


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_the_final_message_can_be_continued(qwen3, rows, engine):
    option, record = {"continue_final_message": True}, chat("Count", "One, two")
    expected = reference_length(qwen3, record, **option)
    assert expected < reference_length(qwen3, record)
    own, both, reserved = rows(
        [
            {**record, "chat_template_kwargs": arguments}
            for arguments in (option, option | {"add_generation_prompt": True}, {"tools": [{"name": "tide"}]})
        ],
        model=qwen3,
        engine=engine,
    )
    assert (own["total"], own["findings"]) == (expected, [])
    assert own["trainable"] == len(auto_tokenizer(qwen3).encode("<think>\n\n</think>\n\nOne, two"))
    assert "exclude each other" in both["error"]
    assert "'tools' cannot be an argument" in reserved["error"]


def test_a_template_sees_what_transformers_makes_of_odd_values(qwen3, rows, tmp_path):
    source = "{% for message in messages %}{{ message | tojson }}{% endfor %}"
    (path := tmp_path / "whole.jinja").write_text(source)
    records = [calling({"day": date(2026, 3, 14), "depth": Decimal(2)}), chat("Hi", "Ho"), chat("Hi", "Hm")]
    records[1]["messages"][1]["sent"] = date(2026, 3, 14)
    records[2]["messages"][1]["reasoning"] = {"effort": "low"}
    assert [row["total"] for row in rows(records, model=qwen3, chat_template=path)] == [
        reference_length(qwen3, record, chat_template=source) for record in records
    ]


@pytest.mark.parametrize("end", ["", "|"])
@pytest.mark.parametrize("trims", [False, True])
def test_masks_at_awkward_edges(qwen3, rows, tmp_path, trims, end):
    source = "{{ messages[0].content }}{% generation %}{{ messages[1].content }}{% endgeneration %}" + end
    (path := tmp_path / "bare.jinja").write_text(source)
    model = "FacebookAI/roberta-base" if trims else qwen3  # One trims offsets, the other reorders marks.
    records = [chat("Hi", "Ho "), chat("Hi ", " Ho  "), chat("Hi", " "), chat(">\u0344", "\u0323\u0344")]
    oracle = Oracle(model, source)
    found = rows(records, model=model, chat_template=path)
    assert [*map(oracle.ours, found)] == [*map(oracle.counts, records)]
