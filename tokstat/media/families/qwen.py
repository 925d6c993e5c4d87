"""Qwen's vision models and OpenCUA: an image keeps its shape, and each square of it is a token."""

import math
from typing import ClassVar

from tokstat.conversation import Modality
from tokstat.media.items import Image, MediaError, Video
from tokstat.media.processor import Expansion, Place, Processor, bounded
from tokstat.media.sampling import SAMPLING, UNSAMPLED, Sample, linspace, settled, stepped
from tokstat.media.settings import NUMBERS, WHOLE, Check, Settings, optional, sized
from tokstat.text import plural

_EDGES = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}
_ALIASES: Settings = dict.fromkeys(_EDGES)
_FRAMES: Settings = SAMPLING | {
    "temporal_patch_size": 2,
    "min_frames": 4,
    "max_frames": 768,
    "cap_pixels_per_frame": False,
}


def _area(least: int, most: int) -> Settings:
    return {"size": {"shortest_edge": least, "longest_edge": most}}


def _squares(patch_size: int, least: int, most: int) -> Settings:
    return _area(least, most) | {"patch_size": patch_size, "merge_size": 2, "do_resize": True}


def require_aspect(width: int, height: int) -> None:
    if max(width, height) / min(width, height) > 200:
        raise MediaError(f"the aspect ratio of {width}x{height} is over 200, which the processor refuses")


def fit(width: int, height: int, side: int, least: float, most: float, frames: int = 1) -> tuple[int, int]:
    """Columns and rows of `side`-pixel squares, with the area of all frames held between the limits."""
    require_aspect(width, height)
    columns, rows = round(width / side), round(height / side)
    area, pixels = frames * columns * rows * side * side, frames * width * height
    if area > most:
        shrink = math.sqrt(pixels / most)
        return max(1, int(width / shrink / side)), max(1, int(height / shrink / side))
    if area < least:
        grow = math.sqrt(least / pixels)
        return math.ceil(width * grow / side), math.ceil(height * grow / side)
    return columns, rows


def square_side(settings: Settings) -> int:
    return int(settings["patch_size"] * settings["merge_size"])


def _grid(
    settings: Settings, steps: int, width: int, height: int, most: int, frames: int = 1
) -> tuple[int, int, int]:
    side, merge = square_side(settings), settings["merge_size"]
    if settings["do_resize"]:
        columns, rows = fit(width, height, side, settings["size"]["shortest_edge"], most, frames)
    elif width % side or height % side:
        raise MediaError(f"with do_resize off, the sides of {width}x{height} must be multiples of {side}")
    else:
        columns, rows = width // side, height // side
    return steps, rows * merge, columns * merge


