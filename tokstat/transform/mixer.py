"""The main process's part of `tokstat mix`: it shares out the budget, and draws among the records."""

import math
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from tokstat.errors import TokstatError
from tokstat.run.analysis import MeasuredShard
from tokstat.settings.transform import MixSettings
from tokstat.stats.summary import EXAMPLES
from tokstat.text import public_names
from tokstat.transform.draw import Candidates, Spool, shuffled
from tokstat.transform.mix import MixedBatch

UNITS = {"trainable": "trainable token", "tokens": "token", "samples": "sample"}


@dataclass
class MixSource:
    name: str
    share: float
    candidates: Candidates
    kind: str | None = None
    argument_types: set[str] = field(default_factory=set)
    read: int = 0
    fault: str | None = None
    drawn: Counter[str] = field(default_factory=Counter)
    """`samples`, `tokens` and `trainable`."""


class Mixer:
    def __init__(
        self,
        shares: Mapping[str, float],
        budget: int,
        settings: MixSettings,
        select: Callable[[MeasuredShard[MixedBatch]], Any],
        spool: IO[bytes],
    ) -> None:
        """`select` applies the rules."""
        self._by, self._seed, self._select = settings.by, settings.seed, select
        self._max_repeats = settings.max_repeats
        self._spool = Spool(spool)
        ends = np.rint(np.cumsum([*shares.values()]) * budget).astype(np.int64)
        self.sources = [
            MixSource(name, share, Candidates(wanted, self._seed, number))
            for number, ((name, share), wanted) in enumerate(
                zip(shares.items(), np.diff(ends, prepend=0).tolist(), strict=True)
            )
        ]
        self.labels = public_names(shares)
        self._named = {source.name: source for source in self.sources}
        self.unwritable = 0
        """The records that are sound, but that the mixture's shape cannot hold."""
        self.repairs: set[str] = set()
        self._reasons: dict[str, dict[str, Any]] = {}

    def observe(self, shard: MeasuredShard[MixedBatch]) -> None:
        if shard.value is None:
            return
        batch, rows = shard.value, shard.rows
        source, records, kinds = self._named[batch.source], batch.records, batch.kinds
        tokens, trainable = batch.tokens, batch.trainable
        source.read += len(records)
        source.fault = source.fault or batch.fault
        self.unwritable += batch.unwritable
        self.repairs |= batch.repairs
        self._settle_arguments(source, batch.argument_types)
        usable = self._select(shard) & (rows.total >= 0)
        if source.kind is None and usable.any():
            self._settle_kind(source, Counter(np.array(kinds)[usable].tolist()).most_common(1)[0][0])
        sizes = {"trainable": trainable, "tokens": tokens, "samples": np.ones_like(tokens)}[self._by]
        is_stray = np.array(kinds) != str(source.kind)
        self.unwritable += int((usable & is_stray).sum())
        for rule, title, failing in (
            ("shape", "Of another kind than the mixture", is_stray),
            ("dropped", "Dropped by the trainer", tokens < 0),
            ("empty", f"Without a {UNITS[self._by]}", sizes <= 0),
        ):
            self._leave_out(rule, title, shard, np.flatnonzero(usable & failing).tolist())
            usable &= ~failing
        offered = np.flatnonzero(usable)
        kept, entries = source.candidates.offer(sizes[offered])
        kept = offered[kept]
        entries["offset"] = self._spool.add(
            [records[at] for at in kept.tolist()], tokens[kept], trainable[kept]
        )

    def _settle_kind(self, source: MixSource, kind: str) -> None:
        source.kind = kind
        for other in self.sources:
            if other.kind not in (None, kind):
                raise TokstatError(
                    f"{other.name} holds {other.kind} and {source.name} holds {kind}, which have no shape in "
                    "common. Mix each kind on its own."
                )

    def _settle_arguments(self, source: MixSource, types: set[str]) -> None:
        """For calls that come too late in their sources to have been seen beforehand."""
        source.argument_types |= types
        for other in self.sources:
            if types and other.argument_types and other.argument_types.isdisjoint(source.argument_types):
                raise TokstatError(
                    f"of {other.name} and {source.name}, one would be written with its calls' arguments as "
                    "text and one with objects, which no table can hold together. Run `tokstat convert` on "
                    "each first."
                )

    def _leave_out(
        self, rule: str, title: str, shard: MeasuredShard[MixedBatch], positions: list[int]
    ) -> None:
        if not positions:
            return
        reason = self._reasons.setdefault(rule, {"rule": rule, "title": title, "count": 0, "offenders": []})
        reason["count"] += len(positions)
        for at in positions[: EXAMPLES - len(reason["offenders"])]:
            line = int(shard.rows.line[at])
            reason["offenders"].append({"file": shard.source.name, "line": line, "message": title.lower()})

    @property
    def reasons(self) -> list[dict[str, Any]]:
        """Why records that passed the rules could not be drawn."""
        return [*self._reasons.values()]

    def require_enough(self, notices: list[str]) -> None:
        """The run's `notices` say how the data was read."""
        unit = UNITS[self._by]
        for source in self.sources:
            if not source.candidates.available:
                if source.fault and source.kind is None:
                    raise TokstatError(
                        f"none of the {source.read:,} records of {source.name} can be mixed. The first that "
                        f"failed: {source.fault.rstrip('.')}." + "".join(f"\n{notice}" for notice in notices)
                    )
                advice = "Try --by tokens" if "empty" in self._reasons else "Check the rules"
                raise TokstatError(
                    f"none of the {source.read:,} records of {source.name} passes the rules and has a "
                    f"{unit}. {advice}, or see `tokstat analyze {source.name}`."
                )
        short = [
            one
            for one in self.sources
            if one.candidates.wanted > one.candidates.available * self._max_repeats
        ]
        if not short:
            return
        lacks = "".join(
            f"\n  {one.name} has {one.candidates.available:,} {unit}s, not {one.candidates.wanted:,}."
            for one in short
        )
        budget = min(
            math.floor(one.candidates.available * self._max_repeats / one.share) for one in self.sources
        )
        repeats = max(-(-one.candidates.wanted // one.candidates.available) for one in short)
        raise TokstatError(
            f"the sources are too small for this budget.{lacks}\n"
            f"With these shares, pass --budget {budget} or less, or --max-repeats {repeats} to use a "
            "record that often."
        )

    def draw(self, progress: bool) -> Iterator[Any]:
        """The records of the mixture, as a writer takes them."""
        parts = [source.candidates.draw() for source in self.sources]
        order: Iterable[tuple[int, int]] = shuffled(parts, self._seed)
        if progress:
            from tqdm import tqdm

            order = tqdm(order, "Writing", sum(map(len, parts)), False, unit=" records", delay=0.3)
        for number, offset in order:
            record, tokens, trainable = self._spool.read(offset)
            drawn = self.sources[number].drawn
            drawn["samples"] += 1
            drawn["tokens"] += tokens
            drawn["trainable"] += trainable
            yield record if record.startswith(b"{") else pickle.loads(record)

    def summary(self) -> list[dict[str, Any]]:
        whole = sum(source.drawn[self._by] for source in self.sources)
        return [
            {
                "source": self.labels[source.name],
                "wanted_share": source.share,
                "achieved_share": source.drawn[self._by] / whole if whole else 0.0,
                "wanted": source.candidates.wanted,
                "achieved": source.drawn[self._by],
                "available": source.candidates.available,
                "repeats": source.drawn[self._by] / source.candidates.available,
                **{key: source.drawn[key] for key in ("samples", "tokens", "trainable")},
                "read": source.read,
                "left_out": source.read - source.candidates.records,
            }
            for source in self.sources
        ]
