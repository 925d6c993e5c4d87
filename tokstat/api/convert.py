"""`convert`."""

from collections import Counter
from dataclasses import replace
from typing import Any

from tokstat.api.outputs import media_folder, record_targets
from tokstat.api.public import public
from tokstat.api.rewriting import rewrite
from tokstat.errors import TokstatError
from tokstat.report.schema import ReportData
from tokstat.run.inputs import Data
from tokstat.run.runner import Run
from tokstat.settings.transform import ConvertSettings
from tokstat.sources.writer import is_table, named_by
from tokstat.text import plural
from tokstat.transform.convert import ShapeConverter
from tokstat.transform.repairs import REPAIRS
from tokstat.transform.token_rows import TokenRowWriter


@public(ConvertSettings)
def convert(data: Data, settings: ConvertSettings) -> dict[str, Any]:
    """Write the records to `output` in another shape, and return what `tokstat convert --json` prints.

    >>> import tokstat
    >>> records = [{"instruction": "Two eights?", "output": "Sixteen."}]
    >>> done = tokstat.convert(records, to="sharegpt", output="chats.jsonl")
    >>> done["written"], done["shapes"]
    (1, {'alpaca': 1})

    Without `to`, the shape is the one that the trainer or the model's template takes. The options are the
    command's flags, with underscores. After a `TokstatError` nothing is written.
    """
    return convert_records(data, settings)[0]


def convert_records(data: Data, settings: ConvertSettings) -> tuple[dict[str, Any], ReportData]:
    """The summary, and the report of the records as they are written. For `ids`, that of the input."""
    output, rejected = record_targets(settings.output, settings.rejected)
    is_configured = data is None or settings.per_dataset
    converter = ShapeConverter(
        settings.to, settings.format, dict(settings.fields), is_configured=is_configured
    )
    with Run(data, settings, None if settings.to == "ids" else converter.first_record) as run:
        work: Any = _token_rows(run, output) if settings.to == "ids" else for_run(converter, run, output)
        done = rewrite(run, "convert", work, output, rejected)
    counts = done.counts
    for one, dataset in zip(done.summary["outputs"], run.recipe.trainer.datasets, strict=True):
        columns = _part(done.outputs[one["output"]], "column")
        is_usable = output != "-" and one["written"]
        one["entry"] = (is_usable and dataset.entry and dataset.entry(one["output"], columns)) or None
    if uncounted := counts["uncounted_media"]:
        done.summary["notes"].append(
            "No processor is known for this model, so the tokens leave out the media of "
            f"{plural(uncounted, 'record')}. Pass --processor to count it."
        )
    repairs = _part(counts, "repair")
    return {
        "to": settings.to,
        **{key: counts[key] for key in ("written", "rejected", "tokens", "trainable")},
        "shapes": _part(counts, "shape"),
        "repairs": [
            {"repair": key, "title": REPAIRS[key], "count": repairs[key]} for key in REPAIRS if key in repairs
        ],
        **done.summary,
    }, done.report


def for_run(converter: ShapeConverter, run: Run, output: str) -> ShapeConverter:
    has_media = not run.first_record().keys().isdisjoint(("images", "videos", "audios"))
    container = named_by(output)[0] or "jsonl"
    return replace(
        converter,
        target=media_folder(run, output),
        has_media=has_media,
        container=container,
        loader=run.loader,
    )


def _token_rows(run: Run, output: str) -> TokenRowWriter:
    trainer, settings = run.recipe.trainer, run.settings
    if not trainer.takes_ids:
        raise TokstatError(
            "this trainer takes no file of token ids: it reads only records of text, and tokenizes them "
            "itself in every run. Leave out --to, for the shape that it takes."
        )
    if trainer.stage not in ("sft", "pt"):
        raise TokstatError(
            f"a row of ids cannot hold what this trainer needs for {trainer.stage}. "
            "Leave out --to, for the shape that it takes."
        )
    if not run.recipe.model.tokenizer.exact:
        raise TokstatError("--to ids needs the model's own tokenizer. Name the model with --model.")
    limit = min(settings.limits, default=trainer.limit)
    return TokenRowWriter(limit, settings.format, dict(settings.fields), is_table(output))


def _part(counts: Counter[str], prefix: str) -> dict[str, int]:
    return {key.partition(":")[2]: count for key, count in counts.items() if key.startswith(f"{prefix}:")}
