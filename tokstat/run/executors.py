"""Where tasks run: in this process, in a pool of processes, on Dask or on any Executor."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any, TypeVar

from tokstat.backends import cache
from tokstat.errors import TokstatError
from tokstat.run import cluster
from tokstat.run.pool import process_pool, usable_cores
from tokstat.run.reading import Task
from tokstat.run.worker import Job, JobMissing, PickledJob, Reply, run_pickled, run_task
from tokstat.settings import Settings
from tokstat.sources import TooLarge

T = TypeVar("T")
# Below this many stored bytes, starting processes costs more than it saves.
_SMALL_BYTES = {"gigatoken": 8 << 20, "splintr": 4 << 20, "simple": 16 << 20}
_SMALL_SHARDS = 32
_LARGE_JOB_BYTES = 1 << 18
"""A larger job goes with the first tasks only, and after that to a worker that asks for it."""
_TASKS_PER_SLOT = 3


class Workers:
    """The workers of one run. They start once the data proves large enough."""

    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        """Closing `stack` stops them."""
        self._settings, self._stack = settings, stack
        self._executor: Executor | None = None
        self._slots = 1
        self._borrowed = bool(settings.scheduler or settings.executor)

    def map(self, job: Job[T], tasks: Iterator[Task]) -> Iterator[tuple[Task, Reply[T]]]:
        """The replies, in the order of the tasks."""
        if self._executor is None:
            if self._borrowed:
                self._borrow(job)
            elif self._settings.workers != 1:
                tasks, large = _look_ahead(tasks, _SMALL_BYTES.get(job.recipe.model.tokenizer.engine, 0))
                if large and (count := self._settings.workers or usable_cores()) > 1:
                    # A cache that is not writable has been replaced by a folder that only we know of.
                    moved = {"TOKSTAT_CACHE_DIR": str(cache.root())} if cache.notices() else {}
                    self._executor, self._slots = self._stack.enter_context(process_pool(count, moved)), count
        if self._executor is None:
            yield from self._in_this_process(job, tasks)
        else:
            yield from self._in_order(job, tasks, self._executor)

    def _in_this_process(self, job: Job[T], tasks: Iterator[Task]) -> Iterator[tuple[Task, Reply[T]]]:
        for task in tasks:
            reply = None
            with suppress(TooLarge):
                reply = run_task(job, task)
            yield from [(task, reply)] if reply else self.map(job, task.split())

    def _borrow(self, job: Job[Any]) -> None:
        settings, given = self._settings, self._settings.executor
        if isinstance(given, Executor):
            self._executor, slots = given, getattr(given, "_max_workers", None) or usable_cores()
        elif given is None or hasattr(given, "get_executor"):
            joined = cluster.join(given, settings.scheduler, job.recipe.model.tokenizer.cache_key)
            self._executor, slots = self._stack.enter_context(joined)
        else:
            raise TokstatError("executor must be a concurrent.futures.Executor or a Dask client.")
        self._slots = settings.workers or slots

    def _in_order(
        self, job: Job[T], tasks: Iterator[Task], executor: Executor
    ) -> Iterator[tuple[Task, Reply[T]]]:
        from loky.backend.reduction import dumps  # It also pickles what a notebook has defined.

        pickled = bytes(dumps(job))
        full = PickledJob(job.run_id, pickled)
        later = full._replace(job=None) if len(pickled) > _LARGE_JOB_BYTES else full
        pending: deque[tuple[Task, Future[Reply[T]]]] = deque()

        def reply_to(task: Task, future: Future[Reply[T]]) -> Reply[T]:
            try:
                return future.result()
            except (JobMissing, cache.NotCached):
                # A worker on another machine gets the tokenizer from us, not from the Hub.
                key = job.recipe.model.tokenizer.cache_key
                everything = full._replace(tokenizer=cache.export(key) if key else None)
                return executor.submit(run_pickled, everything, task).result()

        def oldest() -> Iterator[tuple[Task, Reply[T]]]:
            task, reply = pending[0][0], None
            with suppress(TooLarge):
                reply = reply_to(*pending[0])
            pending.popleft()
            yield from [(task, reply)] if reply else self._in_order(job, task.split(), executor)

        most = _TASKS_PER_SLOT * self._slots
        try:
            for count, task in enumerate(tasks):
                pending.append((task, executor.submit(run_pickled, full if count <= most else later, task)))
                if len(pending) > most:
                    yield from oldest()
            while pending:
                yield from oldest()
        except Exception as error:
            if (
                not isinstance(error, BrokenExecutor | CancelledError)
                and type(error).__name__ != "KilledWorker"
            ):
                raise
            raise TokstatError(
                "a worker died or was lost, perhaps for lack of memory, so no report was made. "
                "Run again with fewer --workers or a lower --max-record-size."
            ) from error
        finally:
            # Our own pool is killed at the end, and loky stumbles there over a task that was cancelled.
            for _, future in pending if self._borrowed else ():
                future.cancel()


def _look_ahead(tasks: Iterator[Task], small_bytes: int) -> tuple[Iterator[Task], bool]:
    """The same tasks, and whether they are enough to repay starting processes."""
    ahead: deque[Task] = deque()
    size, large = 0, False
    while not large and (task := next(tasks, None)):
        ahead.append(task)
        size += task.shard.weight
        large = len(ahead) > 1 and (size >= small_bytes or len(ahead) == _SMALL_SHARDS)
    return chain((ahead.popleft() for _ in range(len(ahead))), tasks), large
