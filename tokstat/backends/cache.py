"""Resolved tokenizers on disk, so that a warm run imports no tokenizer framework."""

import atexit
import json
import os
import shutil
import sys
import tempfile
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import xxhash

from tokstat._version import __version__
from tokstat.errors import TokstatError
from tokstat.files import atomic_write

_INDEX = "entry.json"
_LAYOUT = 13
_DISTRIBUTIONS = {"splintr": "splintr_rs"}
_spare: list[Path] = []
"""A temporary folder that has taken the place of a cache that is not writable."""
_found: set[Path] = set()
"""The entries that this process may count on, which go with it to that folder."""


class NotCached(TokstatError):
    """This machine lacks an entry that the job was prepared with."""


def root() -> Path:
    if _spare:
        return _spare[0]
    if chosen := os.environ.get("TOKSTAT_CACHE_DIR"):
        return Path(chosen).expanduser()
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or os.path.expanduser("~/.cache")) / "tokstat"


def notices() -> tuple[str, ...]:
    notice = "The tokenizer cache is not writable, so every run starts cold. Set TOKSTAT_CACHE_DIR."
    return (notice,) if _spare else ()


def versions(*packages: str) -> dict[str, str]:
    """The version of each of these packages that is installed."""
    specs = {package: find_spec(package) for package in packages}
    return {name: _version(name, Path(spec.origin)) for name, spec in specs.items() if spec and spec.origin}


def _version(package: str, origin: Path) -> str:
    package = _DISTRIBUTIONS.get(package, package)
    # The folder's name has the version. Importing importlib.metadata would take a tenth of a small run.
    folders = [*origin.parent.parent.glob(f"{package}-*.dist-info")]
    if len(folders) == 1:
        return folders[0].stem.partition("-")[2]
    from importlib.metadata import version

    try:
        return version(package)
    except ImportError:
        return "unknown"


def digest(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def make_key(facts: Any, files: Iterable[Path] = ()) -> str:
    contents = [(file.name, digest(file.read_bytes())) for file in sorted(files)]
    return digest(ascii((_LAYOUT, __version__, unicodedata.unidata_version, facts, contents)).encode())


def _read_index(key: str) -> dict[str, Any] | None:
    """An entry's facts and the hashes of its files, unless it is absent or anything in it has changed."""
    try:
        index = json.loads((root() / key / _INDEX).read_bytes())
        intact = index == _index(key, index["facts"], index["files"]) and all(
            digest((root() / key / name).read_bytes()) == expected
            for name, expected in index["files"].items()
        )
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return index if intact else None


def _index(key: str, facts: dict[str, Any], files: dict[str, str]) -> dict[str, Any]:
    return {"facts": facts, "files": files, "digest": digest(json.dumps([key, facts, files]).encode())}


def load(key: str) -> dict[str, Any] | None:
    """An entry's facts, in which each list is a tuple."""
    if index := _read_index(key):
        _found.add(root() / key)
        return {
            name: tuple(fact) if isinstance(fact, list) else fact for name, fact in index["facts"].items()
        }
    return None


def store(key: str, facts: dict[str, Any], files: dict[str, bytes]) -> None:
    index = _index(key, facts, {name: digest(data) for name, data in files.items()})
    # The index goes last: it is what makes the entry exist.
    restore(key, files | {_INDEX: json.dumps(index).encode()})


def restore(key: str, files: dict[str, bytes]) -> None:
    try:
        (root() / key).mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            with atomic_write(root() / key / name) as file:
                file.write(data)
        _found.add(root() / key)
    except (OSError, TokstatError) as error:
        if _spare:
            raise TokstatError(
                f"cannot write the tokenizer cache: {error}. Set TOKSTAT_CACHE_DIR."
            ) from error
        _spare.append(Path(tempfile.mkdtemp(prefix="tokstat-")))
        atexit.register(shutil.rmtree, _spare[0], ignore_errors=True)
        for folder in _found:
            with suppress(OSError):  # One that is needed and gone raises `NotCached` later.
                shutil.copytree(folder, root() / folder.name, copy_function=shutil.copyfile)
                (root() / folder.name).chmod(0o700)
        restore(key, files)


def export(key: str) -> dict[str, bytes]:
    """An entry's files, for `restore` on another machine."""
    return {name: (root() / key / name).read_bytes() for name in [*_require(key)["files"], _INDEX]}


def entry(key: str) -> Path:
    _require(key)
    return root() / key


def _require(key: str) -> dict[str, Any]:
    if index := _read_index(key):
        return index
    raise NotCached(f"the tokenizer's entry in the cache {root()} is gone or damaged. Run the command again.")
