"""`fit`."""

from collections import Counter
from contextlib import ExitStack
from typing import Any

from tokstat.api.analyze import make_report
from tokstat.api.filter import output_notes
from tokstat.api.outputs import files_read, load_rules, open_outputs, record_targets
from tokstat.api.public import public
from tokstat.errors import TokstatError
from tokstat.gates.records import scope
from tokstat.report.model import Report
from tokstat.run.analysis import Pass
from tokstat.run.inputs import Data
from tokstat.run.runner import Run
from tokstat.settings.transform import FitSettings
from tokstat.sources import open_writer
from tokstat.text import plural
from tokstat.transform.fit import Fitter
from tokstat.transform.fit_output import FitOutput

_COUNTS = (
    "long", "unchanged", "rewritten", "split", "pieces", "trimmed_results", "rejected", "rejected_pieces",
    "replies", "replies_kept",
)  # fmt: skip
_STANDARD_SHAPES = {"openai", "text", "preference", "prompt-only", "kto"}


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


def fit_records(data: Data, settings: FitSettings) -> tuple[dict[str, Any], Report]:
    """The summary, and the report of the input."""
    kept, rejected = record_targets(settings.output, settings.rejected)
    with ExitStack() as stack:
        run = stack.enter_context(Run(data, settings))
        if not (limit := min(settings.limits, default=run.recipe.trainer.limit)):
            raise TokstatError("say what the records must fit, as in --max-length 4096.")
        fitter = Fitter(
            limit,
            settings.trim_tool,
            settings.context_turns,
            settings.overlap,
            settings.prefix,
            settings.format if not run.recipe.facts else None,
            dict(settings.fields) if not run.recipe.facts else {},
        )
        files = stack.enter_context(open_outputs([], files_read(run), [kept, rejected]))
        writers = [
            stack.enter_context(
                open_writer(
                    name,
                    run.inputs,
                    run.options,
                    new_records=True,
                    loadable=load_rules(run, name) if name == kept else None,
                    opener=files.open,
                )
            )
            for name in (kept, rejected)
            if name
        ]
        output = FitOutput(*writers)
        report = make_report(
            run, files, Pass(output.observe, fitter, stored=True, whole_rows=bool(settings.part))
        )
    figures, counts = report.to_dict(), output.counts
    summary = {
        "max_length": limit,
        "read": figures["records"]["read"],
        **{key: counts[key] for key in _COUNTS},
        "written": counts["unchanged"] + counts["pieces"],
        "written_tokens": counts["unchanged_tokens"] + counts["piece_tokens"],
        "trainable": {key: counts[f"trainable_{key}"] for key in ("input", "fit", "truncate", "drop")},
        "exact": figures["exact"],
        "complete": figures["complete"],
        "scope": scope(figures),
        "output": kept,
        "rejected_output": rejected,
        "rejections": output.examples,
        "notes": [
            *figures["notices"],
            *_notes(counts, settings, figures),
            *output_notes(run, figures, writers, kept, rejected),
        ],
    }
    return summary, report


def _notes(counts: Counter[str], settings: FitSettings, figures: dict[str, Any]) -> list[str]:
    notes = []
    if not figures["exact"]:
        notes.append("Lengths are estimates, so the real tokenizer may find a record over the limit.")
    if counts["ignores_weights"]:
        notes.append(
            "This trainer ignores `weight: 0`, so it trains on the earlier replies that "
            f"{plural(counts['weighted'], 'record')} repeat as context. Leave out --context-turns."
        )
    elif counts["weighted"] and not figures.get("trainer"):
        notes.append(
            "Earlier replies have `weight: 0`. A trainer that ignores weights, as TRL does, trains on them "
            "again: name yours with --trainer to check."
        )
    shapes = {key.partition(":")[2] for key in counts if key.startswith("unchanged_as:")}
    if counts["pieces"] and (other := sorted(shapes - _STANDARD_SHAPES) or [*settings.fields][:1]):
        notes.append(
            f"The output has two shapes: records that fit are as they were ({', '.join(other)}), and pieces "
            "have `messages` or `text`. `tokstat mix` writes a single shape."
        )
    if (
        counts["rejected"] + counts["rejected_pieces"]
        and figures["breakdown"].get("tool")
        and not settings.trim_tool
    ):
        notes.append("More may fit with --trim-tool N, which shortens long tool results.")
    if not (counts["unchanged"] + counts["pieces"] or settings.part):
        notes.append("Nothing could be made to fit, so the output holds no record.")
    return notes
