"""What a Conversation says of the record: its stored form, and where its completion starts."""

import json

import numpy as np
import pytest

from tests.formats.contract import checked
from tests.formats.shapes import TOOLS, call, say
from tokstat.formats import make_parser
from tokstat.samples import Document

parse = make_parser()
BRIEF, HI, HELLO = say("system", "Be brief."), say("user", "Hi"), say("assistant", "Hello")
MORE, WHAT = say("user", "And?"), say("assistant", "What?")
PARTS = say("user", [{"type": "text", "text": "H"}, {"type": "text", "text": "i"}])
ASKS = say("assistant", "", tool_calls=[call("tide", {"port": None}, id="c1")], reasoning_content="Hm.")


def test_an_agent_record_in_normal_form_is_not_copied():
    messages = [BRIEF, HI, ASKS, say("tool", "6", tool_call_id="c1"), say("assistant", "Six.", weight=1)]
    conversation = parse({"messages": messages, "tools": TOOLS})
    assert conversation.messages is conversation.stored_messages is messages
    assert conversation.tools is conversation.stored_tools is TOOLS


@pytest.mark.parametrize(
    "turn",
    [
        PARTS,
        say("assistant", "a", reasoning="Hm."),
        say("assistant", "a", tool_calls=None),
        ASKS | {"content": None},
        say("assistant", "", tool_calls=[{"name": "tide", "arguments": {}}]),
        say("assistant", None, function_calls="tide()"),
    ],
)
def test_only_the_message_that_changes_has_two_forms(turn):
    stored = [BRIEF, turn, say("environment", "6"), HELLO]
    conversation = checked(parse, {"messages": stored})
    assert [one is other for one, other in zip(conversation.stored_messages, stored, strict=True)] == [
        True
    ] * 4
    same = [one is other for one, other in zip(conversation.messages, stored, strict=True)]
    assert same == [True, False, True, True]


@pytest.mark.parametrize(
    ("columns", "stored"),
    [
        ({"tools": []}, []),
        ({"tools": "[]"}, []),
        ({"tools": None}, None),
        ({"tools": json.dumps(TOOLS)}, TOOLS),
        ({"tools": [TOOLS[0]["function"]]}, [TOOLS[0]["function"]]),
        ({"tool_defs": [TOOLS[0]["function"]]}, TOOLS),
    ],
)
def test_stored_tools(columns, stored):
    assert checked(parse, {"messages": [HI], **columns}).stored_tools == stored


def test_the_columns_of_a_pair_are_stored_together():
    chosen, rejected = checked(
        parse, {"prompt": [PARTS], "chosen": [HELLO], "rejected": WHAT, "tools": []}
    ).sides
    assert (chosen.stored_messages, rejected.stored_messages) == ([PARTS, HELLO], [PARTS, WHAT])
    assert chosen.stored_tools == rejected.stored_tools == []
    assert checked(parse, {"prompt": [PARTS], "completion": [HELLO]}).stored_messages == [PARTS, HELLO]


def test_the_arrays_of_a_frame_are_stored_as_lists():
    turn = ASKS | {"tool_calls": np.array(ASKS["tool_calls"] * 2)}
    conversation = parse({"messages": np.array([HI, turn]), "tools": np.array(TOOLS * 2)})
    assert json.dumps(conversation.stored_messages) == json.dumps(conversation.messages)
    assert conversation.stored_tools == TOOLS * 2


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [say("User", "Hi")]},
        {"messages": [HI], "system": "Be brief."},
        {"messages": [say("user", "<image>")], "images": ["a.png"]},
        {"messages": [say("user", [{"type": "image", "image": "a.png"}])]},
        {"messages": [say("user", [{"type": "tool_result", "content": "6"}])]},
        {"messages": [HI, HELLO, say("tool_call", '{"name": "tide"}')]},
        {"conversations": [{"from": "human", "value": "Hi"}]},
        {"prompt": [HI], "completion": "Hello"},
        {"prompt": "Hi", "completion": [HELLO]},
        {"body": {"messages": [HI]}},
        {"input": [HI]},
    ],
)
def test_other_records_have_no_stored_form(record):
    assert checked(parse, record | {"tools": TOOLS}).stored_messages is None


@pytest.mark.parametrize(
    ("record", "start"),
    [
        ({"messages": [HI, HELLO, MORE, WHAT]}, None),
        ({"prompt": [HI, HELLO, MORE]}, None),
        ({"instruction": "a", "output": "b", "history": [["c", "d"]]}, None),
        ({"query": "a", "response": "b", "history": [["c", "d"]]}, None),
        ({"prompt": "Hi", "completion": "Hello", "system": "Be brief."}, 2),
        ({"prompt": [HI, HELLO, MORE], "completion": [ASKS, say("tool", "6"), WHAT]}, 3),
        ({"messages": [HI, HELLO, MORE, WHAT], "label": False}, 3),
        ({"prompt": [HI], "completion": [HELLO, MORE, WHAT], "label": False}, 1),
        ({"input": [HI, HELLO, MORE], "output": [WHAT], "instructions": "Be brief."}, 4),
        ({"request": {"messages": [HI, HELLO, MORE]}, "response": {"choices": [{"message": WHAT}]}}, 3),
        ({"prompt": [HI, HELLO, MORE], "chosen": "a", "rejected": "b", "system": "Be brief."}, 4),
        ({"prompt": [HI], "chosen": [HELLO, MORE, HELLO], "rejected": [HELLO, MORE, WHAT]}, 1),
        ({"chosen": [HI, HELLO, MORE, HELLO], "rejected": [HI, HELLO, MORE, WHAT]}, 3),
        ({"prompt": "Hi", "chosen": [HI, HELLO, MORE, HELLO], "rejected": [HI, WHAT]}, 1),
        ({"chosen": [HI, HELLO], "rejected": [HI, HELLO], "system": "Be brief."}, 2),
        ({"chosen": [HI, HELLO], "rejected": [MORE, WHAT]}, 1),
        ({"messages": [HI, HELLO, MORE, HELLO], "rejected_response": "What?"}, 3),
        ({"chosen": "\n\nHuman: a\n\nAssistant: b", "rejected": "\n\nHuman: a\n\nAssistant: c"}, 1),
        ({"chosen": "One text.", "rejected": "Another."}, None),
    ],
)
def test_completion_start(record, start):
    sides = checked(parse, record).sides
    assert {None if isinstance(side, Document) else side.completion_start for side in sides} == {start}
