"""The Arrow types for new records: those of the inputs, wherever the values still have them."""

import datetime
import decimal
import json
import re
import sys
import uuid
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tokstat.sources import hints
from tokstat.sources.features import added_nulls, arrow_features
from tokstat.sources.rows import is_list, map_types, to_values
from tokstat.sources.sink import to_json

RowChunks = Callable[[], Iterator[list[dict[str, Any]]]]
"""Each call iterates over all the rows again, a few at a time."""

_NO_ARROW_TYPE = (pa.ArrowException, ValueError, TypeError, ArithmeticError)
_PRINTED = frozenset(("tools", "functions", "arguments", "args", "input", "parameters", "response_format"))
"""Templates print these as JSON, so the order of their keys and 1.0 for 1 show in the text."""
_NOT_AS_READ = re.compile("time|date|duration|decimal|map<|extension<")
"""The types whose values `to_values` gives in another form."""
_TIME = re.compile(r"(?:(-?\d+) days?, )?(\d+):(\d+):(\d+)(?:\.(\d+))?")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_TOKENS = pa.list_(pa.int64())
_FEATURES = b"huggingface"
_MEDIA = {"images": "Image", "videos": "Video", "audios": "Audio"}


def choose_fields(
    columns: list[str], chunks: RowChunks, schemas: Sequence[Any], exact: bool
) -> dict[str, Any]:
    """The field of each column that comes back from Arrow as it went in.

    A struct orders its keys in one way, and a number column turns 1 into 1.0. Unless `exact`, that matters
    only in what a template prints.
    """
    inferred, candidates = _inferred_types(columns, chunks), {}
    for name in columns:
        stored = [field.with_nullable(True) for schema in schemas for field in schema if field.name == name]
        own = sorted(dict.fromkeys(stored), key=lambda field: pa.types.is_null(field.type))
        if name in inferred:
            bases = [*(field.type for field in own), pa.null()]
            own += [pa.field(name, _grafted(inferred[name], one, exact or name in _PRINTED)) for one in bases]
        candidates[name] = iter(dict.fromkeys(own))
    fields, untried = dict[str, Any](), columns
    while untried:
        trial = {name: field for name in untried if (field := next(candidates[name], None)) is not None}
        passed = dict(trial)
        for rows in chunks():
            passed = {name: field for name, field in passed.items() if _survives(rows, field, exact)}
            if not passed:
                break
        fields |= passed
        untried = [name for name in trial if name not in passed]
    return fields


def _inferred_types(columns: list[str], chunks: RowChunks) -> dict[str, Any]:
    types = dict.fromkeys(columns, pa.null())
    for rows in chunks():
        for name in list(types):
            try:
                found = _inferred_type([row.get(name) for row in rows])
                schemas = [pa.schema([(name, kind)]) for kind in (types[name], found)]
                types[name] = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            except _NO_ARROW_TYPE:
                del types[name]
    with suppress(KeyError, *_NO_ARROW_TYPE):  # TRL finds a pair's prompt only if its sides have one type.
        if is_list(types["chosen"]) and is_list(types["rejected"]):
            schemas = [pa.schema([("", types[side])]) for side in ("chosen", "rejected")]
            types["chosen"] = types["rejected"] = pa.unify_schemas(schemas).types[0]
    return types


def _are_tokens(values: list[Any]) -> bool:
    """Whether all are arrays of 64-bit integers, as `convert --to ids` makes them."""
    return all(type(one) is array and one.typecode == "q" for one in values)


def _inferred_type(values: list[Any]) -> Any:
    if _are_tokens(values):
        return _TOKENS
    try:
        return pa.array(values).type
    except OverflowError:  # Hashes often need all 64 bits.
        return pa.array(values, pa.uint64()).type


def _grafted(inferred: Any, stored: Any, exact: bool) -> Any:
    """The inferred type, with the stored one's wherever both have a plain value."""
    if pa.types.is_struct(inferred) and not _is_special(stored):
        known = {field.name: field.type for field in stored} if pa.types.is_struct(stored) else {}
        members = known | {
            one.name: _grafted(one.type, known.get(one.name, pa.null()), exact or one.name in _PRINTED)
            for one in inferred
        }
        return pa.struct(members or ({} if exact else {"_": pa.null()}))  # Parquet has no empty struct.
    if is_list(inferred) and not _is_special(stored):
        return pa.list_(
            _grafted(inferred.value_type, stored.value_type if is_list(stored) else pa.null(), exact)
        )
    return inferred if pa.types.is_null(stored) else stored


def _is_special(kind: Any) -> bool:
    return isinstance(kind, pa.BaseExtensionType | pa.MapType)


def _survives(rows: list[dict[str, Any]], field: Any, exact: bool) -> bool:
    if "struct<>" in str(field.type):
        return False
    values = [row.get(field.name) for row in rows]
    if exact and _prints_nulls(rows, field):
        return False
    if field.type == _TOKENS and _are_tokens(values):
        return True
    try:
        stored = to_values(to_array(values, field.type), sys.maxsize)
    except _NO_ARROW_TYPE:
        return False
    return _same(values, stored, pa.types.is_nested(field.type) and (exact or field.name in _PRINTED))


def _prints_nulls(rows: list[dict[str, Any]], field: Any) -> bool:
    """Whether the type would add nulls where a template takes them for values."""
    features = arrow_features([field])
    places = (keys for row in rows for keys in added_nulls(row, features))
    if field.name in ("tools", "functions", "chat_template_kwargs"):
        return any(places)
    return field.name in hints.RECORD_KEYS and any(_PRINTED.intersection(keys[1:-1]) for keys in places)


