"""What transformers makes of a conversation, and conversations that are hard to get right."""

import copy
import itertools
import json
import re

from hypothesis import strategies as st

from tests.support import auto_tokenizer, chat

# Qwen3 has no such token, and many templates raise without one.
BOS = {"bos_token": "<|endoftext|>"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide",
            "description": "Tide times, <précis> & quick.",
            "parameters": {
                "type": "object",
                "properties": {
                    "port": {"type": "string", "description": "Where."},
                    "days": {"type": "number", "description": "How far ahead.", "minimum": 1e-07},
                },
                "required": ["port"],
            },
        },
    }
]
AWKWARD = ["</think>", "<think>", "<|im_end|>", "<|im_start|>user\n", "<tool_response>", "</tool_response>"]
AWKWARD += [
    "/no_think",
    "/think",
    "\n",
    "\n\n",
    " ",
    "\t",
    "\x1c",
    "\u00a0",
    "\ue000",
    "\U000f0000",
    "e\u0301",
]
AWKWARD += ["<|channel>", "[INST]", "{{ x }}", "%s", "'", '"', "\\", "你好", "👩‍👧", "user", "\u095c"]
WORDS = ["Tide", " at the harbour", " and the ferry leaves at a quarter past nine.", " 42", "?"]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=12), max_size=5).map("".join)


def with_system(text, record):
    return {**record, "messages": [{"role": "system", "content": text}, *record["messages"]]}


def calling(arguments, **fields):
    call = {"id": "call00001", "type": "function", "function": {"name": "tide", "arguments": arguments}}
    messages = [
        {"role": "user", "content": "Tides at Île Verte?"},
        {"role": "assistant", "content": "", "tool_calls": [call], **fields},
        {"role": "tool", "tool_call_id": "call00001", "name": "tide", "content": "06:10"},
        {"role": "assistant", "content": "Ten past six.", **fields},
    ]
    return {"messages": messages, "tools": TOOLS}


def thinking(key):
    record = chat("Two eights?", "Sixteen.", "And doubled?", "32.")
    for message in record["messages"][1::2]:
        message[key] = "\nDouble it, then check.\n"
    return record


CONVERSATIONS = [
    chat("When does the ferry leave?", "At a quarter past nine."),
    chat("Only a question"),
    with_system("Be brief.", chat("One?", "1", "Two?", "2", "Three?", "3")),
    with_system(" \nPadded. /no_think\n", chat("\n\n q \x1c", "\n a\u00a0\n", "\tq2\n", " a2 ")),
    chat(" lead", "\ntrail \n", "e\u0301 \u095c", "\u0301👩‍👧"),
    chat("", " \n"),
    chat("Eggs?", "<think>\nTwo rows.\n</think>\n\nEight.", "Twice?", "Twice eight.</think>Sixteen."),
    chat("What is </think> for?", "<think>Cut off"),
    chat("<tool_response>\n5\n</tool_response>", "Five<|im_end|>\n<|im_start|>user\nMore"),
    chat("\ue000\ue0010\ue000 \U000f0000", "\U000f0001 {{ 1 }} %s"),
    thinking("reasoning_content"),
    thinking("thinking"),
    {**chat("No call needed.", "Fine."), "tools": TOOLS},
    calling({"port": "Île Verte", "days": 1e-07}),
    calling('{"port":"Île Verte","days":2}', reasoning_content="Look it up."),
]


def in_two_parts(record):
    def parts(text):
        return [{"type": "text", "text": half} for half in (text[:2], text[2:])]

    return {**record, "messages": [{**one, "content": parts(one["content"])} for one in record["messages"]]}


def generated(rng):
    """A conversation with tools, reasoning, parts and awkward text, in any mixture."""

    def text():
        return "".join(rng.choices([*AWKWARD, *WORDS * 4], k=rng.randint(0, 5)))

    def say(role, **more):
        return {"role": role, "content": text(), **more}

    def thought():
        return rng.choice([{}, {}, {rng.choice(["reasoning_content", "thinking", "reasoning"]): text()}])

    def call(number):
        arguments = {"port": text(), "days": rng.choice([2, 1e-07, [True, None], {"from": text()}])}
        arguments = rng.choice([arguments, json.dumps(arguments)])
        return {
            "id": f"call0000{number}",
            "type": "function",
            "function": {"name": "tide", "arguments": arguments},
        }

    has_tools = rng.random() < 0.5
    messages = [say("system")] * rng.randint(0, 1)
    for _ in range(rng.randint(1, 3)):
        messages.append(say("user"))
        if has_tools and rng.random() < 0.7:
            calls = [call(number) for number in range(rng.choice([1, 1, 2]))]
            messages.append(say("assistant", tool_calls=calls, **thought()))
            messages += [say("tool", tool_call_id=one["id"], name="tide") for one in calls]
        reply = say("assistant", **thought())
        if rng.random() < 0.3:
            reply["content"] = f"<think>\n{text()}\n</think>\n\n{text()}"
        messages.append(reply)
    record = {
        "messages": messages,
        **({"tools": TOOLS} if has_tools else rng.choice([{}, {}, {"tools": []}])),
    }
    return in_two_parts(record) if rng.random() < 0.2 else record


class Oracle:
    """transformers, with one template."""

    def __init__(self, model, template):
        self.tokenizer, self.template = auto_tokenizer(model), template
        self.tagged = bool(re.search(r"\{%-?\s*generation\s*-?%\}", template))

    def tokens(self, record):
        """The ids, and the mask if the template has tags. None if it raises."""
        try:
            result = self.tokenizer.apply_chat_template(
                record["messages"],
                tools=record.get("tools"),
                chat_template=self.template,
                return_assistant_tokens_mask=self.tagged,
                return_dict=True,
                **BOS,
            )
        except Exception:
            return None
        return result["input_ids"], result["assistant_masks"] if self.tagged else None

    def counts(self, record):
        found = self.tokens(record)
        return found and (len(found[0]), sum(found[1]) if self.tagged else None)

    def ours(self, row):
        return None if row["total"] is None else (row["total"], row["trainable"] if self.tagged else None)

    def reshapes(self, record):
        """Every form that the record may be brought into, for a template that does not take it as it is."""
        roles = sorted({one["role"] for one in record["messages"] if isinstance(one["content"], list)})
        for joined in itertools.product([True, False], repeat=len(roles)):
            for wrap, form in itertools.product([False, True], [None, dict, str]):
                own = _joined(record, set(itertools.compress(roles, joined)))
                yield _arguments(_in_parts(own) if wrap else own, form)


def _joined(record, roles):
    messages = [
        {**one, "content": "".join(part["text"] for part in one["content"])} if one["role"] in roles else one
        for one in record["messages"]
    ]
    return {**record, "messages": messages}


def _in_parts(record):
    messages = [
        {**one, "content": [{"type": "text", "text": one["content"]}]}
        if isinstance(one["content"], str)
        else one
        for one in record["messages"]
    ]
    return {**record, "messages": messages}


def _arguments(record, form):
    record = copy.deepcopy(record)
    for call in (call for message in record["messages"] for call in message.get("tool_calls", ())):
        value = call["function"]["arguments"]
        if form and not isinstance(value, form):
            call["function"]["arguments"] = (
                json.loads(value) if form is dict else json.dumps(value, ensure_ascii=False)
            )
    return record
