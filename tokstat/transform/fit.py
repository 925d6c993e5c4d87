"""What a worker does for `tokstat fit`: it makes the long records of a batch fit the limit."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from operator import is_
from typing import Any

from tokstat.conversation import Conversation, Message
from tokstat.errors import RecordError, TokstatError
from tokstat.formats.codec import with_messages
from tokstat.formats.edits import with_texts
from tokstat.measure.counter import TokenCounter
from tokstat.measure.measurement import Measurement
from tokstat.roles import RESULT_ROLES
from tokstat.run.reading import Task
from tokstat.samples import Document, Pair, Passages, Sample, TokenIds, kind_of_sample, messages_of
from tokstat.segments import TEMPLATE
from tokstat.sources import Batch
from tokstat.sources.column_types import Keys, change_at
from tokstat.sources.sink import encode, to_cell
from tokstat.transform import trim
from tokstat.transform.law import train_alike
from tokstat.transform.measured import records_of
from tokstat.transform.media_paths import measure_moved
from tokstat.transform.offsets import token_offsets
from tokstat.transform.pieces import (
    Cutter,
    LongRecord,
    cut_conversation,
    cut_document,
    keep_whole,
    trained_replies,
)
from tokstat.transform.records import Replacement, WrittenBatch, stored_lines

_OWN_COLUMNS = ("fit_origin", "fit_reason")
_SLACK = 8
"""How far a text's own count can be from that of its message's segments, which include a header."""
_NAMES = {Pair: "a preference pair", TokenIds: "a record of token ids", Passages: "an embedding row"}


@dataclass(frozen=True)
class Fitter:
    limit: int
    trim_tool: int | None = None
    context_turns: int = 0
    overlap: int = 0
    prefix: str = ""
    target: str | None = None
    """The output's folder, if relative media paths start at a file's own."""
    mixed: tuple[Keys, ...] = ()
    """Places that must be JSON text. The writer would see to that, but alone and in a second pass."""

    def _measure(
        self, counter: TokenCounter, stored: list[Any], task: Task
    ) -> tuple[Measurement, list[Any], str | None]:
        values = stored
        for place in self.mixed:
            changed = (change_at(value, place, to_cell) for value in values)
            values = [old if new == old else new for old, new in zip(values, changed, strict=True)]
        result = measure_moved(counter, values, task, self.target)
        if all(map(is_, values, stored)) or train_alike(
            counter, stored, values, task.folder, task.dataset, result[0]
        ):
            return result
        return measure_moved(counter, stored, task, self.target)

    def __call__(self, counter: TokenCounter, batch: Batch, task: Task) -> tuple[Measurement, WrittenBatch]:
        measured, values, folder = self._measure(counter, batch.values, task)
        codec, lines = counter.encoder(task.dataset).codec, stored_lines(batch)
        result, longs = WrittenBatch(task.dataset, [None] * len(values)), dict[int, LongRecord]()
        tally, failures = result.counts, {at: str(error) for at, error in measured.errors.items()}
        for at, record in enumerate(records_of(measured)):
            if at in failures:
                continue
            sample, is_long = record.sample, record.total > self.limit
            tally["trainable_input"] += record.trainable
            tally["trainable_drop"] += 0 if is_long else record.trainable
            if is_long or (isinstance(sample, Document) and not sample.text.startswith(self.prefix)):
                replies = sum(trained_replies(record).values()) if _splits(sample, counter) else 0
                tally.update(long=int(is_long), replies=replies)
                longs[at] = LongRecord(_without_own_columns(values[at]), sample, record, codec, self.limit)
            else:
                is_stored = lines and values[at] is batch.values[at] and isinstance(lines[at], bytes)
                result.records[at] = lines[at] if lines and is_stored else encode(values[at])
                tally["unchanged"] += 1
                tally["unchanged_tokens"] += record.total
                tally["trainable_fit"] += record.trainable
        truncated = measured.outcome.at(self.limit).kept_trained
        tally["trainable_truncate"] = int(truncated[measured.is_counted[measured.records]].sum())

        if self.trim_tool is not None:
            _trim_results(counter, [*longs.values()], self.trim_tool)
        failures |= _run(dict(self._cutters(counter, longs)), counter, folder, task.dataset)
        for at, long in longs.items():
            if at not in failures and not long.kept:
                failures[at] = long.rejected[0][1]
            elif at not in failures:
                # A bare list of messages has no place for an origin.
                pieces = [
                    (encode(one), more if isinstance(one, dict) else None) for one, _, more in long.kept
                ]
                result.records[at] = Replacement(pieces, [(encode(one), why) for one, why in long.rejected])
                _add_up(tally, long)
        result.reject(batch, failures, "fit")
        return measured, result

    def _cutters(self, counter: TokenCounter, longs: dict[int, LongRecord]) -> Iterator[tuple[int, Cutter]]:
        documents = {}
        for at, long in longs.items():
            if isinstance(sample := long.sample, Document):
                documents[at] = sample
            elif isinstance(sample, Conversation) and _splits(sample, counter):
                yield at, cut_conversation(long, sample, self.context_turns)
            else:
                is_prompt = kind_of_sample(sample) == "prompts"
                yield (
                    at,
                    keep_whole(long, _NAMES.get(type(sample), "a prompt" if is_prompt else "a KTO record")),
                )
        texts = [document.text.removeprefix(self.prefix) for document in documents.values()]
        each = zip(documents.items(), token_offsets(counter.backend, texts, self.limit), strict=True)
        for (at, document), offsets in each:
            room = self._room(counter, longs[at])
            yield at, cut_document(longs[at], document, offsets, room, self.overlap, self.prefix)

    def _room(self, counter: TokenCounter, long: LongRecord) -> int:
        """The tokens that the text of a document's piece is planned to have."""
        special = int(long.original.measured.counted.breakdown[long.original.at, TEMPLATE])
        room = self.limit - special - (counter.backend.count(self.prefix) if self.prefix else 0)
        room -= min(2, room // 8)  # The words at either end can tokenize differently once they are cut out.
        if room <= self.overlap:
            raise TokstatError(
                f"--max-length {self.limit} leaves no room for new text beside the special tokens, --prefix "
                "and --overlap of a document's piece. Raise the limit, or lower those."
            )
        return room


def _splits(sample: Sample, counter: TokenCounter) -> bool:
    """KTO's label judges one completion, so its record is not split."""
    return kind_of_sample(sample) == "conversations" and counter.recipe.trainer.stage != "kto"


def _without_own_columns(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    return {key: value for key, value in stored.items() if key not in _OWN_COLUMNS}


def _trim_results(counter: TokenCounter, longs: list[LongRecord], limit: int) -> None:
    """Shorten each text of a tool result that has more than `limit` tokens."""
    if limit < (least := trim.shortest(counter.backend)):
        raise TokstatError(f"--trim-tool {limit} leaves no room for the mark. Pass {least} or more.")
    texts: dict[str, None] = {}
    for long in longs:
        messages, *others = map(messages_of, long.sample.sides)
        sizes = long.original.message_sizes() or [limit] * len(messages)
        large = [one for one, size in zip(messages, sizes, strict=True) if size > limit - _SLACK]
        for message in [*large, *(one for other in others for one in other)]:
            texts.update(dict.fromkeys(_result_texts(message)))
    listed = [*texts]
    trimmed = {listed[at]: one for at, one in trim.trim(counter.backend, listed, limit).items()}
    for long in longs if trimmed else ():
        _apply_trimming(long, trimmed)


def _result_texts(message: Message) -> list[str]:
    if message["role"] not in RESULT_ROLES:
        return []
    content = message["content"]
    return [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]


def _apply_trimming(long: LongRecord, trimmed: dict[str, trim.Trimmed]) -> None:
    changes, places = dict[str, str](), set[int]()
    for number, side in enumerate(long.sample.sides):
        for at, message in enumerate(messages_of(side)):
            if found := {text: trimmed[text] for text in _result_texts(message) if text in trimmed}:
                changes |= {text: one.text for text, one in found.items()}
                places.add(at)
                long.saved |= {} if number else {at: sum(one.saved for one in found.values())}
    if changes:
        long.stored, long.trimmed = with_texts(long.stored, changes, long.codec.read), len(places)
        long.sample = with_messages(
            long.sample,
            lambda turns: [
                with_texts(one, changes) if changes.keys() & _result_texts(one) else one for one in turns
            ],
        )


def _run(
    cutters: dict[int, Cutter], counter: TokenCounter, folder: str | None, dataset: int
) -> dict[int, str]:
    """Measure what the cutters ask for until all are done. Gives the reason of each that gave up."""
    failures: dict[int, str] = {}
    answers: dict[int, Any] = dict.fromkeys(cutters)
    while answers:
        asked: dict[int, list[Any]] = {}
        for at, answer in answers.items():
            try:
                asked[at] = cutters[at].send(answer)
            except StopIteration:
                pass
            except RecordError as error:
                failures[at] = str(error)
        pieces = [piece for own in asked.values() for piece in own]
        measured = iter(records_of(counter.count_batch(pieces, folder, dataset)) if pieces else ())
        answers = {at: [next(measured) for _ in own] for at, own in asked.items()}
    return failures


def _add_up(tally: Counter[str], long: LongRecord) -> None:
    tally.update(
        rewritten=1,
        split=int(len(long.kept) + len(long.rejected) > 1),
        pieces=len(long.kept),
        piece_tokens=sum(read.total for _, read, _ in long.kept),
        trainable_fit=sum(read.trainable for _, read, _ in long.kept),
        trimmed_results=long.trimmed,
        rejected_pieces=len(long.rejected),
        replies_kept=long.replies_kept,
        flagged=int(long.flagged),
    )
