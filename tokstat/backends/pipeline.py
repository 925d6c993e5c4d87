"""What can be told about a tokenizer from its serialized pipeline."""

import re
import unicodedata
from typing import Any

from tokstat.backends.base import WORD_LETTER, WORD_STOPS
from tokstat.text import any_of

Pipeline = dict[str, Any]

_CONTRACTIONS = re.compile(r"\(\?i?:(?:'\w\w?\|?)+\)\??|'\(\?i:\[sdmt\]\|ll\|ve\|re\)")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD = r"[^\r\n\p{L}\p{N}]?"
# The branches of published split patterns, less their contractions. None looks behind, none matches a
# letter and then a space or a stop, and none tells either from the end of the text.
_WORD_BRANCHES = {
    LEAD + r"\p{L}+",
    LEAD + r"+\p{L}++",
    LEAD + r"[\p{L}\p{M}]+",
    LEAD + f"{UPPER}*{LOWER}+",
    LEAD + f"{UPPER}+{LOWER}*",
    r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r" ?\p{L}+",
}
_OTHER_BRANCHES = {
    *("", "'s", "'t", "'re", "'ve", "'m", "'ll", "'d"),
    *(r"\p{N}", r"\p{N}{1,3}", r"\p{N}{1,3}+", r" ?\p{N}+", r"[一-龥぀-ゟ゠-ヿ]+"),
    *(r" ?[^\s\p{L}\p{N}]+" + end for end in ("", r"[\r\n]*", r"[\r\n/]*", r"+[\r\n]*+")),
    *(r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", r" ?[\p{P}\p{S}]+[\r\n]*"),
    *(r"\s*[\r\n]+", r"\s*[\r\n]", r"\s+(?!\S)", r"\s++$", r"\s+", r"\s"),
}
_SCORE_SCALE = 2.0**32
_ACROSS_WORD_END = re.compile(f"{WORD_LETTER}[ ▁{WORD_STOPS}]")


def steps(pipeline: Pipeline, stage: str) -> list[dict[str, Any]]:
    """The steps of `normalizer`, `pre_tokenizer` or `post_processor`, with sequences flattened."""

    def flatten(step: dict[str, Any] | None) -> list[dict[str, Any]]:
        if step is None or step["type"] != "Sequence":
            return [step] if step else []
        parts = next(value for value in step.values() if isinstance(value, list))
        return [inner for part in parts for inner in flatten(part)]

    return flatten(pipeline[stage])


def with_whole_scores(pipeline: Pipeline) -> Pipeline | None:
    """A Unigram pipeline that is read back from JSON exactly, or None if there is none.

    The engines' JSON parser gets the last bit of some fractions wrong, which breaks ties the other way, as in
    `-------`. Scaled by a power of two, the scores are integers and all their sums compare as before.
    """
    pieces, scores = zip(*pipeline["model"]["vocab"], strict=True)
    if not all((score * _SCORE_SCALE).is_integer() and abs(score) < 256 for score in scores):
        return None
    # The penalty for an unknown character is not scaled, so no piece may compete with it.
    ordinary = set(pieces) - {token["content"] for token in pipeline["added_tokens"]}
    if not set("".join(ordinary)) <= set(pieces):
        return None
    vocabulary = [(piece, int(score * _SCORE_SCALE)) for piece, score in zip(pieces, scores, strict=True)]
    return pipeline | {"model": pipeline["model"] | {"vocab": vocabulary}}


def finds_added_tokens_in_one_pass(pipeline: Pipeline) -> bool:
    """Whether it is enough to look for all added tokens at once in the text as it is, as the engines do.

    The reference first splits off those that are not `normalized`, and looks for the others in what is
    left, once that is normalized. Only after each pass does a token swallow the whitespace beside it.
    """
    tokens, normalizers = pipeline["added_tokens"], steps(pipeline, "normalizer")
    late = [token["content"] for token in tokens if token["normalized"]]
    early = {token["content"] for token in tokens if not token["normalized"]}
    if not all(_keeps(step, text) for step in normalizers for text in late):
        return False
    lstrip, rstrip = ({one["content"] for one in tokens if one[flag]} for flag in ("lstrip", "rstrip"))
    if (
        (lstrip and any(token["content"][-1:].isspace() for token in tokens))
        or (rstrip and any(token["content"][:1].isspace() for token in tokens))
        or (lstrip & early and rstrip - early)
    ):
        return False
    if not (late and (any_early := any_of(early))):
        return True
    beginnings = {text[:end] for text in early for end in range(1, len(text))}
    return not any(
        any_early.search(text) or any(text[start:] in beginnings for start in range(1, len(text)))
        for text in late
    )


def _keeps(normalizer: dict[str, Any], token: str) -> bool:
    """Whether the token is found in a normalized text just where it is in one that is in NFC."""
    if marks_spaces(normalizer):
        return " " not in token and "▁" not in token
    return normalizer["type"] == "NFC" and unicodedata.is_normalized("NFC", token)


def _branches(pattern: str) -> set[str]:
    return set(_CONTRACTIONS.sub("", pattern).replace("\r", r"\r").replace("\n", r"\n").split("|"))


def pattern_splits_before_spaces(pattern: str) -> bool:
    branches = _branches(pattern)
    return branches <= _WORD_BRANCHES | _OTHER_BRANCHES and bool(branches & _WORD_BRANCHES)


def splits_before_spaces(pipeline: Pipeline) -> bool:
    """Whether it follows from the pipeline that a text can be cut at `WORD_END`."""
    model = pipeline["model"]
    if model["type"] != "BPE" or model.get("dropout"):
        return False
    for token in pipeline["added_tokens"]:
        text = token["content"]
        if token["single_word"] or _ACROSS_WORD_END.search(text) or (token["rstrip"] and text[-1].isalpha()):
            return False
    if not all(step["type"] == "NFC" or marks_spaces(step) for step in steps(pipeline, "normalizer")):
        return False
    marked, split = any(map(marks_spaces, steps(pipeline, "normalizer"))), False
    for step in steps(pipeline, "pre_tokenizer"):
        kind, pattern = step["type"], step.get("pattern", {}).get("Regex")
        if kind == "Metaspace" or (marked and step.get("pattern") == {"String": " "}):
            marked = True  # A text that starts with a space gets no second one.
        elif kind == "ByteLevel" and not step["add_prefix_space"]:
            return (
                not marked and (split or step["use_regex"]) and step is steps(pipeline, "pre_tokenizer")[-1]
            )
        elif kind == "Split" and pattern and step["behavior"] == "Isolated" and not marked:
            if not _branches(pattern) <= _WORD_BRANCHES | _OTHER_BRANCHES:
                return False
            split |= pattern_splits_before_spaces(pattern)
        elif kind != "Digits":
            return False
    # SentencePiece merges over the whole text, but never into a token that the vocabulary lacks.
    plain = not (model["ignore_merges"] or model["continuing_subword_prefix"] or model["end_of_word_suffix"])
    # It may put a space after an added token, so none may end as a word does.
    plain &= not any(re.match(WORD_LETTER, token["content"][-1:]) for token in pipeline["added_tokens"])
    # An unknown letter and an unknown stop would become one token.
    vocabulary = model["vocab"]
    spells_all = model["byte_fallback"] and all(f"<0x{byte:02X}>" in vocabulary for byte in range(0x80, 0xF0))
    plain &= spells_all or not model["fuse_unk"] or all(stop in vocabulary for stop in WORD_STOPS)
    return marked and plain and "▁" in vocabulary and not any(map(_ACROSS_WORD_END.search, vocabulary))


def marks_spaces(step: dict[str, Any]) -> bool:
    return step == {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
