"""What the parser promises for any input."""

import copy

from tokstat.errors import RecordError
from tokstat.findings import KINDS
from tokstat.samples import Document, TokenIds


def checked(parse, record):
    """The sample or the error, once it has been held against `Conversation`'s docstrings."""
    before = copy.deepcopy(record)
    try:
        result = parse(record)
    except RecordError as error:
        assert error.__cause__ is None, "only the last-resort guard caught this"
        assert KINDS[error.code].severity == "error"
        result = error
    else:
        for side in result.sides:
            _check(side)
    assert repr(record) == repr(before)
    return result


def _check(side):
    assert all(KINDS[finding.code].severity != "error" for finding in side.findings)
    if isinstance(side, Document):
        assert isinstance(side.text, str)
    elif isinstance(side, TokenIds):
        assert side.ids
    else:
        _check_conversation(side)


def _check_conversation(conversation):
    messages = conversation.messages
    assert messages
    placed = []
    for message in messages:
        assert isinstance(message["role"], str) and message["role"]
        assert None not in message.values()
        assert isinstance(message.get("reasoning_content", ""), str)
        for call in message.get("tool_calls", ()):
            assert isinstance(call["function"]["name"], str) and "arguments" in call["function"]
        if not isinstance(message["content"], str):
            media = [part for part in message["content"] if part["type"] != "text"]
            assert media and all(len(part) == 1 for part in media)
            assert all(isinstance(part["text"], str) for part in message["content"] if part not in media)
            placed += [part["type"] for part in media]
    assert placed == [ref.kind for ref in conversation.media[: len(placed)]]
    assert conversation.tools != []
    assert all(isinstance(tool["function"]["name"], str) for tool in conversation.tools or ())
    assert conversation.completion_start in (None, *range(len(messages)))
    if (stored := conversation.stored_messages) is None:
        assert conversation.stored_tools is None
    else:
        assert not conversation.media
        assert [turn["role"] for turn in stored] == [message["role"] for message in messages]
        assert all(one is other or one != other for one, other in zip(stored, messages, strict=True))
        assert stored is messages or stored != messages
        assert len(conversation.stored_tools or ()) == len(conversation.tools or ())
