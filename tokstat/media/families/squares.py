"""The base of the families in which a picture keeps its shape, and each square of it is a token."""

import math
from typing import ClassVar

from tokstat.conversation import Modality
from tokstat.media.geometry import enlarged, fit, require_aspect
from tokstat.media.items import Image, MediaError, Video
from tokstat.media.limits import Limit, LimitArgument, in_steps
from tokstat.media.processor import Expansion, Place, Processor, bounded
from tokstat.media.settings import WHOLE, ProcessorArgs, optional, sized

Grid = tuple[int, int, int]
"""Patches in time, height and width."""

_EDGES = {"min_pixels": "shortest_edge", "max_pixels": "longest_edge"}
ALIASES: ProcessorArgs = dict.fromkeys(_EDGES)


def area(least: int, most: int) -> ProcessorArgs:
    return {"size": {"shortest_edge": least, "longest_edge": most}}


def squares(patch_size: int, least: int, most: int) -> ProcessorArgs:
    return area(least, most) | {"patch_size": patch_size, "merge_size": 2, "do_resize": True}


def square_side(settings: ProcessorArgs) -> int:
    return int(settings["patch_size"] * settings["merge_size"])


class Squares(Processor):
    checks = {
        "size": sized("shortest_edge longest_edge"),
        **dict.fromkeys(_EDGES, optional(WHOLE)),
    }
    size_spans_frames: ClassVar[bool] = False
    """Whether a video's `size` limits all its frames together."""

    def override(self, values: ProcessorArgs, layer: ProcessorArgs) -> None:
        """`min_pixels` and `max_pixels` are other names for the halves of `size`, and win over it."""
        if "size" not in values:
            return super().override(values, layer)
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

    def limits(self) -> list[Limit]:
        step, image = square_side(self.settings["image"]) ** 2, self._size_option("image")
        if "video" not in self.settings:
            return [in_steps("pixels", step, image)]
        video = self._size_option("video")
        if self.size_spans_frames:
            return [in_steps("pixels", step, image), in_steps("video_pixels", 2 * step, video)]
        return [in_steps("pixels", step, image, video)]

    def _size_option(self, kind: Modality) -> LimitArgument:
        size = self.settings[kind]["size"]
        form = "max_pixels=%s" if "max_pixels" in self.defaults[kind] else 'size={"longest_edge":%s}'
        return LimitArgument(kind, f"{kind}.{form}", size["shortest_edge"], size["longest_edge"])

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        grid, tokens = self._grid(settings, 1, image.width, image.height, settings["size"]["longest_edge"])
        return self.copies("image", tokens, grid_thw=grid)

    def _grid(
        self, settings: ProcessorArgs, steps: int, width: int, height: int, most: int, frames: int = 1
    ) -> tuple[Grid, int]:
        """The grid, and its tokens."""
        side, merge = square_side(settings), settings["merge_size"]
        if settings["do_resize"]:
            require_aspect(width, height)
            columns, rows = fit(width, height, side, settings["size"]["shortest_edge"], most, frames)
        elif width % side or height % side:
            raise MediaError(f"with do_resize off, the sides of {width}x{height} must be multiples of {side}")
        else:
            columns, rows = width // side, height // side
        return (steps, rows * merge, columns * merge), bounded(steps * rows * columns)

    def _spanning_grid(self, item: Image | Video, frames: int, most: int | None = None) -> tuple[Grid, int]:
        """As `_grid`, where the pixel limit (`most`, or that of `size`) is for all the frames together."""
        settings, width, height = self.settings[item.kind], item.width, item.height
        group = settings["temporal_patch_size"]
        if frames < (group if settings["do_resize"] else 1):
            raise MediaError(f"too few frames: the processor needs {group}, and gets {frames}")
        if settings["do_resize"]:
            width, height = enlarged(width, height, square_side(settings))
        steps, most = math.ceil(frames / group), most or settings["size"]["longest_edge"]
        return self._grid(settings, steps, width, height, most, steps * group)
