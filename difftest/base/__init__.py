"""Errors, limits, records, escaping and durable writes. Nothing here knows of programs or of TVM."""
