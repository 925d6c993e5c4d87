"""A record's fingerprint: the same for records that differ only in their shape or their bookkeeping."""

import json
from dataclasses import astuple
from typing import Any

import orjson
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats import leftovers


def _prompt_end(conversation: Conversation) -> int | None:
    """None if the prompt ends at the first reply, as it does where the record does not say."""
    messages = conversation.messages
    end = len(messages) if conversation.shape == "prompt-only" else conversation.completion_start
    first_reply = next((at for at, one in enumerate(messages) if one["role"] == "assistant"), len(messages))
    return None if end == first_reply else end


def _content(conversation: Conversation, folder: str | None) -> Any:
    if conversation.messages and not (
        conversation.tools
        or conversation.rejected
        or conversation.template_args
        or conversation.media
        or conversation.others
        or conversation.response_format
    ):
        return conversation.messages
    # The same relative path means another file in another folder.
    media = [
        (astuple(item), folder if isinstance(item.source, str | tuple) else None)
        for item in conversation.media
    ]
    rest = (conversation.tools, conversation.template_args, conversation.response_format, conversation.text)
    sides = [_content(side, folder) for side in (conversation.rejected, *conversation.others) if side]
    return [conversation.messages, *rest, conversation.input_ids, conversation.labels, media, sides]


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


def digest(conversation: Conversation, stored: Any, folder: str | None) -> tuple[int, bool]:
    """The fingerprint of the record `stored`, and whether its conversation holds a lone surrogate."""
    has_prompt = conversation.completion_start or conversation.shape == "prompt-only"
    end = _prompt_end(conversation) if has_prompt else None
    is_plain = type(stored) is dict and len(stored) == 1 and stored.get("messages") is conversation.messages
    try:
        data, broken = _encoded(_content(conversation, folder))
        if (columns := {} if is_plain else leftovers(stored, conversation)) or end:
            # JSON has one spelling for both infinities.
            columns = {name: repr(one) if type(one) is float else one for name, one in columns.items()}
            data += _encoded([end, columns])[0]
    except RecursionError:
        raise RecordError("the record is nested too deeply") from None
    return xxh3_64_intdigest(data), broken
