"""`--per-sample`: a row for each record, written as the run goes."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from tokstat.errors import TokstatError
from tokstat.files import Opener
from tokstat.measure.rows import COLUMNS as ROW_COLUMNS
from tokstat.measure.rows import arrow_type, encodable
from tokstat.run.analysis import MeasuredShard
from tokstat.settings.option import StrPath
from tokstat.text import printable

COLUMNS = ("file", "line", "index", *ROW_COLUMNS)
RowWriter = Callable[[MeasuredShard[Any]], None]


def _columns(shard: MeasuredShard[Any]) -> dict[str, list[Any]]:
    rows, size = shard.rows, len(shard.rows.line)
    place = {
        "file": [encodable(shard.source.name)] * size,
        "line": rows.line.tolist(),
        "index": [*map(rows.index, range(size))],
    }
    return place | rows.columns()


@contextmanager
def _jsonl(file: BinaryIO) -> Iterator[RowWriter]:
    option = orjson.OPT_APPEND_NEWLINE
    yield lambda shard: file.writelines(
        orjson.dumps(dict(zip(COLUMNS, row, strict=True)), option=option)
        for row in zip(*_columns(shard).values(), strict=True)
    )


def _inert(text: str) -> str:
    """A cell that a spreadsheet shows, and does not run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


@contextmanager
def _csv(file: BinaryIO) -> Iterator[RowWriter]:
    def emit(rows: Any) -> None:
        csv.writer(text := io.StringIO()).writerows(rows)
        file.write(text.getvalue().encode())

    def write(shard: MeasuredShard[Any]) -> None:
        columns = _columns(shard)
        columns["file"] = [_inert(columns["file"][0])] * len(columns["file"])
        columns["findings"] = [*map(" ".join, columns["findings"])]
        columns["error"] = [error and _inert(error) for error in columns["error"]]
        emit(zip(*columns.values(), strict=True))

    emit([COLUMNS])
    yield write


@cache
def arrow_schema() -> Any:
    import pyarrow as pa

    return pa.schema([(name, arrow_type(name)) for name in COLUMNS])


def arrow_table(shard: MeasuredShard[Any]) -> Any:
    import pyarrow as pa

    return pa.table(_columns(shard), schema=arrow_schema())


@contextmanager
def _parquet(file: BinaryIO) -> Iterator[RowWriter]:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, arrow_schema()) as writer:
        yield lambda shard: writer.write_table(arrow_table(shard))


_FORMATS = {
    ".jsonl": _jsonl,
    ".ndjson": _jsonl,
    ".json": _jsonl,
    "": _jsonl,
    ".csv": _csv,
    ".parquet": _parquet,
}


@contextmanager
def per_sample_writer(path: StrPath, opener: Opener) -> Iterator[RowWriter]:
    writer = _FORMATS.get(Path(path).suffix.lower())
    if writer is None:
        raise TokstatError(f"--per-sample writes .jsonl, .csv or .parquet, and {path} is none of them.")
    with opener(path) as file, writer(file) as write:
        yield lambda shard: write(shard) if len(shard.rows.line) else None
