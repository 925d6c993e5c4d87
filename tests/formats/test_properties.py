import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats import shapes
from tests.formats.contract import checked
from tests.formats.shapes import say
from tokstat.errors import RecordError
from tokstat.formats import FORMATS, make_parser

parse = make_parser()


def assert_round_trip(writers, messages, tools=None):
    for name, write in writers.items():
        record = write(messages, tools) if tools else write(messages)
        conversation = checked(parse, record)
        assert (conversation.messages, conversation.tools, conversation.findings) == (messages, tools, ()), (
            name
        )
        assert make_parser(conversation.shape)(record) == conversation, name


@given(shapes.exchanges())
def test_an_exchange_is_the_same_in_every_shape(messages):
    assert_round_trip(shapes.WRITERS, messages)


@given(shapes.dialogues())
def test_a_dialogue_is_the_same_in_every_shape(messages):
    assert_round_trip(shapes.MULTI_TURN, messages)


@given(shapes.tool_dialogues())
def test_tool_use_is_the_same_in_every_shape(messages):
    assert_round_trip(shapes.AGENTIC, messages, shapes.TOOLS)


COLUMNS = [
    *(
        "messages",
        "conversations",
        "contents",
        "instruction",
        "input",
        "output",
        "prompt",
        "completion",
        "text",
    ),
    *("system", "tools", "history", "chosen", "rejected", "rejected_response", "label", "images", "video"),
    *("body", "input_ids", "labels", "chat_template_kwargs", "Input", "answer", "context", "id"),
]
WORDS = [
    *("role", "content", "from", "value", "parts", "type", "text", "name", "function", "tool_calls", "user"),
    *(
        "assistant",
        "image",
        "reasoning",
        "function_call",
        "tool_call",
        "tool_result",
        "source",
        "<image>",
        "",
    ),
]
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.binary()
    | st.dates()
    | st.sampled_from(WORDS),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3)
        | inner.map(lambda value: json.dumps(value, default=str))
    ),
    max_leaves=6,
)


def containers(value):
    if isinstance(value, (dict, list)):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


@settings(max_examples=300)
@given(shapes.exchanges(), st.sampled_from(list(shapes.WRITERS.values())), st.data())
def test_a_damaged_record_is_read_or_refused_and_never_changed(messages, write, data):
    record = write(messages)
    target = data.draw(st.sampled_from(list(containers(record))))
    if isinstance(target, dict):
        keys = COLUMNS if target is record else WORDS
        target[data.draw(st.sampled_from([*target, *keys]))] = data.draw(values)
    else:
        target.append(data.draw(values))
    result = checked(parse, record)
    checked(make_parser(data.draw(st.sampled_from(FORMATS.names()))), record)
    checked(make_parser(fields={"messages": "messages", "response": "output"}), record)
    if isinstance(record, dict) and not isinstance(result, RecordError):
        # The row of an in-memory dataset may be any mapping.
        assert repr(parse(type("Row", (dict,), {})(record))) == repr(result)


@pytest.mark.parametrize("padding", [{}, {"id": 7}, {"tools": None, "system": ""}, {"text": "rendered"}])
def test_the_commonest_record_is_not_copied(padding):
    messages = [say("user", "Hi"), say("assistant", "Hello")]
    conversation = parse({"messages": messages, **padding})
    assert conversation.messages is conversation.stored_messages is messages
