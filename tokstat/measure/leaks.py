"""The finding `leaked`: a record holds a prompt of an evaluation set."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from tokstat.conversation import MediaRef, Message
from tokstat.errors import RecordError, TokstatError
from tokstat.formats import Parser, strings
from tokstat.formats.tokenized import ID_KEYS
from tokstat.measure.measurement import Measurement
from tokstat.roles import PREAMBLE_ROLES
from tokstat.samples import Document, Side, TokenIds, messages_of
from tokstat.stats.excerpts import Excerpt, choose_excerpts, stock_threshold
from tokstat.stats.leaks import LeakIndex
from tokstat.stats.letters import LINE_END, QUESTION_MARK, SHORT, SPECIFIC, TINY, letters, normalize
from tokstat.stats.variants import MOST_VARIANTS

MediaNames = tuple[str, ...]
_CHARACTERS_AT_ONCE = 1 << 18
"""Few enough that the arrays of a search stay in the processor's cache."""
_RECORDS_AT_ONCE = 200
_PARTLY_READ = ("unread_column", "dropped_content")


class EvaluationRecord(NamedTuple):
    side: Side
    columns: list[str]
    """The texts that its prompt was joined from."""
    place: str


class _Prompt(NamedTuple):
    turns: list[bytes]
    parts: list[bytes]
    """Each is looked for on its own too, unless other prompts share it."""
    system: bytes
    media: MediaNames
    place: str


