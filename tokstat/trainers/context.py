"""What a trainer can ask about the model and the data while it reads its config."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tokstat.backends.base import AUTO
from tokstat.errors import TokstatError, describe
from tokstat.settings import CounterSettings
from tokstat.sources import Input, ReadOptions, Selection, find_inputs, is_array, plan
from tokstat.sources.column_types import START_BYTES
from tokstat.sources.features import Feature
from tokstat.sources.remote import filesystem, require_plain
from tokstat.sources.splits import Splits, as_text
from tokstat.sources.stored_columns import table_features
from tokstat.trainers.config import MOST_BYTES, Config
from tokstat.trainers.model import Model, load_model

BUILDERS = {
    ".json": "json",
    ".jsonl": "json",
    ".csv": "csv",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".txt": "text",
}
"""The builder that LLaMA-Factory and ms-swift choose for a file's suffix."""
_MOST_REPEATS = 1000


class Context:
    def __init__(
        self,
        settings: CounterSettings,
        options: ReadOptions,
        given: Sequence[Selection] | None,
        first_in_memory: Callable[[], Any] = dict,
        rewrite: Callable[[Any], Any] | None = None,
        replacements: Sequence[Sequence[Selection]] = (),
    ) -> None:
        """`replacements` are what --per-dataset reads in the place of each of the config's datasets."""
        self.settings, self._options, self._splits = settings, options, Splits(options)
        self._first_in_memory, self._rewrite = first_in_memory, rewrite
        self._replacements = replacements
        self.given = given
        """The data that the user named, which replaces the config's: make one `Dataset` of all of it."""
        self.loaded: Model | None = None
        self.tokenizer_class = AUTO
        """Set it before the model is loaded."""
        self.version = ""
        """The trainer's release whose rules to follow."""

    def load_model(self, **changes: Any) -> Model:
        """The model of the settings, once these options are changed in them."""
        self.settings = self.settings.replace(**changes)
        self.loaded = load_model(self.settings, self.tokenizer_class)
        return self.loaded

    def model(self, config: Config, key: str, revision: str | None = None) -> Model:
        """The model that the option `key` names, unless the user named another. Call it once."""
        config.ignore(key)  # The report records the tokenizer by its content.
        if self.settings.model or self.settings.tokenizer:
            return self.load_model()
        if not isinstance(name := config.values.get(key), str) or not name:
            raise config.error(key, "is missing, or is not a name. Set it, or pass --model")
        try:
            return self.load_model(model=name, revision=self.settings.revision or revision)
        except TokstatError as error:
            raise config.error(key, f"cannot be used: {error}") from error

    def read_lines_as_rows(self) -> None:
        """Trainers load a `.txt` file with a row for each line."""
        self.given = self.given and [
            one._replace(inputs=[as_text(source, self._options) for source in one.inputs])
            for one in self.given
        ]

    def files(self, path: str) -> list[Input]:
        """The data files of a path, folder, pattern or URL."""
        require_plain(path)
        found = find_inputs([path], self._options)
        if pipe := next((source for source in found if source.kind == "pipe"), None):
            raise TokstatError(f"{pipe.name} is not a regular file.")
        return found

    def load(
        self, config: Config, key: str, path: str, split: str = "train", **arguments: Any
    ) -> list[Selection]:
        """What `datasets.load_dataset` gives for these arguments. Errors name the option `key`."""
        try:
            return self._splits.load(path, split, **arguments)
        except TokstatError as error:
            raise config.error(key, f"cannot be read: {error}") from error

    def read_text(self, path: str) -> str | None:
        """A small file, local or remote, or None if there is none."""
        require_plain(path)
        try:
            store, name = filesystem(path, self._options.storage_options) if "://" in path else (None, path)
            if store is None and not os.path.isfile(path):
                return None
            with (open if store is None else store.open)(name, "rb") as file:
                if len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
                    raise ValueError(f"it has over {MOST_BYTES >> 20} MiB")
            return str(data, "utf-8-sig").replace("\r\n", "\n")
        except FileNotFoundError:
            return None
        except TokstatError:
            raise
        except Exception as error:  # Each driver has exceptions of its own.
            raise TokstatError(f"cannot read {path}: {describe(error)}.") from error

    def named_text(self, config: Config, key: str, path: str) -> str:
        """The same for a file that the option `key` names, which has to exist."""
        if (text := self.read_text(path)) is None:
            raise config.error(key, f"names the file {path}, which does not exist")
        return text

    def sample(self, selections: Sequence[Selection]) -> Mapping[str, Any]:
        """The first record, or nothing."""
        files = [source for one in selections[:1] for source in one.inputs[:1] if source.kind != "pipe"]
        batches = (batch for shard in plan(files, self._options) for _, batch in shard.batches())
        values = next((batch.values for batch in batches if batch.values), None) or [self._first_in_memory()]
        if self._rewrite:
            values = [
                *map(self._rewrite, [one for one in values if isinstance(one, Mapping | list)][:1] or [{}])
            ]
        return next((value for value in values if isinstance(value, Mapping)), {})

    def columns(self, selections: Sequence[Selection], whole_array: bool = True) -> list[str]:
        """Those of a table, or of the start of JSON. `datasets` gives a record None for any that it lacks.

        Without `whole_array`, only the start of a JSON array is read too.
        """
        files = [source for one in selections for source in one.inputs]
        if self._rewrite or not files or files[0].kind == "pipe":
            return []
        # Among several paths of the user's, what all records of the first have binds no other.
        apart = self.given is not None and len(files) > 1
        found, records, size = Counter[str](), 0, 0
        for shard in plan(files[:1], self._options):
            if size >= START_BYTES and not (whole_array and is_array(shard.container)):
                break
            for _, batch in shard.batches(raw=True):
                if batch.raw and hasattr(table := batch.raw.records, "column_names"):
                    return [name for name in table.column_names if not apart or table[name].null_count]
                if not batch.container.startswith("json"):
                    return []
                found.update(name for one in batch.values if type(one) is dict for name in one)
                records += len(batch.values)
            size += shard.weight
        return [name for name, count in found.items() if not apart or count < records]

    def data_of(self, dataset: int, selections: Sequence[Selection]) -> Sequence[Selection]:
        """What will be read as the config's dataset with this index, which itself names `selections`."""
        return self._replacements[dataset] if dataset < len(self._replacements) else selections

    def first_features(self, selections: Sequence[Selection]) -> dict[str, Feature]:
        """Those of the first of several tables, to which `datasets` casts the others."""
        files = [source for one in selections for source in one.inputs]
        if len(files) < 2 or files[0].kind == "pipe":
            return {}
        return table_features(files[0], self._options)

    def absent_columns(self, selections: Sequence[Selection], names: Iterable[str]) -> list[str]:
        """Those of these that the data, as it is stored, has in no record."""
        if self._rewrite or not (first := self.sample(selections)):
            return []
        found = self.columns(selections) if (lacking := [name for name in names if name not in first]) else []
        return [name for name in lacking if name not in found]

    def size(self, selections: Sequence[Selection]) -> int:
        """Their records. It takes a pass over the data."""
        return sum(self._available(one) if one.draw is None else one.draw for one in selections)

    def _available(self, selection: Selection) -> int:
        names = [source.name for source in selection.inputs if source.kind == "pipe"]
        if names or not selection.inputs:
            raise TokstatError(
                f"the config needs the number of records, and {names[0] if names else 'records in memory'} "
                "can be read only once. Pass a file."
            )
        return len(range(self._splits.count(selection.inputs))[selection.start : selection.stop])

    def head(self, selections: Sequence[Selection], records: int) -> list[Selection]:
        """The first `records` of selections that draw nothing."""
        taken = []
        for at, one in enumerate(selections, 1):
            stop = one.start + records
            taken.append(one._replace(stop=stop if one.stop is None else min(stop, one.stop)))
            if at < len(selections):
                records -= self._available(taken[-1])
        return taken

    def draw(self, selections: Sequence[Selection], records: int) -> list[Selection]:
        """`records` at random. Where there are too few, all are repeated and the rest are drawn."""
        sizes = [*map(self._available, selections)]
        left = sum(sizes)
        repeats, rest = divmod(records, left) if left else (0, 0)
        if repeats > _MOST_REPEATS:
            raise TokstatError(f"drawing {records:,} of {left:,} records repeats them over 1,000 times.")
        drawn = [*selections] * repeats
        for one, available in zip(selections, sizes, strict=True):
            if share := left and round(rest * available / left):
                drawn.append(one._replace(draw=share, pool=available))
            rest, left = rest - share, left - available
        return drawn


def names_of(selections: Sequence[Selection]) -> str:
    return ", ".join(source.name for one in selections for source in one.inputs)
