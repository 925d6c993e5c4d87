"""The pass that measures every record, and adds up the shards' summaries."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from tokstat.errors import TokstatError
from tokstat.findings import FLAG
from tokstat.formats import make_parser
from tokstat.measure.counter import TokenCounter
from tokstat.measure.kept import kept_sums
from tokstat.measure.leaks import Evaluation
from tokstat.measure.makeup import add_makeup
from tokstat.measure.measurement import Measurement
from tokstat.measure.media_limits import add_media_limits
from tokstat.measure.refused import refused_shapes
from tokstat.measure.rows import Rows
from tokstat.measure.summarize import SummaryOptions, summarize
from tokstat.measure.too_long import add_long_records
from tokstat.run.arguments import recorded_arguments
from tokstat.run.provenance import provenance
from tokstat.run.reading import Task
from tokstat.run.refusals import Refusals
from tokstat.run.runner import Run
from tokstat.settings.shared import TokenizerLike
from tokstat.sources import Batch, Input
from tokstat.stats.duplicates import Duplicates
from tokstat.stats.limits import limit_in_force
from tokstat.stats.summary import Example, Summary
from tokstat.trainers.rows import RowLog, held_out_rows

T = TypeVar("T")
MOST_GROUPS = 10_000


@dataclass
class MeasuredShard(Generic[T]):
    source: Input
    rows: Rows
    """With the lines in the file, and duplicates flagged."""
    batch: Batch
    """Without its lines and values."""
    value: T | None
    """What the pass gave beside its measurement. None for a shard without records."""
    dataset: int
    """Its index among the trainer's datasets."""


def measure_records(counter: TokenCounter, batch: Batch, task: Task) -> tuple[Measurement, Any]:
    return counter.measure_batch(batch.values, task.folder, task.dataset), None


@dataclass(frozen=True)
class Pass(Generic[T]):
    """How a command joins a run: what it does in a worker, and what with the results."""

    join: Callable[[MeasuredShard[T]], None] | None = None
    """Sees every shard in the main process, in input order."""
    measure: Callable[[TokenCounter, Batch, Task], tuple[Measurement, T]] = measure_records
    """Runs in a worker, so it and the value that it gives beside the measurement must be picklable."""
    stored: bool = False
    """Batches carry the records as they were stored."""
    whole_rows: bool = False
    """Rows carry each record's breakdown, and its true index under --shard too."""

    def with_rows_to(self, write: Callable[[MeasuredShard[Any]], None]) -> "Pass[T]":
        def join(shard: MeasuredShard[T]) -> None:
            if self.join:
                self.join(shard)
            write(shard)

        return replace(self, join=join, whole_rows=True)


@dataclass
class Analysis:
    summary: Summary
    about: dict[str, Any]
    """What a report says of the run, apart from its figures. Plain JSON."""


@dataclass(frozen=True)
class _ShardWork:
    measure: Callable[[TokenCounter, Batch, Task], tuple[Measurement, Any]]
    options: SummaryOptions
    limits: Sequence[int]
    evaluation: Evaluation | None
    is_joined: bool

    def __call__(self, counter: TokenCounter, batch: Batch, task: Task) -> tuple[Summary, Rows, Any]:
        file = task.shard.file
        summary, rows, value = (
            self._summarize(counter, batch, task) if batch.values else (Summary(), Rows(), None)
        )
        summary.containers[file] = batch.container
        if batch.damage:
            line, message = batch.damage
            summary.note("damaged_file", 1, [Example(file, line, len(batch.values), message)])
        if not self.is_joined:  # The main process limits how many workers a run can use, so it gets little.
            needed = ("line", "total", "flags", "digest", "in_array", "packed")
            rows = Rows(**{name: getattr(rows, name) for name in needed})
        return summary, rows, value

    def _summarize(self, counter: TokenCounter, batch: Batch, task: Task) -> tuple[Summary, Rows, Any]:
        (measured, value), recipe = self.measure(counter, batch, task), counter.recipe
        if self.evaluation:  # As the reader's findings, which a record keeps even if it cannot be counted.
            leaks = self.evaluation.find_leaks(measured, batch.values, make_parser())
            batch = replace(batch, notes=[*batch.notes, *((at, "leaked", why) for at, why in leaks.items())])
        summary, rows = summarize(measured, batch, task.shard.file, recipe, self.options)
        limits = [*recipe.trainer.row_limits(self.limits).values()]
        trainer, context = recipe.trainer, recipe.model.tokenizer.context
        add_media_limits(summary, measured, counter, {*filter(None, [*limits, trainer.limit])})
        add_makeup(summary, measured, rows, [*limits, context, trainer.limit])
        in_force = limit_in_force(trainer.limit if recipe.facts else min(limits, default=None), context)
        add_long_records(summary, measured, in_force, splits_chats=trainer.stage != "kto")
        if recipe.facts:  # What a plain cut keeps at any limit follows from the histograms.
            summary.sums.update(kept_sums(measured, task.dataset, self.limits, recipe.trainer))
            summary.sums.update(refused_shapes(measured, batch.values, task.dataset))
        for limit in {recipe.trainer.limit, *limits} if recipe.trainer.packing else ():
            rows.packed[limit] = measured.outcome.at(limit).rows(measured.is_counted)
        return summary, rows, value


