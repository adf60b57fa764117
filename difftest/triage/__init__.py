"""The one route from a failure to a finding: reduce, confirm, blame, identify."""
