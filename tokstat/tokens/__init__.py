"""The tokens of a batch of sequences, in columns."""
