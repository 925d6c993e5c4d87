"""Llama 4, which tiles an image, and Llama 3.2 Vision, which reads it by cross-attention."""

from array import array
from collections.abc import Mapping
from typing import Any

from tokstat.media.geometry import grids
from tokstat.media.items import Image
from tokstat.media.limits import Limit, tile_limit
from tokstat.media.processor import Expansion, Place, Processor, bounded
from tokstat.media.settings import TILES, sized


class Llama4(Processor):
    defaults = {
        "image": {
            "size": {"height": 336, "width": 336},
            "max_patches": 16,
            "resize_to_max_canvas": False,
            "patch_size": 14,
            "pixel_shuffle_ratio": 0.5,
        }
    }
    shared = ("patch_size", "pixel_shuffle_ratio")
    default_tokens = {
        "image_token": "<|image|>",
        "start": "<|image_start|>",
        "end": "<|image_end|>",
        "patch": "<|patch|>",
        "between_tiles": "<|tile_x_separator|>",
        "after_row": "<|tile_y_separator|>",
    }
    counted_token = "patch"
    asks_tokenizer = False
    checks = {"size": sized("height width"), "max_patches": TILES}

    def limits(self) -> list[Limit]:
        return [tile_limit(self.settings["image"], "patches")]

    def image(self, image: Image, place: Place) -> Expansion:
        settings, tokens = self.settings["image"], self.tokens
        down, across = (settings["size"][side] // settings["patch_size"] for side in ("height", "width"))
        per_tile = down * across // max(1, round(1 / settings["pixel_shuffle_ratio"] ** 2))
        rows, columns = self._grid(image)
        split = rows * columns > 1
        count = bounded(per_tile * (rows * columns + split))
        tile = tokens["patch"] * per_tile
        tiles = (tokens["between_tiles"].join([tile] * columns) + tokens["after_row"]) * rows if split else ""
        text = tokens["start"] + tiles + tokens["image_token"] + tile + tokens["end"]
        return Expansion("image", text, count, tiles=(rows, columns))

    def _grid(self, image: Image) -> tuple[int, int]:
        """The fewest tiles that hold the image with the least enlarging, or else the least shrinking."""
        settings = self.settings["image"]
        size, choices = settings["size"], grids(1, settings["max_patches"])
        fitting = (
            min(r * size["height"] / image.height, c * size["width"] / image.width) for r, c in choices
        )
        scales = array("f", fitting)  # torch compares them in single precision.
        enlarging = [scale for scale in scales if scale >= 1]
        best = min(enlarging) if enlarging and not settings["resize_to_max_canvas"] else max(scales)
        return choices[scales.index(best)]


class Mllama(Processor):
    defaults = {"image": {"size": {"height": 560, "width": 560}, "max_image_tiles": 4}}
    default_tokens = {"image_token": "<|image|>"}

    def __init__(self, *args: Any, tokenizer_tokens: Mapping[str, str] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, tokenizer_tokens=tokenizer_tokens, **kwargs)
        self.required_token = (tokenizer_tokens or {}).get("bos_token")

    def image(self, image: Image, place: Place) -> Expansion:
        return self.copies("image", 1)
