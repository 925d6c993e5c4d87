"""Idefics3 and SmolVLM: labelled tiles and a global view; a video is a global view of each frame."""

import math
from datetime import timedelta

from tokstat.conversation import Modality
from tokstat.media.config import ModelConfig
from tokstat.media.items import Image, Video
from tokstat.media.limits import Limit, edge_limit, frame_limit
from tokstat.media.processor import Expansion, Place, Processor, bounded
from tokstat.media.sampling import UNSAMPLED, KeptFrames, linspace, settled
from tokstat.media.settings import ProcessorArgs, sized

_LONGEST_SIDE = 4096
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"

# What SmolVLM2's processor renders for a conversation with video, whichever template the model has.
_VIDEO_TEMPLATE = """\
{{- '<|im_start|>' -}}
{%- for turn in messages -%}
  {{- (turn['role'] | capitalize) + ':' -}}
  {%- if turn['content'] is string -%}
    {{- ' ' + turn['content'] -}}
  {%- else -%}
    {{- '' if turn['content'][0]['type'] == 'image' else ' ' -}}
    {%- for part in turn['content'] -%}
      {%- if part['type'] == 'text' -%}
        {{- part['text'] -}}
      {%- elif part['type'] in ('image', 'video') -%}
        {{- '<' + part['type'] + '>' -}}
      {%- endif -%}
    {%- endfor -%}
  {%- endif -%}
  {{- '<end_of_utterance>\\n' -}}
{%- endfor -%}
{{- 'Assistant:' if add_generation_prompt else '' -}}
"""


