"""Rules over records and reports, for `tokstat check` and `tokstat filter`."""
