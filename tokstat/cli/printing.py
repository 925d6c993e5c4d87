"""Printing a command's result. Imports stay late here, for the sake of `--help`."""

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokstat.report.blocks import Block


def print_result(
    data: object, blocks: "Callable[[], Iterable[Block]]", as_json: bool, *outputs: object
) -> None:
    """Print the data as JSON, or else the blocks. If records went to stdout, as an output `-`, use stderr."""
    if as_json:
        from tokstat.report.model import to_json

        (sys.stderr if "-" in outputs else sys.stdout).write(to_json(data))
    else:
        from tokstat.report.writers.terminal import make_console, show

        show(make_console(stderr="-" in outputs), blocks())
