"""The document readers: PaddleOCR-VL and DeepSeek-OCR 2."""

import math

from tokstat.media.families.squares import ALIASES, Squares, square_side, squares
from tokstat.media.geometry import closest_grid
from tokstat.media.items import Image, MediaError
from tokstat.media.limits import Limit, tile_limit
from tokstat.media.processor import Expansion, Place, Processor
from tokstat.media.settings import TILES, ProcessorArgs, sized

_CROPPING: ProcessorArgs = {"crop_to_patches": True, "min_patches": 2, "max_patches": 6}


class PaddleOCRVL(Squares):
    defaults = {"image": squares(14, 147_456, 2_359_296) | ALIASES}
    default_tokens = {
        "image_token": "<|IMAGE_PLACEHOLDER|>",
        "image_start": "<|IMAGE_START|>",
        "image_end": "<|IMAGE_END|>",
    }
    wrappers = {"image": ("{image_start}", "{image_end}")}
    template_wraps = True

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        width, height, side = image.width, image.height, square_side(settings)
        if settings["do_resize"] and height < side:
            width, height = round(width * side / height), side
        if settings["do_resize"] and width < side:
            width, height = side, round(height * side / width)
        return super().image(Image(width, height), place)


class DeepseekOcr2(Processor):
    defaults = {
        "image": _CROPPING
        | {"size": {"height": 1024, "width": 1024}, "tile_size": 768, "patch_size": 16, "downsample_ratio": 4}
    }
    shared = ("patch_size", "downsample_ratio")
    ignored = tuple(_CROPPING)
    default_tokens = {"image_token": "<image>"}
    checks = {"size": sized("height width"), "max_patches": TILES}

    def limits(self) -> list[Limit]:
        return [tile_limit(self.settings["image"], "patches")]

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        whole, tile, crops = settings["size"]["height"], settings["tile_size"], settings["crop_to_patches"]
        short, long = sorted((image.width, image.height))
        if not round(short * ((whole if crops else tile) / long)):
            raise MediaError(f"a side of {image.width}x{image.height} shrinks to nothing in the processor")
        count, tiles = self._view(whole) + 1, None
        if crops and long > tile:
            tiles = closest_grid(image, settings["min_patches"], settings["max_patches"], tile * tile)
            count += math.prod(tiles) * self._view(tile)
        return self.copies("image", count, tiles=tiles)

    def _view(self, side: int) -> int:
        settings = self.settings["image"]
        return int(math.ceil(side / settings["patch_size"] / settings["downsample_ratio"]) ** 2)
