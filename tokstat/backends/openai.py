"""OpenAI's encodings, and `.tiktoken` files."""

import base64
import os
import re
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from tokstat.backends import cache
from tokstat.backends.base import Backend, Request, Resolved
from tokstat.backends.fast import RANKS, EnginePlan, FastBackend
from tokstat.backends.pipeline import pattern_splits_before_spaces
from tokstat.backends.placement import AddedToken, ByteBackend
from tokstat.errors import TokstatError, describe
from tokstat.text import suggest

DEFAULT_ENCODING = "cl100k_base"
_KNOWN_BY_FILE = ("cl100k_base", "o200k_base")
"""A ranks file has no split pattern, so only these are exact when read from one."""
DOWNLOAD_SECONDS = 120
_NEWER_MODEL = re.compile(r"(ft:)?(gpt-[6-9](\.\d+)?|computer-use)(-|$)")
_SCHEMES = {"cl100k_base": "gpt4", "o200k_base": "o200k", "o200k_harmony": "o200k"}
"""gigatoken's names for the encodings' split patterns."""
# tiktoken's regex gives up on a run of about a million characters, and gigatoken does not.
_LONGEST_FAST_TEXT = 200_000


def _tiktoken_backend(encoding: Any, special: dict[str, int]) -> Backend:
    """The `special` tokens are recognized in the text. Any other is ordinary text, as it is to the API."""
    spellings = {rank: text.encode() for text, rank in reversed(special.items())}
    spellings |= {rank: data for data, rank in encoding._mergeable_ranks.items()}
    encode = partial(encoding.encode, allowed_special=set(special), disallowed_special=())
    return ByteBackend(encode, [spellings.get(rank, b"") for rank in range(encoding.n_vocab)])


def is_openai_name(model: str) -> bool:
    if model.endswith(".tiktoken"):
        return True
    if model == "gpt2" or "/" in model or Path(model).exists():
        return False
    return bool(
        re.match(r"ft:|computer-use|(chat)?gpt-|o\d($|-)|text-|\w+k_\w+$", model) or _encoding_name(model)
    )


def _encoding_name(model: str) -> str | None:
    import tiktoken

    if model in tiktoken.list_encoding_names():
        return model
    try:
        return tiktoken.encoding_name_for_model(model.split(":")[1] if model.startswith("ft:") else model)
    except KeyError:
        return None


def resolve(request: Request) -> Resolved:
    model = request.model or DEFAULT_ENCODING
    file = Path(os.path.expanduser(model)) if model.endswith(".tiktoken") else None
    if file and not file.is_file():
        raise TokstatError(f"the file {model} does not exist. Check the path given to --model.")
    name = file.stem if file else _encoding_name(model)
    if assumed := name is None and bool(_NEWER_MODEL.match(model)):
        name = "o200k_base"
    if file and name not in _KNOWN_BY_FILE:
        name = DEFAULT_ENCODING
    if name is None:
        import tiktoken.model

        known = [*tiktoken.model.MODEL_TO_ENCODING, *tiktoken.list_encoding_names()]
        raise TokstatError(
            f"tiktoken does not know the model {model!r}.{suggest(model, known)} Pass an OpenAI model or an "
            "encoding such as o200k_base, or use --tokenizer transformers for a Hugging Face model."
        )
    versions = cache.versions("tiktoken", "gigatoken")
    key = cache.make_key((name, versions, request.templated), [file] if file else [])
    open_backend: Callable[[], Backend]
    if request.reference:
        facts = _inspect(_load(name, file), name, request.templated)[0]
        open_backend = partial(_open_uncached, name, file and file.absolute(), facts["added"])
    else:
        facts = cache.load(key) or _build(key, name, file, request.templated)
        open_backend = partial(_open_fast if facts["fast"] else _open_reference, key, name)
    guessed = bool(file and file.stem != name)
    notices = [f"{model} names no split pattern, so that of {name} is assumed."] if guessed else []
    if assumed:
        notices.append(f"tiktoken lists no encoding for {model}, so {name}, which GPT-5 has, is assumed.")
    if request.model is None:
        notices.append(f"Counted with {DEFAULT_ENCODING}. Pass your own model with --model.")
    return Resolved(
        "tiktoken",
        model,
        open_backend,
        method="openai",
        exact=not (guessed or assumed),
        engine="gigatoken" if facts["fast"] else "tiktoken",
        digest=facts["digest"],
        special_tokens=tuple(facts["special"]),
        added_tokens=tuple(facts["added"]),
        vocabulary_size=facts["size"],
        encoding=name,
        cache_key=None if request.reference else key,
        versions=versions,
        notices=(*notices, *cache.notices()),
        splits_before_spaces=not request.reference and pattern_splits_before_spaces(facts["pattern"]),
    )


