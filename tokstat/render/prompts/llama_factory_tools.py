"""The values of LLaMA-Factory's `tool_format`."""

from typing import Any

from tokstat.render.prompts.gemma4_tools import llama_factory_call, llama_factory_definition
from tokstat.render.prompts.parts import DATE, NAMES, TEXT, Listing
from tokstat.render.prompts.tools import (
    GLM4_INTRODUCTION,
    GLM_TOOLS,
    LLAMA_RESPOND,
    QWEN_CALLS,
    QWEN_TOOLS,
    QWEN_XML_TOOLS,
    ToolFormat,
    as_glm4,
    as_prose,
    bare_tool,
    glm_call,
    indented,
    json_call,
    plain_value,
    to_json,
    typed_tool,
    xml_call,
)


def _python_call(name: Any, arguments: Any) -> str:
    values = (f'"{value}"' if isinstance(value, str) else to_json(value) for value in arguments.values())
    return f"{name}({', '.join(map('{}={}'.format, arguments, values))})"


def _parameters(opening: str, arguments: Any) -> str:
    """`opening` takes an argument's name."""
    return "".join(
        f"\n{opening.format(key)}{plain_value(value)}</parameter>" for key, value in arguments.items()
    )


LLAMA_FACTORY_TOOLS = {
    "default": ToolFormat(
        as_prose,
        Listing(
            f"{TEXT}\n\n",
            around=f"You have access to the following tools:\n{TEXT}Use the following format if using a tool:"
            f"\n```\nAction: tool name (one of [{NAMES}])\nAction Input: the input to the tool, in a JSON "
            'format representing the kwargs (e.g. ```{"input": "hello world", "num_beams": 5}```)\n```\n',
        ),
        lambda name, arguments: f"{name}\nAction Input: {to_json(arguments)}",
        Listing(f"Action: {TEXT}", "\n"),
    ),
    "qwen": ToolFormat(
        lambda tool: to_json(typed_tool(tool)), QWEN_TOOLS, json_call("arguments"), QWEN_CALLS
    ),
    "qwen3_5": ToolFormat(
        lambda tool: to_json(bare_tool(tool)),
        Listing(separator="\n", around=f"\n\n{QWEN_XML_TOOLS}"),
        xml_call,
        QWEN_CALLS,
    ),
    "llama3": ToolFormat(
        lambda tool: indented(typed_tool(tool)),
        Listing(
            f"{TEXT}\n\n",
            around=f"Cutting Knowledge Date: December 2023\nToday Date: {DATE}\n\nYou have access to the "
            "following functions. To call a function, please respond with JSON for a function call. "
            f"{LLAMA_RESPOND}{TEXT}",
        ),
        json_call("parameters"),
        Listing(separator=", ", around=f"[{TEXT}]"),
        single_call="bare",
    ),
    "mistral": ToolFormat(
        lambda tool: to_json(typed_tool(tool)),
        Listing(separator=", ", around=f"[AVAILABLE_TOOLS] [{TEXT}][/AVAILABLE_TOOLS]"),
        json_call("arguments"),
        Listing(separator=", ", around=f"[{TEXT}]"),
    ),
    "glm4": ToolFormat(
        lambda tool: as_glm4(bare_tool(tool)["name"], bare_tool(tool)),
        Listing(f"\n\n{TEXT}", around=f"{GLM4_INTRODUCTION.format('ChatGLM', ' AI 公司')}# 可用工具{TEXT}"),
        lambda name, arguments: f"{name}\n{to_json(arguments)}",
        Listing(),
        single_call="only",
    ),
    "glm4_moe": ToolFormat(
        lambda tool: to_json(typed_tool(tool)),
        Listing(separator="\n", around="\n\n" + GLM_TOOLS.replace("|", "\n") + "\n"),
        glm_call("\n"),
        Listing(f"\n<tool_call>{TEXT}", "\n"),  # It does not close the tag.
    ),
    "gemma4": ToolFormat(
        llama_factory_definition,
        Listing(f"declaration:{TEXT}", "\n"),
        llama_factory_call,
        Listing(f"<|tool_call>call:{TEXT}<tool_call|>"),
    ),
    "lfm2": ToolFormat(
        lambda tool: to_json(bare_tool(tool)),
        Listing(separator=", ", around=f"List of tools: <|tool_list_start|>[{TEXT}]<|tool_list_end|>"),
        _python_call,
        Listing(separator=", ", around=f"<|tool_call_start|>[{TEXT}]<|tool_call_end|>"),
    ),
    "ling": ToolFormat(
        lambda tool: to_json(typed_tool(tool)),
        QWEN_TOOLS._replace(around=f"{QWEN_TOOLS.around.lstrip()}\ndetailed thinking off"),
        json_call("arguments"),
        QWEN_CALLS,
    ),
    "minimax1": ToolFormat(
        lambda tool: to_json(bare_tool(tool)),
        Listing(
            f"{TEXT}\n",
            around=f"You are provided with these tools:\n<tools>\n{TEXT}</tools>\n\nIf you need to call "
            "tools, please respond with <tool_calls></tool_calls> XML tags, and provide tool-name and "
            'json-object of arguments, following the format below:\n<tool_calls>\n{"name": <tool-name-1>, '
            '"arguments": <args-json-object-1>}\n...\n</tool_calls>',
        ),
        json_call("arguments"),
        Listing(separator="\n", around=f"<tool_calls>\n{TEXT}\n</tool_calls>"),
    ),
    "minimax2": ToolFormat(
        lambda tool: to_json(bare_tool(tool)),
        Listing(
            f"<tool>{TEXT}</tool>\n",
            around="\n\n# Tools\n\nYou may call one or more tools to assist with the user query.\nHere are "
            f"the tools available in JSONSchema format:\n\n<tools>\n{TEXT}</tools>\n\nWhen making tool "
            "calls, use XML format to invoke tools and pass parameters:\n\n<minimax:tool_call>\n<invoke "
            'name="tool-name-1">\n<parameter name="param-key-1">param-value-1</parameter>\n<parameter '
            'name="param-key-2">param-value-2</parameter>\n...\n</invoke>\n</minimax:tool_call>',
        ),
        lambda name, arguments: f'{name}">' + _parameters('<parameter name="{}">', arguments),
        Listing(f'<invoke name="{TEXT}\n</invoke>', "\n"),
    ),
    "seed_oss": ToolFormat(
        to_json,
        Listing(
            separator=", ",
            around="system\nYou are Doubao, a helpful AI assistant. You may call one or more functions to "
            "assist with the user query.Tool List:\nYou are authorized to use the following tools (described "
            "in JSON Schema format). Before performing any task, you must decide how to call them based on "
            f"the descriptions and parameters of these tools.\n[{TEXT}]\n工具调用请遵循如下格式:\n"
            "<seed:tool_call>\n<function=example_function_name>\n<parameter=example_parameter_1>value_1"
            "</parameter>\n<parameter=example_parameter_2>This is the value for the second parameter\nthat "
            "can span\nmultiple lines</parameter>\n</function>\n</seed:tool_call>\n",
        ),
        lambda name, arguments: name + _parameters("<parameter={}>", arguments),
        Listing(f"\n<seed:tool_call>\n<function={TEXT}\n</function>\n</seed:tool_call>", "\n"),
    ),
}
