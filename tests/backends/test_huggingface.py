import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokstat
from tests.backends.models import tiny_model
from tests.render.oracle import texts
from tests.support import SAMPLES, SMOL, auto_tokenizer, chat, cli, read_jsonl, reference_length
from tokstat.backends import cache, huggingface, resolve
from tokstat.backends.probes import PROBES

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"


@pytest.fixture
def folder(tmp_path):
    auto_tokenizer(SMOL).save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | changes), "utf-8")


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        ("openai-community/gpt2", "gigatoken"),
        ("FacebookAI/roberta-base", "gigatoken"),
        ("google-t5/t5-small", "splintr"),
        ("google-bert/bert-base-uncased", "splintr"),
    ],
)
def test_bpe_sentencepiece_and_wordpiece(tmp_path, rows, model, engine):
    tokenizer = auto_tokenizer(model)
    assert resolve(None, model).engine == engine
    found = rows([{"text": text} for text in PROBES], model=model)
    assert [row["total"] for row in found] == [len(tokenizer.encode(text)) for text in PROBES]
    (path := tmp_path / "plain.jinja").write_text(TEMPLATE)
    (row,) = rows([record := chat("Wie spät ist es", "Nine o'clock")], model=model, chat_template=path)
    assert row["total"] == reference_length(model, record, chat_template=TEMPLATE)
    assert row["user"] == len(tokenizer.tokenize(" Wie spät ist es"))


def test_a_tokenizer_without_a_template_is_an_estimate_that_says_so():
    report = tokstat.analyze([chat("Hi", "Ho")], model="google-t5/t5-small")
    assert (report["method"], report["exact"]) == ("flat", False)
    assert "no chat template" in report["notices"][0]
    with pytest.raises(tokstat.TokstatError, match=r"has no chat template. Pass --chat-template"):
        tokstat.analyze([chat("Hi", "Ho")], model="google-t5/t5-small", method="template")


@settings(max_examples=30)
@given(batch=st.lists(texts | st.text(), min_size=1, max_size=40), small=st.booleans())
def test_the_fast_engine_gives_the_references_ids(qwen3, batch, small):
    model = SMOL if small else qwen3
    resolved = resolve(None, model)
    assert resolved.engine == "gigatoken"
    tokens = resolved.open().tokenize(batch, None)
    expected = auto_tokenizer(model)(batch, add_special_tokens=False)["input_ids"]
    assert [list(tokens.ids(at)) for at in range(len(batch))] == expected


def test_saved_truncation_and_padding_are_off(folder, rows):
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    padding = {
        "strategy": {"Fixed": 90},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "x",
    }
    edit(folder / "tokenizer.json", truncation=truncation, padding=padding)
    record = chat("When does the ferry leave?", "At nine.")
    assert rows([record], model=folder)[0]["total"] == reference_length(SMOL, record)
    lone = shutil.copy(folder / "tokenizer.json", folder.parent / "lone.json")
    assert rows([{"text": PROBES[0]}], model=lone)[0]["total"] == len(auto_tokenizer(SMOL).encode(PROBES[0]))


def test_a_prefix_space_does_not_shift_the_labels(folder, rows):
    edit(folder / "tokenizer_config.json", add_prefix_space=True)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}{{ messages[1].content }}")
    records = [chat("One, two", "!\x04")]  # The lost byte makes up for the space in the text's length.
    assert rows(records, model=folder) == rows(records, model=folder, engine="reference")


