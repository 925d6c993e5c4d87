"""Seeded records, full of the white space, tags and shapes at which trainers differ."""

import json
import random
from typing import NamedTuple

WORDS = """
    the model reads a long answer and then it stops because 12 + 30 = 42. What is that? def f(x): return
    naïve 你好 世界 🙂 "quoted" it's {braces} <b> - 3.14 weather city
""".split()  # noqa: SIM905
EDGES = ["", "", "", "", " ", "\n", "\n\n", "  ", ".", "\t"]
TOOLS = [
    {
        "name": "get_weather",
        "description": " Tell the weather in 城市 ",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "description": "The city"},
                "unit": {"type": "string", "enum": ["C", "F"]},
                "days": {"type": "array", "items": {"type": "integer"}, "description": "Which days"},
            },
            "required": ["city"],
        },
    },
    {"name": "now", "description": "The time", "parameters": {"type": "object", "properties": {}}},
]
ARGUMENTS = [{"city": "Zürich"}, {"city": "北京", "days": [1, 2], "exact": True, "near": None}, {}]
SHAREGPT_ROLES = {"user": "human", "assistant": "gpt", "system": "system", "tool": "observation"}


class Case(NamedTuple):
    name: str
    config: dict
    files: dict
    """By name: records for `.jsonl`, and else a text or a JSON value."""


class Data(random.Random):
    def chance(self, share):
        return self.random() < share

    def pick(self, items):
        return items[int(self.random() * len(items))]

    def options(self, **choices):
        """One value for each option. None leaves it out."""
        return {key: value for key, values in choices.items() if (value := self.pick(values)) is not None}

    def text(self, most=14):
        words = [self.pick(WORDS) for _ in range(1 + int(self.random() ** 2 * most))]
        return self.pick(EDGES) + " ".join(words) + self.pick(EDGES)

    def reply(self, most=30):
        thought = self.pick(
            [
                "",
                "",
                "",
                "",
                "<think>\n{}\n</think>\n\n",
                "<think>{}</think>",
                "<think>\n\n</think>\n\n",
                "{}</think>",
            ]
        )
        return "" if self.chance(0.03) else thought.format(self.text()) + self.text(most)

    def chat(self, most_rounds=3, reply=None):
        messages = [{"role": "system", "content": self.text()}] if self.chance(0.4) else []
        for _ in range(1 + int(self.random() * most_rounds)):
            messages.append({"role": "user", "content": self.text(40)})
            messages.append({"role": "assistant", "content": (reply or self.reply)()})
        return messages

    def calls(self, most=2):
        count = 1 + int(self.random() * most)
        return [{"name": self.pick(TOOLS)["name"], "arguments": self.pick(ARGUMENTS)} for _ in range(count)]

    def tools(self):
        tools = TOOLS[: self.pick([1, 2])]
        return [{"type": "function", "function": tool} for tool in tools] if self.chance(0.5) else tools

    def agent(self, most_calls=2):
        """In OpenAI's form."""
        messages = self.chat(2)
        for _ in range(self.pick([1, 1, 2])):
            calls = [
                {
                    "id": f"c{at}",
                    "type": "function",
                    "function": call | {"arguments": json.dumps(call["arguments"])},
                }
                for at, call in enumerate(self.calls(most_calls))
            ]
            results = [{"role": "tool", "tool_call_id": call["id"], "content": self.text()} for call in calls]
            said = self.reply(8) if self.chance(0.5) else ""
            messages[-1:-1] = [{"role": "assistant", "content": said, "tool_calls": calls}, *results[::-1]]
        return messages

    def alpaca(self):
        return {"instruction": self.text(40), "input": self.pick(["", self.text()]), "output": self.reply()}


def sharegpt(messages):
    return [{"from": SHAREGPT_ROLES[one["role"]], "value": one["content"]} for one in messages]


def write_media(folder):
    import wave

    import av
    from PIL import Image

    folder.mkdir(exist_ok=True)
    for name, size in {"small": (50, 30), "wide": (400, 90), "large": (333, 250)}.items():
        Image.new("RGB", size, "teal").save(folder / f"{name}.png")
    with av.open(str(folder / "clip.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", rate=10)
        stream.width, stream.height = 160, 96
        for _ in range(30):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (160, 96), "teal"))))
        container.mux(stream.encode())
    with wave.open(str(folder / "clip.wav"), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * 21_000))


def with_media(data, kinds):
    """A record whose first prompt has a tag for each item."""
    messages = data.chat(2)
    files = {"image": ["small.png", "wide.png", "large.png"], "video": ["clip.mp4"], "audio": ["clip.wav"]}
    record = {"messages": messages, **{f"{kind}s": [] for kind in kinds}}
    kind = data.pick([*kinds])
    user = next(one for one in messages if one["role"] == "user")
    for _ in range(data.pick([1, 2]) if kind == "image" else 1):
        record[f"{kind}s"].append(f"../../media/{data.pick(files[kind])}")
        user["content"] = data.pick([f"<{kind}>{user['content']}", f"{user['content']}<{kind}>"])
    return record
