"""Arrow rows as the JSON values that they were made from, and how large those will be.

Nothing here needs pandas or a time-zone database, which `to_pylist` does for some types.
"""

import datetime
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from tokstat.errors import RecordError, describe
from tokstat.sources.decode import decode_carefully, too_large
from tokstat.sources.features import arrow_features
from tokstat.sources.model import Batch, Raw

_EPOCH = datetime.datetime(1970, 1, 1)
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_FIXED_SIZE = 8
"""What a number, or the place of a value in a list, is taken to weigh."""


def to_batch(table: Any, first_row: int, limit: int) -> Batch:
    def convert(rows: Any) -> list[Any]:
        """Halve the rows until whatever is too large or cannot be converted stands alone."""
        try:
            if len(rows) and row_sizes(rows).sum() > limit:
                raise too_large(limit)
            return _objects(rows.schema.names, rows.columns, len(rows), limit)
        except MemoryError:  # Arrow's is an ArrowException too, and says nothing of the row.
            raise
        except (RecordError, ValueError, OverflowError, LookupError, pa.ArrowException) as error:
            if len(rows) <= 1:
                if isinstance(error, RecordError):
                    return [type(error)(str(error))] * len(rows)
                return [RecordError(f"unreadable row: {describe(error)}")] * len(rows)
        return convert(rows.slice(0, len(rows) // 2)) + convert(rows.slice(len(rows) // 2))

    values = [value for rows in table.to_batches() for value in convert(rows)]
    lines = list(range(first_row + 1, first_row + len(table) + 1))
    return Batch(values, lines, features=arrow_features(table.schema), raw=Raw(records=table))


def _objects(names: list[str], arrays: list[Any], count: int, limit: int) -> list[dict[str, Any]]:
    """Arrow gives every row the keys of all rows, so a null member is one that was not there."""
    objects: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, array in zip(names, arrays, strict=True):
        for members, value in zip(objects, to_values(array, limit), strict=True):
            if value is not None:
                members[name] = value
    return objects


def to_values(array: Any, limit: int) -> list[Any]:
    kind = array.type
    if array.null_count == len(array):
        return [None] * len(array)
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.json":
            return _each(lambda text: _from_json(text, limit), array.storage.to_pylist())
        if kind.extension_name == "arrow.uuid":
            return _each(str, array.to_pylist())
        return to_values(array.storage, limit)
    if pa.types.is_dictionary(kind):
        return to_values(array.dictionary_decode(), limit)
    if pa.types.is_struct(kind):
        values: list[Any] = _objects([field.name for field in kind], array.flatten(), len(array), limit)
    elif pa.types.is_map(kind):
        pairs, starts, stops = _spans(array)
        keys, items = (to_values(member, limit) for member in pairs.flatten())
        spans = map(slice, starts.tolist(), stops.tolist())
        values = [dict(zip(map(str, keys[span]), items[span], strict=True)) for span in spans]
    elif is_list(kind):
        members, starts, stops = _spans(array)
        items = to_values(members, limit)
        values = [items[span] for span in map(slice, starts.tolist(), stops.tolist())]
    elif pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        values = list(map(_time_writer(kind), _integers(array).tolist()))
    elif pa.types.is_integer(kind) and not array.null_count:  # Token ids, for which this is far quicker.
        values = array.to_numpy().tolist()
    else:
        values = array.to_pylist()
        return _each(str, values) if pa.types.is_decimal(kind) or pa.types.is_interval(kind) else values
    if array.null_count:
        for index in np.flatnonzero(~_valid(array)).tolist():
            values[index] = None
    return values


def _each(convert: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in values]


def _from_json(text: str, limit: int) -> Any:
    found = decode_carefully(text.encode(), limit)
    if len(found) != 1:
        raise RecordError("a JSON column does not hold exactly one value")
    if isinstance(found[0][0], RecordError):
        raise found[0][0]
    return found[0][0]


def _time_writer(kind: Any) -> Callable[[int], str]:
    """From a stored number to the text that Python prints for it. It never fails."""
    unit: Any = getattr(kind, "unit", "D" if pa.types.is_date32(kind) else "ms")
    zone = _zone(kind.tz) if getattr(kind, "tz", None) else None
    is_duration, is_date, is_time = pa.types.is_duration(kind), pa.types.is_date(kind), pa.types.is_time(kind)

    def write(number: int) -> str:
        microseconds, rest = divmod(number * _NANOSECONDS[unit], 1000)
        try:
            span = datetime.timedelta(microseconds=microseconds)
            if is_duration:
                return str(span)
            moment = _EPOCH + span
            if zone:
                moment = moment.replace(tzinfo=datetime.UTC).astimezone(zone)
        except OverflowError:  # Databases store "for ever" as a year that Python does not have.
            return str((np.timedelta64 if is_duration else np.datetime64)(number, unit))
        if is_date or is_time:
            return str(moment.date() if is_date else moment.time())
        if rest:
            text = moment.isoformat(" ", "microseconds")
            return f"{text[:26]}{rest:03}{text[26:]}"
        return str(moment)

    return write


def _zone(name: str) -> datetime.tzinfo:
    """A zone that this machine does not know gives the same instant in UTC."""
    with suppress(LookupError, ValueError, OSError):
        if re.match("[+-]", name):
            return datetime.datetime.strptime(name, "%z").tzinfo or datetime.UTC
        return ZoneInfo(name)
    return datetime.UTC


def row_sizes(rows: Any) -> np.ndarray:
    """About how many bytes each row of a record batch holds, once repeated values are spelt out."""
    return sum(map(_sizes, rows.columns), np.zeros(len(rows), np.int64))


def _sizes(array: Any) -> np.ndarray:
    kind, fixed = array.type, np.full(len(array), _FIXED_SIZE, np.int64)
    if array.null_count == len(array):
        return fixed
    if isinstance(kind, pa.BaseExtensionType):
        return _sizes(array.storage)
    if pa.types.is_struct(kind):
        return sum(map(_sizes, array.flatten()), fixed)
    if pa.types.is_dictionary(kind):
        sizes = _sizes(array.dictionary).take(_integers(array.indices), mode="clip")
    elif pa.types.is_run_end_encoded(kind):
        positions = np.arange(array.offset, array.offset + len(array))
        sizes = _sizes(array.values)[np.searchsorted(_integers(array.run_ends), positions, "right")]
    elif is_list(kind):
        members, starts, stops = _spans(array)
        before = np.concatenate(([0], np.cumsum(_sizes(members))))
        sizes = before[stops] - before[starts]
    elif kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        width = 4 if kind in (pa.string(), pa.binary()) else 8
        sizes = np.diff(np.frombuffer(array.buffers()[1], f"i{width}", len(array) + 1, array.offset * width))
    elif kind in (pa.string_view(), pa.binary_view()):  # Each view is 16 bytes, and starts with its length.
        sizes = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), array.offset * 16)[::4]
    else:
        sizes = np.full(len(array), kind.byte_width if pa.types.is_fixed_size_binary(kind) else 0)
    fixed += sizes * _valid(array) if array.null_count else sizes
    return fixed


