"""A record's fingerprint: the same for records that differ only in their shape or their bookkeeping."""

import json
from array import array
from dataclasses import astuple
from itertools import repeat
from typing import Any

import orjson
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats import leftovers
from tokstat.samples import Document, Pair, Sample, Side, TokenIds


def _prompt_end(conversation: Conversation) -> int | None:
    """None if the prompt ends at the first reply, as it does where the record does not say."""
    messages = conversation.messages
    end = len(messages) if conversation.shape == "prompt-only" else conversation.completion_start
    first_reply = 0
    while first_reply < len(messages) and messages[first_reply]["role"] != "assistant":
        first_reply += 1
    return None if end == first_reply else end


def _content(side: Side, folder: str | None) -> Any:
    if isinstance(side, Conversation):
        if side.tools or side.template_args or side.response_format or side.media:
            return [side.messages, side.tools, side.template_args, side.response_format, _media(side, folder)]
        return side.messages
    if isinstance(side, Document):
        return {"text": side.text, "media": side.media and _media(side, folder)}
    return [side.ids, side.labels]


def _media(side: Side, folder: str | None) -> list[Any]:
    """The same relative path means another file in another folder."""
    return [(astuple(item), folder if isinstance(item.source, str | tuple) else None) for item in side.media]


def _stand_in(value: Any) -> Any:
    """The `repr` of an array or a picture leaves out most of it."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "tobytes"):
        value = value.tobytes()
    return xxh3_128_hexdigest(value) if isinstance(value, bytes) else repr(value)


def _encoded(content: Any) -> tuple[bytes, bool]:
    """With whether it holds a lone surrogate."""
    try:
        return orjson.dumps(content, _stand_in, orjson.OPT_SORT_KEYS), False
    except TypeError:  # A huge integer, a key that is no string, or a lone surrogate.
        text = json.dumps(content, default=_stand_in, ensure_ascii=False, skipkeys=True)
    data = text.encode(errors="surrogatepass")
    return data, data != text.encode(errors="ignore")


def digest(sample: Sample, stored: Any, folder: str | None) -> tuple[int, bool]:
    """The fingerprint of the record `stored`, and whether its sample holds a lone surrogate."""
    first: Side
    if type(sample) is Conversation:
        first, content = sample, _content(sample, folder)
    elif type(sample) is Pair:
        first = sample.chosen
        content = {"chosen": _content(first, folder), "rejected": _content(sample.rejected, folder)}
    elif type(sample) is TokenIds and type(sample.ids) is array and type(sample.labels) is array:
        return xxh3_64_intdigest(sample.ids + sample.labels), False  # Of an audit, so it has no other column.
    else:
        first, content = sample.sides[0], {"sides": [*map(_content, sample.sides, repeat(folder))]}
    end = None
    if type(first) is Conversation and (first.completion_start or first.shape == "prompt-only"):
        end = _prompt_end(first)
    try:
        data, broken = _encoded(content)
        if (columns := leftovers(stored, sample)) or end:
            # JSON has one spelling for both infinities.
            columns = {name: repr(one) if type(one) is float else one for name, one in columns.items()}
            data += _encoded([end, columns])[0]
    except RecursionError:
        raise RecordError("the record is nested too deeply") from None
    return xxh3_64_intdigest(data), broken
