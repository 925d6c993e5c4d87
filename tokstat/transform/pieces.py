"""Cutting one long record into pieces of its own shape that are known to fit.

A cutter is a generator: it yields the records that it wants read back and is sent their measurements, so that
the pieces of a whole batch are counted together. Pieces are planned from the tokens of the record that they
come from, so most are counted only once.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tokstat.conversation import MODALITIES, Conversation, trains_on
from tokstat.errors import RecordError, TokstatError
from tokstat.formats import Codec
from tokstat.formats.columns import MARKER
from tokstat.formats.edits import with_media, with_texts
from tokstat.formats.turn_places import TurnPlaces
from tokstat.samples import Document, Sample
from tokstat.transform.documents import TextRange, split
from tokstat.transform.law import differs, reads_as, wrongly_trained
from tokstat.transform.measured import MeasuredRecord
from tokstat.transform.offsets import TokenOffsets
from tokstat.transform.turns import PlannedPiece, SplitPlanner, is_result

Cutter = Generator[list[Any], list[MeasuredRecord], None]
_MISREAD = "its shape cannot hold this change, since it would be read back otherwise. Convert it first"


@dataclass
class LongRecord:
    """A record that has to change, and what becomes of it."""

    stored: Any
    sample: Sample
    """With `stored`, as it is after trimming."""
    original: MeasuredRecord
    codec: Codec
    limit: int
    saved: dict[int, int] = field(default_factory=dict)
    """The tokens that trimming took from each message."""
    trimmed: int = 0

    kept: list[tuple[Any, MeasuredRecord, dict[str, int]]] = field(default_factory=list)
    """Each piece, with what its origin should say beside the record's place."""
    rejected: list[tuple[Any, str]] = field(default_factory=list)
    """Each part that cannot be written, with the reason."""
    replies_kept: int = 0
    flagged: bool = False
    """A piece repeats replies with their loss turned off."""

    def fault(self, meant: Sample, read: MeasuredRecord) -> str | None:
        """Why a piece cannot be written, whatever its length."""
        return str(read.error) if read.error else _MISREAD if differs(meant, read.sample) else None

    def too_long(self, what: str, read: MeasuredRecord) -> str:
        return f"{what} {read.total:,} tokens, over {self.limit:,}"


def trained_replies(record: MeasuredRecord) -> dict[int, bool]:
    """For each reply, whether the trainer trains it."""
    trained, replies = record.trained_messages(), enumerate(record.messages)
    return {at: trained.get(at, trains_on(one)) for at, one in replies if one["role"] == "assistant"}


def keep_whole(long: LongRecord, what: str) -> Cutter:
    """For a record that has one completion, and so can only be trimmed."""
    read = long.original
    if long.trimmed:
        (read,) = yield [long.stored]
        if fault := long.fault(long.sample, read):
            raise RecordError(fault)
    if read.total > long.limit:
        raise RecordError(long.too_long(f"{what} cannot be split, and has", read))
    long.kept.append((long.stored, read, {}))


def cut_conversation(long: LongRecord, conversation: Conversation, context: int) -> Cutter:
    replies = trained_replies(long.original)
    # Beside replies, only a flag makes a message worth a piece: a trainer may also train on every prompt.
    trained = [replies.get(at, trains_on(message)) for at, message in enumerate(conversation.messages)]
    planner = SplitPlanner(conversation.messages, trained)
    if not planner.trains(planner.everything):
        yield from keep_whole(long, "a conversation without a trained reply")
    elif len(planner.groups) == 1:
        yield from keep_whole(long, "a single exchange")
        long.replies_kept = sum(replies.values())
    else:
        yield from _ConversationCutter(long, conversation, trained, planner, context).cut()


