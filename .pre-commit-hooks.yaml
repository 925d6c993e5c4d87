- id: tokstat-check
  name: tokstat check
  description: Fail on training records that cannot be counted, or that break the rules for their length.
  entry: tokstat check
  language: python
  files: '\.(jsonl|ndjson|parquet)(\.(gz|bz2|xz|zst))?$'
  # One process sees all the files, so duplicates across them show. tokstat uses the other cores itself.
  require_serial: true
