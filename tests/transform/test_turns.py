"""Which messages go together. A conversation is spelt with a letter for each message, of ten tokens each."""

import pytest

from tokstat.conversation import trains_on
from tokstat.transform.turns import SplitPlanner

MESSAGES = {
    "s": {"role": "system", "content": ""},
    "u": {"role": "user", "content": ""},
    "a": {"role": "assistant", "content": ""},
    "w": {"role": "assistant", "content": "", "weight": 0},
    "c": {"role": "assistant", "content": "", "tool_calls": [{"id": "1"}]},
    "t": {"role": "tool", "content": "", "tool_call_id": "1"},
    "e": {"role": "environment", "content": ""},
    "r": {"role": "user", "content": "<tool_response>"},
}


@pytest.mark.parametrize(
    ("letters", "room", "context", "expected"),
    [
        ("suauaua", 40, 0, [[0, 1, 2, 3, 4], [0, 5, 6]]),
        ("suctctta", 40, 0, [[0, 1, 2, 3], [0, 1, 4, 5, 6], [0, 1, 7]]),
        ("uauctct", 30, 0, [[0, 1], [2, 3, 4], [2, 5, 6]]),
        ("uuctct", 40, 0, [[0, 1, 2, 3], [0, 1, 4, 5]]),
        ("uarara", 30, 0, [[0, 1, 2], [0, 3, 4], [0, 5]]),
        ("ucuta", 20, 0, [[0, 1, 2, 3], [2, 4]]),
        ("ucctta", 20, 0, [[0, 1, 2, 3, 4], [0, 5]]),
        ("uauaua", 40, 1, [[0, 1, 2, 3], [2, 3, 4, 5]]),
        ("uauaua", 30, 1, [[0, 1], [2, 3], [4, 5]]),
        ("uwuwua", 40, 0, [[0, 1], [2, 3, 4, 5]]),
        ("uauwua", 40, 0, [[0, 1], [2, 3, 4, 5]]),
        ("ucecea", 30, 0, [[0, 1, 2], [0, 3, 4], [0, 5]]),
        ("uasuauaua", 30, 0, [[0, 1], [2, 3, 4], [2, 5, 6], [2, 7, 8]]),
        ("uauau", 30, 0, [[0, 1], [2, 3, 4]]),
    ],
)
def test_pieces(letters, room, context, expected):
    messages = [MESSAGES[letter] for letter in letters]
    turns = SplitPlanner(messages, [*map(trains_on, messages)])
    planned = turns.plan(turns.everything, [10] * len(letters), room, context)
    assert [turns.messages(piece) for piece in planned] == expected
