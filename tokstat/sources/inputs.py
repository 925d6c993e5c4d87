"""From the paths that a user names to the files to read."""

import glob
import json
import os
import posixpath
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokstat.errors import TokstatError, describe
from tokstat.sources.compression import SUFFIXES, compression_of
from tokstat.sources.model import MIB, Damage, Input, ReadOptions
from tokstat.sources.storage import filesystem, read_range
from tokstat.text import suggest

_DATA = {".jsonl", ".ndjson", ".jsonlines", ".json", ".csv", ".tsv", ".parquet", ".pq", ".arrow", ".feather"}
_NOT_DATA = re.compile(
    r"(?i).*\.(md|rst|py|pyc|sh|ipynb|ya?ml|toml|lock|crc|pdf|jpe?g|png|gif|webp|bmp|tiff?|svg|avif|heic"
    r"|mp[34]|m4[av]|mkv|webm|mov|avi|wav|flac|ogg|opus|aac)"
    r"|(readme|licen[sc]e|notice)(\.txt)?|_success|dataset_(infos?|dict)\.json"
)


def find_inputs(
    paths: Sequence[str | os.PathLike[str]], options: ReadOptions, passed_over: list[str] | None = None
) -> list[Input]:
    """Each file once, in the order named. `passed_over` gets the files left out that could be data."""
    found: dict[object, Input] = {}
    others: list[Input] = []
    for given in paths:
        path = os.fspath(given)
        remote = re.match(r"[A-Za-z][\w+.:-]+://", path) and not path.startswith("file://")
        try:
            files = _remote(path, options, others) if remote else _local(path.removeprefix("file://"), others)
        except OSError as error:
            raise TokstatError(
                f"cannot read {error.filename or path}: {error.strerror or describe(error)}. Check the path."
            ) from error
        if not files:
            raise TokstatError(
                f"{path} holds no JSONL, JSON, CSV, TSV, Parquet or Arrow file. Name the files to read."
            )
        for file in files:
            found.setdefault(identity(file.location), file)
    if passed_over is not None:
        passed_over += dict.fromkeys(file.name for file in others if identity(file.location) not in found)
    return list(found.values())


def identity(location: str) -> object:
    """The same for every name of one file."""
    with suppress(OSError, ValueError):
        info = os.fstat(0) if location == "-" else os.stat(location)
        if info.st_ino:
            return info.st_dev, info.st_ino
    return location


def _local(path: str, others: list[Input]) -> list[Input]:
    if path == "-":
        return [Input("<stdin>", None, os.getcwd(), "-", "pipe")]
    if "\0" in path:
        raise TokstatError(f"cannot read {path!r}: a path cannot hold a NUL character.")
    if not os.path.lexists(path):
        path = os.path.expanduser(path)
    if os.path.isdir(path):
        return _choose(list(_walk(path, set())), others)
    if os.path.lexists(path):
        return [_local_file(path)]
    if matches := sorted(glob.glob(path, recursive=True)):
        seen: set[object] = set()
        walked = [file for match in matches if os.path.isdir(match) for file in _walk(match, seen)]
        named = [_local_file(match) for match in matches if not os.path.isdir(match)]
        return _choose(walked + named, others, matched=set(matches))
    if glob.has_magic(path):
        raise TokstatError(f"no file matches {path}. Check the pattern.")
    (folder, name), near = os.path.split(path), []
    with suppress(OSError):
        near = os.listdir(folder or ".")[:5000]
    hint = suggest(name, near, os.path.join(folder, ""))
    raise TokstatError(f"cannot read {path}: no such file or folder.{hint}")


def _local_file(path: str) -> Input:
    info = os.stat(path)
    # abspath would fold `link/..` into the wrong folder.
    location = os.path.join(os.getcwd(), path)
    if not stat.S_ISREG(info.st_mode):
        return Input(path, None, os.getcwd(), location, "pipe")
    folder = os.path.realpath(os.path.dirname(location))
    if path.startswith(("/dev/", "/proc/self/")) and os.path.islink(path):  # /dev/stdin is per process.
        return Input(path, info.st_size, os.getcwd(), os.path.realpath(path))
    return Input(path, info.st_size, folder, os.path.join(folder, os.path.basename(path)))


def _walk(folder: str, seen: set[object]) -> Iterator[Input]:
    if (key := identity(folder)) in seen:
        return
    seen.add(key)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, seen)
        elif not _NOT_DATA.fullmatch(entry.name) and (entry.is_file() or _suffix(entry.name) in _DATA):
            yield _local_file(entry.path)


