"""The ids that begin, end and pad a model's sequences."""

from collections.abc import Callable, Iterable
from functools import cached_property

from tokstat.trainers.setup import Recipe


class ControlTokens:
    """Each is looked up on first use. A token that the tokenizer lacks is None."""

    def __init__(self, recipe: Recipe, encode: Callable[[list[str]], list[list[int]]]) -> None:
        self._model, self._trainer, self._encode = recipe.model, recipe.trainer, encode

    def _ids(self, tokens: Iterable[str | None]) -> dict[int, str]:
        """Of those that are one token."""
        texts = [*filter(None, tokens)] if self._model.tokenizer.vocabulary_size else []
        each = self._encode(texts) if texts else []
        return {ids[0]: text for ids, text in zip(each, texts, strict=True) if len(ids) == 1}

    def _named(self, name: str) -> int | None:
        return next(iter(self._ids([self._model.tokens.get(name)])), None)

    @cached_property
    def bos(self) -> int | None:
        return self._named("bos_token")

    @cached_property
    def eos(self) -> int | None:
        return self._named("eos_token")

    @cached_property
    def pad(self) -> int | None:
        return self._named("pad_token")

    @cached_property
    def newline(self) -> int | None:
        (ids,) = self._encode(["\n"])
        return ids[-1] if ids else None

    @cached_property
    def stops(self) -> list[int]:
        """Generation ends at the EOS, at those of generation_config.json, and at those of the trainer."""
        named = self._ids([self._model.tokens.get("eos_token"), *self._trainer.stop_tokens])
        return sorted({*named, *(self._model.tokenizer.stop_ids or ())})

    @property
    def knows_all_stops(self) -> bool:
        """If the model's files list none, any control token that ends a turn may be one."""
        return self._model.tokenizer.stop_ids is not None

    @property
    def is_causal(self) -> bool:
        """Whether it is a model whose labels are its own input."""
        return bool(self.vocabulary_size) and not self._model.tokenizer.is_encoder_decoder

    @cached_property
    def texts(self) -> dict[int, str]:
        """All the control tokens, by id."""
        model = self._model
        return self._ids(
            [*model.tokenizer.special_tokens, *model.tokenizer.added_tokens, *model.lacking_tokens]
        )

    @cached_property
    def vocabulary_size(self) -> int | None:
        """One more than the highest id."""
        size = self._model.tokenizer.vocabulary_size
        return max(size, max(self.texts, default=0) + 1) if size else None

    def name(self, token: int) -> str:
        return self.texts.get(token) or f"the id {token}"