def _said(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def prompt_texts(side: Side) -> list[str]:
    """A document's text, or what the user says in each turn, or else the system prompt."""
    if isinstance(side, Document):
        return [side.text]
    turns = [one for one in messages_of(side) if one["role"] == "user"]
    return [*map(_said, turns or [one for one in messages_of(side) if one["role"] != "assistant"])]


def _all_texts(side: Side) -> list[str]:
    """Of every role, with reasoning and the arguments of calls."""
    texts = [side.text] if isinstance(side, Document) and side.text else []
    for message in messages_of(side):
        texts.append(said := _said(message))
        if said.startswith(("{", "[")) and "\\" in said:  # The escapes of JSON hide its words.
            texts += strings(said)
        if len(message) > 2:
            texts += strings([value for key, value in message.items() if key not in ("role", "content")])
    return texts


def _media_name(ref: MediaRef) -> str:
    """A copy of a file in another folder has the same name."""
    source = ref.source[0] if isinstance(ref.source, tuple) and ref.source else ref.source
    if isinstance(source, str) and not source.startswith("data:"):
        return posixpath.basename(source.replace("\\", "/"))
    return xxh3_64_hexdigest(source if isinstance(source, bytes) else ascii(source or ref).encode())


def _normalize_prompts(records: Iterable[EvaluationRecord]) -> Iterator[_Prompt]:
    records = iter(records)
    while chunk := list(islice(records, _RECORDS_AT_ONCE)):
        texts = [(prompt_texts(side), columns, _system_texts(side)) for side, columns, _ in chunk]
        normalized = iter(normalize([text for kinds in texts for own in kinds for text in own]))
        for (side, _, place), kinds in zip(chunk, texts, strict=True):
            turns, parts, system = ([*filter(letters, islice(normalized, len(own)))] for own in kinds)
            media = tuple(map(_media_name, side.media))
            yield _Prompt(turns, parts, LINE_END.join(system), media, place)


def _system_texts(side: Side) -> list[str]:
    return [_said(one) for one in messages_of(side) if one["role"] in PREAMBLE_ROLES]


def _weigh_systems(prompts: list[_Prompt]) -> Iterator[_Prompt]:
    """A system prompt that differs from row to row is a part, or the question if the turns are stock."""
    rows = {(one.system, *one.turns) for one in prompts}
    uses = Counter(text for row in rows for text in set(row))
    differs = len({row[0] for row in rows} - {b""}) > max(len(rows) // 2, 1)
    stock = min(len(rows) // 2, MOST_VARIANTS)
    for one in prompts:
        if one.system and not one.media:
            least = min(map(uses.__getitem__, one.turns), default=0)
            if least > max(uses[one.system], stock):
                one = one._replace(turns=[one.system])
            elif differs or least >= stock_threshold(len(rows)):
                one.parts.append(one.system)
        yield one


def _choose_parts(prompts: list[_Prompt]) -> dict[bytes, str]:
    """The place of each part that is rare in the set, and says enough by itself."""
    rows = {(*one.turns, *one.parts): one for one in reversed(prompts) if one.parts and not one.media}
    uses = Counter(part for one in rows.values() for part in set(one.parts))
    return {
        part: one.place
        for one in rows.values()
        for part in one.parts
        if uses[part] < stock_threshold(len(rows))
        and len(letters(part)) >= (TINY if QUESTION_MARK in part else SHORT)
    }


@dataclass
class Evaluation:
    """What to look for of the prompts of evaluation sets. Each worker builds its own index."""

    excerpts: list[Excerpt]
    places: list[str]
    """Of each prompt."""
    with_media: dict[tuple[bytes, MediaNames], str]
    """The place of each question that is only a leak beside the same media."""
    without_prompt: list[str]
    """The places of records that have nothing to look for."""

    @classmethod
    def of(cls, records: Iterable[EvaluationRecord]) -> "Evaluation":
        prompts = [*_weigh_systems([*_normalize_prompts(records)])]
        (turns, with_media, without_prompt), parts = _choose_turns(prompts), _choose_parts(prompts)
        excerpts = choose_excerpts([*turns], [*parts])
        return cls(excerpts, [*turns.values(), *parts.values()], with_media, without_prompt)

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluation, (self.excerpts, self.places, self.with_media, [])

    @cached_property
    def _index(self) -> LeakIndex:
        return LeakIndex(self.excerpts)

    def find_leaks(self, measured: Measurement, values: list[Any], parse: Parser) -> dict[int, str]:
        """A message for each of the stored `values` that holds a prompt, whether or not it was counted."""
        found: dict[int, str] = {}
        texts: list[str] = []
        owners: list[int] = []
        characters = 0
        for record, own in _record_texts(measured, values, parse):
            texts += own
            owners += [record] * len(own)
            if (characters := characters + sum(map(len, own))) >= _CHARACTERS_AT_ONCE:
                self._search(texts, owners, found)
                texts, owners, characters = [], [], 0
        self._search(texts, owners, found)
        for sequence, side in enumerate(measured.sides if self.with_media else ()):
            record = measured.record_of(sequence)
            if side is None:
                with suppress(RecordError):
                    side = parse(values[record]).sides[0]
            if side and side.media:
                question = letters(b"".join(normalize(prompt_texts(side)[:1])))
                if place := self.with_media.get((question, tuple(map(_media_name, side.media)))):
                    found[record] = f"has the prompt and the media of {place}"
        return found

    def _search(self, texts: list[str], owners: list[int], found: dict[int, str]) -> None:
        if texts and self.excerpts:
            for text, match in sorted(self._index.find(normalize(texts)).items()):
                part = "" if match.share == 1 else f"{match.share:.0%} of "
                found.setdefault(owners[text], f"holds {part}the prompt of {self.places[match.prompt]}")


def _choose_turns(
    prompts: Iterable[_Prompt],
) -> tuple[dict[bytes, str], dict[tuple[bytes, MediaNames], str], list[str]]:
    """The place of each turn to look for, and of each question with media; and the places of neither."""
    distinct: dict[tuple[Any, ...], _Prompt] = {}
    without_prompt = []
    for prompt in prompts:
        if prompt.turns or prompt.media:
            distinct.setdefault((*prompt.turns, prompt.media), prompt)
        else:
            without_prompt.append(prompt.place)
    uses = Counter(turn for prompt in distinct.values() for turn in set(prompt.turns))
    places: dict[bytes, str] = {}
    with_media = {}
    for turns, _, _, media, place in distinct.values():
        # Worked examples and follow-ups such as "Go on" recur more often than a question in variants does.
        most = max(min(map(uses.__getitem__, turns), default=0), stock_threshold(len(distinct)) - 1)
        own = [turn for turn in turns if uses[turn] <= most]
        if media:
            with_media[letters(b"".join(turns[:1])), media] = place
            chosen = [turn for turn in own if len(letters(turn)) >= SPECIFIC and uses[turn] == 1]
        else:
            chosen = [turn for turn in own if len(letters(turn)) >= SHORT] or own[:1]
        for turn in chosen:
            places.setdefault(turn, place)
    return places, with_media, without_prompt


def _record_texts(measured: Measurement, values: list[Any], parse: Parser) -> Iterator[tuple[int, list[str]]]:
    """Each record's texts. Where its conversation may lack some, all the strings of the stored record too."""
    for sequence, side in enumerate(measured.sides):
        record = measured.record_of(sequence)
        if side is None:
            texts = [*strings(values[record])]
            yield record, [*texts, "\n".join(texts)]
        elif isinstance(side, TokenIds):
            yield record, _source_texts(values[record], parse)
        else:
            yield record, _all_texts(side)
            if side.findings and any(one.code in _PARTLY_READ for one in side.findings):
                yield record, [*strings(values[record])]


def _source_texts(stored: Any, parse: Parser) -> list[str]:
    """The text beside a record's token ids, which they were made from."""
    columns = stored if isinstance(stored, Mapping) else {}
    with suppress(RecordError):
        sample = parse({key: value for key, value in columns.items() if key not in ID_KEYS})
        if texts := [text for side in sample.sides for text in _all_texts(side)]:
            return texts
    raise TokstatError(
        "--against compares text, and the data has a record of token ids alone. "
        "Check the data that the ids were made from, or keep its `text` or `messages` beside them."
    )
