"""The report, and what people read of it: each result becomes blocks, which `writers` print."""
