"""`expand`: finding and measuring one record, or several."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any, NamedTuple

import numpy as np

from tokstat.errors import RecordError, TokstatError
from tokstat.findings import FLAG, KINDS
from tokstat.formats import absent_fields
from tokstat.measure.counter import TokenCounter, open_counter
from tokstat.measure.loaded_values import mark_changed
from tokstat.measure.rows import flag_findings, make_rows
from tokstat.measure.view import inspect, mark_budget
from tokstat.run.reading import Reading, StoredRecord
from tokstat.run.runner import Run
from tokstat.run.selection import is_dataset
from tokstat.settings import Settings
from tokstat.settings.commands import ExpandSettings
from tokstat.sources import Selection
from tokstat.stats.duplicates import Seen
from tokstat.text import plural, suggest, with_public_urls

FIRST_FOUND = 20
"""How many records `--finding` shows, unless lines are given too."""
_SHOWN_ELSEWHERE = {
    "leaked": "tokstat check --against FILE",
    "damaged_file": "tokstat analyze",
    "too_few_examples": "tokstat analyze",
}


class _FileLines(NamedTuple):
    """`PATH`, `PATH:FIRST` or `PATH:FIRST-LAST`."""

    path: str
    first: int | None = None
    last: int | None = None

    @classmethod
    def parse(cls, text: str) -> "_FileLines":
        """A file whose own name ends like that wins."""
        found = re.fullmatch(r"(.+):([0-9]{1,18})(?:-([0-9]{1,18}))?", text, re.DOTALL)
        if not found or os.path.exists(text):
            return cls(text)
        return cls(found[1], *map(int, filter(None, found.group(2, 3))))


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
    path, line, _ = _FileLines.parse(place)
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


def names_several(place: str | None, settings: ExpandSettings) -> bool:
    return settings.finding is not None or _FileLines.parse(place or "").last is not None


def expand_records(place: str | None, settings: ExpandSettings) -> Iterator[dict[str, Any]]:
    """The records that start in `PATH:A-B`, or that have `--finding`. One that fails has only an `error`."""
    path, first, last = (None, None, None) if place is None else _FileLines.parse(place)
    lines = None if first is None else range(first, (first if last is None else last) + 1)
    code = settings.finding
    if (
        settings.text is not None
        or settings.index is not None
        or settings.image
        or settings.video
        or settings.audio
    ):
        raise TokstatError("--finding and PATH:A-B choose the records, so leave out --index and --text.")
    if path is None and not settings.has_trainer:
        raise TokstatError("--finding needs the data to search. Pass its path, or --trainer-config.")
    if code is not None and code not in KINDS:
        raise TokstatError(f"{code!r} is no finding's code.{suggest(code, KINDS)}")
    if code in _SHOWN_ELSEWHERE:
        raise TokstatError(f"{code} does not show in one record. See `{_SHOWN_ELSEWHERE[code]}`.")
    if lines is not None and not lines:
        raise TokstatError(f"{place} names no line: the first number must not be greater than the second.")
    run = Run(path, Settings.taken_from(settings))
    if lines and len(run.inputs) > 1:
        raise TokstatError(f"lines belong to one file, and that path names {len(run.inputs)}. Name one.")
    if path and len(run.inputs) == 1 and (lines or not is_dataset(path, run.settings)):
        run = _as_listed(run)
    counter, shown = open_counter(run.recipe), 0
    records: Iterator[tuple[int, StoredRecord]] = enumerate(run.reading.records())
    if lines:
        records = takewhile(lambda one: one[1].line < lines.stop, records)
        if code != "duplicate":  # A record can repeat one before the first line.
            records = (one for one in records if one[1].line in lines)
    records = (one for one in _having(code, records, counter) if not lines or one[1].line in lines)
    for index, record in islice(records, None if lines else FIRST_FOUND):
        shown += 1
        try:
            view = _measured_view(run, counter, record, index, settings.side)
            if code == "duplicate":  # One record alone does not show that.
                view["findings"].append({"code": code, "message": "it repeats an earlier record"})
            yield view
        except RecordError as error:
            yield {"file": record.source.name, "line": record.line, "index": index, "error": str(error)}
    if not shown and not code:
        raise TokstatError(f"no record starts in {place}.")


def _having(
    code: str | None, records: Iterator[tuple[int, StoredRecord]], counter: TokenCounter
) -> Iterator[tuple[int, StoredRecord]]:
    """Without a code, all of them."""
    batch, flags, recipe, seen = None, np.zeros(0, np.int64), counter.recipe, Seen()
    for index, record in records:
        if record.batch is not batch:
            batch = record.batch
            _load(counter, record)
            if code:
                measured = counter.measure_batch(batch.values, record.task.folder, record.task.dataset)
                rows = make_rows(measured, recipe, False)
                flag_findings(rows, measured, recipe.model.tokenizer.context, batch.notes)
                flags, counted = rows.flags, np.flatnonzero(rows.total >= 0)
                flags[counted[seen.repeats(rows.digest[counted])]] |= FLAG["duplicate"]
        if not code or flags[record.at] & FLAG[code]:
            yield index, record


def _nth(reading: Reading, index: int, whole: str) -> tuple[int, StoredRecord]:
    """The index, and the record that has it. `whole` starts the message if there are too few."""
    last = None
    for last in enumerate(reading.records()):
        if last[0] == index:
            return last
    raise _too_few(whole, last)


def _at_line(reading: Reading, line: int) -> tuple[int, StoredRecord]:
    """The record that has this line, after its index."""
    name, last = reading.inputs[0].name, None
    for index, record in enumerate(reading.records()):
        if record.line == line:
            return index, record
        if record.line > line:
            if last and not record.batch.container.startswith("jsonl"):
                return last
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
    if run.settings.has_config:
        with suppress(TokstatError):  # A path may be given just because the config's data is out of reach.
            listed = Run(None, run.settings)
            for at, one in reversed([*enumerate(listed.recipe.trainer.datasets)]):
                if source.location in (file.location for part in one.selections for file in part.inputs):
                    run, dataset = listed, at
    datasets = enumerate(run.recipe.trainer.datasets)
    only = [([Selection([source])] * (at == dataset), one.media_root) for at, one in datasets]
    run.reading = Reading(only, run.options)
    return run


def _view(run: Run, index: int, record: StoredRecord, side: str | None) -> dict[str, Any]:
    counter = open_counter(run.recipe)
    _load(counter, record)
    try:
        return _measured_view(run, counter, record, index, side)
    except RecordError as error:
        raise TokstatError(f"{record.source.name}:{record.line}: {error}") from error


def _load(counter: TokenCounter, record: StoredRecord) -> None:
    """Marks what the trainer's loader would change in the record's batch."""
    task, record.batch.notices = record.task, []
    mark_changed(counter, counter.recipe.trainer.loader, record.batch, task.folder, task.dataset, task.first)


def _measured_view(
    run: Run, counter: TokenCounter, record: StoredRecord, index: int, side: str | None
) -> dict[str, Any]:
    task, batch, name = record.task, record.batch, record.source.name
    view = _describe(run, counter, record.value, side, task.folder, task.dataset)
    is_estimate = record.at in batch.estimated
    if is_estimate or batch.features:  # The notices of a table are about the nulls that it adds.
        view["notices"] = [*view["notices"], *(f"{name}: {one}" for one in batch.notices)]
        view["exact"] &= not is_estimate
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
    view |= {key: with_public_urls(view[key]) for key in ("model_name", "notices")}
    if settings.budgets:
        mark_budget(view, *settings.budgets)
    return view
