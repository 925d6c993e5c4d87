"""The datasets that an ms-swift config lists, each as `[hub::]path[:subsets][#records]`."""

import os
import re

from tokstat.sources import Selection
from tokstat.trainers.config import Config
from tokstat.trainers.context import BUILDERS, Context
from tokstat.trainers.loader import Loader

_ENTRY = re.compile(r"(?:(hf|ms)::)?(.*?)(?:#(\d{1,15}))?", re.IGNORECASE | re.DOTALL)


def read_datasets(config: Config, context: Context, shuffled: bool) -> list[tuple[str, list[Selection]]]:
    entries, on_hugging_face = config.texts("dataset", []), config.flag("use_hf", False)
    if context.given is not None:
        return [("data", [*context.given])]
    if not entries:
        raise config.error("dataset", "is missing")
    datasets = []
    for entry in entries:
        found = None if os.path.exists(entry) else _ENTRY.fullmatch(entry)
        hub, path, wanted = found.groups() if found else (None, entry, None)
        selections = _locate(config, context, path, hub.lower() == "hf" if hub else on_hugging_face)
        if wanted is not None:
            if not int(wanted):
                raise config.error("dataset", f"asks for no records in {entry!r}")
            selections = _sample(context, selections, int(wanted), shuffled)
        datasets.append((path, selections))
    return datasets


def _locate(config: Config, context: Context, path: str, on_hugging_face: bool) -> list[Selection]:
    name, _, subsets = (path, "", "") if os.path.exists(path) or "://" in path else path.partition(":")
    if os.path.isdir(name):
        default = "default"
    elif os.path.exists(name) or "://" in name or os.path.isabs(name) or re.search(r"\.[a-z]+$", name):
        if not (builder := BUILDERS.get(os.path.splitext(name)[1])):
            kinds = ", ".join(BUILDERS)
            raise config.error(
                "dataset", f"names {name!r}, but ms-swift takes a folder or a file of: {kinds}"
            )
        arguments = {"na_filter": False} if builder == "csv" else {}
        return context.load(config, "dataset", builder, "train", data_files=name, **arguments)
    elif on_hugging_face:
        default = None
        config.estimate("dataset", f"names {name}, for which ms-swift may have preprocessing of its own")
    else:
        raise config.error(
            "dataset",
            f"names {name!r}, which is no path from the working directory. ms-swift would look on "
            "ModelScope, which tokstat does not read. Pass the path of the data",
        )
    return [
        selection
        for subset in subsets.split("/")
        for selection in context.load(config, "dataset", name, name=subset.strip() or default)
    ]


def loader(datasets: list[tuple[str, list[Selection]]], context: Context) -> Loader:
    """ms-swift keeps cells such as `N/A` only in a file that is named itself."""
    named = context.given is not None or all(os.path.isfile(path) for path, _ in datasets)
    return Loader(na_filter=not named)


def _sample(context: Context, selections: list[Selection], records: int, shuffled: bool) -> list[Selection]:
    """Where there are too few, all are repeated."""
    drawn = context.draw(selections, records)
    if shuffled:
        return drawn
    rest = records % max(context.size(selections), 1)
    return [one for one in drawn if one.draw is None] + (context.head(selections, rest) if rest else [])
