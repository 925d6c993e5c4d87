"""Parquet and Arrow. Workers read small row groups themselves; the planner slices everything else."""

import io
import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokstat.errors import describe
from tokstat.sources.model import (
    MAX_RECORDS,
    MIB,
    Batch,
    Damage,
    Input,
    Pieces,
    ReadFailure,
    ReadOptions,
    ShardWork,
    TooLarge,
    size_text,
)
from tokstat.sources.rows import cast, row_sizes, to_batch, without_views
from tokstat.sources.storage import RangeFile
from tokstat.sources.stream import Stream, seekable

_ERRORS = (pa.ArrowException, OSError, ValueError)
_WORKER_SHARDS = 4
"""A worker reads a row group itself if that is no larger than this many shards."""
_REPEATING_ENCODINGS = {"RLE_DICTIONARY", "PLAIN_DICTIONARY", "DELTA_BYTE_ARRAY"}


@dataclass(frozen=True)
class _RowGroups:
    source: Input
    groups: range
    rows: range
    options: ReadOptions
    run: bytes
    """Tells this reading of the file from an earlier one, whose footer may be out of date."""

    def __call__(self) -> Batch:
        batches, size = [], 0
        try:
            for batch in _record_batches(self._open(), self.groups):
                batches.append(batch)
                size += _size(batch)
                if size > 2 * _WORKER_SHARDS * self.options.shard_bytes:
                    raise TooLarge
            if (count := sum(map(len, batches))) != len(self.rows):
                raise ValueError(f"found {count:,} rows")
        except MemoryError:
            raise
        except (Damage, *_ERRORS) as error:
            return _unread(self.rows, error)
        return to_batch(_joined(batches), self.rows.start, self.options.max_record_bytes)

    def split(self) -> Iterator[ShardWork]:
        row = self.rows.start
        try:
            with _corruption("Parquet"):
                parquet = self._open()
            for work, end in _sliced_groups(parquet, self.groups, self.rows, self.options):
                yield work
                row = end
        except Damage as damage:
            yield _unread(range(row, self.rows.stop), damage)

    def _open(self) -> Any:
        return _parquet(RangeFile(self.source), _footer(self.source, self.run))


def _read_slice(data: bytes, first_row: int, limit: int) -> Batch:
    return to_batch(_joined(list(pa.ipc.open_stream(data))), first_row, limit)


def _unread(rows: range, error: Exception) -> Batch:
    cause, fix = (error.cause, error.fix) if isinstance(error, Damage) else (describe(error), Damage("").fix)
    message = f"rows {rows.start + 1:,} to {rows.stop:,} are unread: {cause.rstrip('.')}. {fix}"
    return Batch(skipped_records=len(rows), damage=(rows.start + 1, message))


@contextmanager
def _corruption(kind: str, line: int = 0) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # Arrow's is an ArrowException too, and says nothing of the file.
        raise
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
        parquet = _parquet(seekable(source, stream, plain, options))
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
                yield Batch(skipped_records=len(rows)), end
            elif direct and size <= _WORKER_SHARDS * options.shard_bytes and len(rows) <= MAX_RECORDS:
                yield _RowGroups(source, indices, rows, options, run), end
            else:
                for work, row in _sliced_groups(parquet, indices, rows, options):
                    yield work, stored * row // total

    return schema, pieces()


def _runs(sizes: list[tuple[int, int]], shard_bytes: int) -> Iterator[tuple[range, range, int]]:
    """Neighbouring row groups that fit one shard: their indices, their rows and their size."""
    indices, rows, total = range(0), range(0), 0
    for index, (count, size) in enumerate(sizes):
        if rows and (total + size > shard_bytes or len(rows) + count > MAX_RECORDS):
            yield indices, rows, total
            indices, rows, total = range(index, index), range(rows.stop, rows.stop), 0
        indices, rows = range(indices.start, index + 1), range(rows.start, rows.stop + count)
        total += size
    if rows:
        yield indices, rows, total


