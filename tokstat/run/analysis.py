"""The pass that measures every record, and adds up the shards' summaries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tokstat.errors import TokstatError
from tokstat.findings import FLAG
from tokstat.measure.counter import TokenCounter
from tokstat.measure.leaks import Evaluation
from tokstat.measure.makeup import add_makeup
from tokstat.measure.measurement import Measurement
from tokstat.measure.media_limits import add_media_limits
from tokstat.measure.rows import Rows
from tokstat.measure.summarize import SummaryOptions, summarize, trainer_sums
from tokstat.run.arguments import recorded_arguments
from tokstat.run.provenance import provenance
from tokstat.run.runner import Run
from tokstat.run.worker import Task
from tokstat.sources import Batch, Input
from tokstat.stats.duplicates import Duplicates
from tokstat.stats.summary import Example, Summary
from tokstat.trainers.rows import RowLog

MOST_GROUPS = 10_000


@dataclass
class MeasuredShard:
    source: Input
    rows: Rows
    """With the lines in the file, and duplicates flagged."""
    batch: Batch
    """Without its lines and values."""
    extra: Any = None
    """What the step gave beside its measurement. None for a shard without records."""


Observer = Callable[[MeasuredShard], None]
"""Sees every shard in the main process, in input order."""
Step = Callable[[TokenCounter, Batch, Task], tuple[Measurement, Any]]
"""Measures a batch on a worker, and gives whatever else the observers need of it."""


def measure_records(counter: TokenCounter, batch: Batch, task: Task) -> tuple[Measurement, None]:
    """The usual step."""
    return counter.measure_batch(batch.values, task.folder, task.dataset), None


@dataclass
class Analysis:
    summary: Summary
    about: dict[str, Any]
    """What a report says of the run, apart from its figures. Plain JSON."""


def analyze_run(
    run: Run,
    observers: Sequence[Observer] = (),
    *,
    step: Step | None = None,
    rows: bool = False,
    raw: bool = False,
) -> Analysis:
    """With `rows`, observers get breakdowns and true indexes; with `raw`, the stored records."""
    settings = run.settings
    options = SummaryOptions(
        settings.truncate == "left", settings.budgets, settings.group_by, run.recipe.tokenizer.context, rows
    )
    total, duplicates = Summary(), Duplicates()
    trainer = run.recipe.trainer
    # Which rows are held out depends on all the shards of a run.
    log = trainer and run.closing(RowLog(trainer.packing, 0 if settings.part else trainer.held_out))
    work = partial(
        _measure_shard, options, settings.limits, step or measure_records, run.evaluation, bool(observers)
    )
    for result in run.map(work, raw=raw, positions=rows):
        summary, shard_rows, extra = result.value
        shard_rows.line += result.lines_before
        shard_rows.first_index, shard_rows.positions = result.first_index, result.positions
        summary.shift(result.lines_before, shard_rows.index)
        if log:
            log.add(shard_rows.trainer_rows)
        _flag_duplicates(summary, shard_rows, result.file, result.source, duplicates)
        total.add(summary)
        if len(total.groups) > MOST_GROUPS:
            raise TokstatError(
                f"--group-by {settings.group_by} has over {MOST_GROUPS:,} values. "
                "Choose a field with few, such as a source or a language."
            )
        for observer in observers:
            observer(MeasuredShard(result.source, shard_rows, result.batch, extra))
    if log:
        made = log.finish()
        figures = {
            "rows": made.rows + made.held_out,
            "packed_rows": made.rows,
            "packs": made.packs,
            "lost": made.lost,
        }
        total.sums.update({f"trainer:{name}": figure or 0 for name, figure in figures.items()})
    total.sums.update(f"field:{name}" for name in settings.fields if name not in run.absent_fields)
    return Analysis(total, _about(run))


def _measure_shard(
    options: SummaryOptions,
    max_lengths: Sequence[int],
    step: Step,
    evaluation: Evaluation | None,
    observed: bool,
    counter: TokenCounter,
    batch: Batch,
    task: Task,
) -> tuple[Summary, Rows, Any]:
    file, summary, rows, extra = task.shard.file, Summary(), Rows(), None
    if batch.values:
        measured, extra = step(counter, batch, task)
        if evaluation:  # As the reader's notes, which a record keeps even if it cannot be counted.
            leaks = evaluation.find_leaks(measured, batch.values, counter.parse)
            batch = replace(batch, notes=[*batch.notes, *((at, "leaked", why) for at, why in leaks.items())])
        summary, rows = summarize(measured, batch, file, options)
        summary.sums.update(trainer_sums(measured, rows, task.dataset))
        add_media_limits(summary, measured, counter, max_lengths)
        trainer = counter.recipe.trainer
        add_makeup(
            summary, measured, rows, [*max_lengths, options.context, trainer.limit if trainer else None]
        )
    summary.containers[file] = batch.container
    if batch.damage:
        line, message = batch.damage
        summary.note("damaged_file", 1, [Example(file, line, len(batch.values), message)])
    if not observed:  # The main process limits how many workers a run can use, so it gets only what it reads.
        needed = ("line", "total", "flags", "digest", "in_array", "trainer_rows")
        rows = Rows(**{name: getattr(rows, name) for name in needed})
    return summary, rows, extra


def _flag_duplicates(summary: Summary, rows: Rows, file: int, source: Input, duplicates: Duplicates) -> None:
    counted, first_index = np.flatnonzero(rows.total >= 0), rows.first_index if rows.in_array else None
    repeats, messages = duplicates.find(rows.digest, counted, source.name, rows.line, first_index)
    if len(repeats):
        rows.flags[repeats] |= FLAG["duplicate"]
        examples = [
            Example(file, int(rows.line[at]), rows.index(at), message)
            for at, message in zip(repeats[: len(messages)].tolist(), messages, strict=True)
        ]
        summary.note("duplicate", len(repeats), examples)


def _about(run: Run) -> dict[str, Any]:
    tokenizer, part = run.recipe.tokenizer, run.settings.part
    inputs = [{"name": source.name, "size": source.size} for source in run.inputs]
    return {
        "tokenizer_type": tokenizer.kind,
        "model_name": tokenizer.name,
        "exact_tokenizer": tokenizer.exact,
        "context_length": tokenizer.context,
        "trainer": run.recipe.about_trainer or None,
        "notices": run.notices,
        "provenance": provenance(run.settings, run.recipe)
        | {"arguments": recorded_arguments(run), "inputs": inputs, "shard": part and list(part)},
    }
