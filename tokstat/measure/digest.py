"""A record's fingerprint: the same for the same conversation, whatever its shape or metadata."""

import json
from dataclasses import astuple
from itertools import repeat
from typing import Any

import orjson
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from tokstat.conversation import Conversation, Message


def plain_digests(conversations: list[list[Message]]) -> list[int | None]:
    """The fingerprints of records that are only these messages. None for one with a lone surrogate."""
    try:
        dumped = map(orjson.dumps, conversations, repeat(None), repeat(orjson.OPT_SORT_KEYS))
        return [*map(xxh3_64_intdigest, dumped)]
    except TypeError:
        return [plain_digests([one])[0] for one in conversations] if len(conversations) > 1 else [None]


def _content(conversation: Conversation, folder: str | None) -> Any:
    # The same relative path means another file in another folder.
    media = [
        (astuple(item), folder if isinstance(item.source, str | tuple) else None)
        for item in conversation.media
    ]
    rejected = conversation.rejected and _content(conversation.rejected, folder)
    rest = (conversation.tools, conversation.template_args, conversation.text, conversation.input_ids)
    extras = [*rest, conversation.labels, media, rejected]
    return [conversation.messages, extras] if any(extras) else conversation.messages


def _stand_in(value: Any) -> str:
    return xxh3_128_hexdigest(value) if isinstance(value, bytes) else repr(value)


def digest(conversation: Conversation, folder: str | None) -> tuple[int, bool]:
    """The fingerprint, and whether the record holds a lone surrogate."""
    content = _content(conversation, folder)
    try:
        return xxh3_64_intdigest(orjson.dumps(content, _stand_in, orjson.OPT_SORT_KEYS)), False
    except TypeError:  # A huge integer, a key that is no string, or a lone surrogate.
        text = json.dumps(content, default=_stand_in, ensure_ascii=False, skipkeys=True)
    data = text.encode(errors="surrogatepass")
    return xxh3_64_intdigest(data), data != text.encode(errors="ignore")
