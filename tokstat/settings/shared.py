"""The options that the commands share. docs/commands.md explains each, under its flag."""

import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from tokstat.errors import TokstatError
from tokstat.settings.option import Affects, Options, StrPath, option

COUNTS, REPORT, HASH, NOTHING = Affects.COUNTS, Affects.REPORT, Affects.HASH, Affects.NOTHING
TOKENIZER, TEMPLATE, INPUT, MEDIA = "Tokenizer", "Chat template", "Input", "Media"
TRAINER, DECISIONS, SCALE = "Trainer", "Decisions", "Scale"
LONGEST = 1 << 48
"""Far enough below 64 bits that a limit can be multiplied."""

_NOT_VARIABLES = {
    "messages": "They come from each record.",
    "tools": "They come from each record; see --field tools=PATH.",
    "chat_template": "Pass --chat-template.",
    "continue_final_message": "Set it in each record's chat_template_kwargs.",
}
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


@runtime_checkable
class TokenizerLike(Protocol):
    """Stands for a tokenizer of transformers, which is slow to import."""

    def apply_chat_template(self, *args: Any, **options: Any) -> Any: ...


class TokenizerSettings(Options):
    tokenizer: str | None = option(
        "simple, tiktoken or transformers. Default: by --model.", HASH, "NAME", TOKENIZER
    )
    model: StrPath | TokenizerLike | None = option(
        "Hub id, folder, tokenizer or .gguf file, OpenAI model or encoding.",
        HASH,
        "MODEL",
        TOKENIZER,
        short="-m",
        if_repeated="To set models side by side, run `tokstat compare DATA -m A -m B`.",
    )
    revision: str | None = option("Branch, tag or commit on the Hub.", HASH, "REV", TOKENIZER)
    trust_remote_code: bool = option(
        "Run the model's own Python code.", HASH, "", TOKENIZER, danger="run code"
    )


class CounterSettings(TokenizerSettings):
    """Options for counting one record."""

    method: Literal["template", "openai", "flat", "raw"] | None = option(
        "template, openai, flat or raw. Default: by tokenizer.", COUNTS, "METHOD", TOKENIZER
    )
    engine: Literal["auto", "reference"] = option(
        "auto, or reference to audit the fast path.", NOTHING, "ENGINE", TOKENIZER, default="auto"
    )

    chat_template: StrPath | None = option(
        "A Jinja template in the place of the model's.", HASH, "FILE", TEMPLATE
    )
    template_args: Mapping[str, Any] = option(
        "A template variable. Repeatable.", COUNTS, "K=V", TEMPLATE, flag="template-arg"
    )
    add_generation_prompt: bool = option("End with the cue for a reply.", COUNTS, "", TEMPLATE)
    # It is not COUNTS, because a baseline must still apply on a later day.
    date: str | datetime.date | None = option(
        "The date that templates print. Default: today.", REPORT, "DATE", TEMPLATE
    )
    think_tags: str | None = option(
        "Around inline reasoning. Default: <think>,</think>.", COUNTS, "OPEN,CLOSE", TEMPLATE
    )

    trainer_config: StrPath | None = option(
        "Count as this training config would train.", HASH, "FILE", TRAINER
    )
    trainer: str | None = option(
        "trl, llama-factory, axolotl, ms-swift or openai. Default: by the config.", COUNTS, "NAME", TRAINER
    )
    trainer_args: Mapping[str, Any] = option(
        "One of the trainer's own options. Repeatable.", HASH, "K=V", TRAINER, flag="trainer-arg"
    )
    trainer_command: Sequence[str] = option(
        "A word of the trainer's command line. Or write the whole after --.", HASH, "WORD", TRAINER
    )

    format: str | None = option("Force a record shape, such as sharegpt.", COUNTS, "SHAPE", INPUT)
    fields: Mapping[str, str] = option(
        "Where messages, prompt, response, reasoning, system, tools or text is. Repeatable.",
        COUNTS,
        "K=PATH",
        INPUT,
        flag="field",
    )

    processor: str | None = option(
        "A family such as qwen2_5_vl, or hf. Default: by --model.", COUNTS, "NAME", MEDIA
    )
    processor_args: Mapping[str, Any] = option(
        "A processor setting. Repeatable.", HASH, "K=V", MEDIA, flag="processor-arg"
    )
    media_preset: str = option(
        "hf (default), llama-factory, qwen-vl-utils or ms-swift.", HASH, "NAME", MEDIA, default="hf"
    )
    media_root: StrPath | None = option(
        "Where media paths start. Default: by the data.", NOTHING, "DIR", MEDIA
    )
    assume_image_size: str | None = option("For URLs and absent files.", HASH, "WxH", MEDIA)
    assume_video_size: str | None = option("The same for a video of N frames.", HASH, "WxHxN@FPS", MEDIA)
    assume_audio_seconds: float | None = option("The same for audio.", HASH, "S", MEDIA)

    max_length: int | Sequence[int] = option(
        "Show what this limit cuts.", REPORT, "N", DECISIONS, least=1, most=LONGEST
    )
    truncate: Literal["right", "left"] = option(
        "The side to cut: right (default) or left.", COUNTS, "SIDE", DECISIONS, default="right"
    )
    thinking_budget: int | Sequence[int] = option(
        "Show what this budget for reasoning cuts.", REPORT, "N", DECISIONS, least=0, most=LONGEST
    )

    def _validate(self) -> None:
        super()._validate()
        for name in self.template_args:
            if name in _NOT_VARIABLES:
                raise TokstatError(f"--template-arg cannot set {name}. {_NOT_VARIABLES[name]}")
        if self.trainer_command and self.trainer_config is not None:
            raise TokstatError("give --trainer-config or a trainer's command, not both.")

    @property
    def has_trainer(self) -> bool:
        return self.trainer is not None or self.has_config or bool(self.trainer_args)

    @property
    def has_config(self) -> bool:
        """A trainer's config or its command line is given, which can list the datasets."""
        return self.trainer_config is not None or bool(self.trainer_command)

    @property
    def limits(self) -> tuple[int, ...]:
        """Each `max_length`, in rising order."""
        return _distinct(self.max_length)

    @property
    def budgets(self) -> tuple[int, ...]:
        """Each `thinking_budget`, in rising order."""
        return _distinct(self.thinking_budget)

    @property
    def now(self) -> datetime.datetime:
        try:
            return datetime.datetime.fromisoformat(str(self.date or datetime.datetime.now()))
        except ValueError:
            raise self._refusal("date", "a date such as 2026-03-14") from None


