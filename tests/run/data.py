"""Records that touch every part of a report, for comparing one way of running with another."""

import random

from tests.support import chat

_WORDS = ["tide", "port", "海", "naïve", "🙂", "high water", "12:30", "\n", "ship"]
OPTIONS = {"max_length": [40], "thinking_budget": [3], "batch_size": 4, "epochs": 2}


def conversations(count, seed=0):
    """No two are equal. Some have reasoning, some an empty turn, and some are invalid."""
    draw = random.Random(seed)

    def text():
        return " ".join(draw.choices(_WORDS, k=draw.randint(1, 30)))

    records = []
    for number in range(count):
        answer = f"<think>{text()}</think>{text()}" if number % 5 == 0 else "" if number % 7 == 0 else text()
        record = chat(f"{seed}.{number} {text()}", answer, source=draw.choice("abc"))
        if number % 23 == 22:
            record["messages"][number % 2]["content"] = None
        records.append(record)
    return records


def valid(records):
    return [one for one in records if all(turn["content"] is not None for turn in one["messages"])]
