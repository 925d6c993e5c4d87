"""The command on a real terminal."""

import os
import re
import subprocess
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

from tests.support import COMMAND

_OVERRIDES = ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "COLORTERM", "COLUMNS", "LINES")


def plain(text):
    return re.sub(r"\x1b\[[0-9;]*m", "", text).replace("\r\n", "\n")


@contextmanager
def terminal(*args, **env):
    """The running command, with stdout and stderr on 80 columns. `output` is whole once the block ends."""
    termios = pytest.importorskip("termios")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    usual = {name: value for name, value in os.environ.items() if name not in _OVERRIDES}
    env = usual | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"} | env
    command = [*COMMAND, *map(str, args)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        session = SimpleNamespace(stdin=process.stdin, screen=ours, output=b"")
        try:
            yield session
        finally:
            process.stdin.close()
            with suppress(OSError):  # How Linux says that the other end has closed.
                while data := os.read(ours, 65536):
                    session.output += data
            os.close(ours)
    assert process.returncode == 0, session.output


def on_terminal(*args, **env):
    with terminal(*args, **env) as session:
        pass
    return session.output.decode(env.get("PYTHONIOENCODING", "utf-8"))
