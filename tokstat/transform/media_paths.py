"""Keeps relative media paths leading to their files when their records move to another folder."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokstat.conversation import MediaRef
from tokstat.errors import RecordError, describe
from tokstat.formats import Parser
from tokstat.formats.edits import with_texts
from tokstat.measure.counter import TokenCounter
from tokstat.measure.measurement import Measurement
from tokstat.media.locate import Absent, locate
from tokstat.run.reading import Task
from tokstat.samples import Sample, with_sides
from tokstat.sources import Batch
from tokstat.sources.sink import to_json

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:-]+://")
_REACHABLE = re.compile(r"https?://|data:", re.IGNORECASE)


def measure_moved(
    counter: TokenCounter, values: list[Any], task: Task, target: str | None
) -> tuple[Measurement, list[Any], str | None]:
    """Measures the records as they are to be written. With those records, and where their paths start."""
    measured, folder = counter.measure_batch(values, task.folder, task.dataset), task.folder
    if any(side and side.media for side in measured.sides):
        values, folder = moved_values(values, task, target, counter.encoder(task.dataset).codec.read)
    if folder != task.folder:
        measured = counter.measure_batch(values, folder, task.dataset)
    return measured, values, folder


def measure_copied(target: str, counter: TokenCounter, batch: Batch, task: Task) -> tuple[Measurement, None]:
    """For `filter`. It moves the paths within the batch's stored records, if those are JSON."""
    raw = batch.raw if batch.raw and batch.raw.layout and batch.raw.layout.kind.startswith("json") else None
    measured, values, _ = measure_moved(counter, batch.values, task, target if raw else None)
    if raw and values is not batch.values:
        raw.records = [
            text if new is old else text.replace(text.strip(), to_json(new))
            for text, old, new in zip(raw.records, batch.values, values, strict=True)
        ]
    return measured, None


def moved_values(
    values: list[Any], task: Task, target: str | None, read: Parser
) -> tuple[list[Any], str | None]:
    """The records with paths that start at `target`, if one is given. With where they start."""
    if target is None or os.path.realpath(task.folder or os.curdir) == target:
        return values, task.folder
    return [_with_moved_paths(value, task.folder, target, read) for value in values], target


def with_images_read(sample: Sample, root: str | None, folder: str | None) -> Sample:
    """The sample with the bytes of each local image in the place of its path."""

    def read(ref: MediaRef) -> MediaRef:
        if ref.kind != "image" or not isinstance(ref.source, str) or _REACHABLE.match(ref.source):
            return ref
        if isinstance(found := locate(ref.source, root, folder), Absent):
            raise RecordError(f"an image cannot be embedded: {found.reason}", "media_error")
        try:
            return replace(ref, source=found if isinstance(found, bytes) else Path(found).read_bytes())
        except OSError as error:
            raise RecordError(f"an image cannot be embedded: {describe(error)}", "media_error") from error

    sides = [replace(side, media=(*map(read, side.media),)) if side.media else side for side in sample.sides]
    return with_sides(sample, sides)


def _with_moved_paths(stored: Any, folder: str | None, target: str, read: Parser) -> Any:
    """`folder` is where its paths start now, and may be a URL."""
    try:
        sides = () if isinstance(stored, RecordError) else read(stored).sides
    except RecordError:
        return stored
    sources = (ref.source for side in sides for ref in side.media)
    paths = {one for source in sources for one in (source if isinstance(source, tuple) else [source])}
    moved = {path: _moved(path, folder or os.getcwd(), target) for path in paths if isinstance(path, str)}
    changes = {old: new for old, new in moved.items() if old != new}
    return with_texts(stored, changes, read) if changes else stored


def _moved(source: str, base: str, target: str) -> str:
    if os.path.isabs(source) or _URL.match(source):
        return source
    if isinstance(locate(source, base, None), bytes):  # A data URI, or base64.
        return source
    if _URL.match(base):
        return f"{base.rstrip('/')}/{source}"
    folder, name = os.path.split(os.path.join(base, source))
    path = os.path.join(os.path.realpath(folder), name)  # `..` after a link leads elsewhere.
    try:
        return os.path.relpath(path, target).replace(os.sep, "/")
    except ValueError:  # On another drive.
        return path
