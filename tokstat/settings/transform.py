"""The options of `convert`, `fit` and `mix`."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal

from tokstat.errors import TokstatError
from tokstat.settings.commands import RuleSettings, output_option, record_rule
from tokstat.settings.option import StrPath, option
from tokstat.settings.shared import LONGEST, NOTHING, REPORT, Settings

FITTING, MIXTURE = "Fitting", "Mixture"
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}


class ConvertSettings(Settings):
    output: StrPath | None = output_option("The converted records; - is stdout. Required.", short="-o")
    rejected: StrPath | None = output_option(
        "What the shape cannot hold, with the reason. Default: beside the output."
    )
    to: Literal["messages", "sharegpt", "alpaca", "prompt-completion", "openai", "ids"] | None = option(
        "messages, sharegpt, alpaca, prompt-completion, openai or ids. Default: what the trainer or the "
        "template takes.",
        NOTHING,
        "SHAPE",
        "Conversion",
    )

    def _validate(self) -> None:
        super()._validate()
        if len(self.limits) > (self.to == "ids"):
            raise TokstatError(
                "convert cuts only token ids, at one --max-length. To make records fit, use `tokstat fit`."
            )


class FitSettings(Settings):
    output: StrPath | None = output_option("The records that fit; - is stdout. Required.", short="-o")
    rejected: StrPath | None = output_option("What cannot fit, with the reason. Default: beside the output.")
    # Several are taken, so that a second limit is refused and does not quietly replace the first.
    max_length: int | Sequence[int] = option(
        "The most tokens in a record. Default: the trainer's limit.",
        REPORT,
        "N",
        FITTING,
        least=1,
        most=LONGEST,
        in_tokens=True,
    )
    trim_tool: int | None = option(
        "In long records, shorten tool results to N tokens.", NOTHING, "N", FITTING, least=1, most=LONGEST
    )
    context_turns: int = option(
        "Repeat up to N earlier replies in a piece, untrained.", NOTHING, "N", FITTING, least=0, default=0
    )
    overlap: int = option("Tokens that a document's pieces share.", NOTHING, "N", FITTING, least=0, default=0)
    prefix: str = option("Put this before every document and piece.", NOTHING, "TEXT", FITTING, default="")

    def _validate(self) -> None:
        super()._validate()
        if len(self.limits) > 1:
            raise TokstatError("fit takes one --max-length. To weigh several, use `tokstat analyze`.")
        if self.limits and self.overlap >= self.limits[0]:
            raise self._refusal("overlap", "fewer tokens than --max-length")


class MixSettings(RuleSettings):
    output: StrPath | None = output_option("The mixture; - is stdout. Required.", short="-o")
    budget: int | str | None = option("Its size, as in 200k or 1.5B. Required.", NOTHING, "N", MIXTURE)
    by: Literal["trainable", "tokens", "samples"] = option(
        "What is shared out: trainable (default), tokens or samples.",
        NOTHING,
        "UNIT",
        MIXTURE,
        default="trainable",
    )
    max_repeats: int = option(
        "How often a record may be used. Default: 1.", NOTHING, "N", MIXTURE, least=1, most=LONGEST, default=1
    )
    seed: int = option("For the draw and the order. Default: 0.", NOTHING, "N", MIXTURE, least=0, default=0)
    dedupe: bool = record_rule("Keep one copy of a record: --fail-on duplicate.", "")

    def _validate(self) -> None:
        super()._validate()
        if self.per_dataset:
            raise TokstatError("mix reads all its sources by one dataset's rules. Leave out --per-dataset.")
        for name in ("shard", "max_samples"):
            if getattr(self, name) is not None:
                flag = self.options[name].flag
                raise TokstatError(
                    f"mix draws from all of its sources, so it takes no --{flag}. Lower --budget."
                )

    @property
    def token_flags(self) -> list[str]:
        return ["--budget"] * (self.by != "samples") + super().token_flags

    @property
    def size(self) -> int:
        """`budget` as a number."""
        if self.budget is None:
            raise TokstatError("say how large the mixture is, as in --budget 200k.")
        text = re.sub(r"[,_](?=[0-9]{3}(?![0-9]))", "", str(self.budget).strip().lower())
        found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?(?:e[0-9]{1,2})?) ?([kmbgt]?)", text)
        size = Decimal(found[1]) * _SCALES[found[2]] if found else 0
        if not 1 <= size < LONGEST or size % 1:
            raise self._refusal("budget", "a whole number such as 50000, 200k or 1.5B")
        return int(size)
