"""`expand`: finding and measuring one record."""

import os
from contextlib import suppress
from typing import Any

from tokstat.errors import RecordError, TokstatError
from tokstat.formats import absent_fields
from tokstat.measure.counter import TokenCounter, open_counter
from tokstat.measure.loaded_values import mark_changed
from tokstat.measure.view import inspect, mark_budget
from tokstat.run.reading import Reading, StoredRecord
from tokstat.run.runner import Run
from tokstat.run.selection import is_dataset
from tokstat.settings import Settings
from tokstat.settings.commands import ExpandSettings
from tokstat.sources import Selection
from tokstat.text import plural


def expand_record(place: str | None, settings: ExpandSettings) -> dict[str, Any]:
    """What `tokstat expand --json` prints, of the record at `PATH[:LINE]` or else of `--text`."""
    media = {"image": [*settings.image], "video": [*settings.video], "audio": [*settings.audio]}
    text, index = settings.text, settings.index
    if place is None and text is None and settings.has_trainer and not any(media.values()):
        run = Run(None, Settings.taken_from(settings))
        return _view(run, *_nth(run.reading, index or 0, "the config takes"), settings.side)
    if (place is None) == (text is None) and (place is not None or not any(media.values())):
        raise TokstatError("name a record, as in data.jsonl:3, or pass --text, but not both.")
    if place is None:
        if index is not None or settings.side:
            raise TokstatError("--index and --side choose from a file, so they cannot go with --text.")
        # A config file may say what shape the dataset has, which is not this prompt's.
        run = Run([], Settings.taken_from(settings, format=None, fields=None))
        folder = os.path.abspath(run.recipe.trainer.datasets[0].media_root or "")
        return _describe(
            run, open_counter(run.recipe), _prompt_record(run, text or "", media), None, folder, 0
        )
    path, line = _split_place(place)
    if any(media.values()):
        raise TokstatError("--image, --video and --audio go with --text; a record names its own media.")
    if index is not None and (line is not None or index < 0):
        raise TokstatError("--index counts from 0, and takes the place of :LINE. Give one of them.")
    run = Run(path, Settings.taken_from(settings))
    if line is None and is_dataset(path, run.settings):
        return _view(run, *_nth(run.reading, index or 0, f"{path} has"), settings.side)
    if len(run.inputs) > 1:
        raise TokstatError(f"expand shows one record, and that path names {len(run.inputs)} files. Name one.")
    run = _as_listed(run)
    found = _nth(run.reading, index or 0, f"{path} has") if line is None else _at_line(run.reading, line)
    return _view(run, *found, settings.side)


def _split_place(place: str) -> tuple[str, int | None]:
    """`PATH:LINE` as its parts. A file whose own name ends like that wins."""
    path, _, line = place.rpartition(":")
    if path and line.isascii() and line.isdigit() and not os.path.exists(place):
        return path, int(line)
    return place, None


def _nth(reading: Reading, index: int, whole: str) -> tuple[StoredRecord, int]:
    """The record with this index, and the index. `whole` starts the message if there are too few."""
    last = None
    for last in enumerate(reading.records()):
        if last[0] == index:
            return last[1], index
    raise _too_few(whole, last)


def _at_line(reading: Reading, line: int) -> tuple[StoredRecord, int]:
    """The record that has this line, and its index."""
    name, last = reading.inputs[0].name, None
    for index, record in enumerate(reading.records()):
        if record.line == line:
            return record, index
        if record.line > line:
            if last and not record.batch.container.startswith("jsonl"):
                return last[1], last[0]
            raise TokstatError(f"no record starts at {name}:{line}. The next one is on line {record.line}.")
        last = index, record
    raise _too_few(f"{name} has", last)


def _too_few(whole: str, last: tuple[int, StoredRecord] | None) -> TokstatError:
    where = f", and the last starts on line {last[1].line} (--index {last[0]})" if last else ""
    return TokstatError(f"{whole} {plural(last[0] + 1 if last else 0, 'record')}{where}.")


def _prompt_record(run: Run, text: str, media: dict[str, list[str]]) -> dict[str, Any]:
    """`--text` as a record: bare, as a processor takes it, unless the options ask for a template."""
    settings, pattern = run.settings, run.recipe.model.media.open().pattern
    if not (pattern and pattern.search(text)):
        text = (
            "".join(f"<{kind}>" * len(items) for kind, items in media.items() if f"<{kind}>" not in text)
            + text
        )
    columns = {f"{kind}s": items for kind, items in media.items() if items}
    if settings.method not in (None, "raw") or settings.chat_template or settings.add_generation_prompt:
        return {"prompt": [{"role": "user", "content": text}], **columns}
    return {"text": text, **columns}


def _as_listed(run: Run) -> Run:
    """A run of the whole file. If a trainer's config lists it, it is read as its own dataset is."""
    source, dataset = run.inputs[0], 0
    if run.settings.trainer_config:
        with suppress(TokstatError):  # A path may be given just because the config's data is out of reach.
            listed = Run(None, run.settings)
            for at, one in reversed([*enumerate(listed.recipe.trainer.datasets)]):
                if source.location in (file.location for part in one.selections for file in part.inputs):
                    run, dataset = listed, at
    datasets = enumerate(run.recipe.trainer.datasets)
    only = [([Selection([source])] * (at == dataset), one.media_root) for at, one in datasets]
    run.reading = Reading(only, run.options)
    return run


def _view(run: Run, record: StoredRecord, index: int, side: str | None) -> dict[str, Any]:
    task, batch, name = record.task, record.batch, record.source.name
    counter = open_counter(run.recipe)
    batch.notices = []
    mark_changed(counter, batch, task.folder, task.dataset, task.first)
    try:
        view = _describe(run, counter, batch.values[record.at], side, task.folder, task.dataset)
    except RecordError as error:
        raise TokstatError(f"{name}:{record.line}: {error}") from error
    if record.at in batch.estimated:
        view |= {"exact": False, "notices": [*view["notices"], *(f"{name}: {one}" for one in batch.notices)]}
    return view | {"file": name, "line": record.line, "index": index}


def _describe(
    run: Run, counter: TokenCounter, record: Any, side: str | None, folder: str | None, dataset: int
) -> dict[str, Any]:
    settings = run.settings
    if len(settings.limits) > 1 or len(settings.budgets) > 1:
        raise TokstatError("expand shows one cut: give --max-length and --thinking-budget once each.")
    measured = counter.measure_batch([record], folder, dataset)
    if measured.errors:
        raise measured.errors[0]
    absent = [
        f"This record has no {path!r}, so --field {name} added nothing."
        for name, path in absent_fields([record], settings.fields).items()
    ]
    view = inspect(measured, side, run.recipe, counter.backend, run.notices + absent, *settings.limits)
    if settings.budgets:
        mark_budget(view, *settings.budgets)
    return view
