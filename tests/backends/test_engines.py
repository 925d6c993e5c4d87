"""The fast engines against the reference. `scripts/compare_engines.py` does the same on millions of texts."""

import errno
import json
import random
from copy import deepcopy
from pathlib import Path

import numpy as np
import psutil
import pytest
import tiktoken
from tokenizers import AddedToken, Tokenizer
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import ByteLevel

from comparisons.odd_text import clauses, differences, odd_texts
from tests.backends import models
from tests.backends.models import BERT, BYTE_LEVEL_VARIANTS, SENTENCEPIECE_VARIANTS, T5
from tests.support import SMOL, auto_tokenizer
from tokstat.backends import engines, resolve
from tokstat.backends.added import WithTokens
from tokstat.backends.base import Cuts


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    return models.save_sentencepiece(tmp_path_factory.mktemp("mistral"))


def check(model, engine, extra=()):
    resolved, rng = resolve(None, model), random.Random(1)
    assert resolved.engine == engine
    texts = [*odd_texts(rng, 400, resolved.added_tokens), *extra]
    wrong, redone = differences(rng, resolved.open(), resolve(None, model, engine="reference").open(), texts)
    assert wrong == []
    assert redone < len(texts) / 2  # Or the reference has been compared with itself.


def test_byte_level_bpe_with_nfc(qwen3):
    check(qwen3, "gigatoken", ["<|im_end|>\u0338", "<thin\u212a>", "a\u0d3b\u0334", " \U000323b0's"])


@pytest.mark.parametrize("name", ["qwen3", "gpt-4o", "gpt-4", SMOL])
def test_broken_clauses_give_the_ids_of_whole_ones(qwen3, encodings, name):
    model, rng = qwen3 if name == "qwen3" else name, random.Random(1)
    ours, reference = (resolve(None, model, engine=engine).open() for engine in ("auto", "reference"))
    # o200k_base has a token for "亚洲AV", but after a small letter its pattern ends the word at the capital.
    texts = [*clauses(rng, 600), "a鑫鑫亚洲AVs", "鑫鑫亚洲AVs"]
    data = "".join([*texts, "."]).encode()
    assert len(ours._engine._breaker.insert_breaks(data)) > 1.05 * len(data)
    wrong, redone = differences(rng, ours, reference, texts)
    assert wrong == [] and redone < len(texts) / 2
    assert differences(rng, ours, reference, [*texts, "中\x16文\x15"])[0] == []


def test_a_text_that_holds_the_separator_of_a_batch(qwen3):
    texts = ["one ", f"a{engines.SEPARATOR}b", " two", "<|"]
    tokens = resolve(None, qwen3).open().tokenize(texts, None)
    assert [tokens.ids(at).tolist() for at in range(4)] == auto_tokenizer(qwen3)(texts)["input_ids"]


@pytest.mark.parametrize("model", [SMOL, "FacebookAI/roberta-base", "gpt-4o"])
def test_byte_level_bpe(model, encodings):
    check(model, "gigatoken")


@pytest.mark.parametrize(("variant", "engine"), [("digits", "splintr"), ("stripping", "gigatoken")])
def test_other_byte_level_pipelines(variant, engine, tmp_path):
    check(
        models.save_variant(tmp_path / "x.json", auto_tokenizer(SMOL), **BYTE_LEVEL_VARIANTS[variant]), engine
    )


def test_sentencepiece_bpe(sentencepiece):
    check(sentencepiece, "gigatoken")


@pytest.mark.parametrize("variant", ["gemma", "llama2", "phi3"])
def test_other_sentencepiece_pipelines(variant, sentencepiece, tmp_path):
    changes = SENTENCEPIECE_VARIANTS[variant]
    check(models.save_variant(tmp_path / "x.json", auto_tokenizer(sentencepiece), **changes), "gigatoken")


def test_unigram_breaks_ties_as_the_reference_does():
    check(T5, "splintr", ["-" * length for length in range(30)])
    assert list(resolve(None, T5).open().encode("-------").ids) == auto_tokenizer(T5).encode("-------")[:-1]


def test_wordpiece_with_marks_that_are_newer_than_the_references_tables():
    check(BERT, "splintr", ["a\u08d3b", "a\u2e43b"])


def test_wordpiece_with_ideographs_that_the_reference_does_not_set_apart():
    # Its list of Chinese characters has U+2B920 where BERT's own has U+2B820.
    check(BERT, "splintr", [f"a{chr(code)}b" for code in range(0x2B810, 0x2B930, 3)])


def test_ordinary_text_with_cuts_never_needs_the_reference(qwen3, sentencepiece):
    texts = ["<s>Où est la gare ? 你好 😀", " नमस्ते", ""]
    for model in (qwen3, sentencepiece):
        cuts = Cuts.join([range(len(text) + 1) for text in texts])
        assert not resolve(None, model).open().tokenize(texts, cuts).redone


