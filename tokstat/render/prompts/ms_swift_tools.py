"""The values of ms-swift's `agent_template`."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tokstat.render.prompts.gemma4_tools import swift_call, swift_definition, swift_result
from tokstat.render.prompts.parts import NAMES, TEXT, Listing
from tokstat.render.prompts.tools import (
    GLM4_INTRODUCTION,
    GLM_TOOLS,
    LLAMA_RESPOND,
    QWEN_CALLS,
    QWEN_RESULTS,
    QWEN_TOOLS,
    QWEN_XML_TOOLS,
    Tool,
    ToolFormat,
    ToolResult,
    as_deepseek,
    as_glm4,
    as_react,
    as_xml,
    glm_call,
    indented,
    json_call,
    to_json,
    tool_name,
    unwrapped,
    xml_call,
)

_HERMES = ToolFormat(
    to_json,
    QWEN_TOOLS,
    json_call("arguments"),
    QWEN_CALLS,
    results=QWEN_RESULTS,
    lone_results=QWEN_RESULTS,
)
_CODER_RESULTS = Listing(f"{QWEN_RESULTS.item}\n")
_HUNYUAN_RESULTS = Listing(
    f"<tool_response>{TEXT}</tool_response>", "\n", f"<tool_responses>{TEXT}</tool_responses>"
)
_TYPESCRIPT = {kind: kind for kind in ("string", "number", "boolean", "object", "null")}
_TYPESCRIPT |= {"integer": "number", "array": "any[]"}
_GLM4 = ToolFormat(
    lambda tool: as_glm4(tool_name(tool), unwrapped(tool)),
    Listing(separator="\n", around=f"# 可用工具\n\n{TEXT}"),
    lambda name, arguments: f"{name}\n{arguments}",  # Python's notation, not JSON.
    Listing(separator="<|assistant|>", around=f"{TEXT}<|observation|>"),
    place="instead of system",
    results=Listing(separator="<|observation|>\n", around=f"\n{TEXT}"),
    around_results=("", "<|assistant|>\n"),
    lone_results=Listing(f"<|observation|>\n{TEXT}"),
)


def _glm_xml(gap: str, definition: Callable[[Tool], str] = to_json) -> ToolFormat:
    result = f"{gap}<tool_response>{gap}{TEXT}{gap}</tool_response>"
    return ToolFormat(
        definition,
        Listing(separator="\n", around=GLM_TOOLS.replace("|", gap)),
        glm_call(gap),
        Listing(f"<tool_call>{TEXT}{gap}</tool_call>", gap, f"{TEXT}<|observation|>"),
        place="before system",
        before_system="<|system|>\n",
        trims_system=True,
        without_system="" if gap else "\n",
        after_text=gap,
        trims_text=bool(gap),
        results=Listing(result),
        around_results=("", f"<|assistant|>{gap}"),
        lone_results=Listing(result, around=f"<|observation|>{TEXT}"),
    )


def _llama(header: str, end: str) -> ToolFormat:
    return ToolFormat(
        indented,
        Listing(
            f"{TEXT}\n\n",
            around="Given the following functions, please respond with a JSON for a function call with its "
            f"proper arguments that best answers the given prompt.\n\n{LLAMA_RESPOND}{TEXT}",
        ),
        json_call("parameters"),
        Listing(separator="\n"),
        place="first turn",
        results=Listing(header.format("tool") + TEXT + end),
        around_results=(end, header.format("assistant")),
    )


def _react(task: str, thought: str, repetition: str, lone_results: Listing | None = None) -> ToolFormat:
    return ToolFormat(
        as_react,
        Listing(
            separator="\n\n",
            around=f"{task} You have access to the following tools:\n\n{TEXT}\n\nUse the following format:"
            f"\n\n{thought}\nAction: the action to take, should be one of [{NAMES}]\nAction Input: the input "
            f"to the action\nObservation: the result of the action{repetition}\nFinal Answer: the final "
            "answer to the original input question\n\nBegin!\n",
        ),
        lambda name, arguments: f"{name}\nAction Input: {arguments}",
        Listing(f"Action: {TEXT}\n", around=f"{TEXT}Observation:"),
        name_separator=",",
        place="instead of system",
        around_results=("", ""),
        lone_results=lone_results,
        react="always",
    )


def _invocation(prefix: str, typed: bool) -> Callable[[Any, Any], str]:
    """`prefix` starts each tag's name. A `typed` parameter says whether its value is a string."""

    def parameter(key: str, value: Any) -> str:
        is_text = isinstance(value, str)
        opening = f'<{prefix}parameter name="{key}"' + f' string="{to_json(is_text)}"' * typed
        return f"{opening}>{value if is_text else to_json(value)}</{prefix}parameter>"

    def call(name: Any, arguments: Any) -> str:
        lines = "\n".join(parameter(key, value) for key, value in arguments.items())
        return f'<{prefix}invoke name="{name}">\n{lines}\n</{prefix}invoke>'

    return call


