"""Running an analysis into its output files."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from tokstat.errors import TokstatError
from tokstat.report.build import build
from tokstat.report.model import Report, check_suffixes
from tokstat.report.per_sample import per_sample_writer
from tokstat.run.runner import Observer, Run
from tokstat.run.single import relevant_notices
from tokstat.sources import identity
from tokstat.text import plural

Target = str | os.PathLike[str] | None
_MODEL_FILES = ("tokenizer.json", "vocab.json", "*config.json", "chat_template.*")


def check_targets(targets: Sequence[Target], inputs: Sequence[Target]) -> None:
    """Refuse, before any work, an output that would replace an input or another output, or has no folder."""
    taken = {_identity(os.fspath(path)) for path in inputs if path}
    for target in (os.fspath(target) for target in targets if target is not None):
        if target in ("", "-") or "://" in target:
            raise TokstatError(f"cannot write {target!r}: name a local file.")
        if os.path.isdir(target) or not Path(target).absolute().parent.is_dir():
            raise TokstatError(f"cannot write {target}: name a file in a folder that exists.")
        if os.path.exists(target) and not os.path.isfile(target):
            continue  # A pipe or a device.
        if _identity(target) in taken:
            raise TokstatError(
                f"{target} is also an input or another output of this run. Choose another path."
            )
        taken.add(_identity(target))


def _identity(path: str) -> object:
    """The same for every name of a file, even one that is yet to be written or is redirected to stdin."""
    return identity(path if path == "-" else os.path.realpath(path))


def files_read(run: Run) -> list[Target]:
    folder = run.recipe.tokenizer.folder
    # A model's folder may hold reports too, so only the files that make up its tokenizer are guarded.
    own = [path for pattern in _MODEL_FILES for path in Path(folder).glob(pattern)] if folder else []
    data = [source.location for source in run.inputs] if run.reads_files else []
    return [*data, run.settings.chat_template, run.settings.model, *own]


def produce(
    run: Run,
    observers: Sequence[Observer] = (),
    *,
    outputs: Sequence[Target] = (),
    per_sample: Target = None,
    raw: bool = False,
    progress: bool = False,
) -> Report:
    """Make the pass and save its report. Unless the run is one shard of many, it must count a record."""
    check_targets([*outputs, per_sample], files_read(run))
    check_suffixes(outputs)
    with ExitStack() as stack:
        if per_sample:
            observers = [*observers, stack.enter_context(per_sample_writer(per_sample))]
        data = build(run.go(observers, rows=bool(per_sample), raw=raw, progress=progress))
    report = Report(data | {"notices": relevant_notices(run, data["notices"], bool(data["media"]))})
    if not run.settings.part:
        require_records(report)
    for output in filter(None, outputs):
        report.save(output)
    return report


def _first_faults(report: Report, codes: Sequence[str] | None = None) -> str:
    errors = [
        one for one in report["findings"] if (one["code"] in codes if codes else one["severity"] == "error")
    ]
    examples = [example for one in errors for example in one["examples"][: 5 if codes else 1]]
    return "".join(f"\n  {one['file']}:{one['line']}: {one['message']}" for one in examples)


def require_records(report: Report) -> None:
    if not report["total_samples"]:
        faults = _first_faults(report)
        if not (read := report["records"]["read"]):
            raise TokstatError(
                f"no record could be read.{faults}" if faults else "the input holds no record."
            )
        # When every record is invalid, the shape was more likely mistaken than the data is broken.
        if "--" not in faults and any(one["code"] == "invalid_record" for one in report["findings"]):
            faults += "\nIf the records have another shape, say where their text is with --field or --format."
        raise TokstatError(f"none of {plural(read, 'record')} could be counted.{faults}")


def require_complete(report: Report, subject: str = "the input") -> None:
    if not report["complete"]:
        raise TokstatError(f"part of {subject} is unread.{_first_faults(report, ['damaged_file'])}")
