import datetime
import json
import pickle
import re

import numpy as np
import pytest

from tests.formats.contract import checked
from tests.formats.shapes import TOOLS, say
from tokstat.errors import RecordError, TokstatError
from tokstat.formats import lookup, make_parser
from tokstat.samples import messages_of

parse = make_parser()
BRIEF, HI, HELLO, WHAT = (
    say("system", "Be brief."),
    say("user", "Hi"),
    say("assistant", "Hello"),
    say("assistant", "What?"),
)
EMPTY_ROW = dict.fromkeys(
    ("messages", "instruction", "output", "prompt", "completion", "chosen", "rejected", "text"), ""
)


@pytest.mark.parametrize(
    ("record", "shape", "messages"),
    [
        ({"Prompt": "Hi", " COMPLETION": "Hello"}, "prompt-completion", [HI, HELLO]),
        ({"instruction": "a", "Input": "b", "output": "Hello"}, "alpaca", [say("user", "a\nb"), HELLO]),
        ({"instruction": "", "input": "Hi", "response": "Hello"}, "alpaca", [HI, HELLO]),
        ({"instruction": "Hi", "output": "Hello", "text": "### Hi"}, "alpaca", [HI, HELLO]),
        (
            {"system_prompt": "Be brief.", "question": "Hi", "response": "Hello"},
            "prompt-completion",
            [BRIEF, HI, HELLO],
        ),
        ({"input": "Hi", "output": "Hello", "model": "m"}, "prompt-completion", [HI, HELLO]),
        ({"prompt": json.dumps([BRIEF, HI]), "completion": "Hello"}, "prompt-completion", [BRIEF, HI, HELLO]),
        ({"prompt": "Hi", "completion": ""}, "prompt-completion", [HI, say("assistant", "")]),
        ({"prompt": "", "completion": ""}, "prompt-completion", [say("user", ""), say("assistant", "")]),
        (EMPTY_ROW | {"prompt": "Hi", "completion": "Hello"}, "prompt-completion", [HI, HELLO]),
        (EMPTY_ROW | {"text": "Hi"}, "text", []),
        ({"prompt": "Hi", "completion": "Hello", "label": "0"}, "kto", [HI, HELLO]),
        ({"prompt": "Hi", "completion": "Hello", "label": "greeting"}, "prompt-completion", [HI, HELLO]),
        ({"messages": [HI, HELLO], "chosen": True, "rejected": False}, "openai", [HI, HELLO]),
        ({"messages": [BRIEF, HI], "system": "Be brief."}, "anthropic", [BRIEF, HI]),
        ({"conversation": [HI, HELLO]}, "openai", [HI, HELLO]),
        ({"messages": np.array([HI, HELLO])}, "openai", [HI, HELLO]),
        ({"question": "Hi", "id": "q1"}, "prompt-only", [HI]),
        ({"prompt": [HI], "reward_model": {"ground_truth": "5"}}, "prompt-only", [HI]),
        ({"request": {"contents": [{"parts": [{"text": "Hi"}]}]}}, "batch", [HI]),
    ],
)
def test_detection(record, shape, messages):
    conversation = checked(parse, record)
    assert (conversation.shape, messages_of(conversation)) == (shape, messages)


