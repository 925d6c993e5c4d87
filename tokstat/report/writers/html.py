"""Blocks as one HTML file that needs no network. `assets/blocks.html` has the markup of each block."""

import base64
import hashlib
import json
import zlib
from collections.abc import Sequence
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from tokstat.report.blocks import Block, ScriptedChart
from tokstat.report.spelling import number, percent
from tokstat.text import excerpt, plural, printable


def render(blocks: Sequence[Block]) -> str:
    """The first block is a `Title`, and at most one is a `ScriptedChart`."""
    style, script, data = _asset("page.css"), _asset("charts.js"), ""
    for block in blocks:
        if isinstance(block, ScriptedChart):
            script += _asset(f"{block.name}.js")
            packed = zlib.compress(json.dumps(block.data, separators=(",", ":")).encode())
            data = base64.b64encode(packed).decode()
    # Only this style and this script may run, so that a slip in escaping could neither run nor fetch.
    policy = (
        f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    page = _templates().get_template("page.html")
    return page.render(blocks=blocks, data=data, style=Markup(style), script=Markup(script), policy=policy)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(number=number, percent=percent, plural=plural, excerpt=excerpt)
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment


def _asset(name: str) -> str:
    return (resources.files("tokstat.report") / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"
