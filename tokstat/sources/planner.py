"""Cut inputs into shards, and share the shards out among the parts of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tokstat.errors import TokstatError
from tokstat.sources.delimited import cut_rows
from tokstat.sources.detect import Opened, open_input
from tokstat.sources.documents import cut_documents
from tokstat.sources.inputs import partitions
from tokstat.sources.jsonl import ByteRange, count_range, cut_lines, damage_test
from tokstat.sources.logs import cut_log
from tokstat.sources.model import (
    MAX_RECORDS,
    Batch,
    Damage,
    FileLayout,
    Input,
    Pieces,
    ReadFailure,
    ReadOptions,
    Shard,
    ShardWork,
    is_array,
)
from tokstat.sources.objects import plan_records
from tokstat.sources.oversize import is_overflow
from tokstat.sources.storage import CHUNK
from tokstat.sources.stream import count_lines, seekable
from tokstat.sources.texts import cut_text


@dataclass(frozen=True)
class _Share:
    """The stored bytes of a file that fall to a part. A shard belongs to the part in which it starts."""

    low: int
    high: int | None
    """None for the end of the file."""
    turn: tuple[int, int] = (0, 1)
    """With no size to divide, the parts take the shards in turn."""

    def owns(self, position: int, number: int) -> bool:
        return position >= self.low and number % self.turn[1] == self.turn[0]


def _count_only(work: ShardWork) -> Batch:
    """Do another part's work, only to learn how many records and lines it holds."""
    total = Batch()
    for _, batch in Shard(0, 0, work).batches():
        if batch.damage and isinstance(work, ByteRange):
            return Batch(damage=batch.damage)  # Later line numbers depend on it.
        total.line_span += batch.line_span
        total.skipped_records += batch.skipped_records + len(batch.values)
    return total


def plan(
    inputs: Sequence[Input],
    options: ReadOptions,
    part: tuple[int, int] | None = None,
    positions: bool = False,
) -> Iterator[Shard]:
    """Shards in input order: all, or those of part `i` of `n`, whose indices are true with `positions`."""
    shares = [_Share(0, None)] * len(inputs) if part is None else _shares(inputs, *part)
    return (
        shard
        for file, (source, share) in enumerate(zip(inputs, shares, strict=True))
        if share
        for shard in _plan_file(file, source, options, share, positions)
    )


def _shares(inputs: Sequence[Input], index: int, count: int) -> Sequence[_Share | None]:
    if not 0 <= index < count:
        raise TokstatError(f"--shard {index}/{count} does not exist: in I/N, I runs from 0 to N - 1.")
    if pipe := next((source for source in inputs if source.kind == "pipe"), None):
        raise TokstatError(
            f"--shard cannot split {pipe.name}, which can be read only once. Save it to a file."
        )
    total = sum(max(source.size, 1) for source in inputs if source.size is not None)
    low, high = total * index // count, total * (index + 1) // count
    shares: list[_Share | None] = []
    for source in inputs:
        if source.size is None:
            shares.append(_Share(0, None, (index, count)))
            continue
        size = max(source.size, 1)
        overlaps = max(low, 0) < min(high, size)
        shares.append(_Share(max(low, 0), high if high < size else None) if overlaps else None)
        low, high = low - size, high - size
    return shares


def _plan_file(
    file: int, source: Input, options: ReadOptions, share: _Share, positions: bool
) -> Iterator[Shard]:
    if source.memory:
        yield from (replace(shard, file=file) for shard in source.memory.shards(options))
        return
    if source.rows:
        if share.owns(0, 0):  # It cannot be divided, so it falls to the part in which it starts.
            for number, shard in enumerate(plan_records(source.rows(), options)):
                yield replace(shard, file=file, weight=0 if number else source.size or 0)
        return
    blank = Shard(file, 0, Batch(), partitions=partitions(source, options.fields), name=source.name)
    try:
        opened = open_input(source, options)
        if opened.layout.kind == "jsonl" and not opened.layout.is_unicode:
            blank = replace(
                blank, is_damaged_utf8=damage_test(source, opened.stream, options.max_record_bytes)
            )
        if opened.layout.kind == "jsonl" and opened.plain and source.seekable:
            blank = replace(blank, container=opened.container, layout=opened.layout)
            yield from _ranges(blank, source, opened.stream.peek(CHUNK), options, share, positions)
            return
        pieces = _cut(source, opened, options, share.low)
        positions = positions or is_array(opened.container)
        blank = replace(blank, container=opened.container, layout=opened.layout)
    except Damage as damage:
        pieces = _failing(damage)
    start, is_owned = 0, False
    for number, (work, end, always) in enumerate(_with_damage(pieces, source.size)):
        if not is_overflow(work):
            # A file that has grown, or an end that takes no stored byte, still starts inside the file.
            position = min(start, max((source.size or 0) - 1, 0))
            if share.high is not None and position >= share.high:
                return
            is_owned = share.owns(position, number)
        if always or is_owned:
            yield replace(blank, weight=end - start, work=work)
        elif positions:
            yield replace(blank, work=partial(_count_only, work))
        start = end


