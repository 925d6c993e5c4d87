"""What `json.dumps` writes, without building an encoder for each value."""

import json
from collections.abc import Callable
from functools import lru_cache
from json import encoder
from typing import Any

import orjson

Write = Callable[[Any], str]
_MOST_REMEMBERED = 4096


@lru_cache(64)
def writer(ensure_ascii: bool, indent: Any, separators: Any, sort_keys: bool) -> Write:
    options = json.JSONEncoder(
        ensure_ascii=ensure_ascii,
        indent=indent,
        separators=separators,
        sort_keys=sort_keys,
        check_circular=False,
    )
    if indent is not None:
        return options.encode
    quote = encoder.encode_basestring_ascii if ensure_ascii else encoder.encode_basestring
    pieces = encoder.c_make_encoder(  # type: ignore[attr-defined]
        None,
        options.default,
        quote,
        None,
        options.key_separator,
        options.item_separator,
        sort_keys,
        False,
        True,
    )
    return lambda value: "".join(pieces(value, 0))


write_json = writer(False, None, None, False)


def escaped(text: str) -> str:
    """What stands between the quotes."""
    return orjson.dumps(text)[1:-1].decode()


def at_any_depth(text: str, indent: Any) -> list[str]:
    """How a value's JSON may look inside that of another."""
    step = " " * indent if isinstance(indent, int) else indent
    return [text.replace("\n", "\n" + step * depth) for depth in range(5)] if step else [text]


class Remembered:
    """Writes a tool's JSON once for all the records that define it."""

    def __init__(self) -> None:
        self._texts: dict[tuple[Write, bytes], str] = {}

    def write(self, write: Write, tool: Any) -> str:
        key = write, orjson.dumps(tool)
        if (text := self._texts.get(key)) is None:
            text = write(tool)
            if "NaN" not in text and "Infinity" not in text and b"null" not in key[1]:  # Alike to orjson.
                if len(self._texts) > _MOST_REMEMBERED:
                    self._texts.clear()
                self._texts[key] = text
        return text
