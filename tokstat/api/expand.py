"""`expand`: finding and measuring one record."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

from tokstat.errors import TokstatError
from tokstat.formats import absent_fields
from tokstat.measure.counter import open_counter
from tokstat.measure.view import inspect, mark_limits
from tokstat.run.runner import Run
from tokstat.settings import Settings
from tokstat.settings.commands import ExpandSettings
from tokstat.text import plural


class _Place(NamedTuple):
    file: str
    line: int
    position: int


def expand_record(place: str | None, settings: ExpandSettings) -> dict[str, Any]:
    """What `tokstat expand --json` prints, of the record at `PATH[:LINE]` or else of `--text`."""
    media = {"image": [*settings.image], "video": [*settings.video], "audio": [*settings.audio]}
    text, index = settings.text, settings.index
    if place is None and text is None and settings.has_trainer and not any(media.values()):
        return _from_config(Run(None, Settings.taken_from(settings, workers=1)), index or 0, settings.side)
    if (place is None) == (text is None) and (place is not None or not any(media.values())):
        raise TokstatError("name a record, as in data.jsonl:3, or pass --text, but not both.")
    if place is None:
        if index is not None or settings.side:
            raise TokstatError("--index and --side choose from a file, so they cannot go with --text.")
        # A config file may say what shape the dataset has, which is not this prompt's.
        run = Run([], Settings.taken_from(settings, format=None, fields=None))
        return _inspect(run, record=_prompt_record(run, text or "", media))
    path, line = _split_place(place)
    if any(media.values()):
        raise TokstatError("--image, --video and --audio go with --text; a record names its own media.")
    if index is not None and (line is not None or index < 0):
        raise TokstatError("--index counts from 0, and takes the place of :LINE. Give one of them.")
    return _inspect(Run(path, Settings.taken_from(settings)), line, index or 0, settings.side)


def _split_place(place: str) -> tuple[str, int | None]:
    """`PATH:LINE` as its parts. A file whose own name ends like that wins."""
    path, _, line = place.rpartition(":")
    if path and line.isascii() and line.isdigit() and not os.path.exists(place):
        return path, int(line)
    return place, None


def _find(run: Run, line: int | None, index: int) -> tuple[Any, int, int]:
    """The record, its line and its index. Any of its lines will do."""
    name, cursor, seen = run.inputs[0].name, 0, 0
    last: tuple[Any, int, int] | None = None
    for batch in (batch for shard in run.shards() for _, batch in shard.batches()):
        run.add_notices(run.inputs[0], batch)
        for value, start in zip(batch.values, batch.lines, strict=True):
            record = value, cursor + start, seen
            if seen == index if line is None else record[1] == line:
                return record
            if line is not None and record[1] > line:
                if last and not batch.container.startswith("jsonl"):
                    return last
                raise TokstatError(f"no record starts at {name}:{line}. The next one is on line {record[1]}.")
            last, seen = record, seen + 1
        if batch.damage:
            raise TokstatError(f"{name}:{cursor + batch.damage[0]}: {batch.damage[1]}")
        cursor += batch.line_span
    where = f", and the last starts on line {last[1]} (--index {last[2]})" if last else ""
    raise TokstatError(f"{name} has {plural(seen, 'record')}{where}.")


def _from_config(run: Run, index: int, side: str | None) -> dict[str, Any]:
    """`index` counts through the records that the config takes from its datasets."""
    seen = 0
    with run:
        for shard in run.map(lambda counter, batch, task: (batch, task)):
            batch, task = shard.value
            if 0 <= (at := index - seen) < shard.size:
                place = _Place(shard.source.name, shard.lines_before + batch.lines[at], index)
                return _view(run, batch.values[at], place, side, task.folder, task.dataset)
            if batch.damage:
                raise TokstatError(
                    f"{shard.source.name}:{shard.lines_before + batch.damage[0]}: {batch.damage[1]}"
                )
            seen += shard.size
    raise TokstatError(f"the config takes {plural(seen, 'record')}, and --index counts them from 0.")


def _prompt_record(run: Run, text: str, media: dict[str, list[str]]) -> dict[str, Any]:
    """`--text` as a record: bare, as a processor takes it, unless the options ask for a template."""
    settings, pattern = run.settings, run.recipe.media.open().pattern
    if not (pattern and pattern.search(text)):
        text = (
            "".join(f"<{kind}>" * len(items) for kind, items in media.items() if f"<{kind}>" not in text)
            + text
        )
    columns = {f"{kind}s": items for kind, items in media.items() if items}
    if settings.method not in (None, "raw") or settings.chat_template or settings.add_generation_prompt:
        return {"prompt": [{"role": "user", "content": text}], **columns}
    return {"text": text, **columns}


def _inspect(
    run: Run, line: int | None = None, index: int = 0, side: str | None = None, record: Any = None
) -> dict[str, Any]:
    if len(run.inputs) > 1:
        raise TokstatError(f"expand shows one record, and that path names {len(run.inputs)} files. Name one.")
    place = None
    if run.reads_files:
        record, line, index = _find(run, line, index)
        place = _Place(run.inputs[0].name, line, index)
    run, file = _as_listed(run)
    return _view(run, record, place, side, run.media_folder(file), run.dataset_of(file))


def _as_listed(run: Run) -> tuple[Run, int]:
    """A file that a trainer's config lists is read as its own dataset is, and any other as the first."""
    if run.settings.trainer_config and run.reads_files:
        with suppress(TokstatError):  # A path may be given just because the config's data is out of reach.
            listed = Run(None, run.settings)
            for file, source in enumerate(listed.inputs):
                if source.location == run.inputs[0].location:
                    return listed, file
    return run, 0


def _view(
    run: Run, record: Any, place: _Place | None, side: str | None, folder: str | None, dataset: int = 0
) -> dict[str, Any]:
    settings = run.settings
    if len(settings.limits) > 1 or len(settings.budgets) > 1:
        raise TokstatError("expand shows one cut: give --max-length and --thinking-budget once each.")
    counter = open_counter(run.recipe)
    measured = counter.measure_batch([record], folder, dataset)
    if measured.errors:
        where = f"{place.file}:{place.line}: " if place else ""
        raise TokstatError(f"{where}{measured.errors[0]}")
    absent = [
        f"This record has no {path!r}, so --field {name} added nothing."
        for name, path in absent_fields([record], settings.fields).items()
    ]
    view = inspect(measured, side, run.recipe, counter.backend, run.notices + absent)
    if place:
        view |= {"file": place.file, "line": place.line, "index": place.position}
    limit, budget = (next(iter(values), None) for values in (settings.limits, settings.budgets))
    mark_limits(view, limit, settings.truncate == "left", budget)
    return view
