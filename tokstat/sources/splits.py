"""The rows that `datasets.load_dataset` gives for a split, as inputs.

`datasets` says which files a split has. A file is read by tokstat's own reader where that gives the same
rows, and otherwise `datasets` streams it. It takes seconds to import, so files that are named one by one
are found without it.
"""

import copy
import dataclasses
import glob
import logging
import os
import posixpath
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from tokstat.errors import TokstatError, describe
from tokstat.sources.detect import open_input
from tokstat.sources.inputs import find_inputs
from tokstat.sources.model import MIB, Damage, FileLayout, Input, ReadOptions, Selection
from tokstat.sources.planner import layout_of, plan
from tokstat.sources.remote import require_plain
from tokstat.sources.storage import RangeFile
from tokstat.text import excerpt, public_name, suggest, without_credentials

_BUILDERS = ("json", "csv", "parquet", "arrow", "text")
_REPOSITORY = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/\w+/\w+|[^/]+))?/?")
_PLAIN_SLICE = re.compile(r"(\w+(?:\.\w+)*)(?:\[([0-9]{0,15}):([0-9]{0,15})\])?")
_CLIMBS = re.compile(r"(^|[/\\])\.\.([/\\]|$)")
_NOT_PARAMETERS = ("name", "version", "description", "data_dir", "data_files")


class _Builder(NamedTuple):
    """What `datasets` has found out about a dataset before it reads a row."""

    name: str
    files: Mapping[str, Sequence[str]]
    """By split."""
    parameters: Mapping[str, Any]
    """Those that are not at their defaults."""
    features: Any = None
    """The types that the card declares for the columns."""


def is_repository(path: str) -> bool:
    return bool(_REPOSITORY.fullmatch(path))


def as_text(source: Input, options: ReadOptions) -> Input:
    """A `.txt` file with a row for each line, as the trainers load it, unless it holds JSON."""
    if not source.name.endswith(".txt") or source.kind == "pipe" or source.rows:
        return source
    if (layout := layout_of(source, options)) and layout.kind.startswith("json"):
        return source
    return dataclasses.replace(source, rows=partial(_stream, source, _Builder("text", {}, {})))