@pytest.mark.parametrize(
    "text",
    [
        "[1] is a note",
        "[]",
        '[{"a": 1}]',
        '{"role": "admin", "content": "x"}',
        '{"type": "text"}',
        "[" * 100_000,
    ],
    ids=lambda text: text[:20],
)
def test_an_answer_that_looks_like_json_stays_text(text):
    assert parse({"prompt": "Hi", "completion": text}).messages == [HI, say("assistant", text)]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (42, "42"),
        (0, "0"),
        (2.5, "2.5"),
        (False, "false"),
        (b"ok", "ok"),
        (datetime.date(2020, 1, 2), "2020-01-02"),
    ],
)
def test_a_typed_cell_is_its_text(value, text):
    assert parse({"question": "Hi", "answer": value}).messages == [HI, say("assistant", text)]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (None, "is null"),
        ("text", "is a string"),
        ([], "'messages' is empty"),
        ({"messages": None}, "'messages' (null)"),
        ({"messages": "[{broken"}, "not valid JSON"),
        ({"q": "Hi", "a": "Hello"}, "keys 'q', 'a'. Say where the text is with --field"),
        ({"question": "Hi", "best_reply": "Hello there"}, "'best_reply'"),
        ({"prompt": "Hi", "completion": None}, "'completion' is null"),
        ({"prompt": "Hi", "completion": float("nan")}, "'completion' is NaN"),
        ({"prompt": "Hi", "chosen": "Hello"}, "no 'rejected'"),
        ({"instruction": "a", "output": "b", "history": [["c"]]}, "'history' is not a list of"),
        ({"messages": [HI], "rejected_response": "What?"}, "does not end with a chosen answer"),
        ({"input_ids": [1, "2"]}, "not a list of integers"),
        ({"input_ids": [1, -2]}, "negative"),
        ({"input_ids": [1, 2], "labels": [1]}, "but 'input_ids' has 2"),
    ],
)
def test_refusals_name_the_cause(record, cause):
    with pytest.raises(RecordError, match=re.escape(cause)):
        parse(record)


def test_deep_nesting_is_refused():
    record = {"messages": [HI]}
    for _ in range(5000):
        record = {"body": record}
    with pytest.raises(RecordError, match="nested too deeply"):
        parse(record)


@pytest.mark.parametrize(
    ("columns", "labels"),
    [({"labels": 1}, None), ({"labels": "[-100, 6]"}, [-100, 6]), ({"completion_mask": [0, 1]}, [-100, 6])],
)
def test_labels(columns, labels):
    conversation = parse({"input_ids": "[5, 6]", "text": "Hi", **columns})
    assert (conversation.ids, conversation.labels) == ([5, 6], labels)


@pytest.mark.parametrize(
    "record",
    [
        {"question": "Hi", "chosen": "Hello", "rejected": "What?"},
        {"instruction": "Hi", "input": "", "chosen": HELLO, "rejected": WHAT},
        {"prompt": [HI], "chosen": [HELLO], "rejected": [WHAT]},
        {"chosen": json.dumps([HI, HELLO]), "rejected": json.dumps([HI, WHAT])},
        {"prompt": "Hi", "chosen": [HI, HELLO], "rejected": [HI, WHAT], "messages": [HI, HELLO]},
        {"prompt": [HI], "chosen": [HI, HELLO], "rejected": [HI, WHAT]},
        {"messages": [HI, HELLO], "chosen": "Hello", "rejected": "What?"},
        {"chosen_messages": [HI, HELLO], "rejected_messages": [HI, WHAT]},
        {
            "conversations": [{"from": "human", "value": "Hi"}],
            "chosen": {"from": "gpt", "value": "Hello"},
            "rejected": WHAT,
        },
        {"input": {"messages": [HI]}, "preferred_output": [HELLO], "non_preferred_output": [WHAT]},
        {"prompt": "\n\nHuman: Hi\n\nAssistant:", "chosen": " Hello", "rejected": " What?"},
        {"query": "Hi", "response": "Hello", "rejected_response": "What?"},
        {"messages": [HI, HELLO], "rejected_messages": [HI, WHAT]},
    ],
)
def test_pairs(record):
    chosen, rejected = checked(parse, record | {"system": "Be brief.", "tools": TOOLS}).sides
    assert (chosen.messages, rejected.messages) == ([BRIEF, HI, HELLO], [BRIEF, HI, WHAT])
    assert chosen.tools == rejected.tools == TOOLS


def test_sides_that_continue_a_dialogue_keep_its_start():
    more = say("user", "And?")
    pair = parse({"prompt": [HI, HELLO], "chosen": [more, HELLO], "rejected": [more, WHAT]})
    assert pair.rejected.messages == [HI, HELLO, more, WHAT]


