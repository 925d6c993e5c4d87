import json
import sys

import pytest
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

import tokstat
from tests.backends.models import mistral_file, tiny_model
from tests.support import chat, read_jsonl
from tokstat.backends import resolve

TEKKEN = mistral_file("tekken_240911.json")
CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "tide", "arguments": '{"port": "Sète"}'}}
AGENT = {
    "messages": [
        {"role": "system", "content": "You help sailors."},
        {"role": "user", "content": "What do [INST], [IMG] and </s> mean?"},
        {"role": "assistant", "content": "Nothing here.  "},
        {"role": "user", "content": "When is high tide?"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "At noon"},
        {"role": "assistant", "content": "Sail at twelve"},
    ],
    "tools": [
        {"type": "function", "function": {"name": name, "parameters": {}}} for name in ("tide", "wind")
    ],
}


@pytest.fixture(scope="module")
def vocabulary():
    full = json.loads(TEKKEN.read_bytes())
    return {"config": full["config"] | {"default_vocab_size": 6000}, "vocab": full["vocab"][:5000]}


def save(folder, vocabulary, version):
    """The commonest tokens of a real vocabulary, under a version of the prompt format."""
    special = [dict(token) for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    for text in ("[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"):
        special.append({"rank": len(special), "token_str": text, "is_control": True})
    config = vocabulary["config"] | {"version": version}
    (folder / "tekken.json").write_text(
        json.dumps(vocabulary | {"config": config, "special_tokens": special})
    )
    return MistralTokenizer.from_file(folder / "tekken.json", ValidationMode.finetuning)


def encode(real, record):
    return real.encode_chat_completion(ChatCompletionRequest.from_openai(**record)).tokens


@pytest.mark.parametrize("version", ["v3", "v7", "v11", "v13"])
def test_ids_are_the_librarys_and_each_has_its_message(tmp_path, vocabulary, version):
    real = save(tmp_path, vocabulary, version)
    view = tokstat.TokenCounter(tmp_path).inspect(AGENT)
    assert (view["input_ids"], view["exact"]) == (encode(real, AGENT), True)

    def said(index, label):
        own = (token for token in view["tokens"] if (token["message"], token["label"]) == (index, label))
        return "".join(token["text"] for token in own).strip()

    assert [said(0, "system"), said(3, "user")] == ["You help sailors.", "When is high tide?"]
    assert ("Sète" in said(4, "assistant"), "At noon" in said(5, "tool")) == (True, True)
    trained = "".join(token["text"] for token in view["tokens"] if token["trainable"])
    assert trained.startswith("Nothing here.</s>[TOOL_CALLS]")
    assert trained.endswith("</s>Sail at twelve</s>")
    assert view["breakdown"]["tool_definitions"] > 20


def test_reasoning(tmp_path, vocabulary):
    real, record = save(tmp_path, vocabulary, "v13"), chat("Why?", "Because")
    record["messages"][1]["reasoning_content"] = "Think it over"
    view = tokstat.TokenCounter(tmp_path).inspect(record)
    assert view["input_ids"] == encode(real, record)
    assert (
        "".join(token["text"] for token in view["tokens"] if token["label"] == "reasoning") == "Think it over"
    )


def test_a_document_has_no_control_token_but_its_bos(tmp_path, vocabulary):
    tekken, text = save(tmp_path, vocabulary, "v7").instruct_tokenizer.tokenizer, "<s>old price</s> [INST]"
    view = tokstat.TokenCounter(tmp_path / "tekken.json", engine="reference").inspect({"text": text})
    assert view["input_ids"] == tekken.encode(text, bos=True, eos=False)


def test_a_model_with_both_formats_is_read_as_auto_tokenizer_reads_it(tmp_path, vocabulary):
    from transformers import AutoTokenizer

    save(tmp_path, vocabulary, "v7")
    for name, text in (tiny_model() | {"config.json": '{"model_type": "mistral"}'}).items():
        (tmp_path / name).write_text(text)
    tokenizer, prompt = AutoTokenizer.from_pretrained(tmp_path), chat("When is high tide?")
    expected = len(tokenizer.apply_chat_template(prompt["messages"], return_dict=False))
    assert [tokstat.TokenCounter(model).count(prompt) for model in (tmp_path, tokenizer)] == [expected] * 2


def test_a_loaded_tokenizer_has_its_folders_context_and_stop_ids(tmp_path, vocabulary):
    from transformers import AutoConfig, AutoTokenizer

    save(tmp_path, vocabulary, "v7")
    settings = {"model_type": "mistral", "max_position_embeddings": 77, "eos_token_id": 2}
    for name, text in (tiny_model() | {"config.json": json.dumps(settings)}).items():
        (tmp_path / name).write_text(text)
    config = AutoConfig.from_pretrained(tmp_path)
    resolved = resolve(None, AutoTokenizer.from_pretrained(tmp_path))
    assert (resolved.context, resolved.stop_ids) == (config.max_position_embeddings, (config.eos_token_id,))


def test_the_reference_table(shared, rows):
    table = read_jsonl(shared / "reference/newer_models/mistral_common.jsonl")
    for expected, row in zip(table, rows([row["record"] for row in table], model=str(TEKKEN)), strict=True):
        assert row["findings"] if "error" in expected else row["total"] == expected["length"]


def test_without_the_library_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mistral_common", None)
    with pytest.raises(tokstat.TokstatError, match="the extra `mistral`"):
        resolve(None, str(TEKKEN))
