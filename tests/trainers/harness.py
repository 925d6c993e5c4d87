"""Runs a trainer's config, and gives each record's ids and labels."""

from dataclasses import dataclass, field

import numpy as np

from tokstat.report.build.report import build
from tokstat.run.analysis import Pass, analyze_run, measure_records
from tokstat.run.runner import Run
from tokstat.settings import Settings


@dataclass
class Side:
    uncut: int
    ids: list | None
    """After the cut. None if dropped."""
    labels: list | None


@dataclass
class Result:
    report: dict
    findings: dict
    """Records by code."""
    packs: int | None
    steps: int | None
    estimates: list
    records: list = field(default_factory=list)
    """For each record its sides, or None if it is refused."""


def run(config=None, *, trainer=None, model=None, paths=None, chat_template=None, options=None, **arguments):
    """`arguments` are the trainer's own, and `options` are tokstat's."""
    given = {"trainer_config": config, "trainer": trainer, "model": model, "chat_template": chat_template}
    records = []
    with Run(paths, Settings(**given, trainer_args=arguments, workers=1, **options or {})) as opened:
        report = build(analyze_run(opened, Pass(lambda shard: records.extend(shard.value or ()), _records)))
    findings = {finding["code"]: finding["count"] for finding in report["findings"]}
    return Result(report, findings, *map(report["trainer"].get, ("packs", "steps", "estimates")), records)


def _records(counter, batch, task):
    measured, _ = measure_records(counter, batch, task)
    examples = measured.outcome
    each = [*map(measured.counted.ids, range(len(measured.sequences)))]
    assert examples.batch.all_ids.tolist() == np.concatenate(each).tolist()

    def side(at):
        ids = measured.counted.ids(at)
        if examples.dropped[at]:
            return Side(len(ids), None, None)
        kept, trained = examples.flags(at)
        assert (kept.sum(), trained.sum()) == (examples.kept[at], examples.kept_trained[at])
        return Side(len(ids), ids[kept].tolist(), np.where(trained, ids, -100)[kept].tolist())

    return measured, [
        None if at in measured.errors else [side(one) for one in sorted({at, measured.rejected.get(at, at)})]
        for at in range(len(batch.values))
    ]
