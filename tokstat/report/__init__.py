"""The report, and one writer for each format that it can take."""
