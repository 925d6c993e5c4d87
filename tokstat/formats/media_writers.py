"""Writes a sample's media items into a record of another shape."""

import base64
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tokstat.conversation import MODALITIES, Conversation, MediaRef, Message, parts_of
from tokstat.errors import RecordError
from tokstat.formats.refs import decode_base64
from tokstat.formats.values import Record
from tokstat.samples import Sample, with_sides

# Beside a path, `fps` and `num_frames` would say how to sample the video, and not what it holds.
_SIZE_KEYS = {
    "width": "width", "height": "height", "frames": "origin_video_length", "fps": "origin_fps",
    "samples": "num_samples", "sample_rate": "sampling_rate", "duration": "duration", "detail": "detail",
}  # fmt: skip
_OWN_PLACEHOLDER = re.compile(r"<[^<>\s]*(image|img|vision|video|audio)[^<>\s]*>|\[IMG\]", re.IGNORECASE)
"""A model's own, such as `<|image_pad|>` or `<start_of_image>`."""


class MediaForm(NamedTuple):
    """How the reader of an output takes its media."""

    as_bytes: tuple[str, ...] = MODALITIES
    """The kinds that it opens from a table's `{bytes, path}`."""
    data_uris: bool = True
    plain: bool = False
    """An item is a source and nothing else."""
    paths: bool = True
    """False if it cannot open the user's files, so that they have to be embedded."""

    def apply(self, sample: Sample, holds_bytes: bool, in_columns: bool) -> tuple[Sample, Record]:
        """The sample with its items in this form, and columns for the sizes that were taken out of them.

        `in_columns` is for a shape that has markers in place of parts.
        """
        if not any(side.media for side in sample.sides):
            return sample, {}
        sides, sizes = [], []
        for stored in sample.sides:
            needs_places = self.plain or in_columns
            side = _with_places(stored) if needs_places and isinstance(stored, Conversation) else stored
            refs = [self._stored(ref, holds_bytes) for ref in side.media]
            has_bytes = any(isinstance(ref.source, bytes) and not ref.detail for ref in refs)
            splits = self.plain or ((in_columns or has_bytes) and all(map(_can_be_plain, refs)))
            sizes.append(_size_columns(refs) if splits else {})
            media = (MediaRef(ref.kind, ref.source) if splits else ref for ref in refs)
            sides.append(replace(side, media=tuple(media)))
        rejected = {f"rejected_{key}": one for key, one in sizes[-1].items() if one != sizes[0].get(key)}
        return with_sides(sample, sides), sizes[0] | rejected

    def _stored(self, ref: MediaRef, holds_bytes: bool) -> MediaRef:
        kind, source = ref.kind, ref.source
        if self.plain and not _can_be_plain(ref):
            what = f"its own {ref.options[0][0]!r}" if ref.options else "no path or bytes"
            raise RecordError(f"one {kind} has {what}, and the trainer's {kind} column holds only files")
        if not any(map(_is_embedded, source if isinstance(source, tuple) else [source])):
            return ref
        if holds_bytes and kind in self.as_bytes and not isinstance(source, tuple):
            if isinstance(source, str) and not self.data_uris:
                return replace(ref, source=decode_base64(source.partition(",")[2]))
            return ref
        if not self.data_uris:
            fix = "Name a .parquet file" if kind in self.as_bytes else "Save it, and give its path"
            raise RecordError(f"one {kind} is embedded, and the trainer cannot open a data URI. {fix}")
        return replace(ref, source=_inline(kind, source)) if isinstance(source, bytes) else ref


def _with_places(side: Conversation) -> Conversation:
    """Items that nothing in the text stands for go to the start of the first request."""
    messages = [*side.messages]
    parts = [parts_of(one["content"]) for one in messages]
    placed = {part["type"] for own in parts for part in own}
    added = [{"type": ref.kind} for ref in side.media if ref.kind not in placed]
    at = next((at for at, one in enumerate(messages) if one["role"] == "user"), None)
    texts = (part.get("text", "") for own in parts for part in own)
    if not added or at is None or any(map(_OWN_PLACEHOLDER.search, texts)):
        return side
    messages[at] = messages[at] | {"content": [*added, *parts[at]]}
    media = sorted(side.media, key=lambda ref: ref.kind in placed)
    return replace(side, messages=messages, media=tuple(media))


def _is_embedded(source: str | bytes | None) -> bool:
    return source.startswith("data:") if isinstance(source, str) else source is not None


def _can_be_plain(ref: MediaRef) -> bool:
    return ref.source is not None and not ref.options


def _size_columns(refs: Sequence[MediaRef]) -> Record:
    """As `width` for one item, `width_list` for several, and `image_width_list` for several kinds."""
    columns, kinds = Record(), dict.fromkeys(ref.kind for ref in refs)
    for kind in kinds:
        for name, key in _SIZE_KEYS.items():
            if any(values := [getattr(ref, name) for ref in refs if ref.kind == kind]):
                several = f"{kind}_{key}_list" if len(kinds) > 1 else f"{key}_list"
                columns |= {key: values[0]} if len(refs) == 1 else {several: values}
    return columns


