"""Arrow rows as the JSON values that they were made from."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from tokstat.errors import RecordError, describe
from tokstat.sources.decode import decode_carefully, too_large
from tokstat.sources.model import Batch, Raw

Cleaner = Callable[[Any], Any]


def to_batch(table: Any, first_row: int, limit: int, raw: bool) -> Batch:
    clean = _struct_cleaner(list(table.schema), limit)

    def convert(rows: Any) -> list[Any]:
        """Halve the rows until whatever is too large or cannot be converted stands alone."""
        try:
            if len(rows) and rows.nbytes > limit:
                raise too_large(limit)
            return [clean(row) for row in rows.to_pylist()]
        except (RecordError, ValueError, OverflowError, LookupError, pa.ArrowException) as error:
            if len(rows) <= 1:
                cause = str(error) if isinstance(error, RecordError) else f"unreadable row: {describe(error)}"
                return [RecordError(cause)] * len(rows)
        return convert(rows.slice(0, len(rows) // 2)) + convert(rows.slice(len(rows) // 2))

    lines = list(range(first_row + 1, first_row + len(table) + 1))
    return Batch(convert(table), lines, raw=Raw(records=table) if raw else None)


def _struct_cleaner(fields: list[Any], limit: int) -> Cleaner:
    """Arrow gives every row the keys of all rows, so a null member is one that was not there."""
    cleaners = [(field.name, clean) for field in fields if (clean := _cleaner(field.type, limit))]

    def clean_struct(value: dict[str, Any]) -> dict[str, Any]:
        members = {key: item for key, item in value.items() if item is not None}
        for key, clean in cleaners:
            if key in members:
                members[key] = clean(members[key])
        return members

    return clean_struct


def _cleaner(kind: Any, limit: int) -> Cleaner | None:
    """What turns a non-null value of this type into JSON, or None if it already is."""
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.json":
            return lambda text: _from_json(text, limit)
        return str if kind.extension_name == "arrow.uuid" else _cleaner(kind.storage_type, limit)
    if pa.types.is_struct(kind):
        return _struct_cleaner(list(kind), limit)
    if pa.types.is_dictionary(kind):
        return _cleaner(kind.value_type, limit)
    if pa.types.is_map(kind):
        clean_item = _cleaner(kind.item_type, limit) or (lambda item: item)
        return lambda pairs: {str(key): None if item is None else clean_item(item) for key, item in pairs}
    if hasattr(kind, "value_type") and (clean := _cleaner(kind.value_type, limit)):
        return lambda items: [None if item is None else clean(item) for item in items]
    return str if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) else None


def _from_json(text: str, limit: int) -> Any:
    found = decode_carefully(text.encode(), limit)
    if len(found) != 1:
        raise RecordError("a JSON column does not hold exactly one value")
    if isinstance(found[0][0], RecordError):
        raise found[0][0]
    return found[0][0]
