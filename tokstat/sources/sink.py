"""What the writers of all containers share."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import orjson

from tokstat.sources.model import Raw

Encoded = bytes | dict[str, Any]
"""A line of JSON, or the record itself if JSON would change one of its values."""


class Sink:
    """Writes the chosen records of each batch to one open file."""

    notes: Sequence[str] = ()

    def write(self, raw: Raw, keep: Sequence[bool]) -> None:
        raise NotImplementedError

    def extend(self, text: bytes) -> None:
        """Add to the last record, which is too large to decode."""
        raise NotImplementedError

    def finish(self) -> None:
        raise NotImplementedError

    def abandon(self) -> None:
        """Release what is open, because the output will be thrown away."""


def encode(record: Any) -> Encoded:
    try:
        line = orjson.dumps(record, option=orjson.OPT_PASSTHROUGH_DATETIME)
        return record if b"null" in line and orjson.loads(line) != record else line  # It has no NaN.
    except TypeError:  # Bytes, a date, a huge integer or a lone surrogate, which the writer can keep.
        return record  # type: ignore[no-any-return]


def to_json(value: Any) -> bytes:
    try:
        text = json.dumps(value, ensure_ascii=False, default=_as_text)
    except TypeError:  # A record in memory can have any key, such as a date.
        text = json.dumps(_with_text_keys(value), ensure_ascii=False, default=_as_text)
    return text.encode(errors="backslashreplace")  # A lone surrogate becomes the escape that JSON has for it.


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _with_text_keys(item) for key, item in value.items()}
    return [*map(_with_text_keys, value)] if isinstance(value, list) else value


def to_cell(value: Any) -> str:
    value = _as_text(value) if isinstance(value, bytes) else value
    return "" if value is None else value if isinstance(value, str) else to_json(value).decode()


def _as_text(value: Any) -> Any:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    return value.tolist() if hasattr(value, "tolist") else str(value)
