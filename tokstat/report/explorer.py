"""The charts of a page, on which the reader tries any limit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tokstat.report.answer import chosen_limit, make_fit
from tokstat.report.blocks import Block, ScriptedChart
from tokstat.report.lengths import label_bars
from tokstat.report.losses import curves, has_single_sequences, recommended_limit, stored_curves
from tokstat.report.schema import ReportData
from tokstat.report.training import limit_columns, plain_cut

_BLANKS = {"@limit@": "limit", "@trim@": "trim"}
"""Words of a command that the script fills in as the limit changes."""


def explorer(report: ReportData) -> Block:
    limit, figures = chosen_limit(report), _figures([report])
    partly_trained = 0 < report["trainable_tokens"]["sum"] < report["total_tokens"]["sum"]
    pairs = report["preference"] and report["preference"]["pairs"]
    values = {
        "remark": plain_cut(report),
        "limit": limit,
        "presets": sorted(
            {limit, recommended_limit(report), *(row["max_length"] for row in report["limits"])}
        ),
        "figures": figures,
        "curves": [key for key in figures.values() if key != "trainable_lost" or partly_trained],
        "labels": label_bars(report["breakdown"]) if report.get("breakdown_by_length") else [],
        "fix": make_fit(report, limit, *_BLANKS),
        "blanks": _BLANKS,
        "context": report["context_length"],
        "pairs": pairs,
    }
    data = _dataset(report) | {"bands": report.get("breakdown_by_length"), "pairs": pairs}
    return ScriptedChart("explorer", values, data)


def overlay(reports: Sequence[ReportData], letters: list[str], limit: int, presets: set[int]) -> Block:
    """The distributions of several reports, laid over each other."""
    values = {"letters": letters, "limit": limit, "presets": sorted(presets), "figures": _figures(reports)}
    return ScriptedChart("overlay", values, [*map(_dataset, reports)])


def _figures(reports: Sequence[ReportData]) -> dict[str, str]:
    """The columns of the limits that a script can compute at any limit."""
    known = {key for report in reports for key in curves(report)}
    return {name: key for report in reports for name, key in limit_columns(report).items() if key in known}


def _dataset(report: ReportData) -> dict[str, Any]:
    """For `dataset` in charts.js. Positions are given as gaps, which compress far better."""
    gaps = {
        name: [np.diff(curve.values, prepend=0).tolist(), curve.weights.tolist()]
        for name, curve in stored_curves(report).items()
    }
    return {"curves": gaps, "singleSequences": has_single_sequences(report)}
