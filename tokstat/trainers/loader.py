"""The values that `datasets` changes as it loads JSON or CSV.

It gives each column one type, so what becomes of a value depends on the whole file and on the library's
release. These rules therefore only say what a value may become, from the records of one batch.
"""

import gc
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, repeat
from typing import Any, NamedTuple

from tokstat.sources.column_types import DATE, NUMBER, TOKEN_COLUMNS, Keys, change_at
from tokstat.sources.features import Feature

_FLAGS = {"true": True, "false": False}
_MISSING = frozenset({
    "", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>", "N/A",
    "NA", "NULL", "NaN", "None", "n/a", "nan", "null",
})  # fmt: skip
"""The cells that `pandas.read_csv` takes for missing values."""

_TURN_KEYS = frozenset(("role", "content", "from", "value"))
"""Templates read these by name, so their order changes nothing."""


class Change(NamedTuple):
    keys: Keys
    convert: Callable[[Any], Any]
    cause: str
    """Goes on from "the loader"."""
    by_column: bool = True
    """It only happens if the rest of the column is like this batch."""
    fix: str = "Parquet keeps values as they are"

    def apply(self, record: Any) -> Any:
        """A record as it would be loaded. The stored one is left as it is."""
        return change_at(record, self.keys, self.convert)


@dataclass(frozen=True)
class Loader:
    """How a trainer calls `load_dataset`."""

    na_filter: bool = True
    """Cells such as `N/A` are missing values."""
    parses_arrays: bool = True
    """A JSON array gets the types that JSONL gets. Under datasets 4.0 its dates stay text."""
    keeps_json: bool = True
    """Values that have no common type are kept as JSON. datasets 4.0 refuses them."""
    pads: Sequence[Mapping[str, Feature]] = ()
    """Empty, unless the template gets the nulls with which a table gives each object the keys of all the
    others. Then, for each dataset, the features of its first file if later ones are cast to them."""
    concatenates: Sequence[Sequence[str] | None] = ()
    """If it concatenates its datasets as they were loaded, the columns that it keeps of each, or None."""
    fillers: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """For each column at whose null the trainer stops, what a record can hold instead, or None."""

    def fillers_of(self, dataset: int) -> dict[str, Callable[[Any], Any]]:
        """Those for the columns that the trainer keeps of this dataset."""
        kept = self.concatenates[dataset] if self.concatenates else None
        return {name: fill for name, fill in self.fillers.items() if kept is None or name in kept}

    def changes(self, records: list[Any], container: str) -> Iterator[Change]:
        is_table = container.startswith(("csv", "tsv"))
        is_json = container.startswith("json" if self.parses_arrays else ("jsonl", "json objects"))
        if not (is_table or is_json):
            return
        records = _of_type(records, dict)
        for name in sorted(set().union(*records)):
            column = [*map(dict.get, records, repeat(name))]
            if is_table:
                yield from self._cells(name, set(_of_type(column, str)))
            elif not name.endswith(TOKEN_COLUMNS):  # Token ids are many, and stay as they are.
                yield from _column((name,), column)

    def _cells(self, name: str, cells: set[str]) -> Iterator[Change]:
        missing = cells & _MISSING if self.na_filter else set()
        if "" in missing:
            yield Change((name,), _replacing({"": None}), "reads empty cells as missing values", False)
        if words := dict.fromkeys(missing - {""}):
            yield Change(
                (name,), _replacing(words), "reads cells such as None and N/A as missing values", False
            )
        if not (filled := cells - missing):
            return
        if all(map(NUMBER.fullmatch, filled)):
            whole = not missing and all(re.fullmatch(r"\s*[+-]?\d{1,18}\s*", cell) for cell in filled)
            numbers = {cell: int(cell) if whole else float(cell) for cell in filled}
            yield Change((name,), _replacing(numbers), "reads cells such as 007 as numbers")
        elif all(cell.lower() in _FLAGS for cell in filled):
            flags = {cell: _FLAGS[cell.lower()] for cell in filled}
            yield Change((name,), _replacing(flags), "reads true and false as booleans")


def _replacing(values: dict[str, Any]) -> Callable[[Any], Any]:
    return lambda cell: values.get(cell, cell)


def _of_type(values: list[Any], kind: type) -> list[Any]:
    return [value for value in values if type(value) is kind]


def _column(keys: Keys, values: list[Any]) -> Iterator[Change]:
    """`values` are all that stand at one place in the records. Each step takes them all, for speed."""
    if type(None) in (types := set(map(type, values))):
        types.remove(type(None))
        values = [value for value in values if value is not None]
    if types == {str}:
        if all(map(DATE.fullmatch, values)):
            yield Change(keys, _as_date, "reads text such as 2024-01-02 as dates")
    elif types == {int, float}:
        yield Change(keys, _as_float, "reads whole numbers as decimals, such as 1.0, beside other decimals")
    elif types == {list}:
        yield from _column((*keys, None), [*chain.from_iterable(values)])
    elif types == {dict} and (orders := _orders_of_same_keys(values)):
        names = [*values[0]]
        if orders > 1 and not _TURN_KEYS.issuperset(names):
            yield Change(keys, lambda one: {key: one[key] for key in names}, "puts keys into one order")
        for name in names:
            yield from _column((*keys, name), [*map(dict.get, values, repeat(name))])
    elif types == {dict} or len(types) > 1:  # Arrow has no type for these, so they are kept as JSON text.
        if any(_reparsed(number) != number for number in _floats(values)):
            cause = "reads a number such as 2.78 as 2.7800000000000002"
            yield Change(keys, _reparsed, cause, fix="A number that is stored as text stays as it is")
        if str in types:
            yield Change(keys, _as_json, "turns a string such as '42' or '[]' into the value that it spells")


def _orders_of_same_keys(objects: list[dict[str, Any]]) -> int:
    """In how many orders they have their keys, or 0 if the keys differ."""
    if len(set(map(len, objects))) > 1:
        return 0
    orders = set(map(tuple, objects))
    return len(orders) if len(set(map(frozenset, orders))) == 1 else 0


def _floats(values: list[Any]) -> Iterator[float]:
    while values:
        if float in set(map(type, values)):
            yield from _of_type(values, float)
        values = gc.get_referents(*values)  # What the lists and dicts hold, without a loop in Python.


def _reparsed(value: Any) -> Any:
    """After the JSON library of pandas, which writes ten decimals and reads them back imprecisely."""
    if type(value) is dict:
        return {key: _reparsed(item) for key, item in value.items()}
    if type(value) is list:
        return [*map(_reparsed, value)]
    if type(value) is not float or not abs(value) < 1e15:
        return value
    whole, _, decimals = f"{abs(value):.10f}".rstrip("0").partition(".")
    number = int(whole) + int(decimals or 0) * float(f"1e-{len(decimals)}")
    return -number if value < 0 else number


def _as_float(number: Any) -> Any:
    return float(number) if abs(number) < 1 << 64 else number


def _as_date(text: str) -> Any:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return text


def _as_json(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value
