"""Records that are already Python objects."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tokstat.errors import RecordError
from tokstat.sources.decode import TOO_DEEP, too_large
from tokstat.sources.model import MAX_DEPTH, MAX_RECORDS, Batch, FileLayout, Raw, ReadOptions, Shard

_PLAIN = (int, float, bool, type(None))


class _Copier:
    """Copies records into plain dicts and lists, since a generator may reuse its own, and weighs them."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0

    def copy(self, value: Any, depth: int = 0) -> Any:
        self.size += len(value) + 2 if isinstance(value, str | bytes) else 2
        if self.size > self.limit:
            raise too_large(self.limit)
        if type(value) is str or type(value) in _PLAIN:
            return value
        if isinstance(value, np.ndarray | np.generic):
            return self.copy(value.tolist(), depth) if value.dtype != np.longdouble else value
        if not isinstance(value, Mapping | list | tuple):
            return value
        if depth >= MAX_DEPTH:
            raise RecordError(TOO_DEEP)
        if isinstance(value, Mapping):
            return {key: self.copy(item, depth + 1) for key, item in value.items()}
        return [self.copy(item, depth + 1) for item in value]


def plan_records(records: Iterable[Any], options: ReadOptions) -> Iterator[Shard]:
    """Shards of Python objects. They count as file 0, and a record's line is its position plus one."""
    layout = FileLayout("python objects")
    return (Shard(0, 0, work, layout.kind, layout) for work in _cut_objects(records, options))


def _cut_objects(records: Iterable[Any], options: ReadOptions) -> Iterator[Batch]:
    batch, size, line = Batch(), 0, 0
    for line, record in enumerate(records, 1):
        copier = _Copier(options.max_record_bytes)
        try:
            batch.values.append(copier.copy(record))
        except RecordError as error:
            batch.values.append(error.with_traceback(None))
        batch.lines.append(line)
        size += copier.size + 64
        if size >= options.shard_bytes or len(batch.values) >= MAX_RECORDS:
            yield replace(batch, raw=Raw(records=batch.values))
            batch, size = Batch(), 0
    if batch.values or not line:
        yield replace(batch, raw=Raw(records=batch.values))