def _load(name: str, file: Path | None) -> Any:
    return _from_file(file, name, _pattern(name), {}) if file else _download(name)


def _open_uncached(name: str, file: Path | None, special: dict[str, int]) -> Backend:
    return _tiktoken_backend(_load(name, file), special)


def _inspect(encoding: Any, name: str, templated: bool) -> tuple[dict[str, Any], bytes]:
    """An encoding's facts, and its ranks as a file."""
    from tokstat.backends.selection import ranks_file

    ranks = ranks_file(encoding._mergeable_ranks)
    facts = {
        "pattern": encoding._pat_str,
        "special": sorted(encoding.special_tokens_set),
        "added": dict(encoding._special_tokens) if templated else {},
        "size": encoding.n_vocab,
        "digest": cache.digest(ranks + name.encode()),
        "fast": False,
    }
    return facts, ranks


def _build(key: str, name: str, file: Path | None, templated: bool) -> dict[str, Any]:
    from tokstat.backends.selection import for_ranks

    encoding = _load(name, file)
    facts, ranks = _inspect(encoding, name, templated)
    files = {RANKS: ranks}
    if name in _SCHEMES:
        added = [AddedToken(*token) for token in facts["added"].items()]
        plan = EnginePlan(
            "gigatoken", _SCHEMES[name], added, spelled=True, places=True, longest=_LONGEST_FAST_TEXT
        )
        if chosen := for_ranks(encoding._mergeable_ranks, plan, _tiktoken_backend(encoding, facts["added"])):
            facts["fast"], files = True, chosen[1]
    cache.store(key, facts, files)
    return facts


def _pattern(name: str) -> str:
    """An encoding's split pattern, which tiktoken only hands out together with a download."""
    from unittest.mock import patch

    from tiktoken_ext import openai_public

    with patch.object(openai_public, "load_tiktoken_bpe", lambda *_, **__: {}):
        return str(openai_public.ENCODING_CONSTRUCTORS[name]()["pat_str"])


def _download(name: str) -> Any:
    import tiktoken

    outcome: list[Any] = []

    def fetch() -> None:
        try:
            outcome.append(tiktoken.get_encoding(name))
        except Exception as error:
            outcome.append(error)

    thread = threading.Thread(target=fetch, daemon=True)  # tiktoken's download has no timeout.
    thread.start()
    thread.join(DOWNLOAD_SECONDS)
    if outcome and not isinstance(outcome[0], Exception):
        return outcome[0]
    cause = describe(outcome[0], 120) if outcome else f"no answer in {DOWNLOAD_SECONDS} s"
    from_file = f", or pass --model {name}.tiktoken" * (name in _KNOWN_BY_FILE)
    raise TokstatError(
        f"cannot download the encoding {name} ({cause}). If this machine is offline, point "
        f"TIKTOKEN_CACHE_DIR at a copy of tiktoken's cache{from_file}."
    )


def _from_file(file: Path, name: str, pattern: str, special: dict[str, int]) -> Any:
    import tiktoken

    try:
        rows = (line.split() for line in file.read_bytes().splitlines() if line)
        ranks = {base64.b64decode(token, validate=True): int(rank) for token, rank in rows}
        if len(set(ranks.values())) != len(ranks) or any(bytes([byte]) not in ranks for byte in range(256)):
            raise ValueError("it must rank every byte, and use each rank once")
        return tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
    except (ValueError, OverflowError) as error:
        raise TokstatError(
            f"{file} is not a tiktoken ranks file ({describe(error)}). A line is a base64 token and a rank."
        ) from error


@lru_cache(maxsize=2)
def _open_reference(key: str, name: str) -> Backend:
    ranks, facts = cache.entry(key) / RANKS, cache.load(key) or {}
    return _tiktoken_backend(_from_file(ranks, name, facts["pattern"], facts["added"]), facts["added"])


@lru_cache(maxsize=2)
def _open_fast(key: str, name: str) -> Backend:
    return FastBackend(cache.entry(key), partial(_open_reference, key, name))
