"""The data that a trainer's config names, as its `Context` sees it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tokstat.errors import TokstatError, describe
from tokstat.sources import Input, ReadOptions, find_inputs, plan
from tokstat.sources.remote import filesystem, require_plain
from tokstat.sources.splits import Splits, as_text
from tokstat.trainers.base import Selection
from tokstat.trainers.config import MOST_BYTES

_ONLY_ONCE = "the config needs the number of records, and {} can be read only once. Pass a file."


class TrainerData:
    def __init__(
        self,
        options: ReadOptions,
        given: Sequence[Input] | None = None,
        first_record: Any = None,
    ) -> None:
        """`given` replaces the config's data. Records in memory have none, but a `first_record`."""
        self._options, self._first_record = options, first_record
        self._found = {source.name: as_text(source, options) for source in given or ()}
        self._splits = Splits(options)
        self.paths = None if given is None else [source.name for source in given]

    def inputs(self, paths: Sequence[str]) -> list[Input]:
        names = (name for path in paths for name in ([path] if path in self._found else self.files(path)))
        return [self._found[name] for name in names]

    def files(self, path: str) -> list[str]:
        require_plain(path)
        found = find_inputs([path], self._options)
        if pipe := next((source for source in found if source.kind == "pipe"), None):
            raise TokstatError(f"{pipe.name} is not a regular file.")
        self._found |= {source.name: source for source in found}
        return [source.name for source in found]

    def load(self, path: str, split: str = "train", **arguments: Any) -> list[Selection]:
        slices = self._splits.load(path, split, **arguments)
        return [Selection(tuple(map(self._remember, inputs)), start, stop) for inputs, start, stop in slices]

    def _remember(self, source: Input) -> str:
        """A name by which `inputs` finds it. Two subsets may take different rows of one file."""
        name = source.name
        while self._found.setdefault(name, source).rows is not source.rows:
            name += "'"
        return name

    def read_text(self, path: str) -> str | None:
        require_plain(path)
        try:
            if "://" in path:
                store, name = filesystem(path, self._options.storage_options)
                with suppress(FileNotFoundError), store.open(name, "rb") as file:
                    return _decoded(file.read(MOST_BYTES + 1))
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    return _decoded(file.read(MOST_BYTES + 1))
        except TokstatError:
            raise
        except Exception as error:  # Each driver has exceptions of its own.
            raise TokstatError(f"cannot read {path}: {describe(error)}.") from error
        return None

    def sample(self, paths: Sequence[str]) -> Mapping[str, Any]:
        sources = [source for source in self.inputs(paths[:1]) if source.kind != "pipe"]
        batches = (batch for shard in plan(sources, self._options) for _, batch in shard.batches())
        values = next((batch.values for batch in batches if batch.values), [self._first_record])
        return next((value for value in values if isinstance(value, Mapping)), {})

    def count(self, paths: Sequence[str]) -> int:
        if not paths:
            raise TokstatError(_ONLY_ONCE.format("records in memory"))
        inputs = self.inputs(paths)
        if pipe := next((source for source in inputs if source.kind == "pipe"), None):
            raise TokstatError(_ONLY_ONCE.format(pipe.name))
        return self._splits.count(inputs)


def _decoded(data: bytes) -> str:
    if len(data) > MOST_BYTES:
        raise ValueError(f"it has over {MOST_BYTES >> 20} MiB")
    return data.decode("utf-8-sig").replace("\r\n", "\n")
