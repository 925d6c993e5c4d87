"""Going through the records that a run takes of its inputs: in tasks for workers, or one by one."""

import os
from collections import Counter, defaultdict
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import Any, NamedTuple

from tokstat.errors import TokstatError
from tokstat.formats import absent_fields
from tokstat.run.selection import Chooser
from tokstat.sources import Batch, Input, ReadOptions, Selection, Shard, plan
from tokstat.sources.model import OversizeRecord
from tokstat.sources.oversize import is_overflow

_NAMED_FILES = 3


@dataclass(frozen=True)
class Task:
    shard: Shard
    folder: str | None
    """Where relative media paths start."""
    dataset: int
    """Its index among the trainer's datasets."""
    take: Sequence[int] | None = None
    """The positions of the records that are wanted, unless all are."""
    last: bool = False
    """Nothing after these records is wanted, so damage after them does not matter."""
    first: bool = False
    """Its records are the whole of its dataset's first shard."""

    def split(self) -> Iterator["Task"]:
        """The tasks that take this one's place, if a worker has found its shard `TooLarge`."""
        return (replace(self, shard=shard) for shard in self.shard.split())

    def select(self, batch: Batch) -> Batch:
        """What is wanted of the shard's batch."""
        batch = replace(batch, damage=None) if self.last else batch
        if (positions := self.take) is None:
            return batch

        def pick(items: list[Any]) -> list[Any]:
            return [items[at] for at in positions if at < len(items)]

        place = {old: new for new, old in enumerate(positions)}
        return replace(
            batch,
            values=pick(batch.values),
            lines=pick(batch.lines),
            notes=[(place[at], code, message) for at, code, message in batch.notes if at in place],
            raw=batch.raw and batch.raw.take(positions),
        )


class ShardPlace(NamedTuple):
    source: Input
    lines_before: int
    """Add this to a line of the shard, for the line in the file."""
    first_index: int
    """The position in its file of the shard's first record."""
    positions: Sequence[int] | None
    """Of each record, counted from `first_index`, if a draw leaves out records between them."""


class StoredRecord(NamedTuple):
    task: Task
    batch: Batch
    at: int
    """Its position in the batch."""
    source: Input
    line: int

    @property
    def value(self) -> Any:
        return self.batch.values[self.at]


