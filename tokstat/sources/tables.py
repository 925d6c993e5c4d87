"""Parquet and Arrow. Workers read small row groups themselves; the planner slices everything else."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokstat.errors import describe
from tokstat.sources.model import MIB, Batch, Damage, Input, ReadFailure, ReadOptions, Ready, Work, size_text
from tokstat.sources.rows import to_batch
from tokstat.sources.storage import RangeFile
from tokstat.sources.stream import Stream

Pieces = Iterator[tuple[Work, int]]
"""Work, and the stored position at which it ends."""

# Dictionary encoding hides how large repeated values are, so rows are bounded as well as bytes.
_MOST_ROWS = 4096
_ERRORS = (pa.ArrowException, OSError, ValueError, MemoryError)


@dataclass(frozen=True)
class _RowGroups:
    source: Input
    groups: range
    rows: range
    limit: int
    run: bytes
    """Tells this reading of the file from an earlier one, whose footer may be out of date."""

    def read(self, raw: bool) -> Batch:
        try:
            parquet = _parquet(RangeFile(self.source), _footer(self.source, self.run))
            table = parquet.read_row_groups(self.groups, use_threads=False)
        except (Damage, *_ERRORS) as error:
            return _unread(self.rows, error)
        if len(table) != len(self.rows):
            return _unread(self.rows, ValueError(f"found {len(table):,} rows"))
        return to_batch(table, self.rows.start, self.limit, raw)


@dataclass(frozen=True)
class _Slice:
    data: bytes
    first_row: int
    limit: int

    def read(self, raw: bool) -> Batch:
        return to_batch(pa.ipc.open_stream(self.data).read_all(), self.first_row, self.limit, raw)


def _unread(rows: range, error: Exception) -> Batch:
    cause, fix = (error.cause, error.fix) if isinstance(error, Damage) else (describe(error), Damage("").fix)
    message = f"rows {rows.start + 1:,} to {rows.stop:,} are unread: {cause.rstrip('.')}. {fix}"
    return Batch(skipped_records=len(rows), damage=(rows.start + 1, message))


@contextmanager
def _corruption(kind: str, line: int = 0) -> Iterator[None]:
    try:
        yield
    except _ERRORS as error:
        raise Damage(f"the {kind} file is cut off or corrupt ({describe(error)})", line=line) from error
    except Damage as damage:
        damage.line = line
        raise


@lru_cache(maxsize=2)
def _footer(source: Input, run: bytes) -> Any:
    return _parquet(RangeFile(source)).metadata


def _parquet(file: Any, metadata: Any = None) -> Any:
    return pq.ParquetFile(
        file, metadata=metadata, buffer_size=MIB, pre_buffer=False, page_checksum_verification=True
    )


def open_parquet(
    source: Input, stream: Stream, plain: bool, options: ReadOptions, low: int
) -> tuple[Any, Pieces]:
    """The schema and the work. Row groups that end before the stored position `low` are only counted."""
    direct = plain and source.seekable
    with _corruption("Parquet"):
        parquet = _parquet(RangeFile(source) if direct else _spool(stream, options))
        metadata = parquet.metadata
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        sizes = [(group.num_rows, group.total_byte_size) for group in groups]
        if any(rows < 0 for rows, _ in sizes) or sum(rows for rows, _ in sizes) != metadata.num_rows:
            raise ValueError("its row counts disagree")
        schema = parquet.schema_arrow
    total, stored = max(metadata.num_rows, 1), source.size or stream.position

    def pieces() -> Pieces:
        run = os.urandom(8)
        for indices, rows, size in _runs(sizes, options.shard_bytes):
            end = stored * rows.stop // total
            if end < low:
                yield Ready(Batch(skipped_records=len(rows))), end
            elif direct and size <= 2 * options.shard_bytes and len(rows) <= _MOST_ROWS:
                yield _RowGroups(source, indices, rows, options.max_record_bytes, run), end
            else:
                for work, row in _large_groups(parquet, indices, rows, size, options):
                    yield work, stored * row // total

    return schema, pieces()


def _runs(sizes: list[tuple[int, int]], shard_bytes: int) -> Iterator[tuple[range, range, int]]:
    """Neighbouring row groups that fit one shard: their indices, their rows and their size."""
    indices, rows, total = range(0), range(0), 0
    for index, (count, size) in enumerate(sizes):
        if rows and (total + size > shard_bytes or len(rows) + count > _MOST_ROWS):
            yield indices, rows, total
            indices, rows, total = range(index, index), range(rows.stop, rows.stop), 0
        indices, rows, total = (
            range(indices.start, index + 1),
            range(rows.start, rows.stop + count),
            total + size,
        )
    if rows:
        yield indices, rows, total


def _large_groups(parquet: Any, indices: range, rows: range, size: int, options: ReadOptions) -> Pieces:
    """Work, and the row at which it ends."""
    row = rows.start
    try:
        if size > options.give_up_bytes * len(rows):
            cause = f"a row is larger than {size_text(options.give_up_bytes)}"
            raise Damage(cause, "If it really is, raise --max-record-size.")
        step = min(max(options.shard_bytes * len(rows) // max(size, 1), 1), _MOST_ROWS // 2)
        for batch in parquet.iter_batches(step, row_groups=indices, use_threads=False):
            for piece in _slices(batch, row, options):
                yield piece
                row = piece[1]
        if row != rows.stop:
            raise ValueError("the row group ends early")
    except ReadFailure as failure:
        failure.line = row + 1
        raise
    except (Damage, *_ERRORS) as error:
        yield Ready(_unread(range(row, rows.stop), error)), rows.stop


def _slices(batch: Any, first_row: int, options: ReadOptions) -> Pieces:
    """Work, and the row at which it ends."""
    step = min(max(options.shard_bytes * len(batch) // max(batch.nbytes, 1), 1), _MOST_ROWS)
    for start in range(0, len(batch), step):
        rows, sink = batch.slice(start, step), io.BytesIO()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(rows)
        yield (
            _Slice(sink.getvalue(), first_row + start, options.max_record_bytes),
            first_row + start + len(rows),
        )


def open_arrow_file(source: Input, stream: Stream, plain: bool, options: ReadOptions) -> tuple[Any, Pieces]:
    with _corruption("Arrow"):
        reader = pa.ipc.open_file(RangeFile(source) if plain and source.seekable else _spool(stream, options))
        count, stored = reader.num_record_batches, source.size or stream.position
        batches = ((reader.get_batch(index), stored * (index + 1) // count) for index in range(count))
        return reader.schema, _arrow_pieces(batches, options)


def open_arrow_stream(stream: Stream, options: ReadOptions) -> tuple[Any, Pieces]:
    def batches() -> Iterator[tuple[Any, int]]:
        for batch in reader:
            yield batch, stream.position
        if stream.peek(1):
            raise Damage("more data follows the Arrow stream", "Keep each stream in a file of its own.")
        stream.raise_damage(0)

    with _corruption("Arrow"):
        reader = pa.ipc.open_stream(_Exact(stream))
        return reader.schema, _arrow_pieces(batches(), options)


def _arrow_pieces(batches: Iterable[tuple[Any, int]], options: ReadOptions) -> Pieces:
    row = start = 0
    remaining = iter(batches)
    while True:
        with _corruption("Arrow", row + 1):
            batch, end = next(remaining, (None, 0))
            if batch is None:
                return
            batch.validate(full=True)  # Arrow trusts the offsets in a file, and bad ones crash the process.
            for work, done in _slices(batch, row, options):
                yield work, start + (end - start) * (done - row) // len(batch)
        row, start = row + len(batch), end


class _Exact(io.RawIOBase):
    """Arrow would take a file that is cut off between two batches for a whole one."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:
            self._stream.raise_damage(0)
            raise Damage("the Arrow file is cut off")
        return data


def _spool(stream: Stream, options: ReadOptions) -> Any:
    """A seekable copy, for the formats whose index is at the end. It vanishes when it is let go."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        while data := stream.read(MIB):
            file.write(data)
            if file.tell() > max(options.give_up_bytes, 100 * stream.position):
                raise Damage("the file expands more than 100 times", "Decompress it first.")
        file.flush()
    except OSError as error:
        cause = f"a temporary copy could not be made ({describe(error)})"
        raise ReadFailure(cause, "Free some space, or set TMPDIR.") from error
    stream.raise_damage(0)
    return file
