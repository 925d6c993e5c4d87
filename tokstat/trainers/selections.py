"""The records that a config takes of its datasets."""

from collections.abc import Sequence
from typing import Any

from tokstat.errors import TokstatError
from tokstat.trainers.base import Context, Selection
from tokstat.trainers.config import Config

BUILDERS = {
    ".json": "json",
    ".jsonl": "json",
    ".csv": "csv",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".txt": "text",
}
"""The builder that LLaMA-Factory and ms-swift choose for a file's suffix."""


def load(context: Context, config: Config, key: str, path: str, **arguments: Any) -> list[Selection]:
    """`Context.load`, with errors that name the option `key`."""
    try:
        return context.load(path, **arguments)
    except TokstatError as error:
        raise config.error(key, f"cannot be read: {error}") from error


def size(context: Context, selections: Sequence[Selection]) -> int:
    return sum(_size(context, one) for one in selections)


def head(context: Context, selections: Sequence[Selection], records: int) -> list[Selection]:
    """The first `records` of selections that draw nothing."""
    taken = []
    for at, one in enumerate(selections, 1):
        stop = one.start + records
        taken.append(one._replace(stop=stop if one.stop is None else min(stop, one.stop)))
        if at < len(selections):
            records -= _size(context, taken[-1])
    return taken


def draw(context: Context, selections: Sequence[Selection], records: int) -> list[Selection]:
    """`records` at random. Where there are too few, all are repeated and the rest are drawn."""
    sizes = [_size(context, one) for one in selections]
    repeats, rest = divmod(records, sum(sizes)) if any(sizes) else (0, 0)
    if repeats > 1000:
        raise TokstatError(f"drawing {records:,} of {sum(sizes):,} records repeats them over 1,000 times.")
    drawn, left = [*selections] * repeats, sum(sizes)
    for one, available in zip(selections, sizes, strict=True):
        if share := left and round(rest * available / left):
            drawn.append(one._replace(draw=share))
        rest, left = rest - share, left - available
    return drawn


def _size(context: Context, selection: Selection) -> int:
    if selection.draw is not None:
        return selection.draw
    return len(range(context.count(selection.paths))[selection.start : selection.stop])
