"""What a worker does for `tokstat fit`: it makes the long records of a batch fit the limit."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tokstat.conversation import Conversation, Message
from tokstat.errors import RecordError, TokstatError
from tokstat.formats import make_parser, other_columns
from tokstat.measure.counter import TokenCounter
from tokstat.measure.measurement import Measurement
from tokstat.roles import RESULT_ROLES
from tokstat.run.analysis import measure_records
from tokstat.run.reading import Task
from tokstat.samples import Document, Pair, Sample, messages_of
from tokstat.sources import Batch
from tokstat.transform import records, trim
from tokstat.transform.media import Style, style_of, with_sources
from tokstat.transform.offsets import token_offsets
from tokstat.transform.pieces import (
    Count,
    Cutter,
    Long,
    counts,
    cut_conversation,
    cut_document,
    keep_whole,
    replies,
)
from tokstat.transform.records import Encoded, Record, count_written, encode, kind_of

ORIGIN, REASON = "fit_origin", "fit_reason"
"""The columns that say where a piece came from, and why it was rejected."""
_SLACK = 8
"""How far a text's own count can be from that of its message's segments, which include a header."""
_NAMES = {
    records.PAIRS: "a preference pair",
    records.PROMPTS: "a prompt",
    records.TOKENIZED: "a record of token ids",
    records.EMBEDDING: "an embedding row",
}


class Changed(NamedTuple):
    pieces: list[tuple[Encoded, dict[str, int]]]
    rejected: list[tuple[Encoded | None, str]]
    """None stands for a record that is too large to decode, which is copied from the batch."""


@dataclass
class FittedBatch:
    records: list[Any] = field(default_factory=list)
    """For each record what to write: itself as it was stored, or `Changed`."""
    counts: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Fitter:
    limit: int
    trim_tool: int | None = None
    context_turns: int = 0
    overlap: int = 0
    prefix: str = ""
    format: str | None = None
    fields: dict[str, str] = field(default_factory=dict)

    def __call__(self, counter: TokenCounter, batch: Batch, task: Task) -> tuple[Measurement, FittedBatch]:
        measured, _ = measure_records(counter, batch, task)
        result, longs = FittedBatch(_as_stored(batch)), dict[int, Long]()
        tally, failures = result.counts, {at: str(error) for at, error in measured.errors.items()}
        for at, count in enumerate(counts(measured)):
            if (conversation := measured.samples[at]) is None or at in failures:
                continue
            tally["trainable_input"] += count.trainable
            is_long = count.total > self.limit
            tally["trainable_drop"] += 0 if is_long else count.trainable
            if is_long or self._lacks_prefix(conversation):
                tally.update(
                    long=int(is_long),
                    replies=replies(messages_of(conversation.sides[0])) * _splits(conversation),
                )
                try:
                    longs[at] = _prepare(self, counter, conversation, count, batch.values[at])
                except RecordError as error:
                    failures[at] = str(error)
            else:
                tally["unchanged"] += 1
                tally["unchanged_tokens"] += count.total
                tally["trainable_fit"] += count.trainable
                tally[f"unchanged_as:{conversation.sides[0].shape}"] += 1
        tally["trainable_truncate"] = int(
            measured.outcome.at(self.limit).kept_trained[measured.is_counted[measured.records]].sum()
        )

        if self.trim_tool is not None:
            _trim_results(counter, [*longs.values()], self.trim_tool)
        failures |= _run(dict(self._cutters(counter, longs, task)), counter, task)
        for at, long in longs.items():
            if at not in failures and not long.kept:
                failures[at] = long.rejected[0][1]
            elif at not in failures:
                pieces = [(encode(record), origin) for record, _, origin in long.kept]
                result.records[at] = Changed(pieces, [(encode(one), why) for one, why in long.rejected])
                _add_up(tally, long)
        for at, reason in failures.items():
            result.records[at] = Changed([], [(_whole(batch.values[at], result.records[at]), reason)])
        tally["rejected"] = len(failures)
        if tally["weighted"]:
            tally["ignores_weights"] = _ignores_weights(counter, task)
        for at in batch.keep_oversize():  # The other stored records need not travel back.
            result.records[at] = Changed([], [(None, failures[at])])
        return measured, result

    def _lacks_prefix(self, sample: Sample) -> bool:
        return isinstance(sample, Document) and not sample.text.startswith(self.prefix)

    def _cutters(
        self, counter: TokenCounter, longs: dict[int, Long], task: Task
    ) -> Iterator[tuple[int, Cutter]]:
        documents = {}
        for at, long in longs.items():
            kind = kind_of(long.conversation)
            if kind == records.DOCUMENTS:
                documents[at] = long
            elif _splits(long.conversation):
                yield at, cut_conversation(long, self.limit, self.context_turns)
            else:
                yield at, keep_whole(long, self.limit, _NAMES.get(kind, "a labelled completion"))
        if not documents:
            return
        room = self._room(counter, task)
        for long in documents.values():
            long.conversation = replace(long.conversation, text=_text(long).removeprefix(self.prefix))
        over = [at for at, long in documents.items() if long.count.total > room]
        offsets = dict(
            zip(over, token_offsets(counter.backend, [_text(longs[at]) for at in over], room), strict=True)
        )
        for at, long in documents.items():
            yield at, cut_document(long, offsets.get(at), self.limit, room, self.overlap, self.prefix)

    def _room(self, counter: TokenCounter, task: Task) -> int:
        """The tokens that the text of a piece is planned to have."""
        (count,) = counts(count_written(counter, [{"text": f"{self.prefix}a"}], task))
        if count.error:
            raise TokstatError(f"a piece of a document cannot be counted: {count.error}.")
        room = self.limit - (count.total - counter.backend.count("a"))
        room -= min(2, room // 8)  # The words at either end can tokenize differently once they are cut out.
        if room <= self.overlap:
            raise TokstatError(
                f"--max-length {self.limit} leaves no room for new text beside the special tokens, --prefix "
                "and --overlap of a document's piece. Raise the limit, or lower those."
            )
        return room


def _text(long: Long) -> str:
    return str(long.conversation.text)


def _splits(sample: Sample) -> bool:
    """KTO's label judges one completion, so its record is not split."""
    return kind_of(sample) == records.CONVERSATIONS and sample.sides[0].shape != "kto"