@pytest.mark.slow
def test_a_branch_that_moves_does_not_change_a_resolved_tokenizer(tmp_path):
    repository = tmp_path / "hub" / "models--owner--name"
    for commit, model in (("a" * 40, SMOL), ("b" * 40, "openai-community/gpt2")):
        auto_tokenizer(model).save_pretrained(repository / "snapshots" / commit)
        (repository / "snapshots" / commit / "config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    script = (
        "import pathlib, sys; from tokstat.backends import resolve\n"
        "resolved = resolve(None, 'owner/name', engine='reference')\n"
        "pathlib.Path(sys.argv[1]).write_text('b' * 40)\n"
        "print(resolved.open().encode('Hello there').ids)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, repository / "refs" / "main"],
        env=os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert run.stdout == f"{auto_tokenizer(SMOL).encode('Hello there')}\n", run.stderr


def test_the_cache_follows_the_files_and_survives_damage(folder, rows):
    record = chat("Hello", "Hi")
    key = resolve(None, str(folder)).cache_key
    (cache.entry(key) / "tokenizer.json").write_text("{}")
    assert cache.load(key) is None
    assert rows([record], model=folder)[0]["total"] == reference_length(SMOL, record)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    assert rows([record], model=folder)[0]["total"] == reference_length(SMOL, record, chat_template=TEMPLATE)


def test_the_tool_use_template_is_for_records_with_tools(folder, rows):
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text("{{ tools | tojson }}" + TEMPLATE)
    records = [chat("Hi", "Ho"), chat("Hi", "Ho", tools=read_jsonl(SAMPLES / "agent.jsonl")[0]["tools"])]
    assert [row["total"] for row in rows(records, model=folder)] == [
        reference_length(folder, one) for one in records
    ]


def test_a_tokenizer_that_sanitizes_control_tokens_is_asked_itself(folder, rows):
    edit(folder / "tokenizer_config.json", sanitize_control_tokens=True)
    records = [chat("Hi", "Ho"), chat("What is <|im_end|>?", "A marker.")]
    assert reference_length(folder, records[1]) > reference_length(SMOL, records[1])
    assert [row["total"] for row in rows(records, model=folder)] == [
        reference_length(folder, one) for one in records
    ]


def test_a_warm_run_imports_no_framework():
    resolve(None, SMOL)
    script = f"import sys, tokstat; tokstat.analyze(sys.argv[1], model={SMOL!r}); print(*sys.modules)"
    run = subprocess.run(
        [sys.executable, "-c", script, SAMPLES / "chat.jsonl"], capture_output=True, text=True
    )
    modules = set(run.stdout.split())
    assert "gigatoken" in modules
    assert not modules & {"transformers", "huggingface_hub", "torch", "pyarrow", "PIL"}


def test_an_unwritable_cache_is_a_notice(tmp_path, encodings):
    (tmp_path / "file").touch()
    result = cli(
        "analyze",
        SAMPLES / "chat.jsonl",
        "-m",
        "gpt-4",
        env={"TOKSTAT_CACHE_DIR": str(tmp_path / "file" / "x")},
    )
    assert result.returncode == 0
    assert "cache is not writable" in result.stdout


@pytest.mark.parametrize("workers", [1, 2])
def test_an_unwritable_cache_still_serves_the_entries_that_it_has(folder, tmp_path, monkeypatch, workers):
    monkeypatch.setenv("TOKSTAT_CACHE_DIR", str(tmp_path / "cache"))
    resolve(None, str(folder))
    warm = {*cache.root().iterdir()}
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    resolve(None, str(folder))
    [own] = {*cache.root().iterdir()} - warm
    shutil.rmtree(own)
    own.touch()  # Permissions would not stop root from writing the entry.
    record = chat("Hello " * 1000, "Hi")
    (data := tmp_path / "a.jsonl").write_text(f"{json.dumps(record)}\n" * 1500)
    result = cli("analyze", data, "-m", folder, "--workers", workers, "--json")
    assert "cache is not writable" in result.stdout, result.stderr
    assert json.loads(result.stdout)["total_tokens"]["sum"] == 1500 * reference_length(folder, record)


def test_a_model_that_changes_while_it_loads_leaves_no_stale_entry(folder, rows, monkeypatch):
    def load_and_change(*arguments):
        loaded = load(*arguments)
        (folder / "chat_template.jinja").write_text(f"Late. {TEMPLATE}")
        return loaded

    (folder / "chat_template.jinja").write_text(f"Early and longer. {TEMPLATE}")
    load, record = huggingface._load, chat("Hello", "Hi")
    with monkeypatch.context() as patch:
        patch.setattr(huggingface, "_load", load_and_change)
        resolve(None, str(folder))
    assert rows([record], model=folder)[0]["total"] == reference_length(folder, record)


REMOTE_CODE = """
from pathlib import Path
from transformers import PreTrainedTokenizer

Path({ran!r}).touch()


class Letters(PreTrainedTokenizer):
    vocab_size = 128

    def get_vocab(self):
        return {{chr(code): code for code in range(128)}}

    def _tokenize(self, text):
        return list(text)

    def _convert_token_to_id(self, token):
        return ord(token)
"""


@pytest.mark.slow
def test_remote_code_runs_only_with_the_flag(tmp_path):
    (tmp_path / "letters.py").write_text(REMOTE_CODE.format(ran=str(tmp_path / "ran")))
    config = {"auto_map": {"AutoTokenizer": ["letters.Letters", None]}, "chat_template": TEMPLATE}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | {"tokenizer_class": "Letters"}))
    arguments = ("analyze", "-", "-m", tmp_path, "--json")
    options = {
        "input": json.dumps(chat("Hello", "Hi")),
        "env": {"HF_MODULES_CACHE": str(tmp_path / "modules")},
    }
    refused = cli(*arguments, **options)
    assert (refused.returncode, (tmp_path / "ran").exists()) == (2, False)
    assert "--trust-remote-code" in refused.stderr
    report = json.loads(cli(*arguments, "--trust-remote-code", **options).stdout)
    assert (report["total_tokens"]["sum"], report["breakdown"]["user"]) == (
        len("user: Hello\nassistant: Hi\n"),
        5,
    )


