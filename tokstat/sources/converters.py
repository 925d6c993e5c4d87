"""Write records into another container than they came from, or records that are new."""

import codecs
import csv
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, compress
from typing import Any, BinaryIO

from tokstat.errors import RecordError
from tokstat.sources import hints
from tokstat.sources.decode import decode_carefully
from tokstat.sources.delimited import decode_row, split_cells
from tokstat.sources.headers import TableHeader
from tokstat.sources.model import BOM, MAX_RECORDS, MIB, Damage, Raw, ReadOptions, TrainsAlike
from tokstat.sources.sink import Sink, to_cell, to_json
from tokstat.sources.stored_columns import StoredColumns
from tokstat.text import plural

UNPARSED = "unparsed"
"""The column for what is not a record, such as a broken line."""
JSON = ("jsonl", "json")
TABLES = ("parquet", "arrow", "feather")


class Converter(Sink):
    """JSON is written as it comes. A table's columns are known only at the end, so its rows wait on disk."""

    def __init__(
        self,
        file: BinaryIO,
        container: str,
        options: ReadOptions,
        stored: StoredColumns,
        loadable: bool,
        trains_alike: TrainsAlike | None,
    ) -> None:
        self._stored, self._loadable, self._trains_alike = stored, loadable, trains_alike
        self._file, self.container, self._options = file, container, options
        self._spool = None if container in JSON else tempfile.TemporaryFile()  # noqa: SIM115
        self._columns: dict[str, None] = {}
        self._count = self._unparsed = 0
        self._is_empty = False
        """The last record has no text yet, since it is too large to decode."""
        self.notes: list[str] = []

    @cached_property
    def json_columns(self) -> set[str]:
        return self._stored.json_columns() if self.container in TABLES else set()

    def write(self, raw: Raw, keep: Sequence[bool]) -> None:
        if any(keep):
            self.write_records(self._decode(raw, keep))

    def extend(self, text: bytes) -> None:
        if self._spool:
            raise Damage(
                "a record is too large to convert", "Name a .jsonl file, or raise --max-record-size."
            )
        self._file.write((text.removeprefix(BOM) if self._is_empty else text).replace(b"\n", b""))
        self._is_empty = self._is_empty and not text

    def _decode(self, raw: Raw, keep: Sequence[bool]) -> Iterator[Any]:
        """The chosen records as values, or as their own text where that is JSON."""
        layout = raw.layout
        assert layout is not None
        if layout.schema is not None:
            from tokstat.sources.rows import to_batch

            yield from compress(to_batch(raw.records, 0, self._options.give_up_bytes).values, keep)
        elif layout.kind == "webdataset":
            from tokstat.sources.webdataset import decode_sample

            yield from (decode_sample(sample, self._options) for sample in compress(raw.records, keep))
        elif layout.kind == "csv":
            columns = TableHeader(layout.columns, ())
            for row in compress(raw.records, keep):
                try:
                    yield columns.record(split_cells(decode_row(row), layout.delimiter))
                except RecordError:
                    yield self._unparsed_row(row.decode(errors="backslashreplace"))
        elif layout.kind == "excel" and self.container != "excel":  # Only a workbook has number formats.
            yield from (
                {name: str(cell) for name, cell in row.items()} for row in compress(raw.records, keep)
            )
        elif layout.kind.startswith("json "):  # JSON has line breaks only between its values.
            for text in compress(raw.records, keep):
                yield re.sub(rb"[\r\n][ \t\r\n]*", b"", text).strip()
        else:
            yield from compress(raw.records, keep)

    def write_records(self, records: Iterable[Any]) -> None:
        for record in records:
            if isinstance(record, RecordError):
                record = self._unparsed_row(str(record))
            if self._spool:
                row = self.as_row(record)
                self._columns.update(dict.fromkeys(row))
                pickle.dump(row, self._spool)
            else:
                self._write_json(record if isinstance(record, bytes) else to_json(record))
            self._count += 1

    def _write_json(self, text: bytes) -> None:
        self._is_empty = not text
        if self.container == "jsonl":
            text = text.removeprefix(BOM) if self._count else text
            self._file.write(b"\n" * bool(self._count) + text.removesuffix(b"\n"))
            return
        if text and isinstance(self._parse(text), RecordError):  # It would break the whole array.
            text = to_json(self._unparsed_row(text.decode(errors="backslashreplace")))
        self._file.write((b",\n" if self._count else b"[\n") + text.removeprefix(BOM).strip())

    def _parse(self, text: bytes) -> Any:
        found = decode_carefully(text, self._options.give_up_bytes)
        return found[0][0] if len(found) == 1 else RecordError("not one record")

    def as_row(self, record: Any) -> dict[str, Any]:
        value = self._parse(record) if isinstance(record, bytes) else record
        if isinstance(value, dict):
            return {str(key): item for key, item in value.items()}
        if hints.is_conversation(value) or hints.is_session(value):
            return {"events" if hints.is_session(value) else "messages": value}
        text = record if isinstance(record, bytes) else to_json(record)
        return self._unparsed_row(text.decode(errors="backslashreplace"))

    def _unparsed_row(self, text: str) -> dict[str, Any]:
        self._unparsed += 1
        return {UNPARSED: text.rstrip("\r\n")}

    def _chunks(self) -> Iterator[list[dict[str, Any]]]:
        """Read the spooled rows back from the start, a few at a time."""
        assert self._spool is not None
        self._spool.seek(0)
        rows, start = [], 0
        for _ in range(self._count):
            rows.append(pickle.load(self._spool))
            if len(rows) >= MAX_RECORDS or self._spool.tell() - start >= 4 * MIB:
                yield rows
                rows, start = [], self._spool.tell()
        if rows:
            yield rows

    def finish(self) -> None:
        file, container, columns = self._file, self.container, list(self._columns)
        rows = chain.from_iterable(self._chunks())
        cells = ([to_cell(row.get(name)) for name in columns] for row in rows)
        if container == "jsonl":
            file.write(b"\n" * bool(self._count))
        elif container == "json":
            file.write(b"\n]\n" if self._count else b"[]\n")
        elif container in ("csv", "tsv"):
            table = csv.writer(codecs.getwriter("utf-8")(file), delimiter="," if container == "csv" else "\t")
            table.writerows(chain([columns] if columns else [], cells))
        elif container == "excel":
            self._write_workbook(columns, cells)
        elif container == "webdataset":
            from tokstat.sources.sample_writer import write_samples

            write_samples(file, lambda: chain.from_iterable(self._chunks()), self._stored.text_members())
        else:
            from tokstat.sources.table_writers import write_table

            columns = self._stored.with_null_columns(columns)
            self.notes += write_table(
                file,
                container,
                columns,
                self._chunks,
                self._stored.tables,
                self._loadable,
                self._trains_alike,
            )
        if self._unparsed:
            count = plural(self._unparsed, "record")
            self.notes.append(f"{count} could not be converted: see the column {UNPARSED!r}.")
        self.abandon()

    def _write_workbook(self, columns: list[str], rows: Iterable[list[str]]) -> None:
        from tokstat.sources.sheet_writer import write_workbook

        if escaped := write_workbook(self._file, chain([columns], rows), self._count + 1, len(columns)):
            self.notes.append(
                f"control characters in {plural(escaped, 'cell')} are stored as Excel's escapes, such as "
                "_x001B_, which openpyxl and pandas do not decode."
            )

    def abandon(self) -> None:
        if self._spool:
            with suppress(OSError):
                self._spool.close()
