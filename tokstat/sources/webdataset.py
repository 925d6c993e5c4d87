"""WebDataset shards: tar archives in which neighbouring members with one name stem are one sample."""

import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from tokstat.errors import RecordError, describe
from tokstat.sources import hints
from tokstat.sources.compression import SUFFIXES, decompress
from tokstat.sources.decode import bad_bytes, decode_carefully, too_large
from tokstat.sources.headers import known_names
from tokstat.sources.model import MAX_RECORDS, MIB, Batch, Damage, Raw, ReadOptions, ShardWork, size_text
from tokstat.sources.stream import Chunks, Stream, as_utf8
from tokstat.suffixes import MEDIA_KINDS
from tokstat.text import plural

TarSample = list[tuple[str, bytes | None]]
"""Each member's name and content. None stands for content that was not kept."""

_KIND = {suffix[1:]: kind for suffix, kind in MEDIA_KINDS.items()}
PATH_KEYS = {"url", "path", *(kind + ending for kind in _KIND.values() for ending in ("", "s", "_url"))}
_DATA_FILES = {"jsonl", "ndjson", "csv", "tsv", "parquet", "arrow", "feather", "xlsx"}
_PASSED_OVER = re.compile(r"__[^/]*__(/.*)?|(.*/)?(\.[^/]*|[^./]*)", re.DOTALL)
"""As in the webdataset library: its metadata, hidden files, and names without an extension."""
_TEXT_OR_VERSION = re.compile(r"(v?\d+\.)*txt", re.IGNORECASE)
_UNPACK = "Unpack it first."


class MemberBytes(bytes):
    """The content of a binary member, which becomes a member again when its record is written to a shard."""

    extension: str
    named: str
    """What the sample's JSON calls it, if anything."""


def _member(data: bytes, name: str, named: str = "") -> MemberBytes:
    member = MemberBytes(data)
    member.extension, member.named = _extension(name)[0], named
    return member


def text_extensions(samples: list[TarSample]) -> set[str]:
    """Those of the members that can become a column of text."""
    found = (_extension(name) for sample in samples for name, _ in sample)
    return {extension for extension, suffix in found if suffix != "json" and suffix not in _KIND}


def split_name(name: str) -> tuple[str, str]:
    """A member's sample, and all that follows the first dot of its base name."""
    folder, base = posixpath.split(name)
    stem, _, extension = base.partition(".")
    return posixpath.join(folder, stem), extension


def _read_samples(samples: list[TarSample], line: int, options: ReadOptions) -> Batch:
    values = [decode_sample(sample, options) for sample in samples]
    return Batch(values, list(range(line, line + len(values))), raw=Raw(records=samples))


