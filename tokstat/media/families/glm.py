"""GLM-4.6V: squares as in Qwen's models, and a frame rate that falls as a video gets longer."""

from bisect import bisect_left

from tokstat.media.families.squares import Squares, squares
from tokstat.media.items import Image, Video
from tokstat.media.processor import Expansion, Place
from tokstat.media.sampling import KeptFrames, linspace, settled

_MOST_FRAMES = 640
_MOST_SECONDS = 2400


class Glm46V(Squares):
    defaults = {
        "image": squares(14, 12_544, 11_760_000) | {"temporal_patch_size": 2},
        # The processor accepts `fps`, but chooses the rate by the duration.
        "video": squares(14, 12_544, 47_040_000)
        | {"temporal_patch_size": 2, "do_sample_frames": True, "fps": None},
    }
    default_tokens = {
        "image_token": "<|image|>",
        "video_token": "<|video|>",
        "image_start": "<|begin_of_image|>",
        "image_end": "<|end_of_image|>",
        "video_start": "<|begin_of_video|>",
        "video_end": "<|end_of_video|>",
    }
    wrappers = {"image": ("{image_start}", "{image_end}"), "video": ("{video_start}", "{video_end}")}
    template_wraps = True
    counted_token = "image_token"
    size_spans_frames = True

    def image(self, image: Image, place: Place) -> Expansion:
        # An image counts as one full step of frames.
        grid, tokens = self._spanning_grid(image, self.settings["image"]["temporal_patch_size"])
        return self.copies("image", tokens, grid_thw=grid)

    def video(self, video: Video, place: Place) -> Expansion:
        positions = (settled(video, self.settings["video"]) or self._sample(video)).positions
        grid, tokens = self._spanning_grid(video, len(positions))
        steps = grid[0]
        block = self.wrap("image", self.tokens["image_token"] * (tokens // steps))
        firsts = positions[::2]  # The processor times pairs of frames, whatever the size of a step.
        times = (firsts[min(step, len(firsts) - 1)] / video.rate for step in range(steps))
        text = "".join(f"{block}{time:.1f} seconds" for time in times)
        return Expansion("video", text, tokens, grid_thw=grid, sampled_frames=len(positions))

    def _sample(self, video: Video) -> KeptFrames:
        seconds, group = min(video.seconds, _MOST_SECONDS), self.settings["video"]["temporal_patch_size"]
        steps_per_second = 3 if seconds <= 30 else 1 if seconds <= 300 else 0.5
        count = min(int(seconds * steps_per_second * group), _MOST_FRAMES)
        if count == 0:
            return KeptFrames([])
        picked = [] if video.frames < count else _by_clock(video, group * steps_per_second, count + 1)
        if len(picked) != count:
            last = picked[-1] if 0 < len(picked) < count else video.frames - 1
            picked = sorted({int(position) for position in linspace(0, last, count)})
        return KeptFrames(picked + picked[-1:] * (len(picked) % 2))


def _by_clock(video: Video, rate: float, most: int) -> list[int]:
    """The first frame at or after each tick, up to the last whole second. The clock's rounding is kept."""
    picked: list[int] = []
    clock, interval = 0.0, 1 / video.rate
    while len(picked) < most:
        start = picked[-1] + 1 if picked else 0
        index = bisect_left(range(video.frames), clock, start, key=lambda frame: frame * interval)
        if index >= video.frames:
            break
        picked.append(index)
        clock += 1 / rate
        if clock >= int(video.seconds):
            break
    return picked
