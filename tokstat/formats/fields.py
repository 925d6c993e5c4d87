"""Records whose parts the user points to with --field."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError, TokstatError
from tokstat.formats.assemble import add_cell_or_request, assemble, document
from tokstat.formats.cells import add_cell
from tokstat.formats.layout import FIELD_REASONING, FIELD_TOOLS, KeyLayout
from tokstat.formats.shapes import add_context
from tokstat.formats.turns import add_turns
from tokstat.formats.values import Record, filled, fold_key, keys_of, lookup, loose_json
from tokstat.samples import Sample
from tokstat.text import suggest

FIELDS = ("messages", "prompt", "response", "system", "tools", "text", "reasoning")
"""The keys that --field takes."""
OPTIONAL = ("system", "tools", "reasoning")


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
    found = {name: lookup(stored, fields[name]) for name in OPTIONAL if name in fields}
    columns = {"system": _joined(found["system"])} if "system" in found else {}
    if "tools" in found:
        columns |= {"tools": None, FIELD_TOOLS: found["tools"]}
    if "reasoning" in found:
        columns |= {"reasoning": None, "reasoning_content": None, FIELD_REASONING: found["reasoning"]}
    return columns


def absent_fields(records: Sequence[Any], fields: Mapping[str, str]) -> dict[str, str]:
    """The optional fields that none of these records has. That fails no record, so a typo hides."""
    return {
        name: path
        for name, path in fields.items()
        if name in OPTIONAL and all(lookup(record, path) is None for record in records)
    }


def read_fields(stored: Any, record: Record, layout: KeyLayout, fields: Mapping[str, str]) -> Sample:
    """Paths lead into `stored`; its `record` supplies the system prompt, tools and media."""
    if "text" in fields:
        return document(_joined(_required(stored, "text", fields)), fields["text"], record, layout, "text")
    only_prompt = "messages" not in fields and "response" not in fields
    draft = Conversation([], "prompt-only" if only_prompt else "fields")
    if "messages" not in fields and "prompt" not in fields:
        add_context(draft, record, layout)
    if "messages" in fields:
        value, path = _required(stored, "messages", fields), fields["messages"]
        if isinstance(value, str) and value.startswith(("[{", "[]")):
            add_turns(draft, value, path)
        else:
            add_cell_or_request(draft, _joined(value), "user", path)
    if "prompt" in fields:
        add_cell_or_request(draft, _joined(_required(stored, "prompt", fields)), "user", fields["prompt"])
    if "response" in fields:
        start = len(draft.messages)
        add_cell(draft, _joined(_required(stored, "response", fields)), "assistant", fields["response"])
        if start and ("messages" in fields or "prompt" in fields or not filled(record.get("history"))):
            draft.completion_start = min(start, len(draft.messages) - 1)
    draft.stored_messages = None
    return assemble(draft, record, layout)


def named_columns(fields: Mapping[str, str]) -> frozenset[str]:
    """The columns that the paths lead into. A column's own name may have dots in it."""
    paths = [fold_key(path).split(".") for path in fields.values()]
    return frozenset(".".join(steps[:end]) for steps in paths for end in range(1, len(steps) + 1))


def _joined(value: Any) -> Any:
    """A list of strings, such as the steps of a solution, is one text with a line for each."""
    steps = value if isinstance(value, str) else loose_json(value)
    is_lines = isinstance(steps, list) and steps and all(isinstance(step, str) for step in steps)
    return "\n".join(steps) if is_lines else value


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
