"""The outputs of a command."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from tokstat.errors import TokstatError
from tokstat.files import OutputFiles
from tokstat.gates.records import scope
from tokstat.measure.counter import open_counter
from tokstat.report.blocks import Block
from tokstat.report.model import check_suffixes, render
from tokstat.report.schema import ReportData
from tokstat.run.runner import Run
from tokstat.settings.option import StrPath
from tokstat.sources import LoadRules, Writer
from tokstat.sources.output_names import for_datasets
from tokstat.sources.writer import named_by
from tokstat.text import excerpt, public_name
from tokstat.trainers.loader import Loader
from tokstat.transform.law import train_alike

_MODEL_FILES = ("tokenizer.json", "vocab.json", "*config.json", "chat_template.*")
_STDOUT = ("-", "/dev/stdout", "/dev/fd/1")


def record_targets(output: StrPath | None, rejected: StrPath | None = None) -> tuple[str, str | None]:
    """The names for the records that a command writes, with `-` for every spelling of stdout."""
    if not output or rejected == "":
        raise TokstatError("name a file for the records, as in -o kept.jsonl, or pass -o - for stdout.")
    first, second = (
        name and ("-" if str(name) in _STDOUT else os.fspath(name)) for name in (output, rejected)
    )
    if first == second == "-":
        raise TokstatError("the kept and the rejected records cannot both go to stdout. Name a file for one.")
    return str(first), str(second) if second else None


def is_file(target: str) -> bool:
    """Whether an output is a file in a folder, and not stdout, a pipe or a device."""
    return target != "-" and (os.path.isfile(target) or not os.path.exists(target))


def dataset_targets(run: Run, output: str) -> list[str]:
    names = [public_name(one.name) for one in run.recipe.trainer.datasets]
    if len(names) > 1 and not is_file(output):
        raise TokstatError(f"the config has {len(names)} datasets, and each needs an output. Name a file.")
    return for_datasets(output, names)


def media_folder(run: Run, target: str) -> str | None:
    """Where the output's relative media paths will start. None if a config or --media-root fixes that."""
    if run.settings.media_root is not None or run.recipe.trainer.datasets[0].media_root is not None:
        return None
    return os.path.dirname(os.path.realpath(target)) if is_file(target) else os.getcwd()


def files_read(run: Run) -> list[StrPath | None]:
    folder = run.recipe.model.tokenizer.folder
    # A model's folder may hold reports too, so only the files that make up its tokenizer are guarded.
    own = [path for pattern in _MODEL_FILES for path in Path(folder).glob(pattern)] if folder else []
    data = [source.location for source in run.inputs if source.name not in run.in_memory]
    data += [source.location for source in run.evaluation_files]
    model = run.settings.model if isinstance(run.settings.model, str | os.PathLike) else None
    config = run.recipe.facts["config"] if run.recipe.facts else None
    return [*data, run.settings.chat_template, config, model, *own]


def load_rules(run: Run, name: str, command: str, dataset: int = 0) -> LoadRules | None:
    """For an output that is to be trained on. Standard output streams, so nothing in it can be refused."""
    loader = run.loader
    container = named_by(name)[0]
    if run.recipe.facts and (container == "excel" or (container in ("csv", "tsv") and not loader)):
        raise TokstatError(f"the trainer cannot load {name}. Name a .jsonl file.")
    if name == "-" or (run.recipe.facts and not loader):
        return None
    counter = cache(partial(open_counter, run.recipe))

    def trains_alike(before: list[Any], after: list[Any]) -> bool:
        folder = run.settings.media_root or run.recipe.trainer.datasets[dataset].media_root
        start = media_folder(run, name) or str(folder)
        return train_alike(counter(), before, after, start, dataset)

    # OpenAI's API takes its tools only as objects, although tokstat reads them as text too.
    for_openai = run.recipe.model.method == "openai" or getattr(run.settings, "to", None) == "openai"
    # What a table's cells are loaded as is the same as before, and matters only if it is trained.
    copies_cells = all(named_by(source.name)[0] in ("csv", "tsv") for source in run.inputs)
    is_harmless = trains_alike if copies_cells else None
    return LoadRules(
        repair_types=command != "fit",
        trains_alike=trains_alike,
        reads_text_tools=not for_openai,
        keeps_files=bool(loader),
        is_conversion=command == "convert",
        misread=partial(_misread, loader, f"{command}_origin", is_harmless) if loader else None,
        fillers=loader.fillers_of(dataset) if loader else {},
    )


