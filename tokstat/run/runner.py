"""A run: its inputs, its tokenizer and its workers, and passes over the data with any work."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from typing import Any, Generic, Self, TypeVar, cast

from tokstat.errors import TokstatError
from tokstat.formats import absent_fields
from tokstat.measure.prepare import prepare
from tokstat.measure.trainer_data import TrainerData
from tokstat.run.evaluation import read_evaluation
from tokstat.run.executors import Workers
from tokstat.run.inputs import Data, classify
from tokstat.run.selection import Chooser, find_evaluation, find_named, find_selected, is_dataset
from tokstat.run.worker import Job, Task, Work
from tokstat.settings import Settings
from tokstat.settings.commands import RuleSettings
from tokstat.settings.option import Path
from tokstat.sources import Batch, Input, ReadOptions, Shard, plan, was_replaced
from tokstat.sources.frames import plan_memory

T = TypeVar("T")
C = TypeVar("C", bound=Any)
_NAMED_FILES = 3


@dataclass
class ShardResult(Generic[T]):
    value: T
    """What the work returned."""
    source: Input
    file: int
    """The source's index in `Run.inputs`."""
    lines_before: int
    """Add this to a line that the worker saw, for the line in the file."""
    first_index: int
    """The position in its file of the shard's first record."""
    size: int
    batch: Batch
    """Without its lines and values. Its `damage` is for the caller to report."""
    positions: Sequence[int] | None = None
    """Of each record, counted from `first_index`, if a trainer's draw leaves out records between them."""


def read_options(settings: Settings) -> ReadOptions:
    paths = [*settings.fields.values(), *filter(None, [settings.group_by])]
    return ReadOptions(
        max_record_bytes=settings.max_record_bytes,
        encoding=settings.encoding,
        delimiter=settings.delimiter,
        records_key=settings.records_key,
        fields=tuple(dict.fromkeys(key for path in paths for key in (path, path.split(".")[0]))),
        storage_options=dict(settings.storage_options) or None,
    )


