"""What ms-swift takes from the model: its template and its context size."""

import re

from tokstat.trainers.model import Model

_SIZE = r"[\d.]+b(-a[\d.]+b)?"
_NAMES = {
    "qwen": rf"qwen(1\.5|2)-{_SIZE}(-chat|-instruct)?|qwen2\.5-{_SIZE}-instruct-1m",
    "qwen2_5": rf"qwen2\.5-(coder-)?{_SIZE}(-instruct)?",
    "qwen2_5_math": rf"qwen2\.5-math-{_SIZE}(-instruct)?",
    "qwq": "qwq-32b",
    "qwen3": rf"qwen3-{_SIZE}(-base)?",
    "qwen3_thinking": rf"qwen3-{_SIZE}-thinking-2507",
    "qwen3_nothinking": rf"qwen3-{_SIZE}-instruct-2507",
    "qwen3_coder": rf"qwen3-coder-({_SIZE}-instruct|next(-base)?)",
    "qwen2_vl": rf"qwen2-vl-{_SIZE}(-instruct)?",
    "qwen2_5_vl": rf"qwen2\.5-vl-{_SIZE}-instruct",
    "qwen3_vl": rf"qwen3-vl-{_SIZE}-(instruct|thinking)",
    "qwen3_5": rf"qwen3\.[56]-{_SIZE}(-base)?",
    "llama3": rf"meta-llama-3-{_SIZE}(-instruct)?",
    "llama3_2": rf"(meta-llama-3\.1|llama-3\.[23])-{_SIZE}(-instruct)?",
    "gemma": rf"gemma-(2-)?{_SIZE}(-it)?",
    "gemma3_text": "gemma-3-(270m|1b)(-it|-pt)?",
    "gemma3_vision": "gemma-3-(4|12|27)b-(it|pt)",
    "deepseek": rf"deepseek-(llm|math|moe)-{_SIZE}-\w+|deepseek-(coder-)?v2(-lite)?(-chat|-instruct|-base)?",
    "deepseek_v2_5": r"deepseek-(v2\.5(-1210)?|v3(-0324|-base)?)",
    "deepseek_r1": rf"deepseek-r1(-zero|-0528|-0528-qwen3-8b|-distill-(qwen|llama)-{_SIZE})?",
    "deepseek_v3_1": r"deepseek-v3\.(1(-base|-terminus)?|2(-exp)?)",
    "chatglm4": "glm-4-9b(-chat(-1m)?)?",
    "glm4": rf"glm-(4|z1)-{_SIZE}(-base)?-0414",
    "glm4_5": r"glm-4\.(5(-air)?(-base)?|6)",
    "glm4_7": r"glm-(4\.7(-flash)?|5)",
    "mistral_nemo": "mistral-(nemo-(base|instruct)-2407|large-instruct-2407|small-instruct-2409)"
    "|ministral-8b-instruct-2410",
    "mistral_2501": "mistral-small-24b-(base|instruct)-2501",
    "phi3": r"phi-(3-(mini|small|medium)-\d+k|3\.5-(mini|moe)|4-mini)-instruct",
    "phi4": "phi-4",
}
_QUANTIZED = r"(-(awq|fp8|gptq-int[48]))?"
_SNAPSHOT = re.compile(r"/models(?:--|/)(?:.+?--)?(.+?)/snapshots/")
_CONTEXT_KEYS = (
    "seq_length",
    "max_position_embeddings",
    "n_positions",
    "model_max_length",
    "seq_len",
    "max_seq_len",
    "max_sequence_length",
    "max_seq_length",
)


def context_size(model: Model) -> int | None:
    """The least that config.json states. The tokenizer's limit counts only without that file."""
    config = model.read_json("config.json")
    parts = [config, *(config.get(f"{name}_config") for name in ("text", "llm", "language"))]
    stated = [part.get(key) for part in parts if isinstance(part, dict) for key in _CONTEXT_KEYS]
    sizes = stated if config else [model.tokenizer.context]
    return min((size for size in sizes if isinstance(size, int) and 0 < size < 10**9), default=None)


def usual_template(model: str) -> str | None:
    path = model.replace("\\", "/").rstrip("/")
    cached = _SNAPSHOT.search(path)
    name = (cached[1] if cached else path.rpartition("/")[2].replace("___", ".")).lower()
    return next((key for key, names in _NAMES.items() if re.fullmatch(f"({names}){_QUANTIZED}", name)), None)
