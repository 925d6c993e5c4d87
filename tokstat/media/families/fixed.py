"""Families in which every view of an image has the same cost."""

import math

from tokstat.conversation import Modality
from tokstat.media.config import ModelConfig
from tokstat.media.items import Image
from tokstat.media.processor import Expansion, Place, Processor, bounded
from tokstat.media.settings import ProcessorArgs


class VectorLLM(Processor):
    defaults = {"image": {"resized_size": 128, "patch_size": 16}}
    default_tokens = {"image_token": "<pixel>"}
    asks_tokenizer = False

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        return self.copies("image", (settings["resized_size"] // settings["patch_size"]) ** 2)


class Gemma3(Processor):
    defaults = {
        "image": {
            "image_seq_length": 256,
            "do_pan_and_scan": False,
            "pan_and_scan_min_crop_size": 256,
            "pan_and_scan_max_num_crops": 4,
            "pan_and_scan_min_ratio_to_activate": 1.2,
        }
    }
    default_tokens = {
        "boi_token": "<start_of_image>",
        "image_token": "<image_soft_token>",
        "eoi_token": "<end_of_image>",
    }
    wrappers = {"image": ("\n\n{boi_token}", "{eoi_token}\n\n")}
    counted_token = "image_token"

    def from_config(self, kind: Modality, config: ModelConfig) -> ProcessorArgs:
        # The processor passes its own pan-and-scan settings, whatever the config says.
        return {"image_seq_length": config.shared.get("image_seq_length", 256)}

    def marks(self, kind: Modality) -> tuple[str, ...]:
        return (self.tokens["boi_token"],)

    def image(self, image: Image, place: Place) -> Expansion:
        length, crops = self.settings["image"]["image_seq_length"], self._crops(image)
        tokens = bounded(length * (1 + crops))
        view = self.wrap("image", self.tokens["image_token"] * length)
        if not crops:
            return Expansion("image", view, tokens)
        text = f"Here is the original image {view} and here are some crops to help you see better "
        tiles = (1, crops) if image.width >= image.height else (crops, 1)
        return Expansion("image", text + " ".join([view] * crops), tokens, tiles=tiles)

    def _crops(self, image: Image) -> int:
        settings = self.settings["image"]
        short, long = sorted((image.width, image.height))
        if not settings["do_pan_and_scan"] or long / short < settings["pan_and_scan_min_ratio_to_activate"]:
            return 0
        least = settings["pan_and_scan_min_crop_size"]
        fitting = min(int(long / short + 0.5), long // least)
        crops: int = min(max(fitting, 2), settings["pan_and_scan_max_num_crops"])
        return crops if min(short, math.ceil(long / crops)) >= least else 0
