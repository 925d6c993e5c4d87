"""Hugging Face tokenizers, resolved through AutoTokenizer once and then started from the cache.

A model's raw tokenizer.json is not the reference: AutoTokenizer rebuilds the pipeline from the class
and its settings. The module `stored` caches the pipeline that it built.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from operator import index
from pathlib import Path
from typing import Any

from tokstat.backends import ahead, cache, gguf, hub, mistral, release, stored
from tokstat.backends.base import AUTO, MISTRAL_COMMON, Backend, Encoding, Request, Resolved, refusal
from tokstat.errors import RecordError, TokstatError, describe
from tokstat.locks import loading_transformers

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_INPUTS = (*hub.FILES, "*.py")
# A class that overrides one of these does something that its serialized pipeline does not.
_ENCODING_METHODS = ("__call__", "encode", "_call_one", "_encode_plus", "_batch_encode_plus", "tokenize")
# No vocabulary has these characters, and their last bytes differ.
_RARE_CHARACTERS = "\U00013141\U00012232\U0002a6a5"
_MISTRAL = {"engine": "mistral-common"}


class TransformersBackend(Backend):
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._options = {"return_offsets_mapping": True} if getattr(tokenizer, "is_fast", False) else {}

    def encode(self, text: str) -> Encoding:
        try:
            encoding = self._tokenizer(text, add_special_tokens=False, verbose=False, **self._options)
        except Exception as error:
            raise refusal(text, error) from error
        return Encoding(encoding["input_ids"], encoding.get("offset_mapping"))

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def id_of(self, token: str) -> int | None:
        found: int | None = self._tokenizer.get_vocab().get(token)
        return found

    def chat_ids(self, messages: list[Any], tools: list[Any] | None, **arguments: Any) -> list[int]:
        try:
            # An override may have other defaults, as Kimi's has, or ignore what it is asked for.
            result = self._tokenizer.apply_chat_template(
                messages, tools=tools, **arguments | {"tokenize": True, "return_dict": False}
            )
            if isinstance(result, str):
                return list(self.encode(result).ids)
            return [*map(index, result["input_ids"] if isinstance(result, Mapping) else result)]
        except Exception as error:
            raise RecordError(describe(error), "template_error") from error


def resolve(request: Request) -> Resolved:
    model = request.model or DEFAULT_MODEL
    path = Path(os.path.expanduser(model))
    if path.exists():
        # A tokenizer.json beside a tokenizer_config.json stands for the whole folder.
        whole = path.name == "tokenizer.json" and (path.parent / "tokenizer_config.json").exists()
        path = (path.parent if whole else path).absolute()
        snapshot, source, revision = hub.Snapshot(path), str(path), None
    elif model.startswith((".", "/", "~")) or "\\" in model or model.endswith((".json", ".gguf")):
        raise TokstatError(f"{model} does not exist. Pass --model a folder, a tokenizer.json or a Hub id.")
    else:
        recent = None if request.reference else hub.recent_snapshot(model, request.revision)
        snapshot = recent or hub.fetch(model, request.revision)
        # The snapshot's own commit: the branch may have moved, and the cache is keyed by these files.
        path, source, revision = snapshot.folder, model, snapshot.folder.name
    tekken = path if mistral.is_tekken(path) else path / mistral.FILE
    if request.tokenizer_class == MISTRAL_COMMON:
        request = request._replace(tokenizer_class=AUTO, templated=not tekken.is_file())
        only_tekken = tekken.is_file()
    else:
        only_tekken = tekken.is_file() and not (path / "tokenizer.json").exists()
    load = partial(_load, source, revision, snapshot, request)
    facts = _MISTRAL if only_tekken else _facts(path, request, load)
    if facts == _MISTRAL:
        resolved = mistral.resolve(model, tekken, request)
    else:
        resolved = _resolved(model, facts, partial(_open, load))
    default = (
        [f"Counted with {DEFAULT_MODEL}. Pass your own model with --model."] if request.model is None else []
    )
    resolved = replace(resolved, notices=(*default, *snapshot.notices, *resolved.notices))
    return _in_folder(resolved, snapshot if path.is_dir() else None)


def _facts(path: Path, request: Request, load: Callable[[], tuple[Any, list[str]]]) -> dict[str, Any]:
    before = None if request.reference else _key(path, request)
    facts = cache.load(before) if before else None
    if facts is None or (facts.get("cache_key") and cache.load(facts["cache_key"]) is None):
        file = path / "tokenizer.json" if path.is_dir() else path
        with nullcontext() if request.reference or gguf.is_gguf(path) else ahead.choosing(file) as early:
            tokenizer, doubts = load()
            key = _key(path, request)
            doubted = {"exact": not doubts, "notices": tuple(doubts)}
            is_mistral = _is_mistral(tokenizer)
            facts = _MISTRAL if is_mistral else _inspect(tokenizer, key, request.reference, early) | doubted
        # Loading may download more of a Hub model's files. Any other change may have come too late for it.
        if before and (key == before or _hub_name(request)):
            cache.store(key, facts, {})
    return facts


def _hub_name(request: Request) -> str | None:
    model = request.model or DEFAULT_MODEL
    return None if os.path.exists(os.path.expanduser(model)) else model


def _is_mistral(tokenizer: Any) -> bool:
    """AutoTokenizer prefers a model's tekken.json wherever mistral-common is installed."""
    return type(tokenizer).__name__ in ("MistralCommonBackend", "MistralCommonTokenizer")


