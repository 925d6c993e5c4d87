"""The result of an analysis."""

import json
import os
import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module, resources
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from tokstat.errors import TokstatError, describe
from tokstat.files import atomic_write
from tokstat.report.blocks import Block
from tokstat.report.schema import BUCKETS, SCHEMA_VERSION, ReportData
from tokstat.settings.option import StrPath
from tokstat.text import excerpt

_WRITERS = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown"}
_ROWS = "For a row for each record, see --per-sample; for the records themselves, `tokstat filter`."
MISTAKEN = {
    **dict.fromkeys((".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx"), _ROWS),
    **dict.fromkeys((".gz", ".zst", ".bz2", ".xz", ".zip"), "It is not compressed."),
    **dict.fromkeys((".pdf", ".png"), "For that, open the HTML in a browser."),
    ".xml": "For JUnit, redirect `tokstat check --output-format junit` to the file.",
}
"""Suffixes that ask for something else than a report, and how to get that."""


def to_json(data: Any) -> str:
    """Indented, except that a list of integers takes one line. ASCII, so that any stream can carry it."""
    text = json.dumps(data, indent=2)
    return re.sub(r"\[\n[-0-9, \n]+\]", lambda match: f"[{' '.join(match[0][1:-1].split())}]", text) + "\n"


def check_suffixes(paths: Iterable[StrPath]) -> None:
    """Refuse a name under which JSON would break its reader, or replace a dataset."""
    for path in paths:
        if advice := MISTAKEN.get(Path(path).suffix.lower()):
            raise TokstatError(f"cannot write {path}: a report is .json, .html or .md. {advice}")


class Report:
    """The figures of a run, as docs/report.md describes them. `report["key"]` reads one.

    >>> import tokstat
    >>> tokstat.analyze("sample_data/chat.jsonl").save("report.json")
    >>> tokstat.Report.load("report.json")["records"]
    {'read': 14, 'counted': 14, 'failed': 0}
    """

    def __init__(self, data: ReportData) -> None:
        self.data = data

    def __getitem__(self, key: str) -> Any:
        return cast(dict[str, Any], self.data)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __repr__(self) -> str:
        kind = "exact" if self["exact"] else "estimate"
        return f"<Report: {self['total_samples']:,} samples, {self['total_tokens']['sum']:,} tokens, {kind}>"

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from tokstat.report.writers.terminal import for_notebook

        return for_notebook(_blocks(self.data))

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = pickle.loads(pickle.dumps(self.data))  # Far quicker than deepcopy.
        return data

    def save(self, path: StrPath) -> None:
        """Write the report as JSON, or as HTML or Markdown if the suffix says so."""
        _require_path(path, "save")
        check_suffixes([path])
        text = render(path, self.data)
        with atomic_write(path) as file:
            file.write(text.encode())

    @classmethod
    def load(cls, path: StrPath) -> "Report":
        """Open a report that was saved as JSON."""
        _require_path(path, "load")
        fix = "Make one with `tokstat analyze DATA --output report.json`."
        try:
            # From bytes, json detects UTF-16 and a BOM.
            data = json.loads(
                Path(path).read_bytes(), parse_int=_number, parse_float=_number, parse_constant=str
            )
        except OSError as error:
            raise TokstatError(f"cannot read the report {path}: {error.strerror}. {fix}") from error
        except (ValueError, RecursionError) as error:
            raise TokstatError(f"{path} is not a JSON report ({describe(error)}). {fix}") from error
        version = data.get("schema_version") if isinstance(data, dict) else None
        if not isinstance(version, int) or version < 1:
            raise TokstatError(f"{path} is not a tokstat report: it has no schema_version. {fix}")
        if version > SCHEMA_VERSION:
            raise TokstatError(
                f"{path} has schema_version {version}, and this tokstat reads up to {SCHEMA_VERSION}. "
                "Upgrade tokstat."
            )
        if fault := _schema_fault(data) or _contradiction(data):
            raise TokstatError(f"the report {path} is damaged or was edited: {fault}. {fix}")
        return cls(data)


def _require_path(path: object, method: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise TokstatError(f"{method} takes a path, not {excerpt(repr(path))}.")


def render(path: StrPath, data: Any, blocks: Callable[[], list[Block]] | None = None) -> str:
    """The data as JSON, or its blocks as HTML or Markdown, by the suffix. A report needs no `blocks`."""
    if writer := _WRITERS.get(Path(path).suffix.lower()):
        shown = blocks() if blocks else _blocks(data)
        return str(import_module(f"tokstat.report.writers.{writer}").render(shown))
    return to_json(data)


def _blocks(report: ReportData) -> list[Block]:
    from tokstat.report.overview import report_blocks

    return report_blocks(report)


def _number(text: str) -> float | str:
    """One that would overflow stays text, as NaN does, which the schema refuses where a figure belongs."""
    value = int(text) if text.lstrip("-").isdigit() else float(text)
    return value if abs(value) < (2**63 if isinstance(value, int) else 1e300) else text


@cache
def _validator() -> Any:
    import fastjsonschema

    schema = json.loads(resources.files("tokstat.report").joinpath("report.schema.json").read_bytes())
    # Later drafts take 1.0 for an integer, and Python does not.
    return fastjsonschema.compile(schema | {"$schema": "http://json-schema.org/draft-04/schema"})


def _schema_fault(data: dict[str, Any]) -> str | None:
    from fastjsonschema import JsonSchemaValueException

    try:
        _validator()(data)
    except JsonSchemaValueException as error:
        if error.rule == "required":
            absent = next(key for key in error.rule_definition if key not in error.value)
            return f"{error.name}.{absent} is missing".removeprefix("data.")
        return f"{error.name.removeprefix('data.')} cannot be {excerpt(json.dumps(error.value))}"
    return None


def _contradiction(data: ReportData) -> str | None:
    """What a schema cannot say: the figures that readers combine must agree."""
    lengths, counts = data["histogram"]["lengths"], data["histogram"]["counts"]
    if len(lengths) != len(counts) or any(low >= high for low, high in pairwise(lengths)):
        return "histogram does not give one count for each length, in rising order"
    pairs, records, limits = list(zip(lengths, counts, strict=True)), data["records"], data["limits"]
    buckets = {
        name: sum(count for length, count in pairs if low <= length < high)
        for name, (low, high) in zip(BUCKETS, pairwise([*BUCKETS.values(), 2**63]), strict=True)
    }
    agreements = {
        "total_samples and histogram": data["total_samples"] == sum(counts),
        "total_samples and records": data["total_samples"]
        == records["counted"]
        == records["read"] - records["failed"],
        "total_tokens and histogram": data["total_tokens"]["sum"]
        == sum(length * count for length, count in pairs),
        "total_tokens and breakdown": data["total_tokens"]["sum"] == sum(data["breakdown"].values()),
        "distribution and histogram": data["distribution"] == {name: n for name, n in buckets.items() if n},
        "limits and total_samples": not counts or (limits and data["recommended_max_length"] is not None),
        "the lists of loss_curves": all(
            len(curve["positions"]) == len(curve["weights"]) for curve in data.get("loss_curves", {}).values()
        ),
        "breakdown_by_length and breakdown": not (bands := data.get("breakdown_by_length"))
        or {label: (len(own), sum(own)) for label, own in bands["tokens"].items()}
        == {label: (len(bands["up_to"]), tokens) for label, tokens in data["breakdown"].items() if tokens},
    }
    return next((f"{what} disagree" for what, agree in agreements.items() if not agree), None)
