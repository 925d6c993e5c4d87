"""Write a selection of records in the format that they were read from."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import compress
from typing import Any, BinaryIO

import orjson

from tokstat.errors import TokstatError, describe
from tokstat.files import atomic_write
from tokstat.sources.compression import SUFFIXES, compressing
from tokstat.sources.inputs import identity
from tokstat.sources.jsonl import long_line
from tokstat.sources.model import BOM, Batch, Damage, Input, Layout, LongLine, Raw, ReadOptions
from tokstat.sources.planner import layout_of
from tokstat.sources.stream import Encoder


@contextmanager
def open_writer(
    path: str | os.PathLike[str], inputs: Sequence[Input], options: ReadOptions
) -> Iterator["Writer"]:
    """The output appears only if the block ends without an exception. `-` is stdout."""
    name = os.fspath(path)
    _check_target(name, inputs)
    layouts = [(source.name, layout) for source in inputs if (layout := layout_of(source, options))]
    for other in layouts[1:]:
        _check_alike(layouts[0], other)
    with ExitStack() as stack:
        file = sys.stdout.buffer if name == "-" else stack.enter_context(atomic_write(path))
        stack.callback(file.flush)
        if compression := SUFFIXES.get(os.path.splitext(name)[1].lower()):
            file = stack.enter_context(compressing(compression, file))
        writer = Writer(name, file, layouts[0] if layouts else None)
        try:
            yield writer
        except BaseException:
            writer.abandon()
            raise
        with _writing(name):
            writer.finish()
            stack.close()


def _check_target(name: str, inputs: Sequence[Input]) -> None:
    if "://" in name:
        raise TokstatError(f"cannot write {name}: outputs are local. Write a file, then upload it.")
    target = identity("/dev/stdout" if name == "-" else name)
    is_file = os.path.isfile("/dev/stdout" if name == "-" else name)
    for source in inputs:
        if is_file and identity(source.location) == target:
            raise TokstatError(f"cannot write {name}: it is the input {source.name}. Choose another path.")


def _check_alike(first: tuple[str, Layout], second: tuple[str, Layout]) -> None:
    (name, layout), (other_name, other) = first, second
    if replace(other, encoding=layout.encoding, newline=layout.newline) == layout:
        return
    if layout.kind == other.kind:
        what = "keys" if layout.path else "delimiters" if layout.delimiter != other.delimiter else "columns"
        difference = f"{name} and {other_name} have different {what}"
    else:
        difference = f"{name} is {layout.kind} and {other_name} is {other.kind}"
    raise TokstatError(f"cannot write one output: {difference}. Filter them separately.")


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
    def __init__(self, name: str, file: BinaryIO, first: tuple[str, Layout] | None) -> None:
        self._name, self._file, self._first = name, file, first
        self._sink: _TextSink | _TableSink | None = None

    def write(self, batch: Batch, keep: Sequence[bool]) -> None:
        """Takes every batch in order, read with `raw=True`, also those without values."""
        if batch.raw is None or len(keep) != len(batch.values):
            raise ValueError("write takes a batch read with raw=True, and one choice for each of its values")
        if batch.raw.layout is None:
            return
        this = ("the piped input", batch.raw.layout)  # Files were checked before, but a pipe reads only once.
        self._first = self._first or this
        _check_alike(self._first, this)
        with _writing(self._name):
            self._open().write(batch.raw, keep)

    def _open(self) -> "_TextSink | _TableSink":
        if self._sink is None:
            layout = self._first[1] if self._first else Layout("jsonl")
            self._sink = (_TextSink if layout.schema is None else _TableSink)(self._file, layout)
        return self._sink

    def finish(self) -> None:
        self._open().finish()

    def abandon(self) -> None:
        # Left open, Arrow's writers complain on stderr when they are collected.
        if isinstance(self._sink, _TableSink):
            with suppress(Exception):
                self._sink.finish()


class _TextSink:
    def __init__(self, file: BinaryIO, layout: Layout) -> None:
        self._file, self._layout = file, layout
        self._encoder = Encoder(layout.encoding) if layout.encoding else None
        self._by_line = layout.kind in ("jsonl", "csv")
        self._started = self._any = self._kept_last = False
        self._at_line_start = True
        self._opening = self._closing = b""
        self._wrappers = 0

    def _put(self, data: bytes) -> None:
        if data:
            self._file.write(self._encoder.encode(data) if self._encoder else data)
            self._at_line_start = data.endswith(self._layout.newline)

    def _start(self) -> None:
        if self._started:
            return
        self._started = True
        layout = self._layout
        if layout.kind == "json array":
            self._put(b"[")
        elif layout.kind == "json wrapper":
            self._put(self._opening or b"".join(b"{%b: " % orjson.dumps(key) for key in layout.path) + b"[")
        self._put(layout.header)

    def write(self, raw: Raw, keep: Sequence[bool]) -> None:
        # Of several wrappers, the first lends its other members to the output.
        self._wrappers += bool(raw.opening)
        if self._wrappers == 1:
            self._opening, self._closing = self._opening or raw.opening, self._closing or raw.closing
        if self._kept_last:
            self._put(raw.overflow)
        for record in compress(raw.records, keep):
            self._start()
            self._record(record)
            self._any = True
        self._kept_last = bool(keep[-1]) if len(keep) else self._kept_last

    def _record(self, record: bytes | LongLine) -> None:
        if self._by_line:
            self._put(b"" if self._at_line_start else self._layout.newline)
        elif self._layout.kind == "json objects":
            self._put(b"\n" * self._any)
        else:
            self._put(b"," * self._any)
        if isinstance(record, LongLine):
            for data in long_line(record):
                self._put(data)
        else:
            self._put(record if self._by_line else record.rstrip().removeprefix(BOM))

    def finish(self) -> None:
        self._start()
        if self._layout.kind == "json objects":
            self._put(b"\n" * self._any)
        elif not self._by_line:
            closing = self._closing or b"]" + b"}" * len(self._layout.path)
            self._put(b"\n" * self._any + closing + b"\n")
        if self._encoder:
            self._file.write(self._encoder.encode(b"", final=True))


class _TableSink:
    def __init__(self, file: BinaryIO, layout: Layout) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        self._writer: Any
        if layout.kind == "parquet":
            self._writer = pq.ParquetWriter(file, layout.schema)
        else:
            self._writer = (pa.ipc.new_file if layout.arrow_file else pa.ipc.new_stream)(file, layout.schema)

    def write(self, raw: Raw, keep: Sequence[bool]) -> None:
        if any(keep):
            self._writer.write_table(raw.records.filter([bool(choice) for choice in keep]))

    def finish(self) -> None:
        self._writer.close()
