"""The highest limits on pixels and frames under which a max length keeps 99% of the samples whole."""

from tokstat.media.limits import Limit
from tokstat.report.schema import MediaLimit
from tokstat.stats.summary import Summary


def judge_media_limits(summary: Summary, max_length: int) -> list[MediaLimit]:
    """One entry for each limit that would save any sample, unless 99% are whole already."""
    lengths = summary.histograms["length"]
    over, allowed = lengths.above(max_length), lengths.count // 100
    entries = []
    for limit in map(Limit.from_json, summary.media_limits if over > allowed else ()):
        fitting = summary.histograms[f"lowered:{max_length}:{limit.measure}"]
        if not (saved := fitting.above(0)):
            continue
        entry: MediaLimit = {
            "measure": limit.measure,
            "value": None,
            "processor_args": [],
            "samples_over": over - saved,
        }
        if over - saved <= allowed:
            index = fitting.ranked(fitting.count - (over - allowed)) - 1
            value = limit.values[index]
            arguments = [text for kind, text in limit.arguments(value) if summary.sums[f"items:{kind}"]]
            entry |= {
                "value": value,
                "processor_args": arguments,
                "samples_over": over - fitting.above(index),
            }
        entries.append(entry)
    return entries