class _ConversationCutter:
    def __init__(
        self,
        long: LongRecord,
        whole: Conversation,
        trained: list[bool],
        planner: SplitPlanner,
        context: int,
    ) -> None:
        self._long, self._whole, self._trained, self._context = long, whole, trained, context
        self._turns = TurnPlaces(long.stored, whole.messages, long.codec.read)
        self._owners = _media_owners(whole, long.original)
        self._planner = planner
        if not self._may_end_in_result():
            self._planner = SplitPlanner(whole.messages, trained, ends_in_reply=True)
        self._kept: dict[PlannedPiece, tuple[Any, MeasuredRecord]] = {}
        self._rejected: dict[PlannedPiece, str] = {}
        self._too_long: list[PlannedPiece] = []

    def _may_end_in_result(self) -> bool:
        """LLaMA-Factory, for one, skips such a record or leaves the results out."""
        for number, group in enumerate(self._planner.groups[:-1]):
            if is_result(self._whole.messages[group.stop - 1]):
                record, meant = self._write(PlannedPiece(0, 0, number + 1))
                return reads_as(meant, record, self._long.codec.read)
        return True

    def _repeated(self, piece: PlannedPiece) -> set[int]:
        """The trained messages that the piece has only as context."""
        groups = self._planner.groups
        return {
            at for at in range(groups[piece.context].start, groups[piece.start].start) if self._trained[at]
        }

    def _write(self, piece: PlannedPiece) -> tuple[Any, Conversation]:
        """The record, and how it is meant to be read."""
        chosen, whole = self._planner.messages(piece), self._whole
        items = [at for at, owner in enumerate(self._owners) if owner in chosen]
        record = self._turns.select(chosen, self._repeated(piece), self._long.codec.untrained)
        messages, media = [whole.messages[at] for at in chosen], tuple(whole.media[at] for at in items)
        return with_media(record, whole.media, items), replace(whole, messages=messages, media=media)

    def _plan(
        self, within: PlannedPiece, read: MeasuredRecord, saved: Mapping[int, int]
    ) -> list[PlannedPiece]:
        planner, messages = self._planner, self._whole.messages
        chosen, sizes = planner.messages(within), [0] * len(messages)
        if (known := read.message_sizes()) is None:  # With `saved`, the count is from before the trimming.
            read, saved = read._replace(total=read.total - sum(saved.values())), {}
            known = read.estimated_sizes([messages[at] for at in chosen], self._whole.tools)
        for at, size in zip(chosen, known, strict=True):
            sizes[at] = size
        room = self._long.limit - read.total + sum(sizes[planner.preamble :])
        for at, tokens in saved.items():
            sizes[at] -= tokens
        return [*planner.plan(within, sizes, room, self._context)]

    def cut(self) -> Cutter:
        long, planner = self._long, self._planner
        yield from self._settle(self._plan(planner.everything, long.original, long.saved))
        yield from self._settle(self._reject_follow_ups())
        for piece in sorted(self._kept, key=lambda piece: piece.start):
            long.kept.append((*self._kept[piece], {}))
            long.flagged |= bool(self._repeated(piece))
            own = range(planner.groups[piece.start].start, planner.groups[piece.stop - 1].stop)
            long.replies_kept += sum(self._trained[at] and self._is_reply(at) for at in own)
        for piece in sorted(self._rejected, key=lambda piece: piece.start):
            long.rejected.append((self._for_rejection(piece), self._rejected[piece]))

    def _is_reply(self, message: int) -> bool:
        return bool(self._whole.messages[message]["role"] == "assistant")

    def _settle(self, planned: list[PlannedPiece]) -> Cutter:
        """Keeps or rejects each piece, or else the smaller pieces that it is planned again as."""
        long, planner = self._long, self._planner
        while planned:
            idle = [piece for piece in planned if not planner.trains(piece)]
            self._rejected |= dict.fromkeys(idle, "these turns train nothing, and fit beside no reply")
            written = {piece: self._write(piece) for piece in planned if piece not in idle}
            planned = []
            measured = yield [record for record, _ in written.values()]
            for (piece, (record, meant)), read in zip(written.items(), measured, strict=True):
                if fault := long.fault(meant, read) or self._mask_fault(piece, read):
                    self._rejected[piece] = fault
                elif read.total <= long.limit:
                    self._kept[piece] = record, read
                elif piece.stop - piece.context == 1:
                    what = f"message {planner.groups[piece.start].start + 1} and what must go with it have"
                    self._rejected[piece] = long.too_long(what, read)
                    self._too_long.append(piece)
                else:  # A template can render a turn in another way once it is among the last.
                    planned += self._plan(piece, read, {})

    def _mask_fault(self, piece: PlannedPiece, read: MeasuredRecord) -> str | None:
        repeated, chosen = self._repeated(piece), self._planner.messages(piece)
        meant = (self._trained[at] and at not in repeated for at in chosen if self._is_reply(at))
        if (is_trained := wrongly_trained(meant, read)) is None:
            return None
        if is_trained and repeated:
            raise TokstatError(
                "the replies that --context-turns repeats would be trained twice: this trainer, or the "
                "records' shape, has no flag that turns a reply's loss off. Leave out --context-turns."
            )
        return "in a piece, the trainer would train other replies than in the whole record"

    def _reject_follow_ups(self) -> list[PlannedPiece]:
        """What the user says next, such as "shorter please", makes no sense without the rejected turns.

        Gives what is left of the pieces that had such a request.
        """
        left = []
        for rejected in self._too_long:
            follow_up = self._planner.follow_up(rejected.stop)
            for piece in [one for one in self._kept if one.start in follow_up]:
                del self._kept[piece]
                stop = min(piece.stop, follow_up.stop)
                self._rejected[PlannedPiece(piece.start, piece.start, stop)] = (
                    "it follows up on rejected turns"
                )
                left += [PlannedPiece(stop, stop, piece.stop)] * (stop < piece.stop)
        return left

    def _for_rejection(self, piece: PlannedPiece) -> Any:
        """In the record's shape if that can hold these turns alone, and otherwise as messages."""
        record, meant = self._write(piece)
        is_faithful = reads_as(meant, record, self._long.codec.read)
        return record if is_faithful and isinstance(record, dict) else {"messages": meant.messages}