def is_list(kind: Any) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
    return isinstance(kind, lists)


def _spans(array: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    """The members of an array of lists, and where each list starts and stops among them."""
    if pa.types.is_fixed_size_list(array.type):
        starts = np.arange(array.offset, array.offset + len(array)) * array.type.list_size
        stops = starts + array.type.list_size
    else:
        offsets = _integers(array.offsets)
        starts = offsets[: len(array)]
        stops = starts + _integers(array.sizes) if len(offsets) == len(array) else offsets[1:]
    first = int(starts.min())
    return array.values.slice(first, int(stops.max()) - first), starts - first, stops - first


def _integers(array: Any) -> np.ndarray:
    """The stored numbers, nulls included. `to_numpy` would import pandas where it is installed."""
    width, sign = array.type.bit_width // 8, "u" if pa.types.is_unsigned_integer(array.type) else "i"
    stored = np.frombuffer(array.buffers()[1], f"{sign}{width}", len(array), array.offset * width)
    return stored.astype(np.int64)


def _valid(array: Any) -> np.ndarray:
    first, skipped = divmod(array.offset, 8)
    bits = np.frombuffer(array.buffers()[0], np.uint8)[first:]
    return np.unpackbits(bits, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def map_types(schema: Any, change: Callable[[Any], Any]) -> Any:
    """The schema with `change` applied to its types at every depth, innermost first."""

    def of_field(field: Any) -> Any:
        kind = field.type
        if pa.types.is_struct(kind):
            kind = pa.struct(map(of_field, kind))
        elif pa.types.is_map(kind):
            kind = pa.map_(of_field(kind.key_field), of_field(kind.item_field), kind.keys_sorted)
        elif pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
            kind = pa.list_(of_field(kind.value_field), getattr(kind, "list_size", -1))
        elif pa.types.is_large_list(kind):
            kind = pa.large_list(of_field(kind.value_field))
        elif pa.types.is_dictionary(kind):
            kind = pa.dictionary(kind.index_type, change(kind.value_type), kind.ordered)
        return field.with_type(change(kind))

    return pa.schema(map(of_field, schema), schema.metadata)


def without_views(schema: Any) -> Any:
    """Arrow can neither filter Polars' string views nor store a slice without the rest of its buffers."""
    plain = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    return map_types(schema, lambda kind: plain.get(str(kind), kind))


def cast(rows: Any, schema: Any) -> Any:
    return rows if rows.schema.equals(schema) else rows.cast(schema)
