"""The types in the columns of records, and those at which `datasets` refuses a file of JSON.

`datasets` gives each column, and each key inside one, a single type. It takes the types from the start of the
first file, and casts the rest to them. Since 4.7 it keeps values that have no common type as JSON.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import chain, compress, count, repeat
from math import isfinite
from operator import is_, not_
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tokstat.text import excerpt

P = TypeVar("P")
Keys = tuple[str | None, ...]
"""The way to a value. None stands for every item of a list."""

START_BYTES = 10 << 20
"""`datasets` takes the types from the lines of JSONL that start within these."""
DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d){0,2}(Z|[+-]\d\d(:?\d\d)?)?)?")
NUMBER = re.compile(r"\s*[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)\s*", re.IGNORECASE | re.ASCII)
TOKEN_COLUMNS = ("_ids", "_mask", "labels")
"""The ends of their names."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_ABSENT = object()


class ValueType(Enum):
    NULL = "null"
    BOOLEAN = "true or false"
    NUMBER = "a number"
    TEXT = "text"
    BYTES = "bytes"
    LIST = "a list"
    OBJECT = "an object"
    # A value has one of the types above, and can have some of these too.
    FLOAT = "a number with a point"
    FRACTION = "a fraction"
    NOT_FINITE = "NaN or Infinity"
    HUGE = "a whole number beyond 64 bits"
    NOT_DATE = "text that is no date"
    NOT_NUMERAL = "text that is no number"
    SURROGATE = "text with a lone surrogate"
    UNEVEN = "an object that lacks a key"


_V = ValueType
_BASIC = {
    type(None): _V.NULL, bool: _V.BOOLEAN, int: _V.NUMBER, float: _V.NUMBER, str: _V.TEXT, bytes: _V.BYTES,
    list: _V.LIST, dict: _V.OBJECT,
}  # fmt: skip
_FILLED = frozenset(_BASIC.values()) - {_V.NULL}
_NESTED = frozenset((_V.LIST, _V.OBJECT))

ColumnTypes = dict[Keys, dict[ValueType, P]]
"""For each column and each key inside one, where each type first occurs."""


def column_types(records: Sequence[Any], storable: bool = False) -> ColumnTypes[int]:
    """With positions in `records`. `storable` also looks for the values that Arrow cannot read or store."""
    found: ColumnTypes[int] = {}

    def walk(keys: Keys, values: Sequence[Any], owners: Any) -> None:
        """`owners` has the record of each value. Each step takes all the values, for speed."""
        types = [*map(type, values)]
        distinct = set(types)
        for kind in filter(_BASIC.__contains__, distinct):
            own, own_owners = values, owners
            if len(distinct) > 1:
                chosen = [*map(is_, types, repeat(kind))]
                own, own_owners = [*compress(values, chosen)], owners[np.array(chosen)]
            firsts = found.setdefault(keys, {})
            for value_type, marks in chain([(_BASIC[kind], [True])], _finer_types(kind, own, storable)):
                if (at := next(compress(count(), marks), None)) is not None:
                    first = int(own_owners[at])
                    firsts[value_type] = min(firsts.get(value_type, first), first)
            if kind is list and keys:
                if str(keys[-1]).endswith(TOKEN_COLUMNS):  # Token ids are many, and all alike.
                    own = [one[:1] if one and type(one[0]) is int else one for one in own]
                walk((*keys, None), [*chain.from_iterable(own)], own_owners.repeat([*map(len, own)]))
            elif kind is dict:
                for name, members, places in _members(own):
                    walk((*keys, str(name)), members, own_owners[places])

    walk((), records, np.arange(len(records)))
    found.pop((), None)
    return found


def _finer_types(kind: type, values: Sequence[Any], storable: bool) -> Iterator[tuple[ValueType, Any]]:
    """Each with whether the values have it, one by one and lazily."""
    if kind is float:
        yield _V.FLOAT, [True]
        yield _V.FRACTION, map(not_, map(float.is_integer, values))
        yield _V.NOT_FINITE, map(not_, map(isfinite, values)) if storable else ()
    elif kind is int and storable:
        yield _V.HUGE, map(not_, map(range(-1 << 63, 1 << 64).__contains__, values))
    elif kind is str:
        yield _V.NOT_DATE, map(not_, map(DATE.fullmatch, values))
        yield _V.NOT_NUMERAL, map(not_, map(NUMBER.fullmatch, values))
        if storable:
            yield _V.SURROGATE, (not text.isascii() and _SURROGATE.search(text) for text in values)
    elif kind is dict:
        yield _V.UNEVEN, map((len(set().union(*values)) or -1).__ne__, map(len, values))


