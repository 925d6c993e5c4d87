"""Logs, trajectories, masks and table exports, beyond the examples in docs/formats.md."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.contract import checked
from tests.formats.shapes import TOOLS, call, say, texts
from tokstat.conversation import trains_on
from tokstat.formats import make_parser
from tokstat.formats.reprs import read_repr
from tokstat.samples import Document

parse = make_parser()
HI, HELLO = say("user", "Hi"), say("assistant", "Hello")
ASKS = say("assistant", "Wait.", tool_calls=[call("tide", {"port": "north"}, id="c1")])
RESULT = say("tool", "06:10", tool_call_id="c1")
USE = {"type": "tool_use", "id": "c1", "name": "tide", "input": {"port": "north"}}
TEXT = {"type": "text", "text": "Hello"}


@pytest.mark.parametrize("key", ["weight", "loss", "loss_mask", "step_loss_mask", "train"])
@pytest.mark.parametrize(
    ("flag", "trained"), [(0, False), (False, False), ("false", False), (1, True), (None, True)]
)
def test_loss_flags(key, flag, trained):
    assert trains_on(parse([HI, HELLO | {key: flag}]).messages[1]) is trained


@pytest.mark.parametrize(
    ("columns", "ids", "labels"),
    [
        ({"loss_mask": [False, True, True, False]}, [0, 5, 6, 0], [-100, 5, 6, -100]),
        ({"loss_mask": [0.0, 0.0, 1.0, 0.0], "attention_mask": [0, 1, 1, 0]}, [5, 6], [-100, 6]),
        ({"attention_mask": "[1 1 2 0]"}, [0, 5, 6], None),
    ],
)
def test_masks_beside_ids(columns, ids, labels):
    conversation = checked(parse, {"input_ids": [0, 5, 6, 0], **columns})
    assert (conversation.ids, conversation.labels) == (ids, labels)


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"message": HELLO | {"refusal": None}}]},
        {"choices": [{"message": say("assistant", None, refusal="Hello")}]},
        {"status_code": 200, "body": {"choices": [{"message": HELLO}]}},
        json.dumps({"candidates": [{"content": {"role": "model", "parts": [{"text": "Hello"}]}}]}),
        {"output": {"message": say("assistant", [{"text": "Hello"}])}, "stopReason": "end_turn"},
        {"output": [{"type": "message", "id": "m", **say("assistant", [TEXT | {"type": "output_text"}])}]},
        {"id": "m", "type": "message", "usage": {"input_tokens": 1}, **say("assistant", [TEXT])},
        {"message": HELLO, "done": True},
        "Hello",
    ],
)
@pytest.mark.parametrize("keys", [("request", "response"), ("modelInput", "modelOutput")])
def test_a_logged_reply_is_the_last_turn(keys, response):
    conversation = checked(
        parse, dict(zip(keys, ({"messages": [HI], "tools": TOOLS}, response), strict=True))
    )
    assert (conversation.messages, conversation.tools, conversation.findings) == ([HI, HELLO], TOOLS, ())


@pytest.mark.parametrize("response", [None, "", {"error": {"code": 429}}, {"candidates": [{"content": {}}]}])
def test_a_failed_call_is_its_request(response):
    assert checked(parse, {"request": {"messages": [HI]}, "response": response}).messages == [HI]


@pytest.mark.parametrize(
    ("record", "sequences"),
    [
        ({"anchor": "a", "positive": "b", "negative_10": "d", "negative_2": "c"}, ["a", "b", "c", "d"]),
        (
            {"Query": "a", "pos": '["b", "c"]', "neg": "[]", "prompt": "Find:", "pos_scores": [1]},
            ["a", "b", "c"],
        ),
        ({"query": "a", "positive_passages": [{"docid": 1, "title": "T", "text": "b"}]}, ["a", "T b"]),
        ({"sentence1": "[1]", "sentence2": '{"b": 2}', "label": 1}, ["[1]", '{"b": 2}']),
        ({"model": "text-embedding-3-small", "input": "a"}, ["a"]),
        ({"url": "/v1/embeddings", "body": {"model": "bge", "input": [[1, 2], [3]]}}, [[1, 2], [3]]),
        ({"url": "/v1/completions", "body": {"model": "m", "prompt": ["a", "b"]}}, ["a", "b"]),
        (
            {"request": {"model": "davinci-002", "prompt": "a"}, "response": {"choices": [{"text": "b"}]}},
            ["ab"],
        ),
    ],
)
def test_sequences_without_turns(record, sequences):
    sides = checked(parse, record).sides
    assert [one.text if isinstance(one, Document) else one.ids for one in sides] == sequences


def test_a_schema_for_the_reply_is_kept():
    schema = {"type": "json_schema", "json_schema": {"name": "tide", "schema": {"type": "object"}}}
    assert parse({"body": {"messages": [HI], "response_format": schema}}).response_format == schema
    assert parse({"input": [HI], "text": {"format": schema}}).response_format == schema
    assert parse({"messages": [HI], "response_format": {"type": "text"}}).response_format is None


def langchain(kind, content, **more):
    return {
        "type": kind,
        "content": content,
        "id": "m",
        "additional_kwargs": {},
        "response_metadata": {},
    } | more


def event(kind, content, reply=None, **more):
    return {"type": kind, "message": {"id": reply, "role": kind, "content": content}, **more}


LANGCHAIN = [
    langchain("human", "Hi"),
    langchain("ai", "Wait.", tool_calls=[{"name": "tide", "args": {"port": "north"}, "id": "c1"}]),
    langchain("tool", "06:10", tool_call_id="c1", status="success"),
]
WAIT = {"type": "text", "text": "Wait."}
SPAN = {
    "gen_ai.input.messages": [
        {"role": "user", "parts": [{"type": "text", "content": "Hi"}]},
        {
            "role": "assistant",
            "parts": [
                WAIT,
                {"type": "tool_call", "id": "c1", "name": "tide", "arguments": {"port": "north"}},
            ],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "06:10"}]},
    ]
}


@pytest.mark.parametrize(
    "record",
    [
        LANGCHAIN,
        [{"type": turn["type"], "data": turn} for turn in LANGCHAIN],
        [{"lc": 1, "type": "constructor", "id": ["langchain"], "kwargs": turn} for turn in LANGCHAIN],
        [LANGCHAIN[0], LANGCHAIN[1] | {"content": [WAIT, USE]}, LANGCHAIN[2]],
        [
            LANGCHAIN[0],
            langchain("ai", "Wait.", additional_kwargs={"tool_calls": ASKS["tool_calls"]}),
            LANGCHAIN[2],
        ],
        {"prompt": json.dumps(LANGCHAIN)},
        SPAN,
        {"name": "chat", "attributes": {key: json.dumps(value) for key, value in SPAN.items()}},
        {"trajectory": json.dumps([HI, ASKS, RESULT]), "instruction": "Hi"},
        {"prompt": json.dumps({"messages": [HI, ASKS, RESULT]})},
        {
            "events": [
                {"type": "summary"},
                event("user", "Hi"),
                event("assistant", [WAIT], "m1"),
                event("assistant", [USE], "m1"),
                event("user", [{"type": "tool_result", "tool_use_id": "c1", "content": "06:10"}]),
            ]
        },
    ],
)
def test_one_exchange_in_each_dialect(record):
    conversation = checked(parse, record)
    assert (conversation.messages, conversation.findings) == ([HI, ASKS, RESULT], ())


def test_a_subagents_turns_are_left_out_with_a_finding():
    aside = event("user", "Search.", isSidechain=True)
    conversation = checked(parse, {"events": [event("user", "Hi"), aside]})
    assert (conversation.messages, conversation.findings[0][0]) == ([HI], "dropped_content")
    assert parse({"events": [aside]}).messages == [say("user", "Search.")]


@pytest.mark.parametrize("words", ["Wait.", "<think>Hm.</think>\n\nWait: {a} <b>", ""])
def test_words_before_a_call(words):
    calls = '<tool_call>{"name": "tide"}</tool_call>\n' * 2
    (message,) = checked(parse, [{"from": "function_call", "value": words + calls}]).messages
    assert message == say("assistant", words, tool_calls=[call("tide", {})] * 2)


def test_each_side_of_a_pair_may_be_a_request_with_its_own_tools():
    sides = {
        "chosen": {"messages": [HI, ASKS], "tools": TOOLS},
        "rejected": json.dumps({"messages": [HI, HELLO]}),
    }
    chosen, rejected = checked(parse, sides).sides
    assert (chosen.tools, rejected.tools, rejected.messages) == (TOOLS, None, [HI, HELLO])


@pytest.mark.parametrize(
    ("columns", "reply"),
    [
        ({"output": "Hello", "reasoning": "Hm."}, HELLO | {"reasoning_content": "Hm."}),
        ({"output": "Hello", "Reasoning_Content": ["a", "b"]}, HELLO | {"reasoning_content": "a\nb"}),
        ({"output": "<think>Hm.</think>a", "reasoning": "Hm."}, say("assistant", "<think>Hm.</think>a")),
        ({"output": "Hello", "reasoning": float("nan")}, HELLO),
    ],
)
@pytest.mark.parametrize("key", ["instruction", "question"])
def test_a_reasoning_column(key, columns, reply):
    assert checked(parse, {key: "Hi", **columns}).messages == [HI, reply]


@pytest.mark.parametrize(("stored", "value"), [(False, False), ("True", True), (0, False)])
def test_enable_thinking(stored, value):
    assert parse({"messages": [HI], "Enable Thinking": stored}).template_args == {"enable_thinking": value}
    assert parse({"messages": [HI], "enable_thinking": "at times"}).findings[0][0] == "unread_column"


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"input_ids": [1], "attention_mask": [0]}, "every token as padding"),
        ({"input_ids": [1, 2], "loss_mask": [1]}, "'loss_mask' has 1 items"),
        ({"input_ids": "[1 2 ... 8 9]"}, "Export the data again"),
        ({"messages": "[{'role': 'user', 'content': open('a')}]"}, "not valid JSON"),
        ({"messages": "[" * 5000 + "'a'" + "]" * 5000}, "not valid JSON"),
        ([HI, {"role": "assistant", "candidates": [{"content": "a"}]}], "'candidates' must be two"),
        ({"anchor": "a", "positive": "b", "negative": [None]}, "'negative' is null"),
        ({"schema_version": "ATIF-v1.0", "steps": ["a"]}, "an item of 'steps' is a string"),
    ],
)
def test_refusals_name_the_cause(record, cause):
    assert cause in str(checked(parse, record))


def test_what_datasets_writes_to_csv_is_read(tmp_path):
    from datasets import Dataset

    arguments = {"ports": ["north pier", "it's"], "hours": [1, 2], "heights": [1.0, -2.5], "none": []}
    messages = [
        say("user", 'a\n"b" \\ é\x07 ...'),
        say("assistant", "", tool_calls=[call("tide", arguments)]),
    ]
    record = {"messages": messages, "tools": TOOLS, "images": []}
    Dataset.from_list([record]).to_csv(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file)
    assert "array(" in row["messages"]
    conversation = checked(parse, row)
    assert (conversation.messages, conversation.tools, conversation.findings) == (messages, TOOLS, ())


@given(
    st.lists(
        st.recursive(
            texts
            | st.integers()
            | st.booleans()
            | st.binary()
            | st.floats(allow_nan=False, allow_infinity=False),
            lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
            max_leaves=6,
        ),
        max_size=3,
    )
)
def test_a_repr_is_read_back(value):
    assert read_repr(repr(value)) == value
