"""Write records in the container that the output's suffix names. They are copied unchanged where possible."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, BinaryIO

from tokstat.errors import TokstatError, describe
from tokstat.files import Opener, atomic_write
from tokstat.sources.compression import SUFFIXES, compressing
from tokstat.sources.converters import TABLES, Converter
from tokstat.sources.loadable import LoadableSink, LoadRules
from tokstat.sources.model import Batch, Damage, FileLayout, Input, Raw, ReadOptions
from tokstat.sources.planner import layout_of
from tokstat.sources.sink import Sink
from tokstat.sources.stored_columns import StoredColumns
from tokstat.sources.text_copier import TextCopier

_CONTAINERS = {
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".jsonlines": "jsonl", ".json": "json", ".csv": "csv",
    ".tsv": "tsv", ".xlsx": "excel", ".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow",
    ".feather": "feather", ".tar": "webdataset",
}  # fmt: skip


@contextmanager
def open_writer(
    path: str | os.PathLike[str],
    inputs: Sequence[Input],
    options: ReadOptions,
    *,
    new_records: bool = False,
    loadable: LoadRules | None = None,
    opener: Opener = atomic_write,
) -> Iterator["Writer"]:
    """The output appears only if the block ends without an exception. `-` is stdout.

    A name without a known suffix gets the container of the inputs, which must be alike. With
    `new_records` the writer also takes `write_records`, the inputs may differ, and such a name gets JSONL.

    With `loadable`, a file of new records loads in `datasets`, or else is refused.
    """
    name = os.fspath(path)
    container, compression = named_by(name)
    with ExitStack() as stack:
        file = sys.stdout.buffer if name == "-" else stack.enter_context(opener(path))
        stack.callback(file.flush)
        if compression:
            file = stack.enter_context(compressing(compression, file))
        writer = Writer(name, file, container, inputs, options, new_records, loadable)
        try:
            yield writer
            with _writing(name):
                writer.finish()
        except BaseException:
            writer.abandon()
            raise
        with _writing(name):
            stack.close()


def named_by(name: str) -> tuple[str | None, str | None]:
    """The container and the compression that a file's suffixes name."""
    stem, suffix = os.path.splitext(name.lower())
    if suffix == ".tgz":
        return "webdataset", "gzip"
    compression = SUFFIXES.get(suffix)
    return _CONTAINERS.get(os.path.splitext(stem)[1] if compression else suffix), compression


def is_table(name: str) -> bool:
    """Whether an output of this name has typed columns, which can hold bytes."""
    return named_by(name)[0] in TABLES


def _difference(first: tuple[str, FileLayout], second: tuple[str, FileLayout]) -> str | None:
    """Why the records of two inputs cannot be copied into one file."""
    (name, layout), (other_name, other) = first, second
    if replace(other, encoding=layout.encoding, newline=layout.newline) == layout:
        return None
    if layout.kind == other.kind and layout.schema is not None:
        from tokstat.sources.table_writers import common_schema

        if common_schema(layout.schema) == common_schema(other.schema):
            return None
    if layout.kind == other.kind:
        what = "keys" if layout.path else "delimiters" if layout.delimiter != other.delimiter else "columns"
        return f"{name} and {other_name} have different {what}"
    return f"{name} is {layout.kind} and {other_name} is {other.kind}"


def _check_alike(first: tuple[str, FileLayout], second: tuple[str, FileLayout]) -> None:
    if difference := _difference(first, second):
        raise TokstatError(f"cannot write one output: {difference}. Name a .jsonl file, which holds both.")


def _copied_layout(container: str | None, source: str, layout: FileLayout) -> FileLayout | None:
    """The output's layout, if the records can go into this container as they were stored."""
    kind = layout.kind
    if kind in ("excel", "python objects", "document"):
        return None
    if kind == "session log":
        layout, kind = replace(layout, kind="jsonl"), "jsonl"
    if kind in ("parquet", "arrow") and container in ("parquet", "arrow", "feather"):
        as_file = container == "feather" or kind == "parquet" or layout.arrow_file
        return replace(layout, kind="parquet" if container == "parquet" else "arrow", arrow_file=as_file)
    if kind == "csv":  # Some programs call a table .csv whatever its delimiter is.
        fits = container in ("tsv" if layout.delimiter[0] == "\t" else "csv", None)
        return layout if fits or container == named_by(source)[0] == "csv" else None
    return layout if container in (kind, None) or (container == "json" and kind.startswith("json")) else None


@contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, UnicodeError) as error:
        raise TokstatError(f"cannot write {name}: {describe(error)}. Choose another output.") from error
    except Damage as damage:
        raise TokstatError(f"cannot write {name}: {damage.cause}. {damage.fix}") from damage


