"""Choosing the engine for a tokenizer, and making the files that it starts from."""

import re
from binascii import b2a_base64
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import orjson

from tokstat.backends import characters, engines, fast, long_words, probes
from tokstat.backends.base import Backend, TrialInterrupted
from tokstat.backends.characters import DOUBTFUL, Kinds
from tokstat.backends.fast import EnginePlan, FastBackend
from tokstat.backends.pipeline import (
    LEAD,
    LOWER,
    UPPER,
    Pipeline,
    finds_added_tokens_in_one_pass,
    marks_spaces,
    splits_before_spaces,
    steps,
    with_whole_scores,
)
from tokstat.backends.placement import AddedToken, Prefix, width_table
from tokstat.errors import describe

Files = dict[str, bytes]

# Byte-level vocabularies spell the bytes that do not print as the characters from U+0100 on.
_HIDDEN_BYTES = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_BYTE = {0x100 + place: byte for place, byte in enumerate(_HIDDEN_BYTES)}
_FROM_BYTE = {byte: code for code, byte in _TO_BYTE.items()}
_ALPHABET = [chr(_FROM_BYTE.get(byte, byte)) for byte in range(256)]
"""The character for each byte."""
_FALLBACK_BYTE = re.compile("<0x([0-9A-F]{2})>")

_SUFFIXES = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SYMBOLS, _SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s*[\r\n]+|\s+(?!\S)|\s+"
# gigatoken's names for published split patterns.
_SCHEMES = {
    rf"{_SUFFIXES}|{LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}": "qwen2",
    rf"{_SUFFIXES}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}": "olmo3",
    rf"{_SUFFIXES}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}": "qwen35",
    rf"{LEAD}{UPPER}*{LOWER}+{_SUFFIXES}?|{LEAD}{UPPER}+{LOWER}*{_SUFFIXES}?|\p{{N}}{{1,3}}|"
    rf"{_SYMBOLS}[\r\n/]*|{_SPACES}": "o200k",
}


class Choice(NamedTuple):
    """How a Hugging Face tokenizer is run from the cache."""

    engine: str
    splits_before_spaces: bool
    files: Files


def choose(serialized: bytes, reference: Backend) -> Choice | None:
    """The fastest engine that agrees with a pipeline. None if only transformers can run it."""
    pipeline, files = orjson.loads(serialized), {}
    if pipeline["model"]["type"] == "Unigram":
        if (pipeline := with_whole_scores(pipeline)) is None:
            return None
        files[fast.PIPELINE] = orjson.dumps(pipeline)
    engine, own = _for_pipeline(pipeline, reference) or ("tokenizers", {})
    return Choice(engine, splits_before_spaces(pipeline), files | own)


def _for_pipeline(pipeline: Pipeline, reference: Backend) -> tuple[str, Files] | None:
    model, tokens = pipeline["model"], pipeline["added_tokens"]
    if model.get("dropout") or any(token["single_word"] for token in tokens):
        return None
    if not finds_added_tokens_in_one_pass(pipeline):
        return None
    added = [AddedToken(token["content"], token["id"], token["rstrip"]) for token in tokens]
    trims = any(step.get("trim_offsets") for step in steps(pipeline, "post_processor"))
    plan = EnginePlan("splintr", added=added, places=not trims, trims=trims)
    bare = pipeline | {"post_processor": None}
    if model["type"] == "BPE" and (model["continuing_subword_prefix"] or model["end_of_word_suffix"]):
        return None
    if model["type"] == "BPE" and model["byte_fallback"]:
        candidates = _sentencepiece(bare, plan)
    elif model["type"] == "BPE":
        candidates = _byte_level(bare, plan)
    elif model["type"] in ("Unigram", "WordPiece"):
        kinds = characters.table(unassigned=True, nfc=False)
        if model["type"] == "Unigram":  # Its reference is large, so it is worth trying these one by one.
            kinds[characters.code_points(characters.reserved())] = 0
        candidates = iter([(plan, {fast.ENGINE_PIPELINE: orjson.dumps(bare)}, [], kinds)])
    else:
        return None
    return next(filter(None, (_try(*candidate, reference) for candidate in candidates)), None)


def for_ranks(ranks: dict[bytes, int], plan: EnginePlan, reference: Backend) -> tuple[str, Files] | None:
    """The name and the files of an engine that agrees with one of tiktoken's encodings."""
    file = ranks_file(ranks)
    if _merges_of(file) is None:
        return None
    spellings = _by_id({rank: data for data, rank in ranks.items()}, plan.added)
    plan = replace(plan, separator=len(spellings))
    kinds = characters.table(unassigned=True, nfc=False)
    return _try(*_breaking_words(plan, {fast.RANKS: file}, spellings, kinds), reference)