def _media_owners(conversation: Conversation, measured: MeasuredRecord) -> list[int]:
    """The message of each media item."""
    contents = [(at, one["content"]) for at, one in enumerate(conversation.messages)]
    owners = [at for at, parts in contents if isinstance(parts, list) for part in parts if "text" not in part]
    if len(owners) != len(conversation.media):  # The text holds markers, or the model's own placeholders.
        found = {kind: [at for at, _ in measured.media(kind)] for kind in MODALITIES}
        owners = [found[ref.kind].pop(0) if found[ref.kind] else -1 for ref in conversation.media]
    if min(owners, default=0) < 0:
        raise RecordError("it cannot be split, since it is unclear which turn each media item belongs to")
    return owners


def cut_document(
    long: LongRecord, document: Document, offsets: TokenOffsets, room: int, overlap: int, prefix: str
) -> Cutter:
    """`offsets` are those of the text without `prefix`, and `room` is what that of a piece may have."""
    text, markers = document.text.removeprefix(prefix), _markers(document, prefix, long.original)
    whole = sorted(marker for marker, _ in markers)
    for marker, tokens in markers:
        offsets.add(marker.start, tokens)

    def write(span: TextRange) -> tuple[Any, Document]:
        items = [at for at, (marker, _) in enumerate(markers) if span.start <= marker.start < span.end]
        part = prefix + text[span.start : span.end]
        record = with_texts(long.stored, {document.text: part}, long.codec.read)
        media = tuple(document.media[at] for at in items)
        return with_media(record, document.media, items), Document(part, document.shape, media=media)

    everything, kept = TextRange(0, len(text)), dict[TextRange, tuple[Any, MeasuredRecord]]()
    is_long = long.original.total > room and text
    rooms = dict.fromkeys(
        split(text, offsets, everything, room, overlap, whole) if is_long else [everything], room
    )
    while rooms:
        tried, rooms = rooms, {}
        written = [*map(write, tried)]
        measured = yield [record for record, _ in written]
        for (span, room), (record, meant), read in zip(tried.items(), written, measured, strict=True):
            if fault := long.fault(meant, read):
                raise RecordError(fault)
            if read.total <= long.limit:
                kept[span] = record, read
            elif span.end - span.start <= 1 or span in whole:
                raise RecordError(long.too_long("a part that cannot be split has", read))
            else:
                room = min(room, offsets.between(*span)) - (read.total - long.limit)
                rooms |= dict.fromkeys(split(text, offsets, span, room, min(overlap, room // 2), whole), room)
    long.kept = [(*kept[span], span._asdict()) for span in sorted(kept)]


def _markers(document: Document, prefix: str, measured: MeasuredRecord) -> list[tuple[TextRange, int]]:
    """For each media item, its marker in the text without `prefix`, and its tokens."""
    found, text = {}, document.text.removeprefix(prefix)
    for kind in {ref.kind for ref in document.media}:
        markers = [TextRange(*match.span()) for match in MARKER.finditer(text) if match[1] == kind]
        sizes = [size for _, size in measured.media(kind)]
        if not len(markers) == len(sizes) == sum(ref.kind == kind for ref in document.media):
            raise RecordError(f"it cannot be split, since the text lacks a marker <{kind}> for each item")
        found[kind] = zip(markers, sizes, strict=True)
    return [next(found[ref.kind]) for ref in document.media]
