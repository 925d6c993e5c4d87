"""--split and --subset, of a folder and of a repository on the Hub."""

import json
import shlex
from pathlib import Path

import pytest

import tokstat
from tests.sources.layouts import card, reference_texts, texts_read, write_layout
from tests.sources.mock_datasets import REPOSITORY, file_server, mock_repository
from tests.support import invoke, read_jsonl
from tokstat import TokstatError
from tokstat.run.runner import Run
from tokstat.settings import Settings
from tokstat.sources import ReadOptions
from tokstat.sources.splits import Splits

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
URL = f"hf://datasets/{REPOSITORY}"


def subset(name):
    files = [{"split": split, "path": f"{name}/{split}-*"} for split in ("train", "test")]
    return {"config_name": name, "data_files": files}


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {f"main/train-0000{at}-of-00006.parquet": 3 for at in range(6)}
    files |= {"main/test-0.parquet": 5, "extra/train-0.parquet": 2, "extra/test-0.parquet": 1}
    write_layout("set", files | {"README.md": card(subset("main"), subset("extra"))})
    with mock_repository(tmp_path / "set", tmp_path / "hub"):
        yield


def read(path, **options):
    return texts_read(Run(path, Settings(workers=1, **options)))


@pytest.mark.parametrize("path", ["set", URL])
@pytest.mark.parametrize("split", ["train", "test", "all", "train[10:50%]", "test[-2:]+train[:4]"])
def test_a_split_has_the_rows_of_load_dataset(path, split):
    assert read(path, split=split, subset="main") == reference_texts("set", split, name="main")


def test_a_trainer_reads_a_hub_id():
    entry = {"path": REPOSITORY, "name": "main", "split": "train[2:7]"}
    options = {"trainer": "trl", "tokenizer": "simple", "trainer_args": {"datasets": [entry]}}
    assert read(None, **options) == reference_texts("set", "train[2:7]", name="main")


def test_text_files_on_the_hub(tmp_path):
    write_layout("plain", ["a.txt", "b.txt"])
    with mock_repository(tmp_path / "plain", tmp_path / "other"):
        assert read(URL) == reference_texts("plain")


@pytest.mark.parametrize(
    ("path", "options", "words"),
    [
        (URL, {"subset": "main"}, "splits train, test. Choose with --split"),
        (URL, {"split": "train"}, r"\['main', 'extra'\].* --subset"),
        (URL, {"split": "train", "subset": "mian"}, r"'mian' not found.*main"),
        (URL, {"split": "trian", "subset": "main"}, "no split 'trian', only: train, test"),
        (URL, {"split": "train[1", "subset": "main"}, r"train\[1"),
        (URL, {"split": "", "subset": "main"}, "no split ''"),
        ("hf://datasets/owner/absent", {}, "owner/absent' doesn't exist"),
        (REPOSITORY, {}, f"no such file or folder. For a dataset on the Hub, pass {URL}"),
        ("set/main/test-0.parquet", {"split": "train"}, "A file is read whole"),
        ("set", {"split": "train[:3]", "subset": "main", "shard": "0/2"}, "--shard cannot"),
    ],
)
def test_nothing_is_chosen_for_the_user(path, options, words):
    with pytest.raises(TokstatError, match=words):
        tokstat.analyze(path, workers=1, **options)


def test_a_training_split_is_not_taken_for_evaluation_data(tmp_path):
    write_layout("two", ["train.jsonl", "test.jsonl"])
    with mock_repository(tmp_path / "two", tmp_path / "other"):
        with pytest.raises(TokstatError, match=r"give --against the files, as in \S+/\*\*/test\*"):
            tokstat.check("two/train.jsonl", against=URL)
        run = Run(f"{URL}/**/test*", Settings(workers=1))
        assert texts_read(run) == reference_texts("two", "test")


def test_a_folder_without_the_options_is_all_its_files():
    report = tokstat.analyze("set")
    assert report["records"]["read"] == 26
    assert "All the files of set are counted together. For one split, pass --split." in report["notices"]


def test_a_saved_dataset_dict():
    from datasets import Dataset, DatasetDict

    texts = {"train": ["a", "b"], "train_gen": ["c"]}
    DatasetDict({name: Dataset.from_dict({"text": one}) for name, one in texts.items()}).save_to_disk("saved")
    assert read("saved", split="train") == texts["train"]


