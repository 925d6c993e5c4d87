"""Finding the files that a trainer's loader refuses for the types in their columns."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from typing import NamedTuple

from tokstat.run.reading import ShardPlace
from tokstat.sources import Batch, Input, ReadOptions, Shard, is_array
from tokstat.sources.column_types import (
    START_BYTES,
    ColumnTypes,
    TypeConflict,
    add_types,
    column_name,
    column_types,
    first_conflict,
    late_types,
    mixed_types,
)
from tokstat.sources.features import Feature, first_mismatch, json_features
from tokstat.sources.stored_columns import table_features
from tokstat.stats.summary import Example, Summary
from tokstat.trainers.base import Trainer

_CANNOT_START = "The trainer cannot load this data, so the figures are for a run after it is repaired."


class ShardTypes(NamedTuple):
    types: ColumnTypes[int]
    lines: dict[int, int]
    """Of the records in `types`, by their positions."""


class _Record(NamedTuple):
    file: int
    line: int
    position: int


def shard_types(trainer: Trainer, batch: Batch) -> ShardTypes | None:
    """A worker's part. The loader reads every record, also those that the trainer then leaves out."""
    if not (trainer.loader and batch.container.startswith(("jsonl", "json objects", "json array"))):
        return None
    types = column_types(batch.values)
    return ShardTypes(types, {at: batch.lines[at] for firsts in types.values() for at in firsts.values()})


class Refusals:
    """Takes the shards in input order, and notes the first refusal of each call of `load_dataset`."""

    def __init__(self, trainer: Trainer, inputs: Sequence[Input], apart: bool, from_start: bool) -> None:
        """With `apart`, each file is loaded alone. Unless `from_start`, the start of the data is unknown."""
        self._inputs, self._from_start = inputs, from_start
        self._keeps_json = bool(trainer.loader and trainer.loader.keeps_json)
        self._only_jsonl = trainer.only_jsonl
        self._first_files: list[int] = []
        self._concatenated: dict[int, Sequence[str] | None] = {}
        """By the first file of each dataset that is concatenated as it was loaded, the columns it keeps."""
        kept = trainer.loader.concatenates if trainer.loader else ()
        for at, dataset in enumerate(trainer.datasets):
            if len(kept) > 1 and any(one.inputs for one in dataset.selections):
                self._concatenated[len(self._first_files)] = kept[at]
            for selection in dataset.selections:
                files = range(len(self._first_files), len(self._first_files) + len(selection.inputs))
                self._first_files += [file if apart else files.start for file in files]
        self._starts: dict[int, ColumnTypes[_Record]] = {}
        self._refused: set[str] = set()
        self._first_file, self._bytes, self._at_start = -1, 0, False
        self._start: ColumnTypes[_Record] = {}

    @property
    def notices(self) -> list[str]:
        return [_CANNOT_START] if self._refused else []

    def check_shard(
        self, summary: Summary, types: ShardTypes | None, shard: Shard, place: ShardPlace, first_index: int
    ) -> None:
        if types:
            _note(summary, "column_types", self._type_conflict(types, shard, place, first_index))
        _note(summary, "container", self._wrong_container(shard))

    def _wrong_container(self, shard: Shard) -> Example | None:
        """Once for each file that the trainer does not take for its container."""
        source = self._inputs[shard.file]
        is_taken = not self._only_jsonl or shard.container in ("", "jsonl") or source.memory or source.rows
        if is_taken or source.name in self._refused:
            return None
        self._refused.add(source.name)
        message = f"the file is {shard.container}, and the trainer takes only JSONL in plain UTF-8"
        return Example(shard.file, 1, 0, message)

    def _type_conflict(
        self, found: ShardTypes, shard: Shard, place: ShardPlace, first_index: int
    ) -> Example | None:
        file, size = shard.file, shard.weight
        if (first_file := self._first_files[file]) != self._first_file:
            self._first_file, self._bytes, self._start, self._at_start = first_file, 0, {}, True
            if first_file in self._concatenated:
                self._starts[first_file] = self._start
        if size:  # The pieces of a shard that was split have none but the first.
            self._at_start = self._bytes < START_BYTES or is_array(shard.container)
        self._bytes += size
        self._at_start &= file == first_file and self._from_start
        if (name := self._inputs[first_file].name) in self._refused:
            return None
        types = self._start if self._at_start else {}
        add_types(
            types,
            found.types,
            lambda at: _Record(file, place.lines_before + found.lines[at], first_index + at),
        )
        conflicts: Iterator[TypeConflict[_Record]] = iter(()) if self._keeps_json else mixed_types(types)
        if self._start and not self._at_start:
            conflicts = chain(conflicts, late_types(self._start, types, self._keeps_json))
        if not (conflict := first_conflict(conflicts)):
            return None
        self._refused.add(name)
        at = conflict.place
        return Example(at.file, at.line, at.position, self._message(conflict, name))

    def check_concatenation(self, summary: Summary, options: ReadOptions) -> None:
        """After the last shard: the first two datasets that `concatenate_datasets` refuses to join."""
        features = {file: self._features(file, options) for file in self._concatenated}
        for earlier, file in combinations(features, 2):
            if found := first_mismatch(features[earlier], features[file]):
                self._refused.add(self._inputs[file].name)
                message = (
                    f"datasets cannot concatenate the config's entries: the column {column_name(found.keys)} "
                    f"has {found.second} in this file, and {found.first} in {self._inputs[earlier].name}"
                )
                _note(summary, "features", Example(file, 1, 0, message))
                return

    def _features(self, file: int, options: ReadOptions) -> dict[str, Feature]:
        """Empty unless the file is JSON, Parquet or Arrow."""
        if file in self._starts:
            found = json_features(self._starts[file])
        else:
            found = table_features(self._inputs[file], options)
        return {name: one for name, one in found.items() if name in (self._concatenated[file] or found)}

    def _message(self, conflict: TypeConflict[_Record], first_name: str) -> str:
        found = f"the column {column_name(conflict.keys)} has {conflict.found} here"
        if other := conflict.other_place:
            same_line = other.line == conflict.place.line
            where = f"at index {other.position:,}" if same_line else f"in line {other.line:,}"
            where = "as well" if other == conflict.place else where
            return f"datasets 4.0 refuses the file: {found}, and {conflict.expected} {where}"
        start = (
            "the first 10 MiB" if conflict.place.file == self._first_file else f"the start of {first_name}"
        )
        return f"datasets refuses the file: {found}, and {conflict.expected} in {start}"


def _note(summary: Summary, cause: str, refusal: Example | None) -> None:
    if refusal:
        summary.note("trainer_stops", 1, [refusal])
        summary.sums[f"cause:trainer_stops:{cause}"] += 1
