"""A template's output for one sequence of roles, with holes for the contents."""

from collections.abc import Iterable
from itertools import compress, count, repeat
from operator import contains

from tokstat.templates.rendered import Rendered
from tokstat.templates.tracing import FIRST_SYMBOL, SYMBOL, Opaque, Trace


class Skeleton:
    def __init__(self, trace: Trace, labelled: Rendered, size: int) -> None:
        """`labelled` is the ordinary render of the `size` symbols: the same but for derived symbols."""
        origins = list(range(size))
        for derived in trace.derived:
            origins.append(origins[derived.parent])
        underived = trace.text.translate(
            {FIRST_SYMBOL + at: FIRST_SYMBOL + to for at, to in enumerate(origins)}
        )
        if underived != "".join(labelled.pieces):
            raise Opaque
        self._guards = sorted(trace.guards)
        self._derived = [
            (parent, getattr(str, method), characters) for parent, method, characters in trace.derived
        ]
        self._constants: list[str] = []
        order, at = [], 0
        for piece in labelled.pieces:
            own = trace.text[at : at + len(piece)]
            at += len(piece)
            if not SYMBOL.search(own):
                order.append(size + len(trace.derived) + len(self._constants))
                self._constants.append(own)
            elif len(own) == 1:
                order.append(ord(own) - FIRST_SYMBOL)
            else:
                raise Opaque
        self._order, self._labelled = order, labelled

    def fill(self, turns: list[list[str]]) -> list[Rendered | None]:
        """The renders of contents that are not blank, or None where the template would look into one."""
        columns: list[Iterable[str]] = [*turns]
        for parent, strip, characters in self._derived:
            columns.append([*map(strip, columns[parent], repeat(characters))])
        columns += map(repeat, self._constants)
        rendered = self._labelled.with_pieces([columns[at] for at in self._order], len(turns[0]))
        for turn, literal in self._guards:
            for at in compress(count(), map(contains, turns[turn], repeat(literal))):
                rendered[at] = None
        return rendered
