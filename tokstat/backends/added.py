"""Special tokens on top of any backend, for trying a processor with a tokenizer that lacks its tokens."""

import re
from collections.abc import Sequence

from tokstat.backends.base import Backend, Cuts, Encoding, Tokens


class WithTokens(Backend):
    def __init__(self, backend: Backend, tokens: Sequence[str], first_id: int) -> None:
        self._backend = backend
        self._ids = {token: first_id + place for place, token in enumerate(tokens)}
        longest_first = sorted(tokens, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def encode(self, text: str) -> Encoding:
        ids: list[int] = []
        offsets: list[tuple[int, int]] = []
        at = 0
        for part in filter(None, self._pattern.split(text)):
            if part in self._ids:
                ids.append(self._ids[part])
                offsets.append((at, at + len(part)))
            else:
                own, spans = self._backend.encode(part)
                ids.extend(own)
                spans = [(0, len(part))] * len(own) if spans is None else spans
                offsets.extend((at + start, at + end) for start, end in spans)
            at += len(part)
        return Encoding(ids, offsets)

    def tokenize(self, texts: list[str], cuts: Cuts | None) -> Tokens:
        tokens = self._backend.tokenize(texts, cuts)
        self._redo(
            tokens, [index for index, text in enumerate(texts) if self._pattern.search(text)], texts, cuts
        )
        return tokens
