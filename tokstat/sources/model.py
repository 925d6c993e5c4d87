"""The types that all readers share: options, inputs, shards and batches of records."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from tokstat.errors import RecordError, TokstatError

MIB = 1 << 20
BOM = codecs.BOM_UTF8
MAX_DEPTH = 128
"""Deeper records are refused, so that no later stage runs out of stack."""
MAX_RECORDS = 1 << 14
"""In one batch. Each record takes memory in later stages, however short it is."""
TrainsAlike = Callable[[list[Any], list[Any]], bool]
"""Whether two lists of records give the same ids and labels."""


@dataclass(frozen=True)
class ReadOptions:
    max_record_bytes: int = 64 * MIB
    shard_bytes: int = 2 * MIB
    encoding: str | None = None
    """Of text files that have no byte order mark."""
    delimiter: str | None = None
    records_key: str | None = None
    """The dotted path to the list of records in a wrapper object, or the name of a sheet."""
    fields: tuple[str, ...] = ()
    """Top-level keys that the user named: they mark an object as a record and a CSV row as the header."""
    storage_options: dict[str, Any] | None = None
    for_trainer: bool = False
    """A trainer's config may name any key, so the only line of a `.jsonl` file is taken for a record."""

    def __post_init__(self) -> None:
        if self.max_record_bytes < 1 or self.shard_bytes < 1:
            raise TokstatError("--max-record-size and the size of a shard must be at least 1 byte.")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding).decode(self.encoding, "replace")
            except (LookupError, ValueError):
                raise TokstatError(
                    f"--encoding {self.encoding!r} is not a text encoding. Try utf-8, cp1252 or gb18030."
                ) from None
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        mark = self.delimiter
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise TokstatError(f"--delimiter takes one ASCII character, such as ';', or 'tab', not {mark!r}.")

    @property
    def give_up_bytes(self) -> int:
        """How far a stream is searched for the end of one record. It stops a compression bomb."""
        return 4 * max(self.max_record_bytes, 64 * MIB)


class Stamp(NamedTuple):
    """A local file as it was when it was found."""

    host: str
    inode: int
    modified: int
    checksum: int
    """Of its first and last bytes."""


class RecordsInMemory(Protocol):
    """A `frames.InMemory`, which this module cannot import."""

    schema: Any

    def shards(self, options: ReadOptions) -> Iterator["Shard"]: ...

    def first(self, options: ReadOptions) -> Any: ...


@dataclass(frozen=True)
class Input:
    name: str
    """For display."""
    size: int | None
    folder: str | None
    """Where relative media paths start."""
    location: str
    """An absolute path, a URL, or `-`."""
    kind: Literal["file", "pipe", "ranges", "download"] = "file"
    """A remote file is read in `ranges` if its store serves them, and otherwise as one `download`."""
    storage_options: dict[str, Any] | None = field(default=None, repr=False, hash=False)
    stamp: Stamp | None = field(default=None, repr=False)
    version: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """What its store said of a remote file when it was found."""
    rows: Callable[[], Iterable[Any]] | None = field(default=None, repr=False)
    """Gives the file's records, where another library has to read it."""
    memory: RecordsInMemory | None = field(default=None, repr=False)
    """Its records, if it is no file."""
    is_document: bool = False
    """Its whole text is one record."""

    @property
    def seekable(self) -> bool:
        return self.kind in ("file", "ranges")


@dataclass(frozen=True)
class FileLayout:
    """How a file holds its records."""

    kind: Literal[
        "jsonl", "json objects", "json array", "json wrapper", "session log", "csv", "excel", "parquet",
        "arrow", "webdataset", "python objects", "document",
    ]  # fmt: skip
    encoding: str | None = None
    """What the text was turned into UTF-8 from, if it had to be."""
    is_unicode: bool = field(default=True, compare=False)
    """False if the text is read as UTF-8 only because nothing in its start says otherwise."""
    path: tuple[str, ...] = ()
    """The keys that lead to a wrapper's records."""
    delimiter: str = ""
    """One character, and a space if the header has one after each."""
    newline: bytes = b"\n"
    columns: tuple[str, ...] = ()
    header: bytes = field(default=b"", compare=False)
    """A CSV file up to its first record."""
    schema: Any = None
    arrow_file: bool = field(default=False, compare=False)
    """Arrow's file format (Feather), as opposed to its stream format."""


@dataclass
class Raw:
    """A batch as it was stored, for writing part of it again."""

    layout: FileLayout | None = None
    records: Any = ()
    """For each value its text, a sample's members or the value itself. Or an Arrow table."""
    overflow: Iterable[bytes] = ()
    """Text of the oversized record that came last, here or in an earlier batch. Its own entry is empty."""
    opening: bytes = b""
    closing: bytes = b""
    """A wrapper's text before and after its records."""

    def take(self, positions: Sequence[int]) -> "Raw":
        """With only the records at these positions, which are in order."""
        records = self.records
        if hasattr(records, "take"):  # An Arrow table.
            return replace(self, records=records.take([*positions]) if positions else records[:0])
        drops_last = records and len(records) - 1 not in positions[-1:]
        taken = [records[at] for at in positions if at < len(records)]
        return replace(self, records=taken, overflow=() if drops_last else self.overflow)