def analyze_run(run: Run, own: Pass[Any]) -> Analysis:
    settings, trainer, facts = run.settings, run.recipe.trainer, run.recipe.facts
    options = SummaryOptions(settings.truncate == "left", settings.budgets, settings.group_by, own.whole_rows)
    work = _ShardWork(own.measure, options, settings.limits, run.evaluation, own.join is not None)
    listed = Counter(source.name for source in run.inputs)
    duplicates = Duplicates([name for name, times in listed.items() if times > 1])
    total, logs = Summary(), _row_logs(run)
    refusals = Refusals(trainer, run.inputs, apart=len(run.paths) > 1, from_start=not settings.part)
    # What a command writes is loaded in place of its input.
    only_reads = own.measure is measure_records and not own.stored
    for task, place, reply in run.map(work, raw=own.stored, positions=own.whole_rows):
        summary, rows, value = reply.value
        rows.line += place.lines_before
        rows.first_index, rows.positions = place.first_index, place.positions
        summary.shift(place.lines_before, rows.index)
        if run.reading.held_out[task.shard.file]:
            sizes = [item for item in summary.sums.items() if item[0].endswith((":rows", ":records"))]
            summary.sums.update({f"held_out:{key}": size for key, size in sizes})
        else:
            for limit, lengths in rows.packed.items():
                logs[limit].add(lengths)
        _flag_duplicates(summary, rows, task.shard.file, place.source, duplicates)
        if only_reads:
            first_index = run.reading.records_read[task.shard.file] - reply.span
            refusals.check_shard(summary, reply.types, task.shard, place, first_index)
        if summary.sums["finding:damaged_file"] and place.source.size == 0:
            summary.sums["cause:damaged_file:empty"] += 1
        if len(trainer.datasets) > 1:  # A plan must not set a whole dataset aside.
            found = summary.named("finding").items()
            summary.sums.update({f"in_dataset:{task.dataset}:{code}": count for code, count in found})
            summary.sums[f"dataset_records:{task.dataset}"] = len(rows.line)
        total.add(summary)
        if len(total.groups) > MOST_GROUPS:
            raise TokstatError(
                f"--group-by {settings.group_by} has over {MOST_GROUPS:,} values. "
                "Choose a field with few, such as a source or a language."
            )
        if own.join:
            own.join(MeasuredShard(place.source, rows, reply.batch, value, task.dataset))
    if only_reads and not (settings.part or settings.max_samples):
        refusals.check_concatenation(total, run.options)
    for limit, log in logs.items():
        prefix = "trainer" if limit == trainer.limit else f"limit:{(limit or 0) + trainer.reserved_tokens}"
        # Which rows are held out depends on all the shards.
        drawn = held_out_rows(facts, total.sums, prefix)[1] if facts and not settings.part else 0
        total.sums.update(
            {f"{prefix}:{name}": figure for name, figure in log.finish(drawn)._asdict().items()}
        )
    total.sums.update(f"field:{name}" for name in settings.fields if name not in run.reading.absent_fields)
    about = _about(run)
    about["notices"] += refusals.notices
    return Analysis(total, about)


def _row_logs(run: Run) -> dict[int | None, RowLog]:
    """One for each limit at which rows are packed: the trainer's own, and those that were asked for."""
    trainer = run.recipe.trainer
    if (packing := trainer.packing) is None:
        return {}
    rules = {trainer.limit: packing} | {
        limit: packing.at(limit, trainer.limit) for limit in trainer.row_limits(run.settings.limits).values()
    }
    return {limit: run.closing(RowLog(rule)) for limit, rule in rules.items()}


def _flag_duplicates(summary: Summary, rows: Rows, file: int, source: Input, duplicates: Duplicates) -> None:
    counted, first_index = np.flatnonzero(rows.total >= 0), rows.first_index if rows.in_array else None
    counted = duplicates.first_readings(rows.digest, counted, source.name, rows.index)
    repeats, messages = duplicates.find(rows.digest, counted, source.name, rows.line, first_index)
    if len(repeats):
        rows.flags[repeats] |= FLAG["duplicate"]
        examples = [Example(file, int(rows.line[at]), rows.index(at), text) for at, text in messages.items()]
        summary.note("duplicate", len(repeats), examples)


def _about(run: Run) -> dict[str, Any]:
    tokenizer, part = run.recipe.model.tokenizer, run.settings.part
    inputs = [{"name": source.name, "size": source.size} for source in run.inputs]
    # No command can name a tokenizer that is in memory, so a report on one suggests none.
    typed = {} if isinstance(run.settings.model, TokenizerLike) else {"arguments": recorded_arguments(run)}
    return {
        "tokenizer_type": tokenizer.kind,
        "model_name": tokenizer.name,
        "exact_tokenizer": tokenizer.exact,
        "context_length": tokenizer.context,
        "trainer": run.recipe.facts,
        "notices": run.notices,
        "provenance": provenance(run.settings, run.recipe)
        | typed
        | {"inputs": inputs, "shard": part and list(part)},
    }
