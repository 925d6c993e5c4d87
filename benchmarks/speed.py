"""tokstat beside what people would run instead, as whole processes. Needs the `test` extra, and Linux.

    python benchmarks/speed.py [WORK ...] [--tools DIR] [--rounds 3]

WORK is any of qwen3, smollm3, tiktoken, tools, small, help and scale; the default is all. DIR holds
`baseline.py` and `make_benchmark_data.py`. The commands of a comparison take turns, the median counts,
and the run stops if their token counts differ.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
SMOLLM2, SMOLLM3 = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}
Command = list[object]
Row = tuple[str, str, str, bool]
"""The work, what was measured, the target, and whether it is met."""


class Sample(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the largest process."""
    output: str

    @property
    def tokens(self) -> int:
        if self.output.startswith("{"):
            return json.loads(self.output)["total_tokens"]["sum"]
        return int(self.output.split()[-1])


def run(command: Command) -> Sample:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, command)], stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{errors.read()}")
        return Sample(seconds, usage.ru_maxrss * 1024 / 1e6, output.read())


def side_by_side(rounds: int, *commands: Command) -> list[Sample]:
    turns = [[run(command) for command in commands] for _ in range(rounds)]
    return [
        Sample(median(one.seconds for one in own), max(one.megabytes for one in own), own[0].output)
        for own in zip(*turns, strict=True)
    ]


def faster(work: str, ours: Sample, theirs: Sample, target: float) -> Row:
    if ours.tokens != theirs.tokens:
        sys.exit(f"{work}: tokstat counts {ours.tokens:,} tokens, and the other side {theirs.tokens:,}.")
    ratio = theirs.seconds / ours.seconds
    figures = f"{theirs.seconds:.2f} s / {ours.seconds:.2f} s = {ratio:.1f}×, {ours.tokens:,} tokens"
    return work, figures, f"≥ {target}×", ratio >= target


def within(work: str, ours: float, theirs: float, unit: str, target: float) -> Row:
    figures = f"{ours:.2f} {unit} / {theirs:.2f} {unit} = {ours / theirs:.2f}×"
    return work, figures, f"≤ {target}×", ours / theirs <= target


def rival(name: str, *arguments: object) -> Command:
    return [ROOT / "benchmarks" / "rivals" / f"{name}.py", *arguments]


