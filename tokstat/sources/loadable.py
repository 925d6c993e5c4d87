"""Write new records into a file that `datasets` loads, in 4.0 and since, or refuse to."""

import base64
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

from tokstat.sources import hints
from tokstat.sources.column_types import (
    START_BYTES,
    ColumnTypes,
    Keys,
    TypeConflict,
    ValueType,
    add_types,
    change_at,
    column_name,
    column_types,
    first_conflict,
    late_types,
    mixed_types,
)
from tokstat.sources.converters import JSON, TABLES, Converter
from tokstat.sources.decode import decode
from tokstat.sources.free_form import free_form_places, repair_for, repair_note, uneven_free_forms
from tokstat.sources.model import BOM, MIB, Damage, ReadOptions, TrainsAlike
from tokstat.sources.sink import Sink, encode, to_cell, to_json
from tokstat.text import excerpt, plural

_DELIMITED = ("csv", "tsv")
_CHUNK_RECORDS = 1024
_START_ROWS = 10_000
"""`datasets` takes the types of a CSV file from these."""
_READ_COLUMNS = hints.RECORD_KEYS | {"chat_template_kwargs", "response_format", "tool_choice", "kto_tag"}
_UNCHECKED = (
    "For a reader that takes mixed types, such as datasets 4.7 or OpenAI's API, write the records unchecked "
    "with `-o - > FILE.jsonl`."
)
_NOT_IN_ARROW = (ValueType.HUGE, ValueType.SURROGATE)


class LoadRules(NamedTuple):
    """For a file that a trainer will load."""

    repair_types: bool = False
    """A column of mixed types becomes text, where that changes nothing for a trainer."""
    trains_alike: TrainsAlike | None = None
    """With it, turns and tools are repaired."""
    reads_text_tools: bool = True
    keeps_files: bool = False
    """A file's `{bytes, path}` is refused where its bytes would become text, which no trainer opens."""
    is_conversion: bool = False
    """The records keep their order, so a file that loads only with a late record at its front is refused."""
    misread: Callable[[list[Any]], str | None] | None = None
    """Says how the trainer's loader would change these rows of a CSV file, which is then refused."""
    fillers: Mapping[str, Callable[[Any], Any]] = {}
    """If some records have one of these columns, the others get the value made for them, and not a null."""
    found_columns: set[str] | None = None
    """Those that some record has. The outputs that a trainer will concatenate share this set."""


class _Place(NamedTuple):
    """Of a record in the output."""

    position: int
    start: int
    """In bytes of JSON, and otherwise in rows."""
    size: int


def _with_one_token(line: bytes) -> bytes:
    """A row of `convert --to ids`, with the same types, that is quick to decode. Other lines as they are."""
    at = 0
    for opening in (b'{"input_ids":[', b'],"attention_mask":[', b'],"labels":['):
        if not line.startswith(opening, at):
            return line
        at = line.find(b"]", at + 1)
    return b'{"input_ids":[0],"attention_mask":[0],"labels":[0' + line[at:]


