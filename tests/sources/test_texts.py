"""Folders of text files, of which each is a document."""

import gzip

import pytest

import tokstat
from tests.support import SMOL, auto_tokenizer, read_jsonl

TEXT = "[1] Text, question\n\nCafé au lait, twice.\n"
SAVED = {
    "plain.txt": TEXT.encode(),
    "marked.md": TEXT.encode("utf-8-sig"),
    "notepad.TXT": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "inner/packed.txt.gz": gzip.compress(TEXT.encode()),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "docs" / "inner").mkdir(parents=True)
    for name, data in (SAVED | {"README.md": b"About these files.", "build.py": b"pass"}).items():
        (tmp_path / "docs" / name).write_bytes(data)
    return tmp_path / "docs"


def test_each_file_is_a_document(folder, tmp_path):
    done = tokstat.fit(folder, model=SMOL, max_length=100, output=tmp_path / "out.jsonl")
    expected = [{"text": TEXT, "source": str(folder / name)} for name in sorted(SAVED)]
    assert read_jsonl(tmp_path / "out.jsonl") == expected
    assert any("Not read" in note and "README.md" in note for note in done["notes"])
    tokstat.filter(folder, output=tmp_path / "kept")
    assert read_jsonl(tmp_path / "kept") == expected
    total = tokstat.analyze(folder, model=SMOL)["total_tokens"]["sum"]
    assert total == len(SAVED) * len(auto_tokenizer(SMOL).encode(TEXT))


def test_a_long_document_is_split(tmp_path):
    text = " ".join(f"This is sentence {at}." for at in range(50))
    (tmp_path / "book.md").write_text(text)
    tokstat.fit(tmp_path / "book.md", model=SMOL, max_length=40, output=tmp_path / "out.jsonl")
    pieces = [one["text"] for one in read_jsonl(tmp_path / "out.jsonl")]
    assert " ".join(pieces).split() == text.split()
    assert max(len(auto_tokenizer(SMOL).encode(piece)) for piece in pieces) <= 40


def test_text_files_beside_other_data_are_not_read(folder):
    (folder / "train.jsonl").write_text('{"text": "a"}\n')
    assert tokstat.analyze(folder)["total_samples"] == 1


def test_a_text_file_that_holds_json_is_read_as_that(tmp_path):
    (tmp_path / "train.txt").write_text('{"text": "a"}\n{"text": "b"}\n')
    assert tokstat.analyze(tmp_path)["total_samples"] == 2


def test_a_trainer_has_a_row_for_each_line(tmp_path):
    (tmp_path / "train.txt").write_text("One line.\nAnother line.\n")
    assert tokstat.analyze(tmp_path, model=SMOL, trainer="trl")["total_samples"] == 2


def test_a_readme_alone_is_no_data(tmp_path):
    (tmp_path / "README.md").write_text("The data comes later.")
    with pytest.raises(tokstat.TokstatError, match="holds no"):
        tokstat.analyze(tmp_path)


def test_a_code_page_is_not_guessed(tmp_path):
    (tmp_path / "a.txt").write_bytes(TEXT.encode("cp1252"))
    with pytest.raises(tokstat.TokstatError, match=r"a\.txt:3: the text is not UTF-8"):
        tokstat.analyze(tmp_path)
    assert tokstat.analyze(tmp_path, encoding="cp1252")["total_samples"] == 1
