"""An estimate that needs no tokenizer: four characters make a token."""

from collections.abc import Sequence

import numpy as np

from tokstat.arrays import lengths
from tokstat.backends.base import Backend, Cuts, Encoding, Request, Resolved, Tokens
from tokstat.errors import TokstatError

WIDTH = 4


def _stand_in_ids(text: str) -> Sequence[int]:
    """Negative, as there is no vocabulary, and equal for equal text, so that pairs can be compared."""
    return [~abs(hash(text[end - WIDTH : end]) >> 2) for end in range(WIDTH, len(text) + 1, WIDTH)]


class SimpleBackend(Backend):
    def encode(self, text: str) -> Encoding:
        ends = range(WIDTH, len(text) + 1, WIDTH)
        return Encoding(_stand_in_ids(text), [(end - WIDTH, end) for end in ends])

    def count(self, text: str) -> int:
        return len(text) // WIDTH

    def tokenize(self, texts: list[str], cuts: Cuts | None) -> Tokens:
        tokens = self._empty(len(texts), cuts)
        tokens.counts = lengths(texts) // WIDTH
        tokens.ids = lambda index: _stand_in_ids(texts[index])
        if cuts:
            tokens.before = cuts.positions // WIDTH
            tokens.touching = np.minimum(
                -(-cuts.positions // WIDTH), tokens.counts.repeat(np.diff(cuts.first))
            )
        return tokens


class IdsOnlyBackend(SimpleBackend):
    """For a run that needs a model and has none. Records of token ids are counted, and text ends the run."""

    def __init__(self, flag: str) -> None:
        self._flag = flag

    def tokenize(self, texts: list[str], cuts: Cuts | None) -> Tokens:
        if any(texts):
            raise TokstatError(
                f"{self._flag} is in tokens, and only a model's tokenizer can count those. Pass --model, or "
                "--tokenizer simple for an estimate at four characters a token, which can be far too low."
            )
        return super().tokenize(texts, cuts)


def resolve(request: Request) -> Resolved:
    if request.model is None:
        notice = "Four characters count as one token. Pass --model for exact counts."
    else:
        notice = "Four characters count as one token: --tokenizer simple ignores --model."
    return Resolved(
        "simple", request.model or "simple", SimpleBackend, exact=False, engine="simple", notices=(notice,)
    )