class Reading:
    """One pass over some datasets. A pipe or an iterator can be read only once."""

    def __init__(
        self, datasets: Iterable[tuple[Sequence[Selection], str | None]], options: ReadOptions
    ) -> None:
        """Each dataset comes with its `media_root`."""
        self._options = options
        self._selections: list[tuple[Selection, int]] = []
        self._tasks_of: list[tuple[str | None, int]] = []
        self.inputs: list[Input] = []
        """A file that is listed twice is two inputs."""
        for dataset, (selections, root) in enumerate(datasets):
            for one in selections:
                self._selections.append((one, len(self.inputs)))
                self.inputs += one.inputs
                folders = (source.folder if root is None else os.path.abspath(root) for source in one.inputs)
                self._tasks_of += [(folder, dataset) for folder in folders]
        self.held_out = [one.held_out for one, _ in self._selections for _ in one.inputs]
        """For each input, whether its records are for validation."""
        self.takes_part = not all(one.is_whole for one, _ in self._selections)
        """Whether a trainer's config or --split may leave out some records of the files."""
        self.absent_fields: dict[str, str] = {}
        """Set it to those of `--field`. Each is removed once a record has it."""
        self.omitted: Container[int] = ()
        """Set it to leave out records, by their place among all that the pass would otherwise read."""
        self.notices: list[str] = []
        self._files_with = defaultdict[str, set[str]](set)
        self._lines, self.records_read = Counter[int](), Counter[int]()

    def tasks(
        self, part: tuple[int, int] | None = None, most: int | None = None, positions: bool = False
    ) -> Iterator[Task]:
        """For `--shard` and `--max-samples`. With `positions`, `first_index` is true in a part too."""
        pieces = self._pieces(self._planned(part, positions), most, bool(self.omitted))
        return (task for task, _ in _mark_first(self._without_omitted(pieces), part))

    def _without_omitted(
        self, pieces: Iterable[tuple[Task, Batch | None]]
    ) -> Iterator[tuple[Task, Batch | None]]:
        places = count()
        for task, batch in pieces:
            if self.omitted and batch is not None:
                taken = range(len(batch.values)) if task.take is None else task.take
                task = replace(task, take=[at for at in taken if next(places) not in self.omitted])
            yield task, batch

    def records(self) -> Generator[StoredRecord, None, None]:
        """In this process. Damage to a file ends them with an error."""
        for task, whole in _mark_first(self._pieces(self._planned(None, False), None, True), None):
            assert whole is not None
            batch = task.select(whole)
            source, lines_before, _, _ = self.advance(task, batch, len(whole.values))
            for at, line in enumerate(batch.lines):
                yield StoredRecord(task, batch, at, source, lines_before + line)
            if batch.damage:
                raise TokstatError(f"{source.name}:{lines_before + batch.damage[0]}: {batch.damage[1]}")

    def advance(self, task: Task, batch: Batch, span: int) -> ShardPlace:
        """Takes each task in turn, with its batch and the number of records that its shard had."""
        file, take = task.shard.file, task.take
        first = self.records_read[file] + batch.skipped_records
        start, drawn = (take.start, None) if isinstance(take, range) else (0, take)
        place = ShardPlace(self.inputs[file], self._lines[file], first + start, drawn)
        self._lines[file] += batch.line_span
        self.records_read[file] = first + span
        self._add_notices(place.source, batch)
        return place

    def _add_notices(self, source: Input, batch: Batch) -> None:
        """What a reader has to say of its file. Of many files, only the first few are named."""
        for text in batch.notices:
            if len(named := self._files_with[text]) < _NAMED_FILES:
                named.add(source.name)
            notice = f"{source.name if source.name in named else 'Further files'}: {text}"
            if notice not in self.notices:
                self.notices.append(notice)

    def _planned(
        self, part: tuple[int, int] | None, positions: bool
    ) -> Iterator[tuple[Shard, Chooser | None]]:
        """Each shard that may be needed, with what chooses among its records unless all are."""
        if not self.takes_part:
            yield from ((shard, None) for shard in plan(self.inputs, self._options, part, positions))
            return
        for selection, first_file in self._selections:
            chooser = Chooser(selection, first_file)
            for shard in plan(selection.inputs, self._options):
                if chooser.done and not is_overflow(shard.work):
                    break
                yield replace(shard, file=shard.file + first_file), None if chooser.takes_all else chooser

    def _pieces(
        self, planned: Iterator[tuple[Shard, Chooser | None]], left: int | None, decode: bool
    ) -> Iterator[tuple[Task, Batch | None]]:
        """Each task, with its shard's batch if that was decoded here."""
        for whole, chooser in planned:
            if not (decode or self.absent_fields or chooser or left is not None):
                yield Task(whole, *self._tasks_of[whole.file]), None
                continue
            # Decoding twice is cheap beside counting, and keeps workers from running past the end.
            for shard, batch in whole.batches():
                task = Task(shard, *self._tasks_of[shard.file])
                if self.absent_fields:  # Usually the first shard settles it.
                    self.absent_fields = absent_fields(batch.values[:left], self.absent_fields)
                if chooser:
                    task = replace(task, take=chooser.choose(len(batch.values)), last=chooser.done)
                if left is not None:
                    taken = range(len(batch.values)) if task.take is None else task.take
                    if len(taken) >= left:
                        yield replace(task, take=taken[:left], last=True), batch
                        if batch.values and isinstance(batch.values[-1], OversizeRecord):
                            rest = takewhile(lambda one: is_overflow(one[0].work), planned)
                            yield from ((replace(task, shard=one, take=()), Batch()) for one, _ in rest)
                        return
                    left -= len(taken)
                yield task, batch


def _mark_first(
    pieces: Iterable[tuple[Task, Batch | None]], part: tuple[int, int] | None
) -> Iterator[tuple[Task, Batch | None]]:
    """A later part of a run starts within a dataset."""
    previous = None
    for task, batch in pieces:
        starts = not (part and part[0]) if previous is None else task.dataset != previous
        yield replace(task, first=starts and task.take is None), batch
        previous = task.dataset
