"""What most people write: a batched `datasets.map`, with a process for each core. Usage: DATA MODEL"""

import os
import sys
from tempfile import TemporaryDirectory

from datasets import Dataset, disable_progress_bars
from transformers import AutoTokenizer


def add_lengths(conversations, tokenizer):
    return {"tokens": [*map(len, tokenizer.apply_chat_template(conversations, return_dict=False))]}


if __name__ == "__main__":
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    disable_progress_bars()
    with TemporaryDirectory() as folder:
        measured = Dataset.from_json(sys.argv[1], cache_dir=folder).map(
            add_lengths,
            fn_kwargs={"tokenizer": AutoTokenizer.from_pretrained(sys.argv[2])},
            input_columns="messages",
            remove_columns="messages",
            batched=True,
            num_proc=os.cpu_count(),
        )
        print(sum(measured["tokens"][:]))
