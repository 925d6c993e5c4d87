"""Where tasks run: in this process, in a pool of processes, on Dask or on any Executor."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain

from tokstat.backends import cache
from tokstat.errors import TokstatError
from tokstat.run import cluster
from tokstat.run.job import Job
from tokstat.run.settings import Settings
from tokstat.run.worker import Result, Task, run_task

# Below this many stored bytes, starting processes costs more than it saves.
_SMALL_BYTES = {"fastokens": 8 << 20, "simple": 16 << 20}
_SMALL_SHARDS = 32
# There is a process for each core already.
_ONE_THREAD = dict.fromkeys(
    ("RAYON_NUM_THREADS", "FASTOKENS_BPE_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1"
)


def execute(job: Job, tasks: Iterator[Task], settings: Settings) -> Iterator[tuple[Task, Result]]:
    """The results, in the order of the tasks. Closing the iterator stops the work."""
    if settings.scheduler or settings.executor:
        with _given(job, settings) as (executor, slots):
            yield from _in_order(job, tasks, executor, settings.workers or slots)
        return
    ahead: deque[Task] = deque()
    room = _SMALL_BYTES.get(job.recipe.tokenizer.engine, 0)
    while settings.workers != 1 and (len(ahead) < 2 or room > 0) and len(ahead) < _SMALL_SHARDS:
        if (task := next(tasks, None)) is None:
            break
        ahead.append(task)
        room -= task.shard.weight
    large = len(ahead) > 1 and (room <= 0 or len(ahead) == _SMALL_SHARDS)
    tasks = chain((ahead.popleft() for _ in range(len(ahead))), tasks)
    workers = (settings.workers or usable_cores()) if large else 1
    if workers == 1:
        yield from ((task, run_task(job, task)) for task in tasks)
    else:
        with _pool(workers) as pool:
            # The pool is killed at the end, and loky stumbles there over a task that was cancelled.
            yield from _in_order(job, tasks, pool, workers, cancel=False)


def usable_cores() -> int:
    from loky import cpu_count  # It knows of CPU affinity and of container limits.

    return int(cpu_count())


def _in_order(
    job: Job, tasks: Iterator[Task], executor: Executor, slots: int, cancel: bool = True
) -> Iterator[tuple[Task, Result]]:
    pending: deque[tuple[Task, Future[Result]]] = deque()

    def oldest() -> tuple[Task, Result]:
        task, future = pending[0]
        try:
            result = future.result()
        except cache.NotCached:
            # A worker on another machine gets the tokenizer from us, not from the Hub.
            entry = cache.export(job.recipe.tokenizer.cache_key or "")
            result = executor.submit(run_task, job, replace(task, tokenizer=entry)).result()
        pending.popleft()
        return task, result

    try:
        for task in tasks:
            pending.append((task, executor.submit(run_task, job, task)))
            if len(pending) > 3 * slots:
                yield oldest()
        while pending:
            yield oldest()
    except Exception as error:
        if not isinstance(error, BrokenExecutor | CancelledError) and type(error).__name__ != "KilledWorker":
            raise
        raise TokstatError(
            "a worker died or was lost, perhaps for lack of memory, so no report was made. "
            "Run again with fewer --workers or a lower --max-record-size."
        ) from error
    finally:
        for _, future in pending if cancel else ():
            future.cancel()


@contextmanager
def _pool(workers: int) -> Iterator[Executor]:
    # loky starts fresh interpreters that do not import the caller's script, on every platform. So an
    # unguarded script or a notebook works, and no tokenizer's threads are forked.
    from loky import ProcessPoolExecutor

    environment = _ONE_THREAD | {
        "TOKENIZERS_PARALLELISM": "false",
        "TOKSTAT_CACHE_DIR": str(cache.root()),
        "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # It would take a large tokenizer for a leak, and restart.
    }
    pool = ProcessPoolExecutor(workers, initializer=_serve, initargs=(os.getpid(),), env=environment)
    try:
        with _deaf_to_interrupts():  # The workers inherit that, so only this process answers Ctrl-C.
            pool.submit(int)
        yield pool
    finally:
        pool.shutdown(wait=True, kill_workers=True)


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Started later, it would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(parent: int) -> None:
    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=leave_with_parent, daemon=True).start()


@contextmanager
def _given(job: Job, settings: Settings) -> Iterator[tuple[Executor, int]]:
    """The caller's executor or cluster, and how many tasks it can run at once."""
    target = settings.executor
    if isinstance(target, Executor):
        yield target, getattr(target, "_max_workers", None) or usable_cores()
    elif target is None or hasattr(target, "get_executor"):
        with cluster.join(target, settings.scheduler, job.recipe.tokenizer.cache_key) as joined:
            yield joined
    else:
        raise TokstatError("executor must be a concurrent.futures.Executor or a Dask client.")
