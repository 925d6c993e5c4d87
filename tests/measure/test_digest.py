"""Which records are copies of each other."""

import json
import math

import numpy as np
import pytest

import tokstat
from tests.support import SMOL, chat, read_jsonl, write_jsonl

PLAIN = chat("Add\n1 and 2", "3")
TURNS = chat("One?", "A", "Two?", "B")["messages"]
SHAREGPT = [{"from": "human", "value": "Add\n1 and 2"}, {"from": "gpt", "value": "3"}]
QUESTION = {"question": "Which is true?", "answer": "A"}
TOOL = {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": {}}}


def result(**more):
    call = {"type": "tool_use", "id": "a", "name": "add", "input": {}}
    return chat("Add", [call], [{"type": "tool_result", "tool_use_id": "a", "content": "3", **more}], "3")


def copies(records, **options):
    findings = tokstat.analyze(records, workers=1, **options).to_dict()["findings"]
    assert not [one for one in findings if one["severity"] == "error"]
    return sum(one["count"] for one in findings if one["code"] == "duplicate")


DIFFERENT = {
    "choices": [QUESTION | {"choices": one} for one in (["x", "y"], ["y", "x"])],
    "kto": [{"prompt": "Hi", "completion": "Go away.", "label": one} for one in (True, False)],
    "score": [PLAIN | {"score": one} for one in (math.inf, -math.inf)],
    "nested score": [PLAIN | {"metadata": {"id": 1, "score": one}} for one in (1, 2)],
    "a label's id": [PLAIN | {"label_id": one} for one in (1, 2)],
    "source text": [QUESTION | {"source": one} for one in ("He go home.", "They is here.")],
    "source phrase": [QUESTION | {"source": one} for one in ("Good morning", "Good day")],
    "source in Chinese": [QUESTION | {"src": one} for one in ("早上好", "你好")],
    **{name: [PLAIN | {name: one} for one in "12"] for name in ("date", "model", "method", "gold_answer_id")},
    **{name: [PLAIN | {name: one} for one in (1, 2)] for name in ("emotion_id", "tagId", "stance_uuid")},
    "source word": [
        {"source": one, "prompt": "Translate to German.", "completion": "Hallo"} for one in ("Hello", "Hi")
    ],
    "source beside a target": [{"text": "Katze", "src": one, "tgt": "Katze"} for one in ("cat", "puss")],
    "a picture's id": [{"text": "A cat", "imageId": one} for one in (1, 2)],
    "picture": [{"text": "A cat", "url": f"https://example.com/{one}.jpg"} for one in "ab"],
    "second answer": [{"problem": "Sum?", "solution": "Add them.", "answer": one} for one in "12"],
    "second input": [{"instruction": "Do", "input": "it", "output": "Ok", "context": one} for one in "ab"],
    "checked answer": [{"prompt": [*TURNS, TURNS[0]], "answer": one} for one in "AB"],
    "prompt's end": [{"prompt": TURNS[:at], "completion": TURNS[at:]} for at in (1, 3)],
    "only a prompt": [{"prompt": TURNS}, {"messages": TURNS}],
    "passages": [
        {"query": "q", "pos": ["a", "b"], "neg": ["c"]},
        {"query": "q", "pos": ["a"], "neg": ["b", "c"]},
    ],
    "class": [{"input_ids": [1, 2], "labels": one} for one in (0, 1)],
    "loss": [{"conversation": [{"input": "Hi", "output": "Ho", "loss": one}]} for one in (True, False)],
    "failed call": [result(), result(is_error=True)],
    "request": [{"body": PLAIN | {"reward": one}} for one in (0, 1)],
    "array": [PLAIN | {"logits": np.arange(5000) == at} for at in (2000, 2001)],
}


@pytest.mark.parametrize("records", DIFFERENT.values(), ids=DIFFERENT)
def test_records_that_differ_are_no_copies(records):
    assert copies(records) == 0
    assert copies([one | {"id": at} for at, one in enumerate(records * 2)]) == 2


@pytest.mark.parametrize(
    "record",
    [
        PLAIN | {"ID": 7, "source": "Common Crawl", "created_at": "2025-01-01 10:00", "Unnamed: 0": 3},
        PLAIN | {"meta": {"url": "https://example.com/a.html"}, "score": None, "tools": "[]"},
        PLAIN | {"source": "stack exchange", "license": "cc by 4.0", "doc_id": "第一", "_id": 1},
        {"prompt": "Add\n1 and 2", "completion": "3", "source": "GSM8K", "meta": {"source": "a book"}},
        {"prompt": "Add\n1 and 2", "completion": "3", "source": "wiki", "dataset": "common crawl"},
        PLAIN["messages"],
        {"messages": json.dumps(PLAIN["messages"])},
        {"messages": [one | {"name": None} for one in PLAIN["messages"]]},
        {"conversations": SHAREGPT},
        {"Instruction": "Add", "Input": "1 and 2", "Output": 3},
        {"instruction": "Add\n1 and 2", "input": "", "output": "3"},
        {"prompt": "Add\n1 and 2", "completion": "3"},
        {"prompt": PLAIN["messages"][:1], "completion": PLAIN["messages"][1:]},
        chat([{"type": "text", "text": "Add\n1 and 2"}], "3"),
        {"contents": [{"parts": [{"text": "Add\n1 and 2"}]}, {"role": "model", "parts": [{"text": "3"}]}]},
        {"custom_id": "a", "url": "/v1/chat/completions", "body": PLAIN},
        PLAIN | {"post_id": 1, "articleId": "a7", "filename": "a.txt", "src": "web", "source": "Acme Inc."},
    ],
)
def test_another_shape_or_bookkeeping_is_a_copy(record):
    assert copies([PLAIN, record]) == 1


def test_pairs_and_tools_are_copies_in_another_shape():
    pair = {"prompt": "Hi", "chosen": "Ho", "rejected": "No"}
    whole = {"chosen": chat("Hi", "Ho")["messages"], "rejected": chat("Hi", "No")["messages"]}
    with_tools = [PLAIN | {"tools": [TOOL]}, {"conversations": SHAREGPT, "tools": json.dumps([TOOL])}]
    assert copies([pair, whole, *with_tools]) == 2


def test_requests_that_differ_only_in_their_ids_are_copies():
    request = {"method": "POST", "url": "/v1/chat/completions", "body": PLAIN | {"model": "m"}}
    assert copies([request | {"custom_id": one} for one in "ab"]) == 1


def test_the_rest_of_a_field_is_compared():
    records = [{"row": {"q": "Which?", "a": "A", "choices": [one]}} for one in "xyx"]
    assert copies(records, fields={"prompt": "row.q", "response": "row.a"}) == 1


@pytest.mark.parametrize(
    ("trainer", "arguments"),
    [
        ("trl", {}),
        ("axolotl", {}),
        ("llama-factory", {"template": "qwen"}),
        ("ms-swift", {"template": "qwen"}),
    ],
)
def test_what_a_trainer_does_not_read_is_compared(trainer, arguments):
    weighted = {"messages": [PLAIN["messages"][0], PLAIN["messages"][1] | {"weight": 0.5}]}
    records = [PLAIN | {"score": 1}, PLAIN | {"score": 2}, weighted, PLAIN, PLAIN | {"id": 1}]
    assert copies(records, model=SMOL, trainer=trainer, trainer_args=arguments) == 1


@pytest.mark.parametrize("names", [("choices", "second answer"), ("kto",)])
def test_filter_and_mix_keep_records_that_differ(tmp_path, names):
    records = [one for name in names for one in DIFFERENT[name]]
    data, output = write_jsonl(tmp_path / "a.jsonl", records * 2), tmp_path / "out.jsonl"
    tokstat.filter(data, dedupe=True, output=output)
    assert read_jsonl(output) == records
    mixed = tokstat.mix({data: 1}, dedupe=True, by="samples", budget=2, output=output)
    assert mixed["sources"][0]["available"] == len(records)