def _key(path: Path, request: Request) -> str:
    if gguf.is_gguf(path):  # Too large to read on every run.
        return cache.make_key((_versions(), str(path), path.stat().st_size, path.stat().st_mtime_ns))
    files = {file for pattern in _INPUTS for file in path.glob(pattern) if file.is_file()}
    chosen = () if request.tokenizer_class == AUTO else request.tokenizer_class
    # transformers chooses some models' classes by their names.
    settings = (_versions(), _hub_name(request), request.trust_remote_code, *chosen)
    return cache.make_key(settings, files if path.is_dir() else [path])


def resolve_loaded(tokenizer: Any, request: Request) -> Resolved:
    """A tokenizer as it is now, with any tokens and template that were given to it after loading."""
    if not all(hasattr(tokenizer, name) for name in ("apply_chat_template", "special_tokens_map")):
        raise TokstatError(
            f"the model is a {type(tokenizer).__name__}. Pass a name, a folder, or a tokenizer from "
            "transformers' AutoTokenizer."
        )
    name = str(tokenizer.name_or_path or type(tokenizer).__name__)
    if _is_mistral(tokenizer):
        tekken = Path(tokenizer.tokenizer.instruct_tokenizer.tokenizer.file_path)
        if not mistral.is_tekken(tekken):
            raise TokstatError(f"{tekken} is no tekken.json. Pass the model's name or folder instead.")
        return _in_folder(mistral.resolve(name, tekken, request), hub.Snapshot(tekken.parent))
    facts = _inspect(tokenizer, cache.make_key((name, len(tokenizer))), request.reference)
    if facts["cache_key"] is None:
        tokenizer = deepcopy(tokenizer)  # The caller may go on to change theirs.
    snapshot = hub.Snapshot(Path(name)) if Path(name).is_dir() else hub.cached_snapshot(name)
    return _in_folder(_resolved(name, facts, partial(TransformersBackend, tokenizer)), snapshot)


def _versions() -> dict[str, str]:
    return cache.versions("transformers", "tokenizers", "gigatoken", "splintr", "mistral_common")


def _resolved(name: str, facts: dict[str, Any], open_whole: Callable[[], Backend]) -> Resolved:
    key = facts["cache_key"]
    open_backend = partial(stored.open_engine, key, facts["engine"]) if key else open_whole
    resolved = Resolved("transformers", name, open_backend, "template", versions=_versions(), **facts)
    return replace(resolved, notices=resolved.notices + cache.notices())


