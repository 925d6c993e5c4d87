"""Writing Parquet and Arrow."""

import mmap
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tokstat.errors import describe
from tokstat.sources import hints
from tokstat.sources.model import Damage, FileLayout, Raw
from tokstat.sources.rows import cast, map_types, to_values, without_views
from tokstat.sources.sink import Sink, to_json

RowChunks = Callable[[], Iterator[list[dict[str, Any]]]]
"""Each call iterates over all the rows again, a few at a time."""

_NO_ARROW_TYPE = (pa.ArrowException, ValueError, TypeError, OverflowError)


def common_schema(schema: Any) -> Any:
    """Normalize string views and dictionary index types, which differ among files with equal columns."""

    def widen(kind: Any) -> Any:
        is_dictionary = pa.types.is_dictionary(kind)
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered) if is_dictionary else kind

    return map_types(without_views(schema), widen)


def _open(file: BinaryIO, container: str, schema: Any) -> Any:
    if container == "parquet":
        return pq.ParquetWriter(file, schema)
    return (pa.ipc.new_stream if container == "stream" else pa.ipc.new_file)(file, schema)


class TableCopier(Sink):
    def __init__(self, file: BinaryIO, layout: FileLayout, schemas: list[Any], inputs: int) -> None:
        container = layout.kind if layout.kind == "parquet" or layout.arrow_file else "stream"
        # An Arrow file has one dictionary for a column, so the rows wait on disk until all are known.
        unify = container == "arrow" and "dictionary<" in str(layout.schema.types)
        differ = any(schema != layout.schema for schema in schemas) or (unify and inputs > 1)
        self._file, self._schema = file, common_schema(layout.schema) if differ else layout.schema
        if container == "parquet":  # Its writer cannot take a string view inside a list.
            fields = zip(self._schema, without_views(self._schema), strict=True)
            kept = [plain if pa.types.is_nested(plain.type) else field for field, plain in fields]
            self._schema = pa.schema(kept, self._schema.metadata)
        self._spool: Any = tempfile.TemporaryFile() if unify else None  # noqa: SIM115
        with _refusal():
            self._writer = _open(self._spool or file, "stream" if unify else container, self._schema)

    def write(self, raw: Raw, keep: Sequence[bool]) -> None:
        if any(keep):
            with _refusal():
                rows = cast(raw.records, without_views(raw.records.schema))
                self._writer.write_table(cast(rows.filter([bool(choice) for choice in keep]), self._schema))

    def finish(self) -> None:
        self._writer.close()
        if self._spool:
            self._spool.flush()
            with self._spool, _refusal(), _open(self._file, "arrow", self._schema) as writer:
                mapped = mmap.mmap(self._spool.fileno(), 0, access=mmap.ACCESS_READ)
                writer.write_table(pa.ipc.open_stream(pa.py_buffer(mapped)).read_all().unify_dictionaries())

    def abandon(self) -> None:
        self._writer.close()  # Left open, Arrow's writers complain on stderr when they are collected.


@contextmanager
def _refusal() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise Damage(
            f"Arrow cannot store these columns ({describe(error)})", "Name a .jsonl file."
        ) from error


def write_table(file: BinaryIO, container: str, columns: list[str], chunks: RowChunks) -> list[str]:
    """Write Python records. Returns the columns that had to be stored as JSON."""
    types = _column_types(columns, chunks)
    schema = pa.schema((name, types.get(name, pa.json_())) for name in columns)
    with _refusal(), _open(file, container, schema) as writer:
        for rows in chunks():
            arrays = []
            for field in schema:
                values = [row.get(field.name) for row in rows]
                if field.name not in types:
                    values = [None if value is None else to_json(value).decode() for value in values]
                arrays.append(pa.array(values, field.type))
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))
    return [name for name in columns if name not in types]


def _column_types(columns: list[str], chunks: RowChunks) -> dict[str, Any]:
    """The type of each column that comes back from Arrow as it went in.

    A struct orders its keys in one way, and a number column turns 1 into 1.0. In a tool's arguments either
    would change the text that the model sees.
    """
    types = dict.fromkeys(columns, pa.null())
    for rows in chunks():
        for name in list(types):
            try:
                found = pa.array([row.get(name) for row in rows]).type
                schemas = [pa.schema([(name, kind)]) for kind in (types[name], found)]
                types[name] = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            except _NO_ARROW_TYPE:
                del types[name]
    for rows in chunks():
        for name, kind in list(types.items()):
            if not _survives([row.get(name) for row in rows], kind):
                del types[name]
    return types


def _survives(values: list[Any], kind: Any) -> bool:
    if "struct<>" in str(kind):  # Parquet has no such type.
        return False
    try:
        array = pa.array(values, kind)
    except _NO_ARROW_TYPE:
        return False
    return not pa.types.is_nested(kind) or _same(values, to_values(array, sys.maxsize))


def _same(given: Any, stored: Any) -> bool:
    if isinstance(given, dict):
        keys = list(given)
        if hints.is_message(given):  # A template reads these keys by name, and takes null for absent.
            keys = [key for key in stored if given.get(key) is not None]
        return keys == list(stored) and all(_same(given[key], stored[key]) for key in keys)
    if isinstance(given, list | tuple):
        return all(_same(one, other) for one, other in zip(given, stored, strict=True))
    return type(given) is type(stored)
