"""The sections on what a run would train on: with a trainer, at each limit, and when packed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokstat.report.answer import chosen_limit, media_advice, recommendation
from tokstat.report.audit import batch_sentences, decoded_rows
from tokstat.report.blocks import Block, Paragraph, Section, TableBlock, paragraphs
from tokstat.report.losses import recommended_limit, trainers_limit, trainers_rows
from tokstat.report.schema import LimitRow, ReportData, TrainerFigures
from tokstat.report.spelling import epochs, money, number, percent
from tokstat.report.subject import has_labels
from tokstat.text import plural

_BRIEF_LIMITS = 3
_DATASETS = {"records": "records", "dropped": "dropped", "cut": "cut", "tokens kept": "kept",
             "tokens trained": "kept_trainable", "of all trained": "share"}  # fmt: skip
_PACKING = {"packs": "packs", "packed fill": "pack_fill", "padded fill": "padded_fill",
            "batch fill": "batch_fill", "packed steps": "packed_steps", "tokens in all epochs": "tokens",
            "cost": "cost"}  # fmt: skip
"""Each column's header, and its key in the JSON."""
_TERMS = {
    "left untrainable": "Samples left untrainable have no trainable token after the cut, or never had one.",
    "lost if dropped": "Lost if dropped is the tokens lost by dropping long samples instead of cutting them.",
    "packed fill": "Fill is the percentage of positions that is not padding.",
    "padded fill": "Padded fill pads every sequence to the limit.",
    "batch fill": "Batch fill pads shuffled batches to their longest sequence.",
}
_UNKNOWN_ROW = "A row of dashes cannot be known, as when the trainer would stop at other records there."


