"""Finding and measuring one record, for `tokstat expand`."""

import os
from typing import Any

from tokstat.errors import TokstatError
from tokstat.formats import absent_fields
from tokstat.measure.measurer import Measurer
from tokstat.measure.summarize import longer_sides
from tokstat.measure.view import describe, mark_limits
from tokstat.run.runner import Run
from tokstat.text import plural


def split_place(place: str) -> tuple[str, int | None]:
    """`PATH:LINE` as its parts. A file whose own name ends like that wins."""
    path, _, line = place.rpartition(":")
    if path and line.isascii() and line.isdigit() and not os.path.exists(place):
        return path, int(line)
    return place, None


def _find(run: Run, line: int | None, index: int) -> tuple[Any, int, int]:
    """The record, its line and its index. Where records take several lines, any of them will do."""
    name, cursor, seen = run.inputs[0].name, 0, 0
    last: tuple[Any, int, int] | None = None
    for shard in run.shards():
        batch = shard.read()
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


def relevant_notices(run: Run, notices: list[str], has_media: bool) -> list[str]:
    """How a processor is set up is only worth saying if it had something to count."""
    return [notice for notice in notices if has_media or notice not in run.recipe.media.notices]


def prompt_record(run: Run, text: str, media: dict[str, list[str]]) -> dict[str, Any]:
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


def expand_record(
    run: Run, line: int | None = None, index: int = 0, side: str | None = None, record: Any = None
) -> dict[str, Any]:
    settings, source = run.settings, run.inputs[0]
    if len(run.inputs) > 1:
        raise TokstatError(f"expand shows one record, and that path names {len(run.inputs)} files. Name one.")
    if len(settings.max_length) > 1 or len(settings.thinking_budget) > 1:
        raise TokstatError("expand shows one cut: give --max-length and --thinking-budget once each.")
    if run.reads_files:
        record, line, index = _find(run, line, index)
    measurer = Measurer(run.recipe)
    measured = measurer.measure([record], source.folder)
    if measured.errors:
        raise TokstatError(f"{f'{source.name}:{line}: ' if run.reads_files else ''}{measured.errors[0]}")
    if side and not measured.rejected:
        raise TokstatError("--side is for preference pairs, and this record is not one.")
    sequence = int(side == "rejected" if side else longer_sides(measured)[0])
    tokenizer = run.recipe.tokenizer
    absent = [
        f"This record has no {path!r}, so --field {name} added nothing."
        for name, path in absent_fields([record], settings.fields).items()
    ]
    view = {
        "file": source.name if run.reads_files else None,
        "line": line if run.reads_files else None,
        "index": index,
        "format": measured.shapes[0],
        "side": ("chosen", "rejected")[sequence] if measured.rejected else None,
        "model_name": tokenizer.name,
        "exact": tokenizer.exact and not measured.sequences[sequence].estimate,
        "notices": relevant_notices(run, run.notices + absent, bool(measured.media)),
        "findings": [
            {"code": code, "message": message} for code, message in dict.fromkeys(measured.notes.get(0, ()))
        ],
        **describe(measured, sequence, measurer.backend, measurer.method.apart),
    }
    limit, budget = (next(iter(values), None) for values in (settings.max_length, settings.thinking_budget))
    mark_limits(view, limit, settings.truncate == "left", budget)
    return view
