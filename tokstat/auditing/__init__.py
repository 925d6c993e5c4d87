"""A real trainer's batches as records of token ids: from a command that is run, or from live objects."""
