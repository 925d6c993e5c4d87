"""What a worker does with one shard, in whichever process or thread it runs."""

import gc
import threading
from dataclasses import dataclass, replace

from tokstat.backends import cache
from tokstat.measure.measurer import Measurer
from tokstat.measure.summarize import Rows, summarize
from tokstat.run.job import Job
from tokstat.sources import Batch, Shard
from tokstat.stats.summary import Example, Summary

_local = threading.local()


@dataclass(frozen=True)
class Task:
    shard: Shard
    folder: str | None
    take: int | None = None
    """Only this many records are wanted."""
    tokenizer: dict[str, bytes] | None = None
    """The cache entry, for a worker that has said it lacks it."""


@dataclass
class Result:
    summary: Summary
    rows: Rows
    batch: Batch
    """Without its values."""


def run_task(job: Job, task: Task) -> Result:
    # A shard's objects all live until its end, so collecting before that walks them for nothing.
    if not gc.isenabled():  # By the caller, or by another thread, which will enable it again.
        return _run(job, task)
    gc.disable()
    try:
        return _run(job, task)
    finally:
        gc.enable()


def _run(job: Job, task: Task) -> Result:
    if task.tokenizer and (key := job.recipe.tokenizer.cache_key) and cache.load(key) is None:
        cache.restore(key, task.tokenizer)
    if getattr(_local, "job", None) != job.id:
        _local.measurer, _local.job = Measurer(job.recipe), job.id
    file, batch = task.shard.file, task.shard.read(job.raw)
    if task.take is not None:
        batch = _head(batch, task.take)
    summary, rows = Summary(), Rows()
    if batch.values:
        summary, rows = summarize(
            _local.measurer.measure(batch.values, task.folder), batch, file, job.questions
        )
    summary.containers[file] = batch.container
    if batch.damage:
        line, message = batch.damage
        summary.note("damaged_file", 1, [Example(file, line, len(batch.values), message)])
    return Result(
        summary, rows, replace(batch, values=[None] * len(batch.values) if job.raw else [], lines=[])
    )


def _head(batch: Batch, size: int) -> Batch:
    raw = batch.raw and replace(batch.raw, records=batch.raw.records[:size])
    notes = [note for note in batch.notes if note[0] < size]
    return replace(
        batch, values=batch.values[:size], lines=batch.lines[:size], notes=notes, raw=raw, damage=None
    )
