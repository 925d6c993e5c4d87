"""The exact token lengths of a training dataset, as the model will see them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokstat._version import __version__
from tokstat.errors import RecordError, TokstatError

if TYPE_CHECKING:
    from tokstat.api import analyze
    from tokstat.report.model import Report

__all__ = ["RecordError", "Report", "TokstatError", "__version__", "analyze"]

_LAZY = {"analyze": "tokstat.api", "Report": "tokstat.report.model"}


def __getattr__(name: str) -> Any:
    # `tokstat --help` and `tokstat.reasoning` should not pay for importing the pipeline.
    if name not in _LAZY:
        raise AttributeError(f"module 'tokstat' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
