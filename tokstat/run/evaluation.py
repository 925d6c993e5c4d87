"""Reading the evaluation sets of `--against`."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokstat.errors import RecordError, TokstatError
from tokstat.formats import UnknownShape, lookup, make_parser, strings
from tokstat.formats.dialects import holds_turns
from tokstat.measure.leaks import Evaluation, EvaluationRecord, prompt_texts
from tokstat.run.reading import Reading
from tokstat.samples import Document, Side, TokenIds
from tokstat.settings import Settings
from tokstat.sources import Input, ReadOptions, Selection, is_array
from tokstat.text import excerpt, plural

_RECORDS_TO_A_PROMPT = 10
"""With this many, the prompts are instructions, and the questions are in a column that was not read."""


def read_evaluation(
    inputs: Sequence[Input], options: ReadOptions, settings: Settings
) -> tuple[Evaluation, list[str]]:
    """With notices. What cannot be read cannot be looked for, so any such record ends the run."""
    reader, options = _PromptReader(settings), replace(options, delimiter=None, records_key=None)
    evaluation = Evaluation.of(record for source in inputs for record in reader.read(source, options))
    if not (evaluation.excerpts or evaluation.with_media):
        raise TokstatError(f"--against {inputs[0].name} holds no prompt with any letters to compare.")
    if reader.unseen:
        raise TokstatError(f"--against-field {min(reader.unseen)}: no evaluation record has that column.")
    if not (empty := evaluation.without_prompt):
        return evaluation, []
    return evaluation, [
        f"--against: no prompt to look for in {plural(len(empty), 'record')}, such as {empty[0]}."
    ]


class _PromptReader:
    def __init__(self, settings: Settings) -> None:
        self._paths: Sequence[str] = getattr(settings, "against_field", ())
        self.unseen = {*self._paths}
        """Those of the paths that no record has had so far."""
        self._detect = make_parser()
        is_told = settings.format or settings.fields
        self._as_the_data = make_parser(settings.format, settings.fields) if is_told else None

    def read(self, source: Input, options: ReadOptions) -> Iterator[EvaluationRecord]:
        has_prompt, count, partly_read, example = False, 0, Counter[int](), None
        for value, place in _values(source, options):
            count += 1
            try:
                named = self._named_texts(value)
                side = self._parse(value) if named is None else Document("\n".join(named), "text")
            except RecordError as error:
                cause = error.cause if isinstance(error, UnknownShape) else error
                raise TokstatError(f"--against {place}: {cause}. {_advice(value)}") from error
            texts = prompt_texts(side)
            has_prompt = has_prompt or bool(side.media) or any(map(str.strip, texts))
            if (
                isinstance(value, Mapping)
                and any(finding.code == "unread_column" for finding in side.findings)
                and not side.media
            ):
                partly_read[hash(tuple(texts))] += 1
                example = {key: item for key, item in value.items() if item not in texts}
            columns = named or _joined_columns(value, texts)
            yield EvaluationRecord(side, [one for one in columns if one not in texts], place)
        if not has_prompt:
            raise TokstatError(
                f"--against {source.name} holds no prompt. "
                "Name a file of questions or texts, or their column with --against-field."
            )
        if partly_read.total() >= max(_RECORDS_TO_A_PROMPT * len(partly_read), count / 2):
            raise TokstatError(
                f"--against {source.name}: {partly_read.total():,} records have only "
                f"{plural(len(partly_read), 'prompt')}, and text in another column. {_advice(example)}"
            )

    def _named_texts(self, value: Any) -> list[str] | None:
        """Those in the columns of `--against-field`, if the record has any of these."""
        if isinstance(value, RecordError):
            raise value
        named = {path: cell for path in self._paths if (cell := lookup(value, path)) is not None}
        self.unseen -= named.keys()
        texts = (
            prompt_texts(self._detect({"messages": cell}).sides[0]) if holds_turns(cell) else strings(cell)
            for cell in named.values()
        )
        return [text for own in texts for text in own] if named else None

    def _parse(self, value: Any) -> Side:
        if self._as_the_data:  # An evaluation set is seldom stored like the data, so that is only tried.
            with suppress(RecordError):
                return self._as_the_data(value).sides[0]
        if isinstance(side := self._detect(value).sides[0], TokenIds):
            raise RecordError("the record holds token ids, and only text can be looked for")
        return side


def _joined_columns(value: Any, texts: list[str]) -> list[str]:
    """The columns that were joined into a turn, as Alpaca's instruction and input are."""
    return [
        cell
        for cell in (value.values() if isinstance(value, Mapping) else ())
        if isinstance(cell, str)
        and any(text.startswith(f"{cell}\n") or text.endswith(f"\n{cell}") for text in texts)
    ]


def _advice(value: Any) -> str:
    """It names the record's first long column, since a question tends to come before its answer."""
    columns = value.items() if isinstance(value, Mapping) else ()
    sizes = {str(key): max(map(len, strings(cell)), default=0) for key, cell in columns}
    longest = max(sizes.values(), default=0)
    if not longest:
        return "Repair or remove it."
    name = next(key for key, size in sizes.items() if 2 * size >= longest)
    return f"Name the column of its prompts, as in --against-field {shlex.quote(excerpt(name))}."


def _values(source: Input, options: ReadOptions) -> Iterator[tuple[Any, str]]:
    reading = Reading([([Selection([source])], None)], options)
    try:
        for index, record in enumerate(reading.records()):
            has_index = record.line == 1 and is_array(record.batch.container)
            yield record.value, f"{source.name}:{record.line}" + f", index {index}" * has_index
    except TokstatError as error:
        raise TokstatError(f"--against {error}") from error
