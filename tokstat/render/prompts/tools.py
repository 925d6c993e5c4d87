"""How each format writes tool definitions, calls and results."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from tokstat.render.prompts.parts import DATE, NAMES, TEXT, CodedText, Listing, dated, numbered
from tokstat.segments import BODY, LABEL

Tool = Mapping[str, Any]
MALFORMED = (AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What the trainers' own code raises for a tool, a call or a record of the wrong shape."""

to_json = json.JSONEncoder(ensure_ascii=False).encode
_BARE = Listing()
_indented = json.JSONEncoder(ensure_ascii=False, indent=4).encode


@dataclass(frozen=True)
class ToolFormat:
    definition: Callable[[Tool], str]
    definitions: Listing
    call: Callable[[Any, Any], str]
    """Takes a name and its arguments."""
    calls: Listing
    single_call: Literal["only", "bare"] | None = None
    """A turn can have only one call, or a lone call is written without what goes around several."""
    name_separator: str = ", "

    # The rest is for ms-swift. LLaMA-Factory appends definitions to the system text, and has results
    # in its prompt formats.
    place: Literal["after system", "before system", "instead of system", "first turn"] = "after system"
    before_system: str = ""
    """Between the definitions and a system text that follows them."""
    trims_system: bool = False
    without_system: str = ""
    """Stands in front of the definitions when the record has no system text."""
    after_text: str = ""
    """Between a reply's text, where it has any, and its calls."""
    trims_text: bool = False
    """That text loses its outer white space. Otherwise its reasoning does not count as text."""
    result: Callable[[str], str] = str
    results: Listing = _BARE
    around_results: tuple[str, str] | None = None
    """What ends the calls' turn and what opens the next reply. None if results are a user's turn."""
    lone_results: Listing | None = None
    """For results that follow a user's turn and no call."""
    react: Literal["always", "in one piece", "never"] = "in one piece"
    """For which replies in ReAct's words the results are written in them too."""

    def define(self, tools: Sequence[Tool], now: datetime) -> list[CodedText]:
        listing = self.definitions
        if NAMES in listing.around:
            names = self.name_separator.join(_name(_bare(tool)) for tool in tools)
            listing = listing._replace(around=listing.around.replace(NAMES, names.replace(TEXT, "")))
        listing = listing._replace(around=dated(listing.around, now))
        return listing.write(numbered(map(self.definition, tools), BODY | LABEL["tool_definitions"]))

    def write_calls(self, calls: Sequence[Mapping[str, Any]], code: int) -> list[CodedText]:
        """`calls` are in OpenAI's form."""
        texts = [self.call(call["function"]["name"], call["function"]["arguments"]) for call in calls]
        if self.single_call == "only" and len(texts) > 1:
            raise ValueError("this tool format has no parallel calls")
        bare = self.single_call == "bare" and len(texts) == 1
        return (_BARE if bare else self.calls).write(numbered(texts, code))


def _bare(tool: Tool) -> Tool:
    function: Tool = tool["function"] if tool.get("type") == "function" else tool
    return function


def _typed(tool: Tool) -> Tool:
    return tool if tool.get("type") == "function" else {"type": "function", "function": tool}


def _name(function: Tool) -> str:
    name: str = function.get("name_for_model") or function["name"]
    return name


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def _as_prose(tool: Tool) -> str:
    function = _bare(tool)
    lines = [f"> Tool Name: {function['name']}", f"Tool Description: {function.get('description', '')}"]
    lines.append("Tool Args:")
    schema = function["parameters"]
    for name, field in schema["properties"].items():
        kind = f"{field.get('type', '')}{', required' * (name in schema.get('required', ()))}"
        line = f"  - {name} ({kind}): {field.get('description', '')}"
        if field.get("enum"):
            line += f", should be one of [{', '.join(field['enum'])}]"
        if field.get("items"):
            line += f", where each item should be {field['items'].get('type', '')}"
        lines.append(line)
    return "\n".join(lines)


