"""The settings that can be lowered to make media shorter. They are plain data, which a report can hold."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from tokstat.conversation import Modality
from tokstat.media.settings import ProcessorArgs

LimitUnit = Literal["pixels", "video_pixels", "frames"]
"""`video_pixels` is a limit that videos have to themselves, in another unit than that of images."""

_RATES = (0.1, 0.2, 0.25, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 15)


class LimitArgument(NamedTuple):
    """One `--processor-arg` that carries a limit."""

    kind: Modality
    form: str
    """`KEY=VALUE`, with `%s` for the number."""
    least: float
    current: float


class Limit(NamedTuple):
    measure: LimitUnit
    values: Sequence[float]
    """The values to try, in rising order."""
    options: tuple[LimitArgument, ...]
    also: tuple[str, ...] = ()
    """The `KEY=VALUE` arguments without which the limit has no effect."""

    def arguments(self, value: float) -> list[tuple[Modality, str]]:
        """What lowers the limit to `value`. No setting is raised, or put under its own minimum."""
        lowered = [(o.kind, o.form % max(value, o.least)) for o in self.options if value < o.current]
        return [(self.options[0].kind, argument) for argument in self.also] + lowered

    def settings(self, value: float) -> ProcessorArgs:
        pairs = (argument.split("=", 1) for _, argument in self.arguments(value))
        return {key: json.loads(text) for key, text in pairs}

    def to_json(self) -> dict[str, Any]:
        options = [*map(list, self.options)]
        state: dict[str, Any] = {"measure": self.measure, "options": options, "also": [*self.also]}
        if isinstance(self.values, range):
            return state | {"range": [self.values.start, self.values.stop, self.values.step]}
        return state | {"values": self.values}

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Limit":
        values = range(*state["range"]) if "range" in state else state["values"]
        options = tuple(LimitArgument(*one) for one in state["options"])
        return cls(state["measure"], values, options, tuple(state["also"]))


def in_steps(measure: LimitUnit, step: int, *options: LimitArgument) -> Limit:
    """A limit that takes the multiples of `step`."""
    least, current = min(o.least for o in options), max(o.current for o in options)
    return Limit(measure, range(-int(-least // step) * step, int(current), step), options)


def tile_limit(settings: ProcessorArgs, noun: str) -> Limit:
    """Lowers the most tiles of an image. Families call them `patches` or `tiles`."""
    tiles = LimitArgument("image", f"max_{noun}=%s", settings.get(f"min_{noun}", 1), settings[f"max_{noun}"])
    return in_steps("pixels", 1, tiles)


def edge_limit(settings: ProcessorArgs, step: int) -> Limit:
    """Lowers the longest side of an image."""
    edge = LimitArgument("image", 'size={"longest_edge":%s}', step, settings["size"]["longest_edge"])
    return in_steps("pixels", step, edge)


def frame_limit(settings: ProcessorArgs) -> Limit:
    """Lowers whichever of `num_frames` and `fps` is in use. A new frame count would refuse shorter videos."""
    sampled = settings["do_sample_frames"]
    if sampled and settings["num_frames"]:
        return in_steps("frames", 1, LimitArgument("video", "num_frames=%s", 1, settings["num_frames"]))
    current = (sampled and settings["fps"]) or _RATES[-1]
    return Limit(
        "frames", [r for r in _RATES if r < current], (LimitArgument("video", "fps=%s", 0, current),)
    )
