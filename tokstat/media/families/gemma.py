"""Gemma 3n, whose media has a fixed cost, and Gemma 4, which scales each picture to a budget."""

import math

from tokstat.conversation import Modality
from tokstat.media.config import ModelConfig
from tokstat.media.items import Audio, Image, Video
from tokstat.media.limits import Limit, LimitArgument, frame_limit
from tokstat.media.processor import Expansion, Place, Processor, bounded
from tokstat.media.sampling import at_rate, settled, spread
from tokstat.media.settings import NUMBER, ProcessorArgs

_BUDGETS = (70, 140, 280, 560, 1120)
_SQUARES: ProcessorArgs = {"patch_size": 16, "pooling_kernel_size": 3}
_PICTURE = ("{boi_token}", "{eoi_token}")
_MOST_SAMPLES = 480_000


class Gemma3n(Processor):
    defaults = {
        "image": {"image_seq_length": 256},
        "audio": {"audio_seq_length": 188, "sampling_rate": 16_000},
    }
    shared = ("image_seq_length", "audio_seq_length")
    default_tokens = {
        "boi_token": "<start_of_image>",
        "image_token": "<image_soft_token>",
        "eoi_token": "<end_of_image>",
        "boa_token": "<start_of_audio>",
        "audio_token": "<audio_soft_token>",
        "eoa_token": "<end_of_audio>",
    }
    wrappers = {
        "image": ("\n\n{boi_token}", "{eoi_token}\n\n"),
        "audio": ("\n\n{boa_token}", "{eoa_token}\n\n"),
    }

    def image(self, image: Image, place: Place) -> Expansion:
        return self.copies("image", self.settings["image"]["image_seq_length"])

    def audio(self, audio: Audio, place: Place) -> Expansion:
        settings = self.settings["audio"]
        _, notes = at_rate(audio, settings["sampling_rate"], _MOST_SAMPLES)
        return self.copies("audio", settings["audio_seq_length"], notes=notes)


class Gemma4(Processor):
    defaults = {
        "image": _SQUARES | {"max_soft_tokens": 280},
        "video": _SQUARES | {"max_soft_tokens": 70, "do_sample_frames": True, "fps": None, "num_frames": 32},
        # The processor accepts `audio_seq_length`, but does not limit the count to it.
        "audio": {"sampling_rate": 16_000, "frame_length": 320, "hop_length": 160, "audio_seq_length": 750},
    }
    shared = ("audio_seq_length",)
    default_tokens = {
        "boi_token": "<|image>",
        "image_token": "<|image|>",
        "eoi_token": "<image|>",
        "video_token": "<|video|>",
        "boa_token": "<|audio>",
        "audio_token": "<|audio|>",
        "eoa_token": "<audio|>",
    }
    wrappers = {"image": _PICTURE, "video": _PICTURE, "audio": ("{boa_token}", "{eoa_token}")}
    checks = {
        "max_soft_tokens": (lambda value: type(value) is int and value in _BUDGETS, f"one of {_BUDGETS}")
    }

    def from_config(self, kind: Modality, config: ModelConfig) -> ProcessorArgs:
        found, part = super().from_config(kind, config), config.parts[kind]
        if kind == "video" and "num_frames" in part:
            # A saved null clears the default of 32, and a count wins over a rate.
            found |= {"fps": None} if part["num_frames"] else {"num_frames": None}
        if "frame_length" in self.defaults[kind]:
            # The extractor saves its lengths in samples, but loads only those in milliseconds.
            rate = found["sampling_rate"] if NUMBER[0](found.get("sampling_rate")) else 16_000
            for name, usual in (("frame_length", 20), ("hop_length", 10)):
                length = part.get(f"{name}_ms") or usual
                # A value that is no number is left for validation to refuse.
                found[name] = round(rate * length / 1000) if NUMBER[0](length) else length
        return found

    def limits(self) -> list[Limit]:
        current = {kind: self.settings[kind]["max_soft_tokens"] for kind in self.settings if kind != "audio"}
        budgets = [LimitArgument(k, f"{k}.max_soft_tokens=%s", _BUDGETS[0], n) for k, n in current.items()]
        lower = [budget for budget in _BUDGETS if budget < max(current.values())]
        return [Limit("pixels", lower, tuple(budgets)), frame_limit(self.settings["video"])]

    def _squares(self, item: Image | Video) -> int:
        settings = self.settings[item.kind]
        side, most = settings["patch_size"] * settings["pooling_kernel_size"], settings["max_soft_tokens"]
        short, long = sorted((item.width, item.height))
        scale = math.sqrt(most * side * side / (short * long))
        return int(int(scale * short / side) * int(scale * long / side) or min(long // short, most))

    def image(self, image: Image, place: Place) -> Expansion:
        return self.copies("image", self._squares(image))

    def video(self, video: Video, place: Place) -> Expansion:
        settings = self.settings["video"]
        positions = (settled(video, settings) or spread(video, settings)).positions
        count = self._squares(video)
        tokens, frame = bounded(count * len(positions)), self.copies("video", count).text
        times = (int(position / video.rate) for position in positions)
        text = " ".join(f"{time // 60:02}:{time % 60:02} {frame}" for time in times)
        return Expansion("video", text, tokens, sampled_frames=len(positions))

    def audio(self, audio: Audio, place: Place) -> Expansion:
        settings = self.settings["audio"]
        samples, notes = at_rate(audio, settings["sampling_rate"], _MOST_SAMPLES)
        heard = max(0, samples - math.ceil(settings["frame_length"] / 2))
        return self.copies("audio", math.ceil(math.ceil(heard / settings["hop_length"]) / 4), notes=notes)


class Gemma4Unified(Gemma4):
    defaults = Gemma4.defaults | {
        "audio": {"sampling_rate": 16_000, "audio_samples_per_token": 640, "audio_seq_length": 750}
    }

    def audio(self, audio: Audio, place: Place) -> Expansion:
        settings = self.settings["audio"]
        samples, notes = at_rate(audio, settings["sampling_rate"])
        return self.copies("audio", math.ceil(samples / settings["audio_samples_per_token"]), notes=notes)
