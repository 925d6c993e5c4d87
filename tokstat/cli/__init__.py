"""The `tokstat` command. Everything is imported late, so that an early Ctrl-C finds its handler."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Container
from typing import Any

_COMMANDS = (
    "analyze", "audit", "expand", "check", "filter", "convert", "fit", "mix", "compare", "merge", "stream"
)  # fmt: skip


def _build(wanted: Container[str] = _COMMANDS) -> Any:
    from tokstat.cli.app import build_app

    return build_app(_COMMANDS, wanted)


def _raise_on_signals() -> list[int]:
    """As an exception, a signal removes unfinished outputs and stops the workers. Gives those received."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        if len(received) == 1:  # A closing terminal can send two, and the second must not stop the clean-up.
            raise SystemExit(128 + number)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # nohup and background jobs start with a signal ignored, and mean it.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    return received


def main() -> None:
    received = _raise_on_signals()
    try:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy starts faster; we multiply no matrices.
        # Imports make many objects and no garbage, and the last collection frees what the exit frees anyway.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        _build(_COMMANDS if "_TOKSTAT_COMPLETE" in os.environ else sys.argv[1:])(prog_name="tokstat")
    except BaseException as error:
        if not received:
            raise
        # Whatever the exception: a library that is interrupted while it loads may raise ImportError.
        if received[0] == signal.SIGINT and not isinstance(error, SystemExit):
            sys.stderr.write("\nInterrupted.\n")
        sys.exit(128 + received[0])