def map_leaves(change: Callable[[Any, str], Any], value: Any, key: str) -> Any:
    """A copy in which `change` has replaced all but the dicts and lists. It also gets the nearest key."""
    if isinstance(value, dict):
        return {name: map_leaves(change, item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(change, item, key) for item in value]
    return change(value, key)


def decode_sample(sample: TarSample, options: ReadOptions) -> Any:
    """The record, or a `RecordError`."""
    record: dict[str, Any] = {}
    others: dict[str, Any] = {}
    media: list[tuple[str, str, bytes]] = []
    for name, data in sample:
        try:
            value = _decode_member(name, data, options)
        except RecordError as error:
            return type(error)(f"{name}: {error}")
        extension, suffix = _extension(name)
        if suffix in _KIND:
            media.append((_KIND[suffix], name, value))
        elif suffix == "json" and all(record.get(key, item) == item for key, item in value.items()):
            record |= value
        elif suffix == "json":  # It disagrees with an earlier member, so it is kept whole as well.
            record, others[extension] = value | record, value
        else:
            others[extension] = value
    if "txt" in others and "text" not in record:
        others["text"] = others.pop("txt")
    others = {f".{key}" if record.get(key, item) != item else key: item for key, item in others.items()}
    return _with_media(others | record, media) | {"__key__": split_name(sample[0][0])[0]}


def _extension(name: str) -> tuple[str, str]:
    """A member's extension without that of its compression, and the last part of that."""
    extension = split_name(name)[1]
    inner, outer = posixpath.splitext(extension)
    extension = inner if outer.lower() in SUFFIXES else extension
    return extension, extension.rpartition(".")[2].lower()


def _decode_member(name: str, data: bytes | None, options: ReadOptions) -> Any:
    """An object for JSON, a string for other text, and otherwise the bytes."""
    limit, (extension, suffix) = options.max_record_bytes, _extension(name)
    if data is None:
        raise RecordError(f"it is a link, or {too_large(limit)}")
    chunks: Chunks = iter([(data, 0)])
    if extension != split_name(name)[1]:
        chunks = decompress(SUFFIXES[posixpath.splitext(name)[1].lower()], chunks)
    stream, is_text = Stream(chunks), suffix in ("json", "txt", "text")
    stream = as_utf8(stream, options.encoding)[0] if is_text else stream
    if len(data := stream.peek(limit + 1)) > limit or stream.damage:
        raise RecordError(stream.damage.cause) if stream.damage else too_large(limit)
    if suffix in _KIND:
        return _member(data, name)
    if suffix != "json":
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:  # An array or a tensor, unless its name says text.
            if is_text:
                raise bad_bytes(error) from None
            return _member(data, name)
    found = [value for value, _ in decode_carefully(data, limit)]
    if found and isinstance(found[-1], RecordError):
        raise found[-1]
    if len(found) == 1 and (isinstance(found[0], dict) or hints.is_conversation(found[0])):
        return found[0] if isinstance(found[0], dict) else {"messages": found[0]}
    raise RecordError("it does not hold one record; if it is a dataset, unpack the archive")


def _check_is_one(sample: TarSample, options: ReadOptions) -> None:
    """Refuse several records that a dot in their keys has made one sample, as it does in every loader."""
    if len(sample) < 2:
        return
    extensions = [_extension(name) for name, _ in sample]
    all_dotted = all("." in extension for extension, _ in extensions)
    json_members = sum(suffix == "json" for _, suffix in extensions)
    known, seen = known_names(options.fields), dict[tuple[str, str], str]()
    for (name, data), (extension, suffix) in zip(sample, extensions, strict=True):
        # Two records show by a number each after the dot, by a text and its version, or by a key in both.
        is_numbered = all_dotted and suffix in ("json", "txt") and extension[:1].isdigit()
        marks = [("numbered", suffix)] * (is_numbered or bool(_TEXT_OR_VERSION.fullmatch(extension)))
        if suffix == "json" and json_members > 1:
            with suppress(RecordError):
                keys = _decode_member(name, data, options)
                marks += [("key", key) for key in keys if all_dotted or key.lower() in known]
        for mark in marks:
            if (other := seen.setdefault(mark, name)) != name:
                raise Damage(
                    f"{other!r} and {name!r} look like two records, but a sample's key ends at the first "
                    "dot, so WebDataset loaders take them for one",
                    "Write the shard with no dots in its keys, or unpack it.",
                )


def _with_media(record: dict[str, Any], media: list[tuple[str, str, bytes]]) -> dict[str, Any]:
    """Put each member where the JSON names it. Kinds of media that it never names get a column."""
    by_name = {
        alias: (kind, name, data)
        for kind, name, data in media
        for alias in (name, name.removeprefix("./"), posixpath.basename(name), split_name(name)[1])
    }
    placed: dict[str, str] = {}

    def place(value: Any, key: str) -> Any:
        if key in PATH_KEYS and isinstance(value, str) and value in by_name:
            kind, name, data = by_name[value]
            placed[name] = kind
            return _member(data, name, value)
        return value

    record = map_leaves(place, record, "") if media else record
    named = set(placed.values())
    record |= {
        split_name(name)[1]: data for kind, name, data in media if kind in named and name not in placed
    }
    for kind in sorted({kind for kind, _, _ in media} - named):
        record.pop(kind, None)  # Where the file once came from.
        record[f"{kind}s"] = [data for other, _, data in media if other == kind]
    return record


def cut_samples(stream: Stream, options: ReadOptions) -> Iterator[ShardWork]:
    """A sample's line is its position in the archive."""
    passed_over = _PassedOver()
    samples: list[TarSample] = []
    line, size = 1, 0
    try:
        for sample, weight in _samples(stream, options, passed_over):
            _check_is_one(sample, options)
            samples.append(sample)
            size += weight
            if size >= options.shard_bytes or len(samples) >= MAX_RECORDS:
                yield partial(_read_samples, samples, line, options)
                samples, line, size = [], line + len(samples), 0
    except Damage as damage:
        if samples:
            yield partial(_read_samples, samples, line, options)
        damage.line = line + len(samples) if samples or line > 1 else 0
        raise
    if samples:
        yield partial(_read_samples, samples, line, options)
    elif line == 1:
        raise Damage("the tar archive holds no samples", "Check the step that wrote it.")
    if passed_over.count:
        notice = (
            f"{plural(passed_over.count, 'member')}, such as {passed_over.first!r}, can belong to no sample, "
            "since WebDataset passes over hidden files, names without an extension and `__metadata__`."
        )
        yield Batch(notices=[notice])


@dataclass
class _PassedOver:
    count: int = 0
    first: str = ""


def _samples(
    stream: Stream, options: ReadOptions, passed_over: _PassedOver
) -> Iterator[tuple[TarSample, int]]:
    """Each sample with its size. One that damage may have cut short is not given."""
    file = _ForwardFile(stream)
    sample: TarSample = []
    current, size, extensions = "", 0, set[str]()
    for member in _members(file, stream, options):
        key, extension = split_name(member.name)
        if member.isdir():
            continue
        if _PASSED_OVER.fullmatch(member.name):
            passed_over.count, passed_over.first = passed_over.count + 1, passed_over.first or member.name
            continue
        if _DATA_FILES.intersection(extension.lower().split(".")):
            raise Damage(f"this is a tar archive of data files, such as {member.name!r}", _UNPACK)
        # Shards that were joined may use one key twice in a row.
        if sample and (key != current or extension in extensions):
            yield sample, size
            sample, size, extensions = [], 0, set()
        extensions.add(extension)
        current, size = key, size + member.size + tarfile.BLOCKSIZE
        if size > options.give_up_bytes:
            _check_is_one(sample, options)
            cause = f"the sample {key!r} is larger than {size_text(options.give_up_bytes)}"
            raise Damage(cause, "If it really is that large, raise --max-record-size.")
        fits = size - tarfile.BLOCKSIZE * (len(sample) + 1) <= options.max_record_bytes
        is_file = member.isfile() and not member.issparse()
        sample.append((member.name, file.content(member.size) if fits and is_file else None))
    if sample:
        yield sample, size


def _members(file: Any, stream: Stream, options: ReadOptions) -> Iterator[tarfile.TarInfo]:
    """The members of one archive, or of several joined with `cat`."""
    while stream.peek(1):
        try:
            archive = tarfile.TarFile(fileobj=file, encoding="utf-8", errors="replace")
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep them all.
                if not 0 <= member.size <= options.give_up_bytes:
                    cause = f"the member {member.name!r} is larger than {size_text(options.give_up_bytes)}"
                    raise Damage(cause, "If it really is that large, raise --max-record-size.")
                yield member
        except (tarfile.TarError, ValueError, RecursionError) as error:
            raise Damage(f"the tar archive is corrupt ({describe(error)})") from error
        # tarfile takes a damaged header for the end of the archive.
        if file.last_read != bytes(tarfile.BLOCKSIZE):
            raise Damage("the tar archive is corrupt (a member has an invalid header)")
        padding = 0
        while (data := stream.peek(1 << 16)) and (zeros := len(data) - len(data.lstrip(b"\0"))):
            stream.skip(zeros)
            if (padding := padding + zeros) > options.give_up_bytes:
                raise Damage(f"over {size_text(options.give_up_bytes)} of zeros follow the tar archive")
    stream.raise_damage(0)


class _ForwardFile:
    """A stream as the file that tarfile reads headers from. It only ever seeks forward."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._position = 0
        self.last_read = b""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> int:
        while self._position < position:
            self.content(min(position - self._position, MIB))
        return self._position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MIB:
            raise Damage("the tar archive is corrupt (a member's header is larger than 1 MiB)")
        self.last_read = self.content(size)
        return self.last_read

    def content(self, size: int) -> bytes:
        self._position += size
        return self._stream.read_exactly(size, "the tar archive")
