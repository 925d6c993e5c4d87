"""`analyze` and `table`, and the pass with a report that the other commands build on."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from tokstat.api.outputs import Outputs, files_read
from tokstat.api.public import public
from tokstat.files import OutputFiles
from tokstat.report.build.report import build
from tokstat.report.completeness import require_answer, require_complete
from tokstat.report.model import Report
from tokstat.report.per_sample import arrow_schema, arrow_table, per_sample_writer
from tokstat.report.schema import ReportData
from tokstat.run.analysis import MeasuredShard, Pass, analyze_run
from tokstat.run.inputs import Data
from tokstat.run.runner import Run
from tokstat.settings import Settings
from tokstat.settings.commands import AnalyzeSettings
from tokstat.settings.option import StrPath

if TYPE_CHECKING:
    import pyarrow


@public(AnalyzeSettings)
def analyze(data: Data, settings: AnalyzeSettings) -> Report:
    """Count the tokens of paths, a data frame, or any iterable of records.

    >>> import tokstat
    >>> report = tokstat.analyze("sample_data/chat.jsonl", model="gpt-4o", max_length=512)
    >>> report["total_samples"]
    14

    The options are the flags of `tokstat analyze`, with underscores. `template_args`, `processor_args`
    and `fields` are dicts, and `executor` takes a Dask client or any `concurrent.futures.Executor`.

    Raises `TokstatError` if the run cannot start or counts no record. If part of a file is unread,
    the report's `complete` is false.
    """
    with Run(data, settings) as run, Outputs(files_read(run), settings.output, settings.per_sample) as files:
        report = make_report(run, files, Pass(), settings.per_sample)
        if files.reports:  # If no record is counted, the rows say why. As the only output, they are kept.
            require_answer(report)
        files.save_report(report)
    require_answer(report)
    return Report(report)


@public(Settings)
def table(data: Data, settings: Settings) -> "pyarrow.Table":
    """A row for each record, with the columns of `--per-sample`.

    >>> import tokstat
    >>> rows = tokstat.table([{"text": "hello world"}, {"messages": 7}], model="gpt-4o")
    >>> rows["total"].to_pylist(), rows["findings"].to_pylist()
    ([2, None], [[], ['invalid_record']])

    A record that cannot be counted has a row with `error` set. Raises `TokstatError` if the run cannot
    start, or part of a file is unread. The report's notices, such as that counts are estimates, are in
    the schema's metadata.
    """
    import pyarrow as pa

    parts: list[Any] = [arrow_schema().empty_table()]

    def collect(shard: MeasuredShard[None]) -> None:
        if len(shard.rows.line):
            parts.append(arrow_table(shard))

    with Run(data, settings) as run:
        report = build(analyze_run(run, Pass(collect, whole_rows=True)))
    require_complete(report)
    about = {"exact": str(report["exact"]).lower(), "notices": "\n".join(report["notices"])}
    return pa.concat_tables(parts).replace_schema_metadata(about)


def make_report(
    run: Run, files: OutputFiles, own: Pass[Any], per_sample: StrPath | None = None
) -> ReportData:
    """Measure every record, and write a row for each to `per_sample`."""
    with ExitStack() as stack:
        if per_sample:
            own = own.with_rows_to(stack.enter_context(per_sample_writer(per_sample, files.open)))
        return build(analyze_run(run, own))
