"""Cutting one long record into pieces that are known to fit.

A cutter is a generator: it yields the records that it wants counted and is sent their counts, so that the
pieces of a whole batch are counted together. Pieces are planned from the tokens of the record that they come
from, so most are counted only once.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tokstat.conversation import MODALITIES, Conversation, MediaRef, Message, trains_on
from tokstat.errors import RecordError
from tokstat.measure.measurement import Measurement
from tokstat.samples import Document, messages_of
from tokstat.segments import LABEL, message_of
from tokstat.transform.documents import Span, split
from tokstat.transform.media import MARKER, Style, parts_of
from tokstat.transform.offsets import TokenOffsets
from tokstat.transform.records import Record, as_record, untrained
from tokstat.transform.turns import Piece, Turns


class Count(NamedTuple):
    """One record of a measured batch."""

    measured: Measurement
    at: int
    total: int
    trainable: int

    @property
    def error(self) -> RecordError | None:
        return self.measured.errors.get(self.at)

    def message_sizes(self, messages: Sequence[Message]) -> list[int] | None:
        """The tokens of each message, unless the renderer or a trainer does not keep these messages apart.

        Tool definitions belong to none, wherever the template puts them.
        """
        counted, read = self.measured.counted, self.measured.sides[self.at]
        own = slice(*counted.first[self.at : self.at + 2])
        labels = counted.label[own]
        if len(messages_of(read)) != len(messages):
            return None
        if 2 * counted.size[own][labels == LABEL["unattributed"]].sum() > self.total:
            return None
        sizes = np.where(labels == LABEL["tool_definitions"], 0, counted.size[own])
        sums = np.bincount(message_of(counted.codes[own]) + 1, sizes, len(messages) + 1)
        return [*sums[1 : len(messages) + 1].astype(np.int64).tolist()] if sums[1:].any() else None

    def estimated_sizes(self, messages: Sequence[Message], tools: Any) -> list[int]:
        """The record's tokens, shared out by characters."""
        lengths = [len(str(message)) for message in messages]
        whole = sum(lengths) + len(str(tools or ""))
        return [self.total * length // whole for length in lengths]

    def media(self, kind: str) -> list[tuple[int, int]]:
        """The message and the tokens of each item of this kind."""
        counted = self.measured.counted
        low, high = counted.first[self.at : self.at + 2]
        own = low + np.flatnonzero(counted.label[low:high] == LABEL[kind])
        return [*zip(message_of(counted.codes[own]).tolist(), counted.size[own].tolist(), strict=True)]


def counts(measured: Measurement) -> list[Count]:
    """A record is as long as its longest sequence, and has the trainable tokens of all of them."""
    totals = measured.counted.total[measured.longest].tolist()
    trainable = np.bincount(measured.records, measured.trainable).astype(np.int64).tolist()
    return [Count(measured, at, *figures) for at, figures in enumerate(zip(totals, trainable, strict=True))]


@dataclass
class Long:
    """A record that has to change, and what becomes of it."""

    conversation: Any
    count: Count
    columns: Mapping[Any, Any]
    style: Style
    saved: dict[int, int] = field(default_factory=dict)
    """The tokens that trimming took from each message."""
    trimmed: int = 0

    kept: list[tuple[Record, Count, dict[str, int]]] = field(default_factory=list)
    """Each piece, with what its origin should say beside the record's place."""
    rejected: list[tuple[Record, str]] = field(default_factory=list)
    """Each part that cannot fit, with the reason."""
    replies_kept: int = 0
    weighted: bool = False
    """A piece relies on `weight: 0` that the record did not have."""


Cutter = Generator[list[Record], list[Count], None]


def _too_long(what: str, count: Count, limit: int) -> str:
    return str(count.error or f"{what} {count.total:,} tokens, over {limit:,}")


def keep_whole(long: Long, limit: int, what: str) -> Cutter:
    """For a record that has one completion, and so can only be trimmed."""
    conversation, count = long.conversation, long.count
    if long.trimmed:
        stored = conversation.stored_messages if isinstance(conversation, Conversation) else None
        record = as_record(
            conversation, stored or messages_of(conversation.sides[0]), long.columns, long.style
        )
        (count,) = yield [record]
        if not count.error and count.total <= limit:
            return long.kept.append((record, count, {}))
    raise RecordError(_too_long(f"{what} cannot be split, and has", count, limit))


def cut_conversation(long: Long, limit: int, context: int) -> Cutter:
    conversation = long.conversation
    messages, written = conversation.messages, conversation.stored_messages or conversation.messages
    if start := conversation.completion_start:
        long.weighted = any(map(trains_on, messages[:start]))
        messages, written = ([*map(untrained, one[:start]), *one[start:]] for one in (messages, written))
    turns = Turns(messages)
    if not turns.trains(turns.everything):
        yield from keep_whole(long, limit, "a conversation without a trained reply")
        return
    if len(turns.steps) == 1:
        yield from keep_whole(long, limit, "a single exchange")
        long.replies_kept = replies(messages)
        return
    media = _media_by_message(conversation, long.count)

    def record_of(piece: Piece) -> Record:
        chosen, fresh = turns.messages(piece), turns.steps[piece.start].start
        own = [untrained(written[at]) if at < fresh and piece.start else written[at] for at in chosen]
        refs = tuple(ref for at in chosen for ref in media.get(at, ()))
        part = replace(conversation, media=refs, completion_start=None)
        return as_record(part, own, long.columns, long.style)

    def plan(within: Piece, count: Count, saved: Mapping[int, int]) -> list[Piece]:
        chosen, sizes = turns.messages(within), [0] * len(messages)
        own = [messages[at] for at in chosen]
        if (known := count.message_sizes(own)) is None and saved:  # The count is from before the trimming.
            count, saved = count._replace(total=count.total - sum(saved.values())), {}
        for at, size in zip(chosen, known or count.estimated_sizes(own, conversation.tools), strict=True):
            sizes[at] = size
        room = limit - count.total + sum(sizes[turns.preamble :])
        for at, tokens in saved.items():
            sizes[at] -= tokens
        return [*turns.plan(within, sizes, room, context)]

    kept: dict[int, tuple[Record, Count]] = {}
    rejected: dict[int, tuple[Record, str]] = {}
    planned = plan(turns.everything, long.count, long.saved)
    while planned:
        for piece in planned:
            if not turns.trains(piece):
                rejected[piece.start] = record_of(piece), "these turns train nothing, and fit beside no reply"
        pieces, planned = [piece for piece in planned if turns.trains(piece)], []
        records = [*map(record_of, pieces)]
        for piece, record, count in zip(pieces, records, (yield records), strict=True):
            if not count.error and count.total <= limit:
                kept[piece.start] = record, count
                long.weighted |= piece.context < piece.start
                steps = turns.steps[piece.start].start, turns.steps[piece.stop - 1].stop
                long.replies_kept += replies(messages[slice(*steps)])
            elif count.error or piece.stop - piece.context == 1:
                what = f"message {turns.steps[piece.start].start + 1} and what must go with it have"
                rejected[piece.start] = record, _too_long(what, count, limit)
            else:  # A template can render a turn in another way once it is among the last.
                planned += plan(piece, count, {})
    long.kept = [(*kept[at], {}) for at in sorted(kept)]
    long.rejected = [rejected[at] for at in sorted(rejected)]


def replies(messages: Sequence[Message]) -> int:
    return sum(message["role"] == "assistant" and trains_on(message) for message in messages)


def _media_by_message(conversation: Conversation, count: Count) -> dict[int, list[MediaRef]]:
    refs, media = conversation.media, dict[int, list[MediaRef]]()
    if not refs:
        return media
    owners = [at for at, message in enumerate(conversation.messages) for _ in parts_of(message)]
    if len(owners) != len(refs):  # The text holds the model's own placeholders.
        refs = tuple(ref for kind in MODALITIES for ref in refs if ref.kind == kind)
        owners = [at for kind in MODALITIES for at, _ in count.media(kind)]
    if len(owners) != len(refs) or min(owners) < 0:
        raise RecordError("it cannot be split, since it is unclear which turn each media item belongs to")
    for at, ref in zip(owners, refs, strict=True):
        media.setdefault(at, []).append(ref)
    return media


def cut_document(
    long: Long, offsets: TokenOffsets | None, limit: int, room: int, overlap: int, prefix: str
) -> Cutter:
    """`room` is what the text of a piece may have. Without `offsets` the text is expected to fit."""
    conversation = long.conversation
    text = conversation.text or ""
    media = _media_by_marker(conversation, long.count)
    whole = [*media]
    # A trainer's config may name another column for the text.
    copies = [key for key, value in long.columns.items() if isinstance(value, str) and value == text]
    if offsets:
        for marker, (_, tokens) in media.items():
            offsets.add(marker.start, tokens)

    def record_of(span: Span) -> Record:
        refs = tuple(ref for marker, (ref, _) in media.items() if span.start <= marker.start < span.end)
        part = Document(prefix + text[span.start : span.end], "text", media=refs)
        return as_record(part, [], long.columns, long.style) | dict.fromkeys(copies, part.text)

    everything, kept = Span(0, len(text)), dict[Span, tuple[Record, Count]]()
    planned = [*split(text, offsets, everything, room, overlap, whole)] if offsets else [everything]
    rooms = dict.fromkeys(planned, room)
    while rooms:
        tried, rooms = rooms, {}
        records = [*map(record_of, tried)]
        for (span, room), record, count in zip(tried.items(), records, (yield records), strict=True):
            if not count.error and count.total <= limit:
                kept[span] = record, count
            elif count.error or offsets is None or span.end - span.start <= 1 or span in media:
                raise RecordError(_too_long("a part that cannot be split has", count, limit))
            else:
                room = min(room, offsets.between(*span)) - (count.total - limit)
                rooms |= dict.fromkeys(split(text, offsets, span, room, min(overlap, room // 2), whole), room)
    long.kept = [(*kept[span], span._asdict()) for span in sorted(kept)]


def _media_by_marker(conversation: Document, count: Count) -> dict[Span, tuple[MediaRef, int]]:
    """Each item with its tokens, in the order of the text."""
    media: dict[Span, tuple[MediaRef, int]] = {}
    for kind in {ref.kind for ref in conversation.media}:
        markers = [
            Span(*found.span()) for found in MARKER.finditer(conversation.text or "") if found[1] == kind
        ]
        refs, sizes = [ref for ref in conversation.media if ref.kind == kind], count.media(kind)
        if not len(markers) == len(refs) == len(sizes):
            raise RecordError(f"it cannot be split, since the text lacks a marker <{kind}> for each item")
        media |= {at: (ref, size) for at, ref, (_, size) in zip(markers, refs, sizes, strict=True)}
    return dict(sorted(media.items()))
