"""How far a limit on pixels or frames must be lowered for a sample to fit. Nothing is opened again."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache

from tokstat.media.expander import Expanded, expand_sources
from tokstat.media.items import MediaError
from tokstat.media.limits import Limit
from tokstat.media.presets import Preset
from tokstat.media.processor import Expansion, Processor
from tokstat.text import any_of

Sequences = Sequence[tuple[int, Expanded | None]]
"""The length and the media of each sequence of a sample: one, or the two of a pair."""

_REMEMBERED = 16_384


class Lowering:
    """Tries a sample's media under lower limits. `count` gives the tokens of a piece of text."""

    def __init__(self, preset: Preset, processor: Processor, count: Callable[[str], int]) -> None:
        self.limits = [limit for limit in preset.limits(processor) if limit.values]
        self._preset, self._processor = preset, processor
        self._count = lru_cache(_REMEMBERED)(count)
        self._adjusted = lru_cache(_REMEMBERED // 8)(self._adjust)
        self._special = any_of(processor.special_tokens()) or re.compile("(?!)")
        self._media_tokens = {kind: processor.media_token(kind) or "" for kind in processor.settings}

    def _adjust(self, which: int, value: float) -> tuple[Preset, Processor]:
        return self._preset.adjusted(self._processor, self.limits[which].settings(value))

    def _tokens(self, text: str, media_token: str) -> int:
        """Text between special tokens is tokenized on its own, so only a new timestamp costs time."""
        copies = text.count(media_token)
        if copies * len(media_token) == len(text):
            return copies
        # Long runs go first, since they would leave a million empty pieces.
        short = text.replace(media_token * 16, media_token)
        pieces = self._special.split(short)
        return (
            copies - short.count(media_token) + len(pieces) - 1 + sum(map(self._count, filter(None, pieces)))
        )

    def fitting_values(self, sequences: Sequences, max_length: int) -> list[int]:
        """For each limit, how many of its values, counted from the lowest, let the sample fit."""
        rooms = []  # For the media of each sequence.
        for length, expanded in sequences:
            if expanded is None and length > max_length:
                return [0] * len(self.limits)
            if expanded is not None:
                used = sum(
                    self._tokens(each.text, self._media_tokens[each.kind]) for each in expanded.splices
                )
                rooms.append((expanded, max_length - length + used))
        return [self._search(which, limit, rooms) for which, limit in enumerate(self.limits)]

    def _search(self, which: int, limit: Limit, rooms: list[tuple[Expanded, int]]) -> int:
        kinds = {option.kind for option in limit.options}
        if not any(ref.kind in kinds for expanded, _ in rooms for ref, _ in expanded.sources):
            return 0

        def attempt(value: float) -> list[Expansion] | None:
            """The sample's expansions under `value`, if it fits."""
            preset, processor = self._adjusted(which, value)
            found: list[Expansion] = []
            for expanded, room in rooms:
                try:
                    expansions = expand_sources(expanded.sources, preset, processor)
                except MediaError:
                    return None
                if sum(self._tokens(each.text, self._media_tokens[each.kind]) for each in expansions) > room:
                    return None
                found += expansions
            return found

        if limit.measure != "frames":
            return bisect_left(limit.values, True, key=lambda value: attempt(value) is None)
        # Where frames share a budget, each of fewer frames is larger, so a length can rise as the cap falls.
        for index, value in enumerate(limit.values):
            if (expansions := attempt(value)) is None:
                return index
            if isinstance(limit.values, range) and all(
                (each.sampled_frames or 0) < value for each in expansions
            ):
                break  # This cap drops no frame, so no higher one would.
        return len(limit.values)
