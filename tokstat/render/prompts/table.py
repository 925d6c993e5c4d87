"""The text that each prompt format puts around the turns, under each trainer's names for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tokstat.conversation import Modality
from tokstat.render.prompts.parts import BOS, DATE, EOS, TEXT


class Thinking(NamedTuple):
    empty: str = ""
    """What is put in front of a reply that has no reasoning."""
    open: str = "<think>\n"
    close: str = "\n</think>\n\n"
    removed: str = ""
    """What stays of an earlier reply's reasoning."""
    prompt: str = ""
    """What ends a prompt that the model is to answer with reasoning."""


@dataclass(frozen=True)
class PromptFormat:
    user: str
    header: str
    """Opens a reply. It is part of the prompt."""
    reply: str
    system: str = TEXT
    system_in: Literal["own turn", "first turn", "last turn"] = "own turn"
    always_system: bool = False
    """`system` is written even without any text."""
    default_system: str | None = None
    start: str = ""
    tools: str | None = None
    """The name of its tool format."""
    thinking: Thinking | None = None
    media: Mapping[Modality, str] = field(default_factory=dict)
    """The placeholder of each kind of media that tokstat can count under it."""
    stop_words: tuple[str, ...] = ()
    """LLaMA-Factory adds them to the tokenizer. ms-swift adds no `end` to a reply that ends in one."""

    # LLaMA-Factory's own.
    call: str | None = None
    """Takes the place of `reply` for tool calls."""
    result: str | None = None
    """Takes the place of `user` and `header` for tool results."""
    stored_tools: str | None = None
    """Goes around the record's tools, which are then written as they are stored."""
    replaces_eos: bool = False
    """The first stop word becomes the tokenizer's EOS."""
    single_eos: bool = False
    """Only the last reply ends in EOS. After the others, the next prompt's first token is trained as EOS."""

    # ms-swift's own.
    end: str | None = None
    """Ends the last reply, where that differs from what ends the others."""
    special_tokens: bool = False
    """The tokens that the tokenizer puts around a text go around the whole."""
    protected: tuple[str, ...] = ()
    """Tokens that a cut leaves in."""
    quirk: Literal["gemma3", "glm", "qwen3_5", "deepseek"] | None = None


_QWEN_SYSTEM = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."
_HELPFUL = "You are a helpful assistant."
_EMPTY_THINK = "<think>\n\n</think>\n\n"
_QWEN_VISION: dict[Modality, str] = {
    "image": "<|vision_start|><|image_pad|><|vision_end|>",
    "video": "<|vision_start|><|video_pad|><|vision_end|>",
}
_CODER_SYSTEM = (
    "You are an AI programming assistant, utilizing the {0} Coder model, developed by {0} Company, and you "
    "only answer questions related to computer science. For politically sensitive questions, security and "
    "privacy issues, and other non-computer science questions, you will refuse to answer{1}\n"
)


def _by_role(opening: str, closing: str, assistant: str = "assistant") -> PromptFormat:
    """A format in which all turns differ only by the role's name, which goes into `opening`."""
    return PromptFormat(
        user=opening.format("user") + TEXT + closing,
        header=opening.format(assistant),
        reply=TEXT + closing,
        system=opening.format("system") + TEXT + closing,
    )


_CHATML = _by_role("<|im_start|>{}\n", "<|im_end|>\n")
_LLAMA3 = _by_role("<|start_header_id|>{}<|end_header_id|>\n\n", "<|eot_id|>")
_GEMMA = _by_role("<start_of_turn>{}\n", "<end_of_turn>\n", "model")
_PHI3 = _by_role("<|{}|>\n", "<|end|>\n")
_PHI4 = _by_role("<|im_start|>{}<|im_sep|>", "<|im_end|>")
_GLM = _by_role("<|{}|>\n", "")
_DEEPSEEK = PromptFormat(f"User: {TEXT}\n\n", "Assistant:", TEXT + EOS, f"{TEXT}\n\n", start=BOS)
_DEEPSEEK3 = PromptFormat(f"<｜User｜>{TEXT}", "<｜Assistant｜>", TEXT + EOS, start=BOS)
_MISTRAL_SYSTEM = f"[SYSTEM_PROMPT]{TEXT}[/SYSTEM_PROMPT]"


