import datetime
import io
import random
import re
import zipfile

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900
from openpyxl.worksheet.cell_range import CellRange, MultiCellRange

import tokstat
from tests.sources.containers import workbook
from tests.sources.reading import BAD, read, read_bytes

HEADER = ["Prompt", " Completion "]
ROWS = [["a", "b"], ["c", "d"]]
RECORDS = [{"prompt": "a", "completion": "b"}, {"prompt": "c", "completion": "d"}]
SHEET = "xl/worksheets/sheet1.xml"


def rewritten(data, name, change):
    """The workbook with one of its parts changed."""
    sink = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as new:
        for part in old.namelist():
            new.writestr(part, change(old.read(part)) if part == name else old.read(part), compresslevel=1)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ([HEADER, *ROWS], [2, 3]),
        ([["Questions for May"], [], HEADER, ROWS[0], [None, " "], ROWS[1]], [4, 6]),
        ([["Prompt"], HEADER, *ROWS], [3, 4]),
        ([[], *([None, *row] for row in (HEADER, ROWS[0], HEADER, ROWS[1]))], [3, 5]),
    ],
)
def test_sheets_as_people_fill_them(tmp_path, rows, lines):
    result = read_bytes(tmp_path, workbook(Sheet=rows))
    assert (result.values, result.lines, result.damage, result.notices) == (RECORDS, lines, [], set())


def test_cells_are_the_text_that_excel_shows(tmp_path):
    cells = [7, 0.1 + 0.2, True, datetime.date(2024, 2, 1), "007", "a_x000D_\nb"]
    result = read_bytes(tmp_path, workbook(Sheet=[["text"], *([cell] for cell in cells)]))
    assert [row["text"] for row in result.values] == ["7", "0.3", "TRUE", "2024-02-01", "007", "a\r\nb"]


def edited(rows, merged=(), formats=()):
    book, sink = openpyxl.load_workbook(io.BytesIO(workbook(Sheet=rows))), io.BytesIO()
    for cells in merged:
        book.active.merge_cells(cells)
    for cell, number_format in dict(formats).items():
        book.active[cell].number_format = number_format
    book.save(sink)
    return sink.getvalue()


def test_numbers_are_shown_in_their_formats(tmp_path):
    # As LibreOffice shows them, without padding. The last two follow the system, and are read in ISO order.
    cases = [
        (0.25, "0%", "25%"), (501, "00000", "00501"), (1234567.891, "#,##0.00", "1,234,567.89"),
        (2.675, "0.00", "2.68"), (-1234.5, '"$"#,##0.00_);[Red]("$"#,##0.00)', "($1,234.50)"),
        (-1234.5, "[$£-809]#,##0.00", "-£1,234.50"), (501, "#,##0.00 [$€-407]", "501.00 €"),
        (1234567.891, '0.0,,"M"', "1.2M"), (0.005, "0.00E+00", "5.00E-03"), (0, '"yes";"neg";"no"', "no"),
        (45323.75, "dd/mm/yyyy", "01/02/2024"), (45323.75, "[$-409]mmmm d, yyyy;@", "February 1, 2024"),
        (45323.75, "h:mm AM/PM", "6:00 PM"), (2.675, "[h]:mm:ss", "64:12:00"), ("a", '"Q: "@', "Q: a"),
        (45323.75, 'yyyy"年"m"月"d"日"', "2024年2月1日"), (0.005, "hh:mm:ss.000", "00:07:12.000"),
        (45323, "mm-dd-yy", "2024-02-01"), (45323.75, "m/d/yy h:mm", "2024-02-01 18:00:00"),
    ]  # fmt: skip
    formats = {f"A{row}": case[1] for row, case in enumerate(cases, 2)}
    result = read_bytes(tmp_path, edited([["text"], *([case[0]] for case in cases)], formats=formats))
    assert [row["text"] for row in result.values] == [case[2] for case in cases]


@pytest.mark.parametrize(
    ("value", "number_format"),
    [
        (45323, "[$-407]mmmm"), (45323, "[$-411]ggge"), (12, "[DBNum1]0"), (12, ";;;"), ("=1+1", "General"),
        (2.675, "# ?/?"), (2.675, "# ?/8"), (12345, "##0.0E+0"),
        (5551234, "[<=9999999]###-####;(###) ###-####"),
    ],
)  # fmt: skip
def test_a_cell_that_cannot_be_shown_is_never_silently_wrong(tmp_path, value, number_format):
    rows = [["text", "day"], [value, "a"], ["b", value]]
    result = read_bytes(tmp_path, edited(rows, formats={"A2": number_format, "B3": number_format}))
    assert result.values == [BAD, {"text": "b", "day": str(value)}]
    assert "column A" in result.errors[0] and "column B" in result.notices.pop()


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
def test_a_filtered_workbook_keeps_values_and_formats(tmp_path, epoch):
    moment = datetime.datetime(2024, 2, 17, 18, 30)
    cases = [
        (0.8567, "0.0"), (moment, "mmm-yy"), (moment, "yyyy"), (501, "00000"), (1 / 3, "General"),
        (2.675, "# ?/?"), (True, "General"), ("#N/A", "General"), ("a", '"<Q> "@'), ("007", "General"),
    ]  # fmt: skip
    book = openpyxl.Workbook()
    book.epoch = epoch
    book.active.append(["text", "value"])
    for row, (value, number_format) in enumerate(cases, 2):
        book.active.append([f"Row {row}", value])
        book.active.cell(row, 2).number_format = number_format
    book.save(source := tmp_path / "in.xlsx")
    tokstat.filter(source, dedupe=True, output=(output := tmp_path / "out.xlsx"))

    def cells(path):
        return [
            (cell.value, cell.data_type, cell.number_format)
            for cell in openpyxl.load_workbook(path).active["B"]
        ]

    assert cells(output) == cells(source)
    assert read(output).values == read(source).values


