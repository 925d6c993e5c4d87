"""LLaVA-1.5, and the two successors that tile an image at any resolution."""

import math

from tokstat.conversation import Modality
from tokstat.errors import TokstatError
from tokstat.media.config import ModelConfig
from tokstat.media.items import Image, Video
from tokstat.media.limits import Limit, frame_limit
from tokstat.media.processor import Expansion, Place, Processor
from tokstat.media.sampling import SAMPLING, UNSAMPLED, settled, spread
from tokstat.media.settings import COUNT, PAIRS, ProcessorArgs, matching, optional, sized

_CLIP: ProcessorArgs = {
    "size": {"shortest_edge": 336},
    "crop_size": {"height": 336, "width": 336},
    "do_center_crop": True,
    "patch_size": 14,
    "vision_feature_select_strategy": "default",
    "num_additional_image_tokens": 1,
}


class _Llava(Processor):
    default_tokens = {"image_token": "<image>"}
    shared = (
        "patch_size",
        "vision_feature_select_strategy",
        "num_additional_image_tokens",
        "num_image_tokens",
        "vision_aspect_ratio",
    )
    implied = {"image": {"vision_feature_select_strategy": None, "num_additional_image_tokens": 0}}
    checks = {
        "size": sized("shortest_edge", "height width"),
        "crop_size": sized("height width"),
        "image_grid_pinpoints": PAIRS,
        "num_additional_image_tokens": COUNT,
        "vision_feature_select_strategy": optional(matching("default|full", '"default" or "full"')),
        "vision_aspect_ratio": matching(r"anyres_max_[1-9]\d{0,5}", 'like "anyres_max_9"'),
    }

    def override(self, values: ProcessorArgs, layer: ProcessorArgs) -> None:
        """Older configs give a size as one number."""
        super().override(values, layer)
        if isinstance(side := layer.get("size"), int):
            values["size"] = {"shortest_edge": side}
        if isinstance(side := layer.get("crop_size"), int):
            values["crop_size"] = {"height": side, "width": side}

    def _view(self, width: int, height: int) -> tuple[int, int]:
        """The width and height at which the vision tower sees a picture."""
        settings = self.settings["image"]
        size = settings["crop_size"] if settings.get("do_center_crop") else settings["size"]
        if size.get("height"):
            return size["width"], size["height"]
        short = size["shortest_edge"]
        long = int(short * max(width, height) / min(width, height))
        return (short, long) if width <= height else (long, short)

    def _features(self, count: int, tiles: tuple[int, int] | None = None) -> Expansion:
        settings = self.settings["image"]
        count += settings.get("num_additional_image_tokens", 0)
        return self.copies(
            "image", count - (settings["vision_feature_select_strategy"] == "default"), tiles=tiles
        )

    def _tiles(self, image: Image) -> tuple[int, int]:
        """Rows and columns of the pinpoint that keeps most of the image, and then wastes least."""

        def merit(pinpoint: list[int]) -> tuple[int, int]:
            height, width = pinpoint
            scale = min(width / image.width, height / image.height)
            kept = min(int(image.width * scale) * int(image.height * scale), image.width * image.height)
            return kept, -width * height

        height, width = max(self.settings["image"]["image_grid_pinpoints"], key=merit)
        tile_width, tile_height = self._view(1, 1)
        if height < tile_height or width < tile_width:
            raise TokstatError(
                f"the pinpoint [{height}, {width}] is smaller than a tile. Fix image_grid_pinpoints."
            )
        return height // tile_height, width // tile_width


def _unpadded(image: Image, rows: int, columns: int) -> tuple[int, int]:
    """The patch grid without the rows or columns that hold only padding."""
    if image.width / image.height > columns / rows:
        return rows - (rows - int(round(image.height * (columns / image.width), 7))) // 2 * 2, columns
    return rows, columns - (columns - int(round(image.width * (rows / image.height), 7))) // 2 * 2


class Llava(_Llava):
    defaults = {"image": _CLIP | {"do_pad": False}}

    def from_config(self, kind: Modality, config: ModelConfig) -> ProcessorArgs:
        # A SigLIP tower has no crop and does not say so.
        crops = bool(config.parts[kind].get("crop_size"))
        return {"do_center_crop": crops} | super().from_config(kind, config)

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        width, height = self._view(1, 1) if settings["do_pad"] else self._view(image.width, image.height)
        return self._features((width // settings["patch_size"]) * (height // settings["patch_size"]))


class LlavaNext(_Llava):
    defaults = {
        "image": _CLIP
        | {"image_grid_pinpoints": [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]}
    }

    def image(self, image: Image, place: Place) -> Expansion:
        across, down = (max(1, side // self.settings["image"]["patch_size"]) for side in self._view(1, 1))
        tiles = self._tiles(image)
        rows, columns = _unpadded(image, tiles[0] * down, tiles[1] * across)
        return self._features(rows * (columns + 1) + across * down, tiles)


class LlavaOnevision(_Llava):
    defaults = {
        "image": {
            "size": {"height": 384, "width": 384},
            "image_grid_pinpoints": [
                [384 * rows, 384 * columns] for rows in range(1, 7) for columns in range(1, 7)
            ],
            "num_image_tokens": 729,
            "vision_feature_select_strategy": "full",
            "vision_aspect_ratio": "anyres_max_9",
        },
        "video": SAMPLING | {"num_image_tokens": 729},
    }
    implied = {"video": UNSAMPLED}
    default_tokens = {"image_token": "<image>", "video_token": "<video>"}

    def limits(self) -> list[Limit]:
        return [frame_limit(self.settings["video"])]

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        base = settings["num_image_tokens"]
        if place.total > 1:
            return self._features(base + 1)
        side, tiles = math.isqrt(base), self._tiles(image)
        rows, columns = _unpadded(image, tiles[0] * side, tiles[1] * side)
        most_tiles = int(settings["vision_aspect_ratio"].removeprefix("anyres_max_"))
        excess = math.sqrt(rows * columns / (most_tiles * side**2))
        if excess > 1.1:
            rows, columns = int(rows // excess), int(columns // excess)
        return self._features(rows * (columns + 1) + base, tiles)

    def video(self, video: Video, place: Place) -> Expansion:
        settings = self.settings["video"]
        frames = len((settled(video, settings) or spread(video, settings)).positions)
        pooled = math.ceil(math.isqrt(settings["num_image_tokens"]) / 2)
        return self.copies("video", frames * pooled**2 + 1, sampled_frames=frames)