def ranks_file(ranks: dict[bytes, int]) -> bytes:
    return b"".join([b"%b %d\n" % (b2a_base64(data, newline=False), rank) for data, rank in ranks.items()])


EngineCandidate = tuple[EnginePlan, Files, list[bytes], Kinds]
"""A plan, the file that its engine loads, each id's bytes, and the characters known to need care."""


def _by_id(spellings: dict[int, bytes], added: list[AddedToken]) -> list[bytes]:
    spellings = spellings | {token.id: token.text.encode() for token in reversed(added)}
    return [spellings.get(token, b"") for token in range(max(spellings) + 1)]


def _sentencepiece(pipeline: Pipeline, plan: EnginePlan) -> Iterator[EngineCandidate]:
    normalizers, splitters = steps(pipeline, "normalizer"), steps(pipeline, "pre_tokenizer")
    prefixes: list[Prefix] = [step["prepend_scheme"] for step in splitters if step["type"] == "Metaspace"]
    prefixes += ["unconditional" for step in normalizers if step["type"] == "Prepend"]
    spelled = all(marks_spaces(step) or step["type"] == "Prepend" for step in normalizers)
    plan = replace(plan, engine="gigatoken", spelled=spelled, prefix=[*prefixes, "never"][0])
    spellings = {
        token: bytes.fromhex(byte[1]) if (byte := _FALLBACK_BYTE.fullmatch(text)) else text.encode()
        for text, token in pipeline["model"]["vocab"].items()
    }
    kinds = characters.table(unassigned=not spelled, nfc=False)
    yield plan, {fast.ENGINE_PIPELINE: orjson.dumps(pipeline)}, _by_id(spellings, plan.added), kinds


def _byte_level(pipeline: Pipeline, plan: EnginePlan) -> Iterator[EngineCandidate]:
    *splits, last = steps(pipeline, "pre_tokenizer") or [{"type": None}]
    normalizers = [step["type"] for step in steps(pipeline, "normalizer")]
    if last["type"] != "ByteLevel" or normalizers not in ([], ["NFC"]):
        return
    # `FastBackend` composes the texts itself, since few need it and their cuts move.
    plan, pipeline = replace(plan, spelled=True), pipeline | {"normalizer": None}
    plan.places &= not last["add_prefix_space"]
    model, kinds = pipeline["model"], characters.table(unassigned=True, nfc=bool(normalizers))
    vocabulary: dict[str, int] = model["vocab"]
    # No text gives the reference a token with another character, but an engine may take it for some bytes.
    if not set(_ALPHABET).issuperset("".join(vocabulary.keys() - {token.text for token in plan.added})):
        return
    # The reference drops a byte that the vocabulary lacks. The engine gets a token that reveals it.
    if lacking := bytes(byte for byte, text in enumerate(_ALPHABET) if text not in vocabulary):
        spare = max([*vocabulary.values(), *(token.id for token in plan.added)]) + 1
        vocabulary = vocabulary | {_ALPHABET[byte]: spare + at for at, byte in enumerate(lacking)}
        pipeline["model"] = model | {"vocab": vocabulary}
        characters.mark_bytes(kinds, lacking)
    own = dict(zip(vocabulary.values(), _unspell([*vocabulary]), strict=True))
    spellings = _by_id(own, plan.added)
    # gigatoken checks the split patterns, and passes over any other step in silence.
    only_splits = all(map(_keeps_matches, splits)) and not (last["use_regex"] or last["add_prefix_space"])
    if only_splits if splits else last["use_regex"]:
        quick, scheme = replace(plan, engine="gigatoken"), _scheme(splits)
        if not last["add_prefix_space"]:
            quick.separator = len(spellings)
        if scheme and not (last["add_prefix_space"] or lacking) and (ranks := _as_ranks(pipeline, own)):
            yield _breaking_words(replace(quick, scheme=scheme), {fast.RANKS: ranks}, spellings, kinds)
        separator = [{"id": quick.separator, "content": engines.SEPARATOR}] if quick.separator else []
        joining = pipeline | {"added_tokens": pipeline["added_tokens"] + separator}
        whole = quick, {fast.ENGINE_PIPELINE: orjson.dumps(joining)}, spellings, kinds
        # With `ignore_merges`, part of a broken word could be taken for a token that no merge makes.
        yield whole if model["ignore_merges"] else _breaking_words(*whole)
    yield plan, {fast.ENGINE_PIPELINE: orjson.dumps(pipeline)}, spellings, kinds


def _breaking_words(plan: EnginePlan, files: Files, spellings: list[bytes], kinds: Kinds) -> EngineCandidate:
    if plan.separator and (table := long_words.make_table(spellings)):
        plan, files = replace(plan, break_control=table[:2]), files | {fast.BREAKS: table[2]}
    return plan, files, spellings, kinds


