"""One writer for each medium. A writer prints blocks, and knows nothing about reports."""
