"""Tokenizers. `resolve` settles once which one is meant; its result opens it in any process.

Another package adds a backend with an entry point in the group `tokstat.backends` that names a
function from a `Request` to a `Resolved`.
"""

from collections.abc import Callable

from tokstat.backends.base import Backend, Encoding, Request, Resolved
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
    model: str | None = None,
    *,
    revision: str | None = None,
    trust_remote_code: bool = False,
    engine: str = "auto",
) -> Resolved:
    """Find the tokenizer that `--tokenizer` and `--model` name, or say why it will not load."""
    if model is not None and not model.strip():
        raise TokstatError("--model is empty. Name a Hub id, a folder or an OpenAI model.")
    if tokenizer and "/" in tokenizer:
        raise TokstatError(f"--tokenizer names a backend, such as transformers. Pass --model {tokenizer}.")
    if tokenizer is None:
        from tokstat.backends.openai import is_openai_name

        tokenizer = "simple" if model is None else "tiktoken" if is_openai_name(model) else "transformers"
    return _BACKENDS.load(tokenizer)(Request(model, revision, trust_remote_code, engine == "reference"))