def test_a_formula_is_its_saved_result(tmp_path):
    def saved(result):
        data = workbook(Sheet=[["text"], ["=A9"]])
        return rewritten(data, SHEET, lambda xml: re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % result, xml))

    assert read_bytes(tmp_path, saved(2)).values == [{"text": "2"}]
    assert read_bytes(tmp_path, saved(0)).values == [BAD]  # As XlsxWriter leaves every formula.
    calculated = rewritten(saved(0), "xl/workbook.xml", lambda xml: xml.replace(b'fullCalcOnLoad="1"', b""))
    assert read_bytes(tmp_path, calculated).values == [{"text": "0"}]


@pytest.mark.parametrize(
    ("rows", "merged", "expected"),
    [
        ([HEADER, ["a", "b"], [None, "c"], ["d", "e"]], ["A2:A3"], ["ab", "ac", "de"]),
        ([["Title"], HEADER, ["a", "b"], [], ["c", "d"]], ["A1:B1", "A3:A4", "B3:B4"], ["ab", "cd"]),
        ([["prompt", "chosen", "rejected"], ["a", "b"], ["c"]], ["B2:C3"], ["abb", "cbb"]),
        ([["prompt", "Replies"], [None, "chosen", "rejected"], [*"abc"]], ["A1:A2", "B1:C1"], ["abc"]),
    ],
)
def test_merged_cells(tmp_path, rows, merged, expected):
    result = read_bytes(tmp_path, edited(rows, merged))
    assert ["".join(row.values()) for row in result.values] == expected


@pytest.mark.parametrize("seed", range(20))
def test_random_merges_agree_with_openpyxl(tmp_path, seed):
    draw, header = random.Random(seed), ["system", "prompt", "chosen", "rejected"]
    ranges = MultiCellRange()
    for _ in range(12):
        left, top = draw.randint(1, 4), draw.randint(2, 12)
        new = CellRange(None, left, top, draw.randint(left, 4), top + draw.randint(0, 2))
        if all(map(new.isdisjoint, ranges)):
            ranges.add(new)
    rows = [[f"{letter}{row}" for letter in "ABCD"] for row in range(2, 15)]
    data = edited([header, *rows], map(str, ranges))
    sheet, expected = openpyxl.load_workbook(io.BytesIO(data)).active, {}
    shown = {at: sheet.cell(*one.top[0]).value for one in sheet.merged_cells for at in one.cells}
    for row in sheet.iter_rows(min_row=2):
        if any(cell.value for cell in row):
            cells = [cell.value or shown[cell.row, cell.column] for cell in row]
            is_heading = len(set(cells)) == 1
            expected[row[0].row] = cells[:1] if is_heading else cells
    result = read_bytes(tmp_path, data)
    records = ([*filter(None, record.values())] for record in result.values)
    assert dict(zip(result.lines, records, strict=True)) == expected


def test_escapes_are_decoded_once(tmp_path):
    texts = {"a_x005F_x000D_b": "a_x000D_b", "x005F_": "x005F_", "_xFFFE__xD83D__xDE42_": "\ufffe🙂"}
    data = workbook(Sheet=[["text"], *([text] for text in texts)])
    assert [row["text"] for row in read_bytes(tmp_path, data).values] == [*texts.values()]


def test_a_sheet_that_may_go_on_without_a_header_is_not_passed_over(tmp_path):
    result = read_bytes(tmp_path, workbook(First=[HEADER, *ROWS], More=ROWS))
    assert "'More' may hold records" in result.damage[0][1]
    unknown = [["Q", "A"], *ROWS]
    assert len(read_bytes(tmp_path, workbook(First=unknown, More=unknown)).values) == 4


def test_text_beside_the_table_is_delivered(tmp_path):
    result = read_bytes(tmp_path, workbook(Sheet=[HEADER, *[ROWS[0]] * 100, [*ROWS[1], None, "note"]]))
    assert result.values[-1] == RECORDS[1] | {"column 4": "note"}