def _members(objects: Sequence[dict[Any, Any]]) -> Iterator[tuple[Any, list[Any], Any]]:
    """Each key with its values, and an index of the objects that they are from."""
    names = set().union(*objects)
    if len(names) * len(objects) <= 4 * sum(map(len, objects)):
        for name in names:
            yield name, [*map(dict.get, objects, repeat(name), repeat(_ABSENT))], slice(None)
        return
    places = defaultdict(list)  # Most keys are in few objects, as with the arguments of many tools.
    for at, one in enumerate(objects):
        for name in one:
            places[name].append(at)
    yield from ((name, [objects[at][name] for at in own], own) for name, own in places.items())


def add_types(known: ColumnTypes[P], later: ColumnTypes[int], place: Callable[[int], P]) -> None:
    """Add the types of the records that follow. `place` is asked for those that are new."""
    before, after = _names_inside(known), _names_inside(later)
    for keys, firsts in later.items():
        own = known.setdefault(keys, {})
        if _V.OBJECT in own and _V.OBJECT in firsts and before[keys] != after[keys]:
            firsts = {_V.UNEVEN: firsts[_V.OBJECT]} | firsts
        own.update({value_type: place(at) for value_type, at in firsts.items() if value_type not in own})


def _names_inside(types: Mapping[Keys, Any]) -> dict[Keys, set[str | None]]:
    names = defaultdict(set)
    for keys in types:
        names[keys[:-1]].add(keys[-1])
    return names


class TypeConflict(NamedTuple, Generic[P]):
    place: P
    """Of the record at which loading fails."""
    keys: Keys
    found: str
    expected: str
    other_place: P | None = None
    """Of a record that has what is expected, or None if that is so for the whole start of the data."""


def column_name(keys: Keys) -> str:
    return repr(excerpt("".join("[]" if key is None else f".{key}" for key in keys)[1:], 120))


def first_conflict(conflicts: Iterator[TypeConflict[Any]]) -> TypeConflict[Any] | None:
    return min(conflicts, key=lambda one: (one.place, len(one.keys), str(one.keys)), default=None)


def mixed_types(types: ColumnTypes[Any]) -> Iterator[TypeConflict[Any]]:
    """Those that datasets 4.0 refuses wherever they are."""
    for keys, firsts in types.items():
        if len(found := sorted((firsts[one], one.value) for one in _FILLED.intersection(firsts))) > 1:
            (other_place, expected), (place, value_type) = found[:2]
            yield TypeConflict(place, keys, value_type, expected, other_place)


def late_types(start: ColumnTypes[Any], later: ColumnTypes[P], keeps_json: bool) -> Iterator[TypeConflict[P]]:
    """Those that cannot be cast to the types of the start. `keeps_json` is for datasets 4.7 and newer."""
    as_json = {keys for keys, firsts in start.items() if _V.UNEVEN in firsts}
    as_json |= {conflict.keys for conflict in mixed_types(start)}
    for keys, firsts in later.items():
        if keeps_json and any(keys[:depth] in as_json for depth in range(1, len(keys) + 1)):
            continue
        if len(keys) > 1 and _NESTED.isdisjoint(start.get(keys[:-1], ())):  # What holds it is judged.
            continue
        expected, refused = _refused(keys, start.get(keys, {}), keeps_json)
        if found := [(firsts[one], at, one.value) for at, one in enumerate(_V) if one in refused & {*firsts}]:
            place, _, value_type = min(found)
            yield TypeConflict(place, keys, value_type, expected)


def _refused(
    keys: Keys, start: Mapping[ValueType, Any], keeps_json: bool
) -> tuple[str, frozenset[ValueType]]:
    """What the start has in a column, and the types that cannot follow."""
    if not start and keys[-1] is not None:
        return "no such key", _FILLED | {_V.NULL}
    if not (filled := _FILLED.intersection(start)):
        return "no value", _FILLED
    if filled & _NESTED:
        return "lists" if _V.LIST in filled else "objects", _FILLED - filled
    if _V.NOT_DATE in start:
        return "text", frozenset() if keeps_json else _NESTED
    if _V.TEXT in filled:
        return "only dates", _NESTED | {_V.NOT_DATE}
    if _V.NUMBER in filled and _V.FLOAT not in start:
        return "only whole numbers", _NESTED | {_V.NOT_NUMERAL, _V.FRACTION}
    return "numbers" if _V.NUMBER in filled else _V.BOOLEAN.value, _NESTED | {_V.NOT_NUMERAL}


def change_at(value: Any, keys: Keys, convert: Callable[[Any], Any]) -> Any:
    """A copy in which the values at `keys` are converted, unless they are null."""
    if not keys:
        return None if value is None else convert(value)
    if (key := keys[0]) is None:
        return [change_at(item, keys[1:], convert) for item in value] if type(value) is list else value
    if type(value) is dict and key in value:
        return {**value, key: change_at(value[key], keys[1:], convert)}
    return value
