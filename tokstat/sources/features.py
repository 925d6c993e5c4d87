"""The features that `datasets` gives a file, and those that `concatenate_datasets` cannot align."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tokstat.sources.column_types import ColumnTypes, Keys, ValueType, mixed_types
from tokstat.text import excerpt

Feature = Any
"""The name of an Arrow type, a list of one feature, a dict of features, or None for a column of nulls."""
_JSON = "JSON"


class Mismatch(NamedTuple):
    keys: Keys
    first: str
    second: str


def json_features(types: ColumnTypes[Any]) -> dict[str, Feature]:
    """From the types at the start of a file of JSON, under datasets 4.7 and newer."""
    mixed = {one.keys for one in mixed_types(types)}

    def members(keys: Keys) -> dict[str, Feature]:
        return {str(one[-1]): feature(one) for one in types if one[:-1] == keys}

    def feature(keys: Keys) -> Feature:
        found = types.get(keys, {})
        if keys in mixed or ValueType.UNEVEN in found:
            return _JSON
        if ValueType.LIST in found:
            return [feature((*keys, None))]
        if ValueType.OBJECT in found:
            return members(keys)
        if ValueType.TEXT in found:
            return "string" if ValueType.NOT_DATE in found else "timestamp[s]"
        if ValueType.NUMBER in found:
            return "double" if ValueType.FLOAT in found else "int64"
        return "bool" if ValueType.BOOLEAN in found else None

    return members(())


def arrow_features(fields: Any) -> dict[str, Feature]:
    """From a schema, or from the type of a struct."""
    import pyarrow as pa

    def feature(kind: Any) -> Feature:
        if pa.types.is_struct(kind):
            return arrow_features(kind)
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return [feature(kind.value_type)]
        if pa.types.is_dictionary(kind):
            return feature(kind.value_type)
        return _JSON if "arrow.json" in str(kind) else None if pa.types.is_null(kind) else str(kind)

    return {field.name: feature(field.type) for field in fields}


def padded(record: Any, features: Mapping[str, Feature]) -> Any:
    """As `datasets` gives a row of a table: each object in it has all the keys of its type, null or not."""

    def pad(value: Any, feature: Feature) -> Any:
        if type(feature) is dict and type(value) is dict and value.keys() <= feature.keys():
            return {key: pad(value.get(key), inner) for key, inner in feature.items()}
        if type(feature) is list and type(value) is list and isinstance(feature[0], dict | list):
            return [pad(item, feature[0]) for item in value]
        return value

    if type(record) is not dict:
        return record
    return {name: pad(value, features.get(name)) for name, value in record.items()}


def added_nulls(value: Any, feature: Feature, keys: Keys = ()) -> Iterator[Keys]:
    """Where `padded` puts a null into a record."""
    if type(feature) is dict and type(value) is dict:
        for key, inner in feature.items():
            if key in value:
                yield from added_nulls(value[key], inner, (*keys, key))
            elif keys:
                yield (*keys, key)
    elif type(feature) is list and type(value) is list and isinstance(feature[0], dict | list):
        for item in value:
            yield from added_nulls(item, feature[0], (*keys, None))


def first_mismatch(
    first: Mapping[str, Feature], second: Mapping[str, Feature], keys: Keys = ()
) -> Mismatch | None:
    """A key may be absent or null in one of them, unless it is inside a list."""
    for name in sorted(first.keys() & second.keys()):
        one, other, place = first[name], second[name], (*keys, name)
        if isinstance(one, dict) and isinstance(other, dict):
            if found := first_mismatch(one, other, place):
                return found
        elif one != other and not (_is_null(one) or _is_null(other)):
            return _innermost(one, other, place)
    return None


def _is_null(feature: Feature) -> bool:
    return _is_null(feature[0]) if isinstance(feature, list) else feature is None


def _innermost(one: Feature, other: Feature, keys: Keys) -> Mismatch:
    if isinstance(one, list) and isinstance(other, list):
        return _innermost(one[0], other[0], (*keys, None))
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        name = min(name for name in one if one[name] != other[name])
        return _innermost(one[name], other[name], (*keys, name))
    return Mismatch(keys, _in_words(one), _in_words(other))


def _in_words(feature: Feature) -> str:
    if isinstance(feature, dict):
        return f"objects with the keys {excerpt(', '.join(sorted(feature)))}"
    if isinstance(feature, list):
        return "lists"
    if feature == _JSON:
        return "values whose keys or types vary"
    return f"the type {feature}" if feature else "only nulls"
