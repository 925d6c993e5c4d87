"""Only parsing and tokenizing, on all cores: no template, no labels, no checks. Usage: DATA FOLDER"""

import gc
import os
import sys
from multiprocessing import get_context

import orjson
from fastokens import Tokenizer

STEP = 2 << 20


def count(data: str, folder: str, worker: int, workers: int) -> int:
    gc.disable()
    tokenizer, tokens = Tokenizer.from_file(f"{folder}/tokenizer.json"), 0
    with open(data, "rb") as file:
        for start in range(worker * STEP, os.path.getsize(data), workers * STEP):
            file.seek(max(start - 1, 0))
            if start:
                file.readline()
            if (size := start + STEP - file.tell()) > 0:
                lines = (file.read(size - 1) + file.readline()).splitlines()
                texts = [
                    "".join([turn["content"] for turn in orjson.loads(line)["messages"]]) for line in lines
                ]
                tokens += len(tokenizer.encode_batch_flat(texts)[0]) // 4
    return tokens


if __name__ == "__main__":
    os.environ.update(RAYON_NUM_THREADS="1", FASTOKENS_BPE_THREADS="1")
    cores = os.cpu_count() or 1
    with get_context("fork").Pool(cores) as pool:
        print(sum(pool.starmap(count, [(*sys.argv[1:], worker, cores) for worker in range(cores)])))
