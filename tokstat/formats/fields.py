"""Records whose parts the user points to with --field."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError, TokstatError
from tokstat.formats.assemble import assemble, document
from tokstat.formats.draft import Draft
from tokstat.formats.shapes import add_context
from tokstat.formats.turns import add_cell, add_turns
from tokstat.formats.values import Record, cell_text, keys_of, lookup
from tokstat.text import suggest

FIELDS = ("messages", "prompt", "response", "system", "tools", "text")
"""The keys that --field takes."""
OPTIONAL = ("system", "tools")

_SPEAKERS = {"messages": "user", "prompt": "user", "response": "assistant"}


def check_fields(fields: Mapping[str, str]) -> None:
    for name, path in fields.items():
        if name not in FIELDS:
            raise TokstatError(
                f"unknown --field key {name!r}.{suggest(name, FIELDS)} Choose from: {', '.join(FIELDS)}."
            )
        if not path:
            raise TokstatError(f"--field {name} needs a path, as in --field {name}=data.{name}.")
    if "text" in fields and len(fields) > 1:
        raise TokstatError("--field text names a document without roles: give it alone, or leave it out.")


def optional_fields(stored: Any, fields: Mapping[str, str]) -> Record:
    """The columns that --field supplies to a record of any shape."""
    return {name: lookup(stored, fields[name]) for name in OPTIONAL if name in fields}


def absent_fields(records: Sequence[Any], fields: Mapping[str, str]) -> dict[str, str]:
    """The optional fields that none of these records has. That fails no record, so a typo hides."""
    return {
        name: path
        for name, path in fields.items()
        if name in OPTIONAL and all(lookup(record, path) is None for record in records)
    }


def read_fields(stored: Any, record: Record, fields: Mapping[str, str]) -> Conversation:
    """Paths lead into `stored`; its `record` supplies the system prompt, tools and media."""
    if "text" in fields:
        return document(cell_text(_required(stored, "text", fields), repr(fields["text"])), record)
    draft = Draft()
    if "messages" not in fields and "prompt" not in fields:
        add_context(draft, record)
    for name, role in _SPEAKERS.items():
        if name not in fields:
            continue
        value, label = _required(stored, name, fields), repr(fields[name])
        if name == "messages" and isinstance(value, str) and value.startswith(("[{", "[]")):
            add_turns(draft, value, label)
        else:
            add_cell(draft, value, role, label)
    only_prompt = "messages" not in fields and "response" not in fields
    return assemble(draft, record, "prompt-only" if only_prompt else "fields")


def _required(stored: Any, name: str, fields: Mapping[str, str]) -> Any:
    path = fields[name]
    value = lookup(stored, path)
    if value is not None:
        return value
    parent, place = path, None
    while parent and not isinstance(place, Mapping):
        parent = parent.rpartition(".")[0]
        place = lookup(stored, parent) if parent else stored
    seen = (
        f"; {repr(parent) if parent else 'the record'} has {keys_of(place)}"
        if isinstance(place, Mapping)
        else ""
    )
    raise RecordError(f"--field {name}={path} is null or missing{seen}")