def _same(given: Any, stored: Any, exact: bool) -> bool:
    if isinstance(given, dict):
        if not isinstance(stored, dict):
            return False
        if exact and not hints.is_message(given):  # A template reads a message's keys by name.
            if [*given] != [*stored]:
                return False
        elif any(given.get(key) is None and value is not None for key, value in stored.items()):
            return False
        return all(_same(value, stored.get(key), exact or key in _PRINTED) for key, value in given.items())
    if isinstance(given, list | tuple):
        if not isinstance(stored, list) or len(given) != len(stored):
            return False
        if given == stored and not exact and not isinstance(next(iter(given), None), dict | list | float):
            return True
        return all(_same(one, other, exact) for one, other in zip(given, stored, strict=True))
    if not (given is None or isinstance(given, str | bytes | int | float)):  # Such as a date from Python.
        return stored is not None
    alike = isinstance(given, type(stored)) or (not exact and (type(given), type(stored)) == (int, float))
    return alike and (given == stored or (given != given and stored != stored))


def to_array(values: list[Any], kind: Any) -> Any:
    """The inverse of `to_values`."""
    if values and _are_tokens(values):
        offsets = np.cumsum([0, *map(len, values)])
        return pa.ListArray.from_arrays(offsets, np.frombuffer(b"".join(values), np.int64)).cast(kind)
    if not _NOT_AS_READ.search(str(kind)):
        return pa.array(values, kind)
    (storage,) = map_types(pa.schema([("", kind)]), lambda one: getattr(one, "storage_type", one)).types
    return pa.array([*map(_restorer(kind), values)], storage).cast(kind)


def _restorer(kind: Any) -> Callable[[Any], Any]:
    """From a value as it was read to one that `pyarrow.array` takes."""
    name = getattr(kind, "extension_name", None)
    if name == "arrow.json":
        return lambda value: None if value is None else to_json(value).decode()
    if name == "arrow.uuid":
        return _if(str, lambda text: uuid.UUID(text).bytes)
    if name or pa.types.is_dictionary(kind):
        return _restorer(kind.storage_type if name else kind.value_type)
    if pa.types.is_struct(kind):
        members = {field.name: _restorer(field.type) for field in kind}
        return _if(dict, lambda value: {key: restore(value.get(key)) for key, restore in members.items()})
    if pa.types.is_map(kind):
        key, item = int if pa.types.is_integer(kind.key_type) else str, _restorer(kind.item_type)
        return _if(dict, lambda value: [(key(one), item(value[one])) for one in value])
    if is_list(kind):
        item = _restorer(kind.value_type)
        return _if(list, lambda value: [*map(item, value)])
    if pa.types.is_decimal(kind):
        return _if(str, decimal.Decimal)
    if pa.types.is_date(kind):
        return _if(str, datetime.date.fromisoformat)
    if hasattr(kind, "unit"):
        return _if(str, lambda text: _nanoseconds(text) * _PER_SECOND[kind.unit] // 10**9)
    return lambda value: value


def _if(kind: type, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: convert(value) if isinstance(value, kind) else value


def _nanoseconds(text: str) -> int:
    """Of a time of day, a duration or a timestamp."""
    if not (found := _TIME.search(text)):
        raise ValueError("not a time")
    if found.start():
        moment = datetime.datetime.fromisoformat(text)
        span = moment.replace(microsecond=0, tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH
    else:
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups()[:4])
        span = datetime.timedelta(days, seconds, minutes=minutes, hours=hours)
    return span // datetime.timedelta(seconds=1) * 10**9 + int((found[5] or "").ljust(9, "0"))


def new_media_columns(fields: dict[str, Any], schemas: Sequence[Any]) -> Any:
    """The schema, with the features of `datasets`, of the lists of embedded files that no input has."""
    features = {}
    for name, field in fields.items():
        kind, item = _MEDIA.get(name.removeprefix("rejected_")), getattr(field.type, "value_type", pa.null())
        is_embedded = pa.types.is_struct(item) and {one.name for one in item} == {"bytes", "path"}
        is_new = not any(one.name == name and one.type == field.type for schema in schemas for one in schema)
        if kind and is_embedded and is_new and item["bytes"].type == pa.binary():
            features[name] = {"feature": {"_type": kind}, "_type": "List"}
    files = pa.list_(pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    return pa.schema(
        dict.fromkeys(features, files), {_FEATURES: json.dumps({"info": {"features": features}})}
    )


def carried_metadata(fields: Sequence[Any], schemas: Sequence[Any]) -> tuple[dict[bytes, bytes], list[str]]:
    """The schema's metadata, and the columns to which the inputs give different features of `datasets`."""
    types, features, disputed = {field.name: field.type for field in fields}, dict[str, Any](), set()
    metadata: dict[bytes, bytes] = {}
    for schema in schemas:
        own = dict(schema.metadata or {})
        alike = {field.name for field in schema if field.type == types.get(field.name)}
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            for name, feature in json.loads(own.pop(_FEATURES))["info"]["features"].items():
                if name in alike and features.setdefault(name, feature) != feature:
                    disputed.add(name)
        if len(alike) < len(schema):  # It would describe columns that have changed.
            own.pop(b"pandas", None)
        metadata = own | metadata
    if agreed := {name: feature for name, feature in features.items() if name not in disputed}:
        metadata[_FEATURES] = json.dumps({"info": {"features": agreed}}).encode()
    return metadata, sorted(disputed)
