"""End to end against the real data and the reference tables in ../shared."""

import json

import numpy as np
import pytest

import tokstat
from tests.support import SHARED, SMOL, auto_tokenizer, invoke, read_jsonl


def table(name):
    path = SHARED / name
    found = read_jsonl(path) if path.exists() else [{"file": "absent", "tokenizer": ""}]
    return [
        pytest.param(row, id=f"{row['file'].split('/')[-1]}-{row['tokenizer'].split('/')[-1]}")
        for row in found
    ]


def model(row, qwen3):
    return qwen3 if row["tokenizer"] == "qwen3" else row["tokenizer"].removeprefix("tiktoken:")


@pytest.mark.parametrize("row", table("reference/lengths.jsonl"))
def test_every_length(shared, qwen3, rows, row):
    assert [one["total"] for one in rows(shared / row["file"], model=model(row, qwen3))] == row["lengths"]


@pytest.mark.parametrize("tokenizer", [SMOL, "qwen3"])
@pytest.mark.parametrize("engine", ["auto", pytest.param("reference", marks=pytest.mark.slow)])
@pytest.mark.parametrize("workers", [1, 2])
def test_either_engine_and_any_workers(shared, qwen3, rows, small_shards, tokenizer, engine, workers):
    names = ("gsm8k_chat_train", "stock_toolcall_training", "clause_matching_validation", "kto_en_demo")
    wanted = [
        row
        for row in read_jsonl(shared / "reference/lengths.jsonl")
        if row["tokenizer"] == tokenizer and any(name in row["file"] for name in names)
    ]
    assert len(wanted) == len(names)
    paths = [shared / row["file"] for row in wanted]
    found = rows(paths, model=model(wanted[0], qwen3), engine=engine, workers=workers)
    assert [one["total"] for one in found] == [length for row in wanted for length in row["lengths"]]


@pytest.mark.parametrize("case", table("cases/expected.jsonl"))
def test_every_awkward_file(shared, qwen3, encodings, tmp_path, case):
    result = invoke(
        "analyze",
        shared / "cases" / case["file"],
        "-m",
        model(case, qwen3),
        "--per-sample",
        tmp_path / "r.jsonl",
    )
    found = read_jsonl(tmp_path / "r.jsonl")
    assert result.exit_code == (2 if case.get("must_fail") else 0)
    assert [row["total"] for row in found if row["total"] is not None] == case["lengths"]
    assert [row["line"] for row in found if row["error"]] == case["rejected_lines"]
    warned = {row["line"] for row in found if row["findings"] and not row["error"]}
    assert warned == set(case.get("warn_lines", ()))


def test_the_sizes_that_openai_reported(shared, encodings):
    for case in json.loads((shared / "reference/openai_chat.json").read_text("utf-8"))["cases"]:
        for name, tokens in case.pop("tokens").items():
            report = tokstat.analyze([case], model=name)
            assert (name, report["total_tokens"]["sum"], report["exact"]) == (name, tokens, True)


def test_smollm2_never_sees_tools(shared):
    result = invoke("analyze", shared / "corpus/azure/stock_toolcall_training.jsonl", "-m", SMOL)
    assert "Content never reaches the model: 86" in result.stdout
    assert "drops tools and tool calls" in result.stdout


def test_the_limits_of_a_tool_dataset(shared, assets, qwen3):
    data = shared / "corpus/llama-factory/glaive_toolcall_en_demo.json"
    report = tokstat.analyze(data, model=qwen3, chat_template=assets / "templates/qwen3_training.jinja")
    assert (report["total_tokens"]["sum"], report["trainable_tokens"]["sum"]) == (172_408, 95_461)
    keys = ("samples_over", "tokens_lost", "trainable_lost", "samples_untrainable", "packs")
    found = {row["max_length"]: [row[key] for key in keys] for row in report["limits"]}
    assert found[512] == [126, 45_575, 37_375, 1, 280]
    assert found[1024] == [23, 15_250, 10_269, 1, 160]
    assert found[2048] == [1, 9_496, 5_735, 1, 81]


def test_nested_rollouts_through_fields(shared, qwen3):
    data = shared / "corpus/nemo-gym/ns_tools_rollouts.jsonl"
    fields = {"messages": "responses_create_params.input", "response": "response.output"}
    report = tokstat.analyze(data, model=qwen3, fields=fields | {"tools": "responses_create_params.tools"})
    items = [item for record in read_jsonl(data) for item in record["response"]["output"]]
    results = [item["output"] for item in items if item["type"] == "function_call_output"]
    assert report["records"] == {"read": 5, "counted": 5, "failed": 0}
    apart = sum(len(auto_tokenizer(qwen3).encode(text)) for text in results)
    assert report["breakdown"]["tool"] == pytest.approx(apart, abs=len(results))


def test_reasoning_against_an_independent_count(shared, qwen3):
    data, budget = shared / "corpus/llama-factory/reason_tool_use_demo_50.jsonl", 128
    tokenizer, stored, rendered, saved = auto_tokenizer(qwen3), [], [], []
    for record in read_jsonl(data):
        messages = record["messages"]
        last_question = max(at for at, message in enumerate(messages) if message["role"] == "user")
        saved.append(0)
        for at, message in enumerate(messages):
            text = "".join(part["value"] for part in message["content"] if part["type"] == "reasoning")
            if text.strip():
                stored.append(len(tokenizer.encode(text.strip())))
                if (
                    at > last_question
                ):  # Qwen3 keeps no other. A token that takes in its newline is reasoning.
                    inside = text.strip("\n")
                    spans = tokenizer(f"{inside}\n", return_offsets_mapping=True)["offset_mapping"]
                    rendered.append(sum(start < len(inside) for start, _ in spans))
                    saved[-1] += max(rendered[-1] - budget, 0)
    lengths = next(
        row["lengths"]
        for row in read_jsonl(shared / "reference/lengths.jsonl")
        if row["tokenizer"] == "qwen3" and row["file"].endswith(data.name)
    )
    found = tokstat.analyze(data, model=qwen3, thinking_budget=budget)["reasoning"]
    for kind, sizes in (("stored", stored), ("rendered", rendered)):
        assert (found[kind]["turns"], found[kind]["sum"], found[kind]["max"]) == (
            len(sizes),
            sum(sizes),
            max(sizes),
        )
        assert found[kind]["percentiles"]["90th"] == np.percentile(sizes, 90)
    assert found["share"] == sum(rendered) / sum(lengths)
    (cut,) = found["budgets"]
    assert cut["turns_cut"] == sum(size > budget for size in rendered)
    assert (cut["samples_cut"], cut["tokens_saved"]) == (np.count_nonzero(saved), sum(saved))
    assert cut["stored"]["tokens_saved"] == sum(max(size - budget, 0) for size in stored)
    assert cut["total_tokens"]["percentiles"]["95th"] == np.percentile(np.subtract(lengths, saved), 95)