class LoadableSink(Sink):
    """Takes only new records, which wait on disk until the types of all are known."""

    def __init__(
        self, converter: Converter, options: ReadOptions, folder: str | None, rules: LoadRules
    ) -> None:
        self._converter, self._options, self._folder, self._rules = converter, options, folder, rules
        self._container = converter.container
        self.repaired = Counter[str]()
        """For each column, the records in which it was changed."""
        self.notes: list[str] = []
        self._found = set() if rules.found_columns is None else rules.found_columns
        self._restart()

    def _restart(self) -> None:
        self._spool = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._types: ColumnTypes[_Place] = {}
        self._count = self._size = 0
        self._lacking: set[str] = set()
        """Those of the rules' `fillers` that some record does not have."""

    def write_records(self, records: Iterable[Any]) -> None:
        chunk: list[Any] = []
        size = 0
        for record in records:
            if not (self._container in JSON and type(record) is bytes and record.startswith(b"{")):
                record = self._converter.as_row(record.removeprefix(BOM) if type(record) is bytes else record)
                self._refuse_files(record)
                record = to_json(record) if self._container in JSON else record
            chunk.append(record)
            size += len(record) if type(record) is bytes else MIB // 16  # A row may hold media.
            if len(chunk) == _CHUNK_RECORDS or size >= 4 * MIB:
                self._add(chunk)
                chunk, size = [], 0
        if chunk:
            self._add(chunk)

    def _refuse_files(self, row: dict[str, Any]) -> None:
        if not self._rules.keeps_files or self._container in (*TABLES, "webdataset"):
            return
        for name, value in row.items():
            items = value if isinstance(value, list) else [value]
            if any(isinstance(one, dict) and isinstance(one.get("bytes"), bytes) for one in items):
                cause = f"the embedded files in {name!r} would become text, which the trainer cannot open"
                raise Damage(cause, "Name a .parquet file.")

    def _add(self, chunk: list[Any]) -> None:
        rows = chunk
        sizes = [1] * len(chunk)
        if self._container in JSON:
            sizes = [len(line) + (not line.endswith(b"\n")) for line in chunk]
            lines = [*map(_with_one_token, chunk)]
            if lines.count(lines[0]) == len(lines):  # As rows of ids mostly are.
                del lines[1:]
            rows = self._rows(lines)
        elif self._container in _DELIMITED:
            if self._rules.misread and (cause := self._rules.misread(rows)):
                raise Damage(cause, "Name a .jsonl or .parquet file.")
            rows = [{name: _as_read_from_csv(value) for name, value in row.items()} for row in rows]
        for name in self._rules.fillers:
            for is_absent in {row.get(name) is None for row in rows}:
                (self._lacking if is_absent else self._found).add(name)
        starts = [*accumulate(sizes, initial=self._size)]
        found = column_types(rows, storable=True)
        add_types(self._types, found, lambda at: _Place(self._count + at, starts[at], sizes[at]))
        pickle.dump(chunk, self._spool)
        self._count, self._size = self._count + len(chunk), starts[-1]

    def _rows(self, chunk: list[Any]) -> list[Any]:
        if self._container not in JSON:
            return chunk
        return decode(b"".join(chunk), chunk, 0, range(len(chunk)), self._options.give_up_bytes).values

    def _records(self) -> Iterator[Any]:
        return chain.from_iterable(_chunks(self._spool))

    def finish(self) -> None:
        if self._container not in _DELIMITED:
            self._repair()
            self._fill()
            self._refuse_types()
        moved = self._to_move()
        if moved:
            self._converter.write_records(one for at, one in enumerate(self._records()) if at in moved)
        self._converter.write_records(one for at, one in enumerate(self._records()) if at not in moved)
        self._spool.close()
        self._converter.finish()
        self.notes += self._converter.notes

    def abandon(self) -> None:
        with suppress(OSError):
            self._spool.close()
        self._converter.abandon()

    def _mixed_types(self) -> Iterator[Any]:
        return (one for one in mixed_types(self._types) if one.keys[0] not in self._converter.json_columns)

    def _change_records(self, change: Callable[[list[Any]], list[Any]]) -> None:
        """Spools all the records again, each chunk as `change` makes it."""
        with self._spool as unchanged:
            self._restart()
            for chunk in _chunks(unchanged):
                self.write_records(change(chunk))

    def _repair(self) -> None:
        changes: dict[Keys, Callable[[Any], Any]] = {}
        others = []
        for keys in (one.keys for one in self._mixed_types()):
            if self._rules.repair_types and ValueType.BYTES in self._types.get((*keys, "bytes"), ()):
                changes[keys] = _as_file  # It holds both embedded files and paths.
            elif self._rules.repair_types and self._may_be_text(keys):
                changes[keys] = to_cell
            else:
                others.append(keys)
        mixed = free_form_places(others, with_tools=True)
        if self._container in TABLES:  # It would give each object the keys of all the others.
            uneven = uneven_free_forms(self._types, self._converter.json_columns)
            others += [keys for keys in uneven if self._is_read(str(keys[0]))]
        read = free_form_places(others, self._rules.reads_text_tools) if self._rules.trains_alike else []
        changes |= {place: repair_for(place, self._types) for place in read}
        if not changes:
            return
        self._change_records(lambda chunk: self._repaired(chunk, changes, read, mixed))
        self.notes += (repair_note(place, changes[place], place in mixed) for place in read)

    def _fill(self) -> None:
        if not (names := sorted(self._lacking & self._found)):
            return
        self._change_records(lambda chunk: self._filled(chunk, names))
        self.notes += (
            f"Records without {name!r} got one, since the trainer can stop at a null. No token changes."
            for name in names
        )

    def _filled(self, chunk: list[Any], names: list[str]) -> list[Any]:
        before = [*self._rows(chunk)]
        rows = [*before]
        for name in names:
            cause = f"only some records have {name!r}, and the trainer stops at those that do not"
            for at, row in enumerate(rows):
                if row.get(name) is None:
                    rows[at] = row | {name: (value := self._rules.fillers[name](row))}
                    if value is None:
                        raise Damage(cause, "Give all records that column, or none.")
                    if value == {} and self._container not in JSON:  # It would get the others' keys.
                        raise Damage(cause, "Name a .jsonl file, in which they get an empty object.")
                    chunk[at] = encode(rows[at]) if self._container in JSON else rows[at]
        if not self._train_alike(before, rows):
            raise Damage(cause, "Give all records that column, or none.")
        return chunk

    def _repaired(
        self, chunk: list[Any], changes: dict[Keys, Callable[[Any], Any]], read: list[Keys], mixed: list[Keys]
    ) -> list[Any]:
        """`read` are the places that a trainer reads, whose change must be seen to alter no token. Those that
        are not `mixed` only hold objects whose keys vary."""
        stored = self._rows(chunk)
        before = _changed(stored, changes, changes.keys() - read)
        rows = _changed(before, changes, read)
        # All at once, since the sides of a pair share their prompt only while they have one type.
        if not self._train_alike(before, rows):
            raise self._refusal(before, changes, read, mixed)
        for at, (old, new) in enumerate(zip(stored, rows, strict=True)):
            if new != old:
                # In a list, a NaN equals itself.
                self.repaired.update(name for name in old if [old[name]] != [new[name]])
                chunk[at] = encode(new) if self._container in JSON else new
        return chunk

    def _train_alike(self, before: list[Any], after: list[Any]) -> bool:
        pairs = [pair for pair in zip(before, after, strict=True) if pair[0] != pair[1]]
        alike = self._rules.trains_alike
        return not (pairs and alike) or alike(*map(list, zip(*pairs, strict=True)))

    def _refusal(
        self, rows: list[Any], changes: dict[Keys, Callable[[Any], Any]], read: list[Keys], mixed: list[Keys]
    ) -> Damage:
        """Names the first of the rows that the repair would change for a trainer, and the column at fault."""
        altered = (row for row in rows if not self._train_alike([row], _changed([row], changes, read)))
        own = [next(altered, rows[0])]
        keys = next(
            (one for one in read if not self._train_alike(own, _changed(own, changes, [one]))), read[0]
        )
        if keys not in mixed:
            return Damage(
                f"Arrow would give each object in {column_name(keys)} the keys of all the others, and as "
                f"JSON text they would change what is trained, as in {_opening(own[0])}",
                "Name a .jsonl file.",
            )
        is_convertible = keys[-1] == "content" and not self._rules.is_conversion
        return Damage(
            f"datasets 4.0 would not load it, since the column {column_name(keys)} holds values of several "
            f"types, and one type for all would change what is trained, as in {_opening(own[0])}",
            "`tokstat convert` gives contents the form that the template takes. " * is_convertible
            + _UNCHECKED,
        )

    def _is_read(self, name: str) -> bool:
        has_turns = any((name, None, key) in self._types for key in ("role", "from"))
        return has_turns or name.lower() in _READ_COLUMNS or name in self._options.fields

    def _may_be_text(self, keys: Keys) -> bool:
        """Where a trainer may read a value, only a number beside text is the same once it is text."""
        if not self._is_read(name := str(keys[0])):
            return True
        others = {ValueType.BOOLEAN, ValueType.LIST, ValueType.OBJECT, ValueType.BYTES}
        return len(keys) == 1 and name not in ("label", "kto_tag") and others.isdisjoint(self._types[keys])

    def _refuse_types(self) -> None:
        if conflict := first_conflict(self._mixed_types()):
            first, second = map(self._name, (conflict.other_place, conflict.place))
            raise Damage(
                f"datasets 4.0 would not load it, since the column {column_name(conflict.keys)} has "
                f"{conflict.expected} in {first}, and {conflict.found} in {second}",
                f"Give the column one type, as `tokstat convert` does where it can. {_UNCHECKED}",
            )
        refused = _NOT_IN_ARROW + (ValueType.NOT_FINITE,) * (self._container in JSON)
        for keys, firsts in self._types.items():
            for value_type in () if keys[0] in self._converter.json_columns else refused:
                if value_type in firsts:
                    fix = "Change the value." if value_type in _NOT_IN_ARROW else "Name a .parquet file."
                    raise Damage(
                        f"datasets would not load it, since the column {column_name(keys)} has "
                        f"{value_type.value} in {self._name(firsts[value_type])}",
                        f"{fix} With -o -, the records are written unchecked.",
                    )

    def _name(self, place: Any) -> str:
        """The output never appears, so a number alone would not help to find the record."""
        record = next(islice(self._records(), place.position, None))
        return f"record {place.position + 1:,} ({_opening(record)})"

    def _to_move(self) -> Container[int]:
        """The records that must come first, since `datasets` takes the types from the start of a file."""
        if self._container not in ("jsonl", *_DELIMITED):
            return ()
        limit = START_BYTES if self._container == "jsonl" else _START_ROWS - 1
        start, later = ColumnTypes[_Place](), ColumnTypes[_Place]()
        for keys, firsts in self._types.items():
            for value_type, place in firsts.items():
                (start if place.start <= limit else later).setdefault(keys, {})[value_type] = place
        conflicts = _late_cells(start, later)
        if self._container == "jsonl":
            conflicts = late_types(start, later, keeps_json=False)
        if not (conflict := first_conflict(conflicts)):
            return ()
        needed = {place for firsts in self._types.values() for place in firsts.values()}
        room = limit - sum(place.size for place in needed)
        moved = sorted(place for place in needed if place.start > room)
        cause = (
            f"datasets takes the types of columns from the start of a file, and {column_name(conflict.keys)} "
            f"first has {conflict.found} in record {conflict.place.position + 1:,}"
        )
        if self._rules.is_conversion or sum(place.size for place in moved[:-1]) > limit:
            raise Damage(cause, "Name a .parquet or a .json file, which loads in any order.")
        self.notes.append(
            f"{plural(len(moved), 'record')} had to be moved to the front: {cause}. "
            "A .parquet or a .json file keeps the order."
        )
        return {place.position for place in moved}