def _as_react(tool: Tool) -> str:
    function = _bare(tool)
    title = function.get("name_for_human") or _name(function)
    about = function["description" if "description" in function else "description_for_model"]
    return (
        f"{_name(function)}: Call this tool to interact with the {title} API. What is the {title} API "
        f"useful for? {about} Parameters: {_plain(function.get('parameters') or {})} "
        "Format the arguments as a JSON object."
    )


def _as_xml(tool: Tool) -> str:
    def tags(fields: Tool, text_keys: Sequence[str], *skipped: str) -> list[str]:
        """The text keys come first, and the others as JSON."""
        values = {key: str(fields[key]) for key in text_keys if key in fields}
        if "description" in values:
            values["description"] = fields["description"].strip()
        values |= {key: to_json(value) for key, value in fields.items() if key not in (*values, *skipped)}
        return [f"<{key}>{value}</{key}>" for key, value in values.items()]

    function = tool.get("function", tool)
    heading = {key: function[key] for key in ("name", "description") if key in function or key == "name"}
    lines = ["<function>", *tags(heading, [*heading]), "<parameters>"]
    schema = function["parameters"] if isinstance(function.get("parameters"), dict) else {}
    for name, field in schema["properties"].items() if isinstance(schema.get("properties"), dict) else ():
        lines += ["<parameter>", *tags({**field, "name": name}, ("name", "type", "description"))]
        lines.append("</parameter>")
    lines += [*tags(schema, (), "type", "properties"), "</parameters>"]
    return "\n".join([*lines, *tags(function, (), "type", "parameters", *heading), "</function>"])


def _as_glm4(tool: Tool) -> str:
    function = _bare(tool)
    return (
        f"## {_name(function)}\n\n{_indented(function)}\n在调用上述函数时，请使用 Json 格式表示调用的参数。"
    )


def _as_deepseek(tool: Tool) -> str:
    function = _bare(tool)
    return (
        f"### {_name(function)}\nDescription: {function.get('description', '')}\n\n"
        f"Parameters: {to_json(function.get('parameters', {}))}"
    )


def _json_call(key: str) -> Callable[[Any, Any], str]:
    return lambda name, arguments: to_json({"name": name, key: arguments})


def _xml_call(name: Any, arguments: Any) -> str:
    values = [f"<parameter={key}>\n{_plain(value)}\n</parameter>\n" for key, value in arguments.items()]
    return f"<function={name}>\n{''.join(values)}</function>"


def _glm_call(gap: str) -> Callable[[Any, Any], str]:
    return lambda name, arguments: (
        name
        + "".join(
            f"{gap}<arg_key>{key}</arg_key>{gap}<arg_value>{_plain(value)}</arg_value>"
            for key, value in arguments.items()
        )
    )


