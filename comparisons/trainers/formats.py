"""The prompt formats that get cases, and what each trainer accepts with them.

These are not taken from tokstat, so that no change to tokstat can change a recorded case. All the cases of a
trainer draw from one seeded stream, so a change here means recording that trainer again.
"""

IMAGE, VISION = ("image",), ("image", "video")

LLAMA_FACTORY = """
    alpaca chatml deepseek deepseek3 deepseekcoder deepseekr1 default empty gemma gemma2 gemma3 glm4 glm4_7
    glm4_moe glmz1 llama2 llama3 ministral ministral3 mistral mistral_small phi phi4 phi4_mini phi_small
    pixtral qwen qwen2_audio qwen2_vl qwen3 qwen3_5 qwen3_5_nothink qwen3_6 qwen3_nothink qwen3_vl
    qwen3_vl_nothink smollm smollm2 yi
""".split()  # noqa: SIM905
LLAMA_FACTORY_TOOLS = ["default", "qwen", "qwen3_5", "llama3", "mistral", "glm4", "glm4_moe"]
LLAMA_FACTORY_MEDIA = {
    **dict.fromkeys(["gemma3", "ministral3", "mistral_small", "pixtral"], IMAGE),
    **dict.fromkeys(["qwen2_vl", "qwen3_vl", "qwen3_vl_nothink"], VISION),
    **dict.fromkeys(["qwen3_5", "qwen3_5_nothink", "qwen3_6"], VISION),
    "qwen2_audio": ("audio",),
}
ONE_CALL_A_TURN = {"glm4", "glmz1"}
"""LLaMA-Factory's templates and tool formats that refuse parallel calls."""
CALLS_WITHOUT_TEXT = {"gemma", "gemma2", "gemma3", "llama2", "ministral", "ministral3", "mistral", "pixtral"}
"""LLaMA-Factory's templates whose cases have no text or reasoning beside a call."""
NO_TRAIN_ON_PROMPT = {"gemma2", "glm4", "glm4_7", "glm4_moe", "glmz1"}
"""LLaMA-Factory's templates with `efficient_eos`, which refuse `train_on_prompt`."""

MS_SWIFT = """
    chatglm4 chatml deepseek deepseek_coder deepseek_r1 deepseek_v2_5 deepseek_v3_1 default gemma gemma3_text
    gemma3_vision glm4 glm4_5 glm4_7 glm5_1 llama3 llama3_2 mistral_2501 mistral_nemo phi3 phi4 qwen qwen2_5
    qwen2_5_math qwen2_5_vl qwen2_vl qwen3 qwen3_5 qwen3_coder qwen3_nothinking qwen3_thinking qwen3_vl qwq
""".split()  # noqa: SIM905
MS_SWIFT_TOOLS = """
    hermes qwen3_coder qwen3_5 llama3 mistral deepseek_v3_1 glm4 chatglm4 glm4_5 glm4_7 glm5_1 react_en
""".split()  # noqa: SIM905
MS_SWIFT_MEDIA = {"gemma3_vision": IMAGE} | dict.fromkeys(
    ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5"], VISION
)
NO_SYSTEM_OPTION = {"gemma3_text"}
"""ms-swift's templates that refuse the option `system`."""
THINKING = """
    deepseek_r1 deepseek_v3_1 glm4_5 glm4_7 glm5_1 qwen3 qwen3_5 qwen3_thinking qwq
""".split()  # noqa: SIM905
"""ms-swift's templates that have a thinking mode."""
LOSS_SCALES = ["ignore_empty_think", "ignore_think_prefix", "hermes", "react", "alpha_umi", "qwen"]
