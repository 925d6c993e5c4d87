"""Pixtral and Mistral 3: a token for each cell, and one to end each row."""

import math

from tokstat.media.items import Image, MediaError
from tokstat.media.limits import Limit, edge_limit
from tokstat.media.processor import Expansion, Place, Processor, bounded
from tokstat.media.settings import sized


class Pixtral(Processor):
    defaults = {"image": {"size": {"longest_edge": 1024}, "patch_size": 16, "spatial_merge_size": 1}}
    shared = ("patch_size", "spatial_merge_size")
    default_tokens = {
        "image_token": "[IMG]",
        "image_break_token": "[IMG_BREAK]",
        "image_end_token": "[IMG_END]",
    }
    asks_tokenizer = False
    checks = {"size": sized("longest_edge")}

    def limits(self) -> list[Limit]:
        settings = self.settings["image"]
        return [edge_limit(settings, settings["patch_size"] * settings["spatial_merge_size"])]

    def cells(self, image: Image, side: int) -> tuple[int, int]:
        """Rows and columns of `side` pixels, once the image fits the size limit."""
        shrink = max(1, max(image.width, image.height) / self.settings["image"]["size"]["longest_edge"])
        rows, columns = (math.ceil(int(length / shrink) / side) for length in (image.height, image.width))
        if not rows or not columns:
            raise MediaError(f"a side of {image.width}x{image.height} shrinks to nothing in the processor")
        return rows, columns

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        rows, columns = self.cells(image, settings["patch_size"] * settings["spatial_merge_size"])
        tokens = bounded(rows * columns)
        text = self.tokens["image_break_token"].join([self.tokens["image_token"] * columns] * rows)
        return Expansion("image", text + self.tokens["image_end_token"], tokens, tiles=(rows, columns))
