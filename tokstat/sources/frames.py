"""Data that is in memory: data frames, Arrow tables, `datasets` objects and any iterable of records."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from tokstat.errors import TokstatError, describe
from tokstat.sources.model import Damage, FileLayout, ReadOptions, Shard
from tokstat.sources.objects import plan_records

_ROWS = 1024
"""How many rows of a frame are taken out at a time."""


def _is(data: Any, module: str, *names: str) -> bool:
    """Without importing the library: if the caller has not, the data is not of its kind."""
    library = sys.modules.get(module)
    return library is not None and isinstance(data, tuple(getattr(library, name) for name in names))


def is_frame(data: Any) -> bool:
    return (
        _is(data, "pandas", "DataFrame")
        or _is(data, "polars", "DataFrame", "LazyFrame")
        or _is(data, "pyarrow", "Table", "RecordBatch", "RecordBatchReader")
        or _is(data, "datasets", "Dataset", "IterableDataset")
    )


def splits(data: Any) -> dict[str, Any] | None:
    """The frames of a `DatasetDict`, or of any dict of frames, by name."""
    if isinstance(data, Mapping) and data and all(map(is_frame, data.values())):
        return {str(name): frame for name, frame in data.items()}
    return None


class InMemory:
    """A frame or an iterable of records, which may be readable only once."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self._started: Iterator[Shard] | None = None
        arrow = _arrow_batches(data.clear() if _is(data, "polars", "DataFrame", "LazyFrame") else data)
        self.schema: Any = arrow and arrow[0]
        """None for data that Arrow does not hold."""

    def shards(self, options: ReadOptions) -> Iterator[Shard]:
        """They count as file 0, and a record's line is its position plus one."""
        started, self._started = self._started, None
        return started or _plan(self._data, options)

    def first(self, options: ReadOptions) -> Any:
        """The first record, or None. Its shard is kept for the next call of `shards`."""
        shards = self.shards(options)
        ahead = [*islice(shards, 1)]
        self._started = chain(ahead, shards)
        return next((value for shard in ahead for value in shard.read().values), None)


def _plan(data: Any, options: ReadOptions) -> Iterator[Shard]:
    if not (arrow := _arrow_batches(data)):
        yield from plan_records(_pandas_records(data) if _is(data, "pandas", "DataFrame") else data, options)
        return
    from tokstat.sources.tables import arrow_pieces

    schema, batches = arrow
    try:
        for work, _ in arrow_pieces(((batch, 0) for batch in batches), options):
            yield Shard(0, 0, work, "arrow table", FileLayout("arrow", schema=schema))
    except Damage as damage:
        raise TokstatError(f"cannot read the Arrow data: {describe(damage.__cause__ or damage)}.") from damage


def _arrow_batches(data: Any) -> tuple[Any, Iterable[Any]] | None:
    """The schema and the rows of data that Arrow holds. Workers turn those into records, as for a file."""
    if _is(data, "polars", "DataFrame", "LazyFrame"):
        data = data.lazy().collect().to_arrow()
    elif _is(data, "datasets", "Dataset"):
        if data.format["type"] or data.format["columns"] != data.column_names:
            return None  # Its records are what its format or transform makes of the stored rows.
        tables = data.with_format("arrow").iter(_ROWS)
        return data.data.schema, (one for table in tables for one in table.combine_chunks().to_batches())
    if _is(data, "pyarrow", "Table"):
        return data.schema, data.to_batches()
    if _is(data, "pyarrow", "RecordBatch"):
        return data.schema, [data]
    return (data.schema, data) if _is(data, "pyarrow", "RecordBatchReader") else None


def _pandas_records(frame: Any) -> Iterator[dict[str, Any]]:
    """Not through Arrow, which refuses a column of mixed types. An empty cell is a key that is absent."""
    names = [*map(str, frame.columns)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise TokstatError(f"the data frame has two columns called {twice!r}. Rename or drop one.")
    for start in range(0, len(frame), _ROWS):
        part = frame.iloc[start : start + _ROWS]
        for row, filled in zip(part.to_numpy(object).tolist(), part.notna().to_numpy().tolist(), strict=True):
            yield {name: value for name, value, there in zip(names, row, filled, strict=True) if there}
