"""The outputs of `fit` and `convert`: one for each dataset, and one for the records that they reject."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple

from tokstat.api.analyze import make_report
from tokstat.api.outputs import Outputs, dataset_targets, files_read, is_file, load_rules, output_notes
from tokstat.errors import TokstatError
from tokstat.gates.records import scope
from tokstat.measure.counter import TokenCounter
from tokstat.measure.measurement import Measurement
from tokstat.report.completeness import require_records
from tokstat.report.schema import ReportData
from tokstat.run.analysis import Pass
from tokstat.run.reading import Reading, Task
from tokstat.run.runner import Run
from tokstat.sources import Batch, Selection, Writer, open_writer
from tokstat.sources.output_names import tagged
from tokstat.text import public_name
from tokstat.transform.output import RecordOutput
from tokstat.transform.records import WrittenBatch


class Rewritten(NamedTuple):
    report: ReportData
    outputs: dict[str, Counter[str]]
    """What the workers counted, by the file that it went to."""
    summary: dict[str, Any]
    """The keys that the summaries of both commands have."""

    @property
    def counts(self) -> Counter[str]:
        return sum(self.outputs.values(), Counter())


def rewrite(
    run: Run,
    command: str,
    work: Callable[[TokenCounter, Batch, Task], tuple[Measurement, WrittenBatch]],
    output: str,
    rejected: str | None,
) -> Rewritten:
    """Without `rejected`, that file lies beside the output, and is made only if something is rejected."""
    run.leave_unpadded()
    targets, is_named = dataset_targets(run, output), rejected is not None
    if not is_named and is_file(output):
        rejected = tagged(output, "rejected")
    with ExitStack() as stack:
        files = stack.enter_context(Outputs(files_read(run), records=[*targets, rejected]))
        writers: dict[str, Writer] = {}
        found_columns: set[str] = set()

        @cache
        def writer_of(name: str) -> Writer:
            rules = None if name == rejected else load_rules(run, name, command, targets.index(name))
            rules = rules and rules._replace(found_columns=found_columns)
            opened = open_writer(
                name, run.inputs, run.options, new_records=True, loadable=rules, opener=files.open
            )
            return writers.setdefault(name, stack.enter_context(opened))

        if rejected and (is_named or os.path.exists(rejected)):  # An earlier run's must not stay.
            writer_of(rejected)
        # These can be most of a large dataset, so they are saved only where the user asked for the rejected.
        saves_rest = is_named and run.reading.takes_part and all(one.kind != "pipe" for one in run.inputs)
        open_rejected = partial(writer_of, rejected) if rejected else None
        sink = RecordOutput(command, [*map(writer_of, targets)], open_rejected, saves_rest)
        own = Pass(sink.observe, work, stored=True, whole_rows=bool(run.settings.part))
        report = make_report(run, files, own)
        if not (run.settings.part or any(counts["understood"] for counts in sink.counts)):
            require_records(report)
        if command == "convert" and not scope(report):
            for field, path in run.reading.absent_fields.items():
                raise TokstatError(f"no record has {path!r}. Correct --field {field}, or leave it out.")
        if saves_rest:
            whole = Selection([*{source.name: source for source in run.inputs}.values()])
            sink.save_rest(Reading([([whole], None)], run.options).records())
    for name, counts in zip(targets, sink.counts, strict=True):
        counts["repair:column_types"] = max(writers[name].repaired.values(), default=0)
    datasets = run.recipe.trainer.datasets
    summary = {
        "read": report["records"]["read"],
        "exact": report["exact"],
        "complete": report["complete"],
        "scope": scope(report),
        "output": output,
        "outputs": [
            {"dataset": public_name(one.name), "output": name, "written": n, "rejected": counts["rejected"]}
            for one, name, n, counts in zip(datasets, targets, sink.written, sink.counts, strict=True)
        ],
        "rejected_output": rejected if rejected in writers else None,
        "rejections": sink.examples,
        "reasons": sink.reasons,
        "notes": [*report["notices"], *output_notes(run, report, [*writers.values()], saves_rest)],
    }
    return Rewritten(report, dict(zip(targets, sink.counts, strict=True)), summary)
