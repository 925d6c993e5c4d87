"""What a worker does with one shard, in whichever process or thread it runs."""

import gc
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

from tokstat.backends import cache
from tokstat.measure.counter import TokenCounter, open_counter
from tokstat.measure.loaded_values import mark_changed
from tokstat.run.reading import Task
from tokstat.run.refusals import ShardTypes, shard_types
from tokstat.sources import Batch
from tokstat.trainers.setup import Recipe

T = TypeVar("T")
_local = threading.local()


Work = Callable[[TokenCounter, Batch, Task], T]
"""Runs on a worker for each shard, so it and its result must be picklable. A batch can be empty."""


@dataclass(frozen=True)
class Job(Generic[T]):
    """What all the tasks of one pass share."""

    run_id: str
    """A worker keeps its tokenizer for as long as this stays the same."""
    recipe: Recipe
    work: Work[T]
    raw: bool = False
    """Batches carry the records as they were stored."""


class PickledJob(NamedTuple):
    """A job on its way to another process. It is pickled once, and unpickled once by each worker."""

    run_id: str
    job: bytes | None
    """None if the worker is expected to have it already."""
    tokenizer: dict[str, bytes] | None = None
    """The cache entry, for a worker that has said that it lacks it."""


class JobMissing(Exception):
    """The worker has to be sent the job."""


@dataclass
class Reply(Generic[T]):
    value: T
    span: int
    """How many records the shard had, of which the work may have been given only some."""
    batch: Batch
    """Without its lines and values."""
    types: ShardTypes | None = None
    """Those in the shard's columns, if the trainer's loader may refuse some."""


def run_pickled(pickled: PickledJob, task: Task) -> Reply[Any]:
    if getattr(_local, "job", None) is None or _local.job.run_id != pickled.run_id:
        if pickled.job is None:
            raise JobMissing
        _local.job = pickle.loads(pickled.job)
    if pickled.tokenizer and (key := _local.job.recipe.model.tokenizer.cache_key) and cache.load(key) is None:
        cache.restore(key, pickled.tokenizer)
    return run_task(_local.job, task)


def run_task(job: Job[T], task: Task) -> Reply[T]:
    # A shard's objects all live until its end, so collecting before that walks them for nothing.
    if not gc.isenabled():  # By the caller, or by another thread, which will enable it again.
        return _run(job, task)
    gc.disable()
    try:
        return _run(job, task)
    finally:
        gc.enable()


def _run(job: Job[T], task: Task) -> Reply[T]:
    if getattr(_local, "run_id", None) != job.run_id:
        _local.counter, _local.run_id = open_counter(job.recipe), job.run_id
    batch = task.shard.read(job.raw)
    span, types = len(batch.values), shard_types(job.recipe.trainer, batch)
    batch = task.select(batch)
    mark_changed(_local.counter, job.recipe.trainer.loader, batch, task.folder, task.dataset, task.first)
    value, size = job.work(_local.counter, batch, task), len(batch.values)
    return Reply(value, span, replace(batch, values=[None] * size if job.raw else [], lines=[]), types)
