"""`fit`, `mix` and `--against` beside `analyze`, as whole processes. Needs Linux.

    python benchmarks/transforms.py FILE ... --model MODEL --against EVALUATION [--times 10] [--rounds 3]

Each JSONL or Parquet FILE is measured as it is, and once more as `--times` copies whose records all
differ. `fit` gets the mean length as its limit, and `mix` draws half of the tokens. The target is at most
three times the seconds of `analyze`, and memory that grows only by an index of a few bytes a record.
The last row is the first FILE against 22 MB of prompts, for which every process must stay under 500 MB.
"""

import argparse
import json
import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from timing import Sample, run

TARGET, MOST_MEGABYTES = 3, 500
LARGE_EVALUATION = 22_000_000


def tokstat(*arguments: object) -> Sample:
    """`check` exits with 1 for a leak."""
    return run(["-m", "tokstat", *arguments, "--json", "--no-config"], exit_codes=(0, 1))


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
    limit = int(lengths["mean"])
    commands = {
        "analyze": ("analyze", path, *model),
        "fit": ("fit", path, *model, *output, "--max-length", limit, "--trim-tool", 256),
        "mix": ("mix", f"{path}=1", *model, *output, "--by", "tokens", "--budget", lengths["sum"] // 2),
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
    parser.add_argument("--rounds", type=int, default=3, help="Of the larger size; the median counts.")
    options = parser.parse_args()
    tokstat(
        "analyze", options.files[0], "-m", options.model, "--max-samples", 1
    )  # Fills the tokenizer's cache.
    at = f"at {options.times}x"
    print(f"| File | Command | Seconds | Of analyze | Seconds {at} | Of analyze | MB | MB {at} |")
    print("|---|---|---|---|---|---|---|---|")
    worst = 0.0
    for path in options.files:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            enlarge(path, options.times, larger := folder / path.name)
            sizes = measure(path, folder, options, 1), measure(larger, folder, options, options.rounds)
        for command in sizes[0]:
            ratios = [size[command].seconds / size["analyze"].seconds for size in sizes]
            cells = [
                f"{size[command].seconds:.1f} | {ratio:.2f}"
                for size, ratio in zip(sizes, ratios, strict=True)
            ]
            cells += [f"{size[command].megabytes:.0f}" for size in sizes]
            print(f"| {path.name} | {command} | {' | '.join(cells)} |", flush=True)
            worst = max(worst, *ratios)
    with tempfile.TemporaryDirectory() as name:
        large_evaluation(options.against, large := Path(name) / "evaluation.jsonl")
        sample = tokstat("check", options.files[0], "-m", options.model, "--against", large)
    cells = f"{sample.seconds:.1f} | | | | {sample.megabytes:.0f} |"
    print(f"| {options.files[0].name} | --against 22 MB | {cells} |")
    if not sample.megabytes < MOST_MEGABYTES:
        sys.exit(f"{sample.megabytes:.0f} MB is not under the target of {MOST_MEGABYTES}.")
    sys.exit(f"{worst:.2f} times analyze is over the target of {TARGET}." if worst > TARGET else 0)


if __name__ == "__main__":
    main()
