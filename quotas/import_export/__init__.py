"""Quotas as CSV and XLSX: file → `grids` → `rows` → `plan` → `importing`, and `exporting` the other way."""
