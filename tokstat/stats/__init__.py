"""Statistics that add: integer histograms, so that any split of the work gives the same result."""