def media_columns(refs: Sequence[MediaRef]) -> dict[str, list[Any]]:
    """`images`, `videos` and `audios`, for the markers or the parts without a source in the messages."""
    columns: dict[str, list[Any]] = {}
    for ref in refs:
        item: Any = {"bytes": ref.source, "path": None}
        if not isinstance(ref.source, bytes) or ref != MediaRef(ref.kind, ref.source):
            described = _described(ref)
            item = described[ref.kind] if [*described] == [ref.kind] else described
        columns.setdefault(f"{ref.kind}s", []).append(item)
    return columns


def with_inline_media(messages: list[Message], refs: Sequence[MediaRef]) -> list[Message]:
    """The messages with each image as one of OpenAI's `image_url` parts."""
    contents = [message["content"] for message in messages]
    if _places(contents) != len(refs) or any(ref.kind != "image" or ref.source is None for ref in refs):
        raise RecordError("openai cannot hold media other than images that each have a place in a message")
    images = ({"url": one.pop("image"), **one} for one in map(_described, refs))

    def placed(part: dict[str, Any]) -> dict[str, Any]:
        return part if "text" in part else {"type": "image_url", "image_url": next(images)}

    return [
        message if isinstance(content, str) else message | {"content": [*map(placed, content)]}
        for message, content in zip(messages, contents, strict=True)
    ]


def with_described_parts(side: Conversation) -> Conversation:
    """If an item has a size or options, each media part describes its own, and the side has no column.

    A column cannot hold both paths and objects.
    """
    described = [*map(_described, side.media)]
    contents = [message["content"] for message in side.messages]
    if all(len(one) == 1 for one in described) or _places(contents) != len(described):
        return side
    left = iter(described)
    messages = [
        message
        if isinstance(content, str)
        else message | {"content": [part if "text" in part else part | next(left) for part in content]}
        for message, content in zip(side.messages, contents, strict=True)
    ]
    return replace(side, messages=messages, media=())


def _places(contents: list[Any]) -> int:
    return sum("text" not in part for parts in contents if isinstance(parts, list) for part in parts)


def _described(ref: MediaRef) -> dict[str, Any]:
    source: Any = ref.source
    if isinstance(source, tuple):
        source = [_inline("image", frame) for frame in source]
    elif source is not None:
        source = _inline(ref.kind, source)
    sizes = {key: getattr(ref, name) for name, key in _SIZE_KEYS.items()}
    return {key: v for key, v in {ref.kind: source, **sizes, **dict(ref.options)}.items() if v is not None}


def _inline(kind: str, source: str | bytes) -> str:
    if isinstance(source, str):
        return source
    subtype = "octet-stream"
    if kind == "image":
        from PIL import Image

        try:
            subtype = str(Image.open(io.BytesIO(source)).format).lower()
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise RecordError("an image's bytes are of no known format", "media_error") from error
    return f"data:{kind}/{subtype};base64,{base64.b64encode(source).decode()}"


def with_sources(sample: Sample, stored: Any) -> Sample:
    """A Pillow image or an array of samples is read as its size alone. This gives each a file's bytes."""
    sides = [*sample.sides]
    if all(ref.source is not None for side in sides for ref in side.media):
        return sample
    if not (decoded := [value for value in _walk(stored) if _is_decoded(value)]):
        return sample
    files = [
        MediaRef("audio" if isinstance(value, Mapping) else "image", _encoded(value)) for value in decoded
    ]
    for at, side in enumerate(sides):
        if sorted(ref.kind for ref in side.media if ref.source is None) != sorted(ref.kind for ref in files):
            raise RecordError(
                "its decoded media cannot be written: save it, and give the paths", "media_error"
            )
        left = {kind: iter([file for file in files if file.kind == kind]) for kind in MODALITIES}
        refs = (
            ref if ref.source else replace(next(left[ref.kind]), options=ref.options) for ref in side.media
        )
        sides[at] = replace(side, media=tuple(refs))
    return with_sides(sample, sides)


def _is_decoded(value: Any) -> bool:
    return value.get("array") is not None if isinstance(value, Mapping) else hasattr(value, "getbands")


def _encoded(value: Any) -> bytes:
    import wave

    import numpy as np

    file = io.BytesIO()
    try:
        if not isinstance(value, Mapping):
            value.save(file, "TIFF" if value.mode in ("CMYK", "F", "YCbCr") else "PNG")
            return file.getvalue()
        samples = np.asarray(value["array"], np.float64)
        samples = samples.reshape(len(samples), -1)
        samples = samples if len(samples) >= samples.shape[1] else samples.T
        with wave.open(file, "wb") as clip:
            clip.setparams((samples.shape[1], 4, int(value["sampling_rate"]), 0, "NONE", ""))
            clip.writeframes((samples.clip(-1, 1) * (2**31 - 1)).astype("<i4").tobytes())
    except (OSError, ValueError, TypeError, KeyError, wave.Error) as error:
        raise RecordError(f"its decoded media cannot be written: {error}", "media_error") from error
    return file.getvalue()


def _walk(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, Mapping | list | tuple) and not _is_decoded(value):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _walk(item)
