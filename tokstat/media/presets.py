"""What trainers do to media before the model's processor sees it."""

import math
from dataclasses import replace
from typing import ClassVar

from tokstat.conversation import MediaRef
from tokstat.errors import TokstatError
from tokstat.media.families.pixtral import Pixtral
from tokstat.media.families.qwen import Qwen2VL, Qwen3VL, require_aspect, square_side
from tokstat.media.items import Image, Item, MediaError, Video
from tokstat.media.probe import Header
from tokstat.media.processor import Processor
from tokstat.media.resolve import Resolved
from tokstat.media.sampling import crash, linspace
from tokstat.media.settings import NUMBER, WHOLE, Settings, optional, validate
from tokstat.text import suggest


class Preset:
    """Leaves media as it is, as `apply_chat_template` does."""

    name: ClassVar[str] = "hf"
    defaults: ClassVar[Settings] = {}
    upright: ClassVar[bool] = True
    """Whether EXIF rotation is applied."""

    def __init__(self, given: Settings) -> None:
        """Takes its own settings out of `given`."""
        self.settings = self.defaults | {name: given.pop(name) for name in self.defaults if name in given}
        limits = {name: optional(WHOLE) for name, value in self.defaults.items() if value is None}
        validate(self.settings, self.defaults, limits | {"video_fps": NUMBER}, self.name)
        for key in given if self.defaults else ():
            if key.removeprefix("video.") in (
                "fps",
                "num_frames",
                "do_sample_frames",
                "min_frames",
                "max_frames",
            ):
                raise TokstatError(
                    f"{key} has no effect under --media-preset {self.name}, which picks the frames itself. "
                    "Set video_fps or video_maxlen."
                )

    def processor_settings(self, family: type[Processor]) -> Settings:
        """What the trainer passes to the processor."""
        return {}

    def apply(self, media: Resolved, ref: MediaRef, processor: Processor) -> Resolved:
        return media


def _even(positions: list[float]) -> list[float]:
    return positions + positions[-1:] * (len(positions) % 2)


def _whole_cells(processor: Pixtral, image: Image) -> tuple[int, int]:
    """LLaMA-Factory resizes to patches, not to merged cells, and so loses a cell that is not full."""
    patch, merge = (processor.settings["image"][name] for name in ("patch_size", "spatial_merge_size"))
    rows, columns = processor.cells(image, patch)
    if min(rows, columns) < merge:
        raise MediaError(f"a side of {image.width}x{image.height} shrinks to nothing in LLaMA-Factory")
    return columns // merge * merge * patch, rows // merge * merge * patch


class LlamaFactory(Preset):
    """LLaMA-Factory 0.9.5: scales to a pixel budget, and samples by the video's header."""

    name = "llama-factory"
    defaults: ClassVar[Settings] = {
        "image_min_pixels": 32 * 32,
        "image_max_pixels": 768 * 768,
        "video_min_pixels": 16 * 16,
        "video_max_pixels": 256 * 256,
        "video_fps": 2.0,
        "video_maxlen": 128,
    }
    upright = False

    def processor_settings(self, family: type[Processor]) -> Settings:
        return {"crop_to_patches": False} if "crop_to_patches" in family.defaults.get("image", ()) else {}

    def apply(self, media: Resolved, ref: MediaRef, processor: Processor) -> Resolved:
        item, qwen = media.item, isinstance(processor, Qwen2VL)
        if isinstance(item, Video):
            media = self._sample(media, item, qwen)
        if isinstance(item := media.item, Image | Video):
            width, height = self._scale(item, qwen)
            if isinstance(processor, Pixtral):
                width, height = _whole_cells(processor, Image(width, height))
            return media._replace(item=replace(item, width=width, height=height))
        return media

    def _scale(self, item: Image | Video, qwen: bool) -> tuple[int, int]:
        width, height = item.width, item.height
        for limit, sign in (("max", 1), ("min", -1)):
            pixels = self.settings[f"{item.kind}_{limit}_pixels"]
            if sign * (width * height - pixels) > 0:
                scale = math.sqrt(pixels / (width * height))
                width, height = int(width * scale), int(height * scale)
            if not width or not height:
                raise MediaError(f"a side of {item.width}x{item.height} shrinks to nothing in LLaMA-Factory")
        if qwen:
            width, height = max(width, 28), max(height, 28)
            if max(width, height) / min(width, height) > 200:
                width, height = min(width, height * 180), min(height, width * 180)
        return width, height

    def _sample(self, media: Resolved, video: Video, qwen: bool) -> Resolved:
        fps, most = self.settings["video_fps"], self.settings["video_maxlen"]
        if video.kept is not None or not video.fps:
            kept: list[float] = list(range(video.frames))
            return media._replace(item=replace(video, fps=fps, kept=tuple(_even(kept) if qwen else kept)))
        declared, seconds = media.header or Header(video.frames, video.seconds)
        if declared:
            count = min(declared, most, max(1, int((seconds or video.seconds) * fps)))
            asked = [int(position) for position in linspace(0, declared - 1, count)]
        else:  # Without a declared length it takes the first frames.
            asked = list(range(min(most, 2**20)))
        found = sum(position < video.frames for position in asked)
        # Qwen's prompt goes by the header if that has a duration, and its pixels by what decodes.
        count = found if not qwen else found + found % 2 if seconds is None else len(asked)
        kept = [position / video.rate * fps for position in asked[:count]]
        notes = media.notes
        if (count + 1) // 2 > (found + 1) // 2:
            notes += crash(f"LLaMA-Factory writes the prompt for {count} frames, but finds {found}")
        frames = max(1, round(video.seconds * fps))
        sampled = replace(video, frames=frames, fps=fps, kept=tuple(_even(kept) if qwen else kept))
        return media._replace(item=sampled, notes=notes)