def _failing(damage: Damage) -> Pieces:
    yield from ()
    raise damage


def _ranges(
    blank: Shard, source: Input, head: bytes, options: ReadOptions, share: _Share, positions: bool
) -> Iterator[Shard]:
    # Short lines get short ranges, so that a worker seldom has to send one back as too large.
    line_bytes = CHUNK // (count_lines(head) + 1)
    step, limit = min(options.shard_bytes, max(line_bytes, 2) * MAX_RECORDS // 2), options.max_record_bytes
    for start in range(0, share.low, step):
        end = min(start + step, share.low)
        if positions:
            yield replace(blank, work=partial(_count_only, ByteRange(source, start, end, limit)))
        else:
            yield replace(blank, work=partial(count_range, source, start, end))
    high = share.high or source.size or 0
    for start in range(share.low, high, step):
        end = min(start + step, high)
        yield replace(blank, weight=end - start, work=ByteRange(source, start, end, limit))


def _cut(source: Input, opened: Opened, options: ReadOptions, low: int = 0) -> Pieces:
    """Start the reader for the file's layout. It need not read what lies before the stored position `low`."""
    stream, layout = opened.stream, opened.layout
    if layout.kind in ("parquet", "arrow"):
        from tokstat.sources import tables

        if layout.kind == "parquet":
            schema, pieces = tables.open_parquet(source, stream, opened.plain, options, low)
        elif layout.arrow_file:
            schema, pieces = tables.open_arrow_file(source, stream, opened.plain, options)
        else:
            schema, pieces = tables.open_arrow_stream(stream, options)
        opened.layout = replace(layout, schema=schema)
        return pieces
    if layout.kind == "excel":
        from tokstat.sources.workbooks import open_workbook

        file = seekable(source, stream, opened.plain, options)
        return open_workbook(file, source.size or stream.position, options)
    if layout.kind == "jsonl":
        works = cut_lines(stream, options)
    elif layout.kind == "session log":
        works = cut_log(stream, options)
    elif layout.kind == "webdataset":
        from tokstat.sources.webdataset import cut_samples

        works = cut_samples(stream, options)
    elif layout.kind == "document":
        works = cut_text(source, stream, options)
    elif layout.kind == "csv":
        works = cut_rows(stream, layout, options)
    else:
        works = cut_documents(stream, layout, options)
    return ((work, stream.position) for work in works)


def _with_damage(pieces: Pieces, size: int | None) -> Iterator[tuple[ShardWork, int, bool]]:
    """At least one piece, the last of which ends at `size`. The flag marks what every part must report."""
    held: tuple[ShardWork, int] | None = None
    always = False
    try:
        for piece in pieces:
            if held:
                yield *held, False
            held = piece
    except Damage as damage:
        if held:
            yield *held, False
        held = Batch(damage=(damage.line or 1, str(damage))), held[1] if held else 0
        always = isinstance(damage, ReadFailure)
    work, end = held or (Batch(), 0)
    yield work, max(end, size or 0), always


def layout_of(source: Input, options: ReadOptions) -> FileLayout | None:
    """None for a pipe, which must not be read twice, and for a file that yields nothing but damage."""
    if source.kind == "pipe":
        return None
    try:
        opened = open_input(source, options)
        _cut(source, opened, options)
    except Damage:
        return None
    return opened.layout
