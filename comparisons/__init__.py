"""Generated inputs and their comparison with a reference, which both `tests/` and `scripts/` use."""
