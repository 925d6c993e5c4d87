"""What a worker does with one shard, in whichever process or thread it runs."""

import gc
import pickle
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

from tokstat.backends import cache
from tokstat.measure.counter import TokenCounter, open_counter
from tokstat.measure.loaded_values import mark_estimates
from tokstat.measure.recipe import Recipe
from tokstat.sources import Batch, Shard

T = TypeVar("T")
_local = threading.local()


@dataclass(frozen=True)
class Task:
    shard: Shard
    folder: str | None
    """Where relative media paths start."""
    take: Sequence[int] | None = None
    """The positions of the records that are wanted, unless all are."""
    argument: Any = None
    """For work that differs from shard to shard."""
    divisible: int | None = None
    """The shard's number in the plan, if a worker may refuse it as `TooLarge` to have it split."""
    last: bool = False
    """Nothing after these records is wanted, so damage after them does not matter."""
    dataset: int = 0
    """Its index among a trainer's datasets."""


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


class Parcel(NamedTuple):
    """A job on its way to another process. It is pickled once, and unpickled once by each worker."""

    id: str
    job: bytes | None
    """None if the worker is expected to have it already."""
    tokenizer: dict[str, bytes] | None = None
    """The cache entry, for a worker that has said that it lacks it."""


class JobMissing(Exception):
    """The worker has to be sent the job."""


@dataclass
class Reply(Generic[T]):
    value: T
    size: int
    """How many records the work was given."""
    span: int
    """How many the shard had."""
    batch: Batch
    """Without its lines and values."""


def run_parcel(parcel: Parcel, task: Task) -> Reply[Any]:
    if getattr(_local, "parcel_id", None) != parcel.id:
        if parcel.job is None:
            raise JobMissing
        _local.job, _local.parcel_id = pickle.loads(parcel.job), parcel.id
    if parcel.tokenizer and (key := _local.job.recipe.tokenizer.cache_key) and cache.load(key) is None:
        cache.restore(key, parcel.tokenizer)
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
    batch = task.shard.read(job.raw, bounded=task.divisible is not None)
    span = len(batch.values)
    if task.take is not None:
        batch = _only(batch, task.take)
    if task.last:
        batch = replace(batch, damage=None)
    mark_estimates(_local.counter, batch, task.folder, task.dataset)
    value, size = job.work(_local.counter, batch, task), len(batch.values)
    return Reply(value, size, span, replace(batch, values=[None] * size if job.raw else [], lines=[]))


def _only(batch: Batch, positions: Sequence[int]) -> Batch:
    def pick(items: Any) -> Any:
        if hasattr(items, "take"):  # An Arrow table.
            return items.take([*positions]) if positions else items[:0]
        return [items[at] for at in positions if at < len(items)]

    place = {old: new for new, old in enumerate(positions)}
    return replace(
        batch,
        values=pick(batch.values),
        lines=pick(batch.lines),
        notes=[(place[at], code, message) for at, code, message in batch.notes if at in place],
        raw=batch.raw and replace(batch.raw, records=pick(batch.raw.records)),
    )
