"""What `tokstat check` decided."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokstat.gates.figures import JsonObject
from tokstat.gates.records import Offender


@dataclass(frozen=True)
class Result:
    rule: str
    passed: bool
    limit: float | None
    measured: float | None
    message: str
    """Both figures, in words."""
    offenders: Sequence[Offender] = ()
    offender_count: int = 0
    group: str | None = None
    """None if the whole dataset was judged."""


@dataclass(frozen=True)
class Verdict:
    report: JsonObject
    results: list[Result]
    notes: list[str]
    scope: str | None
    """The part of the input that was judged, unless it was the whole."""

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.results)

    def to_dict(self) -> dict[str, Any]:
        rules = [
            vars(result) | {"offenders": [offender._asdict() for offender in result.offenders]}
            for result in self.results
        ]
        about = {
            key: self.report[key] for key in ("exact", "records", "tokenizer_type", "model_name", "method")
        }
        return {"passed": self.passed, "scope": self.scope, **about, "rules": rules, "notes": self.notes}
