"""Writing files so that a reader never sees half of one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tokstat.errors import TokstatError

# Even where the shell has pointed one at a file.
_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only if the block ends without an exception."""
    given = Path(path)
    if given.is_dir():
        raise TokstatError(f"cannot write {path}: it is a folder. Name a file.")
    # A pipe or a device such as /dev/stdout must be written to, not replaced.
    in_place = (given.exists() and not given.is_file()) or bool(_DESCRIPTOR.fullmatch(str(given)))
    target = given if in_place else given.resolve()
    scratch = target if in_place else target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        file = scratch.open("ab" if in_place else "xb")
    except OSError as error:
        raise TokstatError(f"cannot write {path}: {error.strerror}. Choose another path.") from error
    try:
        with file:
            yield file
        if not in_place:
            os.replace(scratch, target)
    finally:
        if not in_place:
            with suppress(FileNotFoundError):
                scratch.unlink()