def _misread(
    loader: Loader, origin: str, is_harmless: Callable[[list[Any], list[Any]], bool] | None, rows: list[Any]
) -> str | None:
    for row in rows:
        for column, value in row.items():
            if column != origin and isinstance(value, list | dict | bytes):
                return f"the trainer would load the column {excerpt(column)!r} as text, which it is not"
    for change in loader.changes(rows, "csv"):
        if not (is_harmless and is_harmless(rows, [*map(change.apply, rows)])):
            return f"in the column {excerpt(str(change.keys[0]))!r}, the trainer's loader {change.cause}"
    return None


def output_notes(run: Run, report: ReportData, writers: list[Writer], has_rest: bool = False) -> list[str]:
    """What would surprise the next reader of the kept and the rejected records.

    With `has_rest`, the records that the config does not take are among the rejected.
    """
    notes = [note for writer in writers for note in writer.notes]
    if part := scope(report):
        notes.append(f"Read only {part}: any other record is in neither output.")
    if run.reading.takes_part:
        rest = "is among the rejected" if has_rest else "is in neither output"
        notes.append(f"Read only the records that the config takes: any other {rest}.")
    if not report["complete"]:
        notes.append("Incomplete: part of the input is unread, and is in neither output.")
    return notes


class Outputs(OutputFiles):
    """The files of a command, which appear together at the end of a `with` block.

    It refuses, before any work, an output that would replace an input or another output, or has no folder.
    """

    def __init__(
        self,
        inputs: Iterable[StrPath | None],
        reports: StrPath | Sequence[StrPath] = (),
        rows: StrPath | None = None,
        records: Sequence[str | None] = (),
    ) -> None:
        """`records` are from `record_targets`, so one of them may be stdout."""
        super().__init__()
        self.reports = [reports] if isinstance(reports, str | os.PathLike) else reports
        _require_writable(inputs, [*self.reports, rows], records)
        check_suffixes(self.reports)

    def save_report(self, data: object, blocks: Callable[[], list[Block]] | None = None) -> None:
        """To each of `reports`, as `render` makes it."""
        for path in self.reports:
            self.write(path, render(path, data, blocks))


def _require_writable(
    inputs: Iterable[StrPath | None], targets: Iterable[StrPath | None], records: Sequence[str | None]
) -> None:
    taken = {_file_id(sys.stdin) if path == "-" else _path_id(path) for path in inputs if path}
    if "-" in records and (redirected := _file_id(sys.stdout)):
        if redirected in taken:
            raise TokstatError("standard output goes to a file that is also an input. Choose another path.")
        taken.add(redirected)
    for target in [*(name for name in records if name != "-"), *targets]:
        if target is None:
            continue
        name = os.fspath(target)
        if "://" in name:
            raise TokstatError(f"cannot write {name}: outputs are local, so name a local file and upload it.")
        if name in ("", "-"):
            raise TokstatError(f"cannot write {name!r}: name a local file.")
        if os.path.isdir(name) or not os.path.isdir(os.path.dirname(name) or os.curdir):
            raise TokstatError(f"cannot write {name}: name a file in a folder that exists.")
        if os.path.exists(name) and not os.path.isfile(name):
            continue  # A pipe or a device.
        if _path_id(name) in taken:
            raise TokstatError(f"{name} is also an input or another output of this run. Choose another path.")
        taken.add(_path_id(name))


def _path_id(path: StrPath) -> object:
    """The same for every name of a file, even one that is yet to be written."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return os.path.normcase(os.path.realpath(path))
    return found.st_dev, found.st_ino


def _file_id(stream: object) -> object:
    """That of the file that the shell has put behind a standard stream, if it has."""
    with suppress(OSError, ValueError, AttributeError):
        found = os.fstat(stream.fileno())  # type: ignore[attr-defined]
        if stat.S_ISREG(found.st_mode):
            return found.st_dev, found.st_ino
    return None
