"""From a measured batch to a summary, and a row for each record."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokstat.conversation import LABEL, LABELS, MODALITIES, Note
from tokstat.findings import FLAG
from tokstat.formats import lookup
from tokstat.measure.counting import Counted
from tokstat.measure.measurer import Measurement
from tokstat.sources import Batch, is_array
from tokstat.stats.histogram import Histogram, Ints
from tokstat.stats.summary import EXAMPLES, NEVER, Example, Long, Part, Summary
from tokstat.text import excerpt

NO_GROUP = "(none)"


@dataclass(frozen=True)
class Questions:
    """What has to be known before the pass."""

    from_end: bool = False
    """Truncation keeps the end of a sequence."""
    budgets: tuple[int, ...] = ()
    group_by: str | None = None
    context: int | None = None
    breakdowns: bool = False
    """Rows carry each record's breakdown."""


def _no_ints() -> Ints:
    return np.zeros(0, np.int64)


@dataclass
class Rows:
    """Columns with a value for each record of a shard."""

    line: Ints = field(default_factory=_no_ints)
    total: Ints = field(default_factory=_no_ints)
    """-1 if the record failed."""
    trainable: Ints = field(default_factory=_no_ints)
    thinking: Ints = field(default_factory=_no_ints)
    """The most stored reasoning in any one turn."""
    flags: Ints = field(default_factory=_no_ints)
    """The findings, as in `tokstat.findings.FLAG`."""
    digest: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, np.uint64))
    breakdown: Ints = field(default_factory=_no_ints)
    errors: dict[int, str] = field(default_factory=dict)
    first_index: int = 0
    """The position in its file of the first record."""
    in_array: bool = False


def longer_sides(measured: Measurement) -> Ints:
    """For each record, the sequence that gives it its length."""
    main, total = np.arange(len(measured.shapes)), measured.counted.total
    for record, other in measured.rejected.items():
        if total[other] > total[record]:
            main[record] = other
    return main


def summarize(measured: Measurement, batch: Batch, file: int, questions: Questions) -> tuple[Summary, Rows]:
    counted, size = measured.counted, len(batch.values)
    good = np.ones(size, bool)
    good[[*measured.errors]] = False
    record_of = np.array([*range(size), *measured.rejected], np.int64)
    main = longer_sides(measured)
    shown = np.zeros(len(record_of), bool)  # The sequences that stand for counted records.
    shown[main[good]] = True
    rows = Rows(
        np.array(batch.lines, np.int64),
        np.where(good, counted.total[main], -1),
        counted.trainable[main] * good,
        _most(record_of[measured.reasoning_owners], measured.reasoning_tokens, size) * good,
        np.zeros(size, np.int64),
        np.array(measured.digests, np.uint64),
        counted.breakdown[main] if questions.breakdowns else _no_ints(),
        {index: str(error) for index, error in measured.errors.items()},
        in_array=is_array(batch.container),
    )
    summary = Summary()
    summary.files[file] = _part(rows, np.arange(size))
    summary.histograms["length"] = Histogram(rows.total[good])
    _add_sums(summary, measured, rows, record_of, shown)
    _add_positions(summary, counted, rows, record_of, questions.from_end)
    _add_pairs(summary, measured, questions.from_end)
    _add_reasoning(summary, measured, shown, questions.budgets)
    _add_findings(summary, measured, batch, rows, file, questions.context)
    for index in np.argsort(-rows.total, kind="stable")[:EXAMPLES].tolist():
        if good[index]:
            summary.longest.append(Long(-int(rows.total[index]), file, batch.lines[index], index))
    if questions.group_by:
        members = defaultdict(list)
        for index, value in enumerate(batch.values):
            members[_group_name(lookup(value, questions.group_by))].append(index)
        summary.groups.update({name: _part(rows, np.array(indexes)) for name, indexes in members.items()})
    return summary, rows


def _most(owners: Ints, values: Ints, size: int) -> Ints:
    most = np.zeros(size, np.int64)
    np.maximum.at(most, owners, values)
    return most


def _part(rows: Rows, members: Ints) -> Part:
    totals = rows.total[members]
    return Part(Histogram(totals[totals >= 0]), int(rows.trainable[members].sum()), int((totals < 0).sum()))


def _group_name(value: Any) -> str:
    if value is None or value == "":
        return NO_GROUP
    return (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    )


def _add_sums(
    summary: Summary, measured: Measurement, rows: Rows, record_of: Ints, shown: NDArray[np.bool_]
) -> None:
    sums, errors = summary.sums, measured.errors
    sums.update(failed=len(errors), trainable=int(rows.trainable.sum()))
    estimates = np.array([sequence.estimate for sequence in measured.sequences])
    sums["estimated"] = int((rows.total[np.unique(record_of[estimates])] >= 0).sum())
    for label, tokens in zip(LABELS, measured.counted.breakdown[shown].sum(axis=0).tolist(), strict=True):
        sums[f"label:{label}"] = tokens
    shapes = Counter(measured.shapes)
    shapes.subtract(measured.shapes[index] for index in errors)
    sums.update({f"shape:{shape}": count for shape, count in shapes.items() if count})
    sources = [source for index, source in measured.sources.items() if index not in errors]
    sums.update(f"source:{source}" for source in sources)
    sums[f"source:{measured.usual_source}"] += len(rows.total) - len(errors) - len(sources)
    sums.update(
        f"items:{kind}" for sequence in measured.media if shown[sequence] for kind in measured.items(sequence)
    )


