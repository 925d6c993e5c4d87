"""An engine that another process chose from tokenizer.json is taken only for the same pipeline."""

import os
import sys
from pathlib import Path

import orjson
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.support import SMOL, auto_tokenizer
from tokstat.backends import ahead, selection
from tokstat.backends.bare import TokenizersBackend


@pytest.fixture
def early_choice(monkeypatch):
    def choose(file, serialized):
        with monkeypatch.context() as patch:
            patch.delitem(sys.modules, "transformers", raising=False)
            patch.setattr(os, "cpu_count", lambda: 2)
            with ahead.choosing(Path(file)) as result:
                return result(serialized)

    return choose


def test_the_choice_is_the_one_that_this_process_makes(early_choice):
    loaded = Tokenizer.from_file(file := hf_hub_download(SMOL, "tokenizer.json"))
    serialized = loaded.to_str().encode()
    own = selection.choose(serialized, TokenizersBackend(loaded))
    assert own.files and early_choice(file, serialized) == own


def test_it_is_taken_for_the_pipeline_that_transformers_builds(early_choice, tmp_path):
    built = auto_tokenizer(SMOL).backend_tokenizer.to_str().encode()
    (file := tmp_path / "tokenizer.json").write_bytes(
        orjson.dumps(orjson.loads(built), option=orjson.OPT_INDENT_2)
    )
    assert early_choice(file, built).engine == "gigatoken"


@pytest.mark.parametrize(
    "change",
    [
        lambda pipeline: pipeline.update(normalizer={"type": "NFC"}),
        lambda pipeline: pipeline["model"].update(ignore_merges=True),
        lambda pipeline: pipeline["model"]["merges"].pop(),
        lambda pipeline: pipeline["model"]["vocab"].update(zqzq=49152),
        lambda pipeline: pipeline["added_tokens"][3].update(rstrip=True),
    ],
)
def test_it_is_not_taken_where_transformers_builds_another_pipeline(early_choice, tmp_path, change):
    built = auto_tokenizer(SMOL).backend_tokenizer.to_str().encode()
    change(pipeline := orjson.loads(built))
    (file := tmp_path / "tokenizer.json").write_bytes(orjson.dumps(pipeline))
    Tokenizer.from_file(str(file))
    assert early_choice(file, built) is None


def test_a_file_that_does_not_load_gives_no_choice(early_choice, tmp_path):
    (file := tmp_path / "tokenizer.json").write_text("{")
    assert early_choice(file, auto_tokenizer(SMOL).backend_tokenizer.to_str().encode()) is None


def test_a_process_whose_trial_the_system_fails_gives_no_choice(early_choice, monkeypatch):
    failing = "from tokstat.backends import fast; fast.FastBackend._encode = lambda *_: open('');"
    monkeypatch.setattr(ahead, "_START", ahead._START.replace("from tokstat", f"{failing} from tokstat"))
    loaded = Tokenizer.from_file(file := hf_hub_download(SMOL, "tokenizer.json"))
    assert early_choice(file, loaded.to_str().encode()) is None


def test_what_python_prints_at_its_start_is_passed_over(early_choice, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Loaded site hooks', end='')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    loaded = Tokenizer.from_file(file := hf_hub_download(SMOL, "tokenizer.json"))
    serialized = loaded.to_str().encode()
    assert early_choice(file, serialized) == selection.choose(serialized, TokenizersBackend(loaded))
