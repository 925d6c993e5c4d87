"""Runs a training command up to its `train()`, and receives the batches that the probe sends from there."""

import os
import pickle
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from tokstat.auditing import probe
from tokstat.auditing.probe import Description
from tokstat.auditing.processes import ProcessTree
from tokstat.errors import TokstatError

_NO_TRACKING = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "AXOLOTL_DO_NOT_TRACK": "1",
}
"""For what starts before a trainer exists. The probe takes care of the trainer's own callbacks."""
_POLL_SECONDS = 0.25
_LAST_LINES, _LAST_BYTES = 25, 8000
_USE_FUNCTION = "call tokstat.audit(trainer) or tokstat.audit(loader) in the script"


@contextmanager
def run_command(command: Sequence[str], folder: Path) -> Iterator[tuple[Description, Iterator[Any]]]:
    """The trainer's description, and the batches of its processes in turn. All end with the block."""
    if os.name != "posix":
        raise TokstatError(f"auditing a command needs Linux or macOS. Here, {_USE_FUNCTION}.")
    with ExitStack() as stack:
        yield _RunningCommand(command, folder, stack).reach_trainer()


class _RunningCommand:
    def __init__(self, command: Sequence[str], folder: Path, stack: ExitStack) -> None:
        self._stack, self._probe = stack, folder / "sitecustomize.py"
        shutil.copyfile(probe.__file__, self._probe)
        self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        try:
            self._listener.bind(str(folder / probe.SOCKET))
        except OSError as error:
            raise TokstatError(
                f"cannot make a socket in {folder}: {error}. Set TMPDIR to a short path."
            ) from error
        self._listener.listen()
        self._listener.settimeout(_POLL_SECONDS)
        self._output = stack.enter_context((folder / "output").open("a+b"))
        self._connections = stack.enter_context(ExitStack())  # They outlive the processes.
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        variables = {**os.environ, **_NO_TRACKING, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
        self._tree = stack.enter_context(closing(ProcessTree(command, variables, self._output)))

    def reach_trainer(self) -> tuple[Description, Iterator[Any]]:
        ranks: list[tuple[Description, IO[bytes]]] = []
        while not ranks or len(ranks) < max(rank["local_processes"] for rank, _ in ranks):
            stream = self._accept()
            ranks.append((self._receive(stream)[1], stream))
        self._tree.members()
        ranks.sort(key=lambda rank: rank[0]["rank"])
        ranks[0][0]["local_processes"] = len(ranks)
        return ranks[0][0], self._batches([stream for _, stream in ranks])

    def _accept(self) -> IO[bytes]:
        while True:
            with suppress(TimeoutError):
                connection = self._connections.enter_context(self._listener.accept()[0])
                connection.settimeout(None)
                return self._connections.enter_context(connection.makefile("rb"))
            if unhooked := self._tree.with_torch_and_without(self._probe):
                raise TokstatError(
                    f"`{unhooked}` was stopped, since it would really train: its Python does "
                    "not get the audit's PYTHONPATH. Add to that variable instead of replacing it, and leave "
                    f"out Python's -E, -I and -S. Or {_USE_FUNCTION}."
                )
            if (code := self._tree.root.poll()) is not None:
                ended = f"failed with exit code {code}" if code else "ended"
                raise self._failure(
                    f"the command {ended} before it called train() on a transformers.Trainer."
                )

    def _batches(self, streams: list[IO[bytes]]) -> Iterator[Any]:
        while streams:
            for stream in streams[:]:
                kind, value = self._receive(stream)
                if kind == "end":
                    streams.remove(stream)
                else:
                    yield _with_arrays(value)

    def _receive(self, stream: IO[bytes]) -> tuple[str, Any]:
        try:
            kind, value = pickle.load(stream)  # Only this user can reach the socket.
        except (EOFError, pickle.UnpicklingError, ConnectionError):
            raise self._failure("the trainer's process died before the end of its epoch.") from None
        if kind == "error":
            raise TokstatError(f"the trainer could not make its batches:\n{_last_lines(value)}")
        if kind == "step":
            raise TokstatError(
                "the command trains without transformers.Trainer, and was stopped before its first step. "
                "To audit such a loop, call tokstat.audit(loader, model=tokenizer) in the script."
            )
        return kind, value

    def _failure(self, what: str) -> TokstatError:
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
        output = _last_lines(self._output.read().decode(errors="replace"))
        return TokstatError(f"{what} " + (f"Its output ends:\n{output}" if output else "It printed nothing."))


def _last_lines(text: str) -> str:
    return "\n".join(f"  {line}" for line in text.strip().splitlines()[-_LAST_LINES:])


def _with_arrays(value: Any) -> Any:
    """The probe sends an array as a tuple, since its numpy may be another release."""
    if isinstance(value, tuple):
        dtype, shape, data = value
        return np.frombuffer(data, dtype).reshape(shape)
    if isinstance(value, dict):
        return {name: _with_arrays(item) for name, item in value.items()}
    return [*map(_with_arrays, value)] if isinstance(value, list) else value
