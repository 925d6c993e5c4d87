"""Describes the flags and the JSON keys. `stored/surface.json` has those of the first release."""

import json
import os
import re
from unittest import mock

from tests.gates.data import SIMPLE
from tests.support import ROOT, SAMPLES, SMOL, invoke, read_jsonl

STORED = ROOT / "tests" / "released" / "stored"
COMMANDS = ("analyze", "expand", "check", "filter", "compare", "merge", "stream")


def flags(command):
    with mock.patch.dict(os.environ, COLUMNS="200"):
        text = re.sub(r"\x1b\[[\d;]*m", "", invoke(command, "--help").stdout)
    starts = re.findall(r"^\W *(--[a-z-]+)(?: +(-[a-z])\b)?", text, re.MULTILINE)
    return sorted({flag for pair in starts for flag in pair if flag})


def keys(value, place=""):
    """The path of every key. Keys that are data, such as the names of buckets, count too."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, f"{place}[]")}
    if isinstance(value, dict):
        return {
            key for name, item in value.items() for key in {f"{place}.{name}", *keys(item, f"{place}.{name}")}
        }
    return set()


def outputs(folder):
    """The JSON that each command prints or writes."""
    data, model = STORED / "data.jsonl", ("-m", SMOL)
    plan = ("--group-by", "source", "--epochs", 2, "--batch-size", 4, "--price-per-million", 1)
    limits = ("--max-length", 40, "--thinking-budget", 2)
    commands = {
        "report": ("analyze", data, *model, *plan, *limits, "--per-sample", folder / "rows.jsonl"),
        "media report": ("analyze", SAMPLES / "multimodal.jsonl", "--processor", "opencua"),
        "check": ("check", data, *model, "--max-length", 40, "--baseline", STORED / "baseline.json"),
        "filter": ("filter", data, *SIMPLE, "--max-length", 12, "-o", folder / "kept.jsonl"),
        "compare": ("compare", STORED / "report.json", STORED / "baseline.json"),
        "expand": ("expand", f"{data}:3", *model, *limits),
    }
    printed = {
        name: json.loads(invoke(*line, "--json", "--no-config").stdout) for name, line in commands.items()
    }
    # Which libraries and which processor settings took part is not promised.
    for report in (printed["report"], printed["media report"]):
        report["provenance"]["versions"] = {"tokstat": report["provenance"]["versions"]["tokstat"]}
        report["provenance"]["settings"]["processor"] = None
    return printed | {"per-sample": read_jsonl(folder / "rows.jsonl")}