def _distinct(numbers: Any) -> tuple[int, ...]:
    return tuple(sorted(set(numbers)))


class ReadSettings(CounterSettings):
    """Options for reading files, on top of those for counting a record."""

    split: str | None = option(
        "Of a Hub dataset or a folder, as in train or train[:10%].", COUNTS, "SPLIT", INPUT
    )
    subset: str | None = option("Of the same. Default: by its card.", COUNTS, "NAME", INPUT)
    records_key: str | None = option(
        "A wrapper's list of records, or a workbook's sheet.", COUNTS, "PATH", INPUT
    )
    encoding: str | None = option("Of text files. Default: Unicode.", COUNTS, "NAME", INPUT)
    delimiter: str | None = option("Of CSV files. Default: detected.", COUNTS, "CHAR", INPUT)
    max_record_size: int | float | str = option(
        "Refuse larger records. Default: 64MiB.", COUNTS, "SIZE", INPUT, default="64MiB"
    )
    storage_options: Mapping[str, Any] = option("For the fsspec driver.", NOTHING, python_only=True)

    @property
    def max_record_bytes(self) -> int:
        found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([kmg]?)(?:i?b)?", str(self.max_record_size).lower())
        if not (found and 1 <= (size := float(found[1]) * _UNITS[found[2]]) < 1 << 63):
            raise self._refusal("max_record_size", "a size such as 256MiB")
        return int(size)


class Settings(ReadSettings):
    """Options for a full pass over a dataset."""

    max_samples: int | None = option("Read only the first N records.", COUNTS, "N", INPUT, least=1)
    per_dataset: bool = option(
        "Each PATH replaces one of the config's datasets, in order.", NOTHING, "", TRAINER
    )

    group_by: str | None = option("Statistics for each value of a field.", REPORT, "FIELD", DECISIONS)
    epochs: float | None = option("For tokens, steps and cost.", REPORT, "N", DECISIONS)
    batch_size: int | None = option("Samples in a step.", REPORT, "N", DECISIONS, least=1)
    price_per_million: float | None = option(
        "Of a million training tokens.", REPORT, "PRICE", DECISIONS, least=0
    )

    workers: int | None = option("Processes. Default: all usable cores.", NOTHING, "N", SCALE, least=1)
    shard: str | None = option("Count part I (from 0) of N, for `tokstat merge`.", NOTHING, "I/N", SCALE)
    # Dask replies with pickles, so a scheduler can run code here.
    scheduler: str | None = option(
        "Run on this Dask cluster.", NOTHING, "ADDRESS", SCALE, danger="send data away and run code"
    )
    executor: Any = option("A Dask client or any concurrent.futures.Executor.", NOTHING, python_only=True)
    progress: bool = option("Show a bar on stderr.", NOTHING, python_only=True)

    def _validate(self) -> None:
        super()._validate()
        if self.epochs is not None and not 0 < self.epochs < 1e9:
            raise self._refusal("epochs", "a number above 0")
        if self.group_by == "":
            raise self._refusal("group_by", "a field such as source")
        if self.part and self.max_samples is not None:
            raise TokstatError(
                "--max-samples cannot go with --shard: a shard does not know what came before it."
            )
        if self.per_dataset and not self.has_config:
            raise TokstatError(
                "--per-dataset needs a --trainer-config or a trainer's command that lists them."
            )
        if self.scheduler and self.executor:
            raise TokstatError("pass a scheduler or an executor, not both.")

    @property
    def part(self) -> tuple[int, int] | None:
        """`shard` as its two numbers."""
        if self.shard is None:
            return None
        found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", self.shard.strip())
        if not found or int(found[1]) >= int(found[2]):
            raise self._refusal("shard", "I/N with I from 0 to N-1, as in 0/4")
        return int(found[1]), int(found[2])
