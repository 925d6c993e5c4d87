"""What a worker does for `tokstat convert`, and for a `mix` of several shapes: it writes records anew."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tokstat.conversation import Conversation
from tokstat.errors import RecordError
from tokstat.formats import Codec, Parser, make_parser, other_columns
from tokstat.formats.codec import beside, with_markers
from tokstat.formats.edits import text_of
from tokstat.formats.media_writers import MediaForm, with_sources
from tokstat.formats.values import Record
from tokstat.formats.writers import WRITERS, MessagesWriter
from tokstat.measure.counter import TokenCounter
from tokstat.measure.digest import digest
from tokstat.measure.loaded_values import mark_changed
from tokstat.measure.measurement import Measurement
from tokstat.run.reading import Task
from tokstat.samples import Document, Pair, Passages, Sample, TokenIds, messages_of, with_sides
from tokstat.sources import Batch
from tokstat.sources.converters import JSON, TABLES
from tokstat.sources.sink import encode
from tokstat.trainers.loader import Loader
from tokstat.transform.law import differs, lacks_prompt, loss_in_conversion, reads_as
from tokstat.transform.measured import records_of
from tokstat.transform.media_paths import moved_values, with_images_read
from tokstat.transform.records import WrittenBatch
from tokstat.transform.repairs import MessageStyle, restructure, without_bos
from tokstat.transform.text_parts import PartJoiner

_NO_TEMPLATE = (
    "the first record's prompt is a string, so the trainer would not put this one in the chat template. "
    "Pass --to prompt-completion to make lists of messages of all"
)
_UNREAD_LABEL = (
    "it is a labelled completion, and outside KTO the trainer would train it whatever its label says. "
    "Convert such records on their own, for KTO"
)
_OWN_COLUMNS = (
    "the config names its columns, and would not read it in the shape of --to. "
    "Leave out --to, or leave out the config and name the columns with --field"
)
_WITH_MARKERS = ("sharegpt", "alpaca")
"""These shapes have no parts, so their media is always in columns."""


@dataclass
class Conversion:
    """One record on its way to another shape."""

    stored: Any
    record: Any
    """What is to be written, or a `RecordError`."""
    sample: Sample | None = None
    """What the record says, if it is written anew."""
    columns: Record = field(default_factory=dict)
    """Its other columns."""
    repairs: set[str] = field(default_factory=set)
    stand_in: Any = None
    """The record without its media, which is measured in its place if the model has no processor."""
    is_final: bool = False
    """It is refused for a reason that no repair changes."""


@dataclass(frozen=True)
class ShapeConverter:
    to: str | None
    """The name of a writer, or None for the trainer's."""
    format: str | None
    fields: Mapping[str, str]
    """With `format`, how the input is read."""
    target: str | None = None
    """The output's folder, if relative media paths start at a file's own."""
    has_media: bool = False
    """The data begins with media, so all contents are best lists of parts."""
    container: str = "jsonl"
    """Of the output. In a table, embedded media need not become text."""
    loader: Loader | None = None
    """The trainer's, which will load the output and not the input."""
    is_configured: bool = False
    """The inputs are the datasets of the trainer's config, which says what of a record is trained."""

    def first_record(self, stored: Any, keeps_strings: bool = True) -> Any:
        """How the output will begin, in TRL's columns, for a trainer whose rules depend on that."""
        columns = dict(stored) if isinstance(stored, Mapping) else {}
        with suppress(RecordError):
            sample = make_parser(self.format, self.fields)(stored)
            sample = MediaForm().apply(sample, holds_bytes=True, in_columns=not self.to)[0]
            if self.to:
                return WRITERS[self.to](sample, columns)
            if keeps_strings and _is_strings(stored, sample):
                return stored
            has_prompt = bool(_prompt_columns(stored))
            has_replies = isinstance(sample, Conversation) and (sample.completion_start or 0) > 2
            splits_prompt = has_prompt or has_replies or sample.sides[0].shape == "prompt-completion"
            return MessagesWriter(splits_prompt)(sample, columns)
        return stored

    def __call__(self, counter: TokenCounter, batch: Batch, task: Task) -> tuple[Measurement, WrittenBatch]:
        measured, conversions = self.convert(counter, batch, task)
        result = WrittenBatch(task.dataset, [None] * len(conversions))
        tally, columns = result.counts, set[str]()
        for at, (one, read) in enumerate(zip(conversions, records_of(measured), strict=True)):
            if not read.error:
                result.records[at] = encode(one.record)
                columns.update(one.record)
                tally["uncounted_media"] += one.stand_in is not None
                tally[f"shape:{(one.sample or read.sample).sides[0].shape}"] += 1
                tally.update(f"repair:{name}" for name in one.repairs)
        tally["understood"] = sum(one.sample is not None for one in conversions)
        tally.update(f"column:{name}" for name in columns)
        tally.update(_figures(measured))
        result.reject(batch, {at: str(error) for at, error in measured.errors.items()}, "convert")
        return measured, result

    def convert(
        self,
        counter: TokenCounter,
        batch: Batch,
        task: Task,
        is_alike: Callable[[Any, Any], bool] | None = None,
    ) -> tuple[Measurement, list[Conversion]]:
        """The measurement is that of the written records, and has an error for each that must not be.

        A record stays as it is stored if `is_alike` says so of it and its new form.
        """
        codec, parse = counter.encoder(task.dataset).codec, make_parser(self.format, self.fields)
        joiner = PartJoiner(partial(_rendered, counter, codec, task))
        codec = codec._replace(write=WRITERS[self.to]) if self.to else codec
        style = MessageStyle.probe(partial(_rendered, counter, codec, task), self.has_media)
        values, folder = moved_values(batch.values, task, self.target, parse)
        if not codec.media.paths:
            parse = partial(_with_files, parse, counter.recipe.model.media.root, folder)
        trainer = counter.recipe.trainer
        reads_labels = trainer.infers_labels or trainer.stage == "kto"
        conversions = [
            self._start(stored, parse, codec, style, joiner, is_alike, reads_labels) for stored in values
        ]
        measured = self._read_back(counter, conversions, folder, task.dataset)
        bos, changed = counter.recipe.model.tokens.get("bos_token"), False
        for at, one in enumerate(conversions):
            if (sample := one.sample) is None or one.is_final:
                continue
            made: list[str] = []
            if not is_alike and at in measured.errors and _lacks_processor(counter, codec, one):
                if counter.recipe.model.method == "template" and not (
                    style.takes_parts or self.to == "openai"
                ):
                    one.record = self._write(codec, style, sample, one.columns, as_markers=True)
                one.sample, changed = _without_media(sample), True
                one.stand_in = self._write(codec, style, one.sample, one.columns)
                continue
            if at in measured.errors:
                sample, made = restructure(sample)
            elif bos and _doubles_bos(measured, at, bos):
                sample, made = without_bos(sample, bos), ["double_bos"]
            if made and sample != one.sample:
                one.sample, changed = sample, True
                one.record = self._write(codec, style, sample, one.columns)
                one.repairs.update(made)
        if changed:
            measured = self._read_back(counter, conversions, folder, task.dataset)
        for at, one in enumerate(conversions):
            if one.sample and at not in measured.errors:  # A copy is known by what it was, in any shape.
                measured.digests[at] = digest(one.sample, one.stored, folder)[0]
                measured.findings[at] = [*one.sample.sides[0].findings, *measured.findings.get(at, ())]
        if self.container in JSON:
            written = Batch([one.stand_in or one.record for one in conversions], container=self.container)
            mark_changed(counter, self.loader, written, folder, task.dataset, sets_types=False)
            batch.estimated = written.estimated
            batch.notices += [f"once it is converted, {notice}" for notice in written.notices]
        return measured, conversions

    def _start(
        self,
        stored: Any,
        parse: Parser,
        codec: Codec,
        style: MessageStyle,
        joiner: PartJoiner,
        is_alike: Callable[[Any, Any], bool] | None,
        reads_labels: bool,
    ) -> Conversion:
        if isinstance(stored, RecordError):
            return Conversion(stored, stored)
        try:
            sample = with_sources(parse(stored), stored)
        except RecordError as error:  # A trainer's config can name columns that tokstat does not know.
            if (self.to and (self.format or self.fields)) or not _reads(codec, stored):
                return Conversion(stored, error)
            if is_alike and lacks_prompt(codec.read(stored)):  # The config describes another source.
                return Conversion(stored, error)
            return Conversion(stored, RecordError(_OWN_COLUMNS) if self.to else stored)
        if isinstance(sample, TokenIds | Passages) and not self.to:  # These have no other shape.
            return Conversion(stored, stored)
        columns = other_columns(stored, self.format, self.fields, in_turns=True)
        if sample.sides[0].shape == "kto" and not reads_labels:
            if self.is_configured and not self.to and _reads(codec, stored):
                return Conversion(stored, stored)
            return Conversion(stored, RecordError(_UNREAD_LABEL), sample, is_final=True)
        if not (codec.is_templated or self.to or _is_strings(stored, sample)):
            return Conversion(stored, RecordError(_NO_TEMPLATE), sample, is_final=True)
        repairs = {*style.repairs(sample)}
        try:
            if (joined := joiner.join(stored, columns)) is not stored:
                sample, repairs = with_sources(parse(joined), stored), {*repairs, "text_parts"}
        except RecordError as error:
            return Conversion(stored, error, sample, is_final=True)
        record = self._write(codec, style, sample, columns)
        if not (self.to or self.format or self.fields) and (
            (is_alike and is_alike(stored, record) and _reads(codec, stored))
            or (columns and _reads_any(codec, stored, columns, sample))
        ):
            return Conversion(stored, stored)
        return Conversion(stored, record, sample, columns, repairs)

    def _write(
        self, codec: Codec, style: MessageStyle, sample: Sample, columns: Record, as_markers: bool = False
    ) -> Any:
        """A record, or a `RecordError`. With `as_markers`, media is a marker in the text and not a part."""
        try:
            sample, sizes = codec.media.apply(
                sample, self.container in TABLES, as_markers or self.to in _WITH_MARKERS
            )
            sample = with_markers(sample) if as_markers else sample
            others = beside(sizes, columns)
            return beside(codec.write(style.apply(sample), others), others, codec.reserved)
        except RecordError as error:
            return error.with_traceback(None)

    def _read_back(
        self, counter: TokenCounter, conversions: list[Conversion], folder: str | None, dataset: int
    ) -> Measurement:
        measured = counter.measure_batch([one.stand_in or one.record for one in conversions], folder, dataset)
        for at, (one, read) in enumerate(zip(conversions, records_of(measured), strict=True)):
            if one.sample is None or read.error:
                continue
            fault = loss_in_conversion(one.sample, read, not counter.recipe.trainer.infers_labels)
            if self.to in (None, "messages", "prompt-completion"):  # The template must take these as stored.
                causes = {"reshaped": "the template raises unless", "lost_turn": "a turn would be lost"}
                found = (own for own in measured.findings.get(at, ()) if own.code in causes)
                fault = fault or next((f"{causes[own.code]}: {own.message}" for own in found), None)
            if _is_rendered(one.sample, counter) and not isinstance(one.record.get("prompt"), str):
                fault = "its text is in the model's chat format already, and would be put in it twice"
            if fault:
                measured.errors[at] = RecordError(fault)
        return measured


