"""Which records of its files a split or a trainer's config takes, shard by shard."""

import os
import re
from collections.abc import Sequence

import numpy as np

from tokstat.errors import TokstatError
from tokstat.settings import Settings
from tokstat.settings.option import StrPath
from tokstat.sources import Input, ReadOptions, Selection, find_inputs
from tokstat.sources.splits import Splits, is_repository


def is_dataset(path: StrPath, settings: Settings) -> bool:
    """Whether a path stands for the rows that `datasets` finds there, and not for all its files."""
    chooses = settings.split is not None or settings.subset is not None
    return is_repository(os.fspath(path)) or (chooses and os.path.isdir(os.path.expanduser(path)))


def find_named(
    paths: Sequence[StrPath], settings: Settings, options: ReadOptions, notices: list[str]
) -> list[Selection]:
    """What the paths that the user gave stand for: first the files, and then the splits of each dataset."""
    skipped: list[str] = []
    selections, splits = [], Splits(options)
    if plain := [path for path in paths if not is_dataset(path, settings)]:
        selections.append(Selection(find_inputs(plain, options, skipped)))
        notices += _mixed_splits(selections[0].inputs, plain)
    for path in dict.fromkeys(os.path.expanduser(path) for path in paths if is_dataset(path, settings)):
        selections += splits.of_path(path, settings.split, settings.subset)
    if skipped:
        more = f" and {len(skipped) - 3:,} more" if len(skipped) > 3 else ""
        notices.append(f"Not read: {', '.join(skipped[:3])}{more}. Name a file to count it.")
    return selections


def find_evaluation(paths: Sequence[StrPath], options: ReadOptions) -> list[Input]:
    """The files of `--against`. A repository's training split must not be taken for evaluation data."""
    names = [os.fspath(path) for path in paths]
    found = find_inputs([name for name in names if not is_repository(name)], options)
    for name in filter(is_repository, names):
        try:
            found += [source for one in Splits(options).of_path(name, None, None) for source in one.inputs]
        except TokstatError as error:
            raise TokstatError(
                f"{error} But --split and --subset are for the training data: give --against the files, "
                f"as in {name.rstrip('/')}/**/test*."
            ) from error
    return found


def _mixed_splits(inputs: Sequence[Input], paths: Sequence[StrPath]) -> list[str]:
    notices = []
    for folder in (os.fspath(path) for path in paths if os.path.isdir(path)):
        below = [one.name.removeprefix(folder) for one in inputs if one.name.startswith(folder)]
        words = set(re.findall("[a-z]+", " ".join(below)))
        if "train" in words and words & {"test", "validation", "valid", "val", "dev", "eval"}:
            notices.append(f"All the files of {folder} are counted together. For one split, pass --split.")
    return notices


class Chooser:
    """Is shown the size of each shard of a selection in turn, and says which records to take."""

    def __init__(self, selection: Selection, seed: int) -> None:
        _, self._start, self._stop, wanted, self._available, _ = selection
        self._wanted = wanted and min(wanted, self._available)
        self._random, self._seen = np.random.default_rng(seed), 0

    @property
    def takes_all(self) -> bool:
        """From here on, so that it need not see any further size."""
        return self._stop is None and self._wanted is None and self._seen >= self._start

    @property
    def done(self) -> bool:
        return self._stop is not None and self._seen >= self._stop

    def choose(self, size: int) -> Sequence[int]:
        stop = None if self._stop is None else max(self._stop - self._seen, 0)
        taken = range(size)[max(self._start - self._seen, 0) : stop]
        self._seen += size
        if self._wanted is None or not taken:
            return taken
        drawn = []
        # Knuth's selection sampling: one number for each record, so where shards end makes no difference.
        for at, chance in zip(taken, self._random.random(len(taken)).tolist(), strict=True):
            if chance * self._available < self._wanted:
                drawn.append(at)
                self._wanted -= 1
            self._available -= 1
        return drawn
