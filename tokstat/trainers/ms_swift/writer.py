"""Writes a sample in the columns that ms-swift reads."""

from tokstat.formats.codec import renamed, with_markers
from tokstat.formats.values import Record
from tokstat.formats.writers import (
    conversation_of,
    extra_columns,
    flagged_messages,
    take_label,
    with_think_tags,
)
from tokstat.samples import Document, Pair, Sample
from tokstat.trainers.ms_swift.columns import ColumnMapping

UNTRAINED = {"loss": False}


def write_record(mapping: ColumnMapping, sample: Sample, columns: Record) -> Record:
    sample = with_markers(sample)
    side = sample.sides[0]
    is_judged = isinstance(sample, Pair) or side.shape == "kto"  # Only its completion is trained anyway.
    record = _side(side if isinstance(sample, Pair) else sample, is_judged)
    if isinstance(sample, Pair):
        record |= {f"rejected_{key}": value for key, value in _side(sample.rejected, True).items()}
    elif is_judged:
        record["label"] = take_label(columns)
    return renamed(record, {usual: own for own, usual in mapping.renamed})


def _side(side: Sample, is_judged: bool) -> Record:
    if isinstance(side, Document):
        return {"messages": [{"role": "assistant", "content": side.text}]} | extra_columns(side)
    side = conversation_of(side, "ms-swift's messages")
    messages = side.messages if is_judged else flagged_messages(side, UNTRAINED)
    return {"messages": [*map(with_think_tags, messages)]} | extra_columns(side, tools_as_text=True)
