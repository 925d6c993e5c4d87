"""Building a report from a run's summary, or from the reports of its shards."""
