"""Reading the figures in a rule, and writing them in its result."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from tokstat.errors import TokstatError
from tokstat.stats.histogram import Histogram

JsonObject = Mapping[str, Any]
"""A report or a part of it. The report's own types lie in a layer above."""
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]{1,18})?|\.[0-9]{1,18}"


def percentage(text: str) -> Fraction | None:
    """Exact, so that a share on the limit is never a rounding error away from it."""
    found = re.fullmatch(rf"({_NUMBER}) ?%?", text.strip())
    return Fraction(found[1]) if found else None


def percentile_rank(text: str) -> float | None:
    found = re.fullmatch(rf"p?({_NUMBER})(?:th|%)?", text.strip().lower())
    return float(found[1]) if found and float(found[1]) <= 100 else None


def percentile_bound(flag: str, text: str) -> tuple[float, int]:
    key, _, limit = text.partition("=")
    rank = percentile_rank(key)
    if rank is None or not re.fullmatch("[0-9]{1,18}", limit.strip()):
        raise TokstatError(f"{flag} takes P=N with P from 0 to 100, as in 99=4096, not {text!r}.")
    # Read as a percentile, the quantile 0.99 would let nearly any data pass.
    if flag == "--max-percentile" and 0 < rank < 1 and key.strip()[-1].isdigit() and "p" not in key.lower():
        raise TokstatError(
            f"{flag} takes a percentile, not a quantile: write {100 * rank:g}={limit}. "
            f"If you do mean percentile {rank:g}, write p{rank:g}={limit}."
        )
    return rank, int(limit)


def as_report(group: JsonObject, lengths: Histogram | None = None) -> JsonObject:
    """A group's figures, under the keys that a report has for those of the whole."""
    return {
        "total_samples": group["records"]["counted"],
        "total_tokens": group["total_tokens"],
        "trainable_tokens": {"sum": group["trainable"]},
        "histogram": lengths and {"lengths": lengths.values, "counts": lengths.weights},
    }


def percentile(report: JsonObject, rank: float) -> float:
    """Rounded, because interpolation can miss a whole number by the last bit."""
    if histogram := report["histogram"]:
        return round(Histogram(histogram["lengths"], histogram["counts"]).percentile(rank), 9)
    return round(float(report["total_tokens"]["percentiles"][f"{rank:g}th"]), 9)


def figure(value: float, unlike: float | None = None) -> str:
    """To one decimal, or to as many as it takes to tell the value from the limit `unlike`."""
    places = 1
    while places < 9 and value != unlike and round(value, places) in (unlike, 0) and value:
        places += 1
    return f"{value:,.{places}f}".rstrip("0").removesuffix(".")
