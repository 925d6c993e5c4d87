"""The interface of a tokenizer backend, and the types that it takes and returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokstat.arrays import Ints
from tokstat.errors import RecordError, TokstatError, describe
from tokstat.segments import TokenRun

WORD_LETTER = "[A-Za-z\u0410-\u044f\u0621-\u063a\u0641-\u064a\u3041-\u3096\u4e00-\u9fa5]"
"""A pattern for the basic letters of Latin, Cyrillic, Arabic, hiragana and Chinese."""
WORD_STOPS = "，。、"
WORD_END = f"{WORD_LETTER}(?= {WORD_LETTER}|[{WORD_STOPS}])"
"""A pattern for the last letter of a word, or of a clause in Chinese or Japanese."""


class TokenizerClass(NamedTuple):
    """The class of transformers with which a trainer loads the tokenizer."""

    name: str = "AutoTokenizer"
    legacy: bool | None = None


AUTO, MISTRAL_COMMON = TokenizerClass(), TokenizerClass("MistralCommonBackend")


class Request(NamedTuple):
    model: str | None
    revision: str | None
    trust_remote_code: bool
    reference: bool
    """Use nothing but the tokenizer's own library."""
    templated: bool = False
    """The user gives a chat template, whose markers must be the model's special tokens."""
    tokenizer_class: TokenizerClass = AUTO


class TrialInterrupted(TokstatError):
    """The system failed, as with a full disk, while an engine was tried. That says nothing of the engine."""


class Encoding(NamedTuple):
    ids: Sequence[int]
    offsets: Sequence[tuple[int, int]] | None = None
    """Each token's characters. Without them totals stay exact, and labels are approximate."""


class Cuts(NamedTuple):
    """Character positions inside the texts of a batch, in order."""

    positions: Ints
    first: Ints
    """Text `i` owns `positions[first[i]:first[i + 1]]`; the last of them is its length."""

    @classmethod
    def join(cls, each: Sequence[Sequence[int]]) -> "Cuts":
        """Join the positions of each text."""
        return cls(np.fromiter(chain.from_iterable(each), np.int64), np.cumsum([0, *map(len, each)]))

    def of(self, index: int) -> slice:
        return slice(self.first[index], self.first[index + 1])

    def lengths(self) -> Ints:
        return self.positions[self.first[1:] - 1]

    def owners(self) -> Ints:
        return np.arange(len(self.first) - 1).repeat(self.first[1:] - self.first[:-1])


@dataclass
class Tokens:
    """A tokenized batch."""

    counts: Ints
    ids: Callable[[int], Sequence[int] | NDArray[Any]]
    before: Ints
    """For each cut, how many tokens of its text end at or before it."""
    touching: Ints
    """For each cut, how many start before it: more than `before` where a token straddles the cut, and
    fewer where one without width, such as a trimmed space, lies on it."""
    errors: dict[int, RecordError] = field(default_factory=dict)
    flat: tuple[NDArray[Any], Ints] | None = None
    """All the ids in one array and where each text's begin, from an engine that gives them so."""
    redone: set[int] = field(default_factory=set)
    """The texts whose ids are not those in `flat`."""

    def replace(self, chosen: list[int], new: "Tokens", cuts: Cuts | None) -> None:
        """Take the results of the chosen texts from `new`, a batch of only those."""
        self.counts[chosen] = new.counts
        self.errors.update({chosen[at]: error for at, error in new.errors.items()})
        self.redone.update(chosen)
        if cuts:
            places = np.concatenate([np.arange(cuts.first[index], cuts.first[index + 1]) for index in chosen])
            self.before[places], self.touching[places] = new.before, new.touching
        place, others = {index: at for at, index in enumerate(chosen)}, self.ids
        self.ids = lambda index: new.ids(place[index]) if index in place else others(index)

    def at(self, positions: Ints) -> Ints:
        """The ids at some positions among all the tokens of the batch, without copying the others."""
        ends = np.cumsum(self.counts)
        text = np.searchsorted(ends, positions, "right")
        inside = positions - (ends - self.counts)[text]
        if self.flat is None or not len(self.flat[0]):
            ids, others = np.zeros_like(positions), np.arange(len(positions))
        else:
            ids = self.flat[0].take(self.flat[1][text] + inside, mode="clip").astype(np.int64)
            others = np.flatnonzero(np.isin(text, [*self.redone])) if self.redone else text[:0]
        ids[others] = [
            self.ids(one)[at] for one, at in zip(text[others].tolist(), inside[others], strict=True)
        ]
        return ids

    def occurrences(self, token: int) -> Ints:
        """How often each text has this id."""
        found = np.zeros(len(self.counts), np.int64)
        if self.flat is not None:
            ids, first = self.flat
            found += np.diff(np.searchsorted(np.flatnonzero(ids == token), first))
        for index in range(len(found)) if self.flat is None else self.redone:
            found[index] = np.count_nonzero(np.asarray(self.ids(index)) == token)
        return found


