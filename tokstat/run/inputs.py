"""What a caller passes as data: paths, or records in memory."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from tokstat.errors import TokstatError
from tokstat.settings.commands import FrameLike
from tokstat.sources import Input, hints
from tokstat.sources.frames import InMemory, is_frame, splits


class NamedData(NamedTuple):
    """Paths and records in memory, for one run."""

    paths: list[str | os.PathLike[str]]
    collections: dict[str, Any]


Data = str | os.PathLike[str] | Iterable[Any] | FrameLike | None
"""None stands for the datasets of a trainer's config."""


def classify(data: Any) -> tuple[list[str | os.PathLike[str]], dict[str, Any]]:
    """The paths, or else the collections of records by name."""
    if isinstance(data, NamedData):
        return data.paths, dict(data.collections)
    if isinstance(data, str | os.PathLike):
        return [data], {}
    if frames := {"<records>": data} if is_frame(data) else splits(data):
        return [], frames
    if isinstance(data, Iterator):  # Paths, as from `glob.iglob`, are listed. Records stay lazy.
        first = list(islice(data, 1))
        data = [*first, *data] if any(map(_is_path, first)) else chain(first, data)
    if isinstance(data, list | tuple) and data and all(isinstance(item, str | os.PathLike) for item in data):
        return list(data), {}
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise TokstatError(
            "pass paths, a data frame or an iterable of records; put a single record in a list."
        )
    if hasattr(data, "columns") and hasattr(data, "dtypes"):
        raise TokstatError("that kind of data frame is not known. Convert it to pandas, Polars or Arrow.")
    return [], {"<records>": data}


def _is_path(item: Any) -> bool:
    return isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.exists(item))


def classify_evaluation(given: Iterable[Any]) -> tuple[list[str | os.PathLike[str]], dict[str, Any]]:
    """As `classify`, for the items of `against`. Each is a path, a collection of records or one record."""
    paths, records, collections = [], [], list[Any]()
    for item in given:
        if hints.is_conversation(item) or (isinstance(item, Mapping) and not splits(item)):
            records.append(item)
        else:
            own_paths, named = classify(item)
            paths += own_paths
            collections += named.values()
    if records:
        collections.append(records)
    if len(collections) == 1:
        return paths, {"<against>": collections[0]}
    return paths, {f"<against {number}>": one for number, one in enumerate(collections, 1)}


def memory_inputs(collections: Mapping[str, Any]) -> list[Input]:
    return [
        Input(name, None, os.getcwd(), "-", "pipe", memory=InMemory(data))
        for name, data in collections.items()
    ]