def test_merges_out_of_the_order_of_the_ids_are_kept(tmp_path):
    pipeline = json.loads(auto_tokenizer("openai-community/gpt2").backend_tokenizer.to_str())
    merges = pipeline["model"]["merges"]
    merges.append(merges.pop(merges.index(["o", "u"])))
    (path := tmp_path / "x.json").write_text(json.dumps(pipeline))
    text = "Our sour gourd wouldn't sprout around the harbour"
    expected = Tokenizer.from_file(str(path)).encode(text).ids
    assert resolve(None, str(path)).open().tokenize([text], None).ids(0).tolist() == expected


@pytest.mark.parametrize(
    ("tokens", "merges", "added", "text"),
    [
        (["ab", "bc", "abc"], [("a", "b"), ("b", "c"), ("a", "bc")], [], "abc"),
        (["€s", "€"], [("€", "s")], ["€"], "país"),
        ([" ", " q"], [(" ", "q")], [], "a q"),
    ],
    ids=["past an earlier merge", "from an added token", "from a raw space"],
)
def test_a_token_that_no_text_merges_into_is_never_given(tmp_path, tokens, merges, added, text):
    vocabulary = {token: at for at, token in enumerate([*sorted(ByteLevel.alphabet()), *tokens])}
    real = Tokenizer(BPE(vocabulary, merges))
    real.pre_tokenizer = ByteLevel(add_prefix_space=False)
    real.add_tokens(added)
    real.save(path := str(tmp_path / "x.json"))
    assert resolve(None, path).open().tokenize([text], None).ids(0).tolist() == real.encode(text).ids


def test_the_word_cache_is_bounded(sentencepiece, monkeypatch):
    monkeypatch.setattr(engines, "WORD_CACHE_BYTES", 8 << 20)
    backend, rng, sizes = resolve(None, sentencepiece).open(), np.random.default_rng(1), []
    backend.__dict__.pop("_engine", None)
    for _ in range(12):
        letters = rng.integers(ord("a"), ord("z"), 1 << 20, np.uint8)
        letters[::6] = ord(" ")
        backend.count(letters.tobytes().decode())
        sizes.append(psutil.Process().memory_info().rss)
    assert max(sizes) - sizes[0] < 64 << 20


def test_tokens_added_on_top_give_what_adding_them_would(sentencepiece):
    resolved, real = resolve(None, sentencepiece), deepcopy(auto_tokenizer(sentencepiece))
    real.add_tokens(added := ["##", "<new>"], special_tokens=True)  # The first is a word of the vocabulary.
    backend = WithTokens(resolved.open(), added, resolved.vocabulary_size, resolved.added_tokens)
    for text in ("<new>\nx", "one<new>two <new> three##"):
        expected = real(text, add_special_tokens=False, return_offsets_mapping=True)
        assert backend.encode(text) == (expected["input_ids"], expected["offset_mapping"])


def _full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


GPT2 = "openai-community/gpt2"
FAILURES = {
    "writing": lambda patch: patch.setattr(Path, "write_bytes", _full_disk),
    "loading": lambda patch: patch.setattr(engines.Gigatoken, "__init__", _full_disk),
    # gigatoken reads a ranks file itself, and reports one that it cannot open as a RuntimeError.
    "reading ranks": lambda patch: patch.setattr(
        engines, "load_ranks", lambda _, *rest, load=engines.load_ranks: load(Path("absent"), *rest)
    ),
}


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("model", [GPT2, "loaded", "gpt-4"])
def test_a_trial_that_the_system_fails_is_made_again(model, failure, encodings, tmp_path, monkeypatch):
    real = tiktoken.encoding_for_model(model) if model == "gpt-4" else auto_tokenizer(GPT2)
    text, model = "Hello, harbour!", real if model == "loaded" else model
    monkeypatch.setenv("TOKSTAT_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch:
        FAILURES[failure](patch)
        resolved = resolve(None, model)
    assert list(resolved.open().tokenize([text], None).ids(0)) == real.encode(text)
    assert "could not be tried" in resolved.notices[-1]
    assert resolve(None, model).engine == "gigatoken"


@pytest.mark.parametrize(
    ("model", "tokens", "text"),
    [
        (BERT, ["covid"], "COVID cases rose. Covid is back."),
        (BERT, ["new york"], "new\nyork and new\u00a0york"),
        (SMOL, ["<<"], "if a <<|im_end|>"),
        (SMOL, ["  ", AddedToken("[MASK]", lstrip=True, normalized=False)], "a  [MASK]"),
        (SMOL, [AddedToken(" <", normalized=False), AddedToken("b>", rstrip=True)], "b> <"),
    ],
)
def test_added_tokens_that_one_pass_over_the_text_would_miss(model, tokens, text):
    tokenizer = deepcopy(auto_tokenizer(model))
    tokenizer.add_tokens(tokens)
    ids = resolve(None, tokenizer).open().tokenize([text], None).ids(0)
    assert list(ids) == tokenizer.encode(text, add_special_tokens=False)


def test_ordinary_added_tokens_keep_the_engine(qwen3):
    tokenizer = deepcopy(auto_tokenizer(qwen3))
    tokenizer.add_tokens(["<answer>", "</answer>", "covid", "    "])
    check(tokenizer, "gigatoken")