def _suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name.lower())
    return os.path.splitext(stem)[1] if suffix in SUFFIXES else suffix


def _choose(files: list[Input], others: list[Input], matched: set[str] | None = None) -> list[Input]:
    """The data among the files of a folder, or among those that a pattern `matched`."""
    saved = {
        file.folder: names
        for file in files
        if os.path.basename(file.name) == "state.json" and (names := _saved_files(file))
    }
    present = {(file.folder, os.path.basename(file.name)) for file in files}
    for folder, names in saved.items():
        if matched is None and (missing := [name for name in names if (folder, name) not in present]):
            raise TokstatError(f"the dataset saved in {folder} lacks {missing[0]}. Copy or save it again.")
    chosen = []
    for file in sorted(files, key=lambda file: re.split(r"[/\\]", file.name)):
        name = os.path.basename(file.name)
        if _NOT_DATA.fullmatch(name):
            continue
        if file.folder in saved:
            if name in saved[file.folder]:
                chosen.append(file)
            elif name != "state.json":
                others.append(file)
        elif _suffix(name) in _DATA or file.name in (matched or ()) or _starts_like_data(file):
            chosen.append(file)
        else:
            others.append(file)
    return chosen


def _saved_files(state: Input) -> list[str]:
    """The files of a `save_to_disk` folder, which may also hold cached transforms of the same rows."""
    try:
        return [str(entry["filename"]) for entry in json.loads(read_range(state, 0, 8 * MIB))["_data_files"]]
    except (ValueError, LookupError, TypeError, RecursionError, Damage):
        return []


def _starts_like_data(file: Input) -> bool:
    """Files with no suffix, such as Spark's `part-00000`, are judged by their content."""
    if _suffix(os.path.basename(file.name)):
        return False
    try:
        head = read_range(file, 0, 64)
    except Damage:
        return False
    return bool(compression_of(head) or re.match(rb'PAR1|ARROW1|(\xef\xbb\xbf)?[\s\[]*\{\s*"', head))


def _remote(url: str, options: ReadOptions, others: list[Input]) -> list[Input]:
    store, path = filesystem(url, options.storage_options)
    scheme = url.partition("://")[0]

    def as_input(location: str, info: dict[str, Any]) -> Input:
        folder = posixpath.dirname(location.partition("?")[0] if scheme.startswith("http") else location)
        kind: Any = "download" if info.get("size") is None else "ranges"
        return Input(location, info.get("size"), folder, location, kind, options.storage_options)

    def listed(listing: dict[str, Any], root: str) -> list[Input]:
        # Names are built on the URL as it was typed, which may hold a host that the store's paths lack.
        prefix = url.rstrip("/").removesuffix(path.strip("/"))
        prefix = prefix if prefix != url.rstrip("/") else f"{scheme}://"
        return [
            as_input(prefix + name.lstrip("/"), info)
            for name, info in listing.items()
            if info["type"] == "file" and not name.endswith("/") and "/." not in name.removeprefix(root)
        ]

    try:
        store.invalidate_cache()  # Sizes remembered from an earlier run would cut a grown file short.
        if scheme in ("http", "https"):
            file = as_input(url, store.info(path))
            return [file if _serves_ranges(store, path, file.size) else replace(file, kind="download")]
        if glob.has_magic(path) and not store.exists(path):
            root = posixpath.dirname(re.split(r"[*?\[]", path)[0])
            matches = store.glob(path, detail=True)
            files = listed(matches, root)
            matched = {file.name for file in files}
            for name, info in matches.items():
                files += listed(store.find(name, detail=True), root) if info["type"] == "directory" else []
            return _choose(files, others, matched)
        if (info := store.info(path))["type"] == "directory":
            return _choose(listed(store.find(path, detail=True), path.rstrip("/")), others)
        return [as_input(url, info)]
    except TokstatError:
        raise
    except Exception as error:  # Each driver has exceptions of its own.
        cause = describe(error)
        if isinstance(error, FileNotFoundError):  # Over HTTP it stands for every failure.
            cause = describe(error.__cause__) if error.__cause__ else "no such file"
        raise TokstatError(f"cannot read {url}: {cause}. Check the address and your credentials.") from error


def _serves_ranges(store: Any, url: str, size: int | None) -> bool:
    """Ask for one byte: a web server may ignore ranges whatever its headers say."""
    if not size or size < 2:
        return False
    headers = {**store.kwargs.get("headers", {}), "Range": "bytes=0-0"}
    with suppress(Exception), store.open(url, "rb", block_size=0, headers=headers) as file:
        return len(file.read(1)) == 1 and not file.read(1)
    return False
