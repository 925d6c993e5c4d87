"""A pool of worker processes on this machine. Imports stay light here, so that it can start early."""

import gc
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from importlib import import_module

# There is a process for each core already.
_ONE_THREAD = dict.fromkeys(("RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")
# glibc would give each shard's buffers back to the system, and fault them in again for the next.
_KEEP_MEMORY = (
    "glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=67108864:glibc.malloc.hugetlb=1"
)
_waiting: dict[int, tuple[Executor, ExitStack]] = {}
"""The pool of `head_start` by its size, with what stops it."""


def usable_cores() -> int:
    from loky import cpu_count  # It knows of CPU affinity and of container limits.

    return int(cpu_count())


@contextmanager
def head_start(workers: int | None) -> Iterator[None]:
    """Start the pool that a run in this block will ask for. Its workers load while this process does."""
    with ExitStack() as stack:
        if (count := workers or usable_cores()) > 1:
            _waiting[count] = stack.enter_context(_new_pool(count, {})), stack
        try:
            yield
        finally:
            _waiting.clear()


@contextmanager
def process_pool(workers: int, environment: dict[str, str]) -> Iterator[Executor]:
    """The workers have this process's environment, and `environment` over it."""
    pool, stack = _waiting.pop(workers, (None, ExitStack()))
    with stack:
        if pool is None or environment:
            stack.close()
            pool = stack.enter_context(_new_pool(workers, environment))
        yield pool


@contextmanager
def _new_pool(workers: int, environment: dict[str, str]) -> Iterator[Executor]:
    # loky starts fresh interpreters that do not import the caller's script, on every platform. So an
    # unguarded script or a notebook works, and no tokenizer's threads are forked.
    from loky import ProcessPoolExecutor

    environment = (
        environment
        | _ONE_THREAD
        | {
            "TOKENIZERS_PARALLELISM": "false",
            "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", _KEEP_MEMORY),
            "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # It would take a large tokenizer for a leak, and restart.
        }
    )
    pool = None
    try:
        with _terminal_signals_blocked():
            pool = ProcessPoolExecutor(
                workers, initializer=_set_up_worker, initargs=(os.getpid(),), env=environment
            )
            pool.submit(int)  # Starts the processes.
        yield pool
    finally:
        if pool:
            pool.shutdown(wait=True, kill_workers=True)


@contextmanager
def _terminal_signals_blocked() -> Iterator[None]:
    """Processes that start meanwhile inherit the block, so only this one answers Ctrl-C or a hang-up."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    from loky.backend import resource_tracker as loky_tracker

    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        for tracker in (resource_tracker, loky_tracker):  # Starting one unblocks SIGINT, so they go first.
            tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _set_up_worker(parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()
    gc.disable()  # Imports make many objects and no garbage.
    import_module("tokstat.measure.counter")  # While it would wait for its first task.
    gc.freeze()
    gc.enable()
