"""All that a processor needs to know about an image, a video or an audio clip."""

import math
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, ClassVar

from tokstat.conversation import Modality
from tokstat.errors import RecordError

LARGEST = 2**31 - 1
MOST_FRAMES = 10_000_000
ItemFinding = tuple[str, str]
"""The code and the message of a finding about one item."""


class MediaError(RecordError):
    """Media is missing, corrupt, refused by the processor, or does not match the placeholders."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "media_error")


def _require_count(name: str, value: Any, most: int = LARGEST, least: int = 1) -> None:
    whole = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not (whole and least <= value <= most):
        raise MediaError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


@dataclass(frozen=True, slots=True)
class Image:
    kind: ClassVar[Modality] = "image"

    width: int
    height: int
    detail: str | None = None
    """OpenAI's `low`, `high` or `auto`."""

    def __post_init__(self) -> None:
        _require_count("width", self.width)
        _require_count("height", self.height)

    def describe(self) -> dict[str, Any]:
        return {"size": [self.width, self.height]}


@dataclass(frozen=True, slots=True)
class Video:
    kind: ClassVar[Modality] = "video"

    width: int
    height: int
    frames: int
    fps: float | None = None
    """The source's frame rate. Without one the frames count as already sampled, and all are kept."""
    kept: tuple[float, ...] | None = field(default=None, kw_only=True)
    """Where the frames lie that were picked before the processor, which then samples no more."""
    sound: "Audio | None" = field(default=None, kw_only=True)
    """The sound track, for a processor that is set to use it."""

    def __post_init__(self) -> None:
        _require_count("width", self.width)
        _require_count("height", self.height)
        _require_count("frames", self.frames, MOST_FRAMES)
        if self.fps is not None and not (isinstance(self.fps, Real) and 1e-6 <= float(self.fps) <= 1e6):
            raise MediaError(f"fps must be a positive frame rate, not {self.fps!r}")

    @property
    def rate(self) -> float:
        """The frame rate; transformers takes 24 where none is known."""
        return self.fps or 24

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def describe(self) -> dict[str, Any]:
        timing = {"fps": round(self.fps, 3), "seconds": round(self.seconds, 3)} if self.fps else {}
        return {"size": [self.width, self.height], "source_frames": self.frames, **timing}


@dataclass(frozen=True, slots=True)
class Audio:
    kind: ClassVar[Modality] = "audio"

    samples: int
    """Per channel."""
    sample_rate: int = 16_000
    padded_to: int = field(default=0, kw_only=True)
    """The length of the longest clip beside it, at the processor's rate, where that can change a count."""

    def __post_init__(self) -> None:
        _require_count("samples", self.samples, 2**53, least=0)
        _require_count("sample_rate", self.sample_rate)

    @property
    def seconds(self) -> float:
        return self.samples / self.sample_rate

    def resampled(self, rate: int) -> "Audio":
        return Audio(math.ceil(self.samples * rate / self.sample_rate), rate)

    def describe(self) -> dict[str, Any]:
        return {"samples": self.samples, "sample_rate": self.sample_rate, "seconds": round(self.seconds, 3)}


Item = Image | Video | Audio
