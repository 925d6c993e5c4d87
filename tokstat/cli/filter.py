"""`tokstat filter`."""

import os
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tokstat.cli.check import RECORDS, FailOn, Ignore, MaxLength, MaxThinking, MinLength, one_limit
from tokstat.cli.options import Json, Paths, PerSample, option, reads_data
from tokstat.errors import TokstatError

if TYPE_CHECKING:
    from tokstat.run.runner import Run

EXAMPLES = (
    "tokstat filter data.jsonl -m Qwen/Qwen3-8B --max-length 4096 -o kept.jsonl",
    "tokstat filter data/ --dedupe -o kept.parquet --rejected rest.parquet",
    "tokstat filter data.jsonl --fail-on warning -o - | shuf > train.jsonl",
)
_STDOUT = ("-", "/dev/stdout", "/dev/fd/1")
_PROMISES = {
    ".jsonl": ("jsonl",),
    ".ndjson": ("jsonl",),
    ".json": ("jsonl", "json objects", "json array", "json wrapper"),
    ".csv": ("csv",),
    ".tsv": ("csv",),
    ".parquet": ("parquet",),
    ".arrow": ("arrow",),
    ".feather": ("arrow",),
}
"""The layouts that a file's suffix leads a reader to expect."""


@reads_data(without=("max_length",))
def filter(
    paths: Paths,
    kept: Annotated[
        str | None,
        option("--output", "-o", metavar="FILE", help="The records that pass; - is stdout. Required."),
    ] = None,
    rejected: Annotated[
        str | None, option("--rejected", metavar="FILE", help="All other records, unparsable ones too.")
    ] = None,
    reports: Annotated[
        list[str] | None,
        option("--report", metavar="FILE", help="Save the input's report: JSON, .html or .md. Repeatable."),
    ] = None,
    max_length: MaxLength = None,
    min_length: MinLength = None,
    max_thinking: MaxThinking = None,
    fail_on: FailOn = None,
    ignore: Ignore = None,
    dedupe: Annotated[
        bool, option("--dedupe", panel=RECORDS, help="Keep one copy of a record: --fail-on duplicate.")
    ] = False,
    as_json: Json = False,
    per_sample: PerSample = None,
    *,
    options: dict[str, Any],
) -> None:
    """Write the records that pass the rules, in order and in the input's format."""
    from tokstat.gates.records import RecordRules, caveats, scope
    from tokstat.gates.sieve import Sieve
    from tokstat.report.model import to_json
    from tokstat.report.outputs import check_targets, files_read, produce, require_complete
    from tokstat.report.terminal import make_console
    from tokstat.report.verdict import show_filtered
    from tokstat.run.runner import Run
    from tokstat.run.settings import Settings
    from tokstat.sources import open_writer

    if not kept or rejected == "":
        raise TokstatError("name a file for the records, as in -o kept.jsonl, or pass -o - for stdout.")
    kept, rejected = ("-" if kept in _STDOUT else kept), ("-" if rejected in _STDOUT else rejected)
    if kept == rejected == "-":
        raise TokstatError("the kept and the rejected records cannot both go to stdout. Name a file for one.")
    failing = [*(fail_on or ()), *["duplicate"] * dedupe]
    rules = RecordRules(one_limit(max_length), min_length, max_thinking, failing, ignore or ())
    run = Run(paths, Settings.of(options | {"max_length": max_length}))
    files = [name for name in (kept, rejected) if name and name != "-"]
    check_targets(
        [*(name for name in files if "://" not in name), *(reports or ()), per_sample],
        files_read(run),
    )
    with ExitStack() as stack:
        sieve = Sieve(
            rules,
            stack.enter_context(open_writer(kept, run.inputs, run.options)),
            stack.enter_context(open_writer(rejected, run.inputs, run.options)) if rejected else None,
        )
        progress = sys.stderr.isatty()
        report = produce(
            run, [sieve.observe], outputs=reports or (), per_sample=per_sample, raw=True, progress=progress
        )
    data, counts = report.to_dict(), sieve.counts
    notes = [*data["notices"], *caveats(data, rules), *_output_notes(run, data, files, sieve.layout)]
    if part := scope(data):
        notes.append(f"Read only {part}: any other record is in neither output.")
    if not data["complete"]:
        notes.append("Incomplete: part of the input is unread, and is in neither output.")
    emptied = not (counts["kept"] or run.settings.part)
    if emptied:
        notes.append("No record passed the rules, so the output holds none.")
    outcome = {
        "read": data["records"]["read"],
        **{key: counts[key] for key in ("kept", "rejected", "kept_tokens")},
        "exact": data["exact"],
        "complete": data["complete"],
        "scope": part,
        "output": kept,
        "rejected_output": rejected,
        "reasons": sieve.reasons(data),
        "notes": notes,
    }
    piped = "-" in (kept, rejected)
    if as_json:
        (sys.stderr if piped else sys.stdout).write(to_json(outcome))
    else:
        show_filtered(make_console(stderr=piped), data, outcome)
    require_complete(report)
    raise typer.Exit(int(emptied))


def _output_notes(run: "Run", report: dict[str, Any], files: list[str], layout: str | None) -> list[str]:
    """What would surprise the next reader of these files."""
    notes = [
        f"{name} has the input's format ({layout}), whatever its suffix says."
        for name in files
        if layout and layout not in _PROMISES.get(os.path.splitext(name)[1].lower(), (layout,))
    ]
    folders = {os.path.realpath(os.path.dirname(name)) for name in files[:1]}
    moved = folders and folders != {source.folder for source in run.inputs}
    if report["media"] and moved and run.settings.media_root is None:
        notes.append(
            "Media paths were copied as they are: from the new folder, relative ones need --media-root."
        )
    return notes