class Qwen2VL(Processor):
    defaults: ClassVar[dict[Modality, Settings]] = {
        "image": _squares(14, 3136, 12_845_056) | _ALIASES,
        "video": _squares(14, 3136, 12_845_056) | _ALIASES | _FRAMES | {"max_video_tokens": 128_000},
    }
    implied: ClassVar[dict[Modality, Settings]] = {
        "image": _area(3136, 1_003_520),
        "video": _area(100_352, 602_112) | UNSAMPLED,
    }
    default_tokens: ClassVar[dict[str, str]] = {
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        "vision_start_token": "<|vision_start|>",
        "vision_end_token": "<|vision_end|>",
    }
    checks: ClassVar[dict[str, Check]] = {
        "size": sized("shortest_edge longest_edge"),
        **dict.fromkeys(_EDGES, optional(WHOLE)),
    }

    def override(self, values: Settings, layer: Settings) -> None:
        """`min_pixels` and `max_pixels` are other names for the halves of `size`, and win over it."""
        before = values["size"]
        super().override(values, layer)
        if isinstance(size := values["size"], dict) and isinstance(before, dict):
            halves = {_EDGES.get(key, key): value for key, value in size.items() if value is not None}
            named = {edge: layer[key] for key, edge in _EDGES.items() if layer.get(key) is not None}
            # A key that means nothing here is left for validation to refuse.
            values["size"] = before | halves | named if halves.keys() <= before.keys() else size | named
        for key in _EDGES:
            if WHOLE[0](values.get(key)) or values.get(key) is None:
                values.pop(key, None)

    def placeholder(self, kind: Modality) -> str:
        return self._wrap(self.tokens[f"{kind}_token"])

    def _wrap(self, text: str) -> str:
        return self.tokens["vision_start_token"] + text + self.tokens["vision_end_token"]

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        grid = _grid(settings, 1, image.width, image.height, settings["size"]["longest_edge"])
        return self.copies("image", math.prod(grid) // settings["merge_size"] ** 2, grid_thw=grid)

    def video(self, video: Video, place: Place) -> Expansion:
        settings = self.settings["video"]
        fps, group = self._fps(place), settings["temporal_patch_size"]
        positions, notes = settled(video, settings) or self._sample(video, fps)
        frames, most = len(positions), settings["size"]["longest_edge"]
        if settings["cap_pixels_per_frame"]:
            side = square_side(settings)
            share = int(settings["max_video_tokens"] * side * side * 0.9) * group // frames
            most = max(min(most, share), int(settings["size"]["shortest_edge"] * 1.05))
        grid = _grid(settings, math.ceil(frames / group), video.width, video.height, most)
        return self.copies(
            "video",
            math.prod(grid) // settings["merge_size"] ** 2,
            grid_thw=grid,
            sampled_frames=frames,
            seconds_per_grid=self._seconds_per_grid(video, frames, fps),
            notes=notes,
        )

    def _fps(self, place: Place) -> float | None:
        fps = self.settings["video"]["fps"]
        if isinstance(fps, list | tuple):
            if len(fps) != place.total:
                raise MediaError(
                    f"fps lists {plural(len(fps), 'value')} for {plural(place.total, 'video')}. "
                    "Give one for each video, or a single number"
                )
            fps = fps[place.position]
        return None if fps is None else float(fps)

    def _sample(self, video: Video, fps: float | None) -> Sample:
        settings = self.settings["video"]
        group = settings["temporal_patch_size"]
        if settings["num_frames"]:
            return stepped(video.frames, round(settings["num_frames"] / group) * group)
        if fps is None:
            return Sample(range(video.frames))
        count = min(max(video.seconds * fps, settings["min_frames"]), settings["max_frames"], video.frames)
        return stepped(video.frames, int(count / group) * group)

    def _seconds_per_grid(self, video: Video, frames: int, fps: float | None) -> float | None:
        return None


class Qwen25VL(Qwen2VL):
    def _seconds_per_grid(self, video: Video, frames: int, fps: float | None) -> float | None:
        return float(self.settings["video"]["temporal_patch_size"] / (frames / video.frames * video.rate))


class OpenCUA(Qwen25VL):
    default_tokens: ClassVar[dict[str, str]] = dict.fromkeys(
        ("image_token", "video_token"), "<|media_placeholder|>"
    )
    checks: ClassVar[dict[str, Check]] = Qwen2VL.checks | {"fps": optional(NUMBERS)}

    def _wrap(self, text: str) -> str:
        return text

    def _seconds_per_grid(self, video: Video, frames: int, fps: float | None) -> float | None:
        return float(self.settings["video"]["temporal_patch_size"] / (fps or 2))


class Qwen3VL(Qwen2VL):
    defaults: ClassVar[dict[Modality, Settings]] = {
        "image": _squares(16, 65_536, 16_777_216) | _ALIASES,
        # This size is for all frames together, so `max_pixels` does not set it.
        "video": _squares(16, 4096, 25_165_824) | _FRAMES | {"max_video_tokens": 768},
    }
    implied: ClassVar[dict[Modality, Settings]] = {
        "image": _squares(14, 3136, 1_003_520),
        "video": _area(131_072, 786_432),
    }

    def marks(self, kind: Modality) -> tuple[str, ...]:
        """A video brings wrappers for each pair of frames, which replace the template's."""
        bare = super().marks(kind)
        return (*bare, self.placeholder(kind)) if kind == "video" else bare

    def video(self, video: Video, place: Place) -> Expansion:
        settings = self.settings["video"]
        positions = (settled(video, settings) or self._sample(video, settings["fps"])).positions
        frames, group, side = len(positions), settings["temporal_patch_size"], square_side(settings)
        width, height, most = video.width, video.height, settings["size"]["longest_edge"]
        if settings["do_resize"] and frames < group:
            raise MediaError(f"too few frames: the processor needs {group}, and gets {frames}")
        if settings["do_resize"] and min(width, height) < side:
            grow = side / min(width, height)
            width, height = int(width * grow), int(height * grow)
        if settings["cap_pixels_per_frame"]:
            share = min(settings["max_video_tokens"] * side * side, most // frames)
            most = max(share, int(settings["size"]["shortest_edge"] * 1.05)) * frames
        steps = math.ceil(frames / group)
        grid = _grid(settings, steps, width, height, most, steps * group)
        tokens = bounded(math.prod(grid) // settings["merge_size"] ** 2)
        block = self._wrap(self.tokens["video_token"] * (tokens // steps))
        times = (
            (positions[first] / video.rate + positions[min(first + group, frames) - 1] / video.rate) / 2
            for first in range(0, frames, group)
        )
        text = "".join(f"<{time:.1f} seconds>{block}" for time in times)
        return Expansion("video", text, tokens, grid_thw=grid, sampled_frames=frames)

    def _sample(self, video: Video, fps: float | None) -> Sample:
        settings = self.settings["video"]
        asked = int(video.seconds * fps) if fps else video.frames
        count = min(max(asked, settings["min_frames"]), settings["max_frames"], video.frames)
        return Sample(
            [round(at) for at in linspace(0, video.frames - 1, bounded(settings["num_frames"] or count))]
        )
