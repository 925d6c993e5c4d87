"""Short texts that tokenizers tend to disagree on, and the comparison of an engine with the reference."""

import base64
import re
import sys
import unicodedata
from functools import cache

import numpy as np

from comparisons.assets import build_assets
from tokstat.backends.base import Cuts

PIECES = [
    *"aZs17 .,'\"-_/\\#<>|=\n\r\t",
    *(
        "  ",
        "\n\n",
        "\r\n",
        " the",
        "The",
        "HTTP",
        "camelCase",
        "'s",
        "'LL",
        "'ſ",
        "’t",
        "2024",
        "3.14",
        "##",
    ),
    *(
        "▁",
        "<0x41>",
        "Ġ",
        "é",
        "e\u0301",
        "ß",
        "İ",
        "ı",
        "ǅ",
        "Σ",
        "ς",
        "ﬁ",
        "½",
        "Ⅷ",
        "²",
        "١٢",
        "…",
        "ª",
        "ʕ",
    ),
    *("你好", "。", "𠮷", "カ", "ｶ", "ﾞ", "\u3099", "한", "\u1112", "\u1161", "\u11ab", "Привет", "مرحبا"),
    *("น้ำ", "नमस्ते", "\u095c", "\u093c", "\u09c7", "\u09be", "\u0f73", "\u0344", "\u212a", "\u212b", "\u037e"),
    *("😀", "👩‍👧", "🇫🇷", "\U0001fae8", "\ufe0f", "\u200d", "\u0301", "\u0323", "\u0338", "\u0600"),
    *"\x00\x04\x0b\x0c\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u2028\u202f\u3000\ufeff\ufffd\ue000",
]


@cache
def _by_category():
    found = {}
    for code in range(0x20000):
        found.setdefault(unicodedata.category(chr(code)), []).append(chr(code))
    del found["Cs"]
    return list(found.values())


def odd_texts(rng, count, markers=()):
    def piece():
        draw = rng.random()
        if draw < 0.08 and markers:
            return rng.choice(markers)
        if draw < 0.22:
            return rng.choice(rng.choice(_by_category()))
        if draw < 0.225:
            return chr(rng.randrange(0xE000, sys.maxunicode + 1))
        return rng.choice(PIECES) * rng.choice([1] * 30 + [2, 3, 40])

    def text():
        if rng.random() < 0.01:  # Odd stretches far enough apart to be looked at separately.
            return " 1".join([text(), *[""] * rng.randint(10, 40), text()])
        return "".join(piece() for _ in range(rng.randint(0, 10)))

    return [text() for _ in range(count)]


@cache
def _words_without_spaces():
    """Real words, from a vocabulary."""
    lines = (build_assets() / "vocab" / "qwen.tiktoken").read_bytes().splitlines()
    tokens = (base64.b64decode(line.split()[0]).decode(errors="replace") for line in lines)
    return [token for token in tokens if re.search("[\u3040-\u9fff]", token)]


def clauses(rng, count):
    """Chinese and Japanese, with rare letters, and with letters of either case and odd pieces in between."""

    def piece():
        draw = rng.random()
        if draw < 0.75:
            return rng.choice(_words_without_spaces())
        if draw < 0.83:
            return chr(rng.randrange(0x3000, 0x3100) if draw < 0.78 else rng.randrange(0x4D00, 0x9FF0))
        return rng.choice(
            PIECES if draw < 0.88 else ["，", "。", "a", "App", "APP", "AV", "Ａ", "É", " ", "ー"]
        )

    return ["".join(piece() for _ in range(rng.randint(1, 16))) for _ in range(count)]


def every_character():
    for code in (*range(0xD800), *range(0xE000, sys.maxunicode + 1)):
        yield "{0}a{0}b {0} A{0}{0}1\n{0}'s".format(chr(code))


def differences(rng, ours, reference, texts):
    """The texts whose ids or cuts differ, and how many our backend tokenized a second time."""
    inner = [sorted(rng.choices(range(len(text) + 1), k=rng.choice([0, 0, 1, 4]))) for text in texts]
    cuts = Cuts.join([[0, *own, len(text)] for own, text in zip(inner, texts, strict=True)])
    expected, whole, cut = (
        reference.tokenize(texts, cuts),
        ours.tokenize(texts, None),
        ours.tokenize(texts, cuts),
    )
    wrong = {*cuts.owners()[(cut.before != expected.before) | (cut.touching != expected.touching)].tolist()}
    for tokens in (whole, cut):
        wrong.update(np.flatnonzero(tokens.counts != expected.counts).tolist())
        wrong.update(at for at in range(len(texts)) if tokens.ids(at).tolist() != expected.ids(at).tolist())
    found = [(texts[at], cuts.positions[cuts.of(at)].tolist()) for at in sorted(wrong)]
    return found, len(whole.redone)
