"""From stored bytes to decoded records, in shards that workers read independently."""

from tokstat.sources.inputs import find_inputs
from tokstat.sources.model import Batch, Input, ReadOptions, Shard
from tokstat.sources.planner import plan, plan_records

__all__ = ["Batch", "Input", "ReadOptions", "Shard", "find_inputs", "plan", "plan_records"]
