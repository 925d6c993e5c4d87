"""A code page ends the run, and damage to UTF-8 costs its record."""

import gzip
import json

import pytest

from tests.sources.reading import BAD, read, read_bytes
from tests.support import invoke
from tokstat.errors import TokstatError

TEXTS = [
    (["Başkent"], "cp1254"),
    (["Schön"], "mac_roman"),
    (["café"], "cp1252"),
    (["Привет"], "cp1251"),
    (["表"], "shift_jis"),  # Its second byte is a backslash.
    (["好", "谢谢", "学习", "谢谢"], "gbk"),  # All but the first are valid UTF-8 by chance.
]


def _record(text):
    return json.dumps({"text": text}, ensure_ascii=False)


STORES = {
    "csv": lambda texts: "text\n" + "\n".join(texts[1:]),
    "jsonl": lambda texts: "\n".join(map(_record, texts)),
}


@pytest.mark.parametrize("padding", [1, 9000])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", STORES)
@pytest.mark.parametrize(("texts", "encoding"), TEXTS)
def test_a_code_page_must_be_named(tmp_path, texts, encoding, kind, pack, padding):
    texts = texts * 2 if kind == "jsonl" and len(texts) == 1 else texts
    path = tmp_path / "data"
    path.write_bytes(pack(STORES[kind](["It is fine"] * padding + texts).encode(encoding)))
    with pytest.raises(TokstatError, match=f"data:{padding + 1}: .* --encoding") as error:
        read(path, shard_bytes=5000)
    assert ("CSV UTF-8" in str(error.value)) == (kind == "csv")
    assert [row["text"] for row in read(path, encoding=encoding).values[-len(texts) :]] == texts


@pytest.mark.parametrize(
    "text", ['[\n{"text": "é"}]', '{"data": [\n{"text": "é"}]}', "Title\ntext,é\na,b\nc,d\n"]
)
def test_a_code_page_in_a_document_or_a_header(tmp_path, text):
    with pytest.raises(TokstatError, match=r"data:2: .* --encoding"):
        read_bytes(tmp_path, text.encode("cp1252"))


@pytest.mark.parametrize(
    ("good", "damaged"),
    [
        ("plain", '{"text": "é'.encode()[:-1]),
        ("plain", b"\xff\xfe\x80 junk"),
        ("plain", b'{"text": "\x01\x9f\xff"}'),
        ("plain", '{"text": "日本語の文章です'.encode()[:-1] + b'"}'),
        ("plain", b'{"text": "caf\xc3"}'),
        ("déjà vu", b'{"text": "caf\xc3"}'),
    ],
)
def test_damage_to_utf8_costs_its_record(tmp_path, good, damaged):
    assert read_bytes(tmp_path, f"{_record(good)}\n".encode() + damaged).values == [{"text": good}, BAD]


def test_utf8_that_shows_only_late_in_a_file(tmp_path):
    data = "".join(_record(text) + "\n" for text in ["It is fine"] * 9000 + ["déjà vu"] * 2).encode()
    result = read_bytes(tmp_path, b'{"text": "\xe9"}\n' * 2 + data)
    assert (result.values.count(BAD), result.values[-1]) == (2, {"text": "déjà vu"})


def test_naming_utf8_makes_bad_bytes_damage(tmp_path):
    assert read_bytes(tmp_path, b"text\na\n\xe9\n", encoding="utf-8").values == [{"text": "a"}, BAD]


def test_a_code_page_that_is_named_for_other_files_does_not_garble_utf8(tmp_path):
    result = read_bytes(tmp_path, "text\ndéjà vu\n", encoding="cp1252")
    assert result.values == []
    assert "the text is UTF-8" in result.damage[0][1]


def test_nothing_is_written_from_a_code_page(tmp_path):
    (tmp_path / "in.csv").write_bytes("text\nAnkara\nBaşkent\n".encode("cp1254"))
    result = invoke("filter", tmp_path / "in.csv", "--dedupe", "-o", tmp_path / "out.jsonl")
    assert (result.exit_code, [path.name for path in tmp_path.iterdir()]) == (2, ["in.csv"])
    assert "in.csv:3" in result.stderr