class Backend(ABC):
    @abstractmethod
    def encode(self, text: str) -> Encoding:
        """Tokenize without adding special tokens. Raise `RecordError` for a text that is refused."""

    def count(self, text: str) -> int:
        return len(self.encode(text).ids)

    def decode(self, ids: list[int]) -> str:
        """With the special tokens. Empty if the backend has no vocabulary."""
        return ""

    def id_of(self, token: str) -> int | None:
        """Of the vocabulary's entry with this spelling, if the backend can look one up."""
        return None

    def chat_ids(self, messages: list[Any], tools: list[Any] | None, **arguments: Any) -> list[int] | None:
        """A conversation's ids, for a tokenizer that does more than render and encode."""
        return None

    def spell(self, ids: list[int]) -> list[TokenRun]:
        """The ids from `chat_ids` as text, for a format that is built in ids."""
        raise NotImplementedError

    def tokenize(self, texts: list[str], cuts: Cuts | None) -> Tokens:
        tokens = self._empty(len(texts), cuts)
        ids: list[Ints] = []
        for index, text in enumerate(texts):
            try:
                encoding = self.encode(text)
            except RecordError as error:
                tokens.errors[index] = error
                encoding = Encoding((), ())
            ids.append(np.asarray(encoding.ids, np.int64))
            tokens.counts[index] = len(encoding.ids)
            if cuts:
                own = cuts.of(index)
                tokens.before[own], tokens.touching[own] = self._locate(text, encoding, cuts.positions[own])
        tokens.ids = ids.__getitem__
        return tokens

    @staticmethod
    def _empty(size: int, cuts: Cuts | None) -> Tokens:
        before, touching = np.zeros((2, len(cuts.positions) if cuts else 0), np.int64)
        return Tokens(np.zeros(size, np.int64), lambda _: (), before, touching)

    def _redo(self, tokens: Tokens, chosen: list[int], texts: list[str], cuts: Cuts | None) -> None:
        """Replace the results of the chosen texts with those of `encode`."""
        if chosen:
            own = Cuts.join([cuts.positions[cuts.of(index)].tolist() for index in chosen]) if cuts else None
            tokens.replace(chosen, Backend.tokenize(self, [texts[index] for index in chosen], own), cuts)

    def _locate(self, text: str, encoding: Encoding, positions: Ints) -> tuple[Ints, Ints]:
        if encoding.offsets is None:
            apart = [self.count(text[start:end]) for start, end in pairwise([0, *positions.tolist()])]
            before = np.minimum(np.cumsum(apart), len(encoding.ids))
            return before, before
        starts, ends = np.maximum.accumulate(np.asarray(encoding.offsets, np.int64).reshape(-1, 2)).T
        return np.searchsorted(ends, positions, "right"), np.searchsorted(starts, positions, "left")


@dataclass(frozen=True)
class Resolved:
    """A tokenizer that is known to load. It is small and picklable, so that workers can open it."""

    kind: str
    name: str
    open: Callable[[], Backend]
    method: str = "flat"
    """The default `--method`."""
    exact: bool = True
    engine: str = ""
    digest: str = ""
    """Changes when the vocabulary or the pipeline does."""
    templates: dict[str, str] = field(default_factory=dict)
    """Chat templates by name: `default`, `tool_use`."""
    named_tokens: dict[str, str] = field(default_factory=dict)
    """`bos_token` and the like, which templates can print."""
    special_tokens: tuple[str, ...] = ()
    added_tokens: tuple[str, ...] = ()
    """Texts that are always one token, special or not."""
    vocabulary_size: int = 0
    prefix: tuple[int, ...] = ()
    """With `suffix`, the ids that the tokenizer puts around a plain text."""
    suffix: tuple[int, ...] = ()
    own_chat: bool = False
    """The backend answers `chat_ids`."""
    context: int | None = None
    encoding: str | None = None
    """The name of an OpenAI encoding."""
    folder: str | None = None
    """Where the model's configuration files are."""
    cache_key: str | None = None
    """The cache entry that `open` reads, which a worker on another machine has to be sent."""
    versions: dict[str, str] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    unknown_id: int | None = None
    """The id of text that the vocabulary cannot spell. None if it can spell anything."""
    splits_before_spaces: bool = False
    """Cut after a match of `WORD_END`, a text gives the same ids in parts."""
    unfetched: tuple[str, ...] = ()
    """The processor's files that the model has, or may have, and that could not be put in `folder`."""
    spells_chat: bool = False
    """The backend answers `spell` too: the model has Mistral's prompt format, and no template."""
    stop_ids: tuple[int, ...] | None = None
    """Where generation stops, as generation_config.json says, or else config.json. None if neither does."""
    is_encoder_decoder: bool = False
    drops_nulls: bool = True
    """`apply_chat_template` removes a message's null values. This and the next two vary with the release."""
    copies_reasoning: bool = True
    """It gives a template a message's reasoning as both `reasoning_content` and `thinking`."""
    masks_by_overlap: bool = True
    """Its assistant mask has every token that overlaps a pair of generation tags."""


def refusal(text: str, error: BaseException) -> RecordError:
    """Name the cause of a tokenizer's exception, which rarely does so itself."""
    try:
        text.encode()
    except UnicodeEncodeError as broken:
        cause = f"the text holds the lone surrogate U+{ord(text[broken.start]):04X}, which is not Unicode"
    else:
        cause = f"the tokenizer failed: {describe(error, 160)}"
    return RecordError(cause, "tokenizer_error")
