"""Tokenizers. `resolve` settles once which one is meant; its result opens it in any process.

Another package adds a backend with an entry point in the group `tokstat.backends` that names a
function from a `Request` to a `Resolved`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tokstat.backends.base import AUTO, Backend, Encoding, Request, Resolved, TokenizerClass, TrialInterrupted
from tokstat.errors import TokstatError
from tokstat.registry import Registry

__all__ = ["Backend", "Encoding", "Request", "Resolved", "resolve"]

_BACKENDS: Registry[Callable[[Request], Resolved]] = Registry(
    "tokenizer",
    "tokstat.backends",
    {
        "simple": "tokstat.backends.simple:resolve",
        "tiktoken": "tokstat.backends.openai:resolve",
        "transformers": "tokstat.backends.huggingface:resolve",
    },
)


def resolve(
    tokenizer: str | None = None,
    model: Any = None,
    *,
    revision: str | None = None,
    trust_remote_code: bool = False,
    engine: str = "auto",
    templated: bool = False,
    tokenizer_class: TokenizerClass = AUTO,
) -> Resolved:
    """Find the tokenizer that `--tokenizer` and `--model` name, or say why it will not load.

    `model` is a name, a path as a string, or a tokenizer that transformers has loaded.
    """
    request = Request(None, revision, trust_remote_code, engine == "reference", templated, tokenizer_class)
    if model is None or isinstance(model, str):
        load, request = _backend(tokenizer, model), request._replace(model=model)
    elif tokenizer in (None, "transformers"):
        from tokstat.backends.huggingface import resolve_loaded

        load = partial(resolve_loaded, model)
    else:
        raise TokstatError(f"the model is a loaded tokenizer, so leave out tokenizer={tokenizer!r}.")
    try:
        return load(request)
    except TrialInterrupted as error:  # The reference caches no engine, so the next run tries again.
        resolved = load(request._replace(reference=True))
        notice = (
            f"A fast engine could not be tried ({error}), so this run is slower. The counts are the same."
        )
        return replace(resolved, notices=(*resolved.notices, notice))


def _backend(name: str | None, model: str | None) -> Callable[[Request], Resolved]:
    if model is not None and not model.strip():
        raise TokstatError("--model is empty. Name a Hub id, a folder or an OpenAI model.")
    if name and "/" in name:
        raise TokstatError(f"--tokenizer names a backend, such as transformers. Pass --model {name}.")
    if name is None:
        from tokstat.backends.openai import is_openai_name

        name = "simple" if model is None else "tiktoken" if is_openai_name(model) else "transformers"
    return _BACKENDS.load(name)
