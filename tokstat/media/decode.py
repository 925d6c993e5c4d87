"""Pixels and samples for a real processor. Media known only by its size is blank."""

from collections.abc import Sequence
from typing import Any

from tokstat.media.items import Audio, Image, MediaError, Video
from tokstat.media.locate import Content
from tokstat.media.probe import open_picture, open_stream, quarter_turns
from tokstat.media.resolve import SizedMedia

_MOST_BYTES = 2**32


def _require_room(size: int) -> None:
    if size > _MOST_BYTES:
        raise MediaError(
            f"it takes {size / 2**30:,.0f} GB decoded, which is too much for --processor hf. "
            "Sample fewer frames (--processor-arg fps=2), or count by the family's rule"
        )


def _upright(content: Content) -> Any:
    from PIL import ImageOps

    with open_picture(content) as (picture, _):
        return ImageOps.exif_transpose(picture).convert("RGB")


def decode_image(media: SizedMedia) -> Any:
    from PIL import Image as Pillow

    image = media.item
    assert isinstance(image, Image)
    if isinstance(media.content, Content):
        return _upright(media.content)
    _require_room(image.width * image.height * 3)
    return Pillow.new("RGB", (image.width, image.height))


def decode_frames(media: SizedMedia, indices: Sequence[int]) -> Any:
    """An array of frames, height, width and colour."""
    import numpy as np

    video = media.item
    assert isinstance(video, Video)
    _require_room(len(indices) * video.width * video.height * 3)
    if media.content is None:
        return np.zeros((len(indices), video.height, video.width, 3), np.uint8)
    if isinstance(media.content, tuple):
        return np.stack([np.asarray(_upright(media.content[index])) for index in indices])
    wanted = set(indices)
    with open_stream(media.content, "video") as (container, stream):
        decoded = zip(range(max(indices) + 1), container.decode(stream), strict=False)
        frames = {
            index: np.rot90(frame.to_ndarray(format="rgb24"), quarter_turns(frame))
            for index, frame in decoded
            if index in wanted
        }
    if len(frames) < len(wanted):
        raise MediaError(f"frame {min(wanted - frames.keys()):,} of the video does not decode")
    return np.stack([frames[index] for index in indices])


def decode_audio(media: SizedMedia, rate: int) -> Any:
    """Mono samples at `rate`."""
    import av
    import numpy as np

    audio = media.item
    assert isinstance(audio, Audio)
    length = audio.resampled(rate).samples
    _require_room(length * 4)
    samples = np.zeros(length, np.float32)
    if isinstance(media.content, Content):
        resampler = av.AudioResampler("flt", "mono", rate)
        with open_stream(media.content, "audio") as (container, stream):
            frames = [out for frame in container.decode(stream) for out in resampler.resample(frame)]
            found = np.concatenate([frame.to_ndarray()[0] for frame in frames + resampler.resample(None)])
        # FFmpeg may end a sample away from the length that transformers' loader gives.
        samples[: len(found)] = found[:length]
    return samples
