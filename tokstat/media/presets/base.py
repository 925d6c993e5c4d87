"""The base of every preset."""

import copy
from typing import ClassVar, Self

from tokstat.conversation import MediaRef, Modality
from tokstat.errors import TokstatError
from tokstat.media.config import ModelConfig
from tokstat.media.limits import Limit
from tokstat.media.processor import Processor
from tokstat.media.resolve import SizedMedia
from tokstat.media.settings import FRAME_CHOICE, NUMBER, WHOLE, ProcessorArgs, optional, validate


class Preset:
    """Leaves media as it is, as `apply_chat_template` does."""

    name: ClassVar[str] = "hf"
    defaults: ClassVar[ProcessorArgs] = {}
    upright: ClassVar[tuple[Modality, ...]] = ("image", "video")
    """The kinds that are rotated as their files ask."""
    reads_sound_track: ClassVar[bool] = True

    def __init__(self, given: ProcessorArgs) -> None:
        """Takes its own settings out of `given`."""
        self.settings = self.defaults | {name: given.pop(name) for name in self.defaults if name in given}
        limits = {name: optional(WHOLE) for name, value in self.defaults.items() if value is None}
        validate(self.settings, self.defaults, limits | {"video_fps": NUMBER}, self.name)
        for key in given if self.defaults else ():
            if key.removeprefix("video.") in (*FRAME_CHOICE, "min_frames", "max_frames"):
                raise TokstatError(
                    f"{key} has no effect under --media-preset {self.name}, which picks the frames itself. "
                    "Set video_fps or video_maxlen."
                )

    def processor_settings(self, family: type[Processor], config: ModelConfig | None) -> ProcessorArgs:
        """What the trainer passes to the processor."""
        return {}

    def approximates(self, processor: Processor) -> tuple[Modality, ...]:
        """The kinds that the trainer expands in a way of its own, which is not repeated here."""
        return ()

    def limits(self, processor: Processor) -> list[Limit]:
        """The settings to lower when media makes samples too long."""
        return processor.limits()

    def adjusted(self, processor: Processor, settings: ProcessorArgs) -> tuple[Self, Processor]:
        """Copies of both, with the settings of one of the `limits` changed."""
        other = copy.copy(self)
        other.settings = {name: settings.get(name, value) for name, value in self.settings.items()}
        return other, processor.adjusted({k: v for k, v in settings.items() if k not in self.settings})

    def apply(self, media: SizedMedia, ref: MediaRef, processor: Processor) -> SizedMedia:
        return media