class Splits:
    """Finds splits, and remembers the numbers of rows that their slices needed."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._counts: dict[Input, int] = {}

    def of_path(self, path: str, split: str | None, subset: str | None) -> list[Selection]:
        """Of a folder or an `hf://datasets/OWNER/NAME` that the user named. Values stay as stored."""
        try:
            if found := _REPOSITORY.fullmatch(path):
                if os.path.isdir(found[1]):
                    raise TokstatError(f"datasets would read the folder {found[1]}. Run from another folder.")
                revision = found[2] and unquote(found[2])
                builder = self._ask(found[1], name=subset, revision=revision)
            else:
                builder = self._saved(path, subset) or self._ask(os.path.join(".", path), name=subset)
            if split is None and len(builder.files) > 1:
                raise TokstatError(
                    f"it has the splits {', '.join(builder.files)}. Choose with --split, "
                    f"as in --split {next(iter(builder.files))} or --split all."
                )
            chosen = "all" if split is None else split
            return self._slices(builder._replace(features=None), chosen, typed=False)
        except TokstatError as error:
            raise TokstatError(f"cannot read {path}: {error}") from error

    def load(self, path: str, split: str, **arguments: Any) -> list[Selection]:
        """What `load_dataset(path, split=split, **arguments)` would give a trainer."""
        arguments = {key: value for key, value in arguments.items() if value is not None}
        if os.path.isfile(path) and path not in _BUILDERS:
            raise TokstatError(f"datasets takes a file such as {path} only as the data_files of a builder.")
        if os.path.isfile(os.path.join(path, "state.json")):
            raise TokstatError(f"{path} was written by save_to_disk, which load_dataset does not read.")
        builder = _named_files(path, **arguments) or self._ask(path, **arguments)
        return self._slices(builder, split, typed=True)

    def count(self, inputs: Sequence[Input]) -> int:
        for source in inputs:
            if source not in self._counts:
                self._counts[source] = _count(source, self._options)
        return sum(self._counts[source] for source in inputs)

    def _ask(self, path: str, **arguments: Any) -> _Builder:
        import datasets

        access = _access(self._options.storage_options)
        with _asking(), _confined(path, arguments), tempfile.TemporaryDirectory() as cache:
            builder = datasets.load_dataset_builder(path, cache_dir=cache, **access, **arguments)
        config = builder.config
        parameters = {
            field.name: value
            for field in dataclasses.fields(config)
            if field.name not in _NOT_PARAMETERS and (value := getattr(config, field.name)) != field.default
        }
        files = {
            str(split): [_as_typed(file, arguments.get("revision")) for file in files]
            for split, files in config.data_files.items()
        }
        return _Builder(builder.name, files, parameters, builder.info.features)

    def _saved(self, folder: str, subset: str | None) -> _Builder | None:
        """The splits of a `DatasetDict` that `save_to_disk` wrote."""
        if not os.path.isfile(os.path.join(folder, "dataset_dict.json")):
            return None
        if subset:
            raise TokstatError("it was written by save_to_disk, and has no subsets.")
        states = sorted(glob.glob(os.path.join(glob.escape(folder), "*", "state.json")))
        files = {
            os.path.basename(split): [source.name for source in find_inputs([split], self._options)]
            for split in map(os.path.dirname, states)
        }
        return _Builder("arrow", files, {})

    def _slices(self, builder: _Builder, split: str, typed: bool) -> list[Selection]:
        """With `typed`, the values are to have the types that `datasets` gives them."""
        slices = []
        for term in builder.files if split == "all" else map(str.strip, split.split("+")):
            name = re.split(r"[\[(]", term)[0]
            if name not in builder.files:
                known = f"{', '.join(builder.files)}.{suggest(name, builder.files)}"
                raise TokstatError(f"there is no split {excerpt(name)!r}, only: {known}")
            inputs = [self._readable(one, builder, typed) for one in self._find(builder.files[name])]
            if plain := _PLAIN_SLICE.fullmatch(term):
                slices.append(Selection(inputs, int(plain[2] or 0), int(plain[3]) if plain[3] else None))
                continue
            from datasets import ReadInstruction

            with _asking():
                instruction = ReadInstruction.from_spec(term)
                (rows,) = instruction.to_absolute({name: self.count(inputs)})
            slices.append(Selection(inputs, rows.from_, rows.to))
        return slices

    def _find(self, files: Sequence[str]) -> Iterator[Input]:
        listed: dict[str, Input] = {}
        for folder, size in Counter(map(posixpath.dirname, files)).items():
            if folder.startswith("hf://") and size > 4:  # One request, and not one for each file.
                with suppress(TokstatError):
                    listed |= {source.name: source for source in find_inputs([folder], self._options)}
        for file in files:
            require_plain(file)
            source, *others = [listed[file]] if file in listed else find_inputs([file], self._options)
            if others:
                raise TokstatError(f"{public_name(file)} is a folder. Name its files, or a pattern for them.")
            if source.kind == "pipe":
                raise TokstatError(f"{source.name} is not a regular file.")
            yield source

    def _readable(self, source: Input, builder: _Builder, typed: bool) -> Input:
        if builder.name == "webdataset" and not (typed or builder.parameters):
            return source
        if builder.name not in _BUILDERS:
            raise TokstatError(
                f"datasets reads {source.name} with its {builder.name} builder, and tokstat follows only "
                f"{', '.join(_BUILDERS)}. Export the rows with Dataset.to_parquet, and pass that file."
            )
        # The user's own options win over the card.
        own = {"json": {"field": self._options.records_key}, "csv": {"sep": self._options.delimiter}}
        given = {key: value for key, value in own.get(builder.name, {}).items() if value}
        builder = builder._replace(parameters={**builder.parameters, **given})
        if _reads_alike(source, builder, self._options, typed):
            return source
        rows = partial(_stream, source, builder._replace(files={}))
        return dataclasses.replace(source, rows=rows)


def _named_files(
    builder: str, data_files: Any = None, data_dir: str | None = None, name: Any = None, **parameters: Any
) -> _Builder | None:
    """The files of a builder, if they are named one by one and so leave nothing to find."""
    if builder not in _BUILDERS or data_dir or not data_files or "revision" in parameters:
        return None
    by_split = data_files if isinstance(data_files, dict) else {"train": data_files}
    files = {str(split): named if isinstance(named, list) else [named] for split, named in by_split.items()}
    for file in (file for named in files.values() for file in named):
        if not isinstance(file, str) or glob.has_magic(file) or os.path.isdir(file):
            return None
        if "://" in file and not os.path.splitext(file)[1]:  # It may be a folder.
            return None
    return _Builder(builder, files, parameters) if all(files.values()) else None


def _as_typed(file: str, revision: str | None) -> str:
    """`datasets` makes paths absolute, and adds the commit to those of the Hub."""
    if "://" in file:
        at = f"@{quote(revision, safe='')}" if revision else None
        return re.sub(r"^(hf://datasets/[^@]+)@[0-9a-f]{40}(?=/)", lambda found: found[1] + (at or ""), file)
    return os.path.normpath(file).removeprefix(os.path.join(os.getcwd(), ""))


def _reads_alike(source: Input, builder: _Builder, options: ReadOptions, typed: bool) -> bool:
    """Whether tokstat's reader, which goes by the content, finds the rows that the builder finds."""
    parameters = dict(builder.parameters)
    parameters.pop("na_filter", None)  # It changes values, and no rows.
    separator, field = parameters.pop("sep", ","), parameters.pop("field", None)
    if parameters or builder.name == "text" or (typed and field):
        return False
    if builder.features is None and source.kind != "file" and source.name.endswith(_ends(builder.name)):
        return not field  # Looking into each remote file would take a request for each.
    if (layout := layout_of(source, options)) is None:
        return builder.name != "csv"  # The reader reports the damage.
    if builder.name in ("parquet", "arrow"):
        return layout.kind == builder.name and _has_types(layout.schema, builder.features)
    if (layout.encoding and typed) or builder.features is not None:
        return False
    if builder.name == "csv":
        return layout.kind == "csv" and _is_plain_table(source, layout, separator, options)
    if field:
        return layout.kind == "json wrapper" and layout.path == (field,)
    return layout.kind in ("jsonl", "json objects", "json array")


