"""LFM2-VL: a small image in whole squares, and a large one as labelled tiles and a thumbnail."""

import math

from tokstat.media.geometry import closest_grid, fit
from tokstat.media.items import Image
from tokstat.media.limits import Limit, tile_limit
from tokstat.media.processor import Expansion, Place, Processor, bounded
from tokstat.media.settings import TILES


def _tile_label(row: int, column: int) -> str:
    return f"<|img_row_{row + 1}_col_{column + 1}|>"


class Lfm2VL(Processor):
    defaults = {
        "image": {
            "do_image_splitting": True,
            "min_tiles": 2,
            "max_tiles": 10,
            "use_thumbnail": True,
            "min_image_tokens": 64,
            "max_image_tokens": 256,
            "encoder_patch_size": 16,
            "downsample_factor": 2,
            "tile_size": 512,
            "max_pixels_tolerance": 2.0,
            "use_image_special_tokens": True,
        }
    }
    default_tokens = {
        "image_token": "<image>",
        "image_start_token": "<|image_start|>",
        "image_end_token": "<|image_end|>",
        "image_thumbnail_token": "<|img_thumbnail|>",
    }
    optional_tokens = tuple(_tile_label(row, column) for row in range(10) for column in range(10))
    checks = {"max_tiles": TILES}
    adds_special_tokens = False

    def limits(self) -> list[Limit]:
        return [tile_limit(self.settings["image"], "tiles")]

    def image(self, image: Image, place: Place) -> Expansion:
        settings, tokens = self.settings["image"], self.tokens
        patch, merge = settings["encoder_patch_size"], settings["downsample_factor"]
        side = patch * merge
        least, most = (settings[f"{end}_image_tokens"] * side * side for end in ("min", "max"))
        whole = math.prod(fit(image.width, image.height, side, least, most, thinnest=1))
        rounded = math.prod(max(patch, round(length / side) * side) for length in (image.width, image.height))
        rows, columns, tile = 1, 1, settings["tile_size"]
        if settings["do_image_splitting"] and rounded > most * settings["max_pixels_tolerance"]:
            rows, columns = closest_grid(image, settings["min_tiles"], settings["max_tiles"], tile * tile)
        views = [("", whole)]
        if rows * columns > 1:
            per_tile = math.ceil(tile // patch / merge) ** 2
            views = [(_tile_label(row, column), per_tile) for row in range(rows) for column in range(columns)]
            views += [(tokens["image_thumbnail_token"], whole)] * settings["use_thumbnail"]
        count = bounded(sum(length for _, length in views))
        if not settings["use_image_special_tokens"]:
            return self.copies("image", count, tiles=(rows, columns))
        text = "".join(label + tokens["image_token"] * length for label, length in views)
        text = tokens["image_start_token"] + text + tokens["image_end_token"]
        return Expansion("image", text, count, tiles=(rows, columns))