def _unspell(tokens: list[str]) -> list[bytes]:
    to_byte = np.arange(max(_TO_BYTE) + 1).astype(np.uint8)
    to_byte[[*_TO_BYTE]] = _HIDDEN_BYTES
    data = to_byte.take(characters.code_points("".join(tokens)), mode="clip").tobytes()
    return [data[start:end] for start, end in pairwise([0, *accumulate(map(len, tokens))])]


def _keeps_matches(step: dict[str, Any]) -> bool:
    ways = (("Isolated", False), ("Removed", True))
    return (
        step["type"] == "Split" and "Regex" in step["pattern"] and (step["behavior"], step["invert"]) in ways
    )


def _scheme(splits: list[dict[str, Any]]) -> str | None:
    if len(splits) == 1:
        return _SCHEMES.get(splits[0]["pattern"]["Regex"])
    return None if splits else "gpt2"


def _as_ranks(pipeline: Pipeline, spellings: dict[int, bytes]) -> bytes | None:
    """The vocabulary as a tiktoken file, which loads in a third of the time, if that tokenizes the same.

    For each token of such a file, gigatoken finds the two that earlier merges leave of its bytes. No other
    merge into that token can ever apply, so it is enough that the pipeline has these, in the ids' order.
    """
    model, added = pipeline["model"], pipeline["added_tokens"]
    if any(token["lstrip"] or token["rstrip"] for token in added):
        return None
    ordinary = sorted(spellings.keys() - {token["id"] for token in added})
    ids, merges = model["vocab"], model["merges"]
    merged = [ids[left + right] for left, right in merges]
    if ordinary[-1] != len(ordinary) - 1 or merged != sorted(merged):
        return None
    ranks = {spellings[token]: token for token in ordinary}
    if (needed := _merges_of(file := ranks_file(ranks))) is None:
        return None
    # A merge is known by the token that it makes, and by the length of its left part.
    present = {len(left) << 32 | token for token, (left, _) in zip(merged, merges, strict=True)}
    has_all = present.issuperset(len(left) << 32 | ranks[left + right] for left, right in needed)
    return file if has_all else None


@contextmanager
def _trial_folder() -> Iterator[Path]:
    try:
        with TemporaryDirectory() as folder:
            yield Path(folder)
    except OSError as error:
        raise TrialInterrupted(describe(error, 120)) from error


def _merges_of(ranks: bytes) -> list[tuple[bytes, bytes]] | None:
    with _trial_folder() as folder:
        (path := folder / fast.RANKS).write_bytes(ranks)
        return engines.merges_of(path)


def _try(
    plan: EnginePlan, files: Files, spellings: list[bytes], kinds: Kinds, reference: Backend
) -> tuple[str, Files] | None:
    """Open the engine from files, as a worker will, and give it only the work that it does right."""
    files, kinds = dict(files), kinds.copy()
    if plan.separator:  # Its noncharacters are doubtful, so a text that holds it goes to the reference.
        spellings = [*spellings, engines.SEPARATOR.encode()]
    if plan.spelled:
        files[fast.WIDTHS] = width_table(spellings).tobytes()
    # The bytes of a part of a character decode to surrogates, which are doubtful.
    decoded = [data.decode("utf-8", "surrogateescape") or " " for data in spellings]
    texts = probes.probe_texts([token.text for token in plan.added])
    with _trial_folder() as folder:

        def write(places: bool) -> None:
            files[fast.PLAN] = orjson.dumps(asdict(replace(plan, places=places)), default=list)
            files[fast.KINDS] = kinds.tobytes()
            if plan.spelled:
                suspect = characters.kinds_in(decoded, kinds) > 0
                files[fast.SUSPECTS] = (suspect & characters.doubts_unassigned(kinds)).tobytes()
            for name, data in files.items():
                (folder / name).write_bytes(data)

        write(places := plan.spelled and plan.places)
        ours = FastBackend(folder, lambda: reference)
        try:
            if not probes.same_ids(ours, reference, texts):
                return None
        except engines.UNSUPPORTED:
            return None
        places = places and probes.same_places(ours, reference, texts)
        _doubt_characters(kinds, ours, reference)
        write(places)
    return plan.engine, files


def _doubt_characters(kinds: Kinds, ours: Backend, reference: Backend) -> None:
    """Mark the characters that the engine treats in its own way, so that they go to the reference."""
    if characters.doubts_unassigned(kinds):
        trusted = [character for character in characters.reserved() if not kinds[ord(character)]]
        rows = characters.uniform_rows()
        failed = probes.disagreements(ours, reference, [*characters.disputed(), *trusted, *rows])
        characters.mark(kinds, (rows.get(character, character) for character in failed), DOUBTFUL)