def _ends(builder: str) -> tuple[str, ...]:
    """The suffixes that leave no doubt about a file's layout."""
    return {"json": (".jsonl", ".jsonl.gz", ".jsonl.zst"), "csv": ()}.get(builder, (f".{builder}",))


def _has_types(schema: Any, features: Any) -> bool:
    def types(of: Any) -> dict[str, str]:
        return {field.name: re.sub("large_|item: |element: | not null", "", str(field.type)) for field in of}

    return features is None or types(schema) == types(features.arrow_schema)


def _is_plain_table(source: Input, layout: FileLayout, separator: str, options: ReadOptions) -> bool:
    """The reader tidies the header, and skips titles, empty rows and repeated headers. pandas does not."""
    header = layout.header.decode("utf-8-sig", "replace").rstrip("\r\n")
    names = [name.strip('"') for name in header.split(separator)]
    if layout.delimiter != separator or layout.newline != b"\n" or names != [*layout.columns]:
        return False
    mark = re.escape(separator.encode())
    skipped = re.compile(rb'\n(?: *["%b][ "%b]*|%b)\r?\n' % (mark, mark, re.escape(header.encode())))
    with suppress(Damage):
        stream, rest = open_input(source, options).stream, b""
        while data := stream.read(MIB):
            if skipped.search(rest := rest[-len(layout.header) - 1024 :] + data):
                return False
        return not skipped.search(rest + b"\n")
    return True


def _count(source: Input, options: ReadOptions) -> int:
    if source.rows is None and source.seekable and source.name.endswith(".parquet"):
        import pyarrow.parquet as pq

        with suppress(ValueError, OSError, Damage):
            return int(pq.read_metadata(RangeFile(source)).num_rows)
    return sum(len(batch.values) for shard in plan([source], options) for _, batch in shard.batches())


