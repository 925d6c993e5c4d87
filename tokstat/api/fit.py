"""`fit`."""

from collections import Counter
from contextlib import closing, suppress
from itertools import islice
from operator import itemgetter
from typing import Any

from tokstat.api.outputs import load_rules, media_folder, record_targets
from tokstat.api.public import public
from tokstat.api.rewriting import rewrite
from tokstat.errors import TokstatError
from tokstat.measure.counter import open_counter
from tokstat.report.schema import ReportData
from tokstat.run.inputs import Data
from tokstat.run.reading import Reading
from tokstat.run.runner import Run
from tokstat.settings.transform import FitSettings
from tokstat.sources.column_types import Keys, column_types, mixed_types
from tokstat.sources.converters import JSON
from tokstat.sources.free_form import free_form_places, repair_note
from tokstat.sources.sink import to_cell
from tokstat.sources.writer import named_by
from tokstat.transform.fit import Fitter
from tokstat.transform.measured import records_of

_COUNTS = (
    "long", "unchanged", "rewritten", "split", "pieces", "trimmed_results", "rejected", "rejected_pieces",
    "replies", "replies_kept",
)  # fmt: skip
_FIRST, _FIRST_CHARACTERS = 1000, 10_000_000


@public(FitSettings)
def fit(data: Data, settings: FitSettings) -> dict[str, Any]:
    """Make long records fit `max_length`, write all to `output`, and return what `tokstat fit --json` prints.

    >>> import tokstat
    >>> records = [{"text": "One two three. Four five."}]
    >>> done = tokstat.fit(records, model="gpt-4o", max_length=6, output="fit.jsonl")
    >>> done["long"], done["written"]
    (1, 2)

    The options are the command's flags, with underscores. If part of a file is unread, the outputs hold
    the rest and `complete` is false. After a `TokstatError` nothing is written.
    """
    return fit_records(data, settings)[0]


def fit_records(data: Data, settings: FitSettings) -> tuple[dict[str, Any], ReportData]:
    """The summary, and the report of the input."""
    output, rejected = record_targets(settings.output, settings.rejected)
    with Run(data, settings) as run:
        if not (limit := min(settings.limits, default=run.recipe.trainer.limit)):
            raise TokstatError("say what the records must fit, as in --max-length 4096.")
        options = settings.trim_tool, settings.context_turns, settings.overlap, settings.prefix
        fitter = Fitter(limit, *options, media_folder(run, output), _mixed_places(run, output, limit))
        done = rewrite(run, "fit", fitter, output, rejected)
    counts = done.counts
    summary = {
        "max_length": limit,
        **{key: counts[key] for key in _COUNTS},
        "written": counts["unchanged"] + counts["pieces"],
        "written_tokens": counts["unchanged_tokens"] + counts["piece_tokens"],
        "trainable": {key: counts[f"trainable_{key}"] for key in ("input", "fit", "truncate", "drop")},
        **done.summary,
    }
    repairs = (f"{output}: {repair_note(place, to_cell, is_mixed=True)}" for place in fitter.mixed)
    notes = [*summary["notes"], *repairs, *_notes(counts, settings, done.report)]
    summary["notes"] = [*dict.fromkeys(notes)]
    return summary, done.report


def _mixed_places(run: Run, output: str, limit: int) -> tuple[Keys, ...]:
    """The tools and arguments whose types differ among first records that are sure to be in one JSON file."""
    rules, datasets = load_rules(run, output, "fit"), run.recipe.trainer.datasets
    is_stored = all(source.kind != "pipe" for source in run.inputs)
    if not (is_stored and len(datasets) == 1 and named_by(output)[0] in JSON and rules):
        return ()
    first, size = list[tuple[int, Any]](), 0
    records = Reading([(datasets[0].selections, None)], run.options).records()
    with closing(records), suppress(TokstatError):  # The run reports a damaged file.
        for record in islice(records, min(run.settings.max_samples or _FIRST, _FIRST)):
            first.append((len(str(record.value)), record.value))
            if (size := size + first[-1][0]) > _FIRST_CHARACTERS:
                break
    # The shortest record with each type is the likeliest to fit.
    values = [value for _, value in sorted(first, key=itemgetter(0))]
    shown = {at for one in mixed_types(column_types(values)) for at in (one.place, one.other_place)}
    if not (values := [value for at, value in enumerate(values) if at in shown]):
        return ()
    measured = records_of(open_counter(run.recipe).measure_batch(values, None))
    kept = [values[one.at] for one in measured if not one.error and one.total <= limit]
    places = free_form_places((one.keys for one in mixed_types(column_types(kept))), rules.reads_text_tools)
    return tuple(place for place in places if place[-1] != "content")


def _notes(counts: Counter[str], settings: FitSettings, report: ReportData) -> list[str]:
    notes = []
    if not report["exact"]:
        notes.append("Lengths are estimates, so the real tokenizer may find a record over the limit.")
    if counts["flagged"] and not report.get("trainer"):
        notes.append(
            "Earlier replies have `weight: 0`. A trainer that ignores weights, as TRL does, trains on them "
            "again: name yours with --trainer to check."
        )
    if (
        counts["rejected"] + counts["rejected_pieces"]
        and report["breakdown"].get("tool")
        and not settings.trim_tool
    ):
        notes.append("More may fit with --trim-tool N, which shortens long tool results.")
    if not (counts["unchanged"] + counts["pieces"] or settings.part):
        notes.append("Nothing could be made to fit, so the output holds no record.")
    return notes
