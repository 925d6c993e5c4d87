"""From stored bytes to decoded records, in shards that workers read independently."""

from tokstat.sources.inputs import find_inputs, identity
from tokstat.sources.loadable import LoadRules
from tokstat.sources.model import Batch, Input, ReadOptions, Selection, Shard, TooLarge, is_array
from tokstat.sources.objects import plan_records
from tokstat.sources.planner import plan
from tokstat.sources.remote import was_replaced
from tokstat.sources.writer import Writer, open_writer

__all__ = [
    "Batch",
    "Input",
    "LoadRules",
    "ReadOptions",
    "Selection",
    "Shard",
    "TooLarge",
    "Writer",
    "find_inputs",
    "identity",
    "is_array",
    "open_writer",
    "plan",
    "plan_records",
    "was_replaced",
]
