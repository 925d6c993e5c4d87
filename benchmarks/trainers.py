"""What a trainer costs beside a plain run, and beside the trainers' own preprocessing. Needs Linux.

    python benchmarks/trainers.py CHATS.jsonl --model QWEN3 [--llama-factory PYTHON]

CHATS.jsonl holds `messages`, and QWEN3 is a Qwen3 tokenizer. tokstat is timed as a whole process, on all the
records, and the median of `--rounds` counts. TRL (in this environment) and LLaMA-Factory (in that of PYTHON)
prepare the same records once, on all cores, and must keep as many tokens as tokstat says. Their time leaves
out imports and loading the model.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from timing import Sample, run

CORES = len(os.sched_getaffinity(0))
TAGS = {"role_tag": "role", "content_tag": "content"} | {
    f"{one}_tag": one for one in ("user", "assistant", "system")
}


def configs(data: Path, model: str, folder: Path) -> dict[str, dict]:
    folder.mkdir()
    entry = {
        "file_name": str(data),
        "formatting": "sharegpt",
        "columns": {"messages": "messages"},
        "tags": TAGS,
    }
    (folder / "dataset_info.json").write_text(json.dumps({"chats": entry}))
    trl = {"model_name_or_path": model, "datasets": [{"path": "json", "data_files": str(data)}]}
    factory = {"model_name_or_path": model, "stage": "sft", "template": "qwen3", "dataset": "chats"}
    factory["dataset_dir"] = str(folder)
    axolotl = {"base_model": model, "datasets": [{"path": str(data), "type": "chat_template"}]}
    swift = {"model": model, "template": "qwen3", "dataset": [str(data)], "max_length": 2048}
    return {
        "trl": trl,
        "trl, assistant only, packed": trl | {"assistant_only_loss": True, "packing": True},
        "llama-factory": factory,
        "llama-factory, packed": factory | {"packing": True},
        "axolotl": axolotl,
        "axolotl, packed": axolotl | {"sample_packing": True, "sequence_len": 2048},
        "ms-swift": swift,
        "ms-swift, packed": swift | {"packing": True},
    }


def flags(name: str, config: dict, folder: Path) -> list[str]:
    (path := folder / f"{name}.json").write_text(json.dumps(config))
    return ["--trainer", name.partition(",")[0], "--trainer-config", str(path)]


def tokstat(arguments: list[str]) -> Sample:
    return run(["-m", "tokstat", "analyze", "--no-config", "--json", *arguments])


def prepare_with_trl(config: dict):
    import trl
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(config["model_name_or_path"])
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    options = trl.SFTConfig("out", use_cpu=True, bf16=False, report_to=[], dataset_num_proc=CORES)
    trainer, start = trl.SFTTrainer, time.perf_counter()
    data = trl.get_dataset(trl.DatasetMixtureConfig(config["datasets"]))["train"]
    return start, trainer(model, options, train_dataset=data, processing_class=tokenizer).train_dataset


def prepare_with_llama_factory(config: dict):
    from llamafactory.data import get_dataset, get_template_and_fix_tokenizer
    from llamafactory.hparams.parser import _parse_train_args
    from llamafactory.model import load_tokenizer

    more = {"output_dir": "out", "report_to": "none", "preprocessing_num_workers": CORES}
    model, data, training, *_ = _parse_train_args(config | more)
    loaded = load_tokenizer(model)
    template, start = get_template_and_fix_tokenizer(loaded["tokenizer"], data), time.perf_counter()
    return start, get_dataset(template, model, data, training, "sft", **loaded)["train_dataset"]


def time_real(name: str, path: str) -> None:
    """Runs in the trainer's own environment."""
    import pyarrow.compute as pc

    os.chdir(Path(path).parent)
    prepare = prepare_with_trl if name == "trl" else prepare_with_llama_factory
    start, rows = prepare(json.loads(Path(path).read_text()))
    seconds = time.perf_counter() - start
    print(seconds, pc.sum(pc.list_value_length(rows.with_format("arrow")[:]["input_ids"])).as_py())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--model", required=True)
    parser.add_argument("--llama-factory", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    model = os.path.abspath(args.model) if os.path.exists(args.model) else args.model
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "configs")
        os.environ["HF_DATASETS_CACHE"] = temporary
        commands = {"plain": [str(args.data), "-m", model]}
        commands |= {
            name: flags(name, one, folder) for name, one in configs(args.data, model, folder).items()
        }
        tokstat([*commands["plain"], "--max-samples", "1"])  # Fills the tokenizer's cache.
        rounds = [{name: tokstat(command) for name, command in commands.items()} for _ in range(args.rounds)]
        seconds = {name: median(one[name].seconds for one in rounds) for name in commands}
        records = json.loads(rounds[0]["plain"].output)["total_samples"]
        print(
            f"{records:,} records, {CORES} cores\n\n"
            "| tokstat | Seconds | Times plain | MB |\n|---|---|---|---|"
        )
        for name, own in seconds.items():
            peak = max(one[name].megabytes for one in rounds)
            print(f"| {name} | {own:.1f} | {own / seconds['plain']:.2f} | {peak:.0f} |", flush=True)

        print("\n| Trainer | Seconds | Times tokstat |\n|---|---|---|")
        for name, python in (("trl", sys.executable), ("llama-factory", args.llama_factory)):
            if python:
                ours = json.loads(rounds[0][name].output)["trainer"]["kept"]
                printed = run([__file__, "--real", name, commands[name][-1]], python).output
                real, kept = map(float, printed.split()[-2:])
                if kept != ours:
                    sys.exit(f"{name} keeps {kept:,.0f} tokens, and tokstat says {ours:,}.")
                print(f"| {name} | {real:.1f} | {real / seconds[name]:.1f} |", flush=True)


if __name__ == "__main__":
    time_real(*sys.argv[2:]) if sys.argv[1:2] == ["--real"] else main()
