"""What OpenAI bills for an image, by the two rules of its "Images and vision" guide."""

import math
from typing import ClassVar

from tokstat.conversation import Modality
from tokstat.media.items import Image
from tokstat.media.processor import Expansion, Place, Processor
from tokstat.media.settings import COUNT, Check, Settings


def _tiles(base: int, tile: int) -> tuple[str, Settings]:
    return "openai_tiles", {"base_tokens": base, "tile_tokens": tile}


def _patches(multiplier: float) -> tuple[str, Settings]:
    return "openai_patches", {"multiplier": multiplier}


_MODELS = {
    **dict.fromkeys(("gpt-4o", "chatgpt-4o", "gpt-4.1", "gpt-4.5", "gpt-4-turbo"), _tiles(85, 170)),
    **dict.fromkeys(("o1", "o1-pro", "o3"), _tiles(75, 150)),
    **dict.fromkeys(("gpt-5", "gpt-5-chat"), _tiles(70, 140)),
    "gpt-4o-mini": _tiles(2833, 5667),
    "computer-use": _tiles(65, 129),
    **dict.fromkeys(("gpt-4.1-mini", "gpt-5-mini"), _patches(1.62)),
    **dict.fromkeys(("gpt-4.1-nano", "gpt-5-nano"), _patches(2.46)),
    "o4-mini": _patches(1.72),
}


def rule_for(model: str) -> tuple[str, Settings] | None:
    """The rule and settings of a model, of a dated snapshot of it, or of a fine-tuned one."""
    words = model.removeprefix("ft:").partition(":")[0].split("-")
    while (
        words
        and "-".join(words) not in _MODELS
        and (words[-1].isdigit() or words[-1] in ("latest", "preview"))
    ):
        words.pop()
    return _MODELS.get("-".join(words))


class _Priced(Processor):
    default_tokens: ClassVar[dict[str, str]] = {"image_token": "<|priced_image|>"}
    asks_tokenizer = False
    priced = "Image tokens are estimates, by the pricing rules that OpenAI published as of August 2025."

    def media_token(self, kind: Modality) -> str | None:
        return None

    def special_tokens(self) -> tuple[str, ...]:
        return ()


class Tiles(_Priced):
    defaults: ClassVar[dict[Modality, Settings]] = {"image": {"base_tokens": 85, "tile_tokens": 170}}
    checks: ClassVar[dict[str, Check]] = {"base_tokens": COUNT}

    def needs_size(self, detail: str | None) -> bool:
        return detail != "low"

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        if image.detail == "low":
            return Expansion("image", "", settings["base_tokens"])
        sides = [image.height, image.width]
        for pick, limit in ((max, 2048), (min, 768)):
            if (found := pick(sides)) > limit:
                sides = [max(1, side * limit // found) for side in sides]
        rows, columns = (math.ceil(side / 512) for side in sides)
        tokens = settings["base_tokens"] + rows * columns * settings["tile_tokens"]
        return Expansion("image", "", tokens, tiles=(rows, columns))


class Patches(_Priced):
    defaults: ClassVar[dict[Modality, Settings]] = {
        "image": {"patch_size": 32, "max_patches": 1536, "multiplier": 1.0}
    }

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        most, height, width = settings["max_patches"], image.height, image.width
        rows, columns = (math.ceil(side / settings["patch_size"]) for side in (height, width))
        if rows * columns > most:
            # Shrink to the budget's area, then on until one side is a whole number of patches.
            rows, columns = (max(1, math.isqrt(most * a // b)) for a, b in ((height, width), (width, height)))
            if columns * height <= rows * width:
                rows = math.ceil(columns * height / width)
            else:
                columns = math.ceil(rows * width / height)
        tokens = math.ceil(round(min(rows * columns, most) * settings["multiplier"], 6))
        return Expansion("image", "", tokens, tiles=(rows, columns))
