"""A template's output for one sequence of roles, with holes for the contents."""

from collections.abc import Sequence
from operator import itemgetter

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
        self._arrange = itemgetter(*order) if len(order) > 1 else lambda values: (values[order[0]],)
        self._codes, self._notes = labelled.codes, labelled.notes

    def fill(self, contents: Sequence[str]) -> Rendered | None:
        """The render of these contents, none of them blank, or None if the template would look into one."""
        for index, literal in self._guards:
            if literal in contents[index]:
                return None
        values = [*contents]
        for parent, strip, characters in self._derived:
            values.append(strip(values[parent], characters))
        return Rendered(self._arrange(values + self._constants), self._codes, None, self._notes)
