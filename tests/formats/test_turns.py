import json

import pytest

from tests.formats.contract import checked
from tests.formats.shapes import TOOLS, call, say
from tokstat.formats import make_parser

HI = say("user", "Hi")
TIDE = TOOLS[0]["function"]


def read(*messages, **columns):
    return checked(make_parser(), {"messages": list(messages), **columns})


def codes(conversation):
    return [finding.code for finding in conversation.findings]


@pytest.mark.parametrize(
    ("turn", "role", "noted"),
    [
        (say("User", "a"), "user", True),
        (say("ASSISTANT", "a"), "assistant", True),
        (say("human", "a"), "user", True),
        (say("gpt", "a"), "assistant", True),
        (say("model", "a"), "assistant", True),
        ({"from": "Human", "value": "a"}, "user", True),
        ({"from": "human", "value": "a"}, "user", False),
        ({"role": "model", "parts": [{"text": "a"}]}, "assistant", False),
        ({"parts": [{"text": "a"}]}, "user", False),
        (say("function", "a"), "tool", False),
        (say("developer", "a"), "developer", False),
        (say("asistant", "a"), "asistant", False),
    ],
)
def test_roles(turn, role, noted):
    conversation = read(turn, turn)
    assert conversation.messages == [say(role, "a")] * 2
    assert codes(conversation) == ["normalised_role"] * noted


def test_other_keys_stay_as_stored_and_nulls_go():
    calls = [call("tide", '{"port":', id="c1"), call("tide", {"port": None})]
    kept = {"weight": 0, "loss": False, "loss_weight": 0.0, "name": "pilot", "tool_calls": calls}
    assert read(say("assistant", None, audio=None, **kept)).messages == [say("assistant", "", **kept)]


def test_keys_keep_their_order_for_templates_that_print_a_message():
    turn = {"content": "06:10", "tool_call_id": "c1", "role": "tool"}
    assert json.dumps(read(turn).messages) == json.dumps([turn])


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_reasoning_keys(key):
    assert read(say("assistant", None, **{key: "Hm."})).messages == [
        say("assistant", "", reasoning_content="Hm.")
    ]


@pytest.mark.parametrize(
    "turns",
    [
        [
            say("assistant", [{"type": "tool_use", "id": "c1", "name": "tide", "input": {}}]),
            say(
                "user",
                [
                    {"type": "tool_result", "tool_use_id": "c1", "content": "6"},
                    {"type": "text", "text": "Hi"},
                ],
            ),
        ],
        [
            say("assistant", [{"toolUse": {"toolUseId": "c1", "name": "tide", "input": {}}}]),
            say("user", [{"toolResult": {"toolUseId": "c1", "content": [{"json": 6}]}}, {"text": "Hi"}]),
        ],
        [
            {"role": "model", "parts": [{"function_call": {"id": "c1", "name": "tide"}}]},
            {"parts": [{"function_response": {"id": "c1", "response": 6}}, {"text": "Hi"}]},
        ],
        [
            {"type": "function_call", "id": "item", "call_id": "c1", "name": "tide", "arguments": {}},
            {"type": "function_call_output", "call_id": "c1", "output": "6"},
            {"type": "message", "status": "completed", **HI},
        ],
    ],
    ids=["anthropic", "bedrock", "gemini", "responses"],
)
def test_call_ids(turns):
    expected = [
        say("assistant", "", tool_calls=[call("tide", {}, id="c1")]),
        say("tool", "6", tool_call_id="c1"),
        HI,
    ]
    assert read(*turns).messages == expected


def test_responses_items_of_one_turn_are_one_message():
    thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]}
    ask = {"type": "function_call", "name": "tide", "arguments": "{}"}
    assert read(thought, say("assistant", "Wait."), ask, ask).messages == [
        say("assistant", "Wait.", reasoning_content="Hm.", tool_calls=[call("tide", "{}")] * 2)
    ]


def test_a_call_turn_keeps_its_thoughts_and_huge_numbers():
    value = (
        f'<think>Hm.</think>\n<tool_call>{{"name": "tide", "arguments": {{"n": {10**38 + 1}}}}}</tool_call>'
    )
    assert read({"from": "function_call", "value": value}).messages == [
        say("assistant", "<think>Hm.</think>", tool_calls=[call("tide", {"n": 10**38 + 1})])
    ]


@pytest.mark.parametrize(
    "turns",
    [
        [say("assistant", [{"type": "redacted_thinking", "data": "xx"}, {"type": "text", "text": "a"}])],
        [say("assistant", [{"type": "thinking", "thinking": "", "signature": "xx"}, "a"])],
        [say("assistant", [{"reasoningContent": {"redactedContent": "xx"}}, {"text": "a"}])],
        [{"role": "model", "parts": [{"thoughtSignature": "xx"}, {"text": "a"}]}],
        [{"type": "reasoning", "summary": [], "encrypted_content": "xx"}, say("assistant", "a")],
    ],
)
def test_hidden_reasoning_is_noted(turns):
    conversation = read(*turns)
    assert (conversation.messages, codes(conversation)) == ([say("assistant", "a")], ["dropped_content"])


@pytest.mark.parametrize(
    "turn",
    [
        say("user", [{"type": "file", "text": "not text"}]),
        say("user", [{"document": {"name": "a.pdf"}}]),
        say("user", [{"type": "tool_result", "content": [{"type": "search_result"}]}]),
        {"parts": [{"inline_data": {"mime_type": "application/pdf", "data": "QUJD"}}]},
        {"type": "web_search_call"},
    ],
)
def test_unknown_parts(turn):
    assert read(HI, turn).code == "unknown_part"


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        ("hi", "a string, not an object"),
        ({"content": "a"}, "no role"),
        (say(["user"], "a"), "role is a list"),
        (say("assistant", 42), "content is a number"),
        (say("assistant", float("nan")), "content is NaN"),
        (say("tool", {"at": 6}), "content is an object"),
        (say("assistant", None, tool_calls=[]), "content is null"),
        (say("assistant", "", tool_calls=[{"function": {}}]), "name is null"),
        ({"from": "function_call", "value": "{oops"}, "not valid JSON"),
        ({"from": "human", "value": "a", "content": {"a": 1}}, "both a 'value' and a different 'content'"),
    ],
)
def test_invalid_messages(turn, cause):
    error = read(HI, turn)
    assert error.code == "invalid_record"
    assert str(error).startswith("message 2 of 'messages'") and cause in str(error)


@pytest.mark.parametrize("tools", [TIDE, [TIDE], json.dumps(TOOLS), [json.dumps(TIDE)], [{"function": TIDE}]])
def test_tool_definitions(tools):
    assert json.dumps(read(HI, tools=tools).tools) == json.dumps(TOOLS)


@pytest.mark.parametrize("tools", [None, "", "[]", "null", []])
def test_empty_tools_are_none(tools):
    assert read(HI, tools=tools).tools is None


@pytest.mark.parametrize(
    "tool", [{"type": "web_search"}, {"googleSearch": {}}, {"type": "bash_1", "name": "bash"}]
)
def test_a_providers_own_tool_is_noted(tool):
    conversation = read(HI, tools=[tool, TIDE])
    assert (conversation.tools, codes(conversation)) == (TOOLS, ["dropped_content"])


def test_template_arguments():
    stored = '{"enable_thinking": false, "effort": null}'
    assert read(HI, chat_template_kwargs=stored).template_args == {"enable_thinking": False}
    assert "not an object" in str(read(HI, chat_template_kwargs=[1]))
