"""The exact token lengths of a training dataset, as the model will see them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokstat._version import __version__
from tokstat.errors import RecordError, TokstatError

if TYPE_CHECKING:
    from tokstat.api.analyze import analyze, table
    from tokstat.api.audit import audit
    from tokstat.api.check import check
    from tokstat.api.compare import compare
    from tokstat.api.convert import convert
    from tokstat.api.filter import filter
    from tokstat.api.fit import fit
    from tokstat.api.mix import mix
    from tokstat.measure.counter import TokenCounter
    from tokstat.report.model import Report

__all__ = [
    "RecordError",
    "Report",
    "TokenCounter",
    "TokstatError",
    "__version__",
    "analyze",
    "audit",
    "check",
    "compare",
    "convert",
    "filter",
    "fit",
    "mix",
    "table",
]

_LAZY = {
    "Report": "tokstat.report.model",
    "TokenCounter": "tokstat.measure.counter",
    "analyze": "tokstat.api.analyze",
    "audit": "tokstat.api.audit",
    "check": "tokstat.api.check",
    "compare": "tokstat.api.compare",
    "convert": "tokstat.api.convert",
    "filter": "tokstat.api.filter",
    "fit": "tokstat.api.fit",
    "mix": "tokstat.api.mix",
    "table": "tokstat.api.analyze",
}


def __getattr__(name: str) -> Any:
    # `tokstat --help` and `tokstat.reasoning` should not pay for importing the pipeline.
    if name not in _LAZY:
        raise AttributeError(f"module 'tokstat' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