@dataclass
class Batch:
    """Records in file order. Keep a cursor per file: add it to each line, then advance it by `line_span`."""

    values: list[Any] = field(default_factory=list)
    """A decoded value for each record, or a `RecordError` in its place."""
    lines: list[int] = field(default_factory=list)
    line_span: int = 0
    skipped_records: int = 0
    """Records before `values` that belong to another part, or could not be read."""
    notes: list[tuple[int, str, str]] = field(default_factory=list)
    """Position in `values`, finding code and message."""
    estimated: list[int] = field(default_factory=list)
    """Positions in `values` of the records that a trainer would load with other values."""
    notices: list[str] = field(default_factory=list)
    """What to tell the user about the file, to follow its name."""
    damage: tuple[int, str] | None = None
    """The line (counted as `lines` are) from which the file is unread, and why."""
    container: str = ""
    features: dict[str, Any] = field(default_factory=dict)
    """Of the columns, if the records come from Arrow."""
    raw: Raw | None = None
    """A reader sets it whenever it gives records, and `Shard.read` drops it unless it was asked for."""

    def keep_oversize(self) -> list[int]:
        """Leave in `raw` only the records for `Writer.write_oversize`, and give their positions."""
        chosen = [at for at, value in enumerate(self.values) if isinstance(value, OversizeRecord)]
        self.raw = self.raw and self.raw.take(chosen)
        return chosen


class Selection(NamedTuple):
    """Records `start` to `stop` of some inputs, taken as one. To repeat records, list a selection again."""

    inputs: Sequence[Input]
    start: int = 0
    stop: int | None = None
    draw: int | None = None
    """Only this many of them, drawn at random."""
    pool: int = 0
    """The number of records that they are drawn from."""
    held_out: bool = False
    """They are for validation."""

    @property
    def is_whole(self) -> bool:
        return not self.start and self.stop is None and self.draw is None


class Damage(Exception):
    """A file cannot be read from here on."""

    def __init__(self, cause: str, fix: str = "Download or export the file again.", line: int = 0) -> None:
        super().__init__(cause)
        self.cause, self.fix, self.line = cause, fix, line

    def __str__(self) -> str:
        return f"{self.cause}; {'the rest is unread' if self.line else 'nothing was read'}. {self.fix}"


class ReadFailure(Damage):
    """The disk or the network failed, so another reader of the same file may not see it."""


class OversizeRecord(RecordError):
    """A record over `--max-record-size`. It is not decoded, but can be copied."""


class NotUnicode(RecordError):
    """A record with bad bytes, which are damage in a file that is known to be Unicode and end any other."""


def not_unicode(name: str, line: int, kind: str) -> TokstatError:
    how = ' (in Excel, "CSV UTF-8")' * (kind == "csv")
    return TokstatError(
        f"{name}:{line}: the text is not UTF-8, and its bytes cannot tell which code page it is in. "
        f"Save the file as UTF-8{how}, or name its encoding, as in --encoding cp1252. "
        "If it is damaged UTF-8, --encoding utf-8 reports the damaged records and counts the others."
    )


ShardWork = Batch | Callable[[], Batch]
"""A batch that the planner has read already, or a picklable function with which a worker reads it."""
Pieces = Iterator[tuple[ShardWork, int]]
"""The work of each shard of a file, with the stored position at which the shard ends."""


class TooLarge(Exception):
    """A shard holds far more than its stored size suggests. Read the shards of its `split()` instead."""


@runtime_checkable
class Divisible(Protocol):
    """Work whose size the planner cannot know, since only a worker reads its bytes."""

    def split(self) -> Iterator[ShardWork]: ...


@runtime_checkable
class Relative(Protocol):
    """Work whose line numbers count from its own start."""

    def lines_before(self) -> int: ...


@dataclass(frozen=True)
class Shard:
    """A picklable piece of one input."""

    file: int
    weight: int
    """The stored bytes that it stands for."""
    work: ShardWork = field(repr=False)
    container: str = ""
    layout: FileLayout | None = field(default=None, repr=False)

    partitions: tuple[tuple[str, str], ...] = ()
    """Columns that the file's path gives to each of its records."""
    name: str = ""
    """Of the input."""
    is_damaged_utf8: Callable[[], bool] = field(default=bool, repr=False, compare=False)
    """Reads on in the input to tell whether its bad bytes are damage, where its start has not."""

    def read(self, raw: bool = False) -> Batch:
        """Raises `TooLarge` rather than decode more than a batch should hold."""
        work = self.work
        try:
            batch = replace(work) if isinstance(work, Batch) else work()
        except Damage as damage:
            lost = "a range of lines is unread, so later line numbers are too low"
            batch = Batch(damage=(1, f"{damage.cause}; {lost}. {damage.fix}"))
        in_doubt = self.layout and not self.layout.is_unicode and NotUnicode in map(type, batch.values)
        if self.layout and in_doubt and not self.is_damaged_utf8():
            line = batch.lines[[*map(type, batch.values)].index(NotUnicode)]
            line += work.lines_before() if isinstance(work, Relative) else 0
            raise not_unicode(self.name, line, self.layout.kind)
        if self.partitions:
            columns = dict(self.partitions)
            batch.values = [columns | value if isinstance(value, dict) else value for value in batch.values]
        batch.container = self.container
        batch.raw = replace(batch.raw or Raw(), layout=self.layout) if raw else None
        return batch

    def split(self) -> Iterator["Shard"]:
        """The same records in shards that are small enough. The first has all the weight."""
        for index, work in enumerate(self.work.split() if isinstance(self.work, Divisible) else [self.work]):
            yield replace(self, work=work, weight=0 if index else self.weight)

    def batches(self, raw: bool = False) -> Iterator[tuple["Shard", Batch]]:
        """Read in bounded memory: this shard and its batch, or else those that it splits into."""
        try:
            batch = self.read(raw)
        except TooLarge:
            yield from ((shard, shard.read(raw)) for shard in self.split())
        else:
            yield self, batch


def size_text(size: int) -> str:
    return f"{size // MIB:,} MiB" if size % MIB == 0 else f"{size:,} bytes"


def is_array(container: str) -> bool:
    """All the records of such a file may be on its first line, where only their indexes tell them apart."""
    return container.startswith(("json array", "json wrapper"))