_SIGNATURES = (
    "# Tools\n\nYou may call one or more functions to assist with the user query.\n\nYou are provided with "
    f"function signatures within <tools></tools> XML tags:\n<tools>\n{TEXT}\n</tools>\n\n"
    "For each function call, "
)
_QWEN_TOOLS = Listing(
    separator="\n",
    around=f"\n\n{_SIGNATURES}return a json object with function name and arguments within "
    '<tool_call></tool_call> XML tags:\n<tool_call>\n{"name": <function-name>, "arguments": '
    "<args-json-object>}\n</tool_call>",
)
_QWEN_XML_TOOLS = (
    f"# Tools\n\nYou have access to the following functions:\n\n<tools>\n{TEXT}\n</tools>\n\nIf you choose "
    "to call a function ONLY reply in the following format with NO suffix:\n\n<tool_call>\n"
    "<function=example_function_name>\n<parameter=example_parameter_1>\nvalue_1\n</parameter>\n"
    "<parameter=example_parameter_2>\nThis is the value for the second parameter\nthat can span\nmultiple "
    "lines\n</parameter>\n</function>\n</tool_call>\n\n<IMPORTANT>\nReminder:\n- Function calls MUST follow "
    "the specified format: an inner <function=...></function> block must be nested within "
    "<tool_call></tool_call> XML tags\n- Required parameters MUST be specified\n- You may provide optional "
    "reasoning for your function call in natural language BEFORE the function call, but NOT after\n- If "
    "there is no function call available, answer the question like normal with your current knowledge and do "
    "not tell the user about function calls\n</IMPORTANT>"
)
_QWEN_CALLS = Listing(f"<tool_call>\n{TEXT}\n</tool_call>", "\n")
QWEN_RESULTS = Listing(f"<tool_response>\n{TEXT}\n</tool_response>", "\n")
_GLM_TOOLS = (
    f"{_SIGNATURES}output the function name and arguments within the following XML format:\n"
    "<tool_call>{function-name}|<arg_key>{arg-key-1}</arg_key>|<arg_value>{arg-value-1}</arg_value>|"
    "<arg_key>{arg-key-2}</arg_key>|<arg_value>{arg-value-2}</arg_value>|...|</tool_call>"
)
"""GLM-4.5 has a newline at each bar, and GLM-4.7 nothing."""
_GLM4_INTRODUCTION = (
    "你是一个名为 {} 的人工智能助手。你是基于智谱{}训练的语言模型 GLM-4 模型开发的，"
    "你的任务是针对用户的问题和要求提供适当的答复和支持。\n\n"
)
_LLAMA_RESPOND = (
    'Respond in the format {"name": function name, "parameters": dictionary of argument name and its value}. '
    "Do not use variables.\n\n"
)

LLAMA_FACTORY_TOOLS = {
    "default": ToolFormat(
        _as_prose,
        Listing(
            f"{TEXT}\n\n",
            around=f"You have access to the following tools:\n{TEXT}Use the following format if using a tool:"
            f"\n```\nAction: tool name (one of [{NAMES}])\nAction Input: the input to the tool, in a JSON "
            'format representing the kwargs (e.g. ```{"input": "hello world", "num_beams": 5}```)\n```\n',
        ),
        lambda name, arguments: f"{name}\nAction Input: {to_json(arguments)}",
        Listing(f"Action: {TEXT}", "\n"),
    ),
    "qwen": ToolFormat(lambda tool: to_json(_typed(tool)), _QWEN_TOOLS, _json_call("arguments"), _QWEN_CALLS),
    "qwen3_5": ToolFormat(
        lambda tool: to_json(_bare(tool)),
        Listing(separator="\n", around=f"\n\n{_QWEN_XML_TOOLS}"),
        _xml_call,
        _QWEN_CALLS,
    ),
    "llama3": ToolFormat(
        lambda tool: _indented(_typed(tool)),
        Listing(
            f"{TEXT}\n\n",
            around=f"Cutting Knowledge Date: December 2023\nToday Date: {DATE}\n\nYou have access to the "
            "following functions. To call a function, please respond with JSON for a function call. "
            f"{_LLAMA_RESPOND}{TEXT}",
        ),
        _json_call("parameters"),
        Listing(separator=", ", around=f"[{TEXT}]"),
        single_call="bare",
    ),
    "mistral": ToolFormat(
        lambda tool: to_json(_typed(tool)),
        Listing(separator=", ", around=f"[AVAILABLE_TOOLS] [{TEXT}][/AVAILABLE_TOOLS]"),
        _json_call("arguments"),
        Listing(separator=", ", around=f"[{TEXT}]"),
    ),
    "glm4": ToolFormat(
        _as_glm4,
        Listing(f"\n\n{TEXT}", around=f"{_GLM4_INTRODUCTION.format('ChatGLM', ' AI 公司')}# 可用工具{TEXT}"),
        lambda name, arguments: f"{name}\n{to_json(arguments)}",
        Listing(),
        single_call="only",
    ),
    "glm4_moe": ToolFormat(
        lambda tool: to_json(_typed(tool)),
        Listing(separator="\n", around="\n\n" + _GLM_TOOLS.replace("|", "\n") + "\n"),
        _glm_call("\n"),
        Listing(f"\n<tool_call>{TEXT}", "\n"),  # It does not close the tag.
    ),
}

