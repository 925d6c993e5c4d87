"""A run: settings become a job, shards go to workers, and their results are added up in order."""
