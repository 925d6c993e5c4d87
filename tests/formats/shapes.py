"""Writes the same conversation in each stored shape, and generates conversations to write.

A writer takes messages and tools in OpenAI's form. Every writer holds an `exchanges()` conversation; those in
`MULTI_TURN` also hold `dialogues()`, and those in `AGENTIC` also hold `tool_dialogues()`.
"""

import json

from hypothesis import strategies as st

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide",
            "description": "When the water is high.",
            "parameters": {"type": "object", "properties": {"port": {"type": "string"}}},
        },
    }
]
texts = st.text(st.characters(codec="utf-8"), min_size=1, max_size=30) | st.sampled_from(
    ["[1] is a citation", '{"a": 1}', "[]", " two\n\nlines ", "<image> as a word", "007", "<think>a</think>b"]
)


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, arguments, **more):
    return {**more, "type": "function", "function": {"name": name, "arguments": arguments}}


@st.composite
def dialogues(draw, max_rounds=3):
    messages = [say("system", draw(texts))] if draw(st.booleans()) else []
    for _ in range(draw(st.integers(1, max_rounds))):
        messages += [say("user", draw(texts)), say("assistant", draw(texts))]
    return messages


def exchanges():
    return dialogues(max_rounds=1)


@st.composite
def tool_dialogues(draw):
    """To be written with `TOOLS`. Results are JSON objects, the only kind that Gemini can hold."""
    *messages, answer = draw(dialogues())
    ports = draw(st.lists(texts, min_size=1, max_size=3))
    messages.append(say("assistant", "", tool_calls=[call("tide", {"port": port}) for port in ports]))
    messages += [say("tool", json.dumps({"at": port}, ensure_ascii=False)) for port in ports]
    return [*messages, answer]


def _system(messages):
    """The `system` column, and the other turns."""
    if messages[0]["role"] == "system":
        return {"system": messages[0]["content"]}, messages[1:]
    return {}, messages


def _functions(tools):
    return [tool["function"] for tool in tools or ()]


def _calls(message):
    return _functions(message.get("tool_calls"))


def _blocks(turns, text, use, result):
    """Turns for the dialects in which calls and results are parts, and results come from the user."""
    for turn in turns:
        if turn["role"] == "tool":
            yield "user", [result(turn["content"])]
        else:
            yield turn["role"], [use(**function) for function in _calls(turn)] or [text(turn["content"])]


def _schemas(tools, key, wrap=lambda schema: schema):
    return [
        {"name": tool["name"], "description": tool["description"], key: wrap(tool["parameters"])}
        for tool in _functions(tools)
    ]


def openai(messages, tools=None):
    return {"messages": messages} | ({"tools": tools} if tools else {})


def json_cells(messages, tools=None):
    return {"messages": json.dumps(messages), "tools": json.dumps(tools) if tools else ""}


def batch(messages, tools=None):
    return {"custom_id": "1", "method": "POST", "body": openai(messages, tools)}


def responses(messages, tools=None):
    system, turns = _system(messages)
    items = []
    for turn in turns:
        if turn["role"] == "tool":
            items.append({"type": "function_call_output", "output": turn["content"]})
        elif _calls(turn):
            items += [{"type": "function_call", **function} for function in _calls(turn)]
        else:
            part = {
                "type": "input_text" if turn["role"] == "user" else "output_text",
                "text": turn["content"],
            }
            items.append({"type": "message", "id": "m", "role": turn["role"], "content": [part]})
    tools = [{"type": "function", **function} for function in _functions(tools)]
    return {"instructions": system.get("system"), "input": items[:-1], "output": items[-1:], "tools": tools}


def anthropic(messages, tools=None):
    system, turns = _system(messages)
    blocks = _blocks(
        turns,
        lambda text: {"type": "text", "text": text},
        lambda name, arguments: {"type": "tool_use", "name": name, "input": arguments},
        lambda text: {"type": "tool_result", "content": text},
    )
    return system | {"messages": [say(*turn) for turn in blocks], "tools": _schemas(tools, "input_schema")}


def gemini(messages, tools=None):
    system, turns = _system(messages)
    blocks = _blocks(
        turns,
        lambda text: {"text": text},
        lambda name, arguments: {"functionCall": {"name": name, "args": arguments}},
        lambda text: {"functionResponse": {"response": json.loads(text)}},
    )
    return {
        "systemInstruction": {"parts": [{"text": system["system"]}]} if system else None,
        "contents": [{"role": role.replace("assistant", "model"), "parts": parts} for role, parts in blocks],
        "tools": [{"functionDeclarations": _functions(tools)}] if tools else [],
    }


def bedrock(messages, tools=None):
    system, turns = _system(messages)
    blocks = _blocks(
        turns,
        lambda text: {"text": text},
        lambda name, arguments: {"toolUse": {"name": name, "input": arguments}},
        lambda text: {"toolResult": {"content": [{"text": text}]}},
    )
    specs = _schemas(tools, "inputSchema", lambda schema: {"json": schema})
    return {
        "system": [{"text": text} for text in system.values()],
        "messages": [say(*turn) for turn in blocks],
        "toolConfig": {"tools": [{"toolSpec": spec} for spec in specs]},
    }


def sharegpt(messages, tools=None):
    system, turns = _system(messages)
    names = {"user": "human", "assistant": "gpt", "tool": "observation"}
    conversations = [
        {"from": "function_call", "value": json.dumps(_calls(turn))}
        if _calls(turn)
        else {"from": names[turn["role"]], "value": turn["content"]}
        for turn in turns
    ]
    return system | {"conversations": conversations, "tools": json.dumps(_functions(tools)) if tools else ""}


def ms_swift(messages, tools=None):
    turns = []
    for turn in messages:
        calls = [say("tool_call", json.dumps(function)) for function in _calls(turn)]
        turns += calls or [say(turn["role"].replace("tool", "tool_response"), turn["content"])]
    return {"messages": turns, "tools": json.dumps(tools or [])}


def llama_factory(messages, tools=None):
    blocks = _blocks(
        messages,
        lambda text: {"type": "text", "value": text},
        lambda **function: {"type": "tool_call", "value": json.dumps(function)},
        lambda text: {"type": "text", "value": text},
    )
    return openai(
        [say(turn["role"], parts) for turn, (_, parts) in zip(messages, blocks, strict=True)], tools
    )


def prompt_lists(messages, tools=None):
    return {"prompt": messages[:-1], "completion": messages[-1:], "tools": tools}


def kto(messages, tools=None):
    return prompt_lists(messages, tools) | {"label": "true"}


def bare_list(messages):
    return messages


def alpaca(messages):
    system, turns = _system(messages)
    said = [turn["content"] for turn in turns]
    *history, (instruction, output) = [said[n : n + 2] for n in range(0, len(said), 2)]
    record = system | {"instruction": instruction, "input": "", "output": output}
    return record | ({"history": history} if history else {})


def _columns(prompt_key, answer_key):
    def write(messages):
        system, (prompt, answer) = _system(messages)
        return system | {prompt_key: prompt["content"], answer_key: answer["content"]}

    return write


AGENTIC = {
    write.__name__: write
    for write in (
        *(openai, json_cells, batch, responses, anthropic, gemini, bedrock),
        *(sharegpt, ms_swift, llama_factory, prompt_lists, kto),
    )
}
MULTI_TURN = AGENTIC | {"bare_list": bare_list, "alpaca": alpaca}
WRITERS = MULTI_TURN | {
    "_".join(keys): _columns(*keys)
    for keys in (
        ("prompt", "completion"),
        ("question", "answer"),
        ("query", "response"),
        ("problem", "solution"),
    )
}
