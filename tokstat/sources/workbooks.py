"""Excel workbooks: which sheets hold records, and the record of each row."""

import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, NamedTuple

from openpyxl.utils.cell import get_column_letter

from tokstat.errors import RecordError, TokstatError, describe
from tokstat.sources.decode import too_large
from tokstat.sources.headers import SEARCHED_ROWS, TableHeader, column_names, find_header_row, known_names
from tokstat.sources.model import (
    MAX_RECORDS,
    MIB,
    Batch,
    Damage,
    Pieces,
    Raw,
    ReadOptions,
    size_text,
)
from tokstat.sources.sheets import AS_CSV, Cell, Row, Workbook
from tokstat.text import suggest

_NEVER_LOADED = re.compile(r"(?i)/(calcChain|(threaded)?comments|pivot|media|embed|external|model/)")
_ELEMENT_BYTES = 250
"""The memory that openpyxl takes for an XML element."""


class _Table(NamedTuple):
    sheet: str
    header: list[str]
    rows: Iterator[Row]
    has_known_columns: bool
    width: int
    """How many cells most of its rows fill, or 0 if it has one row or explains another sheet's columns."""


def open_workbook(file: Any, stored: int, options: ReadOptions) -> Pieces:
    with _corruption():
        _check_size(zipfile.ZipFile(file), options.give_up_bytes)
        book = Workbook(file)
        declared = max(sum(sheet.max_row or 0 for sheet in book.sheets), 1)
        tables, notices = _choose_sheets(book, options)
    for batch in _batches(tables, notices, options):
        yield batch, min(stored * max(batch.lines, default=0) // declared, stored)


@contextmanager
def _corruption() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which hold no text.
            yield
    except (Damage, TokstatError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets those of zipfile, zlib and the XML parser through.
        raise Damage(f"the workbook or zip archive is cut off or corrupt ({describe(error)})") from error


def _check_size(archive: zipfile.ZipFile, limit: int) -> None:
    """openpyxl holds a row of a sheet at a time, and every other part whole. Refuse what will not fit."""
    if not any(re.fullmatch(r"xl/workbook\w*\.xml", name) for name in archive.namelist()):
        fix = "Unpack the archive, or save the spreadsheet as .xlsx or CSV."
        raise Damage("this is a zip archive, and not an .xlsx workbook", fix)
    parts = [part for part in archive.infolist() if not _NEVER_LOADED.search(part.filename)]
    size, stored = sum(part.file_size for part in parts), sum(part.compress_size for part in parts)
    if size > min(8 * limit, max(limit // 4, 100 * stored)):
        raise Damage(f"the workbook is too large: it expands to {size_text(size // MIB * MIB)}", AS_CSV)
    held = 0
    for part in parts:
        in_row = 0
        with archive.open(part) as xml:
            while data := xml.read(MIB):
                if b"<!ENTITY" in data:
                    raise Damage("the workbook defines XML entities, which Excel never writes", AS_CSV)
                elements = data.count(b"<") - data.count(b"</")
                if "worksheets/" in part.filename:
                    in_row = (0 if b"row>" in data else in_row) + 4 * len(data) + _ELEMENT_BYTES * elements
                else:  # Of a shared string, only the text and an emptied element stay.
                    emptied = "sharedstrings" in part.filename.lower() and b"si>" in data
                    held += len(data) + _ELEMENT_BYTES * elements // (4 if emptied else 1)
                if held + in_row > limit:
                    cause = f"the workbook is too large: it would take over {size_text(limit)} of memory"
                    raise Damage(cause, "Save the sheet as CSV, or raise --max-record-size.")


def _choose_sheets(book: Workbook, options: ReadOptions) -> tuple[list[_Table], list[str]]:
    """The sheets that hold records, and what to say of the others."""
    sheets = book.sheets
    names = [sheet.title for sheet in sheets]
    if (wanted := options.records_key) is not None:
        sheets = [sheet for sheet in sheets if sheet.title.casefold() == wanted.casefold()]
        if not sheets:
            fix = f"Check --records-key.{suggest(wanted, names)}"
            raise Damage(f"the workbook has no sheet {wanted!r}, only {names[:10]}", fix)
    known, tables, filled = known_names(options.fields), [], []
    for sheet in sheets:
        rows = book.rows(sheet)
        if first := list(islice(rows, SEARCHED_ROWS)):
            filled.append(sheet.title)
            if wanted is not None or sheet.sheet_state == "visible":
                tables.append(_table(sheet.title, first, rows, known))
    if not filled:
        raise Damage("the workbook is empty", "Check the step that wrote it.")
    if not (with_header := [table for table in tables if table.header]):
        fix = "Name its columns with --field, or its sheet with --records-key."
        raise Damage("no visible sheet of the workbook has a header", fix)
    chosen = [table for table in tables if table.has_known_columns]
    chosen = chosen or [table for table in tables if table.header == with_header[0].header]
    widths = {sum(map(bool, table.header)) for table in chosen}
    for table in tables:
        if table not in chosen and table.width in widths:
            raise Damage(
                f"the sheet {table.sheet!r} may hold records, but lacks the header of {chosen[0].sheet!r}",
                "Give it that header or hide it, or name one sheet with --records-key.",
            )
    others = [name for name in filled if name not in {table.sheet for table in chosen}]
    notice = (
        f"these sheets are hidden or have no known column, and were not read: {str(others[:10])[1:-1]}. "
        "Name a sheet with --records-key to count it."
    )
    return chosen, [notice] if others else []


def _table(sheet: str, first: list[Row], rest: Iterator[Row], known: set[str]) -> _Table:
    width = max(len(row.cells) for row in first)
    padded = [[cell.strip() for cell in row.cells] + [""] * (width - len(row.cells)) for row in first]
    found = find_header_row(padded, known, forced=True)
    filled = Counter(sum(map(bool, cells)) for cells in padded).most_common(1)[0][0] * (len(first) > 1)
    if found is None:
        return _Table(sheet, [], iter(()), False, filled)
    position = found.position
    # Under a header of two rows, the names that have no group are merged over both.
    while position + 1 < len(first) and any(
        merge.text and merge.first_row <= first[position].number for merge in first[position + 1].merges
    ):
        position += 1
    header, below = padded[position], padded[position + 1 :]
    # A sheet that explains the columns lists their names one under another.
    is_legend = found.known_columns <= 1 and any(
        len(known.intersection(map(str.lower, column))) > 1 for column in zip(header, *below[:3], strict=True)
    )
    rows = chain(first[position + 1 :], rest)
    return _Table(sheet, header, rows, found.known_columns > 0 and not is_legend, 0 if is_legend else filled)


def _batches(tables: list[_Table], notices: list[str], options: ReadOptions) -> Iterator[Batch]:
    """Line numbers are row numbers, and run on from one sheet into the next."""
    line, starts, known = 0, [], known_names(options.fields)
    for table in tables:
        names = column_names(table.header, options.fields)
        counted = {index for index, name in enumerate(names) if name.lower() in known}
        columns, offset, ended = TableHeader(names, options.fields), line, False
        starts.append(f"{table.sheet!r} from line {offset + 1:,}")
        while not ended:
            batch, size, stored = Batch(notices=[*notices]), 0, list[Any]()
            batch.raw = Raw(records=stored)
            try:
                with _corruption():
                    while size < options.shard_bytes and len(batch.values) < MAX_RECORDS:
                        if (row := next(table.rows, None)) is None:
                            ended = True
                            break
                        line, cells = offset + row.number, _spread(row, names)
                        size += (length := sum(map(len, cells)))
                        if (record := _record(columns, len(names), cells)) is not None:
                            error = _check_shown(cells, counted, batch.notices)
                            is_long = length > options.max_record_bytes
                            shown = {name: str(cell) for name, cell in record.items()}
                            batch.values.append(
                                too_large(options.max_record_bytes) if is_long else error or shown
                            )
                            batch.lines.append(line)
                            stored.append(record)
            except Damage as damage:
                damage.line = line + 1
                yield batch
                raise
            yield batch
            notices = []
    if len(tables) > 1:
        yield Batch(
            notices=[f"its sheets were read as one, with their rows numbered on: {', '.join(starts)}."]
        )


def _spread(row: Row, names: tuple[str, ...]) -> list[str]:
    """A merged cell stands under each named column that it covers, unless it is a heading by itself."""
    cells = row.cells + [""] * (len(names) - len(row.cells))
    for merge in row.merges if sum(map(bool, cells)) > 1 else ():
        for column in range(merge.columns.start + 1, min(merge.columns.stop, len(names))):
            cells[column] = merge.text if names[column] else ""
    return cells


def _record(columns: TableHeader, width: int, cells: list[str]) -> dict[str, str] | None:
    beside = {f"column {index + 1}": cell for index, cell in enumerate(cells) if index >= width and cell}
    return (columns.record(cells[:width]) or {}) | beside or None


def _check_shown(cells: list[str], counted: set[int], notices: list[str]) -> RecordError | None:
    """Where it is not known what Excel shows, a known column costs the record and any other gets a notice."""
    for index, cell in enumerate(cells):
        if isinstance(cell, Cell) and cell.fault:
            fault = f"column {get_column_letter(index + 1)} holds {cell.fault}"
            if index in counted:
                return RecordError(f'{fault}; open the workbook and save it as "CSV UTF-8"')
            if (notice := f"{fault}, so that is read as it is stored. {AS_CSV}") not in notices:
                notices.append(notice)
    return None
