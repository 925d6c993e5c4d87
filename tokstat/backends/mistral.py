"""Mistral's `tekken.json`. Its prompts are built by mistral-common, in ids, and have no Jinja template."""

from functools import lru_cache, partial
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

from tokstat.backends import cache
from tokstat.backends.added import WithTokens
from tokstat.backends.base import Backend, Request, Resolved
from tokstat.backends.placement import ByteBackend
from tokstat.errors import RecordError, TokstatError, describe
from tokstat.segments import TokenRun

FILE = "tekken.json"
# In a message or a document, every other control token is ordinary text.
_MEDIA_TOKENS = ("[IMG]", "[IMG_BREAK]", "[IMG_END]", "[AUDIO]", "[BEGIN_AUDIO]")


def is_tekken(path: Path) -> bool:
    return "tekken" in path.name and path.suffix == ".json" and path.is_file()


class MistralBackend(WithTokens):
    def __init__(self, path: Path, templated: bool) -> None:
        from mistral_common.protocol.instruct.normalize import get_normalizer
        from mistral_common.protocol.instruct.validator import ValidationMode, get_validator
        from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

        self._for_training = MistralTokenizer.from_file(path, ValidationMode.finetuning)
        instruct = self._for_training.instruct_tokenizer
        self.tekken = tekken = instruct.tokenizer
        normalizer = get_normalizer(tekken.version, tekken.model_settings_builder)
        self._for_prompts = MistralTokenizer(
            instruct, get_validator(tekken.version, ValidationMode.test), normalizer
        )
        self.control = {tekken.id_to_piece(token): token for token in range(tekken.num_special_tokens)}
        self.added = {
            text: token for text, token in self.control.items() if templated or text in _MEDIA_TOKENS
        }
        ordinary = range(tekken.num_special_tokens, tekken.n_words)
        spellings = [b""] * ordinary.start + [*map(tekken.id_to_byte_piece, ordinary)]
        super().__init__(ByteBackend(partial(tekken.encode, bos=False, eos=False), spellings), self.added)

    def chat_ids(self, messages: list[Any], tools: list[Any] | None, **arguments: Any) -> list[int]:
        from mistral_common.protocol.instruct.request import ChatCompletionRequest

        # The format has no generation prompt. By default, only a conversation without replies is a prompt.
        replies = [message["role"] == "assistant" for message in messages]
        prompt = not any(replies) or (arguments.get("add_generation_prompt") and not replies[-1])
        try:
            request = ChatCompletionRequest.from_openai(messages, tools or None, **arguments)
            encoder = self._for_prompts if prompt else self._for_training
            return list(encoder.encode_chat_completion(request).tokens)
        except Exception as error:
            raise RecordError(f"mistral-common refuses it: {describe(error)}", "template_error") from error

    def spell(self, ids: list[int]) -> list[TokenRun]:
        runs: list[TokenRun] = []
        for control, run in groupby(ids, lambda token: token < len(self.control)):
            if control:
                runs += [(self.tekken.id_to_piece(token), (token,), True) for token in run]
            else:
                own = tuple(run)
                runs.append((self.tekken.decode(list(own)), own, False))
        return runs


def resolve(name: str, path: Path, request: Request) -> Resolved:
    reference, templated = request.reference, request.templated
    if find_spec("mistral_common") is None:
        raise TokstatError(
            f"{name} is in Mistral's own format, which mistral-common reads. Install tokstat with the extra "
            "`mistral`, or run `pip install mistral-common`."
        )
    versions, data = cache.versions("mistral_common", "tiktoken"), path.read_bytes()
    key = cache.make_key((versions, cache.digest(data), templated))
    facts = None if reference else cache.load(key)
    if facts is None:
        backend = _load(path, templated)
        tekken, added = backend.tekken, tuple(backend.added)
        bos, eos = map(tekken.id_to_piece, (tekken.bos_id, tekken.eos_id))
        facts = {
            "named_tokens": {"bos_token": bos, "eos_token": eos},
            "special_tokens": added,
            "added_tokens": added,
            "vocabulary_size": tekken.n_words,
            "prefix": (tekken.bos_id,),
        }
        if not reference:
            cache.store(key, facts, {FILE: data})
    return Resolved(
        "transformers",
        name,
        partial(_load, path, templated) if reference else partial(_open, key, templated),
        method="template",
        engine="mistral-common",
        digest=cache.digest(data),
        own_chat=not templated,
        spells_chat=not templated,
        cache_key=None if reference else key,
        versions=versions,
        notices=cache.notices(),
        **facts,
    )


def _load(path: Path, templated: bool) -> MistralBackend:
    try:
        return MistralBackend(path, templated)
    except Exception as error:
        raise TokstatError(
            f"mistral-common cannot read {path}: {describe(error, 200)}. Download the file again, or "
            "upgrade mistral-common."
        ) from error


@lru_cache(maxsize=2)
def _open(key: str, templated: bool) -> Backend:
    return _load(cache.entry(key) / FILE, templated)
