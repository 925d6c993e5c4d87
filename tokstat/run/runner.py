"""One pass over the data."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from tokstat.errors import TokstatError
from tokstat.findings import FLAG
from tokstat.formats import absent_fields
from tokstat.measure.recipe import Recipe
from tokstat.measure.summarize import Questions, Rows
from tokstat.run.executors import execute
from tokstat.run.job import Job, prepare, provenance, read_options
from tokstat.run.settings import Settings
from tokstat.run.worker import Result, Task
from tokstat.sources import Batch, Input, Shard, find_inputs, plan, plan_records
from tokstat.stats.duplicates import Seen
from tokstat.stats.summary import EXAMPLES, Example, Summary
from tokstat.text import suggest

MOST_GROUPS = 10_000
Observer = Callable[[Input, Rows, Batch], None]
"""Sees every record, shard by shard and in input order, with true lines and duplicates flagged."""


@dataclass
class Outcome:
    summary: Summary
    about: dict[str, Any]
    """What a report says of the run, apart from its figures. Plain JSON."""


class Run:
    """Finds the inputs and the tokenizer on creation, so that a mistake in either shows before any work."""

    def __init__(self, data: Any, settings: Settings) -> None:
        self.settings, self.options = settings, read_options(settings)
        data = _unfold(data)
        paths = _paths(data)
        self._records: Iterable[Any] | None = data if paths is None else None
        if paths is None and settings.part:
            raise TokstatError("shard needs files: records in memory cannot be shared out.")
        passed_over: list[str] = []
        self.inputs = (
            find_inputs(paths, self.options, passed_over)
            if paths
            else [Input("<records>", None, os.getcwd(), "-", "pipe")]
        )
        self.reads_files = paths is not None
        self.recipe, self.notices = prepare(settings)
        self.notices += _unused_arguments(self.recipe, settings)
        self._absent = absent_fields((), settings.fields)
        if passed_over:
            more = f" and {len(passed_over) - 3:,} more" if len(passed_over) > 3 else ""
            self.notices.append(f"Not read: {', '.join(passed_over[:3])}{more}. Name a file to count it.")

    def shards(self, positions: bool = False) -> Iterator[Shard]:
        if self._records is not None:
            return plan_records(self._records, self.options)
        return plan(self.inputs, self.options, self.settings.part, positions)

    def go(
        self,
        observers: Sequence[Observer] = (),
        *,
        rows: bool = False,
        raw: bool = False,
        progress: bool = False,
    ) -> Outcome:
        """With `rows`, observers get breakdowns and true indexes; with `raw`, the stored records."""
        settings, tokenizer = self.settings, self.recipe.tokenizer
        questions = Questions(
            settings.truncate == "left",
            tuple(settings.thinking_budget),
            settings.group_by,
            tokenizer.context,
            rows,
        )
        summary, seen = Summary(), Seen()
        lines, records = Counter[int](), Counter[int]()
        results: Any = execute(Job(self.recipe, questions, raw), self._tasks(rows), settings)
        with closing(results), self._progress(progress) as advance:
            for task, result in results:
                file = task.shard.file
                records[file] += result.batch.skipped_records
                _flag_duplicates(result, file, seen)
                result.summary.shift(lines[file], records[file])
                result.rows.line += lines[file]
                result.rows.first_index = records[file]
                summary.add(result.summary)
                if len(summary.groups) > MOST_GROUPS:
                    raise TokstatError(
                        f"--group-by {settings.group_by} has over {MOST_GROUPS:,} values. "
                        "Choose a field with few, such as a source or a language."
                    )
                for observer in observers:
                    observer(self.inputs[file], result.rows, result.batch)
                lines[file] += result.batch.line_span
                records[file] += len(result.rows.line)
                advance(task.shard.weight)
        summary.sums.update(f"field:{name}" for name in settings.fields if name not in self._absent)
        return Outcome(summary, self._about())

    def _tasks(self, positions: bool) -> Iterator[Task]:
        left = self.settings.max_samples
        for shard in self.shards(positions):
            folder = self.inputs[shard.file].folder
            if self._absent:  # Usually the first shard settles it.
                self._absent = absent_fields(shard.read().values[:left], self._absent)
            # Decoding twice is cheap beside counting, and keeps workers from running past the end.
            if left is not None and (size := len(shard.read().values)) >= left:
                yield Task(shard, folder, left)
                return
            left = left and left - size
            yield Task(shard, folder)

    @contextmanager
    def _progress(self, shown: bool) -> Iterator[Callable[[int], Any]]:
        if not shown:
            yield int
            return
        from tqdm import tqdm

        sizes = [source.size for source in self.inputs]
        known = None not in sizes and self.settings.max_samples is None
        total = sum(filter(None, sizes)) // (self.settings.part or (0, 1))[1] if known else None
        with tqdm(total=total, unit="B", unit_scale=True, leave=False, delay=0.3, desc="Counting") as bar:
            yield bar.update

    def _about(self) -> dict[str, Any]:
        tokenizer, part = self.recipe.tokenizer, self.settings.part
        inputs = [{"name": source.name, "size": source.size} for source in self.inputs]
        return {
            "tokenizer_type": tokenizer.kind,
            "model_name": tokenizer.name,
            "exact_tokenizer": tokenizer.exact,
            "context_length": tokenizer.context,
            "notices": self.notices,
            "provenance": provenance(self.settings, self.recipe)
            | {"inputs": inputs, "shard": part and list(part)},
        }


def _unfold(data: Any) -> Any:
    """An iterator of paths, such as `Path.glob` gives, as a list. One of records stays lazy."""
    if not isinstance(data, Iterator):
        return data
    first = list(islice(data, 1))
    return [*first, *data] if first and isinstance(first[0], os.PathLike) else chain(first, data)


def _paths(data: Any) -> list[str | os.PathLike[str]] | None:
    if isinstance(data, str | os.PathLike):
        return [data]
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise TokstatError("pass paths, or an iterable of records; put a single record in a list.")
    if hasattr(data, "columns") and hasattr(data, "dtypes"):
        raise TokstatError(
            "a data frame iterates over its columns. Pass its rows, as in frame.to_dict('records')."
        )
    if isinstance(data, list | tuple) and data and all(isinstance(item, str | os.PathLike) for item in data):
        return list(data)
    return None


def _unused_arguments(recipe: Recipe, settings: Settings) -> list[str]:
    """Jinja ignores a variable that it does not use, a misspelt one included."""
    if not (settings.template_args and recipe.templates):
        return []
    words = {word for source in recipe.templates.values() for word in re.findall(r"\w+", source)}
    return [
        f"The chat template does not use {name!r}, so setting it has no effect.{suggest(name, words)}"
        for name in map(str, settings.template_args)
        if name not in words
    ]


def _flag_duplicates(result: Result, file: int, seen: Seen) -> None:
    rows = result.rows
    counted = np.flatnonzero(rows.total >= 0)
    repeats = counted[seen.repeats(rows.digest[counted])]
    if len(repeats):
        rows.flags[repeats] |= FLAG["duplicate"]
        first = repeats[:EXAMPLES].tolist()
        examples = [Example(file, int(rows.line[at]), at, "repeats an earlier record") for at in first]
        result.summary.note("duplicate", len(repeats), examples)