def test_filter_and_mix_write_a_split():
    options, expected = {"split": "train[2:9]", "subset": "main"}, reference_texts("set", name="main")[2:9]
    tokstat.filter(URL, output="kept.jsonl", workers=1, **options)
    assert [record["text"] for record in read_jsonl(Path("kept.jsonl"))] == expected
    tokstat.mix({URL: 1}, budget=7, by="samples", output="mixed.jsonl", workers=1, **options)
    assert sorted(record["text"] for record in read_jsonl(Path("mixed.jsonl"))) == expected


@pytest.mark.parametrize("suffix", ["jsonl", "txt"])
def test_shards_of_a_split_merge(suffix):
    write_layout("two", {f"train-1.{suffix}": 9, f"train-2.{suffix}": 4, f"test.{suffix}": 2})
    for at in range(3):
        tokstat.analyze("two", split="train", shard=f"{at}/3", output=f"{at}.json")
    assert json.loads(invoke("merge", "0.json", "1.json", "2.json", "--json").stdout)["records"]["read"] == 13


def test_a_file_can_be_expanded_with_the_options_of_its_run():
    result = invoke(*shlex.split("expand set/main/test-0.parquet:2 --split 'test[1:]' --subset main"))
    assert result.stdout.strip() == "main/test-0.parquet row 1"
    result = invoke(*shlex.split("expand set --split 'test[1:]' --subset main"))
    assert result.stdout.strip() == reference_texts("set", name="main", split="test[1:]")[0]


def test_a_slice_under_a_trainer(qwen3):
    report = tokstat.analyze("set", split="train[:3]", subset="main", trainer="trl", model=qwen3, workers=1)
    assert report["trainer"]["records"] == 3


LOGIN = {"headers": {"Authorization": "Bearer mine"}}


@pytest.mark.parametrize("path", ["set", URL])
@pytest.mark.parametrize(
    "config",
    [
        {"data_files": "{url}/a.jsonl"},
        {"data_files": "{folder}/outside/a.jsonl"},
        {"data_files": "file:{folder}/outside/a.jsonl"},
        {"data_files": "../outside/a.jsonl"},
        {"data_files": "a.jsonl", "data_dir": "{folder}/outside"},
        {"data_dir": "../outside"},
    ],
)
def test_a_card_names_only_files_of_its_dataset(tmp_path, path, config):
    write_layout("outside", ["a.jsonl"])
    with file_server(b'{"text": "a"}\n') as (url, requests):
        config = {key: value.format(url=url, folder=tmp_path) for key, value in config.items()}
        Path("set/README.md").write_text(card(subset("main"), {"config_name": "other"} | config))
        with pytest.raises(TokstatError, match="not a path within the dataset"):
            read(path, split="train", subset="other", storage_options=LOGIN)
    assert not requests


def test_a_card_cannot_have_the_urls_in_its_rows_fetched():
    features = [{"name": "text", "dtype": "string"}, {"name": "scan", "dtype": "image"}]
    write_layout("scans", {"README.md": card({"data_files": "a.jsonl"}, dataset_info={"features": features})})
    with file_server(b"") as (url, requests):
        Path("scans/a.jsonl").write_text(
            json.dumps({"text": "a", "scan": {"path": f"{url}/a.png", "bytes": None}})
        )
        assert read(None, trainer="trl", tokenizer="simple", trainer_args={"dataset_name": "scans"}) == ["a"]
    assert not requests


def test_a_trainers_url_gets_the_storage_options():
    with file_server(b'{"text": "a"}\n') as (url, requests):
        arguments = {"datasets": [{"path": "json", "data_files": f"{url}/a.jsonl?v=1"}]}
        assert read(
            None, trainer="trl", tokenizer="simple", trainer_args=arguments, storage_options=LOGIN
        ) == ["a"]
    assert {*requests} == {"Bearer mine"} and [*LOGIN] == ["headers"]


def test_a_folder_is_no_data_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(TokstatError, match="~/set/main is a folder"):
        Splits(ReadOptions()).load("parquet", "train", data_files="~/set/main")
