"""Errors, limits, records and durable writes. Nothing here knows of programs or of TVM."""