def _as_typescript(tool: Tool) -> str:
    def comment(about: Tool, indent: str) -> str:
        return f"{indent}// {about['description']}\n" if about.get("description") else ""

    function = unwrapped(tool)
    fields = ",\n".join(
        f"{comment(schema, '  ')}  {name}: {_TYPESCRIPT.get(schema.get('type'), 'any')}"
        for name, schema in (function.get("parameters", {}).get("properties") or {}).items()
    )
    name, body = tool_name(tool), fields and f"\n{fields}\n"
    return f"{comment(function, '')}type {name} = (_: {{{body}}}) => any;"


def _kimi_result(result: ToolResult) -> str:
    """It opens with the id of the call that has the same position in the reply."""
    ids = re.findall(r"<\|tool_call_begin\|>(.*?)<\|tool_call_argument_begin\|>", result.reply)
    return f"{ids[result.position].strip() if result.position < len(ids) else ''}\n{result.text}"


MS_SWIFT_TOOLS = {
    "hermes": _HERMES,
    "qwen3_coder": replace(
        _HERMES,
        definition=as_xml,
        definitions=Listing(separator="\n", around=f"\n\n{QWEN_XML_TOOLS}"),
        call=lambda name, arguments: xml_call(name, arguments or {}),
        without_system="You are Qwen, a helpful AI assistant that can interact with a computer to solve "
        "tasks.",
        after_text="\n\n",
        trims_text=True,
        results=_CODER_RESULTS,
        lone_results=_CODER_RESULTS,
    ),
    "qwen3_5": replace(
        _HERMES,
        definitions=Listing(separator="\n", around=QWEN_XML_TOOLS),
        call=lambda name, arguments: xml_call(name, arguments or {}),
        place="before system",
        before_system="\n\n",
        after_text="\n\n",
    ),
    "llama3": _llama("<|start_header_id|>{}<|end_header_id|>\n\n", "<|eot_id|>"),
    "llama4": _llama("<|header_start|>{}<|header_end|>\n\n", "<|eot|>"),
    "mistral": ToolFormat(
        to_json,
        Listing(separator=" ", around=f"[AVAILABLE_TOOLS]{TEXT}[/AVAILABLE_TOOLS]"),
        json_call("arguments"),
        Listing(separator="\n", around=f"[TOOL_CALLS][\n{TEXT}\n]</s>"),
        result=lambda result: to_json({"content": result.text}),
        results=Listing(f"[TOOL_RESULTS]{TEXT}[/TOOL_RESULTS]", "\n"),
        react="never",
    ),
    "deepseek_v3_1": ToolFormat(
        as_deepseek,
        Listing(
            separator="\n\n",
            around=f"\n\n## Tools\nYou have access to the following tools:\n\n{TEXT}\n\nIMPORTANT: ALWAYS "
            "adhere to this exact format for tool use:\n<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>"
            "tool_call_name<｜tool▁sep｜>tool_call_arguments<｜tool▁call▁end｜>{additional_tool_calls}"
            "<｜tool▁calls▁end｜>\n\nWhere:\n- `tool_call_name` must be an exact match to one of the "
            "available tools\n- `tool_call_arguments` must be valid JSON that strictly follows the tool's "
            "Parameters Schema\n- For multiple tool calls, chain them directly without separators or spaces",
        ),
        lambda name, arguments: f"{name}<｜tool▁sep｜>{to_json(arguments)}",
        Listing(
            f"<｜tool▁call▁begin｜>{TEXT}<｜tool▁call▁end｜>",
            around=f"<｜tool▁calls▁begin｜>{TEXT}<｜tool▁calls▁end｜>",
        ),
        results=Listing(f"<｜tool▁output▁begin｜>{TEXT}<｜tool▁output▁end｜>"),
        around_results=("<｜end▁of▁sentence｜>", ""),
    ),
    "glm4": _GLM4,
    "chatglm4": replace(
        _GLM4,
        definitions=Listing(
            separator="\n", around=GLM4_INTRODUCTION.format("GLM-4", "AI") + _GLM4.definitions.around
        ),
    ),
    "glm4_5": _glm_xml("\n"),
    "glm4_7": _glm_xml(""),
    "glm5_1": _glm_xml("", lambda tool: to_json(unwrapped(tool))),
    "react_en": _react(
        "Answer the following questions as best you can.",
        "Question: the input question you must answer\nThought: you should always think about what to do",
        "\n... (this Thought/Action/Action Input/Observation can be repeated zero or more times)\n"
        "Thought: I now know the final answer",
        Listing(f"\nObservation:\n{TEXT}"),
    ),
    "react_grpo": _react(
        "A conversation for tool calling between User and Assistant. The user asks a question which may be "
        "solved by calling tools, and the Assistant solves it. The assistant first thinks about the "
        "reasoning process in the mind and then provides the user with the answer. The reasoning process "
        "should be enclosed within <think> </think>tags and answer should follow the ReACT format("
        "Action:xxx\nAction Input:xxx), i.e., <think> reasoning process here </think> Action: action here\n"
        "Action Input: parameters here\n\nAnswer the following questions as best as you can.",
        "<think>you should always think about what to do</think>",
        ", given by the actual calling\n... (this Thought/Action/Action Input/Observation can be repeated "
        "zero or more times)",
    ),
    "hunyuan_hermes": replace(
        _HERMES,
        definitions=QWEN_TOOLS._replace(
            around=QWEN_TOOLS.around.lstrip().partition("For each")[0]
            + "For function call returns, you should first print <tool_calls>For each function call, you "
            "should return object like:\n<tool_call>function_name\n```json\nfunction_arguments_in_json_format"
            "\n```</tool_call>At the end of function call returns, you should print </tool_calls>"
        ),
        calls=QWEN_CALLS._replace(around=f"<tool_calls>\n{TEXT}\n</tool_calls>"),
        after_system="\n\n",
        results=_HUNYUAN_RESULTS,
        lone_results=_HUNYUAN_RESULTS,
    ),
    "gemma4": ToolFormat(
        swift_definition,
        Listing(f"<|tool>{TEXT}<tool|>"),
        swift_call,
        Listing(f"<|tool_call>{TEXT}<tool_call|>"),
        trims_system=True,
        opens_results="<|tool_response>",
        result=swift_result,
        results=Listing(f"<|tool_response>{TEXT}<tool_response|>"),
        around_results=("", ""),
        react="always",
    ),
    "deepseek_v4": ToolFormat(
        lambda tool: to_json(unwrapped(tool)),
        Listing(
            separator="\n",
            around="## Tools\n\nYou have access to a set of tools to help answer the user's question. You "
            'can invoke tools by writing a "<｜DSML｜tool_calls>" block like the following:\n\n'
            '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="$TOOL_NAME">\n<｜DSML｜parameter '
            'name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE</｜DSML｜parameter>\n...\n'
            '</｜DSML｜invoke>\n<｜DSML｜invoke name="$TOOL_NAME2">\n...\n</｜DSML｜invoke>\n'
            '</｜DSML｜tool_calls>\n\nString parameters should be specified as is and set `string="true"`. '
            "For all other types (numbers, booleans, arrays, objects), pass the value in JSON format and set "
            '`string="false"`.\n\nIf thinking_mode is enabled (triggered by <think>), you MUST output your '
            "complete reasoning inside <think>...</think> BEFORE any tool calls or final response.\n\n"
            "Otherwise, output directly after </think> with tool calls or final response.\n\n"
            f"### Available Tool Schemas\n\n{TEXT}\n\nYou MUST strictly follow the above defined tool name "
            "and parameter schemas to invoke tool calls.\n",
        ),
        _invocation("｜DSML｜", typed=True),
        Listing(separator="\n", around=f"\n\n<｜DSML｜tool_calls>\n{TEXT}\n</｜DSML｜tool_calls>"),
        after_system="\n\n",
        results=Listing(f"<tool_result>{TEXT}</tool_result>", "\n\n", f"<｜User｜>{TEXT}"),
        around_results=("<｜end▁of▁sentence｜>", "<｜Assistant｜>"),
    ),
    "minimax_m2": ToolFormat(
        lambda tool: to_json(unwrapped(tool)),
        Listing(
            f"<tool>{TEXT}</tool>",
            "\n",
            "\n\n# Tools\nYou may call one or more tools to assist with the user query.\nHere are the tools "
            f"available in JSONSchema format:\n\n<tools>\n{TEXT}\n</tools>\n\nWhen making tool calls, use "
            'XML format to invoke tools and pass parameters:\n\n<minimax:tool_call>\n<invoke name="tool-name-'
            '1">\n<parameter name="param-key-1">param-value-1</parameter>\n<parameter name="param-key-2">'
            "param-value-2</parameter>\n...\n</invoke>\n</minimax:tool_call>",
        ),
        _invocation("", typed=False),
        Listing(separator="\n", around=f"<minimax:tool_call>\n{TEXT}\n</minimax:tool_call>"),
        result_role="tool",
        results=Listing(f"<response>{TEXT}</response>", "\n"),
    ),
    "kimi_k25": ToolFormat(
        _as_typescript,
        Listing(
            separator="\n",
            around=f"tool_declare<|im_middle|># Tools\n\n## functions\nnamespace functions {{\n{TEXT}\n}}\n",
        ),
        lambda name, arguments: f"functions.{name}<|tool_call_argument_begin|>{to_json(arguments)}",
        Listing(
            f"<|tool_call_begin|>{TEXT}<|tool_call_end|>",
            around=f"<|tool_calls_section_begin|>{TEXT}<|tool_calls_section_end|>",
        ),
        place="before system",
        before_system="<|im_end|><|im_system|>system<|im_middle|>",
        numbers_calls=True,
        result=_kimi_result,
        results=Listing(f"<|im_system|>tool<|im_middle|>## Return of {TEXT}<|im_end|>"),
        around_results=("<|im_end|>", "<|im_assistant|>assistant<|im_middle|>"),
    ),
}
