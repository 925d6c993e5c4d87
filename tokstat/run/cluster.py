"""A Dask cluster as an executor."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from typing import Any

from tokstat._version import __version__
from tokstat.backends import cache
from tokstat.errors import TokstatError, describe

CONNECT_SECONDS = 15


@contextmanager
def join(given: Any, address: str | None, cache_key: str | None) -> Iterator[tuple[Executor, int]]:
    """Through the caller's client, or else one for `address`. Also gives how many tasks can run at once."""
    client = given or _connect(address or "")
    try:
        _require_our_version(client)
        if cache_key:
            _send_tokenizer(client, cache_key)
        # A cluster may still be starting, so plan for more than has joined.
        yield client.get_executor(pure=False), max(sum(client.nthreads().values()), 8)
    except Exception as error:
        if client.status == "running":
            raise
        raise TokstatError(
            "the Dask scheduler is gone, so no report was made. Start it, and run again with a new client."
        ) from error
    finally:
        if not given:
            with suppress(OSError):
                client.close()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise TokstatError("--scheduler needs Dask: pip install 'dask[distributed]'.") from None
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TokstatError(
            f"cannot reach a Dask scheduler at {address} ({describe(error, 120)}). "
            "Start one with `dask scheduler`, and pass the address that it prints."
        ) from error


def _require_our_version(client: Any) -> None:
    # A lambda travels by value, so it also runs where tokstat is missing.
    for worker, found in client.run(lambda: __import__("tokstat").__version__, on_error="return").items():
        if found != __version__ and isinstance(found, str | ImportError):
            theirs = f"tokstat {found}" if isinstance(found, str) else "no tokstat"
            raise TokstatError(
                f"the Dask worker {worker} has {theirs}. Install {__version__} on it and on the scheduler."
            )


def _send_tokenizer(client: Any, key: str) -> None:
    """To all that lack it at once. A worker that this misses, or that joins later, asks when it needs it."""
    found = client.run(cache.load, key, on_error="return")
    if lacking := [worker for worker, facts in found.items() if facts is None]:
        client.run(cache.restore, key, cache.export(key), workers=lacking, on_error="return")
