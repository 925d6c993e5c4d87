"""Saves what a release writes, so that tests/released can hold every later release to it.

    python scripts/store_release.py 6e9ce36

Run it with an interpreter that has that release installed. It writes tests/released/stored/NAME.tar.xz, which
has the data, each run's options in runs.json, and a folder for each run with its report, which is also its
baseline, its per-sample rows, its two shards, and the report that the release merged them to.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

STORED = Path(__file__).resolve().parents[1] / "tests" / "released" / "stored"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECORDS = 21  # OpenAI then chooses four epochs, and the trainers round their steps differently.


def under(trainer, data, model=MODEL, **arguments):
    pairs = (word for key, value in arguments.items() for word in ("--trainer-arg", f"{key}={value}"))
    return [f"{data}.jsonl", "-m", model, "--trainer", trainer, *pairs]


BATCHES = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "num_train_epochs": 3}
GRPO = BATCHES | {"per_device_train_batch_size": 4, "num_generations": 2, "num_iterations": 3}
AXOLOTL = {"sequence_len": 72, "micro_batch_size": 2, "gradient_accumulation_steps": 2, "num_epochs": 3}
PLAN = ["--group-by", "source", "--epochs", "2", "--batch-size", "4", "--price-per-million", "1000"]
RUNS = {
    "no-trainer": ["chats.jsonl", "pairs.jsonl", "-m", MODEL, *PLAN, "--max-length", "64"],
    "trl-sft": under("trl", "chats", **BATCHES, max_length=80, world_size=2),
    "trl-packing": ["-m", MODEL, "--trainer", "trl", "--trainer-config", "trl.json"],
    "trl-dpo": under("trl", "pairs", **BATCHES, command="dpo", max_length=80),
    "trl-kto-pairs": under("trl", "pairs", **BATCHES, command="kto"),
    "trl-grpo": under("trl", "prompts", **GRPO, command="grpo"),
    "llama-factory-sft": under("llama-factory", "chats", **BATCHES, template="smollm2", cutoff_len=80),
    "llama-factory-packing": under(
        "llama-factory", "chats", **BATCHES, template="smollm2", cutoff_len=160, packing="true", val_size=0.2
    ),
    "axolotl-sft": under("axolotl", "chats", **AXOLOTL),
    "axolotl-packing": under("axolotl", "chats", **AXOLOTL | {"sequence_len": 160}, sample_packing="true"),
    "ms-swift-sft": under("ms-swift", "chats", **BATCHES, template="chatml", max_length=50),
    "ms-swift-packing": under(
        "ms-swift", "chats", **BATCHES, template="chatml", max_length=160, packing="true"
    ),
    "ms-swift-grpo": under("ms-swift", "chats", **GRPO, template="chatml", command="grpo"),
    "openai-auto": under("openai", "chats", "gpt-4o-mini"),
    "openai-batch": under("openai", "chats", "gpt-4o-mini", batch_size=4),
}


def write_data(folder):
    def turn(role, words):
        return {"role": role, "content": " ".join(map(str, words)) + "."}

    data = {"chats": [], "pairs": [], "prompts": []}
    for at in range(RECORDS):
        numbers = range(at, at + 2 + at * 7 % 13)
        prompt = [turn("user", ["Count from", numbers[0], "to", numbers[-1]])]
        reply, wrong = [turn("assistant", numbers)], [turn("assistant", numbers[::2])]
        data["chats"].append({"messages": prompt + reply})
        data["pairs"].append({"prompt": prompt, "chosen": reply, "rejected": wrong, "source": "ab"[at % 2]})
        data["prompts"].append({"prompt": prompt})
    for name, records in data.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    config = {"datasets": [{"path": "json", "data_files": "chats.jsonl"}], "max_length": 160, "packing": True}
    (folder / "trl.json").write_text(json.dumps(config | BATCHES))


def write_run(folder, name, options):
    def tokstat(*arguments):
        command = [sys.executable, "-m", "tokstat", *arguments, "--no-config"]
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)

    (folder / name).mkdir()
    tokstat("analyze", *options, "-o", f"{name}/report.json", "--per-sample", f"{name}/rows.jsonl")
    shards = [f"{name}/shard{at}.json" for at in range(2)]
    for at, shard in enumerate(shards):
        tokstat("analyze", *options, "--shard", f"{at}/2", "-o", shard)
    tokstat("merge", *shards, "-o", f"{name}/merged.json")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(release):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_data(folder)
        (folder / "runs.json").write_text(json.dumps(RUNS, indent=1))
        for name, options in RUNS.items():
            write_run(folder, name, options)
        with tarfile.open(STORED / f"{release}.tar.xz", "w:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=anonymous)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
