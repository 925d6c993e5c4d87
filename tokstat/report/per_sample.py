"""`--per-sample`: a row for each record, written as the run goes."""

import csv
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from tokstat.conversation import LABELS
from tokstat.errors import TokstatError
from tokstat.files import atomic_write
from tokstat.findings import FLAG
from tokstat.measure.summarize import Rows
from tokstat.run.runner import Observer
from tokstat.sources import Batch, Input
from tokstat.text import printable

COLUMNS = ("file", "line", "index", "total", "trainable", *LABELS, "findings", "error")
Table = list[tuple[Any, ...]]
Write = Callable[[Table], None]


@cache
def _codes(flags: int) -> list[str]:
    return [code for code, flag in FLAG.items() if flags & flag]


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _table(source: Input, rows: Rows) -> Table:
    name, blank = _encodable(source.name), (None,) * (2 + len(LABELS))
    columns = (
        column.tolist() for column in (rows.line, rows.total, rows.trainable, rows.breakdown, rows.flags)
    )
    return [
        (name, line, rows.first_index + at, *blank, _codes(flags), _encodable(rows.errors[at]))
        if total < 0
        else (name, line, rows.first_index + at, total, trainable, *breakdown, _codes(flags), None)
        for at, (line, total, trainable, breakdown, flags) in enumerate(zip(*columns, strict=True))
    ]


@contextmanager
def _jsonl(file: BinaryIO) -> Iterator[Write]:
    option = orjson.OPT_APPEND_NEWLINE
    yield lambda table: file.writelines(
        orjson.dumps(dict(zip(COLUMNS, row, strict=True)), option=option) for row in table
    )


def _inert(text: str) -> str:
    """A cell that a spreadsheet shows, and does not run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


@contextmanager
def _csv(file: BinaryIO) -> Iterator[Write]:
    def emit(rows: Any) -> None:
        csv.writer(text := io.StringIO()).writerows(rows)
        file.write(text.getvalue().encode())

    emit([COLUMNS])
    name = cache(_inert)
    yield lambda table: emit(
        (name(file), *numbers, " ".join(codes), error and _inert(error))
        for file, *numbers, codes, error in table
    )


@contextmanager
def _parquet(file: BinaryIO) -> Iterator[Write]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    texts = {"file": pa.string(), "findings": pa.list_(pa.string()), "error": pa.string()}
    schema = pa.schema([(name, texts.get(name, pa.int64())) for name in COLUMNS])
    with pq.ParquetWriter(file, schema) as writer:
        yield lambda table: writer.write_table(
            pa.table([*map(list, zip(*table, strict=True))], schema=schema)
        )


_FORMATS = {
    ".jsonl": _jsonl,
    ".ndjson": _jsonl,
    ".json": _jsonl,
    "": _jsonl,
    ".csv": _csv,
    ".parquet": _parquet,
}


@contextmanager
def per_sample_writer(path: str | os.PathLike[str]) -> Iterator[Observer]:
    opener = _FORMATS.get(Path(path).suffix.lower())
    if opener is None:
        raise TokstatError(f"--per-sample writes .jsonl, .csv or .parquet, and {path} is none of them.")
    with atomic_write(path) as file, opener(file) as write:

        def observe(source: Input, rows: Rows, _: Batch) -> None:
            if len(rows.line):
                write(_table(source, rows))

        yield observe
