"""A model's processor files, read as transformers reads them."""

import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from tokstat.conversation import Modality
from tokstat.errors import TokstatError, describe
from tokstat.media.settings import ProcessorArgs

BUILTIN_FAMILIES = {
    "opencua": ("qwen:OpenCUA", "OpenCUAProcessor"),
    "vectorllm": ("fixed:VectorLLM", "VectorLLMProcessor"),
    "borealis": ("whisper:Borealis", "BorealisProcessor"),
    "qwen2_vl": ("qwen:Qwen2VL", "Qwen2VLProcessor"),
    "qwen2_5_vl": ("qwen:Qwen25VL", "Qwen2_5_VLProcessor"),
    "qwen3_vl": ("qwen:Qwen3VL", "Qwen3VLProcessor"),
    "llava": ("llava:Llava", "LlavaProcessor"),
    "llava_next": ("llava:LlavaNext", "LlavaNextProcessor"),
    "llava_onevision": ("llava:LlavaOnevision", "LlavaOnevisionProcessor"),
    "gemma3": ("fixed:Gemma3", "Gemma3Processor"),
    "internvl": ("internvl:InternVL", "InternVLProcessor"),
    "idefics3": ("idefics:Idefics3", "Idefics3Processor"),
    "smolvlm": ("idefics:SmolVLM", "SmolVLMProcessor"),
    "pixtral": ("pixtral:Pixtral", "PixtralProcessor"),
    "qwen2_audio": ("whisper:Qwen2Audio", "Qwen2AudioProcessor"),
    "gemma3n": ("gemma:Gemma3n", "Gemma3nProcessor"),
    "gemma4": ("gemma:Gemma4", "Gemma4Processor"),
    "gemma4_unified": ("gemma:Gemma4Unified", "Gemma4UnifiedProcessor"),
    "qwen2_5_omni": ("omni:Qwen25Omni", "Qwen2_5OmniProcessor"),
    "qwen3_omni_moe": ("omni:Qwen3Omni", "Qwen3OmniMoeProcessor"),
    "glm46v": ("glm:Glm46V", "Glm46VProcessor"),
    "llama4": ("llama:Llama4", "Llama4Processor"),
    "mllama": ("llama:Mllama", "MllamaProcessor"),
    "lfm2_vl": ("lfm:Lfm2VL", "Lfm2VlProcessor"),
    "paddleocr_vl": ("ocr:PaddleOCRVL", "PaddleOCRVLProcessor"),
    "deepseek_ocr2": ("ocr:DeepseekOcr2", "DeepseekOcr2Processor"),
    "voxtral": ("whisper:Voxtral", "VoxtralProcessor"),
    "openai_tiles": ("openai:Tiles", None),
    "openai_patches": ("openai:Patches", None),
}
"""Each family's class in `families/`, and the processor class of transformers that it follows."""

_BY_CLASS = {processor: name for name, (_, processor) in BUILTIN_FAMILIES.items() if processor}
# `AutoProcessor` goes by the model type if no file names a class.
_BY_MODEL_TYPE = {name: name for name in _BY_CLASS.values()} | {
    **dict.fromkeys(
        ("qwen3_vl_moe", "qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_exp", "qwen4_moe"), "qwen3_vl"
    ),
    **dict.fromkeys(("mistral3", "mistral_large4"), "pixtral"),
    **dict.fromkeys(("t5gemma2", "t5gemma2_encoder"), "gemma3"),
    **dict.fromkeys(("modernvbert", "ultravbert"), "idefics3"),
    "diffusion_gemma": "gemma4",
    "vipllava": "llava",
}
# These run their own code, and their files may still name the class that they derive from.
_REMOTE_CODE = ("opencua", "vectorllm", "borealis")
_PART_KEYS: dict[Modality, tuple[str, ...]] = {
    "image": ("image_processor",),
    "video": ("video_processor",),
    "audio": ("feature_extractor", "audio_processor"),
}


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


def _read_json(folder: str | None, name: str) -> ProcessorArgs:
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
    shared: ProcessorArgs
    """The processor's own settings, as opposed to those of its parts."""
    parts: dict[Modality, ProcessorArgs]
    """The settings of the image processor, the video processor and the feature extractor."""
    family: str | None
    processor_class: str | None = None

    @classmethod
    def read(cls, folder: str | None) -> "ModelConfig":
        shared = _read_json(folder, "processor_config.json")
        common = _read_json(folder, "preprocessor_config.json")
        video = _read_json(folder, "video_preprocessor_config.json")

        def part(kind: Modality) -> ProcessorArgs:
            nested = (shared[key] for key in _PART_KEYS[kind] if isinstance(shared.get(key), dict))
            return next(nested, video if kind == "video" and video else common)

        parts = {kind: part(kind) for kind in _PART_KEYS}
        model = _read_json(folder, "config.json")
        model_type = str(model.get("model_type")).lower()
        files = [shared, common, video]
        if any(files) and not any(file.get("processor_class") for file in files):
            files += [_read_json(folder, "tokenizer_config.json"), model]
        named = next((str(file["processor_class"]) for file in files if file.get("processor_class")), None)
        by_class = named and model_type not in _REMOTE_CODE
        family = _BY_CLASS.get(str(named)) if by_class else _BY_MODEL_TYPE.get(model_type)
        return cls(folder, shared, parts, family, named)

    def file(self, name: str) -> ProcessorArgs:
        """Another of the model's JSON files, which is empty if the model has none."""
        return _read_json(self.folder, name)

    @property
    def has_processor(self) -> bool:
        return bool(self.shared or any(self.parts.values()))

    def files_read_for(self, kinds: Collection[Modality]) -> set[str]:
        """The files whose content, or absence, can change a count of these kinds of media."""
        nested = {kind for kind, keys in _PART_KEYS.items() if any(key in self.shared for key in keys)}
        names = {"processor_config.json"}
        if not self.chat_template():
            names.add("chat_template.json")
        if set(kinds) - nested:
            names.add("preprocessor_config.json")
        if "video" in set(kinds) - nested:
            names.add("video_preprocessor_config.json")
        return names

    def chat_template(self) -> str | None:
        found: Any = (
            self.shared.get("chat_template")
            or _read_json(self.folder, "chat_template.json").get("chat_template")
            or _read(self.folder, "chat_template.jinja")
        )
        return found if isinstance(found, str) else None
