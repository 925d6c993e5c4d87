"""Compares an audit of a trainer's command with what a tiny model's `forward` gets when it really trains.

    python -m scripts.compare_audit llama-factory --environment envs/llama-factory

`python -m scripts.compare_trainers --help` says what to install in each environment.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from comparisons.audit import tiny

QUIET = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "AXOLOTL_DO_NOT_TRACK": "1", "USE_HF": "1"}
WATCH = """
from functools import wraps
import json, tiny

forward = tiny.LlamaForCausalLM.forward

@wraps(forward)
def watched(self, *arguments, **named):
    if tiny.torch.is_grad_enabled():
        with open("real.jsonl", "a") as file:
            file.writelines(json.dumps(one) + "\\n" for one in tiny.sequences_in(named))
    return forward(self, *arguments, **named)

tiny.LlamaForCausalLM.forward = watched
"""
ARGUMENTS = {
    "output_dir": "out",
    "use_cpu": True,
    "report_to": "none",
    "num_train_epochs": 1,
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "save_strategy": "no",
}
TRAINERS = {
    "llama-factory": (
        ["llamafactory-cli", "train", "config.yaml"],
        ARGUMENTS
        | {"model_name_or_path": "model", "stage": "sft", "do_train": True, "finetuning_type": "full"}
        | {"dataset_dir": ".", "dataset": "data", "template": "chatml", "cutoff_len": 28},
    ),
    "ms-swift": (
        ["swift", "sft", "config.yaml"],
        ARGUMENTS
        | {"model": "model", "model_type": "llama", "template": "chatml", "dataset": ["data.jsonl"]}
        | {"tuner_type": "full", "torch_dtype": "float32", "check_model": False, "max_length": 64}
        | {"use_logits_to_keep": False, "dataloader_num_workers": 0},
    ),
    "axolotl": (
        ["axolotl", "train", "config.yaml", "--launcher", "python"],
        {
            "base_model": "model",
            "output_dir": "out",
            "datasets": [{"path": "data.jsonl", "type": "chat_template"}],
        }
        | {"sequence_len": 64, "micro_batch_size": 2, "gradient_accumulation_steps": 2, "num_epochs": 1}
        | {"learning_rate": 1e-3, "optimizer": "adamw_torch", "bf16": False, "dataset_num_proc": 1},
    ),
}


def write_case(config):
    tokenizer = tiny.make_tokenizer()
    tokenizer.save_pretrained("model")
    tiny.make_model(tokenizer).save_pretrained("model")
    records = [{"messages": [question, reply]} for question, reply, _ in tiny.exchanges(8)]
    Path("data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    tags = {"role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant"}
    entry = {"file_name": "data.jsonl", "formatting": "sharegpt", "columns": {"messages": "messages"}}
    Path("dataset_info.json").write_text(json.dumps({"data": entry | {"tags": tags}}))
    Path("config.yaml").write_text(json.dumps(config))
    Path("watch").mkdir()
    Path("watch/sitecustomize.py").write_text(WATCH)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def compare(command, environment):
    variables = os.environ | QUIET | {"PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    audit = [sys.executable, "-m", "tokstat", "audit", "-o", "audit.json", "--save", "audit.jsonl", "--"]
    subprocess.run([*audit, *command], env=variables, check=False)
    if not Path("audit.jsonl").exists():
        return False
    written = sorted(str(path) for path in Path("out").rglob("*") if path.is_file())
    path = os.pathsep.join([os.path.abspath("watch"), os.path.dirname(tiny.__file__)])
    real = subprocess.run(command, env=variables | {"PYTHONPATH": path}, capture_output=True, text=True)
    if real.returncode:
        sys.exit(f"The real run failed:\n{real.stdout[-1500:]}{real.stderr[-1500:]}")
    audited = [[row["input_ids"], row["labels"]] for row in read_lines("audit.jsonl")]
    is_equal = audited == read_lines("real.jsonl")
    print(
        f"\n{len(audited)} rows {'equal' if is_equal else 'DIFFER from'} those of the real epoch, in order."
    )
    print(f"Written before train(): {', '.join(written) or 'nothing'}.")
    return is_equal


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trainer", choices=TRAINERS)
    parser.add_argument("--environment", required=True, type=Path, help="the one that has the trainer")
    parser.add_argument("--set", type=json.loads, default={}, metavar="JSON", help="changes to the config")
    options = parser.parse_args()
    (command, config), environment = TRAINERS[options.trainer], options.environment.absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_case(config | options.set)
        return not compare(command, environment)


if __name__ == "__main__":
    sys.exit(main())