def test_several_sheets(tmp_path):
    legend = [["Column", "Meaning"], ["prompt", "What was asked"], ["completion", "The reply"]]
    sheets = {"About": legend, "May": [HEADER, ROWS[0]], "Empty": [], "June": [["Title"], HEADER, ROWS[1]]}
    book = openpyxl.load_workbook(io.BytesIO(workbook(**sheets, Old=[HEADER, ["x", "y"]])))
    book["Old"].sheet_state = "hidden"
    book.save(tmp_path / "book.xlsx")
    result = read(tmp_path / "book.xlsx")
    assert (result.values, result.lines) == (RECORDS, [2, 5])
    order, left_out = sorted(result.notices)
    assert "not read: 'About', 'Old'." in left_out
    assert "'May' from line 1, 'June' from line 3" in order
    assert read(tmp_path / "book.xlsx", records_key="old").values == [{"prompt": "x", "completion": "y"}]
    assert "Did you mean 'June'" in read(tmp_path / "book.xlsx", records_key="Jume").damage[0][1]


def test_named_fields_choose_the_sheet(tmp_path):
    data = workbook(Notes=[["a", "b"], ["c", "d"]], Daten=[["FRAGE"], ["Wie?"]])
    assert read_bytes(tmp_path, data, fields=("Frage",)).values == [{"Frage": "Wie?"}]


@pytest.mark.parametrize("name", ["Frage", "Question"])
@pytest.mark.parametrize("spelling", [str, str.upper])
@pytest.mark.parametrize("command", [tokstat.filter, tokstat.fit])
def test_a_named_column_is_written_once(tmp_path, name, spelling, command):
    (tmp_path / "in.xlsx").write_bytes(workbook(Daten=[[name, "Nr"], ["Wie geht es dir?", "1"]]))
    options = {"fields": {"text": spelling(name)}, "tokenizer": "simple"}
    for output in (tmp_path / "out.xlsx", tmp_path / "out.csv"):
        command(tmp_path / "in.xlsx", max_length=99, output=output, **options)
        assert [[*row.values()] for row in read(output).values] == [["Wie geht es dir?", "1"]]
        assert tokstat.analyze(output, **options)["total_tokens"]["sum"] == 4


def test_a_stated_range_that_is_too_small_hides_no_row(tmp_path):
    data = rewritten(workbook(Sheet=[HEADER, *ROWS]), SHEET, lambda xml: xml.replace(b"A1:B3", b"A1:A1"))
    assert read_bytes(tmp_path, data).values == RECORDS


def test_an_oversized_row_costs_only_itself(tmp_path):
    data = workbook(Sheet=[HEADER, ["x" * 200, "y"], ROWS[1]])
    assert read_bytes(tmp_path, data, max_record_bytes=100).values == [BAD, RECORDS[1]]


def test_rows_before_broken_xml_are_counted(tmp_path):
    data = workbook(Sheet=[HEADER, *[ROWS[0]] * 2000])
    result = read_bytes(tmp_path, rewritten(data, SHEET, lambda xml: xml[: xml.index(b'<row r="1500"')]))
    assert (len(result.values), result.damage[0][0]) == (1498, 1500)


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        (SHEET, lambda xml: xml.replace(b"</row>", b"<c/>" * 2_000_000 + b"</row>", 1), "too large"),
        (SHEET, lambda xml: xml + b" " * 70_000_000, "expands to 66 MiB"),
        ("xl/styles.xml", lambda xml: xml.replace(b"<xf ", b"<xf/>" * 2_000_000 + b"<xf ", 1), "too large"),
        (SHEET, lambda xml: b'<!DOCTYPE a [<!ENTITY b "c">]>' + xml, "XML entities"),
        (SHEET, lambda xml: xml.replace(b'<row r="2"', b'<row r="99999999999"'), "more rows than Excel"),
        (SHEET, lambda xml: re.sub(b"<row.*</row>", b"", xml), "empty"),
        ("xl/workbook.xml", lambda xml: xml[:50], "cut off or corrupt"),
    ],
    ids=["row", "padding", "styles", "entities", "rows", "empty", "corrupt"],
)
def test_workbooks_that_are_refused(tmp_path, part, change, cause):
    (tmp_path / "book").write_bytes(rewritten(workbook(Sheet=[HEADER, *ROWS]), part, change))
    result = read(tmp_path / "book")
    assert result.values == []
    assert cause in result.damage[0][1]


def test_files_that_only_look_like_workbooks(tmp_path):
    assert "cut off" in read_bytes(tmp_path, workbook(Sheet=[HEADER, *ROWS])[:-40]).damage[0][1]
    assert ".xls workbook" in read_bytes(tmp_path, b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1").damage[0][1]
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("train.jsonl", "{}")
    assert "Unpack the archive" in read(tmp_path / "data.zip").damage[0][1]


def test_a_date_beyond_any_calendar_costs_only_its_record(tmp_path):
    result = read_bytes(tmp_path, edited([["text"], [1e30], ["a"]], formats={"A2": "mm-dd-yy"}))
    assert (result.values, result.damage) == ([BAD, {"text": "a"}], [])