class Bench:
    def __init__(self, tools: Path, folder: Path, rounds: int) -> None:
        self.kit, self.folder, self.rounds = tools, folder, rounds
        self.data = folder / "data.jsonl"
        run([tools / "make_benchmark_data.py", self.data])
        assets = Path(run(["-m", "tests.assets"]).output.strip())
        self.model = assets / "qwen3"
        os.environ["TIKTOKEN_CACHE_DIR"] = str(assets / "tiktoken")
        self.head = self.rewrite("head.jsonl", lambda lines: islice(lines, 500))

    def rewrite(self, name: str, change: Callable[[Iterator[bytes]], Iterator[bytes]]) -> Path:
        with open(self.data, "rb") as source, open(self.folder / name, "wb") as target:
            target.writelines(change(source))
        return self.folder / name

    def tokstat(self, data: Path, model: object) -> Command:
        run(["-m", "tokstat", "analyze", self.head, "-m", model])  # Fills the tokenizer cache.
        return ["-m", "tokstat", "analyze", data, "-m", model, "--json"]

    def qwen3(self) -> Iterator[Row]:
        def as_sharegpt(line: bytes) -> bytes:
            turns = json.loads(line)["messages"]
            turns = [{"from": SPEAKERS[turn["role"]], "value": turn["content"]} for turn in turns]
            return json.dumps({"conversations": turns}, ensure_ascii=False).encode() + b"\n"

        sharegpt = self.rewrite("sharegpt.jsonl", lambda lines: map(as_sharegpt, lines))
        packed = self.folder / "data.jsonl.gz"
        with open(self.data, "rb") as source, gzip.open(packed, "wb", compresslevel=6) as target:
            shutil.copyfileobj(source, target)
        baseline, floor, plain, shaped, unpacked = side_by_side(
            self.rounds,
            [self.kit / "baseline.py", self.data, self.model],
            rival("floor", self.data, self.model),
            *(self.tokstat(data, self.model) for data in (self.data, sharegpt, packed)),
        )
        yield faster("Qwen3, against the baseline", plain, baseline, 10)
        yield within("Qwen3, against only parsing and tokenizing", plain.seconds, floor.seconds, "s", 1.7)
        yield faster("The same as ShareGPT", shaped, baseline, 6)
        yield faster("The same gzipped", unpacked, baseline, 6)

    def smollm3(self) -> Iterator[Row]:
        ours, theirs = self.tokstat(self.data, SMOLLM3), [self.kit / "baseline.py", self.data, SMOLLM3]
        yield faster("SmolLM3-3B, against the baseline", *side_by_side(self.rounds, ours, theirs), 6)

    def tiktoken(self) -> Iterator[Row]:
        ours, theirs = self.tokstat(self.data, "gpt-4o"), rival("tiktoken_loop", self.data, "gpt-4o")
        yield faster("gpt-4o, against a loop over tiktoken", *side_by_side(self.rounds, ours, theirs), 3)

    def tools(self) -> Iterator[Row]:
        agents = ROOT / "sample_data" / "agent.jsonl"

        def with_tools(lines: Iterator[bytes]) -> Iterator[bytes]:
            for line, agent in zip(islice(lines, 30_000), cycle(agents.read_bytes().splitlines())):
                record = json.loads(agent)
                record["messages"][:0] = [
                    turn for turn in json.loads(line)["messages"] if turn["role"] != "system"
                ]
                yield json.dumps(record, ensure_ascii=False).encode() + b"\n"

        data = self.rewrite("tools.jsonl", with_tools)
        ours, theirs = self.tokstat(data, self.model), rival("auto_tokenizer", data, self.model)
        yield faster(
            "30,000 records with tools, against AutoTokenizer", *side_by_side(self.rounds, ours, theirs), 1
        )

    def small(self) -> Iterator[Row]:
        ours, theirs = self.tokstat(self.head, SMOLLM2), rival("auto_tokenizer", self.head, SMOLLM2)
        yield faster("500 records, against AutoTokenizer", *side_by_side(3 * self.rounds, ours, theirs), 2.5)

    def help(self) -> Iterator[Row]:
        commands = ["-m", "tokstat", "--help"], rival("one_command", "--help")
        ours, theirs = side_by_side(7 * self.rounds, *commands)
        yield within("--help, against a one-command Typer app", ours.seconds, theirs.seconds, "s", 1.3)

    def scale(self) -> Iterator[Row]:
        def as_array(source: Path) -> Path:
            with open(source, "rb") as lines, open(source.with_suffix(".json"), "wb") as target:
                target.writelines((b"," if at else b"[") + line for at, line in enumerate(lines))
                target.write(b"]")
            return source.with_suffix(".json")

        large = self.folder / "large.jsonl"
        run([self.kit / "make_benchmark_data.py", large, 2_500_000])
        for kind, files in (("JSONL", [self.data, large]), ("JSON array", map(as_array, [self.data, large]))):
            one, ten = side_by_side(self.rounds, *(self.tokstat(file, self.model) for file in files))
            yield within(f"Ten times the {kind}: time", ten.seconds, one.seconds, "s", 10)
            yield within(f"Ten times the {kind}: memory", ten.megabytes, one.megabytes, "MB", 1.3)
            yield "Its largest process", f"{ten.megabytes:.0f} MB", "< 500 MB", ten.megabytes < 500


def main() -> None:
    works = ["qwen3", "smollm3", "tiktoken", "tools", "small", "help", "scale"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", nargs="*", default=works)
    parser.add_argument("--tools", type=Path, default=ROOT.parent / "shared" / "tools")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if unknown := [work for work in given.work if work not in works]:
        parser.error(f"there is no work called {unknown[0]}")
    tools = given.tools.resolve()
    if not (tools / "baseline.py").is_file():
        parser.error(f"{tools} has no baseline.py: name its folder with --tools")
    os.chdir(ROOT)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every start would compile the source.
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TOKSTAT_CACHE_DIR"] = os.path.join(folder, "cache")
        bench = Bench(tools, Path(folder), given.rounds)
        print("| Work | Measured | Target |\n|---|---|---|")
        for name in given.work:
            for work, figures, target, met in getattr(bench, name)():
                print(f"| {work} | {figures} | {target}{'' if met else ', missed'} |", flush=True)


if __name__ == "__main__":
    main()
