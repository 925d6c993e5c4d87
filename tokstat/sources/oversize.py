"""Records over `--max-record-size`, which are never decoded or held whole, but can be copied."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokstat.sources.decode import too_large
from tokstat.sources.model import Batch, Damage, Input, Raw, ReadOptions, ShardWork, size_text
from tokstat.sources.storage import chunks


@dataclass(frozen=True)
class LongLine:
    """The text of such a record in a seekable file, which is read only if it is written out."""

    source: Input
    start: int

    def __iter__(self) -> Iterator[bytes]:
        for data in chunks(self.source, self.start):
            text, newline, _ = data.partition(b"\n")
            yield text + newline
            if newline:
                return


def oversized(line: int, limit: int) -> ShardWork:
    """Refuse a record of a stream. Its text follows as `overflow`, in case it is to be written out."""
    return Batch([too_large(limit)], [line], raw=Raw(records=[b""]))


def overflow(data: bytes) -> ShardWork:
    return Batch(raw=Raw(overflow=[data]))


def is_overflow(work: ShardWork) -> bool:
    """Such a shard has to go wherever the one before it goes."""
    return isinstance(work, Batch) and bool(work.raw and work.raw.overflow)


def endless(line: int, options: ReadOptions) -> Damage:
    cause = f"the record has not ended after {size_text(options.give_up_bytes)}"
    return Damage(cause, "If it really is that large, raise --max-record-size.", line)
