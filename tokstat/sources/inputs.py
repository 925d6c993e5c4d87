"""From the paths that a user names to the files to read."""

import glob
import json
import os
import posixpath
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from fnmatch import fnmatch
from typing import Any
from urllib.parse import unquote

from tokstat.errors import TokstatError, describe
from tokstat.sources.compression import SUFFIXES, compression_of
from tokstat.sources.model import MIB, Damage, Input, ReadOptions
from tokstat.sources.remote import filesystem, retrying, version_of
from tokstat.sources.storage import read_range, stamp
from tokstat.suffixes import MEDIA_SUFFIXES
from tokstat.text import public_name, suggest, without_credentials

_DATA = {
    ".jsonl", ".ndjson", ".jsonlines", ".json", ".traj", ".csv", ".tsv", ".parquet", ".pq", ".arrow",
    ".feather",
}  # fmt: skip
_DATA_IF_ALONE = {".xlsx", ".xlsm", ".tar", ".tgz"}
"""Beside other data files, these tend to be their source or their media."""
_TEXT = {".txt", ".md"}
_ABOUT_THE_DATA = re.compile(r"(?i)(readme|licen[sc]e|notice)(\.txt|\.md)?")
_JSON_START = rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"'
_TOOL_FOLDER = re.compile(r"\.(git|hg|svn|dvc|venv|tox|idea|vscode|(\w+_)?cache)")
_NOT_DATA = re.compile(
    r"(?i).*\.(rst|py|pyc|sh|ipynb|ya?ml|toml|lock|crc|pdf|svg)"
    rf"|.*({'|'.join(map(re.escape, MEDIA_SUFFIXES))})"
    r"|dataset_(infos?|dict)\.json|(\._|~\$).*"
    r"|_success|_(common_)?metadata|_(committed|started)_\w+"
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
            files = _remote(path, options, others) if remote else _local(_file_path(path), others)
        except OSError as error:
            raise TokstatError(
                f"cannot read {error.filename or path}: {error.strerror or describe(error)}. Check the path."
            ) from error
        if not files:
            raise TokstatError(
                f"{public_name(path)} holds no JSONL, JSON, CSV, TSV, Excel, Parquet, Arrow, WebDataset or "
                f"text file{f' (passed over: {others[-1].name})' if others else ''}. Name the files to read."
            )
        for file in files:
            is_document = file.is_document or _suffix(file.name) == ".md"
            found.setdefault(identity(file.location), replace(file, is_document=is_document))
    if passed_over is not None:
        passed_over += dict.fromkeys(file.name for file in others if identity(file.location) not in found)
    return list(found.values())


def partitions(source: Input, fields: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Of the columns that the user named, those that Hive keeps in folder names, as in `lang=en/`."""
    folders = [*re.split(r"[/\\]", source.folder or ""), *re.split(r"[/\\]", source.name)[:-1]]
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder and source.kind != "pipe")
    columns = {unquote(name): unquote(value) for name, value in pairs}
    return tuple(
        (name, value)
        for name, value in columns.items()
        if name in fields and value != "__HIVE_DEFAULT_PARTITION__"
    )


def _file_path(path: str) -> str:
    """The path of a `file://` URL. One that was typed without escapes is taken as it is."""
    if not path.startswith("file://"):
        return path
    from urllib.request import url2pathname

    typed = re.sub("^file://(localhost(?=/))?", "", path)
    decoded = url2pathname(typed.replace("?", "%3F").replace("#", "%23"))
    return typed if os.path.lexists(typed) and not os.path.lexists(decoded) else decoded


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
        return _choose(list(_walk(path, set())), path, others)
    if os.path.lexists(path):
        return [_local_file(path)]
    if matches := sorted(glob.glob(path, recursive=True)):
        seen: set[object] = set()
        walked = [file for match in matches if os.path.isdir(match) for file in _walk(match, seen)]
        named = [_local_file(match) for match in matches if not os.path.isdir(match)]
        return _choose(walked + named, path, others, matched=set(matches))
    if glob.has_magic(path):
        raise TokstatError(f"no file matches {path}. Check the pattern.")
    (folder, name), near = os.path.split(path), []
    with suppress(OSError):
        near = os.listdir(folder or ".")[:5000]
    hint = suggest(name, near, os.path.join(folder, ""))
    is_hub_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+", path) and _suffix(name) not in _DATA | _DATA_IF_ALONE
    if is_hub_id and not hint:
        hint = f" For a dataset on the Hub, pass hf://datasets/{path}."
    raise TokstatError(f"cannot read {path}: no such file or folder.{hint}")


def _local_file(path: str) -> Input:
    info = os.stat(path)
    # abspath would fold `link/..` into the wrong folder.
    location = os.path.join(os.getcwd(), path)
    if not stat.S_ISREG(info.st_mode):
        return Input(path, None, os.getcwd(), location, "pipe")
    folder = os.path.realpath(os.path.dirname(location))
    if path.startswith(("/dev/", "/proc/self/")) and os.path.islink(path):  # /dev/stdin is per process.
        return Input(path, info.st_size, os.getcwd(), os.path.realpath(path), stamp=stamp(path, info))
    location = os.path.join(folder, os.path.basename(path))
    return Input(path, info.st_size, folder, location, stamp=stamp(path, info))


def _walk(folder: str, seen: set[object]) -> Iterator[Input]:
    if (key := identity(folder)) in seen:
        return
    seen.add(key)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if _TOOL_FOLDER.fullmatch(entry.name):
            continue
        # What will be passed over anyway may be locked, or vanish while a job writes to it.
        with suppress(OSError) if entry.name.startswith((".", "_")) else nullcontext():
            if entry.is_dir():
                yield from _walk(entry.path, seen)
            elif not _NOT_DATA.fullmatch(entry.name) and (entry.is_file() or _suffix(entry.name) in _DATA):
                yield _local_file(entry.path)


def _is_hidden(name: str, given: str, matched: bool) -> bool:
    """Whether pyarrow would skip the file: below what the user spelt out, a name starts with `.` or `_`."""
    typed, found = (re.split(r"[/\\]+", path.rstrip("/\\")) for path in (given, name))
    fixed = len(os.path.commonprefix([typed, found]))
    asked_for = [part for part in typed[fixed:] if part.startswith((".", "_"))]
    return any(
        part.startswith((".", "_")) and not any(fnmatch(part, pattern) for pattern in asked_for)
        for part in found[fixed : -1 if matched else None]
    )


def _suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name.lower())
    return os.path.splitext(stem)[1] if suffix in SUFFIXES else suffix


def _choose(
    files: list[Input], given: str, others: list[Input], matched: set[str] | None = None
) -> list[Input]:
    """The data among the files of the folder `given`, or among those that the pattern `matched`."""
    hidden = {file.name for file in files if _is_hidden(file.name, given, file.name in (matched or ()))}
    others += [file for file in files if file.name in hidden and _holds_data(file)]
    files = [file for file in files if file.name not in hidden]
    saved = {
        file.folder: names
        for file in files
        if os.path.basename(file.name) == "state.json" and (names := _saved_files(file))
    }
    present = {(file.folder, os.path.basename(file.name)) for file in files}
    for folder, names in saved.items():
        if matched is None and (missing := [name for name in names if (folder, name) not in present]):
            raise TokstatError(f"the dataset saved in {folder} lacks {missing[0]}. Copy or save it again.")
    chosen, if_alone, texts = [], [], []
    for file in sorted(files, key=lambda file: re.split(r"[/\\]", file.name)):
        name = os.path.basename(file.name)
        if _NOT_DATA.fullmatch(name):
            continue
        if _suffix(name) == ".md" or _ABOUT_THE_DATA.fullmatch(name):
            texts.append(file)
        elif file.folder in saved:
            if name in saved[file.folder]:
                chosen.append(file)
            elif name != "state.json":
                others.append(file)
        elif _suffix(name) in _DATA or file.name in (matched or ()) or _starts_like_data(file):
            chosen.append(file)
        else:
            others.append(file)
            if_alone += [file] * (_suffix(name) in _DATA_IF_ALONE)
            texts += [file] * (_suffix(name) in _TEXT)
    return chosen or if_alone or _documents(texts, others)


def _documents(texts: list[Input], others: list[Input]) -> list[Input]:
    """The text files of a folder that has no other data. One that holds JSON is read as that."""
    about = [file for file in texts if _ABOUT_THE_DATA.fullmatch(os.path.basename(file.name))]
    others += about
    return [
        replace(file, is_document=not re.match(_JSON_START, _head(file)))
        for file in texts
        if file not in about
    ]


def _holds_data(file: Input) -> bool:
    name = os.path.basename(file.name)
    if file.size == 0 or _NOT_DATA.fullmatch(name):
        return False
    return _suffix(name) in _DATA | _DATA_IF_ALONE or _starts_like_data(file)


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
    head = _head(file)
    return bool(compression_of(head) or re.match(rb"PAR1|ARROW1|" + _JSON_START, head))


def _head(file: Input) -> bytes:
    try:
        return read_range(file, 0, 64)
    except Damage:
        return b""


def _remote(url: str, options: ReadOptions, others: list[Input]) -> list[Input]:
    store, path = filesystem(url, options.storage_options)
    scheme = url.partition("://")[0]

    def as_input(location: str, info: dict[str, Any]) -> Input:
        folder = posixpath.dirname(location.partition("?")[0] if scheme.startswith("http") else location)
        kind: Any = "download" if info.get("size") is None else "ranges"
        size, version = info.get("size"), version_of(info)
        name = public_name(location)
        return Input(name, size, folder, location, kind, options.storage_options, version=version)

    def listed(listing: dict[str, Any]) -> list[Input]:
        # Names are built on the URL as it was typed, which may hold a host that the store's paths lack.
        prefix = url.rstrip("/").removesuffix(path.strip("/"))
        prefix = prefix if prefix != url.rstrip("/") else f"{scheme}://"
        return [
            as_input(prefix + name.lstrip("/"), info)
            for name, info in listing.items()
            if info["type"] == "file" and not name.endswith("/") and "/.git/" not in name
        ]

    try:
        store.invalidate_cache()  # Sizes remembered from an earlier run would cut a grown file short.
        if scheme in ("http", "https"):
            file = as_input(url, retrying(lambda: store.info(path)))
            return [file if _serves_ranges(store, path, file.size) else replace(file, kind="download")]
        if glob.has_magic(path) and not store.exists(path):
            matches = store.glob(path, detail=True)
            files = listed(matches)
            matched = {file.name for file in files}
            for name, info in matches.items():
                files += listed(store.find(name, detail=True)) if info["type"] == "directory" else []
            return _choose(files, url, others, matched)
        if (info := store.info(path))["type"] == "directory":
            return _choose(listed(store.find(path, detail=True)), url, others)
        return [as_input(url, info)]
    except TokstatError:
        raise
    except Exception as error:  # Each driver has exceptions of its own.
        cause = describe(error)
        if isinstance(error, FileNotFoundError):  # Over HTTP it stands for every failure.
            cause = describe(error.__cause__) if error.__cause__ else "no such file"
        message = f"cannot read {public_name(url)}: {without_credentials(cause)}"
        raise TokstatError(f"{message}. Check the address and your credentials.") from None


def _serves_ranges(store: Any, url: str, size: int | None) -> bool:
    """Ask for one byte: a web server may ignore ranges whatever its headers say."""
    if not size or size < 2:
        return False
    headers = {**store.kwargs.get("headers", {}), "Range": "bytes=0-0"}
    with suppress(Exception), retrying(lambda: store.open(url, "rb", block_size=0, headers=headers)) as file:
        return len(file.read(1)) == 1 and not file.read(1)
    return False
