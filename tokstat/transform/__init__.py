"""What `convert`, `fit` and `mix` do to records. Each is read back before it is written."""
