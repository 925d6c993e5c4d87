"""The rows of a workbook's sheets, as Excel shows them.

openpyxl reads the list of sheets and the styles. Its cells will not do: as it streams, it knows no merged
cells, gives a formula without a result as empty, and cannot tell an escape from text that looks like one.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, iterparse

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import column_index_from_string, range_boundaries
from openpyxl.utils.datetime import from_ISO8601, to_excel
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from tokstat.sources.model import MIB, Damage
from tokstat.sources.number_formats import SYSTEM_DATE, UnknownFormat, show_number, show_text
from tokstat.text import excerpt

MAX_ROWS = 1 << 20
"""Excel's own limit."""
FIRST_CUSTOM_FORMAT, INLINE = 164, "inlineStr"
AS_CSV = 'Save the sheet as "CSV UTF-8".'
_ROW, _VALUE, _FORMULA, _INLINE, _SHARED, _RUN, _TEXT = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "v", "f", "is", "si", "r", "t")
)
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s[^<>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_BUILT_IN = {
    # The second and third range are the dates and times of East Asian systems, and the last is Thai.
    **dict.fromkeys([14, 22, *range(27, 37), *range(50, 59)], SYSTEM_DATE),
    **dict.fromkeys(range(59, 82), "[Thai]"),
    44: '"$"#,##0.00;"$"(#,##0.00);"$"-',
    47: "mm:ss.0",
}
"""The formats that openpyxl lacks or misspells, by their number."""


class Cell(str):
    """What Excel shows, with what a cell stores that is no plain text."""

    kind: str
    """As in the sheet's XML: `n` for a number, `b` for a boolean, `e` for an error, or `inlineStr`."""
    stored: str
    number_format: int | str
    """The number of one that is built in, or its code."""
    is_1904: bool
    """Whether its workbook counts days from 1904."""
    fault: str = ""
    """Why it is not known what Excel shows. The text is then what is stored."""


class Merge(NamedTuple):
    columns: range
    first_row: int
    last_row: int
    text: str = ""


class Row(NamedTuple):
    number: int
    cells: list[str]
    """A merged cell is in the first of its columns, in each of its rows."""
    merges: list[Merge]


class Workbook(ExcelReader):  # type: ignore[misc]
    def __init__(self, file: Any) -> None:
        super().__init__(file, read_only=True, keep_links=False)
        self._strings: list[str] = []
        self.read()
        self.sheets = self.wb.worksheets
        # XlsxWriter stores 0 for each formula, and asks Excel to calculate them.
        settings = self.archive.read(self.parser.workbook_part_name)
        self._stores_zeros = bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))
        self._format = cache(self._format_of)

    def read_strings(self) -> None:
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as xml:
                for _, element in iterparse(xml):
                    if element.tag == _SHARED:
                        self._strings.append(_text(element))
                        element.clear()

    def rows(self, sheet: Any) -> Iterator[Row]:
        """The rows that show something of their own."""
        waiting = sorted(_merges(sheet), key=lambda merge: -merge.first_row)
        merges: list[Merge] = []
        for number, cells in self._stored_rows(sheet):
            while waiting and waiting[-1].first_row <= number:
                merge = waiting.pop()
                text = cells.get(merge.columns.start, "") if merge.first_row == number else ""
                merges.append(merge._replace(text=text))
            merges = [merge for merge in merges if merge.last_row >= number]
            for merge in merges:  # A merged cell hides what lies under it.
                covered = merge.columns[merge.first_row == number :]
                for column in covered if len(covered) < len(cells) else [*cells]:
                    if column in covered:
                        cells.pop(column, None)
            if any(map(str.strip, cells.values())):
                cells |= {merge.columns.start: merge.text for merge in merges if merge.text}
                yield Row(number, [cells.get(column, "") for column in range(max(cells) + 1)], [*merges])

    def _stored_rows(self, sheet: Any) -> Iterator[tuple[int, dict[int, str]]]:
        """Each row's number, and the cells that are not empty by their column."""
        number = 0
        with sheet._get_source() as xml:
            for _, row in iterparse(xml):
                if row.tag != _ROW:
                    continue
                if (number := int(float(row.get("r", number + 1)))) > MAX_ROWS:
                    raise Damage(f"the sheet {sheet.title!r} has more rows than Excel allows", AS_CSV)
                cells, column = {}, -1
                for cell in row:
                    letters = cell.get("r", "").rstrip("0123456789")
                    column = column_index_from_string(letters) - 1 if letters else column + 1
                    if len(cell) and (text := self._shown(cell)):
                        cells[column] = text
                row.clear()
                yield number, cells

    def _shown(self, cell: Element) -> str:
        kind, stored = cell.get("t", "n"), cell.findtext(_VALUE) or ""
        style = int(cell.get("s") or 0)
        lacks_result = kind == "n" and (not stored or (stored == "0" and self._stores_zeros))
        if lacks_result and (formula := cell.findtext(_FORMULA)) is not None:
            return self._cell(f"={formula}", INLINE, f"={formula}", 0, "a formula that was never calculated")
        if (inline := cell.find(_INLINE)) is not None:
            return self._shown_text(_text(inline), style)
        if not stored:
            return stored
        if kind in ("s", "str"):
            return self._shown_text(self._strings[int(stored)] if kind == "s" else _unescape(stored), style)
        if kind == "e":
            return self._cell(stored, kind, stored, style)
        if kind == "b":
            return self._cell("TRUE" if stored in ("1", "true") else "FALSE", kind, stored, style)
        code = self._format(style)[0]
        if kind == "d" and code == "General":
            return stored
        number = str(to_excel(from_ISO8601(stored), self.wb.epoch)) if kind == "d" else stored
        try:
            return self._cell(show_number(number, code, self.wb.epoch), "n", number, style)
        except UnknownFormat:
            return self._cell(
                stored, "n", number, style, f"a number that tokstat cannot show as {excerpt(code)!r}"
            )

    def _shown_text(self, stored: str, style: int) -> str:
        shown = show_text(stored, self._format(style)[0])
        return stored if shown == stored else self._cell(shown, INLINE, stored, style)

    def _cell(self, shown: str, kind: str, stored: str, style: int, fault: str = "") -> Cell:
        cell = Cell(shown)
        cell.kind, cell.stored, cell.number_format, cell.fault = kind, stored, self._format(style)[1], fault
        cell.is_1904 = self.wb.epoch.year == 1904
        return cell

    def _format_of(self, style: int) -> tuple[str, int | str]:
        """The code that a style's numbers are shown by, and their format as a `Cell` holds it."""
        cell = ReadOnlyCell(self.sheets[0], 1, 1, None, style_id=style)
        try:
            number = cell.style_array.numFmtId
            code = _BUILT_IN.get(number) or cell.number_format or "General"
        except IndexError:  # Excel shows a cell whose style is missing in the default one.
            return "General", 0
        return code, number if number < FIRST_CUSTOM_FORMAT else code


def _merges(sheet: Any) -> Iterator[Merge]:
    """They are listed after the rows, so the sheet is searched for them first."""
    with sheet._get_source() as xml:
        rest = b""
        while data := xml.read(MIB):
            data = rest + data
            end = data.rfind(b">") + 1
            for found in _MERGE.finditer(data, 0, end) if b"mergeCell" in data else ():
                left, top, right, bottom = range_boundaries(found[1].decode())
                yield Merge(range(left - 1, right), top, bottom)
            rest = data[end:][-1024:]


def _text(element: Element) -> str:
    """Plain text, or runs in several styles. Phonetic guides are not part of it."""
    return "".join(_unescape(part.findtext(_TEXT) or "") for part in (element, *element.findall(_RUN)))


def _unescape(text: str) -> str:
    """What XML cannot hold is stored as in _x001B_, and so is the _ of text that looks like that."""
    if "_x" not in text:
        return text
    units = re.sub("_x([0-9A-Fa-f]{4})_", lambda match: chr(int(match[1], 16)), text)
    return units.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
