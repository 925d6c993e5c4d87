"""A Hugging Face pipeline in the cache, with its engine. Models that share a tokenizer share the entry."""

from functools import lru_cache, partial
from typing import Any

from tokstat.backends import cache
from tokstat.backends.ahead import EarlyChoice
from tokstat.backends.bare import TokenizersBackend
from tokstat.backends.base import Backend
from tokstat.backends.fast import PIPELINE, FastBackend


def store(
    serialized: bytes, loaded: Any, reference: Backend, versions: dict[str, str], early: EarlyChoice | None
) -> dict[str, Any]:
    """Cache a pipeline, and return the fields of `Resolved` that this decides. There are none if only
    transformers can run it. `loaded` is the `tokenizers.Tokenizer` that was serialized."""
    from tokstat.backends import probes, selection

    key = cache.make_key((versions, cache.digest(serialized)))
    if facts := cache.load(key):
        return facts
    bare = TokenizersBackend(loaded)
    added = [token.content for _, token in sorted(loaded.get_added_tokens_decoder().items())]
    if not probes.same_ids(bare, reference, probes.probe_texts(added)):
        return {}
    if (choice := (early and early(serialized)) or selection.choose(serialized, bare)) is None:
        return {}
    facts = {"cache_key": key, "engine": choice.engine, "splits_before_spaces": choice.splits_before_spaces}
    cache.store(key, facts, {PIPELINE: serialized} | choice.files)
    return facts


def open_engine(key: str, engine: str) -> Backend:
    return _open_tokenizers(key) if engine == "tokenizers" else _open_fast(key)


@lru_cache(maxsize=2)
def _open_tokenizers(key: str) -> Backend:
    from tokenizers import Tokenizer

    return TokenizersBackend(Tokenizer.from_file(str(cache.entry(key) / PIPELINE)))


@lru_cache(maxsize=2)
def _open_fast(key: str) -> Backend:
    return FastBackend(cache.entry(key), partial(_open_tokenizers, key))
