"""The datasets that a LLaMA-Factory config names, from dataset_info.json."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokstat.formats.writers import SHAREGPT_TAGS
from tokstat.sources import Selection
from tokstat.text import suggest
from tokstat.trainers.config import Config, parse_mapping, read_mapping
from tokstat.trainers.context import BUILDERS, Context
from tokstat.trainers.llama_factory.records import COLUMN_NAMES, DEFAULT_COLUMNS, DatasetFormat
from tokstat.trainers.new_files import DataSetting, new_file

_LAYOUT = ("formatting", "ranking", "columns", "tags")
_ALWAYS_READ = {
    "alpaca": ("prompt", "query", "response", "history", "system", "tools"),
    "sharegpt": ("messages", "tools"),
    "openai": ("messages",),
}
"""The columns that LLaMA-Factory looks up in every record, besides media and KTO's. The main one is first."""
_ELSEWHERE = {"ms_hub_url": "is on ModelScope", "om_hub_url": "is on Modelers", "script_url": "is a script"}


def read_sources(
    config: Config, context: Context, stage: str, notices: list[str]
) -> list[tuple[str, list[Selection], DatasetFormat | None]]:
    """Each dataset's name, records and layout. That is None where dataset_info.json says nothing of it."""
    names = [name.strip() for text in config.texts("dataset", []) for name in text.split(",")]
    most = config.integer("max_samples", None)
    if context.given is not None:
        whole, layout = [*context.given], None
        if names:
            layout = _layout_of(_entry(config, context, names[0], ignored="*"), stage, context, whole)
            notices.append(f"The data is read as dataset_info.json describes {names[0]}.")
        else:
            config.ignore("dataset_dir")
            notices.append("No `dataset` is named, so each record is read as its columns suggest.")
        return [("data", whole if most is None else context.head(whole, most), layout)]
    if not names:
        raise config.error("dataset", "is missing")
    sources: list[tuple[str, list[Selection], DatasetFormat | None]] = []
    for name in dict.fromkeys(names):  # A name that is listed twice is read once.
        entry = _entry(config, context, name)
        selections = _locate(config, context, entry)
        drawn = entry.integer("num_samples", None)
        if drawn is not None and not config.flag("streaming", False):
            selections = context.draw(selections, drawn if most is None else min(drawn, most))
        elif most is not None:
            selections = context.head(selections, most)
        layout = _layout_of(entry, stage, context, [*context.data_of(len(sources), selections)])
        sources.append((name, selections, layout))
    return sources


def _layout_of(entry: Config, stage: str, context: Context, selections: list[Selection]) -> DatasetFormat:
    """Data that lacks even the main column is in another shape, which the findings of its records tell."""
    layout = _layout(entry, stage)
    keys = [*_ALWAYS_READ[layout.formatting], "kto_tag", "images", "videos", "audios"]
    if layout.ranking and "response" in keys:
        keys.remove("response")
    mapped = {layout.columns[key]: key for key in keys if key in layout.columns}
    if (absent := context.absent_columns(selections, mapped)) and mapped[absent[0]] != keys[0]:
        raise entry.error(
            "columns",
            f"takes `{mapped[absent[0]]}` from the column {absent[0]!r}, which the data does not have, so "
            "LLaMA-Factory stops. List only the data's own columns under `columns`",
        )
    if layout.formatting == "sharegpt" and (system := layout.columns.get("system")):
        return replace(layout, lacks_system=bool(context.absent_columns(selections, [system])))
    return layout


