"""ms-swift's `loss_scale`. It matters for lengths too: text is tokenized apart where its weight changes."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from tokstat.render.prompts.parts import CodedText, between, joined
from tokstat.segments import GROUP_BITS, GROUP_SHIFT, MARKED

BASES = ("default", "last_round", "all")
Stretches = Sequence[tuple[int, float]]
"""The length and the weight of each stretch of a text, in order."""
Scale = Callable[[str], Stretches]


@lru_cache(maxsize=1024)
def weight_flags(weight: float) -> int:
    """A code's bits for text of this weight. Each weight is a group of its own, and 0 is group 0."""
    group = int.from_bytes(struct.pack("d", float(weight) + 0.0))
    return group << GROUP_SHIFT | (MARKED if weight > 0 else 0)


TRAINED, WEIGHT_BITS = weight_flags(1), GROUP_BITS | MARKED


def _opening(pattern: str) -> Scale:
    """No loss on a text's start, if it matches."""
    match = re.compile(pattern).match

    def scale(text: str) -> Stretches:
        if not (found := match(text)):
            return ((len(text), 1),)
        end = found.end()
        # ms-swift looks at the rest again, and weighs all of it by how it starts.
        return ((end, 0), (len(text) - end, 0 if match(text, end) else 1))

    return scale


def _matches(pattern: str, weight: float) -> Scale:
    split = re.compile(f"({pattern})", re.DOTALL).split
    return lambda text: [(len(piece), weight if at % 2 else 1) for at, piece in enumerate(split(text))]


def _keywords(weights: dict[str, tuple[float, float]]) -> Scale:
    """A weight for each keyword, and one for the text from there to the next."""
    split = re.compile(f"({'|'.join(map(re.escape, weights))})").split

    def scale(text: str) -> Stretches:
        pieces = split(text)
        found = [1, *(weight for keyword in pieces[1::2] for weight in weights[keyword])]
        return [*zip(map(len, pieces), found, strict=True)]

    return scale


_REACT: dict[str, tuple[float, float]] = {
    "Action:": (2, 2),
    "Action Input:": (2, 2),
    "Thought:": (1, 1),
    "Final Answer:": (1, 1),
    "Observation:": (2, 0),
}
SCALES = {
    "ignore_empty_think": _opening(
        r"(<think>\s*)?</think>\s*|<\|channel>thought\n<channel\|>|</mm:think>\s*"
    ),
    "ignore_think_prefix": _opening(r"<think>\n?"),
    "hermes": _matches("<tool_call>.+?</tool_call>", 2),
    "react": _keywords(_REACT),
    "alpha_umi": _keywords(_REACT | {"Next:": (2, 2)}),
    "qwen": _keywords({"✿FUNCTION✿:": (2, 2), "✿ARGS✿:": (2, 2), "✿RETURN✿:": (1, 1), "✿RESULT✿:": (2, 0)}),
}


def weigh(parts: list[CodedText], scales: Sequence[Scale]) -> list[list[CodedText]]:
    """Parts of weight 1, regrouped into stretches that each have the product of their scales' weights."""
    if not scales:
        return [parts]
    text = joined(parts)
    stretches = scales[0](text)
    for scale in scales[1:]:
        stretches = [*_refine(text, stretches, scale)]
    if len(stretches) == 1 and stretches[0][1] == 1:
        return [parts]
    weighed, start = [], 0
    for length, weight in stretches:
        if length:
            weighed.append(between(parts, start, start + length, TRAINED ^ weight_flags(weight)))
            start += length
    return weighed


def _refine(text: str, stretches: Stretches, scale: Scale) -> Iterator[tuple[int, float]]:
    start = 0
    for length, weight in stretches:
        yield from ((inner, weight * factor) for inner, factor in scale(text[start : start + length]))
        start += length
