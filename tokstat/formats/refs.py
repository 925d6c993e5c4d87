"""Describes one image, video or audio clip from what the record says of it. Nothing is opened."""

import base64
import math
import os
import re
from dataclasses import replace
from typing import Any

from tokstat.conversation import MediaRef, Modality
from tokstat.errors import RecordError
from tokstat.formats.values import Record, filled, first, keys_of, kind_of, loose_json, pick

_BASE64_KEYS = ("bytes", "data", "base64", "b64_json")
_SOURCE_KEYS = (
    *("url", "path", "source", "value", "uri", "file_uri", "fileUri", "s3Location", "file_id"),
    *("image", "image_url", "video", "video_url", "audio", "audio_url", "input_audio"),
)
_SIZE_KEYS = {
    "width": ("width", "image_width"),
    "height": ("height", "image_height"),
    "frames": ("origin_video_length", "total_num_frames", "num_frames", "frames"),
    "fps": ("origin_fps", "fps"),
    "samples": ("num_samples", "samples"),
    "sample_rate": ("sampling_rate", "sample_rate"),
    "duration": ("duration",),
}
_SIZES: dict[Modality, tuple[str, ...]] = {
    "image": ("width", "height"),
    "video": ("width", "height", "frames", "duration", "fps"),
    "audio": ("samples", "sample_rate", "duration"),
}
SIZE_COLUMNS = (
    *(key for keys in _SIZE_KEYS.values() for key in keys),
    "image_wh",
    "width_list",
    "height_list",
)
_OPTION_KEYS = (
    *("min_pixels", "max_pixels", "total_pixels", "resized_height", "resized_width", "nframes", "fps"),
    *("min_frames", "max_frames", "video_start", "video_end", "sample_fps", "raw_fps"),
)
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]+={0,2}\s*")
# How JPEG, PNG, GIF, RIFF (WebP, WAV, AVI), FLAC, Ogg and MP3 files begin in base64.
_MAGIC = ("/9j/", "iVBORw0KGgo", "R0lGOD", "UklGR", "ZkxhQ", "T2dnU", "SUQz")
_LONGER_THAN_A_PATH = 512


def media_error(message: str) -> RecordError:
    return RecordError(message, "media_error")


def read_ref(kind: Modality, stored: Any) -> MediaRef:
    """Takes a content part or an item of a media column. An empty part gives a ref with no source."""
    if isinstance(stored, dict):
        ref = with_sizes(_from_object(kind, stored), stored)
        options = tuple((key, stored[key]) for key in _OPTION_KEYS if stored.get(key) is not None)
        return replace(ref, options=options) if options and kind != "audio" else ref
    if isinstance(stored, str):
        raw = stored.startswith(_MAGIC) or len(stored) > _LONGER_THAN_A_PATH
        return MediaRef(kind, decode_base64(stored) if raw and _BASE64.fullmatch(stored) else stored)
    if isinstance(stored, (bytes, bytearray, memoryview)):
        return MediaRef(kind, bytes(stored))
    if isinstance(stored, os.PathLike):
        return MediaRef(kind, os.fsdecode(stored))
    if kind == "video" and isinstance(stored, (list, tuple)) and stored:
        return _from_frames([read_ref("image", frame) for frame in stored])
    if kind == "image" and hasattr(stored, "getbands"):  # A Pillow image.
        return MediaRef(kind, width=stored.width, height=stored.height)
    raise media_error(f"one {kind} is {kind_of(stored)}, not a path, a URL or a file's bytes")


def _from_object(kind: Modality, stored: Record) -> MediaRef:
    if kind == "audio" and stored.get("array") is not None:
        return MediaRef(kind, samples=_count_samples(stored["array"]))
    key = pick(stored, _BASE64_KEYS)
    if key is not None and isinstance(stored[key], str) and not stored[key].startswith("data:"):
        return MediaRef(kind, decode_base64(stored[key]))
    key = key or pick(stored, _SOURCE_KEYS)
    if key is None and kind == "video" and isinstance(stored.get("frames"), list):
        key = "frames"
    return MediaRef(kind) if key is None else read_ref(kind, stored[key])


def read_item(kind: Modality, stored: Any) -> MediaRef:
    """An item of a media column, which unlike a part cannot leave its source to something else."""
    ref = read_ref(kind, stored)
    if not filled(stored) or ref == MediaRef(kind, options=ref.options):
        seen = f"; it has {keys_of(stored)}" if isinstance(stored, dict) else ""
        raise media_error(f"one {kind} has no path, URL, bytes or size{seen}")
    return ref


def _from_frames(frames: list[MediaRef]) -> MediaRef:
    sources = tuple(frame.source for frame in frames if isinstance(frame.source, (str, bytes)))
    if len(sources) == len(frames):
        return MediaRef("video", sources)
    if frames[0].width is None or frames[0].height is None:
        raise media_error("a video's frame has no path, URL, bytes or size")
    return MediaRef("video", width=frames[0].width, height=frames[0].height, frames=len(frames))


def _count_samples(array: Any) -> int:
    """Channels may come first or last, so the longest axis is time."""
    if getattr(array, "shape", None):
        return int(max(array.shape))
    if not isinstance(array, (list, tuple)):
        raise media_error(f"an audio array is {kind_of(array)}, not a list of samples")
    return max(len(array), len(array[0])) if array and isinstance(array[0], (list, tuple)) else len(array)


def decode_base64(text: str) -> bytes:
    text = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
    except ValueError:
        raise media_error("inline media is not valid base64") from None


def with_sizes(ref: MediaRef, stored: Record) -> MediaRef:
    """`ref` with what it lacks taken from the sizes in `stored`."""
    pair = loose_json(stored.get("image_wh"))
    if isinstance(pair, list) and len(pair) == 1:
        pair = pair[0]
    if isinstance(pair, list) and len(pair) == 2:
        stored = stored | {"width": pair[0], "height": pair[1]}
    sizes: dict[str, Any] = {}
    for name in _SIZES[ref.kind]:
        number = _positive(first(stored, *_SIZE_KEYS[name]))
        if number is not None and getattr(ref, name) is None:
            sizes[name] = number if name in ("fps", "duration") else math.ceil(number)
    if isinstance(ref.source, (str, bytes)) and "origin_fps" not in stored and "width" not in sizes:
        # Beside a file, and without its size, these say how to sample it and not what it holds.
        sizes.pop("fps", None)
        if "origin_video_length" not in stored and "total_num_frames" not in stored:
            sizes.pop("frames", None)
    if ref.detail is None and isinstance(stored.get("detail"), str):
        sizes["detail"] = stored["detail"]
    return replace(ref, **sizes) if sizes else ref


def _positive(value: Any) -> float | None:
    if value is None or isinstance(value, bool):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 < number < math.inf else None
