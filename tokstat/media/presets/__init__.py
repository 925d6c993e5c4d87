"""What trainers do to media before the model's processor sees it."""

from tokstat.errors import TokstatError
from tokstat.media.presets.base import Preset
from tokstat.media.presets.llama_factory import LlamaFactory
from tokstat.media.presets.qwen_vl_utils import MsSwift, QwenVLUtils
from tokstat.media.settings import ProcessorArgs
from tokstat.text import suggest

__all__ = ["PRESETS", "Preset", "load_preset"]

PRESETS = {preset.name: preset for preset in (Preset, LlamaFactory, QwenVLUtils, MsSwift)}


def load_preset(name: str, given: ProcessorArgs) -> Preset:
    if name not in PRESETS:
        raise TokstatError(
            f"unknown --media-preset {name!r}.{suggest(name, PRESETS)} Choose from: {', '.join(PRESETS)}."
        )
    return PRESETS[name](given)