def _with_files(parse: Parser, root: str | None, folder: str | None, stored: Any) -> Sample:
    return with_images_read(parse(stored), root, folder)


def _prompt_columns(stored: Any) -> list[Any]:
    """The values of TRL's columns for a prompt and its completions, if the record has those."""
    keys = ("prompt", "completion", "chosen", "rejected")
    own = [stored[key] for key in keys if key in stored] if isinstance(stored, Mapping) else []
    return own if len(own) > 1 and "prompt" in stored else []


def _is_strings(stored: Any, sample: Sample) -> bool:
    """Whether TRL takes all that the record says as it is stored, without the chat template."""
    return {*map(type, _prompt_columns(stored))} == {str} and len(messages_of(sample.sides[0])) == 2


def _rendered(counter: TokenCounter, codec: Codec, task: Task, sample: Conversation) -> str:
    """For a probe. A trainer of pairs or of labelled completions is shown it as one of those."""
    *prompt, reply = sample.messages
    start = replace(sample, completion_start=len(prompt))
    other = replace(start, messages=[*prompt, reply | {"content": prompt[0]["content"]}])
    records = []
    for one in (sample, Pair(start, other), replace(start, shape="kto")):
        with suppress(RecordError):
            records.append(codec.write(one, {"label": True}))
    measured = counter.measure_batch(records or [None], task.folder, task.dataset)
    for at, segments in enumerate(measured.sequences[: len(records)]):
        if at not in measured.errors and all(found.code != "reshaped" for found in segments.findings):
            return segments.text
    return ""


