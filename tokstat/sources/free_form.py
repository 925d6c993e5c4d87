"""Giving one type to tools, arguments and contents, whose mixed types datasets 4.0 does not load.
In a table, objects whose keys vary need that too.

A trainer reads these, so whoever makes such a change must see that it alters no token.
"""

from collections.abc import Callable, Container, Iterable
from typing import Any

from tokstat.conversation import parts_of
from tokstat.sources.column_types import ColumnTypes, Keys, ValueType, column_name
from tokstat.sources.sink import to_cell


def free_form_places(mixed: Iterable[Keys], with_tools: bool) -> list[Keys]:
    """The tools, the arguments and the contents that hold values of mixed types. Outer ones come first."""
    places = {place for place in map(_place, mixed) if len(place) > 1 or (place and with_tools)}
    return sorted(places, key=lambda keys: (len(keys), column_name(keys)))


def uneven_free_forms(types: ColumnTypes[Any], json_columns: Container[str]) -> list[Keys]:
    """Where tools or arguments hold objects whose keys vary."""
    uneven = (keys for keys, found in types.items() if ValueType.UNEVEN in found and keys)
    return [keys for keys in uneven if keys[0] not in json_columns and _place(keys)[-1:] != ("content",)]


def _place(keys: Keys) -> Keys:
    if keys[0] in ("tools", "functions"):
        return keys[:1]
    if "arguments" in keys[1:]:
        return keys[: keys.index("arguments", 1) + 1]
    return keys if keys[-2:] == (None, "content") else ()


def repair_for(place: Keys, types: ColumnTypes[Any]) -> Callable[[Any], Any]:
    """Contents become parts only if some part is more than text, since many templates take no parts."""
    if place[-1] != "content":
        return to_cell
    part = (*place, None)
    names = {keys[-1] for keys in types if keys[:-1] == part}
    is_text = names == {"type", "text"} and {*types[part]} == {ValueType.OBJECT}
    return _as_text if is_text and ValueType.NULL not in types[(*part, "text")] else parts_of


def _as_text(value: Any) -> Any:
    is_text = isinstance(value, list) and all(
        part["type"] == "text" and isinstance(part["text"], str) for part in value
    )
    return "".join(part["text"] for part in value) if is_text else value


def repair_note(place: Keys, repair: Callable[[Any], Any], is_mixed: bool) -> str:
    form = "a list of parts" if repair is parts_of else "text" if repair is _as_text else "JSON text"
    cause = "datasets 4.0 would not load its mixed types" if is_mixed else "Arrow would add nulls to it"
    note = f"{column_name(place)} is written as {form}, since {cause}."
    advice = " For apply_chat_template, pass it through json.loads, as trainers do." * (len(place) == 1)
    return f"{note} No token changes.{advice}"