def _as_stored(batch: Batch) -> list[Any]:
    if batch.raw and batch.raw.layout and batch.raw.layout.kind == "jsonl":
        return [line if isinstance(line, bytes) else None for line in batch.raw.records]
    return [None if isinstance(value, RecordError) else encode(value) for value in batch.values]


def _whole(value: Any, stored: Any) -> Encoded:
    """A rejected record as an object, so that it can be given a reason."""
    if isinstance(value, RecordError):
        return {"unparsed": stored.decode(errors="backslashreplace").rstrip()} if stored else {}
    if not isinstance(value, dict):
        return encode({"messages" if isinstance(value, list) else "unparsed": value})
    return encode({key: item for key, item in value.items() if key not in (ORIGIN, REASON)})


def _prepare(fitter: Fitter, counter: TokenCounter, sample: Sample, count: Count, stored: Any) -> Long:
    if counter.recipe.facts:
        sample = _without_trainer(sample, stored)
    columns = other_columns(stored, fitter.format, fitter.fields)
    columns = {key: value for key, value in columns.items() if key not in (ORIGIN, REASON)}
    sample = with_sources(sample, stored)
    style = style_of(stored) if sample.sides[0].media else Style.PARTS
    if isinstance(first := sample.sides[0], Conversation):
        first.stored_messages = None if first.media else first.stored_messages
        first.tools = first.tools if first.stored_tools is None else first.stored_tools
    return Long(sample, count, columns, style)


def _without_trainer(read: Sample, stored: Any) -> Sample:
    """A trainer's reading can leave out what the record should keep, so tokstat's own comes first.

    The trainer's stands where its config maps columns that tokstat does not know.
    """
    with suppress(RecordError):
        own = make_parser()(stored)
        if kind_of(own) == kind_of(read) and all(
            one.code != "unread_column" for one in own.sides[0].findings
        ):
            return own
    for side in read.sides:
        if isinstance(side, Conversation):
            side.stored_messages = side.stored_tools = None
    return read


