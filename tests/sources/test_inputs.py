import io
import os
import sys
import threading

import pytest

from tests.sources.containers import CONTAINERS, cells_parsed, jsonl
from tests.sources.reading import CHATS, collect, read
from tokstat.errors import TokstatError
from tokstat.sources import ReadOptions, find_inputs, plan


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [
        "b.jsonl",
        "a/z.json.gz",
        "a[train].jsonl",
        "at.jsonl",
        "part-0",
        "notes.txt",
        ".git/x.json",
        "README.md",
    ]:
        path = tmp_path / "d" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jsonl(CHATS))
    return tmp_path / "d"


def names(*paths, passed_over=None):
    return [source.name for source in find_inputs(paths, ReadOptions(), passed_over)]


def test_a_folder_is_read_in_order_and_says_what_it_passed_over(folder):
    (folder / "a/loop").symlink_to(folder)
    others = []
    expected = ["d/a/z.json.gz", "d/a[train].jsonl", "d/at.jsonl", "d/b.jsonl", "d/part-0"]
    assert names("d", passed_over=others) == expected
    assert others == ["d/notes.txt"]


def test_globs_and_literal_names(folder):
    assert names("d/a[train].jsonl") == ["d/a[train].jsonl"]
    assert names("d/a[tr].jsonl") == ["d/at.jsonl"]
    assert names("**/*.gz", "d/*.txt") == ["d/a/z.json.gz", "d/notes.txt"]


def test_a_file_named_twice_is_read_once(folder):
    os.link("d/b.jsonl", "link")
    assert names("d/b.jsonl", folder / "b.jsonl", "link", "d/b.*") == ["d/b.jsonl"]


def test_shards_do_not_depend_on_the_working_folder(folder, monkeypatch):
    [source] = find_inputs(["d/b.jsonl"], ReadOptions())
    monkeypatch.chdir("/")
    assert source.folder == str(folder)
    assert collect(plan([source], ReadOptions())).values == CHATS


@pytest.mark.parametrize(
    ("path", "message"),
    [("d/b.jsnol", "Did you mean 'd/b.jsonl'"), ("d/*.csv", "no file matches"), ("void", "holds no JSONL")],
)
def test_paths_without_data(folder, path, message):
    os.mkdir("void")
    with pytest.raises(TokstatError, match=message):
        names(path)


def test_a_saved_dataset(tmp_path):
    from datasets import Dataset, DatasetDict

    splits = DatasetDict(train=Dataset.from_list(CHATS[1:]), test=Dataset.from_list(CHATS[:1]))
    splits.save_to_disk(tmp_path, num_shards={"train": 2, "test": 1})
    (tmp_path / "train/cache-1.arrow").write_bytes(CONTAINERS["arrow"](CHATS))
    result = read(tmp_path)
    assert (result.values, result.damage) == (CHATS, [])
    (tmp_path / "train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(TokstatError, match="lacks data-00001"):
        read(tmp_path)


@pytest.mark.parametrize("name", ["jsonl", "gz", "pretty array", "csv", "parquet", "arrow", "feather"])
def test_stdin(monkeypatch, name):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CONTAINERS[name](CHATS))))
    assert cells_parsed(read("-", shard_bytes=50).values) == CHATS


def test_a_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[jsonl(CHATS)], daemon=True).start()
    assert read(tmp_path / "pipe").values == CHATS
