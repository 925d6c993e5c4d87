"""What the inputs' containers say of their columns, which records do not carry."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tokstat.sources import hints
from tokstat.sources.features import Feature, arrow_features
from tokstat.sources.model import Batch, FileLayout, Input, ReadOptions
from tokstat.sources.planner import layout_of, plan


class StoredColumns:
    def __init__(self, inputs: Sequence[Input], options: ReadOptions) -> None:
        self._inputs, self._options = [source for source in inputs if not source.rows], options

    @cached_property
    def _layouts(self) -> list[tuple[Input, FileLayout]]:
        found = []
        for source in self._inputs:
            if source.memory and source.memory.schema is not None:
                found.append((source, FileLayout("arrow", schema=source.memory.schema, arrow_file=True)))
            elif layout := layout_of(source, self._options):
                found.append((source, layout))
        return found

    @cached_property
    def _tables(self) -> list[tuple[Input, FileLayout]]:
        """One for each schema."""
        distinct: dict[Any, tuple[Input, FileLayout]] = {}
        for source, layout in self._layouts:
            if layout.schema is not None:
                distinct.setdefault(layout.schema.serialize().to_pybytes(), (source, layout))
        return [*distinct.values()]

    @property
    def tables(self) -> list[FileLayout]:
        return [layout for _, layout in self._tables]

    def json_columns(self) -> set[str]:
        """Those that hold JSON, in which values need no common type."""
        return {field.name for one in self.tables for field in one.schema if "arrow.json" in str(field.type)}

    def with_null_columns(self, written: list[str]) -> list[str]:
        """The columns to write, in the inputs' order. A record lacks those that were null in its row.

        It also lacks those of a shape that it no longer has, and such a column must not come back.
        """
        columns = []
        for source, layout in self._tables:
            absent = {*layout.schema.names}.difference(written)
            rows = [one for one in self._start(source).values if isinstance(one, dict)] if absent else []
            for name in layout.schema.names:
                filled = [name in row for row in rows]
                is_read = name.lower() in hints.RECORD_KEYS or name in self._options.fields
                was_there = (all(filled) or (is_read and any(filled))) if rows else is_read
                if not (written and name in absent and was_there):
                    columns.append(name)
        return [*dict.fromkeys([*columns, *written])]

    def text_members(self) -> set[str]:
        """The extensions of the members of WebDataset shards that become columns of text."""
        from tokstat.sources.webdataset import text_extensions

        starts = (self._start(source).raw for source, one in self._layouts if one.kind == "webdataset")
        return {extension for raw in starts if raw for extension in text_extensions(raw.records)}

    def _start(self, source: Input) -> Batch:
        shards = () if source.kind == "pipe" else plan([source], self._options)
        return next((batch for shard in shards for _, batch in shard.batches(raw=True)), Batch())


def table_features(source: Input, options: ReadOptions) -> dict[str, Feature]:
    """Empty unless the input is Parquet or Arrow."""
    tables = StoredColumns([source], options).tables
    return arrow_features(tables[0].schema) if tables else {}