class Writer:
    def __init__(
        self,
        name: str,
        file: BinaryIO,
        container: str | None,
        inputs: Sequence[Input],
        options: ReadOptions,
        new_records: bool,
        loadable: LoadRules | None,
    ) -> None:
        self._loadable = loadable
        self._stored = StoredColumns(inputs, options)
        self._name, self._file, self._container, self._options = name, file, container, options
        self._new_records, self._inputs = new_records, len(inputs)
        self._layouts = [
            (source.name, layout)
            for source in (() if new_records else inputs)
            if (layout := layout_of(source, options))
        ]
        self._copies = not new_records
        if container == "jsonl" and any(_difference(self._layouts[0], one) for one in self._layouts[1:]):
            self._layouts, self._copies = [], False
        for other in self._layouts[1:]:
            _check_alike(self._layouts[0], other)
        self._sink: Sink | None = None
        self._kept_last = False
        self.notes: list[str] = []
        """Warnings about how the records were stored. The list is complete once the writer is closed."""
        self.repaired = Counter[str]()
        """For each column, how many values `LoadRules.repair_types` has made text, once it is closed."""

    def write(self, batch: Batch, keep: Sequence[bool]) -> None:
        """Takes every batch in order, read with `raw=True`, also those without values."""
        if batch.raw is None or len(keep) != len(batch.values):
            raise ValueError("write takes a batch read with raw=True, and one choice for each of its values")
        if batch.raw.layout is None:
            return
        if self._copies:  # Files were checked before, but a pipe reads only once.
            piped = ("the piped input", batch.raw.layout)
            self._layouts = self._layouts or [piped]
            _check_alike(self._layouts[0], piped)
        self._write(batch.raw, keep)

    def write_oversize(self, batch: Batch) -> None:
        """Takes every batch in order, after `keep_oversize`, and copies those records as they were stored."""
        if batch.raw and batch.raw.layout:
            self._write(batch.raw, [True] * len(batch.raw.records))

    def _write(self, raw: Raw, keep: Sequence[bool]) -> None:
        if len(keep) or not raw.overflow:  # A batch of nothing but overflow continues the one before it.
            self._kept_last = any(keep[-1:])
        with _writing(self._name):
            sink = self._open()
            sink.write(raw, keep)
            for text in raw.overflow if self._kept_last else ():
                sink.extend(text)

    def write_records(self, records: Iterable[Any]) -> None:
        """Each record is a Python value, or `bytes` that hold one line of JSON in UTF-8."""
        if not self._new_records:
            raise ValueError("write_records takes a writer opened with new_records=True")
        with _writing(self._name):
            sink = self._open()
            assert isinstance(sink, Converter | LoadableSink)
            sink.write_records(records)

    def _open(self) -> Sink:
        if self._sink is None:
            container = self._container
            if self._layouts and (layout := _copied_layout(container, *self._layouts[0])):
                self._sink = self._open_copier(layout)
            else:
                from_workbook = self._layouts and self._layouts[0][1].kind == "excel" and self._name != "-"
                container = container or ("excel" if from_workbook else "jsonl")
                self._sink = self._open_converter(container)
        return self._sink

    def _open_converter(self, container: str) -> Sink:
        alike = self._loadable.trains_alike if self._loadable else None
        converter = Converter(self._file, container, self._options, self._stored, bool(self._loadable), alike)
        if not self._loadable or container == "excel":
            return converter
        # The records wait beside the output, where there must be room for them anyway.
        is_file = self._name != "-" and (os.path.isfile(self._name) or not os.path.exists(self._name))
        folder = os.path.dirname(os.path.realpath(self._name)) if is_file else None
        sink = LoadableSink(converter, self._options, folder, self._loadable)
        self.repaired = sink.repaired
        return sink

    def _open_copier(self, layout: FileLayout) -> Sink:
        known = [other for _, other in self._layouts]  # A pipe's layout is not known in advance.
        if layout.schema is not None:
            from tokstat.sources.table_writers import TableCopier

            return TableCopier(self._file, layout, [other.schema for other in known], self._inputs)
        if layout.kind == "webdataset":
            from tokstat.sources.sample_writer import SampleCopier

            return SampleCopier(self._file)
        alike = len({other.encoding for other in known}) == 1 and len(known) == self._inputs
        if not alike and not (layout.encoding or "").startswith("utf"):
            layout = replace(layout, encoding=None)  # Only Unicode can hold the text of them all.
        return TextCopier(self._file, layout)

    def finish(self) -> None:
        sink = self._open()
        sink.finish()
        self.notes = [f"{self._name}: {note}" for note in sink.notes]

    def abandon(self) -> None:
        if self._sink:
            with suppress(Exception):
                self._sink.abandon()
