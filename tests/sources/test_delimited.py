import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.reading import BAD, read_bytes
from tokstat.errors import TokstatError
from tokstat.sources import ReadOptions
from tokstat.sources.delimited import row_ends

ROWS = [{"prompt": "Café, please", "completion": "007"}, {"prompt": "N/A", "completion": ""}]


@pytest.mark.parametrize(
    "data",
    [
        'prompt,completion\n"Café, please",007\nN/A,',
        '\ufeff"PROMPT", Completion \r\n"Café, please",007\r\n\r\n,\r\nN/A,""\r\n',
        "prompt;completion\nCafé, please;007\nN/A;\n",
        'prompt, completion\n"Café, please", "007"\nN/A, \n',
        "sep=;\nprompt;completion\nCafé, please;007\nN/A;\n",
        "prompt\tcompletion\rCafé, please\t007\rN/A\t\r",
        "Text;\nMade in May, by us;\n;\nprompt;completion\nCafé, please;007\nN/A;\n",
        "[Draft] export\n\nprompt;completion;;\nCafé, please;007;;\nN/A;;;\n",
        '\ufeffprompt;completion\nCafé, please;007\n\ufeff"prompt";"completion"\nN/A;\n',
        "prompt\tcompletion\r\nCafé, please\t007\r\nN/A\t\r\n".encode("utf-16"),
    ],
)
def test_tables_as_people_save_them(tmp_path, data):
    result = read_bytes(tmp_path, data)
    assert (result.values, result.damage) == (ROWS, [])


@given(st.text('a,"\n', max_size=40))
def test_rows_end_where_the_csv_module_ends_them(text):
    lines = io.StringIO(text + '\n"\n"\n', newline="")
    ends = [lines.tell() for _ in csv.reader(lines)]
    assert list(row_ends(text.encode(), ",", b"\n")) == [end for end in ends if end <= len(text)]


def test_a_bad_row_costs_only_itself(tmp_path):
    result = read_bytes(tmp_path, 'prompt,completion\n"a\nb",5" nails\nx,y,z\nalone\n"say "no"",b\nc,d\n')
    first, last = {"prompt": "a\nb", "completion": '5" nails'}, {"prompt": "c", "completion": "d"}
    assert (result.values, result.lines) == ([first, BAD, BAD, BAD, last], [2, 4, 5, 6, 7])


def test_an_open_quote_is_damage(tmp_path):
    result = read_bytes(tmp_path, 'text\na\n"b\nc\n')
    assert result.values == [{"text": "a"}]
    assert result.damage[0][0] == 3


def test_spaces_and_nuls_in_cells(tmp_path):
    expected = [{"text": "a\0", "id": " b\nc"}]
    assert read_bytes(tmp_path, 'text, id\na\0, " b\nc"\n').values == expected
    assert read_bytes(tmp_path, "text,id\na, b\n").values == [{"text": "a", "id": " b"}]


def test_a_quoted_cell_across_the_scanners_windows(tmp_path):
    cell = '"\n"",' * 200_000
    data = 'text\n"' + cell.replace('"', '""') + '"\nb\n'
    assert read_bytes(tmp_path, data).values == [{"text": cell}, {"text": "b"}]


def test_long_cells(tmp_path):
    data = f"text\n{'x' * 200_000}\nb\n"
    assert read_bytes(tmp_path, data).values == [{"text": "x" * 200_000}, {"text": "b"}]
    assert read_bytes(tmp_path, data, max_record_bytes=1000).values == [BAD, {"text": "b"}]


def test_named_fields_find_the_header_in_any_case(tmp_path):
    [row] = read_bytes(tmp_path, "Title,May\nFRAGE,Antwort\na,b\n", fields=("Frage", "antwort")).values
    assert row == {"Frage": "a", "antwort": "b"}


def test_unknown_columns_are_delivered(tmp_path):
    assert read_bytes(tmp_path, "Q;A\n1;2\n").values == [{"Q": "1", "A": "2"}]
    assert read_bytes(tmp_path, "Q:A\n1:2\n", delimiter=":").values == [{"Q": "1", "A": "2"}]


def test_a_value_that_is_a_known_name_is_no_header(tmp_path):
    result = read_bytes(tmp_path, "sentence,kind\na,code\nb,text\nc,code\n")
    assert [row["sentence"] for row in result.values] == ["a", "b", "c"]


def test_columns_without_a_name_of_their_own_are_delivered(tmp_path):
    [row] = read_bytes(tmp_path, ",text,,note,note\n0,a,b,c,d\n").values
    assert row == {"text": "a", "column 3": "b", "note": "c", "column 5": "d"}


def test_a_repeated_column_is_refused(tmp_path):
    assert "2 columns named 'text'" in read_bytes(tmp_path, "text,Text\na,b\n").damage[0][1]


def test_a_bad_byte_in_utf8_is_not_cp1252(tmp_path):
    assert read_bytes(tmp_path, "text\né è\n".encode() + b"\xe9\n").values == [{"text": "é è"}, BAD]


@pytest.mark.parametrize("setting", [{"delimiter": "ab"}, {"encoding": "klingon"}, {"encoding": "hex"}])
def test_bad_options_name_their_flag(setting):
    with pytest.raises(TokstatError, match=f"--{next(iter(setting))}"):
        ReadOptions(**setting)