def _in_folder(resolved: Resolved, snapshot: hub.Snapshot | None) -> Resolved:
    """With what the model's own files say, which workers on other machines cannot read."""
    config, generation, embedder = (
        hub.read_json(snapshot.folder / name) if snapshot else {}
        for name in ("config.json", "generation_config.json", "sentence_bert_config.json")
    )
    stops = (generation or config).get("eos_token_id")  # As in transformers.
    stop_ids = tuple(one for one in (stops if isinstance(stops, list) else [stops]) if type(one) is int)
    nested = config.get("text_config")
    text_config = nested if nested and isinstance(nested, dict) else config
    limits = (
        embedder.get("max_seq_length"),  # sentence-transformers cuts there, whatever the model could take.
        text_config.get("max_position_embeddings"),
        text_config.get("n_positions"),
        resolved.context,  # transformers writes 1e30 for "no limit".
    )
    return replace(
        resolved,
        folder=str(snapshot.folder.absolute()) if snapshot else None,
        unfetched=snapshot.unfetched if snapshot else (),
        context=next((limit for limit in limits if type(limit) is int and 0 < limit < 10**9), None),
        stop_ids=stop_ids or None,
        is_encoder_decoder=config.get("is_encoder_decoder") is True,
    )


def _open(load: Callable[[], Any]) -> Backend:
    return TransformersBackend(load()[0])


def _load(
    source: str, revision: str | None, snapshot: hub.Snapshot, request: Request
) -> tuple[Any, list[str]]:
    """The tokenizer, and the reasons why it may not be the model's own."""
    folder, trust_remote_code = snapshot.folder, request.trust_remote_code
    name, legacy = request.tokenizer_class
    # transformers hides failed requests, so it makes none if all the files are here.
    local = not snapshot.online or ((folder / "tokenizer.json").exists() and not trust_remote_code)
    with loading_transformers():
        import transformers
        from transformers import PreTrainedTokenizerFast

        if not hasattr(transformers, name):
            raise TokstatError(f"transformers has no class {name}. Check the config's tokenizer_type.")
        try:
            if gguf.is_gguf(Path(source)):
                return gguf.load(Path(source))
            if Path(source).is_file():
                return PreTrainedTokenizerFast(tokenizer_file=source), []
            tokenizer = getattr(transformers, name).from_pretrained(
                source,
                revision=revision,
                trust_remote_code=trust_remote_code,
                local_files_only=local,
                # transformers 4 may have a cache of its own, in TRANSFORMERS_CACHE.
                cache_dir=str(folder.parents[2]) if revision else None,
                **({} if legacy is None else {"legacy": legacy}),
            )
        except TokstatError:
            raise
        except Exception as error:
            if "trust_remote_code" in str(error) and not trust_remote_code:
                raise TokstatError(
                    f"{source} needs remote code. Read that code, then pass --trust-remote-code."
                ) from error
            advice = (
                "Pass --model a Hub id, or a folder that holds the model's tokenizer files. A recent model "
                f"may need a newer transformers than {_versions()['transformers']}."
            )
            raise TokstatError(
                f"cannot load a tokenizer from {source}: {describe(error, 200)} {_advice(folder, advice)}"
            ) from error
    if _is_mistral(tokenizer):
        return tokenizer, []
    # Given a configuration and no vocabulary, transformers builds a tokenizer that knows no word.
    if len(tokenizer) <= len(getattr(tokenizer, "added_tokens_decoder", ())) + 1:
        advice = _advice(folder, "Put the model's tokenizer.json there, or download it again.")
        raise TokstatError(f"{source} has no vocabulary. {advice}")
    _complete_templates(tokenizer, folder)
    return tokenizer, []


def _advice(folder: Path, usual: str) -> str:
    found = min(folder.glob("*.gguf"), default=None) if folder.is_dir() else None
    return f"For the tokenizer in a GGUF file, name the file: --model {found}" if found else usual


def _complete_templates(tokenizer: Any, folder: Path) -> None:
    """Add the named templates, which transformers loses when it cannot list them, and a processor's."""
    own: Any = getattr(tokenizer, "chat_template", None)
    own = own or hub.read_json(folder / "chat_template.json").get("chat_template")
    if isinstance(own, list) and all(isinstance(entry, dict) for entry in own):
        own = {str(entry.get("name")): entry.get("template") for entry in own}
    sources = own.values() if isinstance(own, dict) else [own]
    if any(source and not isinstance(source, str) for source in sources):
        raise TokstatError(
            f"the chat_template in {folder} is neither a text nor a list of named templates. Correct it, or "
            "download the model again."
        )
    named = {file.stem: file.read_text("utf-8") for file in folder.glob(f"{hub.NAMED_TEMPLATES}/*.jinja")}
    if named and not isinstance(own, dict):
        # Template files take the place of the template in tokenizer_config.json.
        own = {"default": own} if (folder / "chat_template.jinja").exists() else {}
    if own or named:
        tokenizer.chat_template = own | named if named else own


