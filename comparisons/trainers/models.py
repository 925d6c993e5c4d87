"""Small model folders, without weights, that have the control tokens of every prompt format."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
MERGES = 4000
SPECIAL = """
    <s> </s> <pad> <|endoftext|> <|im_start|> <|im_end|> <|im_sep|> <|begin_of_text|> <|end_of_text|>
    <|start_header_id|> <|end_header_id|> <|eot_id|> <bos> <eos> <start_of_turn> <end_of_turn> [INST] [/INST]
    [TOOL_CALLS] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [gMASK] <sop> <|system|> <|user|> <|assistant|>
    <|observation|> <|end|> <｜begin▁of▁sentence｜> <｜end▁of▁sentence｜> <｜User｜> <｜Assistant｜> <|EOT|>
    <|vision_start|> <|vision_end|> <|image_pad|> <|video_pad|> <start_of_image> <end_of_image>
    <image_soft_token> [IMG] [IMG_BREAK] [IMG_END] <|AUDIO|> <|audio_bos|> <|audio_eos|>
""".split()  # noqa: SIM905
CHAT_TEMPLATE = (
    "{{ bos_token or '' }}{% if messages[0].role != 'system' %}<|im_start|>system\nBe brief.<|im_end|>\n"
    "{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def _qwen_vision(processor, model_type, patch, video):
    image = {"patch_size": patch, "merge_size": 2, "temporal_patch_size": 2, "processor_class": processor}
    sizes = {"size": {"shortest_edge": 4 * (2 * patch) ** 2, "longest_edge": 12845056}}
    return {
        "config.json": {"model_type": model_type},
        "preprocessor_config.json": image | sizes | {"image_processor_type": "Qwen2VLImageProcessor"},
        "video_preprocessor_config.json": image | sizes | {"video_processor_type": video},
    }


PROCESSORS = {
    "qwen2_vl": _qwen_vision("Qwen2VLProcessor", "qwen2_vl", 14, "Qwen2VLVideoProcessor"),
    "qwen2_5_vl": _qwen_vision("Qwen2_5_VLProcessor", "qwen2_5_vl", 14, "Qwen2VLVideoProcessor"),
    "qwen3_vl": _qwen_vision("Qwen3VLProcessor", "qwen3_vl", 16, "Qwen3VLVideoProcessor"),
    "gemma3": {
        "config.json": {"model_type": "gemma3"},
        "preprocessor_config.json": {"image_processor_type": "Gemma3ImageProcessor"},
        "processor_config.json": {"processor_class": "Gemma3Processor", "image_seq_length": 16},
        "tokenizer_config.json": {
            "boi_token": "<start_of_image>",
            "eoi_token": "<end_of_image>",
            "image_token": "<image_soft_token>",
        },
    },
    "pixtral": {
        "config.json": {"model_type": "llava"},
        "preprocessor_config.json": {
            "image_processor_type": "PixtralImageProcessor",
            "patch_size": {"height": 16, "width": 16},
            "size": {"longest_edge": 1024},
        },
        "processor_config.json": {"processor_class": "PixtralProcessor", "patch_size": 16},
    },
    "qwen2_audio": {
        "config.json": {"model_type": "qwen2_audio"},
        "preprocessor_config.json": {
            "feature_extractor_type": "WhisperFeatureExtractor",
            "feature_size": 128,
            "processor_class": "Qwen2AudioProcessor",
        },
    },
}
TEXT_MODELS = ("bytes", "pieces", "bare")
"""Byte-level without a BOS, SentencePiece's with one, and byte-level with no control token but BOS."""


def _tokenizer(name, source):
    merges = [tuple(pair.split(" ") if isinstance(pair, str) else pair) for pair in source["merges"][:MERGES]]
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    if name == "pieces":
        spell = str.maketrans("ĠĊ", "▁\n")
        merges = [tuple(half.translate(spell) for half in pair) for pair in merges]
        merges = [pair for pair in merges if "".join(pair).replace("▁", "").isascii()]
        letters = [*(f"<0x{byte:02X}>" for byte in range(256)), *map(chr, range(33, 127)), "▁", "\n"]
    words = dict.fromkeys([*letters, *map("".join, merges)])
    model = models.BPE(
        {word: index for index, word in enumerate(words)}, merges, byte_fallback=name == "pieces"
    )
    tokenizer = Tokenizer(model)
    if name == "pieces":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    else:
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL[:2] if name == "bare" else SPECIAL)
    if name != "bare":
        tokenizer.add_tokens(
            [AddedToken(tag, normalized=False) for tag in ("<think>", "</think>", "<tool_call>")]
        )
    if name in ("pieces", "bare"):
        bos = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=bos)
    return tokenizer


def write_models(folder):
    source = json.loads(Path(hf_hub_download(BASE, "tokenizer.json")).read_text("utf-8"))["model"]
    for name in (*TEXT_MODELS, *PROCESSORS):
        (own := folder / name).mkdir(parents=True, exist_ok=True)
        _tokenizer(name, source).save(str(own / "tokenizer.json"))
        files = {"config.json": {"model_type": "llama", "max_position_embeddings": 700}} | PROCESSORS.get(
            name, {}
        )
        files["tokenizer_config.json"] = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<s>",
            "eos_token": "</s>" if name in ("pieces", "bare") else "<|im_end|>",
            "chat_template": CHAT_TEMPLATE,
            **({} if name == "bare" else {"pad_token": "<pad>"}),
            **files.get("tokenizer_config.json", {}),
        }
        for file, content in files.items():
            (own / file).write_text(json.dumps(content))