def _stream(source: Input, builder: _Builder) -> Iterator[dict[str, Any]]:
    import datasets

    file = source.location if source.location.startswith("http") else glob.escape(source.location)
    arguments = {**_access(source.storage_options), **builder.parameters}
    if builder.name != "csv":
        arguments.setdefault("features", builder.features)
    failure = f"datasets cannot read {source.name} as {builder.name}"
    with _asking(failure), tempfile.TemporaryDirectory() as cache:
        dataset = datasets.load_dataset(
            builder.name, data_files=file, split="train", streaming=True, cache_dir=cache, **arguments
        )
        if builder.name == "csv" and builder.features:  # pandas has read the cells by then.
            dataset = dataset.cast(builder.features)
        if dataset.features:  # Decoding a picture would fetch any URL or path that its row gives.
            dataset = dataset.decode(False)
        batches = dataset.iter(1024)
    while True:
        with _asking(failure):
            columns = next(batches, None)
        if columns is None:
            return
        yield from (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _access(storage_options: dict[str, Any] | None) -> dict[str, Any]:
    """With a copy of the options, since `datasets` adds to them."""
    return {"storage_options": copy.deepcopy(storage_options), "token": (storage_options or {}).get("token")}


@contextmanager
def _confined(path: str, arguments: Mapping[str, Any]) -> Iterator[None]:
    """Keeps `datasets` to the dataset at `path`, and to the files and the folder that `arguments` name.

    Any other pattern or folder is from a card, whose author could send the user's credentials anywhere.
    """
    from unittest.mock import patch

    from datasets import data_files
    from datasets.packaged_modules import _PACKAGED_DATASETS_MODULES

    resolve, given = data_files.resolve_pattern, arguments.get("data_files")
    named = [one for some in data_files.sanitize_patterns(given).values() for one in some] if given else []
    roots = [os.path.realpath(os.path.join(path, one)) for one in ("", arguments.get("data_dir") or "")]
    has_card = path not in _PACKAGED_DATASETS_MODULES

    def is_inside(folder: str) -> bool:
        if "://" not in folder:
            return any(Path(folder).resolve().is_relative_to(root) for root in roots)
        in_repository = re.match(rf"hf://datasets/{re.escape(path)}(@|/|$)", folder)
        return bool(in_repository) and not _CLIMBS.search(unquote(folder))

    def resolve_inside(pattern: str, base_path: str, *others: Any, **options: Any) -> Any:
        require_plain(pattern)
        require_plain(base_path)
        leaves = pattern not in named and (
            not data_files.is_relative_path(pattern) or _CLIMBS.search(unquote(pattern))
        )
        if has_card and (leaves or not is_inside(base_path)):
            raise TokstatError(
                f"its card names {excerpt(pattern if leaves else base_path, 200)}, which is not a path "
                "within the dataset. If you trust it, name those files yourself."
            )
        return resolve(pattern, base_path, *others, **options)

    with patch.object(data_files, "resolve_pattern", resolve_inside):
        yield


@contextmanager
def _asking(failure: str = "datasets says") -> Iterator[None]:
    """Keeps `datasets` quiet, and turns its exceptions into messages."""
    from unittest.mock import patch

    import datasets

    logger = logging.getLogger("datasets")
    with ExitStack() as stack:
        # These two would contact further hosts, and neither changes a row.
        for feature in ("HF_UPDATE_DOWNLOAD_COUNTS", "USE_PARQUET_EXPORT"):
            stack.enter_context(patch.object(datasets.config, feature, False))
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        if datasets.is_progress_bar_enabled() and datasets.config.HF_DATASETS_DISABLE_PROGRESS_BARS is None:
            stack.callback(datasets.enable_progress_bars)
            datasets.disable_progress_bars()
        try:
            yield
        except (TokstatError, MemoryError):
            raise
        except Exception as error:  # Each builder and driver has exceptions of its own.
            cause = " ".join(str(error).partition("\nExample of usage")[0].split()) or describe(error)
            if cause.startswith("Config name is missing"):
                cause += ". Name one with --subset, or in the trainer's config"
            raise TokstatError(
                f"{failure}: {excerpt(without_credentials(cause), 600).rstrip('.')}."
            ) from None
