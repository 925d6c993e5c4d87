"""A command and all the processes that it starts."""

import os
import signal
import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from tokstat.errors import TokstatError

_DYING_SECONDS = 10
"""A killed process can take a while to give back its memory and its GPU."""
_MARK = "TOKSTAT_AUDIT_ID"
"""The variable by which a process that has left its parent and its session is still known as a member."""


class ProcessTree:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str], output: IO[bytes]) -> None:
        """It gets a session of its own, since Ctrl-C makes some trainers save their model."""
        self._id = uuid.uuid4().hex
        try:
            self.root = subprocess.Popen(
                command,
                env={**variables, _MARK: self._id},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise TokstatError(
                f"cannot run {command[0]}: {error.strerror}. Give the command as you would type it, after --."
            ) from error
        root = psutil.Process(self.root.pid)
        self._known, self._started = {root: None}, root.create_time()

    def members(self) -> list[psutil.Process]:
        """Parents first. One whose parent has ended stays a member."""
        running = [one for one in self._known if one.is_running()]
        running += self._marked()
        self._known, found = dict.fromkeys(running), set[psutil.Process]()
        for process in (one for one in running if one not in found):
            with suppress(psutil.Error):
                found.update(children := process.children(recursive=True))
                self._known |= dict.fromkeys(children)
        return [*self._known]

    def _marked(self) -> Iterator[psutil.Process]:
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                process = psutil.Process(pid)
                is_new = process.create_time() >= self._started
                if os.getsid(pid) == self.root.pid or (is_new and process.environ().get(_MARK) == self._id):
                    yield process

    def with_torch_and_without(self, file: Path) -> str | None:
        """The program of a process that has loaded torch, and has not mapped this file. Only Linux tells."""
        for process in self.members():
            with suppress(OSError, psutil.Error):
                maps = Path(f"/proc/{process.pid}/maps")
                # A process that ends or is replaced while its list is read gives only part of the list.
                readings = (maps.read_bytes() for _ in range(2))
                if all(b"/libtorch" in one and os.fsencode(file) not in one for one in readings):
                    return str(process.name())  # Its arguments may hold a secret.
        return None

    def close(self) -> None:
        """All are stopped before any is killed, so that none can react: a shell would run its next line."""
        interrupts = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, interrupts)
        stopped: list[psutil.Process] = []
        try:
            while new := [one for one in self.members() if one not in stopped]:
                stopped += new
                for process in new:
                    with suppress(psutil.Error):
                        process.suspend()
        finally:
            # Children go first, since the kernel wakes a stopped group when its parent ends.
            for process in reversed(stopped):
                with suppress(psutil.Error):
                    process.kill()
            with suppress(OSError):  # In case the search for members was interrupted.
                os.killpg(self.root.pid, signal.SIGKILL)
            self.root.wait()
            deadline = time.monotonic() + _DYING_SECONDS
            while any(map(_is_alive, stopped)) and time.monotonic() < deadline:
                time.sleep(0.01)
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