def _table(columns: Mapping[str, str], rows: Sequence[Mapping[str, Any]]) -> TableBlock:
    """A column in which no figure is known is left out."""

    def cell(key: str, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or "-"
        return (money if key == "cost" else percent if key.endswith(("fill", "share")) else number)(value)

    known = {name: key for name, key in columns.items() if any(row.get(key) is not None for row in rows)}
    cells = [[cell(key, row.get(key)) for key in known.values()] for row in rows]
    return TableBlock([*known], cells, named="name" in known.values())


def _glossary(table: TableBlock, full: bool) -> list[Block]:
    return paragraphs(
        " ".join(_TERMS[name] for name in table.headers if full and name in _TERMS), tone="quiet"
    )


def training(report: ReportData, most_rows: int) -> Iterator[Block]:
    """What a named trainer keeps. What it drops and cuts is in the answer."""
    if not (trainer := report.get("trainer")):
        return
    remark = f"{trainer['name']} {trainer['version']}, {trainer['stage']}"
    sentences = [*_trainer_sentences(report, trainer)]
    if "audit" in report:
        remark, sentences = "the real batches", [*sentences, *batch_sentences(trainer, report["audit"])]
    yield Section("Training", paragraphs(*sentences), remark)
    yield from decoded_rows(report)
    if len(trainer["datasets"]) > 1:
        table = _table({"dataset": "name", **_DATASETS}, trainer["datasets"])._replace(most_rows=most_rows)
        yield Section("Datasets", [table])


def _trainer_sentences(report: ReportData, trainer: TrainerFigures) -> Iterator[str]:
    kept, trained, billed = trainer["kept"], trainer["kept_trainable"], trainer["billed_tokens"]
    sides = " on both sides of the pairs" if report["preference"] else ""
    yield f"{plural(kept, 'token')} kept{sides}, {trained:,} of them trained ({percent(trained, kept)})."
    if trainer["held_out"]:
        yield f"{plural(trainer['held_out'], 'row')} held out: in the tokens above, but in no step."
    if trainer["packs"] is not None:
        own = trainers_rows(report).get(trainers_limit(report) or 0)
        fill = f", {percent(own['pack_fill'])} full" if own and own["pack_fill"] else ""
        capacity = plural(trainer["pack_capacity"] or 0, "token")
        yield f"{plural(trainer['packs'], 'pack')} of up to {capacity}{fill}."
    length = f"{trainer['max_steps']:,} steps" if trainer["max_steps"] else epochs(trainer["epochs"])
    if trainer["steps"] is not None:
        steps, cause = (
            plural(trainer["steps"], "optimizer step"),
            "set by max_steps" if trainer["max_steps"] else length,
        )
        devices = f" on {plural(trainer['devices'], 'device')}" if billed is None else ""
        yield f"{steps}: {cause}, batch size {trainer['batch_size']:,}{devices}."
    run = report["training"] if trainers_rows(report) else None
    cost = f", at a cost of {money(run['cost'])}" if run and run["cost"] is not None else ""
    if billed is not None:
        yield f"{plural(billed, 'billed token')} in {length}{cost}."
    elif run and run["tokens"] is not None:
        yield f"{plural(run['tokens'], 'token')} in {length}{cost}."
    elif run and report["provenance"]["settings"]["price_per_million"] is not None:
        yield "The cost is not known, since it depends on which rows are held out or drawn."


def limit_columns(report: ReportData) -> dict[str, str]:
    """The headers and keys of those figures of a limit that bear on this data."""
    trained = {"trainable lost": "trainable_lost", "left untrainable": "samples_untrainable"}
    return {
        "samples over": "samples_over",
        "dropped": "dropped",
        "cut": "cut",
        "tokens lost": "tokens_lost",
        **(trained if has_labels(report) else {}),
        **({"cut in media": "samples_cut_in_media"} if report["media"] else {}),
        **({"pairs identical": "pairs_identical"} if report["preference"] else {}),
        "lost if dropped": "drop_tokens_lost",
    }


def plain_cut(report: ReportData) -> str:
    """The remark for figures that follow no trainer's rule."""
    cut = f"truncating on the {report['provenance']['settings']['truncate']}"
    return f"{cut}, which may not be the trainer's rule" if report.get("trainer") else cut


def limits(report: ReportData, full: bool) -> Iterator[Block]:
    trainer = report.get("trainer")
    if trainer and not (full or report["provenance"]["settings"]["max_length"]):
        return
    rows = report["limits"] if full else _nearest_limits(report)
    table = _table({"max length": "max_length", **limit_columns(report)}, rows)
    is_unknown = any(row["tokens_kept"] is None for row in rows)
    blocks = [
        table,
        *paragraphs(_UNKNOWN_ROW if is_unknown else "", tone="quiet"),
        Paragraph(" ".join(recommendation(report))),
        *media_advice(report),
        *_glossary(table, full),
    ]
    remark = f"what {trainer['name']} would do" if trainer and trainers_rows(report) else plain_cut(report)
    yield Section("Limits", blocks, remark)
    if trainer:  # Its own limit is under Training. The packs and costs of an old report are not its own.
        rows = [row for row in rows if "dropped" in row and row["max_length"] != trainers_limit(report)]
    if full or trainer or report["training"]:
        yield from _packing(report, rows, full)


def _nearest_limits(report: ReportData) -> list[LimitRow]:
    """Those that were asked about, and then those around the recommendation, where the decision lies."""
    asked = {*report["provenance"]["settings"]["max_length"]}
    if own := trainers_limit(report):
        asked.add(own)
    top = min(
        2 * max(recommended_limit(report), chosen_limit(report)) - 1, report["context_length"] or 1 << 62
    )
    others = [row["max_length"] for row in report["limits"] if row["max_length"] not in asked]
    others.sort(key=lambda limit: (limit > top, abs(top - limit)))
    shown = {*asked, *others[: max(_BRIEF_LIMITS - len(asked), 0)]}
    return [row for row in report["limits"] if row["max_length"] in shown]


def _packing(report: ReportData, rows: list[LimitRow], full: bool) -> Iterator[Block]:
    figures: list[dict[str, Any]] = [{**row, **(row.get("training") or {})} for row in rows]
    figures = [row for row in figures if any(row.get(key) is not None for key in _PACKING.values())]
    if not figures:
        return
    table, trainer = _table({"max length": "max_length", **_PACKING}, figures), report.get("trainer")
    blocks: list[Block] = [table]
    if (run := report["training"]) and not trainer:
        parts = [plural(run["tokens"], "token")] if run["tokens"] is not None else []
        parts += [plural(run["steps"], "step")] if run["steps"] is not None else []
        parts += [f"a cost of {money(run['cost'])}"] if run["cost"] is not None else []
        blocks.append(Paragraph(f"Uncut, {epochs(run['epochs'])}: {', '.join(parts)}."))
    blocks += _glossary(table, full)
    remark = f"what {trainer['name']} would do at other limits" if trainer else "best-fit decreasing"
    yield Section("Packing" if "packs" in table.headers else "Cost", blocks, remark)
