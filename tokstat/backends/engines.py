"""The compiled tokenizers that stand in for the reference. Each turns texts into ids, and no more."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tokstat.arrays import Ints, lengths, starts
from tokstat.backends.long_words import Breaker

IdArray = NDArray[np.uint32]

SEPARATOR = "<|\uffffnext text\uffff|>"
"""An added token of our own, since one long text encodes much faster than many short ones."""
UNSUPPORTED = (ImportError, ValueError, RuntimeError)
"""What an engine raises if it is not installed, or cannot run a tokenizer."""
WORD_CACHE_BYTES = 80 << 20
_TOKENS_BETWEEN_CHECKS = 1 << 20
_WORTH_JOINING = 1 << 15
"""The characters from which even a batch of few texts is joined, so that its long words are broken."""


class Engine(Protocol):
    def encode(self, texts: list[str]) -> tuple[IdArray, Ints]:
        """All the ids, and where each text's begin. Takes at least one text."""


@contextmanager
def _os_errors() -> Iterator[None]:
    """An engine that cannot read a file raises what it does for an unsupported one, with Rust's message."""
    try:
        yield
    except UNSUPPORTED as error:
        if "(os error " in str(error):
            raise OSError(" ".join(str(error).split())) from error
        raise


class Gigatoken:
    """BPE over bytes, or over characters with a fallback to bytes."""

    def __init__(
        self,
        load: Callable[[], Any],
        separator: int | None,
        breaker: Breaker | None,
        crowded: Callable[[], bool],
    ) -> None:
        """`separator` is the id of `SEPARATOR`, if the tokenizer has it. `crowded` says whether the reference
        is in memory too, which halves the word cache."""
        self._separator, self._breaker = separator, breaker
        self._load, self._crowded, self._tokenizer = load, crowded, load()
        self._lock = threading.Lock()
        self._unchecked = 0
        self._memory_limit: int | None = None

    def encode(self, texts: list[str]) -> tuple[IdArray, Ints]:
        with self._lock:
            ids, first = self._encode_joined(texts) or self._encode_each(texts)
            self._unchecked += len(ids)
            if self._unchecked > _TOKENS_BETWEEN_CHECKS:
                self._limit_memory()
        return ids, first

    def _encode_each(self, texts: list[str]) -> tuple[IdArray, Ints]:
        parts = [*map(self._tokenizer.encode, texts)]
        return np.concatenate(parts), starts(lengths(parts))

    def _encode_joined(self, texts: list[str]) -> tuple[IdArray, Ints] | None:
        if self._separator is None or (len(texts) < 4 and sum(map(len, texts)) < _WORTH_JOINING):
            return None
        data = SEPARATOR.encode().join([b"", *map(str.encode, texts), b""])
        broken = self._breaker and self._breaker.insert_breaks(data)
        ids = self._tokenizer.encode(broken or data)
        unwanted = ids == self._separator
        places = unwanted.nonzero()[0]
        if len(places) != len(texts) + 1:  # A text holds the separator.
            return None
        if not (broken and self._breaker):
            return ids[~unwanted], places - np.arange(len(places))
        # Breaks leave short runs of ids, which are gathered faster by index than by mask.
        kept = np.flatnonzero(~unwanted & (ids != self._breaker.control_id))
        return ids.take(kept), kept.searchsorted(places)

    def _limit_memory(self) -> None:
        """gigatoken remembers every word that it has seen, and forgets them only when loaded again."""
        import psutil

        process, self._unchecked = psutil.Process(), 0
        if self._memory_limit and process.memory_info().rss > self._memory_limit:
            del self._tokenizer  # So that the two are never in memory together.
            self._tokenizer, self._memory_limit = self._load(), None
        if self._memory_limit is None:
            self._memory_limit = process.memory_info().rss + (WORD_CACHE_BYTES >> self._crowded())


class Splintr:
    """Unigram and WordPiece, and BPE with a split pattern that gigatoken lacks."""

    @_os_errors()
    def __init__(self, pipeline: Path) -> None:
        import splintr

        self._tokenizer = splintr.from_json(str(pipeline))

    def encode(self, texts: list[str]) -> tuple[IdArray, Ints]:
        # Its batch method starts threads, which a process that is forked later would wait for in vain.
        parts = [*map(self._tokenizer.encode_flat, texts)]
        return np.frombuffer(b"".join(parts), "<u4"), starts(lengths(parts)) // 4


def load_pipeline(pipeline: Path) -> Any:
    from gigatoken.gigatoken_rs import load_hf_json

    return load_hf_json(pipeline.read_bytes())


@_os_errors()
def load_ranks(ranks: Path, scheme: str, added: dict[str, int]) -> Any:
    from gigatoken.gigatoken_rs import BPETokenizer

    return BPETokenizer.from_tiktoken(ranks, scheme, added)


def merges_of(ranks: Path) -> list[tuple[bytes, bytes]] | None:
    """None if a token is no merge of earlier ones. gigatoken then prints a panic, which is hidden."""
    with open(os.devnull, "wb") as nowhere:  # It becomes file 2 itself if there is no stderr.
        stderr = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            return list(load_ranks(ranks, "gpt2", {}).merges)
        except BaseException as error:
            if isinstance(error, UNSUPPORTED) or type(error).__name__ == "PanicException":
                return None
            raise
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
