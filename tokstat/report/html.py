"""A report as one page that needs no network."""

import base64
import hashlib
import json
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from tokstat.findings import KINDS
from tokstat.report import tables
from tokstat.report.tables import Data, Table
from tokstat.text import excerpt, plural, printable


def render(report: Data) -> str:
    style, script = _asset("page.css"), _asset("page.js")
    return _page().render(
        report=report,
        tables=tables,
        kinds=KINDS,
        details=[*_preference(report), *tables.details(report)],
        provenance=_provenance(report),
        style=Markup(style),
        script=Markup(script),
        # Only this style and this script may run, so that a slip in escaping could neither run nor fetch.
        policy=f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'; "
        "img-src data:; base-uri 'none'; form-action 'none'",
    )


@cache
def _page() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(number=tables.number, percent=tables.percent, plural=plural, excerpt=excerpt)
    return environment.from_string(_asset("page.html"))


def _asset(name: str) -> str:
    return (resources.files("tokstat.report") / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def _preference(report: Data) -> list[Table]:
    if not (pairs := report["preference"]):
        return []
    rows = [
        [side, f"{pairs[f'{side}_longer']:,}"]
        + [tables.number(pairs[side][key]) for key in ("sum", "mean", "median", "max")]
        for side in ("chosen", "rejected")
    ]
    headers = ["", "longer in", "tokens", "mean", "median", "max"]
    return [Table("Preference pairs", headers, rows, plural(pairs["pairs"], "pair"), named=True)]


def _provenance(report: Data) -> dict[str, list[tuple[str, str]]]:
    about = report["provenance"]
    run = {
        "tokenizer": f"{report['model_name']} ({report['tokenizer_type']})",
        "context length": report["context_length"],
        "engine": about["engine"],
        "tokenizer hash": about["tokenizer_hash"],
        "template hash": about["template_hash"],
        "merged shards": about.get("merged_shards"),
        "versions": ", ".join(f"{name} {version}" for name, version in about["versions"].items()),
    }
    sizes = [
        ("size unknown" if one["size"] is None else plural(one["size"], "byte"), one["name"])
        for one in about["inputs"]
    ]
    return {"Run": _set(run), "Settings": _set(about["settings"]), "Inputs": sizes}


def _set(values: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (name.replace("_", " "), value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in values.items()
        if value is not False and value not in (None, [], {})
    ]
