"""The shortest correct script for a small file. Usage: DATA MODEL"""

import json
import sys

from transformers import AutoTokenizer

with open(sys.argv[1], "rb") as lines:
    conversations = [json.loads(line)["messages"] for line in lines]
tokenizer = AutoTokenizer.from_pretrained(sys.argv[2])
print(sum(map(len, tokenizer.apply_chat_template(conversations, return_dict=False))))
