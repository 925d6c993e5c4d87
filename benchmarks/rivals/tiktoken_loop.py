"""A plain loop over tiktoken, with the per-message rule of OpenAI's cookbook. Usage: DATA MODEL"""

import json
import sys

import tiktoken

encoding = tiktoken.encoding_for_model(sys.argv[2])
tokens = 0
with open(sys.argv[1], "rb") as lines:
    for line in lines:
        tokens += 3
        for turn in json.loads(line)["messages"]:
            tokens += 3 + sum(len(encoding.encode(text, disallowed_special=())) for text in turn.values())
print(tokens)
