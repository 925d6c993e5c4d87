"""Reads single values, which JSON, CSV, Parquet and in-memory datasets each spell in their own way."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, time
from itertools import islice
from numbers import Number
from typing import Any

from tokstat.errors import RecordError, describe
from tokstat.formats.reprs import Shortened, read_repr
from tokstat.text import excerpt

Record = dict[str, Any]

_SIZED = (str, list, dict)
_KINDS: tuple[tuple[type, str], ...] = (
    (type(None), "null"),
    (bool, "a boolean"),
    (Number, "a number"),
    (str, "a string"),
    (list, "a list"),
    (dict, "an object"),
)


def lookup(record: Any, path: str) -> Any:
    """The value at a dotted path such as `turns.0.text`, or None.

    A path may lead into JSON stored as a string, and a key that is absent is retried in any case.
    """
    while True:
        record = loose_json(record)
        key, dot, rest = path.partition(".")
        if isinstance(record, Mapping):
            whole = _entry(record, path)  # Flattened exports have dots in their column names.
            if whole is not None or not dot:
                return whole
            record = _entry(record, key)
        elif isinstance(record, list):
            try:
                record = record[int(key)]
            except (ValueError, IndexError):
                return None
            if not dot:
                return record
        else:
            return None
        path = rest


def _entry(record: Mapping[Any, Any], key: str) -> Any:
    if key in record:
        return record[key]
    key = fold_key(key)
    return next((v for k, v in record.items() if isinstance(k, str) and fold_key(k) == key), None)


def fold_key(key: str) -> str:
    """A column's name as formats spell it: a spreadsheet's `System Prompt` is `system_prompt`."""
    return key.strip().lower().replace(" ", "_").replace("-", "_")


def fold(record: Mapping[Any, Any]) -> Record:
    """The record with its keys folded. A key that is already so wins over its variants."""
    folded: Record = {}
    for key, value in record.items():
        if isinstance(key, str):
            name = fold_key(key)
            if name == key or name not in folded:
                folded[name] = value
    return folded


def filled(value: Any) -> bool:
    """False for each way to store a missing cell: null, an empty string or container, and pandas' NaN."""
    if isinstance(value, _SIZED):
        return len(value) > 0
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def pick(record: Record, keys: Iterable[str]) -> str | None:
    """The first of `keys` that holds something."""
    for key in keys:
        if key in record and filled(record[key]):
            return key
    return None


def first(record: Record, *keys: str) -> Any:
    """The first value under `keys` that holds something, or None."""
    key = pick(record, keys)
    return None if key is None else record[key]


def column(record: Record, keys: tuple[str, ...]) -> str:
    """The best of `keys` for a value that the shape needs: a full one, else an empty one, else a null."""
    if (key := pick(record, keys)) is not None:
        return key
    present = [key for key in keys if key in record]
    if not present:
        raise RecordError(f"the record has no {keys[0]!r}; it has {keys_of(record)}")
    return next((key for key in present if record[key] is not None), present[0])


def strict_json(value: Any, name: str) -> Any:
    """A value that has to be structured, decoded if it is stored as a JSON string."""
    if not isinstance(value, str):
        return loose_json(value)
    try:
        return json.loads(value)  # Unlike orjson, this keeps huge integers exact.
    except (ValueError, RecursionError) as error:
        raise RecordError(f"{name} is a string but not valid JSON: {describe(error)}") from None


def structure(value: Any, key: str) -> Any:
    """As `strict_json`, for a whole column, which a CSV file may also hold as a Python repr."""
    try:
        return strict_json(value, repr(key))
    except RecordError as error:
        try:
            return read_repr(value)
        except Shortened:
            raise RecordError(
                f"{key!r} is a numpy array that was saved with '...' for most of its items. "
                "Export the data again as JSONL or Parquet"
            ) from None
        except ValueError:
            raise error from None


def loose_json(value: Any) -> Any:
    """The list or object that a value stands for, if any; otherwise the value itself."""
    if isinstance(value, str):
        if value.startswith(("[", "{")) and value.rstrip().endswith(("]", "}")):
            for decode in (json.loads, read_repr):
                with suppress(ValueError, RecursionError):
                    return decode(value)
    elif isinstance(value, tuple):
        return list(value)
    elif hasattr(value, "tolist"):
        return value.tolist()
    return value


def strings(value: Any) -> Iterator[str]:
    """Every string in a value, in order and at any depth, also in JSON that is stored as a string."""
    waiting = [value]
    while waiting:
        if isinstance(item := loose_json(waiting.pop()), str):
            yield item
        elif isinstance(item, list):
            waiting += reversed(item)
        elif isinstance(item, Mapping):
            waiting += reversed([*item.values()])


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def as_object(value: Any, name: str) -> Record:
    if not isinstance(value, dict):
        raise RecordError(f"{name} is {kind_of(value)}, not an object")
    return value


def as_string(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise RecordError(f"{name} is {kind_of(value)}, not a string")
    return value


def cell_text(value: Any, name: str) -> str:
    """A column's text. Exporters type a column by its looks, so numbers and dates are text too."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, (Number, date, time)) and filled(value):
        return str(value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise RecordError(f"{name} holds bytes that are not UTF-8 text") from None
    return as_string(value, name)


def is_flag(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in ("true", "false", "1", "0")
    return isinstance(value, (int, float)) and value in (0, 1)


def is_true(flag: Any) -> bool:
    return flag.strip().lower() in ("true", "1") if isinstance(flag, str) else bool(flag)


def without_nulls(value: Record) -> Record:
    return {key: item for key, item in value.items() if item is not None}


def kind_of(value: Any) -> str:
    if isinstance(value, float) and math.isnan(value):
        return "NaN"
    return next((name for kind, name in _KINDS if isinstance(value, kind)), f"of type {type(value).__name__}")


def keys_of(record: Mapping[Any, Any], limit: int = 20) -> str:
    names = [
        repr(excerpt(str(key), 40)) + (" (null)" if value is None else "")
        for key, value in islice(record.items(), limit)
    ]
    if not names:
        return "no keys"
    more = f" and {len(record) - limit:,} more" if len(record) > limit else ""
    return f"the key{'s' if len(names) > 1 else ''} {', '.join(names)}{more}"