class Run:
    """Finds the inputs and the tokenizer on creation, so that a mistake in either shows before any work.

    Passes are made inside a `with` block, whose end stops the workers.
    """

    def __init__(self, data: Data, settings: Settings) -> None:
        self.settings, self.options = settings, read_options(settings)
        if data is None and not settings.has_trainer:
            raise TokstatError("name the data to read: a PATH, or a --trainer-config that lists it.")
        paths, self._in_memory = ([], {}) if data is None else classify(data)
        self.paths, self.reads_files = paths, not self._in_memory
        if settings.part and self._in_memory:
            raise TokstatError("shard needs files: records in memory cannot be shared out.")
        notices: list[str] = []
        self._selected = find_named(paths, settings, self.options, notices)
        self.inputs = [source for one in self._selected for source in one.inputs]
        self.inputs += [Input(name, None, os.getcwd(), "-", "pipe") for name in self._in_memory]
        self._is_sliced = self.takes_part
        """Whether --split takes only some rows."""
        self._datasets: dict[int, int] = {}
        """From a file to its index among a trainer's datasets, where the config names the files."""
        if settings.has_trainer:
            self._prepare_trainer(data is not None)
        else:
            self.recipe, self.notices = prepare(settings)
        self.notices += notices
        if settings.part and self.takes_part:
            raise TokstatError(
                "--shard cannot go with a config or a --split that takes only part of a dataset: a shard "
                "does not know what came before it. Use --workers or --scheduler."
            )
        against = settings.against if isinstance(settings, RuleSettings) else ()
        self.evaluation_files = find_evaluation(cast("Sequence[Path]", against), self.options)
        self.evaluation = None
        if self.evaluation_files:
            self.evaluation, notices = read_evaluation(self.evaluation_files, self.options, settings)
            self.notices += notices
        self.absent_fields = absent_fields((), {} if settings.has_trainer else settings.fields)
        """Those of `--field` that no record has had so far."""
        self._id, self._stack = os.urandom(8).hex(), ExitStack()
        self._workers = Workers(settings, self._stack)
        self._has_passed = False
        self._files_with = defaultdict[str, set[str]](set)

    def _prepare_trainer(self, has_data: bool) -> None:
        if self._is_sliced:
            raise TokstatError("--split takes whole splits under a trainer. Put the slice into its config.")
        given = (self.inputs if self.reads_files else []) if has_data else None
        data = TrainerData(self.options, given, self._first_in_memory())
        self.recipe, self.notices = prepare(self.settings, data=data)
        assert self.recipe.trainer
        self._selected = find_selected(self.recipe.trainer, data)
        if self.reads_files:
            self.inputs = [source for one in self._selected for source in one.inputs]
            self._datasets = dict(enumerate(one.dataset for one in self._selected for _ in one.inputs))

    def _first_in_memory(self) -> Any:
        for name, records in self._in_memory.items():
            if isinstance(records, Iterator):
                records = [*islice(rest := records, 1)]
                self._in_memory[name] = chain(records, rest)
            for shard in plan_memory(records, 0, self.options):
                return next(iter(shard.read().values), None)
        return None

    @property
    def takes_part(self) -> bool:
        """Whether a trainer's config or --split may leave out some records of the files."""
        return not all(one.whole for one in self._selected)

    def dataset_of(self, file: int) -> int:
        return self._datasets.get(file, 0)

    def media_folder(self, file: int) -> str | None:
        if self.recipe.trainer is None:
            return self.inputs[file].folder
        return os.path.abspath(self.recipe.trainer.datasets[self.dataset_of(file)].media_root or "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._stack.__exit__(kind, error, traceback)

    def closing(self, resource: C) -> C:
        """Closed when the run ends."""
        return self._stack.enter_context(closing(resource))

    def shards(self, positions: bool = False) -> Iterator[Shard]:
        if self._is_sliced:
            raise TokstatError("a record is found by its place in a file, so pass --split without a slice.")
        if self.reads_files:
            return plan(self.inputs, self.options, self.settings.part, positions)
        return (
            shard
            for file, data in enumerate(self._in_memory.values())
            for shard in plan_memory(data, file, self.options)
        )

    def map(
        self,
        work: Work[T],
        *,
        raw: bool = False,
        positions: bool = False,
        argument: Callable[[int], Any] | None = None,
        label: str = "Counting",
    ) -> Iterator[ShardResult[T]]:
        """One pass: what `work` makes of each shard, in input order.

        Files are cut into the same shards in every pass, whatever the workers. A pipe or an iterator
        can be read only once. `argument` gives `Task.argument` from the shard's number. With `raw`,
        batches carry the stored records. With `positions`, `first_index` is true under --shard too.
        """
        self._check_pass(raw)
        tasks = self._tasks(positions, argument)
        results: Any = self._map(Job(self._id, self.recipe, work, raw), tasks, label)
        self._stack.callback(results.close)
        return results  # type: ignore[no-any-return]

    def _check_pass(self, raw: bool) -> None:
        """These are no mistakes in `expand FILE:LINE`, which is given the options of a whole run."""
        settings = self.settings
        chooses = settings.split is not None or settings.subset is not None
        if chooses and not any(is_dataset(path, settings) for path in self.paths):
            raise TokstatError(
                "--split and --subset choose from a PATH that is a folder or hf://datasets/OWNER/NAME, "
                "and there is none. A file is read whole, and a trainer's config names its own splits."
            )
        if raw and (loaded := next((source for source in self.inputs if source.rows), None)):
            raise TokstatError(
                f"the rows that datasets makes of {loaded.name} are not records that are stored there, so "
                "they cannot be copied. Export them with Dataset.to_json, and pass that file."
            )

    def _map(self, job: Job[T], tasks: Iterator[Task], label: str) -> Iterator[ShardResult[T]]:
        lines, records = Counter[int](), Counter[int]()
        replies: Any = self._workers.map(job, tasks)
        try:
            with self._progress_bar(label) as advance:
                for task, reply in replies:
                    file, batch = task.shard.file, reply.batch
                    records[file] += batch.skipped_records
                    source = self.inputs[file]
                    self.add_notices(source, batch)
                    first, drawn = records[file], None if isinstance(task.take, range) else task.take
                    first += task.take.start if isinstance(task.take, range) else 0
                    yield ShardResult(reply.value, source, file, lines[file], first, reply.size, batch, drawn)
                    lines[file] += batch.line_span
                    records[file] += reply.span
                    advance(task.shard.weight)
        finally:
            replies.close()
        self._has_passed = True
        # A local file is checked at every read, which for a remote one would double the requests.
        if replaced := next(filter(was_replaced, (self.inputs[file] for file in records)), None):
            raise TokstatError(f"{replaced.name} changed while it was read. Run again once it is complete.")

    def add_notices(self, source: Input, batch: Batch) -> None:
        """What a reader has to say of its file. Of many files, only the first few are named."""
        for text in batch.notices:
            if len(named := self._files_with[text]) < _NAMED_FILES:
                named.add(source.name)
            notice = f"{source.name if source.name in named else 'Further files'}: {text}"
            if notice not in self.notices:
                self.notices.append(notice)

    def _planned(self, positions: bool) -> Iterator[tuple[Shard, Chooser | None]]:
        """Each shard that may be needed, with what chooses among its records unless all are."""
        if not self.takes_part:
            yield from ((shard, None) for shard in self.shards(positions))
            return
        for one in self._selected:
            chooser = Chooser(one)
            for shard in plan(one.inputs, self.options) if self.reads_files else self.shards():
                if chooser.done:
                    break
                yield replace(shard, file=shard.file + one.first_file), None if chooser.takes_all else chooser

    def _tasks(self, positions: bool, argument: Callable[[int], Any] | None) -> Iterator[Task]:
        left, numbers = self.settings.max_samples, count()
        for planned, (whole, chooser) in enumerate(self._planned(positions)):
            # Decoding twice is cheap beside counting, and keeps workers from running past the end.
            # `argument` needs the final numbers, so the shards to split must be known before they are sent.
            pieces: Iterable[tuple[Shard, Batch | None]] = [(whole, None)]
            if self.absent_fields or chooser or left is not None or (argument and not self._has_passed):
                pieces = whole.batches()
            elif planned in self._workers.split_shards:
                pieces = ((shard, None) for shard in whole.split())
            for shard, batch in pieces:
                task = Task(shard, self.media_folder(shard.file), dataset=self.dataset_of(shard.file))
                if shard is not whole:
                    self._workers.split_shards.add(planned)
                if argument:
                    task = replace(task, argument=argument(next(numbers)))
                elif shard is whole and batch is None:
                    task = replace(task, divisible=planned)
                if batch and self.absent_fields:  # Usually the first shard settles it.
                    self.absent_fields = absent_fields(batch.values[:left], self.absent_fields)
                if batch and chooser:
                    task = replace(task, take=chooser.choose(len(batch.values)), last=chooser.done)
                if batch and left is not None:
                    taken = range(len(batch.values)) if task.take is None else task.take
                    if len(taken) >= left:
                        yield replace(task, take=taken[:left], last=True)
                        return
                    left -= len(taken)
                yield task

    @contextmanager
    def _progress_bar(self, label: str) -> Iterator[Callable[[int], Any]]:
        if not self.settings.progress:
            yield int
            return
        from tqdm import tqdm

        sizes = [source.size for source in self.inputs]
        known = None not in sizes and self.settings.max_samples is None and not self.takes_part
        total = sum(filter(None, sizes)) // (self.settings.part or (0, 1))[1] if known else None
        with tqdm(total=total, unit="B", unit_scale=True, leave=False, delay=0.3, desc=label) as bar:
            yield bar.update
