"""The sieve of `filter` and `mix`: it tells which records of a pass keep the rules, and why not."""

from collections import Counter
from typing import Any

import numpy as np

from tokstat.findings import FLAG, KINDS
from tokstat.gates.figures import JsonObject
from tokstat.gates.records import Mask, Offender, RecordRules, examples
from tokstat.measure.rows import Rows
from tokstat.run.analysis import MeasuredShard
from tokstat.sources import Input
from tokstat.stats.duplicates import Duplicates


class Sieve:
    def __init__(self, rules: RecordRules) -> None:
        self._bounds, self._codes = rules.bounds(), rules.codes()
        self._flags = sum(FLAG[code] for code in self._codes if code != "duplicate")
        self._duplicates = Duplicates() if "duplicate" in self._codes else None
        self._repeats: list[Offender] = []
        self.counts = Counter[str]()
        """`kept`, `rejected`, `kept_tokens` and `duplicate`."""

    def select(self, shard: MeasuredShard[Any]) -> Mask:
        source, rows = shard.source, shard.rows
        keep: Mask = (rows.flags & self._flags) == 0
        for bound in self._bounds:
            keep &= ~bound.observe(source, rows)
        self._drop_repeats(source, rows, keep)
        tokens = int(rows.total[keep].clip(0).sum())
        self.counts.update(kept=int(keep.sum()), rejected=int((~keep).sum()), kept_tokens=tokens)
        return keep

    def _drop_repeats(self, source: Input, rows: Rows, keep: Mask) -> None:
        # Not the run's own flag: if another rule rejected the first copy, the next good one must stay.
        if self._duplicates is None:
            return
        candidates = np.flatnonzero(keep & (rows.total >= 0))
        first_index = rows.first_index if rows.in_array else None
        repeats, messages = self._duplicates.find(
            rows.digest, candidates, source.name, rows.line, first_index
        )
        keep[repeats] = False
        self.counts["duplicate"] += len(repeats)
        for at, message in messages.items():
            self._repeats.append(Offender.at(source, rows, at, f"{message}, which was kept"))

    def reasons(self, report: JsonObject) -> list[dict[str, Any]]:
        """The rules that rejected something. One record can break several."""
        found = [(one.name, one.fault.capitalize(), one.count, one.offenders) for one in self._bounds]
        for code in self._codes:
            if code == "too_few_examples":  # No record's fault.
                continue
            count, first = (
                (self.counts[code], self._repeats) if code == "duplicate" else examples(report, code)
            )
            found.append((code, KINDS[code].title, count, first))
        return [
            {"rule": rule, "title": title, "count": count, "offenders": [one._asdict() for one in first]}
            for rule, title, count, first in found
            if count
        ]
