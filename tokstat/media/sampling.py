"""Which frames of a video, and samples of a clip, a processor keeps. It rounds as numpy and torch do."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tokstat.media.items import Audio, ItemFinding, MediaError, Video
from tokstat.media.settings import ProcessorArgs
from tokstat.text import plural

SAMPLING: ProcessorArgs = {"do_sample_frames": True, "fps": 2, "num_frames": None}
"""Without a config, 2 fps is a better guess than every frame."""
UNSAMPLED: ProcessorArgs = {"do_sample_frames": False, "fps": None}


class KeptFrames(NamedTuple):
    positions: Sequence[float]
    notes: tuple[ItemFinding, ...] = ()


def settled(video: Video, settings: ProcessorArgs) -> KeptFrames | None:
    """The frames, if the processor has none to choose."""
    if video.kept is not None:
        return KeptFrames(video.kept)
    return None if settings["do_sample_frames"] and video.fps else KeptFrames(range(video.frames))


def linspace(start: int, stop: int, count: int) -> list[float]:
    if count == 1:
        return [start]
    step = (stop - start) / (count - 1)
    return [index * step + start for index in range(count - 1)] + [stop]


def crash(reason: str) -> tuple[ItemFinding, ...]:
    return (("processor_crash", reason),)


def require_frames(total: int, count: int) -> None:
    if count > total:
        raise MediaError(f"too few frames: the processor samples {count:,}, and the video has {total:,}")


def stepped(total: int, count: int, shift: float | bool = 0) -> KeptFrames:
    """Every `total / count`-th frame. A `shift` of True starts half a step in."""
    require_frames(total, count)
    if count == 0:
        return KeptFrames([0], crash(f"sampling keeps none of {plural(total, 'frame')}; counted one"))
    step = total / count
    start = step / 2 if shift is True else shift
    steps = math.ceil((total - start) / step)
    if steps < 1:
        raise MediaError(f"too few frames: sampling starts after the last of {total:,}")
    notes = crash(f"sampling {count:,} of {total:,} frames runs past the end") if steps > count else ()
    return KeptFrames([int(start + index * step) for index in range(min(steps, count))], notes)


def wanted(video: Video, settings: ProcessorArgs) -> int:
    """The frame count that `num_frames` or `fps` asks for."""
    if settings["num_frames"] or not settings["fps"]:
        return int(settings["num_frames"] or video.frames)
    return int(video.seconds * settings["fps"])


def spread(video: Video, settings: ProcessorArgs) -> KeptFrames:
    """transformers' usual sampling: the start of each of as many equal stretches as are wanted."""
    count = max(1, wanted(video, settings))
    require_frames(video.frames, count)
    return KeptFrames([index * video.frames // count for index in range(count)])


def at_rate(audio: Audio, rate: int, most: int | None = None) -> tuple[int, tuple[ItemFinding, ...]]:
    """The clip's samples at the only rate that the processor takes, which hears at `most` that many."""
    samples, notes = audio.samples, tuple[ItemFinding, ...]()
    if audio.sample_rate != rate:
        samples = audio.resampled(rate).samples
        notes += crash(f"the audio is at {audio.sample_rate:,} Hz; counted as resampled to {rate:,} Hz")
    if most is not None and samples > most:
        heard = f"only the first {most / rate:g} s of {samples / rate:.1f} s are heard"
        return most, (*notes, ("media_truncated", heard))
    return samples, notes
