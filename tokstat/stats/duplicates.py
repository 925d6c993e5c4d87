"""Remembering which records have been seen, in about ten bytes each."""

import weakref
from collections.abc import Callable, Iterable
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import NDArray

from tokstat.arrays import Ints
from tokstat.errors import TokstatError
from tokstat.stats.bloom import BloomFilter, Hashes
from tokstat.stats.summary import EXAMPLES

_PLACE = np.dtype([("digest", "<u8"), ("line", "<i8"), ("file", "<i4")])
_PLACES_AT_ONCE = 1 << 17


class Duplicates:
    """Finds the records that repeat an earlier one, and names that one for the first few.

    Places are needed so rarely that they wait in a temporary file, which is searched from its start.
    """

    def __init__(self, repeated_files: Iterable[str] = ()) -> None:
        self._seen, self._unnamed = Seen(), EXAMPLES
        self._readings = {file: Seen() for file in repeated_files}
        self._files: dict[str, int] = {}
        self._places = SpooledTemporaryFile(_PLACES_AT_ONCE * _PLACE.itemsize)  # noqa: SIM115
        weakref.finalize(self, self._places.close)

    def first_readings(self, digests: Hashes, among: Ints, file: str, index: Callable[[int], int]) -> Ints:
        """Without the records that were read before: a config that lists one again makes no duplicate."""
        if (read := self._readings.get(file)) is None:
            return among
        indexes = np.fromiter(map(index, among.tolist()), np.uint64, len(among))
        return among[~read.repeats(digests[among] + indexes * np.uint64(0x9E3779B97F4A7C15))]

    def find(
        self, digests: Hashes, among: Ints, file: str, lines: Ints, first_index: int | None
    ) -> tuple[Ints, dict[int, str]]:
        """Add the records `among` a shard. Gives the repeats, and messages for the first few by position.

        `first_index` is the position of the shard in a JSON array, all of which may be on one line.
        """
        repeated = self._seen.repeats(digests[among])
        repeats, new = among[repeated], among[~repeated]
        if not self._unnamed:
            return repeats, {}
        places = np.zeros(len(new), _PLACE)
        places["digest"], places["line"] = digests[new], lines[new]
        places["file"] = self._files.setdefault(file, len(self._files))
        if first_index is not None:  # An index takes the place of the line, as a negative number.
            places["line"] = np.where(lines[new] == 1, ~(first_index + new), lines[new])
        named = repeats[: self._unnamed]
        self._unnamed -= len(named)
        try:
            self._places.seek(0, 2)
            self._places.write(places.tobytes())
            return repeats, {at: f"repeats {self._place_of(digests[at])}" for at in named.tolist()}
        except OSError as error:
            raise TokstatError(
                f"cannot write a temporary file: {error.strerror}. Set TMPDIR to a folder with room."
            ) from error

    def _place_of(self, digest: np.uint64) -> str:
        self._places.seek(0)
        while len(places := np.frombuffer(self._places.read(_PLACES_AT_ONCE * _PLACE.itemsize), _PLACE)):
            for _, line, file in places[places["digest"] == digest].tolist():
                name = [*self._files][file]
                return f"{name}:{line}" if line >= 0 else f"{name}:1, index {~line}"
        raise AssertionError("every digest that was seen has a place")


class Seen:
    """A set of 64-bit digests, kept as a few sorted arrays. A Bloom filter spares most searches in them."""

    def __init__(self) -> None:
        self._runs: list[Hashes] = []
        self._size = 0
        self._make_filter(19)

    def _make_filter(self, bits: int) -> None:
        """For `2 ** bits` digests, with a byte for each."""
        self._filter, self._capacity = BloomFilter(bits - 2), 1 << bits
        for run in self._runs:
            for start in range(0, len(run), 1 << 16):
                self._filter.add(run[start : start + (1 << 16)])

    def repeats(self, digests: Hashes) -> NDArray[np.bool_]:
        """Add the digests, and tell for each whether an equal one came before."""
        ordered, known = np.sort(digests), np.zeros(len(digests), bool)
        suspects = self._filter.may_hold(ordered)
        self._filter.add(ordered)
        for run in self._runs if len(suspects) else ():
            wanted = ordered[suspects]
            known[suspects] |= run.take(run.searchsorted(wanted), mode="clip") == wanted
        known[1:] |= ordered[1:] == ordered[:-1]
        repeated = np.zeros(len(digests), bool)
        if known.any():
            repeated[digests.argsort(kind="stable")] = known
        if not known.all():
            self._store(ordered[~known])
        return repeated

    def _store(self, run: Hashes) -> None:
        self._size += len(run)
        # Merging holds two copies for a moment, so no run grows past a part of the whole.
        largest = max(1 << 18, self._size // 4)
        while (
            self._runs and len(self._runs[-1]) <= 2 * len(run) and len(self._runs[-1]) + len(run) <= largest
        ):
            run = np.concatenate([self._runs.pop(), run])
            run.sort(kind="stable")  # This kind only has to merge the halves.
        self._runs.append(run)
        if self._size > self._capacity:
            self._make_filter(self._size.bit_length())
