"""CSV and TSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tokstat.errors import RecordError
from tokstat.sources.decode import too_large
from tokstat.sources.hints import RECORD_KEYS
from tokstat.sources.model import BOM, Batch, Damage, Layout, Raw, ReadOptions, Work, size_text
from tokstat.sources.stream import Stream, count_lines
from tokstat.text import plural

_WINDOW = 1 << 18
_NOT_QUOTE = re.compile(b'[^"]')
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\x81-\xff]{2}[^ ]?[\x81-\xff]{2}|[\xc2-\xf4][\x80-\xbf]{2}")


def row_ends(data: bytes, delimiter: str, newline: bytes) -> np.ndarray:
    """The position after each newline that ends a row, in text that starts with a row."""
    text = np.frombuffer(data, np.uint8)
    ends, start, is_open = [np.empty(0, np.int64)], 0, 0
    while start < len(data):
        after_quotes = _NOT_QUOTE.search(data, start + _WINDOW)
        stop = after_quotes.start() if after_quotes else len(data)
        # Only a run with an odd number of quotes counts. At the start of a cell it opens or closes one.
        # Anywhere else it closes one or is plain text (5" nails), and either way no cell is open after it.
        edges = np.flatnonzero(np.diff(text[start:stop] == ord('"'), prepend=False, append=False)) + start
        runs = edges[::2][(edges[1::2] - edges[::2]) % 2 == 1]
        toggles = np.concatenate(([bool(is_open)], _starts_cell(data, runs, delimiter, newline)))
        count = np.cumsum(toggles)
        inside = (count - np.maximum.accumulate(np.where(toggles, 0, count))) % 2
        newlines = np.flatnonzero(text[start:stop] == newline[0]) + start
        ends.append(newlines[inside[np.searchsorted(runs, newlines)] == 0] + 1)
        start, is_open = stop, inside[-1]
    return np.concatenate(ends)


def _starts_cell(data: bytes, positions: np.ndarray, delimiter: str, newline: bytes) -> np.ndarray:
    text = np.frombuffer(data, np.uint8)
    before = text[positions - 1]
    starts: np.ndarray = (positions == 0) | (before == ord(delimiter[0])) | (before == newline[0])
    if delimiter[1:]:
        starts |= (before == ord(" ")) & (text[np.maximum(positions - 2, 0)] == ord(delimiter[0]))
    for index in np.flatnonzero(before == BOM[-1]):
        mark = int(positions[index]) - len(BOM)
        starts[index] |= data.startswith(BOM, mark) and data[mark - 1 : mark] in (newline, b"")
    return starts


def _decode(row: bytes, guess: bool) -> tuple[str, bool]:
    """The text of a row, and whether it is in cp1252, which Excel writes without saying so."""
    try:
        return row.decode(), False
    except UnicodeDecodeError:
        if guess and not _NOT_WESTERN.search(row) and not re.search(rb"[\x81\x8d\x8f\x90\x9d]", row):
            return row.decode("cp1252"), True
    raise RecordError("the row is not valid text; save the file as UTF-8, or pass its --encoding")


def _cells(text: str, delimiter: str) -> list[str]:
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


def find_header(head: bytes, is_all: bool, options: ReadOptions) -> Layout | None:
    """The layout of a table, whose header may stand under a title, or None if this is not one."""
    newline = (
        b"\r" if re.match(rb"[^\r\n]*\r+[^\r\n]", head) and head.count(b"\r") > head.count(b"\n") else b"\n"
    )
    known = RECORD_KEYS | {field.lower() for field in options.fields}
    declared = re.match(rb'(?:\xef\xbb\xbf)?"?sep=([,;|\t])', head)
    delimiters = options.delimiter or (declared[1].decode() if declared else ",\t;|")
    found = []
    for delimiter in delimiters:
        ends = row_ends(head + newline * is_all, delimiter, newline)[:100].tolist()
        rows = []
        for start, end in pairwise([0, *ends]):
            try:
                cells = _cells(head[start:end].decode(errors="replace"), delimiter)
            except RecordError:
                continue
            if any(cell.strip() for cell in cells):
                rows.append(([cell.strip() for cell in cells], start, end))
        if choice := _header_row([cells for cells, _, _ in rows], known, bool(options.delimiter)):
            found.append((choice[0], delimiter, *rows[choice[1]]))
    if not found:
        return None
    _, delimiter, _, start, end = max(found, key=lambda entry: entry[0])
    if head.count(delimiter.encode(), start, end) == head.count(f"{delimiter} ".encode(), start, end) > 0:
        delimiter += " "
    try:
        names = _cells(_decode(head[start:end], not options.encoding)[0], delimiter)
    except RecordError:
        raise Damage(
            "the header is not valid text", "Save the file as UTF-8, or pass its --encoding."
        ) from None
    columns = tuple(name.lower() if name.lower() in known else name for name in map(str.strip, names))
    for name, count in Counter(columns).items():
        if count > 1 and name in known:
            raise Damage(f"the header has {count} columns named {name!r}", "Rename all but one.")
    return Layout("csv", delimiter=delimiter, newline=newline, columns=columns, header=head[:end])


def _header_row(rows: list[list[str]], known: set[str], forced: bool) -> tuple[tuple[int, ...], int] | None:
    """How good the best candidate for a header is, and its index."""
    if not rows:
        return None
    width, regular = Counter(map(len, reversed(rows))).most_common(1)[0]
    hits = [sum(cell.lower() in known for cell in cells) for cells in rows[:20]]
    for index, cells in enumerate(rows[:20]):
        # A title can be a column's name too, but then a fuller header follows it.
        is_title = sum(map(bool, cells)) == 1 and max(hits[index + 1 : index + 4], default=0) > 1
        if hits[index] and not is_title and (hits[index] > 1 or len(cells) == width or index == 0):
            return (hits[index], len(cells), -index), index
    if forced or (width > 1 and regular > max(1, len(rows) * 0.6)):
        for index, cells in enumerate(rows[:20]):
            if len(cells) == width and sum(map(bool, cells)) >= min(2, width) and max(map(len, cells)) < 100:
                return (0, width, -index), index
    return None


@dataclass(frozen=True)
class Rows:
    block: bytes
    ends: np.ndarray
    line: int
    layout: Layout
    limit: int
    fields: tuple[str, ...]
    guess_cp1252: bool

    def read(self, raw: bool) -> Batch:
        columns = self.layout.columns
        header = [name.lower() for name in columns]
        keys = [(name, index) for index, name in enumerate(columns) if name]
        keys += [(name, header.index(name.lower())) for name in self.fields if name.lower() in header]
        needed = max((index for name, index in keys if name in RECORD_KEYS or name in self.fields), default=0)
        batch, stored, line = Batch(), [], self.line
        for start, end in pairwise([0, *self.ends.tolist()]):
            row = self.block[start:end]
            here, line = line, line + row.count(self.layout.newline)
            value: Any
            try:
                if len(row) > self.limit:
                    raise too_large(self.limit)
                text, guessed = _decode(row, self.guess_cp1252)
                batch.container = "cp1252" if guessed else batch.container
                cells = _cells(text, self.layout.delimiter)
                # Files joined with `cat` repeat their header.
                if not any(map(str.strip, cells)) or (
                    cells[0].strip().lower() == header[0] and [c.strip().lower() for c in cells] == header
                ):
                    continue
                if len(cells) <= needed or any(map(str.strip, cells[len(columns) :])):
                    raise RecordError(
                        f"the row has {plural(len(cells), 'cell')} and the header {len(columns)}; "
                        "quote cells that hold a delimiter or a newline, or check --delimiter"
                    )
                cells += [""] * (len(columns) - len(cells))
                value = {name: cells[index] for name, index in keys}
            except RecordError as error:
                value = error.with_traceback(None)
            batch.values.append(value)
            batch.lines.append(here)
            stored.append(row)
        batch.raw = Raw(records=stored) if raw else None
        return batch


def cut_rows(stream: Stream, layout: Layout, options: ReadOptions) -> Iterator[Work]:
    # Once a file has shown itself to be UTF-8, a bad byte is an error and not another encoding.
    head = stream.peek(1 << 16).decode(errors="replace")
    is_utf8 = len(re.findall("[^\0-\x7f\ufffd]", head)) >= max(1, head.count("\ufffd"))
    guess = not (options.encoding or layout.encoding or is_utf8 or layout.header.startswith(BOM))
    line = 1 + count_lines(stream.read(len(layout.header)), layout.newline)
    size, longest = options.shard_bytes, options.give_up_bytes // 4
    while data := stream.peek(size):
        ends = row_ends(data, layout.delimiter, layout.newline)
        if not len(ends) and len(data) < size:
            stream.raise_damage(line)
            if not len(row_ends(data + layout.newline, layout.delimiter, layout.newline)):
                cause = "a quote in this row is never closed, or the file is cut off"
                raise Damage(cause, "Close the quote, or export the file again.", line)
            ends = np.array([len(data)])
        if len(ends):
            block = stream.read(int(ends[-1]))
            yield Rows(block, ends, line, layout, options.max_record_bytes, options.fields, guess)
            line += count_lines(block, layout.newline)
            size = options.shard_bytes
        elif size >= longest:
            cause = f"the row has not ended after {size_text(longest)}"
            raise Damage(cause, "Close its open quote, or raise --max-record-size.", line)
        else:
            size = min(2 * size, longest)
    stream.raise_damage(line)
