"""Qwen's vision models and OpenCUA: an image keeps its shape, and each square of it is a token."""

import math

from tokstat.conversation import Modality
from tokstat.media.families.squares import ALIASES, Squares, area, square_side, squares
from tokstat.media.items import MediaError, Video
from tokstat.media.limits import Limit, LimitArgument, in_steps
from tokstat.media.processor import Expansion, Place, bounded
from tokstat.media.sampling import SAMPLING, UNSAMPLED, KeptFrames, linspace, settled, stepped
from tokstat.media.settings import NUMBERS, ProcessorArgs, optional
from tokstat.text import plural

_FRAMES: ProcessorArgs = SAMPLING | {
    "temporal_patch_size": 2,
    "min_frames": 4,
    "max_frames": 768,
    "cap_pixels_per_frame": False,
}


class Qwen2VL(Squares):
    defaults = {
        "image": squares(14, 3136, 12_845_056) | ALIASES,
        "video": squares(14, 3136, 12_845_056) | ALIASES | _FRAMES | {"max_video_tokens": 128_000},
    }
    implied = {
        "image": area(3136, 1_003_520),
        "video": area(100_352, 602_112) | UNSAMPLED,
    }
    default_tokens = {
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        "vision_start_token": "<|vision_start|>",
        "vision_end_token": "<|vision_end|>",
    }
    wrappers = dict.fromkeys(("image", "video"), ("{vision_start_token}", "{vision_end_token}"))
    template_wraps = True

    def limits(self) -> list[Limit]:
        settings = self.settings["video"]
        sampled, most = settings["do_sample_frames"], settings["max_frames"]
        step = settings["temporal_patch_size"]
        if sampled and settings["num_frames"]:
            cap = LimitArgument("video", "num_frames=%s", step, settings["num_frames"])
            return [*super().limits(), in_steps("frames", step, cap)]
        at_rate = bool(sampled and settings["fps"])  # Otherwise `max_frames` has no effect.
        cap = LimitArgument("video", "max_frames=%s", step, most if at_rate else most + 1)
        return [*super().limits(), in_steps("frames", step, cap)._replace(also=() if at_rate else ("fps=2",))]

    def video(self, video: Video, place: Place) -> Expansion:
        settings = self.settings["video"]
        fps, group = self._fps(place), settings["temporal_patch_size"]
        positions, notes = settled(video, settings) or self._sample(video, fps)
        frames, most = len(positions), settings["size"]["longest_edge"]
        if settings["cap_pixels_per_frame"]:
            side = square_side(settings)
            share = int(settings["max_video_tokens"] * side * side * 0.9) * group // frames
            most = max(min(most, share), int(settings["size"]["shortest_edge"] * 1.05))
        grid, tokens = self._grid(settings, math.ceil(frames / group), video.width, video.height, most)
        return self.copies(
            "video",
            tokens,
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

    def _sample(self, video: Video, fps: float | None) -> KeptFrames:
        settings = self.settings["video"]
        group = settings["temporal_patch_size"]
        if settings["num_frames"]:
            return stepped(video.frames, round(settings["num_frames"] / group) * group)
        if fps is None:
            return KeptFrames(range(video.frames))
        count = min(max(video.seconds * fps, settings["min_frames"]), settings["max_frames"], video.frames)
        return stepped(video.frames, int(count / group) * group)

    def _seconds_per_grid(self, video: Video, frames: int, fps: float | None) -> float | None:
        return None


class Qwen25VL(Qwen2VL):
    def _seconds_per_grid(self, video: Video, frames: int, fps: float | None) -> float | None:
        return float(self.settings["video"]["temporal_patch_size"] / (frames / video.frames * video.rate))


class OpenCUA(Qwen25VL):
    default_tokens = dict.fromkeys(("image_token", "video_token"), "<|media_placeholder|>")
    checks = Qwen2VL.checks | {"fps": optional(NUMBERS)}
    wrappers = {}

    def _seconds_per_grid(self, video: Video, frames: int, fps: float | None) -> float | None:
        return float(self.settings["video"]["temporal_patch_size"] / (fps or 2))


class Qwen3VL(Qwen2VL):
    defaults = {
        "image": squares(16, 65_536, 16_777_216) | ALIASES,
        # This size is for all frames together, so `max_pixels` does not set it.
        "video": squares(16, 4096, 25_165_824) | _FRAMES | {"max_video_tokens": 768},
    }
    implied = {
        "image": squares(14, 3136, 1_003_520),
        "video": area(131_072, 786_432),
    }
    size_spans_frames = True

    def marks(self, kind: Modality) -> tuple[str, ...]:
        """A video brings wrappers for each pair of frames, which replace the template's."""
        bare = super().marks(kind)
        return (*bare, self.wrap(kind, bare[0])) if kind == "video" else bare

    def video(self, video: Video, place: Place) -> Expansion:
        settings = self.settings["video"]
        positions = (settled(video, settings) or self._sample(video, settings["fps"])).positions
        frames, group, side = len(positions), settings["temporal_patch_size"], square_side(settings)
        most = settings["size"]["longest_edge"]
        if settings["cap_pixels_per_frame"]:
            share = min(settings["max_video_tokens"] * side * side, most // frames)
            most = max(share, int(settings["size"]["shortest_edge"] * 1.05)) * frames
        grid, tokens = self._spanning_grid(video, frames, most)
        block = self.wrap("video", self.tokens["video_token"] * (tokens // grid[0]))
        times = (
            (positions[first] / video.rate + positions[min(first + group, frames) - 1] / video.rate) / 2
            for first in range(0, frames, group)
        )
        text = "".join(f"<{time:.1f} seconds>{block}" for time in times)
        return Expansion("video", text, tokens, grid_thw=grid, sampled_frames=frames)

    def _sample(self, video: Video, fps: float | None) -> KeptFrames:
        settings = self.settings["video"]
        asked = int(video.seconds * fps) if fps else video.frames
        count = min(max(asked, settings["min_frames"]), settings["max_frames"], video.frames)
        return KeptFrames(
            [round(at) for at in linspace(0, video.frames - 1, bounded(settings["num_frames"] or count))]
        )