def data_settings(config: Config, names: list[str]) -> list[DataSetting]:
    """New entries, since other configs may use the old ones. None unless dataset_info.json is local."""
    root = config.values.get("dataset_dir") or "data"
    if not (isinstance(root, str) and os.path.isfile(path := os.path.join(root, "dataset_info.json"))):
        return []
    here = os.path.relpath(os.getcwd(), os.path.realpath(root))
    stored, suffix = read_mapping(path), "_new"
    while any(name + suffix in stored for name in names):
        suffix += "_new"
    entries = {
        name + suffix: {"file_name": os.path.normpath(os.path.join(here, new_file(at)))}
        | {key: value for key, value in stored[name].items() if key in _LAYOUT}
        for at, name in enumerate(names)
    }
    options: dict[str, Any] = {"dataset": ",".join(entries)}
    if config.get("max_samples") is not None:  # A split makes more records. --max_samples takes no null.
        options["max_samples"] = None if os.path.isfile(config.source) else 10**9
    return [DataSetting(entries, path, "Describe the new data, after the first brace"), DataSetting(options)]


def _entry(config: Config, context: Context, name: str, ignored: str = "") -> Config:
    folder = config.get("dataset_dir", "data")
    if folder == "ONLINE":
        path, entries = config.source, {name: {"hf_hub_url": name}}
    elif isinstance(folder, Mapping):
        path, entries = config.source, dict(folder)
    else:
        root = config.text("dataset_dir", "data").replace("REMOTE:", "hf://datasets/", 1)
        if (text := context.read_text(path := os.path.join(root, "dataset_info.json"))) is None:
            raise config.error(
                "dataset_dir",
                f"is {root!r}, which has no dataset_info.json. It starts at the working directory",
            )
        entries = parse_mapping(text, path)
    if not isinstance(entries.get(name), Mapping):
        raise config.error(
            "dataset", f"names {name!r}, which is not in {path}.{suggest(name, map(str, entries))}"
        )
    entry = Config(entries[name], path, f"{name}.", config)
    entry.ignore(f"file_sha1 {ignored}")
    return entry


def _locate(config: Config, context: Context, entry: Config) -> list[Selection]:
    split, subset, folder = (
        entry.text("split", "train"),
        entry.text("subset", None),
        entry.text("folder", None),
    )
    entry.ignore("*_url *file_name")
    if repository := entry.text("hf_hub_url", None):
        return context.load(entry, "hf_hub_url", repository, name=subset, data_dir=folder, split=split)
    for key, where in _ELSEWHERE.items():
        if key in entry:
            raise entry.error(key, f"{where}, which tokstat does not read. Pass the path of the data")
    if address := entry.text("cloud_file_name", None):
        if not (
            found := [file for file in context.files(address) if file.name.endswith((".json", ".jsonl"))]
        ):
            raise entry.wrong("cloud_file_name", "a .json or .jsonl file, or a folder of them")
        return [Selection(found)]
    root = config.get("dataset_dir", "data")
    path = os.path.join(root if isinstance(root, str) else "", entry.required("file_name"))
    # In the order of the listing, which decides what max_samples keeps.
    files = [os.path.join(path, name) for name in os.listdir(path)] if os.path.isdir(path) else [path]
    builders = {BUILDERS.get(os.path.splitext(file)[1]) for file in files}
    if len(builders) != 1 or not (builder := builders.pop()):
        wanted = f"a file, or a folder that holds only files of one kind, of: {', '.join(BUILDERS)}"
        raise entry.wrong("file_name", wanted)
    return context.load(entry, "file_name", builder, data_files=files, split=split)


def _layout(entry: Config, stage: str) -> DatasetFormat:
    ranking = entry.flag("ranking", False)
    if ranking != (stage in ("dpo", "rm")):
        raise entry.error("ranking", f"must be {str(not ranking).lower()} for `stage: {stage}`")
    return DatasetFormat(
        entry.choice("formatting", ("alpaca", "sharegpt", "openai"), "alpaca"),
        ranking,
        _names(entry, "columns", COLUMN_NAMES, DEFAULT_COLUMNS),
        _names(entry, "tags", tuple(SHAREGPT_TAGS), SHAREGPT_TAGS),
    )


def _names(entry: Config, key: str, known: tuple[str, ...], defaults: dict[str, str]) -> dict[str, str]:
    """Once any name is given, those that are left out are unset."""
    if key not in entry:
        return defaults
    given = entry.section(key)
    return {name: value for name in known if (value := given.text(name, None))}
