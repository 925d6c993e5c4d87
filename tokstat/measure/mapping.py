"""Adding a counter's columns to what `datasets.map` passes it."""

from collections.abc import Callable, Container, Mapping
from typing import Any

from tokstat.errors import TokstatError
from tokstat.measure.rows import COLUMNS, LENGTHS, arrow_type
from tokstat.segments import LABELS

Measure = Callable[[list[Any]], dict[str, list[Any]]]


class _Column(list[Any]):
    """A list that keeps its type in Arrow, even where a whole batch has no value in it."""

    def __init__(self, name: str, values: list[Any]) -> None:
        super().__init__(values)
        self._name = name

    def __arrow_array__(self, type: Any = None) -> Any:
        import pyarrow as pa

        return pa.array([*self], type or arrow_type(self._name))


def add_columns(given: Any, measure: Measure) -> Any:
    table = given if hasattr(given, "append_column") else _unchanged_table(given)
    if table is not None:
        # Read from the table, media is not decoded.
        taken, columns = table.column_names, _measured(table.to_pylist(), measure)
    elif not isinstance(given, Mapping):
        raise TokstatError("call a TokenCounter through Dataset.map. For one record, use count or measure.")
    elif _is_batch(given):
        records = [dict(zip(given, values, strict=True)) for values in zip(*given.values(), strict=True)]
        taken, columns = [*given], _measured(records, measure)
    else:
        return {_free_name(name, given): values[0] for name, values in measure([dict(given)]).items()}
    added = {_free_name(name, taken): _Column(name, values) for name, values in columns.items()}
    if table is None or type(given).__name__ == "LazyBatch":
        return added
    for name, column in added.items():  # A single row has its types only in a table.
        table = table.append_column(name, column.__arrow_array__())
    return table


def _unchanged_table(given: Any) -> Any:
    """What a lazy row or batch of `datasets` stands for, unless the caller may have changed it."""
    table = getattr(given, "pa_table", None)
    untouched = getattr(given, "keys_to_format", None)
    return table if table is not None and untouched == {*given} == {*table.column_names} else None


def _measured(records: list[Any], measure: Measure) -> dict[str, list[Any]]:
    return measure(records) if records else {name: [] for name in COLUMNS}


def _free_name(name: str, taken: Container[str]) -> str:
    """A trainer would read a column such as `image` or `prompt`, and the dataset's own must stay."""
    if name in LABELS or name in LENGTHS:
        name += "_tokens"
    while name in taken:
        name += "_tokens"
    return name


def _is_batch(given: Mapping[str, Any]) -> bool:
    """One record can consist of lists too: of messages, or of ids."""
    columns = given.values()
    if not all(isinstance(column, list) for column in columns) or len({*map(len, columns)}) != 1:
        return False
    firsts = {name: column[0] for name, column in given.items() if column}
    has_turn = any(
        isinstance(first, dict) and ("role" in first or "from" in first) for first in firsts.values()
    )
    return not (has_turn or isinstance(firsts.get("input_ids"), int))
