"""Write a workbook with one sheet. Its cells are text, unless they came from a workbook.

openpyxl's writer will not do: it lets XML turn a carriage return into a line feed.
"""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from typing import BinaryIO
from xml.sax.saxutils import escape, quoteattr

from openpyxl.utils.cell import get_column_letter
from openpyxl.xml.constants import (
    CONTYPES_NS,
    PKG_REL_NS,
    REL_NS,
    SHEET_MAIN_NS,
    STYLES_TYPE,
    WORKSHEET_TYPE,
    XLSX,
)

from tokstat.sources.model import Damage
from tokstat.sources.sheets import FIRST_CUSTOM_FORMAT, INLINE, MAX_ROWS, Cell

_MAX_COLUMNS, _MAX_CELL, _MAX_XML = 1 << 14, 32_767, 2 * 10**9
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_INSIDE_AN_ESCAPE = re.compile("(?<=_)(?=x[0-9A-Fa-f]{1,4}[^0-9A-Za-z])")
_SHEET = "xl/worksheets/sheet1.xml"
_LINKS = f'<Relationships xmlns="{PKG_REL_NS}">{{}}</Relationships>'
_LINK = f'<Relationship Id="{{0}}" Type="{REL_NS}/{{0}}" Target="{{1}}"/>'
_PARTS = {
    "[Content_Types].xml": f'<Types xmlns="{CONTYPES_NS}">'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    f'<Override PartName="/xl/workbook.xml" ContentType="{XLSX}"/>'
    f'<Override PartName="/xl/styles.xml" ContentType="{STYLES_TYPE}"/>'
    f'<Override PartName="/{_SHEET}" ContentType="{WORKSHEET_TYPE}"/></Types>',
    "_rels/.rels": _LINKS.format(_LINK.format("officeDocument", "xl/workbook.xml")),
    "xl/_rels/workbook.xml.rels": _LINKS.format(
        _LINK.format("worksheet", "worksheets/sheet1.xml") + _LINK.format("styles", "styles.xml")
    ),
}


class _Styles:
    """The number formats of the cells that have been written, and the day that their dates count from."""

    def __init__(self) -> None:
        self._formats: dict[int | str, int] = {0: 0}
        self._is_1904: set[bool] = set()

    def of(self, cell: Cell) -> int:
        if cell.kind == "n" and cell.number_format:
            self._is_1904.add(cell.is_1904)
        if len(self._is_1904) > 1:
            raise Damage("the workbooks count dates from 1900 and from 1904", "Filter them separately.")
        return self._formats.setdefault(cell.number_format, len(self._formats))

    def write(self, archive: zipfile.ZipFile) -> None:
        codes = styles = ""
        for number_format, style in self._formats.items():
            number = number_format
            if isinstance(number_format, str):
                number = FIRST_CUSTOM_FORMAT + style
                codes += f'<numFmt numFmtId="{number}" formatCode={quoteattr(number_format)}/>'
            styles += f'<xf numFmtId="{number}" xfId="0" applyNumberFormat="1"/>'
        archive.writestr(
            "xl/styles.xml",
            f'<styleSheet xmlns="{SHEET_MAIN_NS}">{codes and f"<numFmts>{codes}</numFmts>"}'
            '<fonts><font><sz val="11"/><name val="Calibri"/></font></fonts>'
            '<fills><fill><patternFill patternType="none"/></fill></fills><borders><border/></borders>'
            f"<cellStyleXfs><xf/></cellStyleXfs><cellXfs>{styles}</cellXfs>"
            '<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>',
        )
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{SHEET_MAIN_NS}" xmlns:r="{REL_NS}">'
            f'<workbookPr date1904="{any(self._is_1904):d}"/>'
            '<sheets><sheet name="data" sheetId="1" r:id="worksheet"/></sheets></workbook>',
        )


def write_workbook(file: BinaryIO, rows: Iterable[list[str]], height: int, width: int) -> int:
    """Returns how many cells hold a character that had to be stored as Excel's escape."""
    if height > MAX_ROWS or width > _MAX_COLUMNS:
        raise _too_large(f"a sheet holds {MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns")
    letters = [get_column_letter(index + 1) for index in range(max(width, 1))]
    escaped, size, styles = 0, 0, _Styles()
    # A zip file is written with seeks, which a compressed output cannot take.
    with tempfile.TemporaryFile() as packed:
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, xml in _PARTS.items():
                archive.writestr(name, xml)
            with archive.open(_SHEET, "w") as sheet:
                extent = f'<dimension ref="A1:{letters[-1]}{height}"/>'
                sheet.write(f'<worksheet xmlns="{SHEET_MAIN_NS}">{extent}<sheetData>'.encode())
                for number, row in enumerate(rows, 1):
                    escaped += sum(bool(_NOT_XML.search(text)) for text in row)
                    cells = "".join(
                        _cell(f"{letters[at]}{number}", text, styles) for at, text in enumerate(row) if text
                    )
                    data = f'<row r="{number}">{cells}</row>'.encode()
                    if (size := size + len(data)) > _MAX_XML:
                        raise _too_large("the sheet would be larger than 2 GB")
                    sheet.write(data)
                sheet.write(b"</sheetData></worksheet>")
            styles.write(archive)
        packed.seek(0)
        shutil.copyfileobj(packed, file)
    return escaped


def _too_large(cause: str) -> Damage:
    return Damage(cause, "Name a .jsonl, .csv or .parquet file.")


def _cell(place: str, text: str, styles: _Styles) -> str:
    style = 0
    if isinstance(text, Cell):
        style = styles.of(text)
        if text.kind != INLINE:
            return f'<c r="{place}" s="{style}" t="{text.kind}"><v>{escape(text.stored)}</v></c>'
        text = text.stored
    if len(text.encode("utf-16-le", "surrogatepass")) > 2 * _MAX_CELL:
        raise _too_large(f"a cell holds {_MAX_CELL:,} characters, and {place} would have more")
    # Text that looks like an escape is cut into two runs. Unlike escaping its _, that suits openpyxl too.
    pieces = [
        _NOT_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", escape(piece, {"\r": "&#13;"}))
        for piece in _INSIDE_AN_ESCAPE.split(text)
    ]
    runs = [f'<t xml:space="preserve">{piece}</t>' for piece in pieces]
    content = runs[0] if len(runs) == 1 else "".join(f"<r>{run}</r>" for run in runs)
    return f'<c r="{place}" s="{style}" t="{INLINE}"><is>{content}</is></c>'
