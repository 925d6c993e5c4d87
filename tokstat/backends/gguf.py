"""The tokenizer and chat templates in a GGUF file's header. transformers' own reader would need torch."""

import os
import struct
from pathlib import Path
from typing import Any, BinaryIO

from tokstat.errors import TokstatError, describe

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_LARGEST_HEADER = 256 << 20
_NAMED_TOKENS = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
_TEMPLATE = "tokenizer.chat_template"


def is_gguf(path: Path) -> bool:
    return path.suffix.lower() == ".gguf" and path.is_file()


def load(path: Path) -> tuple[Any, list[str]]:
    """A transformers tokenizer, and the reasons why it may not be the model's own."""
    from transformers import PreTrainedTokenizerFast, __version__

    try:
        from transformers.integrations.gguf.gguf_tokenizer_mapping import (
            GGUF_PRE_TOKENIZER_SPLITS,
            GGUF_TOKENIZER_MAPPING,
            convert_gguf_tokenizer,
        )
    except ImportError as error:
        raise TokstatError(
            f"reading a GGUF file needs a newer transformers than {__version__}. Install 5.19 or later, "
            "or pass --model the Hub id of the model that the file was made from."
        ) from error
    header = read_header(path)
    if "tokenizer.ggml.tokens" not in header:
        raise TokstatError(f"{path} holds no tokenizer. Pass the model's main file, or its first part.")
    architecture = header.get("general.architecture", "")
    parts, settings = (
        {name: header[f"tokenizer.{key}"] for key, name in names.items() if f"tokenizer.{key}" in header}
        for names in (GGUF_TOKENIZER_MAPPING[group] for group in ("tokenizer", "tokenizer_config"))
    )
    kind, split = parts.get("tokenizer_type"), parts.get("pre_tokenizer_type")
    if kind == "llama":
        settings.setdefault("add_bos_token", True)
    elif kind == "gemma4":  # Its template writes the BOS.
        settings["add_bos_token"] = False
    for name, key in _NAMED_TOKENS.items():
        if (token := header.get(f"tokenizer.ggml.{key}_token_id")) is not None:
            settings[name] = parts["tokens"][token]
    if named := {key.removeprefix(f"{_TEMPLATE}."): header[key] for key in header if f"{_TEMPLATE}." in key}:
        settings["chat_template"] = named | ({"default": header[_TEMPLATE]} if _TEMPLATE in header else {})
    if limit := header.get(f"{architecture}.context_length"):
        settings["model_max_length"] = limit
    pipeline, _ = convert_gguf_tokenizer(architecture, parts)
    doubts = []
    if kind == "gpt2" and split != "gpt-2" and split not in GGUF_PRE_TOKENIZER_SPLITS:
        doubts.append(
            f"transformers does not know how {path.name} splits text ({split or 'it does not say'}), so "
            "GPT-2's way is assumed. Pass the model's Hub id for exact counts."
        )
    return PreTrainedTokenizerFast(tokenizer_object=pipeline, **settings), doubts


def read_header(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            reader = _HeaderReader(file)
            if reader.take(4) != b"GGUF" or reader.number("I") not in (2, 3):
                raise ValueError("it does not start as a little-endian file of version 2 or 3 does")
            _tensors, entries = reader.number("Q"), reader.number("Q")
            return {reader.value(_STRING): reader.value(reader.number("I")) for _ in range(entries)}
    except (OSError, ValueError, KeyError, RecursionError) as error:
        raise TokstatError(
            f"{path} is not a readable GGUF file: {describe(error)}. Download it again."
        ) from error


class _HeaderReader:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._left = file, min(os.fstat(file.fileno()).st_size, _LARGEST_HEADER)

    def take(self, size: int) -> bytes:
        self._left -= size
        if self._left < 0:
            raise ValueError("its header is cut short or damaged")
        return self._file.read(size)

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.take(self.number("Q")).decode()
        if kind != _ARRAY:
            return self.number(_NUMBERS[kind])
        inner, count = self.number("I"), self.number("Q")
        if count > 1 << 22:  # Several times the largest vocabulary.
            raise ValueError("its header is damaged")
        return [self.value(inner) for _ in range(count)]
