"""The calls of each tool, and the tokens of its definition, calls and results."""

from collections import Counter
from itertools import compress, count
from typing import Any

import numpy as np

from tokstat.arrays import Ints
from tokstat.conversation import Message
from tokstat.roles import RESULT_ROLES
from tokstat.segments import ITEM_BITS, ITEM_SHIFT, LABEL, MESSAGE_SHIFT
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.spans import Bools

UNKNOWN_TOOL = "(unknown)"
"""For a result that answers no call."""
_DEFINITION, _RESULT = LABEL["tool_definitions"], LABEL["tool"]
_NEXT_MESSAGE = 1 << MESSAGE_SHIFT - ITEM_SHIFT


def _name(holder: Any) -> str:
    try:
        function = holder.get("function", holder)
        name = function.get("name") or function.get("type")
    except AttributeError:
        return UNKNOWN_TOOL
    return name if type(name) is str else UNKNOWN_TOOL


def _add_turns(messages: list[Message], key: int, keys: list[int], names: list[str]) -> None:
    """Append the key and the tool of each call and each result."""
    by_id: dict[str, str] = {}
    waiting: list[str] = []
    for message in messages:
        key += _NEXT_MESSAGE
        if message["role"] in RESULT_ROLES:
            # Results that name neither a call nor a tool come in the order of the calls.
            in_order = (waiting.pop(0) if len(waiting) > 1 else waiting[0]) if waiting else UNKNOWN_TOOL
            named = len(message) > 2 and (by_id.get(str(message.get("tool_call_id"))) or message.get("name"))
            keys.append(key)
            names.append(named if type(named) is str else in_order)
        elif "tool_calls" in message and (calls := message["tool_calls"]):
            waiting = []
            for call in calls:
                waiting.append(name := _name(call))
                keys.append(key + len(waiting))
                if type(call) is dict and "id" in call:
                    by_id[str(call["id"])] = name
            names += waiting


class ToolUse:
    """The definitions, calls and results of a batch in columns.

    The key of each is its segments' message and item, with the messages numbered through the whole batch.
    Definitions are the items of an extra message before a sequence's first.
    """

    def __init__(self, counted: TokenBatch) -> None:
        conversations = counted.turns.conversations
        at = np.flatnonzero((counted.codes >> ITEM_SHIFT & ITEM_BITS > 0) | (counted.label == _RESULT))
        owner, own_keys = counted.owner[at], counted.codes[at] >> ITEM_SHIFT
        having = {*owner.tolist(), *compress(count(), [one and one.tools for one in conversations])}
        keys: list[int] = []
        names: list[str] = []
        sizes, base = np.zeros(len(conversations), np.int64), 0
        for sequence in sorted(having):
            if conversation := conversations[sequence]:
                names += map(_name, tools := conversation.tools or ())
                keys += range(base + 1, base + 1 + len(tools))
                _add_turns(conversation.messages, base, keys, names)
                sizes[sequence] = size = (len(conversation.messages) + 1) * _NEXT_MESSAGE
                base += size
        number = {name: at for at, name in enumerate(dict.fromkeys([UNKNOWN_TOOL, *names]))}
        self._names = [*number]
        # A last entry stands for the segments whose key is not found.
        key = np.array([*keys, base], np.int64)
        tool = np.array([*map(number.__getitem__, names), 0], np.int64)
        ends = sizes.cumsum()
        sequences = ends.searchsorted(key[:-1], "right")
        defines = key[:-1] - (ends - sizes)[sequences] < _NEXT_MESSAGE
        calls = ~defines & (key[:-1] & ITEM_BITS > 0)
        self._calls = sequences[calls], tool[:-1][calls]
        self._defined = np.divmod(np.unique((sequences * len(number) + tool[:-1])[defines]), len(number))

        is_definition, is_item = counted.label[at] == _DEFINITION, own_keys & ITEM_BITS > 0
        own_keys = np.where(is_definition, own_keys & ITEM_BITS, own_keys)
        wanted = np.where(own_keys < sizes[owner], (ends - sizes)[owner] + own_keys, base)
        place = key.searchsorted(wanted)
        self._owner, self._tokens = owner, counted.size[at]
        self._tool = np.where(key[place] == wanted, tool[place], 0)
        self._kinds = {"definition": is_definition, "call": is_item & ~is_definition, "result": ~is_item}

    def _by_name(self, tools: Ints, weights: Ints | None = None) -> Counter[str]:
        sums = np.bincount(tools, weights).astype(np.int64).tolist()
        return Counter({self._names[tool]: sums[tool] for tool in dict.fromkeys(tools.tolist())})

    def _tokens_of(self, chosen: Bools) -> Counter[str]:
        return self._by_name(self._tool[chosen], self._tokens[chosen])

    def result_tokens(self, sequence: int) -> Counter[str]:
        return self._tokens_of(self._kinds["result"] & (self._owner == sequence))

    def results_by_band(self, ends: Ints) -> dict[str, int]:
        """For the summary. `ends` has the end of each sequence's band of lengths, or -1 to leave it out."""
        chosen, tools = self._kinds["result"] & (ends[self._owner] >= 0), len(self._names)
        cells, places = np.unique((ends[self._owner] * tools + self._tool)[chosen], return_inverse=True)
        sums = zip(cells.tolist(), np.bincount(places, self._tokens[chosen]).tolist(), strict=True)
        return {f"band_results:{cell // tools}:{self._names[cell % tools]}": int(n) for cell, n in sums}

    def sums(self, shown: Bools) -> dict[str, int]:
        """For the summary, over the sequences that stand for counted records."""
        items = {"defined": self._defined, "calls": self._calls}
        groups = {kind: self._by_name(tools[shown[sequences]]) for kind, (sequences, tools) in items.items()}
        for kind, segments in self._kinds.items():
            groups[f"{kind}_tokens"] = self._tokens_of(segments & shown[self._owner])
        return {f"tool_{kind}:{name}": n for kind, group in groups.items() for name, n in group.items()}
