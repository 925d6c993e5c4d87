"""The main process's part of `tokstat fit`: it writes each batch's records, with where they came from."""

from collections import Counter
from typing import Any

from tokstat.run.analysis import MeasuredShard
from tokstat.sources import Writer
from tokstat.stats.summary import EXAMPLES
from tokstat.text import with_index
from tokstat.transform.fit import ORIGIN, REASON, Changed, FittedBatch
from tokstat.transform.records import with_columns


class FitOutput:
    def __init__(self, kept: Writer, rejected: Writer | None = None) -> None:
        self._kept, self._rejected = kept, rejected
        self.counts = Counter[str]()
        self.examples: list[dict[str, Any]] = []
        """The first rejections."""

    def observe(self, shard: MeasuredShard[FittedBatch]) -> None:
        if shard.value is not None:
            self._write(shard, shard.value)
        if self._rejected:
            self._rejected.write_oversize(shard.batch)

    def _write(self, shard: MeasuredShard[FittedBatch], fitted: FittedBatch) -> None:
        self.counts.update(fitted.counts)
        rows, kept, rejected = shard.rows, [], []
        for at, record in enumerate(fitted.records):
            if not isinstance(record, Changed):
                kept.append(record)
                continue
            line, index = int(rows.line[at]), rows.index(at)
            place = {"file": shard.source.name, "line": line, "index": index}
            for number, (piece, span) in enumerate(record.pieces, 1):
                origin = place | {"piece": number, "pieces": len(record.pieces)} | span
                kept.append(with_columns(piece, {ORIGIN: origin}))
            for unfit, reason in record.rejected:
                if unfit is not None:
                    rejected.append(with_columns(unfit, {ORIGIN: place, REASON: reason}))
                if len(self.examples) < EXAMPLES:
                    message = with_index(index if rows.in_array and line == 1 else None, reason)
                    self.examples.append({"file": shard.source.name, "line": line, "message": message})
        self._kept.write_records(kept)
        if self._rejected:
            self._rejected.write_records(rejected)