def _llama_factory() -> dict[str, PromptFormat]:
    thinking = Thinking(_EMPTY_THINK)
    smollm = replace(_CHATML, stop_words=("<|im_end|>",))
    qwen = replace(
        smollm,
        result=f"<|im_start|>user\n<tool_response>\n{TEXT}\n</tool_response><|im_end|>\n{_CHATML.header}",
        tools="qwen",
        replaces_eos=True,
    )
    vision = replace(qwen, media=_QWEN_VISION)
    gemma = replace(
        _GEMMA,
        system=f"{TEXT}\n\n",
        system_in="first turn",
        result=f"<start_of_turn>tool\n{TEXT}<end_of_turn>\n{_GEMMA.header}",
        start=BOS,
        stop_words=("<end_of_turn>",),
        replaces_eos=True,
    )
    ministral = PromptFormat(
        f"[INST]{TEXT}",
        "[/INST]",
        TEXT + EOS,
        f"{TEXT}\n\n",
        "first turn",
        start=BOS,
        tools="mistral",
        call=f"[TOOL_CALLS]{TEXT}{EOS}",
        result=f'[TOOL_RESULTS]{{"content": {TEXT}}}[/TOOL_RESULTS]',
    )
    pixtral = replace(ministral, media={"image": "[IMG]"})
    glm = replace(
        _GLM,
        header="<|assistant|>",
        reply=f"\n{TEXT}",
        call=TEXT,
        result=f"<|observation|>\n{TEXT}<|assistant|>",
        start="[gMASK]<sop>",
        tools="glm4",
        stop_words=("<|user|>", "<|observation|>"),
        single_eos=True,
    )
    phi = replace(_PHI3, stop_words=("<|end|>",), replaces_eos=True)
    return {
        "alpaca": PromptFormat(
            f"### Instruction:\n{TEXT}\n\n",
            "### Response:\n",
            f"{TEXT}{EOS}\n\n",
            default_system="Below is an instruction that describes a task. Write a response that "
            "appropriately completes the request.\n\n",
        ),
        "chatml": replace(
            _CHATML,
            result=f"<|im_start|>tool\n{TEXT}<|im_end|>\n{_CHATML.header}",
            stop_words=("<|im_end|>", "<|im_start|>"),
            replaces_eos=True,
        ),
        "deepseek": _DEEPSEEK,
        "deepseek3": _DEEPSEEK3,
        "deepseekcoder": PromptFormat(
            f"### Instruction:\n{TEXT}\n",
            "### Response:",
            f"\n{TEXT}\n<|EOT|>\n",
            default_system=_CODER_SYSTEM.format("DeepSeek", "."),
            start=BOS,
        ),
        "deepseekr1": replace(_DEEPSEEK3, thinking=thinking),
        "default": PromptFormat(
            f"Human: {TEXT}{EOS}\n", "Assistant:", f"{TEXT}{EOS}\n", f"System: {TEXT}{EOS}\n"
        ),
        "empty": PromptFormat(TEXT, "", TEXT),
        "gemma": gemma,
        "gemma2": replace(gemma, stop_words=("<eos>", "<end_of_turn>"), replaces_eos=False, single_eos=True),
        "gemma3": replace(gemma, media={"image": "<start_of_image>"}),
        "glm4": glm,
        "glm4_7": replace(glm, tools="glm4_moe", thinking=Thinking("</think>", "<think>", "</think>")),
        "glm4_moe": replace(glm, tools="glm4_moe", thinking=thinking),
        "glmz1": replace(glm, thinking=thinking),
        "llama2": PromptFormat(
            f"{BOS}[INST] {TEXT}", " [/INST]", TEXT + EOS, f"<<SYS>>\n{TEXT}\n<</SYS>>\n\n", "first turn"
        ),
        "llama3": replace(
            _LLAMA3,
            result=f"<|start_header_id|>ipython<|end_header_id|>\n\n{TEXT}<|eot_id|>{_LLAMA3.header}",
            start=BOS,
            tools="llama3",
            stop_words=("<|eot_id|>", "<|eom_id|>"),
            replaces_eos=True,
        ),
        "ministral": ministral,
        "ministral3": pixtral,
        "mistral": replace(
            ministral,
            user=f"[INST] {TEXT}",
            reply=f" {TEXT}{EOS}",
            call=f"[TOOL_CALLS] {TEXT}{EOS}",
            result=f'[TOOL_RESULTS] {{"content": {TEXT}}}[/TOOL_RESULTS]',
        ),
        "mistral_small": replace(pixtral, system=_MISTRAL_SYSTEM, system_in="own turn"),
        "phi": phi,
        "phi4": replace(_PHI4, stop_words=("<|im_end|>",), replaces_eos=True),
        "phi4_mini": replace(
            _by_role("<|{}|>", "<|end|>"),
            stored_tools=f"<|tool|>{TEXT}<|/tool|>",
            stop_words=("<|end|>",),
            replaces_eos=True,
        ),
        "phi_small": phi,
        "pixtral": pixtral,
        "qwen": replace(qwen, default_system=_QWEN_SYSTEM),
        "qwen2_audio": replace(
            smollm,
            default_system=_HELPFUL,
            replaces_eos=True,
            media={"audio": "<|audio_bos|><|AUDIO|><|audio_eos|>"},
        ),
        "qwen2_vl": replace(vision, default_system=_HELPFUL),
        "qwen3": replace(qwen, thinking=thinking),
        "qwen3_5": replace(vision, tools="qwen3_5", thinking=thinking),
        "qwen3_5_nothink": replace(vision, tools="qwen3_5"),
        "qwen3_6": replace(vision, tools="qwen3_5", thinking=thinking),
        "qwen3_nothink": qwen,
        "qwen3_vl": replace(vision, thinking=thinking),
        "qwen3_vl_nothink": vision,
        "smollm": smollm,
        "smollm2": replace(
            smollm, default_system="You are a helpful AI assistant named SmolLM, trained by Hugging Face."
        ),
        "yi": smollm,
    }


