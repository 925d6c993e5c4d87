"""A run: its inputs, its trainer and its workers, and a pass over the data with any work."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from tokstat.errors import TokstatError
from tokstat.formats import absent_fields
from tokstat.run.evaluation import read_evaluation
from tokstat.run.executors import Workers
from tokstat.run.inputs import Data, classify, classify_evaluation, memory_inputs
from tokstat.run.reading import Reading, ShardPlace, Task
from tokstat.run.selection import find_evaluation, find_named, is_dataset
from tokstat.run.worker import Job, Reply, Work
from tokstat.settings import Settings
from tokstat.sources import ReadOptions, Selection, was_replaced
from tokstat.text import plural
from tokstat.trainers.context import Context
from tokstat.trainers.setup import Recipe, prepare

T = TypeVar("T")
C = TypeVar("C", bound=Any)


def read_options(settings: Settings) -> ReadOptions:
    paths = [*settings.fields.values(), *filter(None, [settings.group_by])]
    return ReadOptions(
        max_record_bytes=settings.max_record_bytes,
        encoding=settings.encoding,
        delimiter=settings.delimiter,
        records_key=settings.records_key,
        fields=tuple(dict.fromkeys(key for path in paths for key in (path, path.split(".")[0]))),
        storage_options=dict(settings.storage_options) or None,
        for_trainer=settings.has_trainer,
    )


class Run(ExitStack):
    """Finds the inputs and the tokenizer on creation, so that a mistake in either shows before any work.

    The pass is made inside a `with` block, whose end stops the workers.
    """

    def __init__(
        self,
        data: Data,
        settings: Settings,
        rewrite: Callable[[Any], Any] | None = None,
        prepare: Callable[[Context], tuple[Recipe, list[str]]] = prepare,
    ) -> None:
        """With `rewrite`, the trainer is set up for records as that makes them, which need no --field."""
        super().__init__()
        self.settings, self.options = settings, read_options(settings)
        if data is None and not settings.has_trainer:
            raise TokstatError("name the data to read: a PATH, or a --trainer-config that lists it.")
        self.paths, self.in_memory = ([], {}) if data is None else classify(data)
        if settings.part and self.in_memory:
            raise TokstatError("shard needs files: records in memory cannot be shared out.")
        notices: list[str] = []
        given = find_named(self.paths, settings, self.options, notices)
        self._memory_inputs = memory_inputs(self.in_memory)
        if self._memory_inputs:
            given.append(Selection(self._memory_inputs))
        own = settings.replace(format=None, fields={}) if rewrite else settings
        replacing = None if data is None or settings.per_dataset else given
        each = self.paths if settings.per_dataset else []
        replacements = [find_named([path], settings, self.options, []) for path in each]
        context = Context(own, self.options, replacing, self._first_in_memory, rewrite, replacements)
        self._context = context
        self.recipe, self._notices = prepare(context)
        self._notices += notices
        if settings.per_dataset and data is not None:
            self._replace_datasets(replacements)
        self.loader = self.recipe.trainer.loader
        if rewrite:  # The trainer will load the output, so what it would make of the input does not matter.
            self.recipe = replace(self.recipe, trainer=replace(self.recipe.trainer, loader=None))
        datasets = [(one.selections, one.media_root) for one in self.recipe.trainer.datasets]
        self.reading = Reading(datasets, self.options)
        self.inputs = self.reading.inputs
        self.reading.absent_fields = absent_fields((), (settings if rewrite else context.settings).fields)
        if settings.part and self.reading.takes_part:
            raise TokstatError(
                "--shard cannot go with a config or a --split that takes only part of a dataset: a shard "
                "does not know what came before it. Use --workers or --scheduler."
            )
        against, in_memory = classify_evaluation(getattr(settings, "against", ()))
        self.evaluation_files = find_evaluation(against, self.options)
        self.evaluation = None
        if sets := self.evaluation_files + memory_inputs(in_memory):
            self.evaluation, notices = read_evaluation(sets, self.options, settings)
            self._notices += notices

    def _replace_datasets(self, replacements: list[list[Selection]]) -> None:
        """Each path is read whole, by the rules of the dataset in its place."""
        trainer = self.recipe.trainer
        if len(self.paths) != len(trainer.datasets):
            wanted = plural(len(trainer.datasets), "dataset")
            raise TokstatError(f"the config has {wanted}, and --per-dataset takes one PATH for each.")
        each = zip(trainer.datasets, replacements, strict=True)
        datasets = [replace(one, selections=selections) for one, selections in each]
        self.recipe = replace(self.recipe, trainer=replace(trainer, datasets=datasets))

    @property
    def notices(self) -> list[str]:
        return self._notices + self.reading.notices

    def first_record(self) -> Mapping[str, Any]:
        """As the trainer was shown it. Nothing if it cannot be read ahead."""
        return self._context.sample(self.recipe.trainer.datasets[0].selections)

    def _first_in_memory(self) -> Any:
        firsts = (source.memory.first(self.options) for source in self._memory_inputs if source.memory)
        return next((first for first in firsts if first is not None), None)

    def closing(self, resource: C) -> C:
        """Close the resource when the run ends."""
        return self.enter_context(closing(resource))

    def map(
        self, work: Work[T], *, raw: bool = False, positions: bool = False
    ) -> Iterator[tuple[Task, ShardPlace, Reply[T]]]:
        """What `work` makes of each shard, in input order, whatever the workers.

        With `raw`, batches carry the stored records. With `positions`, indexes are true under --shard too.
        """
        self._check_pass(raw)
        tasks = self.reading.tasks(self.settings.part, self.settings.max_samples, positions)
        return self.closing(self._map(Job(os.urandom(8).hex(), self.recipe, work, raw), tasks))

    def leave_unpadded(self) -> None:
        """For a command that writes the records without the nulls that a table adds."""
        if loader := self.recipe.trainer.loader:
            trainer = replace(self.recipe.trainer, loader=replace(loader, pads=()))
            self.recipe = replace(self.recipe, trainer=trainer)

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

    def _map(self, job: Job[T], tasks: Iterator[Task]) -> Iterator[tuple[Task, ShardPlace, Reply[T]]]:
        with ExitStack() as stack, self._progress_bar() as advance:
            replies: Any = Workers(self.settings, stack).map(job, tasks)
            for task, reply in stack.enter_context(closing(replies)):
                yield task, self.reading.advance(task, reply.batch, reply.span), reply
                advance(task.shard.weight)
        # A local file is checked at every read, which for a remote one would double the requests.
        read = (self.inputs[file] for file in self.reading.records_read)
        if replaced := next(filter(was_replaced, read), None):
            raise TokstatError(f"{replaced.name} changed while it was read. Run again once it is complete.")

    @contextmanager
    def _progress_bar(self) -> Iterator[Callable[[int], Any]]:
        if not self.settings.progress:
            yield int
            return
        from tqdm import tqdm

        sizes = [source.size for source in self.inputs]
        known = None not in sizes and self.settings.max_samples is None and not self.reading.takes_part
        total = sum(filter(None, sizes)) // (self.settings.part or (0, 1))[1] if known else None
        with tqdm(total=total, unit="B", unit_scale=True, leave=False, delay=0.3, desc="Counting") as bar:
            yield bar.update
