"""A model's processor files, read as transformers reads them."""

import json
import os
from dataclasses import dataclass
from typing import Any

from tokstat.conversation import Modality
from tokstat.errors import TokstatError, describe
from tokstat.media.settings import Settings

_BY_CLASS = {
    "BorealisProcessor": "borealis",
    "Gemma3Processor": "gemma3",
    "Idefics3Processor": "idefics3",
    "InternVLProcessor": "internvl",
    "LlavaNextProcessor": "llava_next",
    "LlavaOnevisionProcessor": "llava_onevision",
    "LlavaProcessor": "llava",
    "OpenCUAProcessor": "opencua",
    "PixtralProcessor": "pixtral",
    "Qwen2AudioProcessor": "qwen2_audio",
    "Qwen2VLProcessor": "qwen2_vl",
    "Qwen2_5_VLProcessor": "qwen2_5_vl",
    "Qwen3VLProcessor": "qwen3_vl",
    "SmolVLMProcessor": "smolvlm",
    "VectorLLMProcessor": "vectorllm",
}
_BY_MODEL_TYPE = {name: name for name in _BY_CLASS.values()} | {
    "mistral3": "pixtral",
    "qwen3_vl_moe": "qwen3_vl",
}
# These run their own code, and their files may still name the class that they derive from.
_REMOTE_CODE = ("opencua", "vectorllm", "borealis")


def _read(folder: str | None, name: str) -> str | None:
    if folder is None:
        return None
    try:
        with open(os.path.join(folder, name), encoding="utf-8") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, UnicodeError) as error:
        raise TokstatError(f"cannot read the model's {name}: {describe(error)}. Replace the file.") from error


def _read_json(folder: str | None, name: str) -> Settings:
    text = _read(folder, name)
    try:
        value = {} if text is None else json.loads(text)
    except ValueError as error:
        raise TokstatError(f"the model's {name} is not JSON: {error}. Replace the file.") from error
    if not isinstance(value, dict):
        raise TokstatError(f"the model's {name} is not a JSON object. Replace the file.")
    return value


@dataclass(frozen=True)
class ModelConfig:
    folder: str | None
    shared: Settings
    """The processor's own settings, as opposed to those of its parts."""
    parts: dict[Modality, Settings]
    """The settings of the image processor, the video processor and the feature extractor."""
    family: str | None

    @classmethod
    def read(cls, folder: str | None) -> "ModelConfig":
        shared = _read_json(folder, "processor_config.json")
        common = _read_json(folder, "preprocessor_config.json")
        video = _read_json(folder, "video_preprocessor_config.json")

        def part(key: str, fallback: Settings) -> Settings:
            nested = shared.get(key)
            return nested if isinstance(nested, dict) else fallback

        parts: dict[Modality, Settings] = {
            "image": part("image_processor", common),
            "video": part("video_processor", video or common),
            "audio": part("feature_extractor", common),
        }
        model_type = str(_read_json(folder, "config.json").get("model_type")).lower()
        named = next(filter(None, (c.get("processor_class") for c in (shared, common, video))), None)
        by_class = named and model_type not in _REMOTE_CODE
        return cls(
            folder, shared, parts, _BY_CLASS.get(str(named)) if by_class else _BY_MODEL_TYPE.get(model_type)
        )

    @property
    def has_processor(self) -> bool:
        return bool(self.shared or any(self.parts.values()))

    def chat_template(self) -> str | None:
        found: Any = (
            self.shared.get("chat_template")
            or _read_json(self.folder, "chat_template.json").get("chat_template")
            or _read(self.folder, "chat_template.jinja")
        )
        return found if isinstance(found, str) else None
