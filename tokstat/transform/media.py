"""Writing a conversation's media back into a record."""

import base64
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from tokstat.conversation import MODALITIES, MediaRef, Message
from tokstat.errors import RecordError
from tokstat.media.locate import locate
from tokstat.samples import Pair, Sample

MARKER = re.compile("<(image|video|audio)>")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:-]+://")
# Beside a path, `fps` and `num_frames` would say how to sample the video, and not what it holds.
_SIZE_KEYS = {
    "width": "width", "height": "height", "frames": "origin_video_length", "fps": "origin_fps",
    "samples": "num_samples", "sample_rate": "sampling_rate", "duration": "duration", "detail": "detail",
}  # fmt: skip


class Style(Enum):
    """How a record holds its media."""

    MARKERS = "<image> in the text, and a column `images`"
    BARE_PARTS = "a part without a source, and the column"
    PARTS = "a part with its source"


def style_of(stored: Any) -> Style:
    columns = stored if isinstance(stored, Mapping) else {}
    keys = {str(key).strip().lower().removesuffix("s") for key, value in columns.items() if value is not None}
    if keys.isdisjoint(MODALITIES):
        return Style.PARTS
    marked = any(isinstance(value, str) and MARKER.search(value) for value in _walk(stored))
    return Style.MARKERS if marked else Style.BARE_PARTS


def parts_of(message: Message) -> list[dict[str, Any]]:
    """Its media parts."""
    content = message["content"]
    return [] if isinstance(content, str) else [part for part in content if part["type"] != "text"]


def place(
    messages: Sequence[Message], refs: Sequence[MediaRef], style: Style
) -> tuple[list[Message], dict[str, list[Any]]]:
    """The messages with their media in this style, and the columns to go beside them."""
    if sum(len(parts_of(message)) for message in messages) != len(refs):
        style = Style.BARE_PARTS  # The text holds the model's own placeholders.
    elif style is Style.MARKERS and any(isinstance(v, str) and MARKER.search(v) for v in _walk(messages)):
        style = Style.PARTS  # Beside a column, that text would become a marker.
    placed, unplaced = [], iter(refs)
    for message in messages:
        content = message["content"]
        if isinstance(content, list) and style is Style.MARKERS:
            content = "".join(part["text"] if "text" in part else f"<{part['type']}>" for part in content)
        elif isinstance(content, list) and style is Style.PARTS:
            content = [part if "text" in part else _part(next(unplaced)) for part in content]
        placed.append(message | {"content": content})
    columns: dict[str, list[Any]] = {}
    for ref in unplaced:
        described = _described(ref)
        columns.setdefault(f"{ref.kind}s", []).append(
            described[ref.kind] if [*described] == [ref.kind] else described
        )
    return placed, columns


def _part(ref: MediaRef) -> dict[str, Any]:
    described = _described(ref)
    source = described.get("image")
    if [*described] in (["image"], ["image", "detail"]) and re.match("https?://|data:", str(source)):
        return {"type": "image_url", "image_url": {"url": described.pop("image"), **described}}
    return {"type": ref.kind, **described}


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
    return Pair(*sides) if isinstance(sample, Pair) else sides[0]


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


@dataclass(frozen=True)
class Move:
    """Makes relative paths that start at `base`, which may be a URL, start at `target`, or be absolute."""

    base: str
    target: str | None

    def __call__(self, ref: MediaRef) -> MediaRef:
        if isinstance(ref.source, tuple):
            return replace(ref, source=tuple(map(self._moved, ref.source)))
        return ref if ref.source is None else replace(ref, source=self._moved(ref.source))

    def _moved(self, source: str | bytes) -> str | bytes:
        if isinstance(source, bytes) or os.path.isabs(source) or _URL.match(source):
            return source
        if isinstance(locate(source, self.base, None), bytes):  # A data URI, or base64.
            return source
        if _URL.match(self.base):
            return f"{self.base.rstrip('/')}/{source}"
        folder, name = os.path.split(os.path.join(self.base, source))
        path = os.path.join(os.path.realpath(folder), name)  # `..` after a link leads elsewhere.
        try:
            return os.path.relpath(path, self.target).replace(os.sep, "/") if self.target else path
        except ValueError:  # On another drive.
            return path
