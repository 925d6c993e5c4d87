"""Chooses a record's shape and reads it.

A record's keys rule out most shapes. That is worked out once for each set of keys, as a `DetectionPlan`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats import calls, catalog
from tokstat.formats.catalog import Has, Shape, ShapeReader, Test
from tokstat.formats.layout import LABEL_KEYS, KeyLayout
from tokstat.formats.unread import Spare, check_unread, spare_columns
from tokstat.formats.values import Record, as_object, column, filled, fold, is_flag, loose_json, pick
from tokstat.samples import Sample

_MAX_PLANS = 512
_USUAL = frozenset((str, list))


class PossibleShape(NamedTuple):
    """A shape that a record's keys allow, and the column that has to hold something for it."""

    key: str
    has: Has
    fits: Test | None
    read: ShapeReader
    spare: Spare
    shape: Shape


@dataclass(slots=True)
class DetectionPlan:
    layout: KeyLayout
    candidates: tuple[PossibleShape, ...]
    needs_folding: bool


class Detector:
    def __init__(self, named: frozenset[str] = frozenset()) -> None:
        """`named` are the columns that --field reads."""
        self._named = named
        self._plans: dict[tuple[Any, ...], DetectionPlan] = {}
        self._spare: dict[tuple[KeyLayout, str], Spare] = {}

    def plan(self, keys: tuple[Any, ...]) -> DetectionPlan:
        if (plan := self._plans.get(keys)) is None:
            if len(self._plans) >= _MAX_PLANS:
                self._plans, self._spare = {}, {}
            names = tuple(fold(dict.fromkeys(keys)))
            layout = KeyLayout(names)
            self._plans[keys] = plan = DetectionPlan(layout, tuple(self._candidates(layout)), names != keys)
        return plan

    def _candidates(self, layout: KeyLayout) -> Iterator[PossibleShape]:
        """A table of mixed shapes has all their columns, so empty ones count only if nothing else fits."""
        shapes = [shape for shape in _ORDER if shape.needs is None or shape.needs(layout)]
        keyed = [(shape, key) for shape in shapes for key in layout.present(shape.keys)]
        spare = [self.spare(shape, layout, key) for shape, key in keyed]
        for has in (filled, _is_text_or_list):
            for (shape, key), unread in zip(keyed, spare, strict=True):
                yield PossibleShape(key, has, shape.fits, shape.read, unread, shape)

    def spare(self, shape: Shape, layout: KeyLayout, key: str) -> Spare:
        """Of several columns that compete for one place, any may be left unread."""
        if shape in catalog.TOKEN_SHAPES:  # Text beside the ids is what they were made from.
            return ()
        groups = [layout.present(group) for group in shape.takes]
        read = {key, *self._named, *(group[0] for group in groups if len(group) == 1)}
        return spare_columns(
            sorted(layout.names - read - {*(shape.more_keys(layout) if shape.more_keys else ())})
        )

    def detect(self, stored: Mapping[Any, Any], prefix: str = "") -> Sample | None:
        """The record in the first shape that fits, or None. `prefix` is its path inside another record."""
        plan = self._plans.get(keys := tuple(stored)) or self.plan(keys)
        record: Any = fold(stored) if plan.needs_folding else stored
        layout = plan.layout
        for key, has, fits, read, spare, _ in plan.candidates:
            value = record[key]
            if not (type(value) in _USUAL and value) and not has(value):
                continue
            if fits is not None and not fits(record, layout, key, has):
                continue
            if (sample := read(record, layout, key)) is None:
                continue
            if layout.labels and isinstance(sample, Conversation):
                _mark_kto(sample, record, layout)
            if spare:
                check_unread(sample, record, spare, prefix)
            return sample
        return None

    def read_as(self, name: str, record: Record) -> Sample | None:
        """The record in the shape that --format names. Its keys are in lower case."""
        if name == "kto":
            if not is_flag(record[key := column(record, LABEL_KEYS)]):
                raise RecordError(f"{key!r} is not true, false, 1 or 0")
            return self.detect(record)
        shape, layout = BY_NAME[name], self.plan(tuple(record)).layout
        key = column(record, shape.keys)
        if (sample := shape.read(record, layout, key)) is not None:
            self.check(sample, record, shape, layout, key)
        return sample

    def check(self, sample: Sample, record: Record, shape: Shape, layout: KeyLayout, key: str) -> None:
        """Notes the unread columns of a record whose shape was given. A detector is given only one."""
        if (spare := self._spare.get((layout, key))) is None:
            spare = self._spare[layout, key] = self.spare(shape, layout, key)
        if spare:
            check_unread(sample, record, spare)

    def columns_read(self, record: Record, shape: Shape | None) -> tuple[set[str], set[str]]:
        """The columns that `shape`, or else the detected one, may read, and the rivals among them."""
        plan = self.plan(tuple(record))
        layout = plan.layout
        if shape is None:
            for key, has, fits, *_, candidate in plan.candidates:
                if has(record[key]) and (fits is None or fits(record, layout, key, has)):
                    shape = candidate
                    break
            else:
                return set(self._named), set()
        more = shape.more_keys(layout) if shape.more_keys else ()
        groups = (layout.present(group) for group in (shape.keys, *shape.takes))
        rivals = {key for group in groups if len(group) > 1 for key in group}
        return {*self._named, *shape.keys, *more}.union(*shape.takes), rivals


def _is_text_or_list(value: Any) -> bool:
    return isinstance(value, (str, list))


def _mark_kto(conversation: Conversation, record: Record, layout: KeyLayout) -> None:
    key, messages = pick(record, layout.labels), conversation.messages
    if key is None or not is_flag(record[key]):
        return
    if messages[-1]["role"] == "assistant":
        conversation.shape = "kto"
        if conversation.completion_start is None:
            conversation.completion_start = len(messages) - 1


def _batch(record: Record, layout: KeyLayout, key: str) -> Sample | None:
    request = fold(as_object(loose_json(record[key]), repr(key)))
    sample = calls.without_chat(request, record.get("url")) or _INNER.detect(request, f"{key}.")
    if sample is None:
        return None
    calls.add_reply(sample, record)
    for side in sample.sides:
        side.shape = "batch"
        if isinstance(side, Conversation):
            side.stored_messages = side.stored_tools = None
    return sample


_BATCH = Shape(
    calls.REQUEST_KEYS,
    _batch,
    (calls.REPLY_KEYS,),
    fits=lambda record, layout, key, has: isinstance(loose_json(record[key]), dict),
)
_ORDER = (*catalog.SHAPES, _BATCH, catalog.TEXT)
_INNER = Detector()
BY_NAME = catalog.NAMED | {"batch": _BATCH}
