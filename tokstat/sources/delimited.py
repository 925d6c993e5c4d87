"""CSV and TSV."""

import csv
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice, pairwise
from typing import Any

from tokstat.errors import RecordError
from tokstat.sources.decode import bad_bytes, too_large
from tokstat.sources.headers import SEARCHED_ROWS, TableHeader, column_names, find_header_row, known_names
from tokstat.sources.model import (
    BOM,
    MAX_RECORDS,
    Batch,
    Damage,
    FileLayout,
    Raw,
    ReadOptions,
    ShardWork,
    size_text,
)
from tokstat.sources.stream import Stream, count_lines
from tokstat.text import plural


@cache
def _rows_pattern(delimiter: str, newline: bytes, most: int) -> re.Pattern[bytes]:
    """Up to `most` whole rows, which end where the csv module ends them. That is four times slower."""
    mark, end = re.escape(delimiter[0].encode()), re.escape(newline)
    # Only at the start of a cell does a quote open one. Anywhere else it is text, as in 5" nails.
    cell = rb'(?:"[^"]*+(?>(?:""[^"]*+)*)"|(?!"))[^%b%b]*+' % (mark, end)
    separator = mark + rb" *+" * bool(delimiter[1:])
    row = rb"(?>(?>(?:%b)*)%b(?>(?:%b%b)*)%b)" % (BOM, cell, separator, cell, end)
    return re.compile(rb"%b{1,%d}" % (row, most))


def row_ends(data: bytes, delimiter: str, newline: bytes) -> Iterator[int]:
    """The position after each newline that ends a row, in text that starts with a row."""
    pattern, position = _rows_pattern(delimiter, newline, 1), 0
    while row := pattern.match(data, position):
        position = row.end()
        yield position


def decode_row(row: bytes) -> str:
    try:
        return row.decode()
    except UnicodeDecodeError as error:
        raise bad_bytes(error) from None


def split_cells(text: str, delimiter: str) -> list[str]:
    if len(text) > csv.field_size_limit():
        csv.field_size_limit(2**31 - 1)
    try:
        rows = csv.reader(
            [text.lstrip("\ufeff")], delimiter=delimiter[0], skipinitialspace=len(delimiter) > 1, strict=True
        )
        return next(rows, [])
    except csv.Error as error:
        cause = "a line break outside quotes" if "new-line" in str(error) else "text follows a closing quote"
        span = plural(text.rstrip().count("\n") + 1, "line")
        raise RecordError(
            f'invalid CSV in a row of {span}: {cause}; in a quoted cell, write " as ""'
        ) from None


def find_header(head: bytes, is_all: bool, options: ReadOptions) -> FileLayout | None:
    """The layout of a table, whose header may stand under a title, or None if this is not one."""
    newline = (
        b"\r" if re.match(rb"[^\r\n]*\r+[^\r\n]", head) and head.count(b"\r") > head.count(b"\n") else b"\n"
    )
    known = known_names(options.fields)
    declared = re.match(rb'(?:\xef\xbb\xbf)?"?sep=([,;|\t])', head)
    delimiters = options.delimiter or (declared[1].decode() if declared else ",\t;|")
    found = []
    for delimiter in delimiters:
        ends = islice(row_ends(head + newline * is_all, delimiter, newline), SEARCHED_ROWS)
        rows = []
        for start, end in pairwise([0, *ends]):
            try:
                cells = split_cells(head[start:end].decode(errors="replace"), delimiter)
            except RecordError:
                continue
            if any(cell.strip() for cell in cells):
                rows.append(([cell.strip() for cell in cells], start, end))
        if row := find_header_row([cells for cells, _, _ in rows], known, bool(options.delimiter)):
            found.append(((row.known_columns, row.width, -row.position), delimiter, *rows[row.position]))
    if not found:
        return None
    _, delimiter, _, start, end = max(found, key=lambda entry: entry[0])
    if head.count(delimiter.encode(), start, end) == head.count(f"{delimiter} ".encode(), start, end) > 0:
        delimiter += " "
    names = split_cells(head[start:end].decode(errors="replace"), delimiter)
    return FileLayout(
        "csv",
        delimiter=delimiter,
        newline=newline,
        columns=column_names(names, options.fields),
        header=head[:end],
    )


def _read_rows(block: bytes, line: int, layout: FileLayout, limit: int, fields: tuple[str, ...]) -> Batch:
    delimiter, newline = layout.delimiter, layout.newline
    header = TableHeader(layout.columns, fields)
    batch, stored = Batch(), []
    # The last row of a file may lack its newline.
    for start, end in pairwise([0, *row_ends(block + newline, delimiter, newline)]):
        row = block[start:end]
        here, line = line, line + row.count(newline)
        value: Any
        try:
            if len(row) > limit:
                raise too_large(limit)
            if (value := header.record(split_cells(decode_row(row), delimiter))) is None:
                continue
        except RecordError as error:
            value = error.with_traceback(None)
        batch.values.append(value)
        batch.lines.append(here)
        stored.append(row)
    batch.raw = Raw(records=stored)
    return batch


def cut_rows(stream: Stream, layout: FileLayout, options: ReadOptions) -> Iterator[ShardWork]:
    rows = _rows_pattern(layout.delimiter, layout.newline, MAX_RECORDS)
    line = 1 + count_lines(stream.read(len(layout.header)), layout.newline)
    size, longest = options.shard_bytes, options.give_up_bytes // 4
    while data := stream.peek(size):
        end = match.end() if (match := rows.match(data)) else 0
        if not end and len(data) < size:
            stream.raise_damage(line)
            if not rows.match(data + layout.newline):
                cause = "a quote in this row is never closed, or the file is cut off"
                raise Damage(cause, "Close the quote, or export the file again.", line)
            end = len(data)
        if end:
            block = stream.read(end)
            yield partial(_read_rows, block, line, layout, options.max_record_bytes, options.fields)
            line += count_lines(block, layout.newline)
            size = options.shard_bytes
        elif size >= longest:
            cause = f"the row has not ended after {size_text(longest)}"
            raise Damage(cause, "Close its open quote, or raise --max-record-size.", line)
        else:
            size = min(2 * size, longest)
    stream.raise_damage(line)