def _inspect(
    tokenizer: Any, digest: str, reference: bool, early: ahead.EarlyChoice | None = None
) -> dict[str, Any]:
    """The fields of `Resolved` that can be cached. Unless `reference` is set, the pipeline is cached too."""
    from transformers import PreTrainedTokenizerBase

    backend = TransformersBackend(tokenizer)
    templates = getattr(tokenizer, "chat_template", None) or {}
    added = list(getattr(tokenizer, "added_tokens_decoder", {}).values())
    named = tokenizer.special_tokens_map  # transformers 4 also has the list of unnamed ones there.
    special = {*tokenizer.all_special_tokens, *(token.content for token in added if token.special)}
    # These calls also turn off any truncation and padding that was saved with the pipeline.
    bare, wrapped = list(backend.encode("a").ids), list(tokenizer("a")["input_ids"])
    start = next((at for at in range(len(wrapped)) if wrapped[at : at + len(bare)] == bare), 0)
    own_chat = _overrides(tokenizer, "apply_chat_template", PreTrainedTokenizerBase) or bool(
        getattr(tokenizer, "sanitize_control_tokens", False)
    )
    serialized = None if own_chat else _serialize(tokenizer)
    facts = {
        "engine": "transformers",
        "cache_key": None,
        "digest": cache.digest(serialized) if serialized else digest,
        "unknown_id": _unknown_id(backend),
        "templates": dict(templates) if isinstance(templates, dict) else {"default": templates},
        "named_tokens": {name: str(token) for name, token in named.items() if not isinstance(token, list)},
        "special_tokens": tuple(sorted(special)),
        "added_tokens": tuple(token.content for token in added),
        "vocabulary_size": len(tokenizer),
        "prefix": tuple(wrapped[:start]),
        "suffix": tuple(wrapped[start + len(bare) :]),
        "own_chat": own_chat,
        "context": tokenizer.model_max_length,
        **release.chat_behavior(),
    }
    if serialized and not reference:
        facts |= stored.store(serialized, tokenizer.backend_tokenizer, backend, _versions(), early)
    return facts


def _overrides(tokenizer: Any, name: str, base: type) -> bool:
    method = getattr(type(tokenizer), name, None)
    return method is not getattr(base, name, None) and not _only_refuses_split_words(method)


def _only_refuses_split_words(method: Any) -> bool:
    """In transformers 4, GPT-2's class and its like check one argument, which we never pass, and go on."""
    names = getattr(getattr(method, "__code__", None), "co_varnames", None)
    is_check = names == ("self", "args", "kwargs", "is_split_into_words")
    return is_check and method.__module__.startswith("transformers.models.")


def _serialize(tokenizer: Any) -> bytes | None:
    """A tokenizer's pipeline, if running that is all it does."""
    from transformers import PreTrainedTokenizerFast

    if (
        not isinstance(tokenizer, PreTrainedTokenizerFast)
        or tokenizer.split_special_tokens
        or any(_overrides(tokenizer, name, PreTrainedTokenizerFast) for name in _ENCODING_METHODS)
    ):
        return None
    try:
        return bytes(tokenizer.backend_tokenizer.to_str().encode())
    except Exception:  # A step written in Python.
        return None


def _unknown_id(backend: Backend) -> int | None:
    """The id that unknown characters get. Many tokenizers name an unknown token that they never use."""
    tokens = backend.tokenize([*_RARE_CHARACTERS], None)
    endings = {tuple(tokens.ids(at)[-1:]) for at in range(len(_RARE_CHARACTERS))}
    return int(ending[0]) if len(endings) == 1 and (ending := endings.pop()) else None
