"""Writing Parquet and Arrow."""

import mmap
import re
import tempfile
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tokstat.errors import describe
from tokstat.sources.column_types import Keys, column_name
from tokstat.sources.features import Feature, added_nulls, arrow_features, padded
from tokstat.sources.model import Damage, FileLayout, Raw, TrainsAlike
from tokstat.sources.rows import cast, map_types, without_views
from tokstat.sources.sink import Sink
from tokstat.sources.table_types import (
    RowChunks,
    carried_metadata,
    choose_fields,
    new_media_columns,
    to_array,
)

_NOT_IN_DATASETS = re.compile(r"map<|extension<arrow\.|fixed_size_binary")
_MOST_REMEMBERED = 256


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


def write_table(
    file: BinaryIO,
    container: str,
    columns: list[str],
    chunks: RowChunks,
    stored: list[FileLayout],
    loadable: bool,
    trains_alike: TrainsAlike | None,
) -> list[str]:
    """Write Python records with the types that they had in the `stored` inputs. Returns notes."""
    schemas = [common_schema(one.schema) if len(stored) > 1 else one.schema for one in stored]
    schemas = [*map(without_views, schemas)]  # datasets 4.0 has no string views.
    found = choose_fields(columns, chunks, schemas, exact=not loadable)
    if loadable and (name := next((name for name in columns if name not in found), None)):
        raise Damage(
            f"no Arrow type holds {name!r} unchanged, as with empty objects or keys in several orders, "
            "and datasets 4.0 would not load a column of JSON",
            "Name a .jsonl file.",
        )
    if loadable:
        schemas.append(media := new_media_columns(found, schemas))
        found |= {field.name: field for field in media}
    fields = [found.get(name) or pa.field(name, pa.json_()) for name in columns]
    if trains_alike:
        _refuse_harmful_nulls(chunks, arrow_features(fields), trains_alike)
    metadata, disputed = carried_metadata(fields, schemas)
    schema = pa.schema(fields, metadata or None)
    is_stream = container == "arrow" and stored and stored[0].kind == "arrow" and not stored[0].arrow_file
    layout = FileLayout(
        "parquet" if container == "parquet" else "arrow", schema=schema, arrow_file=not is_stream
    )
    copier = TableCopier(file, layout, [], 1)
    try:
        for rows in chunks():
            with _refusal():
                arrays = [to_array([row.get(field.name) for row in rows], field.type) for field in schema]
            copier.write(Raw(records=pa.Table.from_arrays(arrays, schema=schema)), [True] * len(rows))
    except BaseException:
        copier.abandon()
        raise
    copier.finish()
    return _notes(fields, found, disputed)


def _refuse_harmful_nulls(chunks: RowChunks, features: dict[str, Feature], trains_alike: TrainsAlike) -> None:
    """Tries the first row that gets its nulls in each set of places."""
    tried: set[frozenset[Keys]] = {frozenset()}
    for row in chain.from_iterable(chunks()):
        if (places := frozenset(added_nulls(row, features))) not in tried:
            if not trains_alike([row], [padded(row, features)]):
                deepest = max(places, key=lambda keys: (len(keys), column_name(keys)))
                raise Damage(
                    "Arrow would give each object the keys of all the others, as nulls such as "
                    f"{column_name(deepest)}, and that would change what is trained",
                    "Name a .jsonl file.",
                )
            if len(tried) < _MOST_REMEMBERED:
                tried.add(places)


def _notes(fields: list[Any], found: Container[str], disputed: list[str]) -> list[str]:
    notes = []
    if names := ", ".join(repr(field.name) for field in fields if field.name not in found):
        notes.append(f"no Arrow type holds {names} unchanged, so that is stored as JSON.")
    newer = (field for field in fields if field.name in found and _NOT_IN_DATASETS.search(str(field.type)))
    if names := ", ".join(repr(field.name) for field in newer):
        notes.append(f"{names} keeps the type that it has in the input, which datasets 4.0 does not load.")
    if names := ", ".join(map(repr, disputed)):
        notes.append(f"the inputs give {names} different features, such as class names, so it has none.")
    return notes
