"""A short, correct script, which tokenizes one batch on all cores. Usage: DATA MODEL"""

import json
import sys

from transformers import AutoTokenizer

with open(sys.argv[1], "rb") as lines:
    records = [json.loads(line) for line in lines]
tokenizer = AutoTokenizer.from_pretrained(sys.argv[2])
texts = [tokenizer.apply_chat_template(one["messages"], one.get("tools"), tokenize=False) for one in records]
print(sum(map(len, tokenizer(texts, add_special_tokens=False)["input_ids"])))