class QwenVLUtils(Preset):
    """qwen-vl-utils 0.0.14: fits squares as the processor does, under limits of its own."""

    name = "qwen-vl-utils"
    # The pixel limits default to a number of squares, whose side depends on the model.
    defaults: ClassVar[Settings] = {
        "image_min_pixels": None,
        "image_max_pixels": None,
        "video_min_pixels": None,
        "video_max_pixels": None,
        "video_total_pixels": None,
        "video_fps": 2.0,
        "video_maxlen": 768,
    }
    upright = False

    def processor_settings(self, family: type[Processor]) -> Settings:
        if not issubclass(family, Qwen2VL):
            raise TokstatError(
                f"--media-preset {self.name} is for Qwen's vision models and OpenCUA. Drop it."
            )
        return {"do_resize": False} if issubclass(family, Qwen3VL) else {}  # As its guide says to.

    def _pixels(self, name: str, side: int, squares: int) -> int:
        return self.settings[name] or squares * side * side

    def apply(self, media: Resolved, ref: MediaRef, processor: Processor) -> Resolved:
        item: Item = media.item
        side = square_side(processor.settings[item.kind])
        if isinstance(item, Image):
            limits = self._pixels("image_min_pixels", side, 4), self._pixels("image_max_pixels", side, 16_384)
            item = Image(*_fit(item.width, item.height, side, *limits))
        elif isinstance(item, Video):
            # Beside a file, a part's `fps` is the rate at which to sample it.
            item = self._video(item, side, (media.content and ref.fps) or self.settings["video_fps"])
        return media._replace(item=item)

    def _video(self, video: Video, side: int, fps: float) -> Video:
        width, height = video.width, video.height
        if video.kept is not None or not video.fps:
            # It fits listed frames as images first, and with squares of twice the side.
            limits = (
                self._pixels("video_min_pixels", 2 * side, 4),
                self._pixels("video_max_pixels", 2 * side, 16_384),
            )
            width, height = _fit(width, height, 2 * side, *limits)
            frames = video.frames + video.frames % 2
            video = replace(video, frames=frames, fps=video.fps or 2.0, kept=tuple(range(frames)))
        else:
            video = replace(video, kept=self._positions(video, fps))
        least = self._pixels("video_min_pixels", side, 128)
        total = self.settings["video_total_pixels"] or 128_000 * side * side * 0.9
        most = max(min(768 * side * side, total / len(video.kept or ()) * 2), int(least * 1.05))
        width, height = _fit(width, height, side, least, min(most, self.settings["video_max_pixels"] or most))
        return replace(video, width=width, height=height)

    def _positions(self, video: Video, fps: float) -> tuple[float, ...]:
        import numpy as np

        asked = max(video.seconds * fps, 4)
        count = int(min(asked, self.settings["video_maxlen"], video.frames) / 2) * 2
        if count < 2:
            raise MediaError("too few frames: qwen-vl-utils needs 2")
        # torch's linspace steps in single precision, and from both ends.
        last = video.frames - 1
        steps = np.arange(count // 2) * float(np.float32(last) / np.float32(count - 1))
        return tuple(np.concatenate([steps, last - steps[::-1]]).astype(np.float32).round().tolist())


def _fit(width: int, height: int, side: int, least: float, most: float) -> tuple[int, int]:
    """Unlike the processor, it rounds a thin side up to one square before it looks at the area."""
    require_aspect(width, height)
    if most < least:
        raise MediaError(
            f"qwen-vl-utils refuses a maximum of {most:,.0f} pixels under the minimum of {least:,}"
        )
    columns, rows = max(1, round(width / side)), max(1, round(height / side))
    if columns * rows * side * side > most:
        shrink = math.sqrt(width * height / most)
        columns, rows = int(width / shrink / side), int(height / shrink / side)
    elif columns * rows * side * side < least:
        grow = math.sqrt(least / (width * height))
        columns, rows = math.ceil(width * grow / side), math.ceil(height * grow / side)
    if not columns or not rows:
        raise MediaError(f"a side of {width}x{height} shrinks to nothing in qwen-vl-utils")
    return columns * side, rows * side


PRESETS = {preset.name: preset for preset in (Preset, LlamaFactory, QwenVLUtils)}


def load_preset(name: str, given: Settings) -> Preset:
    if name not in PRESETS:
        raise TokstatError(
            f"unknown --media-preset {name!r}.{suggest(name, PRESETS)} Choose from: {', '.join(PRESETS)}."
        )
    return PRESETS[name](given)