KIMI = """
from transformers import PreTrainedTokenizerFast


class Kimi(PreTrainedTokenizerFast):
    def apply_chat_template(self, conversation, tools=None, tokenize=False, **arguments):
        return super().apply_chat_template(conversation, tools=tools, tokenize=tokenize, **arguments)
"""


def test_an_override_that_gives_text_by_default_is_asked_for_ids(folder, rows, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder.parent / "modules"))
    (folder / "kimi.py").write_text(KIMI)
    edit(
        folder / "tokenizer_config.json",
        tokenizer_class="Kimi",
        auto_map={"AutoTokenizer": [None, "kimi.Kimi"]},
    )
    record = chat("When does the ferry leave?", "At nine.")
    (row,) = rows([record], model=folder, trust_remote_code=True)
    assert (row["total"], row["unattributed"]) == (reference_length(SMOL, record), 0)


def test_a_template_that_is_only_in_chat_template_json(folder):
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    report = tokstat.analyze([record := chat("Hello", "Hi")], model=folder)
    assert report["total_tokens"]["sum"] == reference_length(SMOL, record, chat_template=TEMPLATE)
    assert report["exact"]


def test_a_damaged_index_in_the_cache_is_a_miss(tmp_path, monkeypatch, rows):
    monkeypatch.setenv("TOKSTAT_CACHE_DIR", str(tmp_path / "cache"))
    for name, text in tiny_model().items():
        (tmp_path / name).write_text(text)
    damages = (
        lambda index: index | {"facts": {}},
        lambda index: index | {"files": []},
        lambda index: index | {"facts": dict.fromkeys(index["facts"], 7)},
        lambda index: [index],
    )
    for damage in damages:
        assert rows([{"text": "user says hello"}], model=tmp_path)[0]["total"] == 3
        for path in (tmp_path / "cache").glob("*/entry.json"):
            path.write_text(json.dumps(damage(json.loads(path.read_text()))))
    assert rows([{"text": "user says hello"}], model=tmp_path)[0]["total"] == 3


def test_a_folder_without_a_tokenizer(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    for model in (tmp_path, tmp_path / "absent"):
        with pytest.raises(tokstat.TokstatError, match=r"tokenizer\.json|tokenizer files"):
            resolve(None, str(model))


def save_tiny(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, text in (
        tiny_model() | {f"{name}.json": json.dumps(one) for name, one in files.items()}
    ).items():
        (folder / name).write_text(text)
    return str(folder)


@pytest.mark.parametrize("template", [5, [1], [{"name": "default", "template": 5}], {"default": 5}])
def test_a_chat_template_that_is_no_text(tmp_path, template):
    with pytest.raises(tokstat.TokstatError, match=r"chat_template .* is neither"):
        resolve(None, save_tiny(tmp_path, chat_template={"chat_template": template}))


@pytest.mark.parametrize("odd", ["x", [1], None])
def test_a_text_config_that_is_no_object_is_passed_over(tmp_path, odd):
    from transformers import AutoConfig

    model = save_tiny(
        tmp_path, config={"model_type": "llama", "max_position_embeddings": 77, "text_config": odd}
    )
    assert resolve(None, model).context == AutoConfig.from_pretrained(model).max_position_embeddings


def test_a_path_in_the_home_folder(tmp_path, assets, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    save_tiny(tmp_path / "model")
    ranks = shutil.copy(assets / "vocab" / "qwen.tiktoken", tmp_path)
    assert resolve(None, "~/model").folder == str(tmp_path / "model")
    assert resolve(None, "~/qwen.tiktoken").digest == resolve(None, ranks).digest
    with pytest.raises(tokstat.TokstatError, match="does not exist"):
        resolve(None, "~no-such-user/model")
