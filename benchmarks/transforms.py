"""`fit`, `mix`, `convert` and `--against` beside `analyze`, as whole processes. Needs Linux.

    python benchmarks/transforms.py FILE ... --model MODEL --against EVALUATION [--times 10] [--rounds 3]

Each FILE, of chats in JSONL or of documents in Parquet, is measured as it is, and once more as `--times`
copies whose records all differ. `fit` gets the mean length as its limit, `mix` draws half of the tokens, and
`convert` writes chats as ShareGPT and documents as ids.

The targets: at most three times the seconds of `analyze`; time that grows no faster than the data; memory
that grows by at most 1.3 times; and every process under 500 MB, also against 22 MB of prompts (the last row).
"""

import argparse
import json
import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from timing import Sample, largest_process, run, within

MOST_OF_ANALYZE, MOST_GROWTH, MOST_MEGABYTES = 3, 1.3, 500
LARGE_EVALUATION = 22_000_000


def tokstat(*arguments: object) -> Sample:
    """`check` exits with 1 for a leak."""
    codes = (0, 1) if arguments[0] == "check" else (0,)
    return run(["-m", "tokstat", *arguments, "--json", "--no-config"], exit_codes=codes)


def enlarge(path: Path, times: int, target: Path) -> None:
    """Each copy's texts start with its number, since duplicates would take no room in an index."""
    if path.suffix != ".parquet":
        with target.open("wb") as file:
            for copy in range(times):
                with path.open("rb") as lines:
                    file.writelines(
                        line.replace(b'"content": "', b'"content": "%d ' % copy, 1) for line in lines
                    )
        return
    with ProcessPoolExecutor(1) as pool:  # Here, Arrow's memory would hide that of the commands.
        pool.submit(enlarge_parquet, path, times, target).result()


def enlarge_parquet(path: Path, times: int, target: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetWriter(target, pa.schema({"text": pa.string()})) as writer:
        for copy in range(times):
            for batch in pq.ParquetFile(path).iter_batches(1000, columns=["text"]):
                writer.write_table(
                    pa.table({"text": [f"{copy} {text}" for text in batch["text"].to_pylist()]})
                )


def large_evaluation(words_from: str, target: Path) -> None:
    """Prompts of words in a random order, so that they share no wording and all of it is indexed."""
    with open(words_from, encoding="utf-8", errors="ignore") as file:
        words, draw = sorted({*file.read(1 << 20).split()}), random.Random(0)
    with target.open("w") as file:
        while file.tell() < LARGE_EVALUATION:
            file.write(json.dumps({"prompt": " ".join(draw.choices(words, k=40))}) + "\n")


def measure(path: Path, folder: Path, options: argparse.Namespace, rounds: int) -> dict[str, Sample]:
    model, output = ("-m", options.model), ("-o", folder / "out.jsonl")
    samples = {"analyze": [tokstat("analyze", path, *model)]}
    lengths = json.loads(samples["analyze"][0].output)["total_tokens"]
    limit, is_documents = int(lengths["mean"]), path.suffix == ".parquet"
    commands = {
        "analyze": ("analyze", path, *model),
        "fit": ("fit", path, *model, *output, "--max-length", limit, "--trim-tool", 256),
        "mix": ("mix", f"{path}=1", *model, *output, "--by", "tokens", "--budget", lengths["sum"] // 2),
        "convert": ("convert", path, *model, *output, "--to", "ids" if is_documents else "sharegpt"),
        "--against": ("check", path, *model, "--against", options.against),
    }
    for turn in range(1, rounds + 1):
        for name, command in commands.items():
            if len(samples.setdefault(name, [])) < turn:
                samples[name].append(tokstat(*command))
    return {
        name: Sample(median(one.seconds for one in own), max(one.megabytes for one in own))
        for name, own in samples.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--against", required=True)
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3, help="The median counts.")
    options = parser.parse_args()
    first, model = options.files[0], ("-m", options.model)
    tokstat("analyze", first, *model, "--max-samples", 1)  # Fills the tokenizer's cache.
    at = f"at {options.times}×"
    print(f"| File | Command | Of analyze | Of analyze {at} | Time {at} | Memory {at} | Missed |")
    print("|---|---|---|---|---|---|---|")
    any_missed = False
    for path in options.files:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            enlarge(path, options.times, larger := folder / path.name)
            sizes = [measure(one, folder, options, options.rounds) for one in (path, larger)]
        for command in sizes[0]:
            small, large = (size[command] for size in sizes)
            ratios = [size[command].seconds / size["analyze"].seconds for size in sizes]
            _, time, _, is_linear = within("", large.seconds, small.seconds, "s", options.times)
            _, memory, _, is_flat = within("", large.megabytes, small.megabytes, "MB", MOST_GROWTH)
            targets = {
                "of analyze": max(ratios) <= MOST_OF_ANALYZE,
                "time": is_linear,
                "memory": is_flat and large.megabytes < MOST_MEGABYTES,
            }
            missed = ", ".join(target for target, met in targets.items() if not met)
            any_missed |= bool(missed)
            cells = [path.name, command, *(f"{ratio:.2f}" for ratio in ratios), time, memory, missed]
            print(f"| {' | '.join(cells)} |", flush=True)
    with tempfile.TemporaryDirectory() as name:
        large_evaluation(options.against, evaluation := Path(name) / "evaluation.jsonl")
        _, memory, _, met = largest_process("", tokstat("check", first, *model, "--against", evaluation))
    print(f"| {first.name} | --against 22 MB | | | | {memory} | {'' if met else 'memory'} |")
    sys.exit("A target is missed." if any_missed or not met else 0)


if __name__ == "__main__":
    main()
