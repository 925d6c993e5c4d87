"""`processor_type`: records go to a collator as they are, which neither drops nor cuts them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tokstat.conversation import MODALITIES, Conversation, MediaRef, Message
from tokstat.findings import Finding
from tokstat.formats.codec import Codec, writing_as
from tokstat.formats.refs import read_item
from tokstat.formats.writers import WRITERS
from tokstat.render import RenderSetup, open_template
from tokstat.segments import BODY, CLOSER, LABEL, LABEL_BITS, PART_BITS, REPLY
from tokstat.text import excerpt
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.spans import Spans
from tokstat.trainers.axolotl.options import Shared
from tokstat.trainers.base import Encoder, EncoderOpener, fatal
from tokstat.trainers.config import Config
from tokstat.trainers.records import as_mapping, column, message_list, text_column

_ROLES = {"human": "user", "gpt": "assistant"}
_SOURCE_KEYS = ("url", "path", "base64")
_MEDIA_LABELS = [LABEL[kind] for kind in MODALITIES]


@dataclass(frozen=True)
class _Options:
    templates: Mapping[str, str]
    column: str
    image_size: tuple[int, int] | None
    train_on_inputs: bool


def opener(entry: Config, shared: Shared) -> EncoderOpener:
    config = shared.config
    if shared.model.processor is None:
        raise config.error(
            "processor_type", "is set, and the model has no processor that is known. Pass --processor"
        )
    config.ignore("image_resize_algorithm")
    config.estimate("processor_type", "has a mask for each family of models; replies are taken as trained")
    if not config.flag("skip_prepare_dataset", False):
        config.estimate("skip_prepare_dataset", "is off, but records are counted as if it were on")
    entry.choice("type", ("chat_template",), None)
    size = config.get("image_size")
    sides = size if isinstance(size, list | tuple) else [size, size]
    if size is not None and not (len(sides) == 2 and all(type(side) is int and side > 0 for side in sides)):
        raise config.wrong("image_size", "a whole number, or a width and a height")
    name = entry.text("field_messages", "messages")
    return partial(_open, _Options(shared.templates, name, size and (*sides,), shared.train_on_inputs))


def _open(options: _Options, setup: RenderSetup) -> Encoder:
    def read(record: Any) -> Conversation:
        record = as_mapping(record)
        key = next(
            (key for key in (options.column, "messages") if record.get(key) is not None), "conversations"
        )
        messages = [*map(_with_parts, message_list(column(record, key), key))]
        images = record.get("images", record.get("image"))
        if images is not None and not (isinstance(images, list) and images):
            raise fatal(f"the image column is {excerpt(repr(images))}, not a list of images")
        if images:
            _place(messages)["ref"] = _resized(read_item("image", images[0]), options.image_size)
        parts = [part for message in messages for part in message["content"] if part["type"] != "text"]
        media = [part.pop("ref", None) or read_item(part["type"], part.pop("source", None)) for part in parts]
        several = images and len(images) > 1
        findings = (
            (Finding("dropped_content", "axolotl takes only the first of the images"),) if several else ()
        )
        return Conversation(messages, "messages", media=(*media,), findings=findings)

    def mask(batch: TokenBatch) -> Spans:
        codes = batch.codes
        text = ~np.isin(codes & LABEL_BITS, _MEDIA_LABELS)
        if options.train_on_inputs:
            return batch.spans(text)
        ends = batch.spans(codes & (REPLY | PART_BITS) == REPLY | CLOSER)
        replies = batch.spans(text & (codes & (REPLY | PART_BITS) == REPLY | BODY))
        return Spans.join(replies, ends._replace(end=np.minimum(ends.end, ends.start + 1)))

    codec = Codec(read, writing_as(WRITERS["messages"], {"messages": options.column}))
    return Encoder(codec, open_template(setup, options.templates), mask)


def _with_parts(stored: Message) -> Message:
    if "from" in stored:
        role, content = text_column(stored, "from"), stored.get("value")
        role = _ROLES.get(role, role)
    else:
        role, content = text_column(stored, "role"), stored.get("content")
    listed = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {"role": role, "content": [*map(_part, message_list(listed, "content"))]}


def _part(stored: Message) -> dict[str, Any]:
    if (kind := stored.get("type")) == "text":
        return {"type": kind, "text": text_column(stored, "text")}
    if kind not in MODALITIES:
        raise fatal(f"a content part has the type {excerpt(repr(kind))}")
    sources = [stored[key] for key in (kind, *_SOURCE_KEYS) if stored.get(key) is not None]
    return {"type": kind, "source": sources[0]} if sources else {"type": kind}


def _place(messages: list[Message]) -> dict[str, Any]:
    """The part for the column's image: a bare one in the last turn that has one, or else a new one."""
    for message in reversed(messages):
        for part in message["content"]:
            if part == {"type": "image"}:
                return part  # type: ignore[no-any-return]
    added = {"type": "image"}
    next((one for one in messages if one["role"] == "user"), messages[0])["content"].append(added)
    return added


def _resized(image: MediaRef, size: tuple[int, int] | None) -> MediaRef:
    """The source still tells records apart, but its own size no longer counts."""
    return MediaRef("image", None, *size, options=(("resized", image.source),)) if size else image
