"""Writes one file for each kind of data that people train on.

    python benchmarks/workloads.py FOLDER [MEGABYTES [KIND ...]]

The text is made of a real tokenizer's words, drawn by Zipf's law in several scripts, with a long tail of
rare compounds. So it never repeats, and a tokenizer's word cache meets new words as it does in real data.
"""

import base64
import json
import random
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Record = dict[str, Any]
# Each script's share of the texts, the pattern of its words, and whether it puts spaces between them.
SCRIPTS = [
    (0.82, "[A-Za-z]+", True),
    (0.08, "[\u4e00-\u9fff]+", False),
    (0.05, "[\u0410-\u044f]+", True),
    (0.03, "[\u0621-\u064a]+", True),
    (0.02, "[\u0e01-\u0e30]+", False),
]
DISTINCT_WORDS = 2_000_000
MARKS = [""] * 170 + [","] * 12 + ["."] * 10 + [".\n\n", "\n", ":", "?", " (42)", " 2019", " 3.5", "'s"]
TYPES = ("string", "string", "string", "integer", "number", "boolean")


class Language:
    def __init__(self, tokens: list[str], share: float, pattern: str, spaced: bool, seed: int) -> None:
        self._rng = rng = np.random.default_rng(seed)
        word = re.compile(pattern)
        endings = [token for token in tokens if word.fullmatch(token) and token == token.lower()]
        common = (
            [token for token in tokens if token[0] == " " and word.fullmatch(token[1:])]
            if spaced
            else endings
        )
        size = int(DISTINCT_WORDS * share)
        pairs = zip(
            rng.integers(len(common), size=size), rng.integers(len(endings[:3000]), size=size), strict=True
        )
        self._words = np.array([*common, *(common[a] + endings[b] for a, b in pairs)], object)
        # Zipf's law, which falls off faster beyond the common words.
        ranks = np.arange(len(self._words)) + 2.7
        weights = np.cumsum(1 / ranks / (1 + ranks / 5000) ** 0.7)
        self._weights = weights / weights[-1]
        self._marks = np.array(MARKS if spaced else [""] * 12 + ["，", "。"], object)
        self._text, self._at = "", 0

    def take(self, characters: int) -> str:
        if self._at + characters > len(self._text):
            words = self._words[np.searchsorted(self._weights, self._rng.random(200_000))]
            self._text, self._at = "".join(words + self._rng.choice(self._marks, len(words))), 0
        self._at += characters
        return self._text[self._at - characters : self._at].strip() or "?"


class Writer:
    def __init__(self, vocabulary: Path, seed: int = 1) -> None:
        """`vocabulary` is a .tiktoken file, whose tokens are in order of frequency."""
        lines = vocabulary.read_bytes().splitlines()[256:]
        tokens = [base64.b64decode(line.split()[0]).decode(errors="replace") for line in lines]
        self._rng = random.Random(seed)
        self._languages = [Language(tokens, *script, seed) for script in SCRIPTS]
        self._tools = [self._tool(number) for number in range(300)]

    def text(self, mean: int) -> str:
        (language,) = self._rng.choices(self._languages, [script[0] for script in SCRIPTS])
        return language.take(min(int(self._rng.lognormvariate(-0.32, 0.8) * mean) + 8, 200_000))

    def _say(self, role: str, mean: int) -> Record:
        return {"role": role, "content": self.text(mean)}

    def _tool(self, number: int) -> Record:
        english = self._languages[0]
        properties = {
            f"{english.take(30).split()[1].strip('.,:?()')}_{at}": {
                "type": self._rng.choice(TYPES),
                "description": english.take(40),
            }
            for at in range(self._rng.randint(1, 4))
        }
        parameters = {"type": "object", "properties": properties, "required": [*properties][:2]}
        return {"name": f"run_operation_{number}", "description": english.take(60), "parameters": parameters}

    def _call(self, tool: Record) -> Record:
        values = {
            "integer": self._rng.randint(0, 9999),
            "number": self._rng.randint(0, 999) / 8,
            "boolean": True,
        }
        arguments = {
            name: values.get(schema["type"]) or self.text(40)
            for name, schema in tool["parameters"]["properties"].items()
        }
        return {"type": "function", "function": {"name": tool["name"], "arguments": arguments}}

    def chat(self) -> Record:
        rounds = range(self._rng.choice([1] * 9 + [2, 3]))
        return {
            "messages": [
                turn for _ in rounds for turn in (self._say("user", 210), self._say("assistant", 300))
            ]
        }

    def agent(self, parallel: bool = True) -> Record:
        """1 to 25 steps, with reasoning. Few records have the same shape."""
        rng = self._rng
        tools = rng.sample(self._tools, rng.randint(1, 12))
        messages = [self._say("system", 550), self._say("user", 270)]
        for _ in range(min(25, 1 + int(rng.expovariate(1 / 5)))):
            calls = [
                self._call(rng.choice(tools)) for _ in range(rng.choice([1, 1, 1, 2, 3]) if parallel else 1)
            ]
            step: Record = {"role": "assistant", "content": "", "tool_calls": calls}
            if thinks := rng.random() < 0.6:
                step["reasoning_content"] = self.text(270)
            if rng.random() < 0.5 and (parallel or not thinks):
                step["content"] = self.text(150)
            messages += [step, *(self._say("tool", 650) for _ in calls)]
            if rng.random() < 0.1:
                messages += [self._say("assistant", 270), self._say("user", 270)]
        messages.append(self._say("assistant", 270))
        return {"messages": messages, "tools": [{"type": "function", "function": tool} for tool in tools]}

    def serial_agent(self) -> Record:
        """As every template takes it: one call a step, and no words beside both a call and reasoning."""
        return self.agent(parallel=False)

    def reasoning(self) -> Record:
        thought = "\n\n".join(self.text(540) for _ in range(self._rng.randint(1, 20)))
        answer = f"<think>\n{thought}\n</think>\n\n{self.text(270)}"
        return {"messages": [self._say("user", 270), {"role": "assistant", "content": answer}]}

    def preference(self) -> Record:
        sides = {side: [self._say("assistant", 540)] for side in ("chosen", "rejected")}
        return {"prompt": [self._say("user", 270)], **sides}

    def document(self) -> Record:
        return {"text": "\n\n".join(self.text(2000) for _ in range(self._rng.randint(1, 3)))}

    def write(self, kind: str, path: Path, megabytes: float) -> Path:
        lines = _lines(getattr(self, kind), int(megabytes * 1e6))
        if path.suffix == ".parquet":
            import pyarrow
            import pyarrow.parquet

            table = pyarrow.Table.from_pylist([*map(json.loads, lines)])
            pyarrow.parquet.write_table(table, path, row_group_size=1000)
        else:
            with path.open("wb") as file:
                file.writelines(lines)
        return path


def _lines(make: Callable[[], Record], size: int) -> Iterator[bytes]:
    while size > 0:
        line = json.dumps(make(), ensure_ascii=False).encode() + b"\n"
        size -= len(line)
        yield line


FILES = {
    "chat": "chat.jsonl",
    "agent": "agent.jsonl",
    "serial_agent": "serial_agent.jsonl",
    "reasoning": "reasoning.jsonl",
    "preference": "preference.jsonl",
    "document": "documents.parquet",
}

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from comparisons.assets import build_assets

    folder, megabytes = Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 200
    folder.mkdir(parents=True, exist_ok=True)
    writer = Writer(build_assets() / "vocab" / "qwen.tiktoken")
    for kind in sys.argv[3:] or FILES:
        print(writer.write(kind, folder / FILES[kind], megabytes))