def spelled(number: int) -> str:
    """A number under a billion in the English of num2words, which only the real processor needs."""
    if number < 20:
        return _SMALL.split()[number]
    if number < 100:
        return _TENS.split()[number // 10 - 2] + (f"-{spelled(number % 10)}" if number % 10 else "")
    unit, word = next(u for u in ((10**6, "million"), (1000, "thousand"), (100, "hundred")) if number >= u[0])
    many, rest = divmod(number, unit)
    tail = "" if not rest else f" and {spelled(rest)}" if rest < 100 else f", {spelled(rest)}"
    return f"{spelled(many)} {word}{tail}"


def _scaled(width: int, height: int, long: int) -> tuple[int, int]:
    ratio = width / height
    return (long, int(long / ratio)) if width >= height else (int(long * ratio), long)


class Idefics3(Processor):
    defaults = {
        "image": {
            "size": {"longest_edge": 2048},
            "max_image_size": {"longest_edge": 512},
            "do_resize": True,
            "do_image_splitting": True,
            "image_seq_len": 64,
        }
    }
    implied = {
        "image": {
            "size": {"longest_edge": 1456},
            "max_image_size": {"longest_edge": 364},
            "image_seq_len": 169,
        }
    }
    shared = ("image_seq_len",)
    default_tokens = {
        "image_token": "<image>",
        "fake_image_token": "<fake_token_around_image>",
    }
    optional_tokens = ("<global-img>", *(f"<row_{r}_col_{c}>" for r in range(1, 7) for c in range(1, 7)))
    checks = dict.fromkeys(("size", "max_image_size"), sized("longest_edge"))

    def limits(self) -> list[Limit]:
        settings = self.settings["image"]
        return [edge_limit(settings, settings["max_image_size"]["longest_edge"])]

    def _view(self, label: str, kind: Modality) -> str:
        length: int = self.settings[kind]["image_seq_len"]
        return self.tokens["fake_image_token"] + label + self.tokens["image_token"] * length

    def _global_view(self, kind: Modality) -> str:
        return self._view("<global-img>", kind) + self.tokens["fake_image_token"]

    def image(self, image: Image, place: Place) -> Expansion:
        settings = self.settings["image"]
        rows, columns = self._tiles(image) if settings["do_image_splitting"] else (1, 1)
        tiles = rows * columns
        tokens = bounded((tiles + (tiles > 1)) * settings["image_seq_len"])
        lines = (
            "".join(self._view(f"<row_{row}_col_{column}>", "image") for column in range(1, columns + 1))
            for row in range(1, rows + 1)
        )
        split = "\n".join(lines) + "\n\n" if tiles > 1 else ""
        return Expansion("image", split + self._global_view("image"), tokens, tiles=(rows, columns))

    def _tiles(self, image: Image) -> tuple[int, int]:
        settings = self.settings["image"]
        width, height, tile = image.width, image.height, settings["max_image_size"]["longest_edge"]
        if settings["do_resize"]:
            wide = width >= height
            width, height = _scaled(width, height, settings["size"]["longest_edge"])
            width, height = (width, height + height % 2) if wide else (width + width % 2, height)
            width, height = max(width, 1), max(height, 1)
            if max(width, height) > _LONGEST_SIDE:
                width, height = (max(side, 1) for side in _scaled(width, height, _LONGEST_SIDE))
        width, height = _scaled(width, height, math.ceil(max(width, height) / tile) * tile)
        return max(1, math.ceil(height / tile)), max(1, math.ceil(width / tile))


class SmolVLM(Idefics3):
    defaults = Idefics3.defaults | {
        "video": {"do_sample_frames": True, "fps": 2, "num_frames": 64, "image_seq_len": 64}
    }
    implied = Idefics3.implied | {"video": UNSAMPLED | {"image_seq_len": 169}}
    default_tokens = Idefics3.default_tokens | {"video_token": "<video>"}
    counted_token = "image_token"
    video_chat_template = _VIDEO_TEMPLATE

    def from_config(self, kind: Modality, config: ModelConfig) -> ProcessorArgs:
        found = super().from_config(kind, config)
        if kind == "video" and isinstance(sampling := config.parts[kind].get("video_sampling"), dict):
            found |= {"fps": sampling.get("fps"), "num_frames": sampling.get("max_frames")}
        if found.get("fps") or found.get("num_frames"):
            found["do_sample_frames"] = True  # Its `apply_chat_template` turns sampling on.
        return found

    def override(self, values: ProcessorArgs, layer: ProcessorArgs) -> None:
        """Here `num_frames` caps what `fps` asks for."""
        values.update(layer)

    def limits(self) -> list[Limit]:
        return [*super().limits(), frame_limit(self.settings["video"])]

    def special_tokens(self) -> tuple[str, ...]:
        """The video placeholder is plain text that never reaches the tokenizer."""
        return self.tokens["image_token"], self.tokens["fake_image_token"]

    def video(self, video: Video, place: Place) -> Expansion:
        settings = self.settings["video"]
        positions = (settled(video, settings) or self._sample(video)).positions
        tokens = bounded(len(positions) * settings["image_seq_len"])
        times = [int(position / video.rate) for position in positions]
        duration = timedelta(seconds=int(video.seconds) if video.fps else times[-1])
        view = self._global_view("video")
        text = (
            f"You are provided the following series of {spelled(len(times))} frames "
            f"from a {duration} [H:MM:SS] video.\n"
            + "".join(f"\nFrame from {time // 60:02}:{time % 60:02}:{view}" for time in times)
        )
        return Expansion("video", text + "\n\n", tokens, sampled_frames=len(times))

    def _sample(self, video: Video) -> KeptFrames:
        settings = self.settings["video"]
        fps, most = settings["fps"] or video.rate, settings["num_frames"] or video.frames
        first, last = 0, video.frames - 1
        # A long video loses its first and last second.
        inner = int(video.rate), min(int(video.frames - video.rate), last)
        if video.seconds - 2 > most * fps and inner[0] < inner[1]:
            first, last = inner
        count = bounded(max(1, min(round(fps * video.seconds), most)))
        return KeptFrames(sorted({int(position) for position in linspace(first, last, count)}))
