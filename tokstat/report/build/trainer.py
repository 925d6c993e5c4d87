"""The report's `trainer` key."""

from collections.abc import Sequence
from typing import Any, cast

from tokstat.errors import TokstatError
from tokstat.report.schema import DatasetFigures, KeptCounts, TrainerFigures
from tokstat.stats.summary import Example, Summary
from tokstat.text import plural
from tokstat.trainers import TRAINERS
from tokstat.trainers.rows import held_out_rows
from tokstat.trainers.schedule import Schedule


def build_trainer(summary: Summary, about: dict[str, Any], whole: bool) -> TrainerFigures:
    """`about` is what the run knew before its pass. `whole` is false for one shard of many."""
    sums, schedule = summary.sums, _schedule(about)
    totals = _kept_counts(summary, range(len(about["datasets"])))
    datasets: list[DatasetFigures] = []
    for at, name in enumerate(about["datasets"]):
        own = _kept_counts(summary, [at])
        datasets.append(
            {"name": name, **own, "share": own["kept_trainable"] / max(totals["kept_trainable"], 1)}
        )
    held_out = held_out_rows(about["held_out"], sums["trainer:rows"])
    rows, packs = sums["trainer:rows"] - held_out, None
    if about["pack_capacity"]:  # Shards pack the rows that will be held out too.
        packs = -(-sums["trainer:packs"] * rows // max(sums["trainer:packed_rows"], 1))
    if whole and rows < about["least_rows"]:
        message = f"{plural(rows, 'valid example')}, and {about['name']} takes at least {about['least_rows']}"
        summary.note("too_few_examples", 1, [Example(0, 1, 0, message)])
    epochs = schedule.epochs_for(rows)
    return {
        "name": about["name"],
        "version": about["version"],
        "stage": about["stage"],
        "config": about["config"],
        "max_length": about["max_length"],
        **totals,
        "rows": rows,
        "held_out": held_out,
        "packs": packs,
        "pack_capacity": about["pack_capacity"],
        "lost_in_packing": sums["trainer:lost"],
        "steps": schedule.steps(rows if packs is None else packs),
        "epochs": epochs,
        "batch_size": schedule.batch_size * schedule.accumulation * schedule.devices or None,
        "devices": schedule.devices,
        "max_steps": schedule.max_steps,
        "billed_tokens": round(totals["kept"] * epochs) if about["billed"] else None,
        "one_draw": about["one_draw"],
        "estimates": about["estimates"],
        "datasets": datasets,
    }


def _kept_counts(summary: Summary, datasets: Sequence[int]) -> KeptCounts:
    totals = {
        key: sum(summary.sums[f"trainer:{at}:{key}"] for at in datasets) for key in KeptCounts.__annotations__
    }
    return cast(KeptCounts, totals)


def _schedule(about: dict[str, Any]) -> Schedule:
    """By its class's name, since a shard's report must not be able to import anything else."""
    TRAINERS.load(about["name"])
    kinds = [Schedule]
    for kind in kinds:
        if f"{kind.__module__}.{kind.__qualname__}" == about["schedule_class"]:
            return kind(**about["schedule"])
        kinds += kind.__subclasses__()
    raise TokstatError("a shard's report counts steps in a way that this tokstat lacks. Run it again.")
