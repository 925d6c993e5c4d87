"""A fast engine, with the reference behind it for every text in doubt."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokstat.arrays import Ints
from tokstat.backends import engines
from tokstat.backends.base import Backend, Cuts, Encoding, Tokens
from tokstat.backends.engines import Engine, IdArray
from tokstat.backends.long_words import Breaker
from tokstat.backends.placement import AddedToken, Offsets, Placer, Prefix
from tokstat.backends.screening import Window, compose, screen, windows_around
from tokstat.text import any_of

# The files of a cache entry.
PIPELINE, PLAN = "tokenizer.json", "plan.json"
ENGINE_PIPELINE, RANKS = "engine.json", "ranks.tiktoken"
KINDS, WIDTHS, SUSPECTS = "characters.bin", "widths.bin", "suspects.bin"
BREAKS = "breaks.bin"


@dataclass
class EnginePlan:
    """How an engine stands in for one tokenizer."""

    engine: str
    scheme: str | None = None
    """gigatoken's name for the split pattern, if the engine loads ranks and not a pipeline."""
    added: list[AddedToken] = field(default_factory=list)
    prefix: Prefix = "never"
    spelled: bool = False
    """The tokens spell the text, so that they show which characters it has."""
    places: bool = False
    """Their lengths give the reference's offsets too. Otherwise a text with a cut inside goes there."""
    trims: bool = False
    """The reference leaves spaces out of its offsets."""
    separator: int | None = None
    """The id that the engine has for `engines.SEPARATOR`, where it cannot change the texts around it."""
    longest: int | None = None
    """The length from which the reference may refuse a text, and so has to be asked."""
    break_control: tuple[int, int] | None = None
    """The control character that breaks long words, and its id."""


