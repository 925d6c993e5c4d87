"""The sizes of media files, from their headers wherever those can be trusted."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

from tokstat.errors import RecordError, describe
from tokstat.media.items import Audio, Image, MediaError, Video
from tokstat.media.locate import Content

_ORIENTATION = 0x0112
_AVIF = (b"ftypavif", b"ftypavis")
_LAST_MARKER = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND"}
# Only containers that hold their own data. Playlists (HLS, DASH, concat, SDP) name other files and hosts.
_SELF_CONTAINED = {
    "format_whitelist": (
        "aac,ac3,aiff,amr,ape,apng,asf,au,avi,caf,dv,eac3,flac,flv,gif,h264,hevc,ivf,m4v,matroska,mov,mp3,"
        "mpeg,mpegts,mpegvideo,mxf,nistsphere,nut,obu,ogg,rm,w64,wav,wv,yuv4mpegpipe"
    ),
    "protocol_whitelist": "none",
}


class Header(NamedTuple):
    """What a video stream says about itself, which some trainers believe."""

    frames: int
    seconds: float | None


@contextmanager
def _reading(content: Content, what: str) -> Iterator[BinaryIO]:
    try:
        with io.BytesIO(content) if isinstance(content, bytes) else open(content, "rb") as file:
            start = file.read(24)
            if not start:
                raise MediaError("the file is empty")
            if start == b"version https://git-lfs.":
                raise MediaError("the file is a Git LFS pointer. Run `git lfs pull`")
            file.seek(0)
            yield file
    except RecordError:
        raise
    except Exception as error:  # Decoders raise all kinds of errors on damaged files.
        unknown = type(error).__name__ == "UnidentifiedImageError"
        cause = "unknown format" if unknown else getattr(error, "strerror", None) or describe(error)
        raise MediaError(f"it is not readable as {what}: {cause}") from error


@contextmanager
def open_picture(content: Content) -> Iterator[tuple[Any, BinaryIO]]:
    from PIL import Image as Pillow

    with _reading(content, "an image") as file, warnings.catch_warnings():
        if file.read(12)[4:] in _AVIF and ".avif" not in Pillow.registered_extensions():
            raise MediaError("this Pillow does not read AVIF. Install Pillow 11.3 or later")
        file.seek(0)
        warnings.simplefilter("ignore")  # About large images and odd EXIF; neither changes a count.
        yield Pillow.open(file), file


@contextmanager
def open_stream(content: Content, kind: str) -> Iterator[tuple[Any, Any]]:
    """A container and its first stream of `kind`. FFmpeg sees an open file, and may open nothing more."""
    import av

    # Older releases raise on a tag that is not UTF-8, and newer ones have dropped the option.
    lenient = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    with (
        _reading(content, f"a self-contained {kind} file") as file,
        av.open(file, "r", container_options=_SELF_CONTAINED, **lenient) as container,
    ):
        streams = getattr(container.streams, kind)
        if not streams or streams[0].codec_context is None:
            raise MediaError(f"the file has no {kind} stream that can be decoded")
        yield container, streams[0]


def probe_image(content: Content, upright: bool = True) -> Image:
    """With `upright`, the size after EXIF rotation, which transformers applies."""
    from PIL import Image as Pillow

    with open_picture(content) as (picture, file):
        if picture.format == "TIFF" and _is_turned(type(picture).getexif, picture):
            picture.load()  # Before Pillow 11, only this makes its size upright.
        width, height = picture.size
        if marker := _LAST_MARKER.get(picture.format):
            file.seek(max(0, file.seek(0, os.SEEK_END) - 512))
            tail = file.read()
            if marker not in tail or b"eXIf" in tail:
                picture.load()  # Cut short, or with a trailer or late EXIF: only decoding tells.
        # A PNG's own `getexif` would decode it. A TIFF's size is upright already.
        turned = picture.format != "TIFF" and upright and _is_turned(Pillow.Image.getexif, picture)
    return Image(height, width) if turned else Image(width, height)


def _is_turned(getexif: Any, picture: Any) -> bool:
    try:
        return getexif(picture).get(_ORIENTATION) in (5, 6, 7, 8)
    except SyntaxError:  # Damaged EXIF: decoders show the image as it is stored.
        return False


def probe_video(content: Content, upright: bool = True, sound: bool = False) -> tuple[Video, Header]:
    """Counts packets, since mkv, webm and fragmented mp4 declare no frames, and edit lists hide some.

    With `upright`, the size after the rotation that the file asks for, which torchcodec applies.
    """
    with open_stream(content, "video") as (container, stream):
        frames = 0
        # PyAV shows the rotation only on a decoded frame, and only these containers store one.
        turns = None if upright and container.format.name.startswith(("mov", "matroska")) else 0
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise MediaError("the video is cut short or damaged")
            frames += packet.size > 0 and not packet.is_discard
            if turns is None:
                turns = next(map(quarter_turns, packet.decode()), None)
        rate = stream.average_rate or stream.guessed_rate
        if not frames or not rate:
            raise MediaError("the video has no frames, or no frame rate")
        seconds = None if stream.duration is None else float(stream.duration * stream.time_base)
        codec = stream.codec_context
        width, height = (codec.height, codec.width) if (turns or 0) % 2 else (codec.width, codec.height)
        header, has_sound = Header(stream.frames, seconds), bool(container.streams.audio)
    track = probe_audio(content) if sound and has_sound else None
    return Video(width, height, frames, float(rate), sound=track), header


def quarter_turns(frame: Any) -> int:
    """How far a decoded frame is to be turned counterclockwise."""
    return int(round(frame.rotation / 90) % 4)


def probe_audio(content: Content) -> Audio:
    """Lossy formats are decoded, since their headers guess the length or include padding."""
    with open_stream(content, "audio") as (container, stream):
        codec, rate = stream.codec_context.name, stream.codec_context.sample_rate
        if (codec == "flac" or codec.startswith("pcm_")) and stream.time_base * rate == 1:
            samples = sum(packet.duration or 0 for packet in container.demux(stream))
        else:
            samples = sum(frame.samples for frame in container.decode(stream))
        if not samples:
            raise MediaError("the audio has no samples")
        return Audio(samples, rate)
