"""`TokenCounter`: the one place that joins the stages, from a decoded record to its tokens."""

import os
import threading
from collections.abc import Iterable, Mapping
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any, Self

import numpy as np

from tokstat.backends import Backend
from tokstat.backends.added import WithTokens
from tokstat.errors import RecordError, TokstatError
from tokstat.findings import KINDS, Finding
from tokstat.measure import mapping, view
from tokstat.measure.checks import Checks
from tokstat.measure.label_checks import check_labels
from tokstat.measure.measurement import Measurement
from tokstat.measure.rendering import Rendering
from tokstat.measure.rows import flag_findings, make_rows
from tokstat.measure.serving import ServedFormat
from tokstat.measure.stored_reasoning import StoredReasoning
from tokstat.measure.stored_turns import RENDERED
from tokstat.samples import Document
from tokstat.settings import CounterSettings
from tokstat.sources import ReadOptions
from tokstat.text import plural
from tokstat.tokens.batch import TokenBatch
from tokstat.tokens.counted import SegmentColumns
from tokstat.tokens.turns import Turns
from tokstat.trainers.base import Encoder
from tokstat.trainers.context import Context
from tokstat.trainers.outcome import Outcome
from tokstat.trainers.setup import Recipe, prepare


class TokenCounter:
    """Counts records as the model will see them.

    `model` is a Hub id, a folder, an OpenAI model or a loaded transformers tokenizer. The options are those
    of `tokstat.analyze` that decide how one record is counted. A record is of any shape, a list of messages,
    or a string. A counter can be pickled, and `dataset.map(counter, batched=True)` adds the columns of
    `measure`.

    >>> counter = TokenCounter("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> counter.count([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}])
    34
    """

    def __init__(self, model: Any = None, **options: Any) -> None:
        settings = CounterSettings(model=model, **options)
        # Without a config that lists datasets, the records that it will be given are the one dataset.
        given = None if settings.has_config else ()
        self._open(*prepare(Context(settings, ReadOptions(), given)))

    @classmethod
    def _of(cls, recipe: Recipe, notices: Iterable[str] = ()) -> Self:
        counter = cls.__new__(cls)
        counter._open(recipe, notices)
        return counter

    def __reduce__(self) -> tuple[Any, ...]:
        return open_counter, (self.recipe, self.notices)

    def __repr__(self) -> str:
        return f"TokenCounter({self.recipe.model.tokenizer.name!r}, method={self.recipe.model.method!r})"

    def _open(self, recipe: Recipe, notices: Iterable[str]) -> None:
        self.recipe, self.notices = recipe, [*notices]
        model, tokenizer = recipe.model, recipe.model.tokenizer
        self._lock = threading.Lock()  # A compiled template holds the state of its render.
        own = tokenizer.open()
        self.backend: Backend = own
        if model.lacking_tokens:
            self.backend = WithTokens(
                own, model.lacking_tokens, tokenizer.vocabulary_size, tokenizer.added_tokens
            )
        special = {*filter(str.strip, tokenizer.special_tokens)} - {*model.media.tokens, *model.tags}
        self._checks = Checks(model.tags, special)
        self._rendering = Rendering(recipe, self.backend, own, self._checks.special)
        self._encoders: dict[int, Encoder] = {}
        self.encoder(0)  # A template that cannot be used shows at once.

    def encoder(self, dataset: int) -> Encoder:
        """Internal. How the trainer reads, renders, masks and cuts the records of one of its datasets."""
        if dataset not in self._encoders:
            self._encoders[dataset] = self.recipe.trainer.datasets[dataset].open(self._rendering.setup)
        return self._encoders[dataset]

    def count(self, record: Any) -> int:
        """The record's tokens; of a pair, those of the longer side. Raises `RecordError` for a bad record.

        >>> TokenCounter("HuggingFaceTB/SmolLM2-135M-Instruct").count("Hello world")
        2
        """
        return int(self._measure_one(record).counted.total.max())

    def measure(self, record: Any) -> dict[str, Any]:
        """The record's per-sample row, less its place. A bad record has an `error`, and None for counts.

        >>> counter = TokenCounter("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> row = counter.measure({"prompt": "Two eights?", "completion": "Sixteen."})
        >>> row["prompt"] + row["completion"] == row["total"], row["error"]
        (True, None)
        """
        return {name: values[0] for name, values in self._columns([record]).items()}

    def inspect(self, record: Any, side: str | None = None) -> dict[str, Any]:
        """The record token by token, as `tokstat expand --json` prints it.

        Raises `RecordError` for a bad record. `side` is `chosen` or `rejected`: by default, the longer.

        >>> counter = TokenCounter("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> tokens = counter.inspect({"question": "Two eights?", "answer": "Sixteen."})["tokens"]
        >>> "".join(token["text"] for token in tokens if token["message"] == 1 and token["part"] == "body")
        'Sixteen.'
        """
        if side not in (None, "chosen", "rejected"):
            raise TokstatError(f"side takes chosen or rejected, not {side!r}.")
        return view.inspect(self._measure_one(record), side, self.recipe, self.backend, self.notices)

    def __call__(self, batch: Mapping[str, Any]) -> Any:
        """For `datasets.Dataset.map`. Columns such as `text` and `prompt` get the suffix `_tokens`."""
        return mapping.add_columns(batch, self._columns)

    def _as_record(self, record: Any) -> Any:
        """A bare text or list gets the column that a named trainer looks for."""
        if self.recipe.facts and isinstance(record, str | list):
            return {"text" if isinstance(record, str) else "messages": record}
        return Document(record, "text") if isinstance(record, str) else record

    def _measure_one(self, record: Any) -> Measurement:
        measured = self.measure_batch([self._as_record(record)], os.getcwd())
        if measured.errors:
            raise measured.errors[0]
        return measured

    def _columns(self, records: list[Any]) -> dict[str, list[Any]]:
        measured = self.measure_batch([*map(self._as_record, records)], os.getcwd())
        rows = make_rows(measured, self.recipe, True)
        flag_findings(rows, measured, self.recipe.model.tokenizer.context)
        return rows.columns()

    def measure_batch(self, values: list[Any], folder: str | None, dataset: int = 0) -> Measurement:
        """Internal. `values` are decoded records, at least one.

        `folder` is where relative media paths start, and `dataset` is their index among a trainer's.
        """
        result = self.count_batch(values, folder, dataset)
        with self._lock:
            served = self._served
        for sequence, finding in self._checks.run(result.sides, result.counted.turns):
            # The markers of a prompt that is rendered already are meant as control tokens.
            if finding.code != "special_token" or RENDERED not in result.sequences[sequence].findings:
                result.add_finding(sequence, finding)
        result.batch_findings += check_labels(result.outcome, self._rendering.control, self.recipe.trainer)
        result.batch_findings += served.check(result.counted) if served else ()
        return result

    def count_batch(self, values: list[Any], folder: str | None, dataset: int) -> Measurement:
        """Internal. As `measure_batch` without the step Check, where no finding is reported."""
        return self.count_rendered(self.render_batch(values, folder, dataset), dataset)

    def render_batch(self, values: list[Any], folder: str | None, dataset: int) -> Measurement:
        """Internal. The steps before tokenizing."""
        with self._lock:
            return self._rendering.render_batch(values, folder, self.encoder(dataset))

    def count_rendered(self, result: Measurement, dataset: int) -> Measurement:
        """Internal. Adds the tokens to `result`, and what the trainer makes of them."""
        self._tokenize(result)
        result.outcome = outcome = Outcome.of(result.counted, self.encoder(dataset), self.recipe.trainer)
        for code, sequences, describe, _ in outcome.findings:
            for sequence in sequences.tolist() if KINDS[code].severity == "error" else ():
                result.errors.setdefault(result.record_of(sequence), RecordError(describe(sequence), code))
        result.batch_findings += outcome.findings
        if self.recipe.is_estimate:
            result.estimates += range(len(result.sequences))
        return result

    def _tokenize(self, result: Measurement) -> None:
        model, columns = self.recipe.model, SegmentColumns(result.sequences)
        turns = Turns(result.sides, model.tags)
        reasoning = StoredReasoning(turns, columns, model.tokenizer.splits_before_spaces)
        result.counted = counted = TokenBatch(
            columns, self.backend, reasoning.cuts, result.sides, turns, result.rejected, result.prompts
        )
        result.reasoning_owners = reasoning.owners
        result.reasoning_tokens = reasoning.count(counted, self.backend)
        for sequence, error in counted.errors.items():
            result.errors[result.record_of(sequence)] = error
        if model.tokenizer.unknown_id is not None:
            result.unknown_tokens = unknown = counted.occurrences(model.tokenizer.unknown_id)
            for sequence in np.flatnonzero(unknown).tolist():
                share = f"{unknown[sequence]:,} of {plural(int(counted.total[sequence]), 'token')}"
                message = f"{share} stand for text that the vocabulary lacks"
                result.add_finding(sequence, Finding("unknown_tokens", message))

    @cached_property
    def _served(self) -> ServedFormat | None:
        trainer, setup = self.recipe.trainer, self._rendering.setup
        return (
            ServedFormat(trainer, self.encoder(0).render, setup, self.backend)
            if trainer.prompt_format and setup.templates
            else None
        )


# So that `help` and editors show the options.
TokenCounter.__signature__ = Signature(  # type: ignore[attr-defined]
    [
        Parameter("model", Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=Any),
        *(parameter for parameter in CounterSettings.parameters() if parameter.name != "model"),
    ]
)


def open_counter(recipe: Recipe, notices: Iterable[str] = ()) -> TokenCounter:
    """A counter for a recipe that has been prepared already, as in a worker."""
    return TokenCounter._of(recipe, notices)