class FastBackend(Backend):
    def __init__(self, folder: Path, reference: Callable[[], Backend]) -> None:
        self._folder, self._open_reference = folder, reference
        self._plan = plan = EnginePlan(**json.loads((folder / PLAN).read_bytes()))
        plan.added = [AddedToken(*token) for token in plan.added]
        self._kinds = np.fromfile(folder / KINDS, np.uint8)
        if plan.spelled:
            table, suspect = np.fromfile(folder / WIDTHS, "<i4"), np.fromfile(folder / SUSPECTS, np.bool_)
            self._placer = Placer(table, plan.added, plan.prefix)
            # One small table for both: a suspect token's width has its bits flipped.
            widths = np.minimum(table >> 1, np.iinfo(np.int16).max).astype(np.int16)
            self._widths = np.where(suspect, ~widths, widths)
        self._longest_added = max((len(token.text) for token in plan.added), default=0)

    @cached_property
    def _engine(self) -> Engine:
        plan, pipeline = self._plan, self._folder / ENGINE_PIPELINE
        if plan.engine == "splintr":
            return engines.Splintr(pipeline)
        load = partial(engines.load_pipeline, pipeline)
        if plan.scheme:
            added = {token.text: token.id for token in plan.added}
            added |= {engines.SEPARATOR: plan.separator} if plan.separator else {}
            load = partial(engines.load_ranks, self._folder / RANKS, plan.scheme, added)
        breaker = plan.break_control and Breaker(*plan.break_control, (self._folder / BREAKS).read_bytes())
        return engines.Gigatoken(load, plan.separator, breaker, crowded=lambda: "_reference" in vars(self))

    @cached_property
    def _reference(self) -> Backend:
        return self._open_reference()

    @cached_property
    def _added_tokens(self) -> re.Pattern[str] | None:
        return any_of(token.text for token in self._plan.added)

    def encode(self, text: str) -> Encoding:
        return self._reference.encode(text)

    def decode(self, ids: list[int]) -> str:
        return self._reference.decode(ids)

    def id_of(self, token: str) -> int | None:
        return self._reference.id_of(token)

    def count(self, text: str) -> int:
        tokens = self.tokenize([text], None)
        if tokens.errors:
            raise tokens.errors[0]
        return int(tokens.counts[0])

    def tokenize(self, texts: list[str], cuts: Cuts | None) -> Tokens:
        doubtful = self._unsuitable(texts, cuts)
        if len(doubtful) == len(texts):  # Then the engine need not even be loaded.
            return super().tokenize(texts, cuts)
        tokens, decomposed = self._attempt(texts, cuts, doubtful)
        if decomposed:
            self._redo_composed(tokens, decomposed, texts, cuts, doubtful)
        self._redo(tokens, sorted(doubtful), texts, cuts)
        return tokens

    def _unsuitable(self, texts: list[str], cuts: Cuts | None) -> set[int]:
        """The texts that are known beforehand to need the reference."""
        plan, found = self._plan, set[int]()
        if plan.longest and max(map(len, texts), default=0) >= plan.longest:
            found.update(index for index, text in enumerate(texts) if len(text) >= plan.longest)
        if cuts and not plan.places:
            owner = cuts.owners()
            found.update(owner[_inner(cuts, owner)].tolist())
            if plan.trims:
                found.update(index for index, text in enumerate(texts) if text != text.strip(" "))
        return found

    def _attempt(
        self, texts: list[str], cuts: Cuts | None, doubtful: set[int], screened: bool = False
    ) -> tuple[Tokens, dict[int, list[Window]]]:
        """The engine's tokens, and the windows that NFC changes. Adds the texts that need the reference."""
        plan, offsets = self._plan, None
        ids, first = flat = self._encode(texts, doubtful)
        counts = first[1:] - first[:-1]
        if cuts:
            owner = cuts.owners()
        placing = bool(cuts and plan.places and len(ids) and _inner(cuts, owner).any())
        if plan.spelled:  # Looking up each token is several times quicker than each character.
            widths = self._widths.take(ids, mode="clip")
            if len(suspects := (widths < 0).nonzero()[0]) or placing:
                widths[suspects] = ~widths[suspects]
                offsets = self._placer.offsets(widths, ids, first, texts)
            windows = self._windows(texts, suspects, first, offsets) if offsets and not screened else []
        else:
            windows = [
                Window(at, 0, len(text)) for at, text in enumerate(texts) if text and at not in doubtful
            ]
        odd, decomposed = screen(texts, windows, self._kinds) if windows else (set(), {})
        doubtful |= odd
        if cuts and offsets and placing:
            before, touching = self._placer.place(offsets, ids, first, cuts, owner)
            doubtful.update(offsets.unexplained.tolist())
        else:
            before = np.where(cuts.positions > 0, counts[owner], 0) if cuts else counts[:0]
            touching = before.copy()
        tokens = Tokens(counts, lambda at: ids[first[at] : first[at + 1]], before, touching, flat=flat)
        return tokens, decomposed

    def _windows(self, texts: list[str], suspects: Ints, first: Ints, offsets: Offsets) -> list[Window]:
        """The stretches around the suspect tokens, or their whole text where its offsets are not known."""
        windows = windows_around(suspects, first, offsets) if len(suspects) else []
        if self._plan.places and not len(offsets.unexplained):
            return windows
        lost = set(offsets.unexplained.tolist()) if self._plan.places else range(len(texts))
        return [
            *dict.fromkeys(Window(w.text, 0, len(texts[w.text])) if w.text in lost else w for w in windows)
        ]

    def _encode(self, texts: list[str], doubtful: set[int]) -> tuple[IdArray, Ints]:
        def encode_others() -> tuple[IdArray, Ints]:
            return self._engine.encode(["" if at in doubtful else text for at, text in enumerate(texts)])

        try:
            return encode_others() if doubtful else self._engine.encode(texts)
        except (ValueError, TypeError, RuntimeError):  # One text, as with a lone surrogate, fails them all.
            for at, text in enumerate(texts):
                try:
                    self._engine.encode([text])
                except (ValueError, TypeError, RuntimeError):
                    doubtful.add(at)
            return encode_others()

    def _redo_composed(
        self,
        tokens: Tokens,
        decomposed: dict[int, list[Window]],
        texts: list[str],
        cuts: Cuts | None,
        doubtful: set[int],
    ) -> None:
        """Tokenize these texts again in NFC, or add them to those that need the reference."""
        done, composed, positions = [], [], []
        for index, windows in decomposed.items():
            own = cuts.positions[cuts.of(index)] if cuts else np.zeros(0, np.int64)
            if result := compose(texts[index], windows, own, self._added_tokens, self._longest_added):
                done.append(index)
                composed.append(result[0])
                positions.append(result[1])
            else:
                doubtful.add(index)
        if done:
            moved = Cuts(np.concatenate(positions), np.cumsum([0, *map(len, positions)])) if cuts else None
            failed: set[int] = set()
            tokens.replace(done, self._attempt(composed, moved, failed, screened=True)[0], cuts)
            doubtful.update(done[at] for at in failed)


def _inner(cuts: Cuts, owner: Ints) -> NDArray[np.bool_]:
    return (cuts.positions > 0) & (cuts.positions < cuts.lengths()[owner])