_HERMES = ToolFormat(
    to_json,
    _QWEN_TOOLS,
    _json_call("arguments"),
    _QWEN_CALLS,
    results=QWEN_RESULTS,
    lone_results=QWEN_RESULTS,
)
_CODER_RESULTS = Listing(f"{QWEN_RESULTS.item}\n")
_GLM4 = ToolFormat(
    _as_glm4,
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
        Listing(separator="\n", around=_GLM_TOOLS.replace("|", gap)),
        _glm_call(gap),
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


MS_SWIFT_TOOLS = {
    "hermes": _HERMES,
    "qwen3_coder": replace(
        _HERMES,
        definition=_as_xml,
        definitions=Listing(separator="\n", around=f"\n\n{_QWEN_XML_TOOLS}"),
        call=lambda name, arguments: _xml_call(name, arguments or {}),
        without_system="You are Qwen, a helpful AI assistant that can interact with a computer to solve "
        "tasks.",
        after_text="\n\n",
        trims_text=True,
        results=_CODER_RESULTS,
        lone_results=_CODER_RESULTS,
    ),
    "qwen3_5": replace(
        _HERMES,
        definitions=Listing(separator="\n", around=_QWEN_XML_TOOLS),
        call=lambda name, arguments: _xml_call(name, arguments or {}),
        place="before system",
        before_system="\n\n",
        after_text="\n\n",
    ),
    "llama3": ToolFormat(
        _indented,
        Listing(
            f"{TEXT}\n\n",
            around="Given the following functions, please respond with a JSON for a function call with its "
            f"proper arguments that best answers the given prompt.\n\n{_LLAMA_RESPOND}{TEXT}",
        ),
        _json_call("parameters"),
        Listing(separator="\n"),
        place="first turn",
        results=Listing(f"<|start_header_id|>tool<|end_header_id|>\n\n{TEXT}<|eot_id|>"),
        around_results=("<|eot_id|>", "<|start_header_id|>assistant<|end_header_id|>\n\n"),
    ),
    "mistral": ToolFormat(
        to_json,
        Listing(separator=" ", around=f"[AVAILABLE_TOOLS]{TEXT}[/AVAILABLE_TOOLS]"),
        _json_call("arguments"),
        Listing(separator="\n", around=f"[TOOL_CALLS][\n{TEXT}\n]</s>"),
        result=lambda text: to_json({"content": text}),
        results=Listing(f"[TOOL_RESULTS]{TEXT}[/TOOL_RESULTS]", "\n"),
        react="never",
    ),
    "deepseek_v3_1": ToolFormat(
        _as_deepseek,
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
            separator="\n", around=_GLM4_INTRODUCTION.format("GLM-4", "AI") + _GLM4.definitions.around
        ),
    ),
    "glm4_5": _glm_xml("\n"),
    "glm4_7": _glm_xml(""),
    "glm5_1": _glm_xml("", lambda tool: to_json(_bare(tool))),
    "react_en": ToolFormat(
        _as_react,
        Listing(
            separator="\n\n",
            around="Answer the following questions as best you can. You have access to the following tools:"
            f"\n\n{TEXT}\n\nUse the following format:\n\nQuestion: the input question you must answer\n"
            "Thought: you should always think about what to do\nAction: the action to take, should be one of "
            f"[{NAMES}]\nAction Input: the input to the action\nObservation: the result of the action\n... "
            "(this Thought/Action/Action Input/Observation can be repeated zero or more times)\nThought: I "
            "now know the final answer\nFinal Answer: the final answer to the original input question\n\n"
            "Begin!\n",
        ),
        lambda name, arguments: f"{name}\nAction Input: {arguments}",
        Listing(f"Action: {TEXT}\n", around=f"{TEXT}Observation:"),
        name_separator=",",
        place="instead of system",
        around_results=("", ""),
        lone_results=Listing(f"\nObservation:\n{TEXT}"),
        react="always",
    ),
}
