"""`filter`."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from tokstat.api.analyze import make_report
from tokstat.api.outputs import (
    Outputs,
    dataset_targets,
    files_read,
    media_folder,
    output_notes,
    record_targets,
)
from tokstat.api.public import public
from tokstat.gates.records import RecordRules, caveats, scope
from tokstat.gates.sieve import Sieve
from tokstat.report.completeness import require_answer
from tokstat.report.schema import ReportData
from tokstat.run.analysis import MeasuredShard, Pass, measure_records
from tokstat.run.inputs import Data
from tokstat.run.runner import Run
from tokstat.settings.commands import FilterSettings
from tokstat.sources import open_writer
from tokstat.transform.media_paths import measure_copied


@public(FilterSettings)
def filter(data: Data, settings: FilterSettings) -> dict[str, Any]:
    """Write the records that pass the rules to `output`, and return what `tokstat filter --json` prints.

    >>> import tokstat
    >>> done = tokstat.filter("sample_data/chat.jsonl", model="gpt-4o", max_length=512, output="kept.jsonl")
    >>> done["kept"], done["rejected"]
    (13, 1)

    The options are the command's flags, with underscores. If part of a file is unread, the outputs hold
    the rest and `complete` is false. After a `TokstatError` nothing is written.
    """
    return filter_records(data, settings)[0]


def filter_records(data: Data, settings: FilterSettings) -> tuple[dict[str, Any], ReportData]:
    """The summary, and the report of the input."""
    kept, rejected = record_targets(settings.output, settings.rejected)
    rules = RecordRules(settings, dedupe=settings.dedupe)
    with ExitStack() as stack:
        run = stack.enter_context(Run(data, settings))
        rules.require_judgeable(run.recipe)
        targets = {kept: run.inputs}
        if settings.per_dataset:
            datasets = zip(dataset_targets(run, kept), run.recipe.trainer.datasets, strict=True)
            targets = {
                name: [file for part in one.selections for file in part.inputs] for name, one in datasets
            }
        files = stack.enter_context(
            Outputs(files_read(run), settings.report, settings.per_sample, [*targets, rejected])
        )
        writers = [
            stack.enter_context(open_writer(name, inputs, run.options, opener=files.open))
            for name, inputs in [*targets.items(), (rejected, run.inputs)]
            if name
        ]
        sieve, folder = Sieve(rules), media_folder(run, kept)

        def write(shard: MeasuredShard[Any]) -> None:
            keep = sieve.select(shard)
            writers[shard.dataset if len(targets) > 1 else 0].write(shard.batch, keep.tolist())
            if rejected:
                writers[-1].write(shard.batch, (~keep).tolist())

        own = Pass(write, partial(measure_copied, folder) if folder else measure_records, stored=True)
        report = make_report(run, files, own, settings.per_sample)
        require_answer(report)
        files.save_report(report)
    counts = sieve.counts
    notes = [*report["notices"], *caveats(report, rules)]
    is_json = all(file["container"].startswith("json") for file in report["files"])
    if report["media"] and folder and not is_json and {source.folder for source in run.inputs} != {folder}:
        notes.append(
            "Media paths were copied as they are: from the new folder, relative ones need --media-root."
        )
    notes += output_notes(run, report, writers)
    if not (counts["kept"] or settings.part):
        notes.append("No record passed the rules, so the output holds none.")
    summary = {
        "read": report["records"]["read"],
        **{key: counts[key] for key in ("kept", "rejected", "kept_tokens")},
        "exact": report["exact"],
        "complete": report["complete"],
        "scope": scope(report),
        "output": kept,
        "outputs": [{"output": name} for name in targets],
        "rejected_output": rejected,
        "reasons": sieve.reasons(report),
        "notes": notes,
    }
    return summary, report
