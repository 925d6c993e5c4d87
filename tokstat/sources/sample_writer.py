"""Writing WebDataset shards."""

import tarfile
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import compress
from typing import Any, BinaryIO

from tokstat.sources.model import Damage, Raw
from tokstat.sources.sink import Sink, to_json
from tokstat.sources.webdataset import PATH_KEYS, MemberBytes, TarSample, map_leaves, split_name


class SampleCopier(Sink):
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._last_key = file, ""

    def write(self, raw: Raw, keep: Sequence[bool]) -> None:
        for sample in compress(raw.records, keep):
            self.add(sample)

    def add(self, sample: TarSample) -> None:
        # Shards often number their samples alike, and two neighbours with one key would read as one.
        key = split_name(sample[0][0])[0]
        key = self._last_key = f"{key}_" if key == self._last_key else key
        for name, data in sample:
            if data is None:
                fix = "Name a .jsonl file, or raise --max-record-size."
                raise Damage(f"{name!r} is a link, or too large to copy", fix)
            member = tarfile.TarInfo(f"{key}.{split_name(name)[1]}")
            member.size = len(data)
            self._file.write(member.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE))

    def finish(self) -> None:
        self._file.write(bytes(2 * tarfile.BLOCKSIZE))


def write_samples(
    file: BinaryIO, rows: Callable[[], Iterator[dict[str, Any]]], texts: Container[str]
) -> None:
    """What was a member becomes one again. `texts` are the extensions of the inputs' members of text."""
    archive, last_key, repeats = SampleCopier(file), None, 0
    # datasets wants the same members in every sample.
    needs_json = any(rest or not members for rest, members in (_take_apart(row, "", texts) for row in rows()))
    for number, row in enumerate(rows()):
        key = row["__key__"] if _has_key(row) else f"{number:09}"
        last_key, repeats = key, repeats + 1 if key == last_key else 1
        key += f"_{repeats}" * (repeats > 1)
        rest, members = _take_apart(row, key, texts)
        members = ({"json": to_json(rest)} if needs_json else {}) | members
        archive.add([(f"{key}.{extension}", data) for extension, data in members.items()])
    archive.finish()


def _has_key(row: dict[str, Any]) -> bool:
    """Whether it has one that can name members, which stay inside the folder that they are unpacked to."""
    key = row.get("__key__")
    parts = key.removeprefix("./").split("/") if isinstance(key, str) else [""]
    return all(part.isprintable() and part not in ("", "..") for part in parts) and "." not in parts[-1]


def _take_apart(
    row: dict[str, Any], key: str, texts: Container[str]
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The inverse of `decode_sample`: what stays in the JSON, and the other members by extension."""
    members: dict[str, bytes] = {}

    def with_names(value: Any, name: str) -> Any:
        if isinstance(value, MemberBytes) and name in PATH_KEYS:
            members[value.extension] = value
            return value.extension if value.named == value.extension else f"{key}.{value.extension}"
        return value

    rest = {}
    for name, value in row.items():
        extension = (
            "txt" if name == "text" and row.keys().isdisjoint(("txt", ".txt")) else name.removeprefix(".")
        )
        items = value if isinstance(value, list) and value else [value]
        if all(isinstance(item, MemberBytes) and not item.named for item in items):
            members.update((item.extension, item) for item in items)
        elif isinstance(value, str) and extension in texts and f".{name}" not in row:
            members[extension] = value.encode()
        elif name != "__key__" or not _has_key(row):
            rest[name] = map_leaves(with_names, value, name)
    return rest, members
