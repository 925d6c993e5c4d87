"""A text file that is one document."""

from collections.abc import Iterator
from typing import Any

from tokstat.sources.decode import bad_bytes, too_large
from tokstat.sources.model import Batch, Input, NotUnicode, Raw, ReadOptions, ShardWork
from tokstat.sources.oversize import endless
from tokstat.sources.stream import Stream


def cut_text(source: Input, stream: Stream, options: ReadOptions) -> Iterator[ShardWork]:
    """Line ends become `\\n`, as they do when Python or `datasets` reads the file."""
    data = stream.read(options.give_up_bytes + 1)
    if len(data) > options.give_up_bytes:
        raise endless(0, options)
    stream.raise_damage(0)
    text = data.decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n").replace("\r", "\n")
    record = {"text": text, "source": source.name}
    value: Any = record
    line = 1
    try:
        data.decode()
    except UnicodeDecodeError as error:
        value = bad_bytes(error)
        line += data.count(b"\n", 0, error.start) if isinstance(value, NotUnicode) else 0
    if len(data) > options.max_record_bytes:
        value = too_large(options.max_record_bytes)
    yield Batch([value], [line], raw=Raw(records=[record]))
