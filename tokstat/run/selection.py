"""Which records of its files a split or a trainer's config takes, shard by shard."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokstat.errors import TokstatError
from tokstat.measure.trainer_data import TrainerData
from tokstat.settings import Settings
from tokstat.settings.option import Path
from tokstat.sources import Input, ReadOptions, find_inputs
from tokstat.sources.splits import Slice, Splits, is_repository
from tokstat.trainers.base import Selection, Trainer


class Selected(NamedTuple):
    """One selection, among the inputs of a run."""

    dataset: int
    selection: Selection
    first_file: int
    inputs: list[Input]
    available: int
    """The records to draw from, if the selection draws."""

    @property
    def whole(self) -> bool:
        return self.selection[1:] == (0, None, None)


def is_dataset(path: Path, settings: Settings) -> bool:
    """Whether a path stands for the rows that `datasets` finds there, and not for all its files."""
    chooses = settings.split is not None or settings.subset is not None
    return is_repository(os.fspath(path)) or (chooses and os.path.isdir(os.path.expanduser(path)))


def find_named(
    paths: Sequence[Path], settings: Settings, options: ReadOptions, notices: list[str]
) -> list[Selected]:
    """What the paths that the user gave stand for: first the files, and then the splits of each dataset."""
    skipped: list[str] = []
    slices, splits = [], Splits(options)
    if plain := [path for path in paths if not is_dataset(path, settings)]:
        slices.append(Slice(find_inputs(plain, options, skipped)))
        notices += _mixed_splits(slices[0].inputs, plain)
    for path in dict.fromkeys(os.path.expanduser(path) for path in paths if is_dataset(path, settings)):
        slices += splits.of_path(path, settings.split, settings.subset)
    if skipped:
        more = f" and {len(skipped) - 3:,} more" if len(skipped) > 3 else ""
        notices.append(f"Not read: {', '.join(skipped[:3])}{more}. Name a file to count it.")
    found, files = [], 0
    for inputs, start, stop in slices:
        found.append(Selected(0, Selection(tuple(one.name for one in inputs), start, stop), files, inputs, 0))
        files += len(inputs)
    return found


def find_evaluation(paths: Sequence[Path], options: ReadOptions) -> list[Input]:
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


def _mixed_splits(inputs: Sequence[Input], paths: Sequence[Path]) -> list[str]:
    notices = []
    for folder in (os.fspath(path) for path in paths if os.path.isdir(path)):
        below = [one.name.removeprefix(folder) for one in inputs if one.name.startswith(folder)]
        words = set(re.findall("[a-z]+", " ".join(below)))
        if "train" in words and words & {"test", "validation", "valid", "val", "dev", "eval"}:
            notices.append(f"All the files of {folder} are counted together. For one split, pass --split.")
    return notices


def find_selected(trainer: Trainer, data: TrainerData) -> list[Selected]:
    """A file that is listed twice is two inputs."""
    found, files = [], 0
    for at, dataset in enumerate(trainer.datasets):
        for one in dataset.selections:
            available = 0 if one.draw is None else len(range(data.count(one.paths))[one.start : one.stop])
            found.append(Selected(at, one, files, data.inputs(one.paths), available))
            files += len(found[-1].inputs)
    return found


class Chooser:
    """Is shown the size of each shard of a selection in turn, and says which records to take."""

    def __init__(self, selected: Selected) -> None:
        _, self._start, self._stop, wanted = selected.selection
        self._wanted, self._available = wanted and min(wanted, selected.available), selected.available
        self._random, self._seen = np.random.default_rng(selected.first_file), 0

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