def _reads(codec: Codec, stored: Any) -> bool:
    try:
        return bool(codec.read(stored))
    except RecordError:
        return False


def _reads_any(codec: Codec, stored: Any, columns: Record, usual: Sample) -> bool:
    """Whether the trainer's config reads one of these other columns, and so knows the record better."""
    try:
        sample = codec.read(stored)
    except RecordError:
        return False
    if not isinstance(stored, Mapping) or not differs(usual, sample):
        return False
    return not reads_as(sample, {key: one for key, one in stored.items() if key not in columns}, codec.read)


def _lacks_processor(counter: TokenCounter, codec: Codec, conversion: Conversion) -> bool:
    """Whether the new record reads with all its media, for which no number of tokens is known."""
    sample, model = conversion.sample, counter.recipe.model
    if model.processor or model.method == "openai" or not sample or not _reads(codec, conversion.record):
        return False
    meant, read = ([len(side.media) for side in one.sides] for one in (sample, codec.read(conversion.record)))
    return any(meant) and meant == read


def _without_media(sample: Sample) -> Sample:
    return with_sides(sample, (replace(side, media=()) for side in with_markers(sample).sides))


def _is_rendered(sample: Sample, counter: TokenCounter) -> bool:
    """Whether a prompt that was stored as a string opens with one of the model's control tokens."""
    side, model = sample.sides[0], counter.recipe.model
    if not isinstance(side, Conversation) or side.stored_messages is not None or side.media:
        return False
    text = text_of(side.messages[0])
    if not text.startswith(("<", "[")):
        return False
    opening = tuple(token for token in model.tokenizer.special_tokens if token in text[:200])
    return text.startswith(opening) and sum(map(text.count, opening)) > 1


def _doubles_bos(measured: Measurement, at: int, bos: str) -> bool:
    """Whether the text begins with the BOS token, although the tokenizer or the template adds one."""
    side = measured.sides[at]
    text = side.text if isinstance(side, Document) else "".join(map(text_of, messages_of(side)[:1]))
    if not text.startswith(bos):
        return False
    ids = measured.counted.ids(at)
    return measured.sequences[at].text.count(bos) > 1 or (len(ids) > 1 and bool(ids[0] == ids[1]))


def _figures(measured: Measurement) -> Counter[str]:
    """Of the written records: what the trainer keeps after its cut, on all their sides."""
    counted, outcome = measured.is_counted[measured.records], measured.outcome
    return Counter(
        written=int(measured.is_counted.sum()),
        tokens=int(outcome.kept[counted].sum()),
        trainable=int(outcome.kept_trained[counted].sum()),
    )