def _opening(record: Any) -> str:
    text = (record if isinstance(record, bytes) else to_json(record))[:1000].decode(errors="replace")
    return repr(excerpt(text.strip(), 100))


def _changed(rows: list[Any], changes: dict[Keys, Callable[[Any], Any]], places: Iterable[Keys]) -> list[Any]:
    for keys in sorted(places, key=lambda keys: (len(keys), column_name(keys))):
        rows = [change_at(row, keys, changes[keys]) for row in rows]
    return rows


def _as_file(value: Any) -> Any:
    """A path or a data URI as `datasets` stores a file."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        if value.startswith("data:"):
            return {"bytes": base64.b64decode(value.partition(",")[2]), "path": None}
    return {"bytes": None, "path": value}


def _as_read_from_csv(value: Any) -> Any:
    return value if type(value) in (int, float) else to_cell(value) or None


def _late_cells(start: ColumnTypes[_Place], later: ColumnTypes[_Place]) -> Iterator[TypeConflict[_Place]]:
    """A column of a CSV file that starts with no text is taken to hold numbers."""
    for keys, firsts in later.items():
        for value_type in (ValueType.NOT_NUMERAL, ValueType.FRACTION):
            if value_type in firsts and ValueType.NOT_NUMERAL not in start.get(keys, {}):
                yield TypeConflict(firsts[value_type], keys, value_type.value, "numbers")


def _chunks(spool: Any) -> Iterator[list[Any]]:
    spool.seek(0)
    while spool.peek(1):
        yield pickle.load(spool)