def _ms_swift() -> dict[str, PromptFormat]:
    chatml = replace(_CHATML, special_tokens=True)
    qwen = replace(_CHATML, tools="hermes", stop_words=("<|endoftext|>",))
    vision = replace(qwen, media=_QWEN_VISION, protected=("<|image_pad|>", "<|video_pad|>"))
    # The transformers that ms-swift allows keeps a video's outer pair of markers around those of its frames.
    vision3 = replace(
        vision, media=_QWEN_VISION | {"video": f"<|vision_start|>{_QWEN_VISION['video']}<|vision_end|>"}
    )
    always_thinks = Thinking(prompt="<think>\n")
    llama3 = replace(_LLAMA3, start="<|begin_of_text|>", tools="llama3")
    dated_system = f"Cutting Knowledge Date: December 2023\nToday Date: {DATE}\n\n{TEXT}"
    gemma = replace(_GEMMA, start="<bos>", end="<end_of_turn>")
    deepseek = replace(_DEEPSEEK3, start="<｜begin▁of▁sentence｜>", reply=f"{TEXT}<｜end▁of▁sentence｜>")
    glm = replace(
        _GLM,
        start="[gMASK]<sop>",
        end="<|user|>",
        special_tokens=True,
        tools="glm4",
        stop_words=("<|endoftext|>", "<|observation|>"),
        quirk="glm",
    )
    glm4_7 = replace(
        glm,
        system=f"<|system|>{TEXT}",
        user=f"<|user|>{TEXT}",
        header="<|assistant|>",
        tools="glm4_7",
        thinking=Thinking("</think>", removed="</think>", prompt="<think>"),
    )
    return {
        "chatglm4": replace(glm, start="", tools="chatglm4"),
        "chatml": chatml,
        "deepseek": _DEEPSEEK,
        "deepseek_coder": PromptFormat(
            f"### Instruction:\n{TEXT}\n",
            "### Response:\n",
            f"{TEXT}\n<|EOT|>\n",
            default_system=_CODER_SYSTEM.format("Deepseek", ""),
            end="\n<|EOT|>",
        ),
        "deepseek_r1": replace(deepseek, thinking=always_thinks),
        "deepseek_v2_5": deepseek,
        "deepseek_v3_1": replace(deepseek, tools="deepseek_v3_1", thinking=glm4_7.thinking, quirk="deepseek"),
        "default": PromptFormat(
            f"### Human:\n{TEXT}\n\n",
            "### Assistant:\n",
            f"{TEXT}\n\n",
            f"{TEXT}\n\n",
            default_system=_HELPFUL,
            end=EOS,
            special_tokens=True,
        ),
        "gemma": gemma,
        "gemma3_text": replace(gemma, system="", quirk="gemma3"),
        "gemma3_vision": replace(
            gemma, media={"image": "<start_of_image>"}, protected=("<start_of_image>",), quirk="gemma3"
        ),
        "glm4": glm,
        "glm4_5": replace(
            glm, tools="glm4_5", thinking=Thinking("<think></think>\n", removed="<think></think>\n")
        ),
        "glm4_7": glm4_7,
        "glm5_1": replace(glm4_7, tools="glm5_1"),
        "llama3": llama3,
        "llama3_2": replace(llama3, system=llama3.system.replace(TEXT, dated_system), always_system=True),
        "mistral_2501": PromptFormat(
            f"[INST]{TEXT}",
            "[/INST]",
            f"{TEXT}</s>",
            _MISTRAL_SYSTEM,
            default_system="You are Mistral Small 3, a Large Language Model (LLM) created by Mistral AI, a "
            "French startup headquartered in Paris.\nYour knowledge base was last updated on 2023-10-01. The "
            f"current date is {DATE}.\n\nWhen you're not sure about some information, you say that you don't "
            "have the information and don't make up anything.\nIf the user's question is not clear, "
            "ambiguous, or does not provide enough context for you to accurately answer the question, you do "
            "not try to answer it right away and you rather ask the user to clarify their request (e.g. "
            '"What are some good restaurants around me?" => "Where are you?" or "When is the next flight to '
            'Tokyo" => "Where do you travel from?")',
            start="<s>",
        ),
        "mistral_nemo": PromptFormat(
            f"[INST] {TEXT}",
            "[/INST]",
            f"{TEXT}</s>",
            f"{TEXT}\n\n",
            "last turn",
            always_system=True,
            default_system="{{SYSTEM}}",  # With no system text, ms-swift leaves its placeholder in.
            start="<s>",
        ),
        "phi3": replace(_PHI3, end="<|end|>", special_tokens=True),
        "phi4": replace(_PHI4, special_tokens=True),
        "qwen": replace(qwen, default_system=_HELPFUL),
        "qwen2_5": replace(qwen, default_system=_QWEN_SYSTEM),
        "qwen2_5_math": replace(
            qwen, default_system="Please reason step by step, and put your final answer within \\boxed{}."
        ),
        "qwen2_5_vl": replace(vision, default_system=_HELPFUL),
        "qwen2_vl": replace(vision, default_system=_HELPFUL),
        "qwen3": replace(qwen, thinking=Thinking(_EMPTY_THINK)),
        "qwen3_5": replace(
            vision3, tools="qwen3_5", thinking=Thinking(_EMPTY_THINK, prompt="<think>\n"), quirk="qwen3_5"
        ),
        "qwen3_coder": replace(qwen, tools="qwen3_coder"),
        "qwen3_nothinking": qwen,
        "qwen3_thinking": replace(qwen, thinking=always_thinks),
        "qwen3_vl": vision3,
        "qwq": replace(qwen, thinking=always_thinks),
    }


LLAMA_FACTORY_FORMATS = _llama_factory()
MS_SWIFT_FORMATS = _ms_swift()
