"""Tokenizers that the Hub is not asked for, built from the files that mistral-common ships."""

import json
import shutil
from importlib.resources import files

from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import WhitespaceSplit

BERT = "google-bert/bert-base-uncased"
T5 = "google-t5/t5-small"


def mistral_file(name):
    return files("mistral_common") / "data" / name


def save_sentencepiece(folder, **settings):
    """Mistral 7B's SentencePiece BPE, as transformers' Llama tokenizer."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(mistral_file("tokenizer.model.v1"), folder / "tokenizer.model")
    settings = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "legacy": False, **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)


def save_variant(path, tokenizer, *, added=None, **changes):
    """A tokenizer.json with some stages replaced, and these flags on all its added tokens."""
    pipeline = json.loads(tokenizer.backend_tokenizer.to_str()) | changes
    pipeline["added_tokens"] = [token | (added or {}) for token in pipeline["added_tokens"]]
    path.write_text(json.dumps(pipeline))
    return str(path)


_MARK = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
# How other published models arrange the same kinds of vocabulary.
SENTENCEPIECE_VARIANTS = {
    "gemma": {
        "normalizer": _MARK,
        "pre_tokenizer": {
            "type": "Split",
            "pattern": {"String": " "},
            "behavior": "MergedWithPrevious",
            "invert": False,
        },
    },
    "llama2": {
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, _MARK]},
        "pre_tokenizer": None,
    },
    "phi3": {
        "pre_tokenizer": {
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": "always",
            "split": False,
        },
        "added": {"rstrip": True},
    },
    "legacy": {
        "pre_tokenizer": {
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": "always",
            "split": False,
        },
    },
}
BYTE_LEVEL_VARIANTS = {
    "digits": {
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "Digits", "individual_digits": True}, _BYTES],
        }
    },
    "stripping": {"added": {"lstrip": True, "rstrip": True}},
    "prefix": {"pre_tokenizer": _BYTES | {"add_prefix_space": True}},
}


def tiny_model():
    """The files of a model that makes a token of each word."""
    tokenizer = Tokenizer(WordLevel({"?": 0, "user": 1, "says": 2, "hello": 3}, "?"))
    tokenizer.pre_tokenizer = WhitespaceSplit()
    return {
        "tokenizer.json": tokenizer.to_str(),
        "tokenizer_config.json": '{"tokenizer_class": "PreTrainedTokenizerFast"}',
        "config.json": '{"model_type": "llama"}',
    }
