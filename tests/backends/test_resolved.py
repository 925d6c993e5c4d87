"""What `resolve` tells the other stages about a tokenizer."""

import pickle
import re
from copy import deepcopy
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.backends.models import save_sentencepiece
from tests.support import SMOL, auto_tokenizer
from tokstat import TokstatError
from tokstat.backends import resolve
from tokstat.backends.base import WORD_END

BERT = "google-bert/bert-base-uncased"


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_loaded_tokenizer_is_taken_with_what_was_added_to_it(engine):
    tokenizer = deepcopy(auto_tokenizer(SMOL))
    tokenizer.add_tokens(["<harbour>", "low tide"])
    tokenizer.chat_template = "{{ messages[0].content }}"
    text = "At low tide the <harbour> is dry."
    expected = tokenizer.encode(text)
    resolved = resolve(None, tokenizer, engine=engine)
    tokenizer.add_tokens(["is dry"])
    resolved = pickle.loads(pickle.dumps(resolved))
    assert list(resolved.open().tokenize([text], None).ids(0)) == expected != tokenizer.encode(text)
    assert resolved.templates == {"default": tokenizer.chat_template}
    assert not resolved.splits_before_spaces


def test_an_object_that_is_no_tokenizer():
    with pytest.raises(TokstatError, match="the model is a dict"):
        resolve(None, {})


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_unknown_tokens_are_counted_for_each_text(engine):
    texts, tokenizer = ["สวัสดีชาวโลก ☃ ok", "", "plain", "\U00013000"], auto_tokenizer(BERT)
    resolved = resolve(None, BERT, engine=engine)
    found = resolved.open().tokenize(texts, None).occurrences(resolved.unknown_id)
    assert found.tolist() == [tokenizer.tokenize(text).count("[UNK]") for text in texts]
    assert found.any()


def test_a_vocabulary_of_bytes_has_no_unknown_token():
    assert auto_tokenizer(SMOL).unk_token
    assert resolve(None, SMOL).unknown_id is None


@pytest.mark.parametrize("model", [SMOL, "gpt-4o"])
def test_the_reference_engine_leaves_the_cache_alone(model, encodings, tmp_path, monkeypatch):
    usual = resolve(None, model)
    monkeypatch.setenv("TOKSTAT_CACHE_DIR", str(tmp_path))
    resolved = resolve(None, model, engine="reference")
    assert resolved.open().count("Hello world") == 2
    assert (resolved.digest, resolved.splits_before_spaces) == (usual.digest, False)
    assert not [path for path in tmp_path.glob("*/*") if path.name != "entry.json"]


@pytest.mark.parametrize("model", [SMOL, "qwen3", "gpt-4o", "gpt-4", "mistral"])
def test_text_cut_at_the_ends_of_words_tokenizes_the_same(model, qwen3, encodings, tmp_path):
    model = save_sentencepiece(tmp_path) if model == "mistral" else qwen3 if model == "qwen3" else model
    resolved = resolve(None, model)
    assert resolved.splits_before_spaces
    encode = resolved.open().encode
    pieces = [*"aZs' \n1.é\u0301好のяم，。、", "a b", "s T", "и в", "了。", "的，", "<|im_end|>"]

    @settings(max_examples=100)
    @given(st.lists(st.sampled_from(pieces)).map("".join))
    def check(text):
        ends = [found.end() for found in re.finditer(WORD_END, text)]
        whole = encode(text)
        for first, last in pairwise(ends):  # Leaving out a stretch changes no other token.
            kept = [token for token, (start, _) in zip(*whole, strict=True) if not first <= start < last]
            assert list(encode(text[:first] + text[last:]).ids) == kept

    check()


def test_a_clause_is_not_cut_where_unknown_characters_fuse(tmp_path):
    pieces = {piece: at for at, piece in enumerate(["<unk>", "▁", "a"])}
    tokenizer = Tokenizer(models.BPE(pieces, [], unk_token="<unk>", fuse_unk=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.save(path := str(tmp_path / "x.json"))
    assert tokenizer.encode("文，").tokens == ["▁", "<unk>"]
    assert not resolve(None, path).splits_before_spaces