def _add_positions(summary: Summary, counted: Counted, rows: Rows, record_of: Ints, from_end: bool) -> None:
    of, sample_length = summary.histograms, rows.total[record_of]
    live = sample_length >= 0
    of["sequence"] = Histogram(counted.total[live])
    of["sample_tokens"] = Histogram(sample_length[live], counted.total[live])
    of["sample_trainable"] = Histogram(sample_length[live], counted.trainable[live])

    owner, start, end = counted.spans(counted.training_size, counted.trained & live[counted.owner], from_end)
    of["trainable_start"], of["trainable_end"] = Histogram(start), Histogram(end)
    first = np.full(len(record_of), NEVER)
    np.minimum.at(first, owner, start)
    of["first_trainable"] = Histogram(_most(record_of, first, len(rows.total))[rows.total >= 0])

    is_media = np.isin(counted.label, [LABEL[kind] for kind in MODALITIES])
    owner, start, end = counted.spans(counted.size, is_media & live[counted.owner], from_end)
    of["media_start"], of["media_end"] = map(Histogram, _unite(record_of[owner], start, end))


def _unite(record: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Join the spans that overlap in a record, so that a cut through both sides of a pair counts once."""
    if not len(record):
        return start, end
    order = np.lexsort((start, record))
    start, end, apart = start[order], end[order], record[order] * end.max()
    reach = np.maximum.accumulate(end + apart)
    first = np.flatnonzero(np.append(True, (start + apart)[1:] >= reach[:-1]))
    return start[first], np.maximum.reduceat(end, first)


def _add_pairs(summary: Summary, measured: Measurement, from_end: bool) -> None:
    pairs = [pair for pair in measured.rejected.items() if pair[0] not in measured.errors]
    if not pairs:
        return
    of, counted = summary.histograms, measured.counted
    chosen, rejected = counted.total[np.array(pairs).T]
    of["chosen"], of["rejected"], of["pair_gap"] = (
        Histogram(chosen),
        Histogram(rejected),
        Histogram(chosen - rejected),
    )
    common = []
    for pair in pairs:
        left, right = (counted.ids(sequence)[:: -1 if from_end else 1] for sequence in pair)
        shorter = min(len(left), len(right))
        differences = np.flatnonzero(left[:shorter] != right[:shorter])
        # A pair that is identical already does not become so.
        if len(differences) or len(left) != len(right):
            common.append(differences[0] if len(differences) else shorter)
    of["pair_common"] = Histogram(common)


def _add_reasoning(
    summary: Summary, measured: Measurement, shown: NDArray[np.bool_], budgets: tuple[int, ...]
) -> None:
    of, counted = summary.histograms, measured.counted
    pieces = np.flatnonzero((counted.label == LABEL["reasoning"]) & (counted.size > 0))
    turns = {
        "stored": (np.array(measured.reasoning_owners, np.int64), measured.reasoning_tokens),
        "rendered": (counted.owner[pieces], counted.size[pieces]),
    }
    for kind, (owners, sizes) in turns.items():
        if len(owners):
            of[f"{kind}_turn"] = Histogram(sizes[shown[owners]])
            longest = _most(owners, sizes, len(shown))[shown]
            of[f"{kind}_sample"] = Histogram(longest[longest > 0])
    owners, sizes = turns["rendered"]
    for budget in budgets:
        saved = np.bincount(owners, np.maximum(sizes - budget, 0), len(shown)).astype(np.int64)
        of[f"budget:{budget}"] = Histogram((counted.total - saved)[shown])


def _add_findings(
    summary: Summary, measured: Measurement, batch: Batch, rows: Rows, file: int, context: int | None
) -> None:
    found: defaultdict[str, dict[int, str]] = defaultdict(dict)  # A record counts once for each code.

    def note(index: int, one: Note) -> None:
        found[one[0]].setdefault(index, one[1])

    for index, code, message in batch.notes:
        note(index, (code, message))
    for index, error in measured.errors.items():
        note(index, (error.code, str(error)))
    for index, notes in measured.notes.items():
        if index not in measured.errors:
            for one in notes:
                note(index, one)
    if context:
        for index in np.flatnonzero(rows.total > context).tolist():
            note(index, ("over_context", f"{rows.total[index]:,} tokens, and the model takes {context:,}"))
    for code, messages in found.items():
        known = code if code in FLAG else "invalid_record"  # A plugin's own code.
        rows.flags[[*messages]] |= FLAG[known]
        first = sorted(messages)[:EXAMPLES]
        summary.note(
            known,
            len(messages),
            [Example(file, batch.lines[at], at, excerpt(messages[at], 500)) for at in first],
        )
