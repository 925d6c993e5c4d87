"""Where a document is cut. The backend here makes each character a token, so the places can be read off."""

from itertools import pairwise

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from tokstat.backends.base import Backend, Encoding
from tokstat.transform.documents import TextRange, split
from tokstat.transform.offsets import token_offsets
from tokstat.transform.trim import trim


class Characters(Backend):
    def encode(self, text):
        return Encoding([*map(ord, text)], [(at, at + 1) for at in range(len(text))])


def spans(text, room, overlap=0, whole=()):
    (offsets,) = token_offsets(Characters(), [text], room)
    return [*split(text, offsets, TextRange(0, len(text)), room, overlap, whole)]


def pieces(text, *args):
    return [text[start:end] for start, end in spans(text, *args)]


@pytest.mark.parametrize(
    ("room", "expected"),
    [
        (24, ["One. Two two.\n\n", "Three. Four four."]),
        (24, ["One. Two two.\r\n\r\n", "Three. Four four."]),
        (24, ["Short.\n\n", "This one fits alone."]),
        (24, ["Title\n\nOne two three. ", "Four five six seven."]),
        (20, ['He said "no." ', "Then pi is 3.14 ok"]),
        (20, ["A wrapped one. ", "And\nanother line."]),
        (12, ["a = b + c\n", "d = e + f"]),
        (10, ["one two ", "three four"]),
        (10, ["今天下雨。", "明天也许，会晴天。"]),
        (8, ["今天下大雨，", "明天也许会晴天"]),
        (22, ["यह पहला वाक्य है। ", "यह तो दूसरा है।"]),
        (20, ["هل أنت بخير؟ ", "نعم أنا بخير اليوم"]),
        (4, ["abcd", "efgh", "i"]),
        (5, ["e\u0301e\u0301", "e\u0301e\u0301"]),
        (7, ["👩‍👩‍👧", "👩‍👩‍👧"]),
    ],
)
def test_the_largest_boundary_is_taken(room, expected):
    assert pieces("".join(expected), room) == expected


def test_overlap_starts_at_a_sentence_or_a_word():
    assert pieces("Aa aa aa. Bb bb. Cc cc cc.", 18, 8) == ["Aa aa aa. Bb bb. ", "Bb bb. Cc cc cc."]
    assert pieces("aaa bbb ccc ddd eee", 12, 5) == ["aaa bbb ccc ", "ccc ddd eee"]


def test_a_media_marker_is_never_cut():
    assert pieces("abcd<image>efgh", 8, 0, [TextRange(4, 11)]) == ["abcd", "<image>e", "fgh"]


TEXTS = st.lists(st.sampled_from(["a", "word", " ", ". ", "\n", "\n\n", "雨", "。", "ที่", "👩‍👧"]), min_size=1)


@settings(max_examples=150)
@given(TEXTS.map("".join), st.integers(1, 6), st.integers(1, 200), st.floats(0, 0.9))
def test_pieces_cover_the_text_and_fit(text, times, room, share):
    text, overlap = text * times * 3, int(room * share)
    found = spans(text, room, overlap)
    assert (found[0].start, found[-1].end) == (0, len(text))
    assert all(0 < end - start <= room for start, end in found)
    for before, after in pairwise(found):
        assert before.end - overlap <= after.start <= before.end < after.end


@given(st.lists(st.integers(0, 400), min_size=1, max_size=4), st.integers(5, 200))
@settings(max_examples=50)
def test_trimming_keeps_both_ends_and_marks_the_gap(lengths, limit):
    texts = ["".join(chr(0x4E00 + at) for at in range(length)) for length in lengths]
    trimmed = trim(Characters(), texts, limit)
    assert sorted(trimmed) == [at for at, length in enumerate(lengths) if length > limit]
    for at, (text, saved) in trimmed.items():
        head, tail = regex.split(r"\[\.\.\.]|\n\[\.\.\. \d+ tokens trimmed \.\.\.]\n", text)
        assert texts[at].startswith(head) and texts[at].endswith(tail) and abs(len(head) - len(tail)) <= 6
        assert limit - 12 <= len(text) == lengths[at] - saved <= limit
