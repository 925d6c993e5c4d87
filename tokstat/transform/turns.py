"""Planning where to split a conversation, from the tokens of each of its messages."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from tokstat.conversation import Message
from tokstat.roles import PREAMBLE_ROLES, RESULT_ROLES


class TurnGroup(NamedTuple):
    """What is never split: a reply, the messages that lead up to it, and the results of its calls."""

    start: int
    stop: int
    request: range
    """The user's messages that the reply works on, if they lie before `start`."""
    trained: bool


class PlannedPiece(NamedTuple):
    """Groups from `start` to `stop`, after those from `context` on, which are repeated but not trained."""

    context: int
    start: int
    stop: int


def is_result(message: Message) -> bool:
    if message["role"] == "user":  # Where the roles have no `tool`, as in Hermes' data.
        return isinstance(content := message["content"], str) and content.startswith("<tool_response>")
    return message["role"] in RESULT_ROLES


class SplitPlanner:
    """A conversation as a preamble, which every piece gets, and groups of turns."""

    def __init__(
        self, messages: Sequence[Message], trained: Sequence[bool], ends_in_reply: bool = False
    ) -> None:
        """`trained` is for each message. With `ends_in_reply`, no piece ends in a tool's result."""
        roles = ["tool" if is_result(message) else message["role"] for message in messages]
        self.preamble = next((at for at, role in enumerate(roles) if role not in PREAMBLE_ROLES), len(roles))
        self._instructions = [at for at in range(self.preamble, len(roles)) if roles[at] in PREAMBLE_ROLES]
        """The system messages in mid-conversation, each of which holds for all that follows it."""
        self.groups: list[TurnGroup] = []
        starts = _group_starts(messages, roles, self.preamble)
        starts = starts[:1] + [at for at in starts[1:] if not (ends_in_reply and roles[at - 1] == "tool")]
        request = range(0)
        for start, stop in zip(starts, [*starts[1:], len(roles)], strict=False):
            own = roles[start:stop]
            asks = "user" in (own[: own.index("assistant")] if "assistant" in own else own)
            self.groups.append(
                TurnGroup(start, stop, range(0) if asks else request, any(trained[start:stop]))
            )
            for at in range(start, stop):
                if roles[at] == "user":
                    request = range(request.start if request and request.stop == at else at, at + 1)

    @property
    def everything(self) -> PlannedPiece:
        return PlannedPiece(0, 0, len(self.groups))

    def _carried(self, group: int) -> list[int]:
        """The earlier messages that a piece needs if it begins with this group, apart from the preamble."""
        first = self.groups[group]
        return sorted([*first.request, *(at for at in self._instructions if at < first.start)])

    def messages(self, piece: PlannedPiece) -> list[int]:
        own = range(self.groups[piece.context].start, self.groups[piece.stop - 1].stop)
        return [*range(self.preamble), *self._carried(piece.context), *own]

    def trains(self, piece: PlannedPiece) -> bool:
        return any(group.trained for group in self.groups[piece.start : piece.stop])

    def follow_up(self, group: int) -> range:
        """The groups that answer the user's new request in this one, if it has one."""
        if group >= len(self.groups) or self.groups[group].request:
            return range(0)
        later = range(group + 1, len(self.groups))
        return range(group, next((at for at in later if not self.groups[at].request), len(self.groups)))

    def plan(
        self, within: PlannedPiece, sizes: Sequence[int], room: int, context: int
    ) -> Iterator[PlannedPiece]:
        """Pieces that share out the groups of `within`, with up to `context` repeated groups in each.

        `sizes` has each message's tokens, and `room` is what a piece may have after its preamble. A group
        that is too long even alone is a piece all the same, and so are untrained groups that found no room.
        """
        groups, sums = self.groups, [0, *accumulate(sizes)]

        def fits(first: int, stop: int) -> bool:
            carried = sum(sizes[at] for at in self._carried(first))
            return sums[groups[stop - 1].stop] - sums[groups[first].start] + carried <= room

        at = within.start
        while at < within.stop:
            reply = next((group for group in range(at, within.stop) if groups[group].trained), None)
            if reply is None:
                yield PlannedPiece(at, at, within.stop)
                return
            first, earliest = reply, max(within.context, min(at, reply - context))
            while first > earliest and fits(first - 1, reply + 1):
                first -= 1
            if first > at:
                yield PlannedPiece(at, at, first)
            stop = reply + 1
            while stop < within.stop and fits(first, stop + 1):
                stop += 1
            # Untrained groups are of more use before the next reply than after the last one.
            if any(group.trained for group in groups[stop : within.stop]):
                while not groups[stop - 1].trained:
                    stop -= 1
            yield PlannedPiece(first, max(first, at), stop)
            at = stop


def _group_starts(messages: Sequence[Message], roles: list[str], preamble: int) -> list[int]:
    starts = [preamble] if preamble < len(roles) else []
    callers: dict[str, int] = {}
    reply = None
    for at in range(preamble, len(roles)):
        if roles[at] == "tool":
            caller = callers.get(str(messages[at].get("tool_call_id")), reply)
            while caller is not None and starts[-1] > caller:  # Something came between a call and its result.
                starts.pop()
            continue
        calls_again = roles[at] == "assistant" and reply == at - 1 and messages[at - 1].get("tool_calls")
        if reply is not None and reply >= starts[-1] and not calls_again:
            starts.append(at)
        if roles[at] == "assistant":
            reply = at
            for call in messages[at].get("tool_calls", ()):
                if call.get("id") is not None:
                    callers[str(call["id"])] = at
    return starts