def _trim_results(counter: TokenCounter, longs: list[Long], limit: int) -> None:
    """Shorten each text of a tool result that has more than `limit` tokens."""
    if limit < (least := trim.shortest(counter.backend)):
        raise TokstatError(f"--trim-tool {limit} leaves no room for the mark. Pass {least} or more.")
    texts: dict[str, None] = {}
    for long in longs:
        messages, *others = map(messages_of, long.conversation.sides)
        sizes = long.count.message_sizes(messages) or [limit] * len(messages)
        large = [one for one, size in zip(messages, sizes, strict=True) if size > limit - _SLACK]
        for message in [*large, *(one for other in others for one in other)]:
            texts.update(dict.fromkeys(_result_texts(message)))
    listed = [*texts]
    trimmed = {listed[at]: one for at, one in trim.trim(counter.backend, listed, limit).items()}
    for long in longs if trimmed else ():
        saved_there, sample = dict[int, int](), long.conversation
        if isinstance(sample, Conversation):
            long.conversation = _with_trimmed(sample, trimmed, long.saved)
        elif isinstance(sample, Pair) and isinstance(sample.chosen, Conversation):
            sides = zip(long.conversation.sides, (long.saved, saved_there), strict=True)
            long.conversation = Pair(*(_with_trimmed(side, trimmed, saved) for side, saved in sides))
        long.trimmed = len(long.saved | saved_there)


def _result_texts(message: Message) -> list[str]:
    if message["role"] not in RESULT_ROLES:
        return []
    content = message["content"]
    return [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]


def _with_trimmed(
    side: Conversation, trimmed: dict[str, trim.Trimmed], saved: dict[int, int]
) -> Conversation:
    messages, stored = [*side.messages], side.stored_messages and [*side.stored_messages]
    for at, message in enumerate(messages):
        if not (found := [trimmed[text] for text in _result_texts(message) if text in trimmed]):
            continue
        saved[at], content = sum(one.saved for one in found), message["content"]
        if isinstance(content, str):
            content = found[0].text
        else:
            content = [
                part | {"text": trimmed[part["text"]].text} if part.get("text") in trimmed else part
                for part in content
            ]
        messages[at] = message | {"content": content}
        if stored:
            stored[at] = stored[at] | {"content": content}
    return replace(side, messages=messages, stored_messages=stored)


def _run(cutters: dict[int, Cutter], counter: TokenCounter, task: Task) -> dict[int, str]:
    """Count what the cutters ask for until all are done. Gives the reason of each that gave up."""
    failures: dict[int, str] = {}
    answers: dict[int, Any] = dict.fromkeys(cutters)
    while answers:
        asked: dict[int, list[Record]] = {}
        for at, answer in answers.items():
            try:
                asked[at] = cutters[at].send(answer)
            except StopIteration:
                pass
            except RecordError as error:
                failures[at] = str(error)
        pieces = [piece for own in asked.values() for piece in own]
        counted = iter(counts(count_written(counter, pieces, task)) if pieces else ())
        answers = {at: [next(counted) for _ in own] for at, own in asked.items()}
    return failures


def _add_up(tally: Counter[str], long: Long) -> None:
    tally.update(
        rewritten=1,
        split=int(len(long.kept) + len(long.rejected) > 1),
        pieces=len(long.kept),
        piece_tokens=sum(count.total for _, count, _ in long.kept),
        trainable_fit=sum(count.trainable for _, count, _ in long.kept),
        trimmed_results=long.trimmed,
        rejected_pieces=len(long.rejected),
        replies_kept=long.replies_kept,
        weighted=int(long.weighted),
    )


def _ignores_weights(counter: TokenCounter, task: Task) -> bool:
    """Whether a reply with `weight: 0` is trained all the same."""
    turns = [{"role": role, "content": "Some words."} for role in ("user", "assistant") * 2]
    weighted = [*map(records.untrained, turns[:2]), *turns[2:]]
    without, both, last = counts(
        count_written(counter, [{"messages": one} for one in (weighted, turns, turns[2:])], task)
    )
    return without.trainable >= both.trainable > last.trainable
