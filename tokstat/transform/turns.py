"""Planning where to split a conversation, from the tokens of each of its messages."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from tokstat.conversation import Message, trains_on
from tokstat.roles import PREAMBLE_ROLES, RESULT_ROLES


class Step(NamedTuple):
    """What is never split: a reply, the messages that lead up to it, and the results of its calls."""

    start: int
    stop: int
    request: range
    """The user's messages that the reply works on, if they lie before `start`."""
    trained: bool


class Piece(NamedTuple):
    """Steps from `start` to `stop`, after those from `context` on, which are repeated but not trained."""

    context: int
    start: int
    stop: int


def is_result(message: Message) -> bool:
    if message["role"] == "user":  # Where the roles have no `tool`, as in Hermes' data.
        return isinstance(content := message["content"], str) and content.startswith("<tool_response>")
    return message["role"] in RESULT_ROLES


class Turns:
    """A conversation as a preamble, which every piece gets, and steps."""

    def __init__(self, messages: Sequence[Message]) -> None:
        roles = ["tool" if is_result(message) else message["role"] for message in messages]
        self.preamble = next((at for at, role in enumerate(roles) if role not in PREAMBLE_ROLES), len(roles))
        self.steps: list[Step] = []
        starts = _step_starts(messages, roles, self.preamble)
        request = range(0)
        for start, stop in zip(starts, [*starts[1:], len(roles)], strict=False):
            own = roles[start:stop]
            asks = "user" in (own[: own.index("assistant")] if "assistant" in own else own)
            trained = any(map(trains_on, messages[start:stop]))
            self.steps.append(Step(start, stop, range(0) if asks else request, trained))
            for at in range(start, stop):
                if roles[at] == "user":
                    request = range(request.start if request and request.stop == at else at, at + 1)

    @property
    def everything(self) -> Piece:
        return Piece(0, 0, len(self.steps))

    def messages(self, piece: Piece) -> list[int]:
        first = self.steps[piece.context]
        return [*range(self.preamble), *first.request, *range(first.start, self.steps[piece.stop - 1].stop)]

    def trains(self, piece: Piece) -> bool:
        return any(step.trained for step in self.steps[piece.start : piece.stop])

    def plan(self, within: Piece, sizes: Sequence[int], room: int, context: int) -> Iterator[Piece]:
        """Pieces that share out the steps of `within`, with up to `context` repeated steps in each.

        `sizes` has each message's tokens, and `room` is what a piece may have after its preamble. A step
        that is too long even alone is a piece all the same, and so are untrained steps that found no room.
        """
        steps, sums = self.steps, [0, *accumulate(sizes)]

        def fits(first: int, stop: int) -> bool:
            start, _, request, _ = steps[first]
            return sums[steps[stop - 1].stop] - sums[start] + sums[request.stop] - sums[request.start] <= room

        at = within.start
        while at < within.stop:
            reply = next((step for step in range(at, within.stop) if steps[step].trained), None)
            if reply is None:
                yield Piece(at, at, within.stop)
                return
            first, earliest = reply, max(within.context, min(at, reply - context))
            while first > earliest and fits(first - 1, reply + 1):
                first -= 1
            if first > at:
                yield Piece(at, at, first)
            stop = reply + 1
            while stop < within.stop and fits(first, stop + 1):
                stop += 1
            # Untrained steps are of more use before the next reply than after the last one.
            if any(step.trained for step in steps[stop : within.stop]):
                while not steps[stop - 1].trained:
                    stop -= 1
            yield Piece(first, max(first, at), stop)
            at = stop


def _step_starts(messages: Sequence[Message], roles: list[str], preamble: int) -> list[int]:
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