def test_two_strings_with_no_prompt_are_documents():
    chosen, rejected = checked(parse, {"chosen": "The sky is blue.", "rejected": "The sky is green."}).sides
    assert (chosen.text, rejected.text) == ("The sky is blue.", "The sky is green.")


def test_the_chosen_side_holds_the_notes_of_both():
    chosen, rejected = checked(
        parse, {"prompt": "Hi", "chosen": [HELLO], "rejected": [say("GPT", "What?")]}
    ).sides
    assert ([one.code for one in chosen.findings], rejected.findings) == (["normalised_role"], ())


@pytest.mark.parametrize(
    "value",
    [
        "Hello",
        HELLO,
        [{"from": "gpt", "value": "Hello"}],
        {"parts": [{"text": "Hello"}]},
        [{"type": "text", "text": "Hello"}],
    ],
)
def test_a_field_takes_any_form(value):
    by_fields = make_parser(fields={"response": "a.0", "prompt": "q", "system": "s", "tools": "t"})
    conversation = checked(pickle.loads(pickle.dumps(by_fields)), {"q": "Hi", "a": [value], "s": "Be brief."})
    assert (conversation.shape, conversation.messages) == ("fields", [BRIEF, HI, HELLO])


def test_fields_add_to_what_is_detected():
    assert (
        make_parser(fields={"tools": "env.tools"})({"messages": [HI], "env": {"tools": TOOLS}}).tools == TOOLS
    )
    assert make_parser(fields={"response": "answer"})({"prompt": [HI], "answer": "Hello"}).messages == [
        HI,
        HELLO,
    ]


def test_a_missing_field_shows_what_is_there():
    with pytest.raises(RecordError, match=r"text=a\.b\.c is null or missing; 'a' has the key 'x'"):
        make_parser(fields={"text": "a.b.c"})({"a": {"x": 1}})


def test_a_forced_shape_must_fit():
    with pytest.raises(RecordError, match="no 'instruction'; it has the key 'messages'"):
        make_parser("alpaca")({"messages": [HI]})


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("alpacca", None, "Did you mean 'alpaca'"),
        (None, {"mesages": "a"}, "Did you mean 'messages'"),
        (None, {"text": ""}, "needs a path"),
        (None, {"text": "a", "prompt": "b"}, "give it alone"),
        ("alpaca", {"prompt": "a"}, "give one of them"),
        ("fields", None, "needs a --field"),
    ],
)
def test_bad_options_end_the_run(name, fields, cause):
    with pytest.raises(TokstatError, match=cause) as caught:
        make_parser(name, fields)
    assert not isinstance(caught.value, RecordError)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("a.1.b", 0),
        ("a.-1.b", 0),
        ("a.2", None),
        ("a.x", None),
        ("a.0.b", None),
        ("x.y", 3),
        ("meta.lang", "fr"),
        ("", None),
    ],
)
def test_lookup(path, value):
    assert lookup({"a": [7, {"b": 0}], "x.y": 3, "Meta": '{"lang": "fr"}'}, path) == value


def test_real_rollouts_lose_no_text(shared):
    paths = {"messages": "responses_create_params.input", "response": "response.output"}
    by_fields = make_parser(fields=paths | {"tools": "responses_create_params.tools"})
    lines = (shared / "corpus/nemo-gym/ns_tools_rollouts.jsonl").read_bytes().splitlines()
    assert lines
    for record in map(json.loads, lines):
        conversation, items = checked(by_fields, record), record["response"]["output"]
        said = [
            item["content"][0]["text"] if "content" in item else item["output"]
            for item in items
            if item["type"] != "function_call"
        ]
        calls = [call["id"] for message in conversation.messages for call in message.get("tool_calls", ())]
        assert [message["content"] for message in conversation.messages[1:]] == said
        assert calls == [item["call_id"] for item in items if item["type"] == "function_call"]
        assert len(conversation.tools) == 1