def _record_batches(parquet: Any, indices: range) -> Iterator[Any]:
    """The rows of these groups, so few at a time that repeated values cannot fill the memory."""
    for index in indices:
        group = parquet.metadata.row_group(index)
        if not (rows := group.num_rows):
            continue
        # Where a column stores a repeated value once, any of its values may be as long as the whole column.
        largest_row = sum(
            column.total_uncompressed_size * max(column.num_values // rows, 1)
            if column.physical_type == "BYTE_ARRAY" and _REPEATING_ENCODINGS.intersection(column.encodings)
            else max(column.total_uncompressed_size, 8 * column.num_values) // rows
            for column in map(group.column, range(group.num_columns))
        )
        safe = 16 * MIB // max(largest_row, 1)
        worthwhile = min(MIB // 16 * rows // max(group.total_byte_size, 1), 128)  # Each step has its cost.
        step = min(max(safe, worthwhile, 1), MAX_RECORDS)
        yield from parquet.iter_batches(step, row_groups=[index], use_threads=False)


def _size(batch: Any) -> int:
    """Of a batch from Parquet, which shares no buffers with another."""
    return int(row_sizes(batch).sum() if _shares_values(batch.schema) else batch.get_total_buffer_size())


def _shares_values(schema: Any) -> bool:
    types = str(schema.types)
    return "dictionary<" in types or "_view" in types


def _joined(batches: list[Any]) -> Any:
    table = pa.Table.from_batches(batches)
    return table if _shares_values(table.schema) else table.combine_chunks()


def _sliced_groups(parquet: Any, indices: range, rows: range, options: ReadOptions) -> Pieces:
    """Work, and the row at which it ends."""
    held: list[Any] = []
    row, size, count = rows.start, 0, 0
    try:
        stored = sum(parquet.metadata.row_group(index).total_byte_size for index in indices)
        if stored > options.give_up_bytes * len(rows):
            cause = f"a row is larger than {size_text(options.give_up_bytes)}"
            raise Damage(cause, "If it really is, raise --max-record-size.")
        for batch in _record_batches(parquet, indices):
            for part, weight in _parts(batch, _size(batch), options):
                if held and (size + weight > options.shard_bytes or count + len(part) > MAX_RECORDS):
                    yield _slice(held, row, options), row + count
                    row, held, size, count = row + count, [], 0, 0
                held.append(part)
                size, count = size + weight, count + len(part)
        if row + count != rows.stop:
            raise ValueError("the row group ends early")
        yield _slice(held, row, options), rows.stop
    except ReadFailure as failure:
        failure.line = row + 1
        raise
    except MemoryError:
        raise
    except (Damage, *_ERRORS) as error:
        yield _unread(range(row, rows.stop), error), rows.stop


def _parts(batch: Any, size: int | None, options: ReadOptions) -> Iterator[tuple[Any, int]]:
    """A record batch in parts that fit a shard once they are decoded, each with that size."""
    if size is not None and size <= options.shard_bytes:
        yield batch, size
        return
    start, before = 0, np.concatenate(([0], np.cumsum(row_sizes(batch))))
    while start < len(batch):
        stop = int(np.searchsorted(before, before[start] + options.shard_bytes, "right")) - 1
        stop = min(max(stop, start + 1), start + MAX_RECORDS)
        yield batch.slice(start, stop - start), int(before[stop] - before[start])
        start = stop


def _slice(parts: list[Any], first_row: int, options: ReadOptions) -> ShardWork:
    schema, sink = without_views(parts[0].schema), io.BytesIO()
    with pa.ipc.new_stream(sink, schema) as writer:
        writer.write_table(cast(pa.Table.from_batches(parts), schema))
    return partial(_read_slice, sink.getvalue(), first_row, options.max_record_bytes)


def open_arrow_file(source: Input, stream: Stream, plain: bool, options: ReadOptions) -> tuple[Any, Pieces]:
    with _corruption("Arrow"):
        reader = pa.ipc.open_file(seekable(source, stream, plain, options))
        count, stored = reader.num_record_batches, source.size or stream.position
        batches = ((reader.get_batch(index), stored * (index + 1) // count) for index in range(count))
        return _checked(reader.schema), arrow_pieces(batches, options)


def open_arrow_stream(stream: Stream, options: ReadOptions) -> tuple[Any, Pieces]:
    def batches() -> Iterator[tuple[Any, int]]:
        for batch in reader:
            yield batch, stream.position
        if stream.peek(1):
            raise Damage("more data follows the Arrow stream", "Keep each stream in a file of its own.")
        stream.raise_damage(0)

    with _corruption("Arrow"):
        reader = pa.ipc.open_stream(_Exact(stream))
        return _checked(reader.schema), arrow_pieces(batches(), options)


def _checked(schema: Any) -> Any:
    """Raises for a corrupt column name, which Arrow itself notices only when the name is used."""
    pickle.dumps(schema)
    return schema


def arrow_pieces(batches: Iterable[tuple[Any, int]], options: ReadOptions) -> Pieces:
    row = start = 0
    remaining = iter(batches)
    while True:
        with _corruption("Arrow", row + 1):
            batch, end = next(remaining, (None, 0))
            if batch is None:
                return
            batch.validate(full=True)  # Arrow trusts the offsets in a file, and bad ones crash the process.
            done = 0
            for part, _ in _parts(batch, None, options):
                work, done = _slice([part], row + done, options), done + len(part)
                yield work, start + (end - start) * done // len(batch)
        row, start = row + len(batch), end


class _Exact(io.RawIOBase):
    """Arrow would take a file that is cut off between two batches for a whole one."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._stream.read_exactly(size, "the Arrow file")
