"""The passes that a run's coverage is measured against."""

from __future__ import annotations

from typing import Any

from difftest.catalog import passes, paths
from difftest.generate.passes import drawn


def _generated(dialect: str) -> set[str]:
    """Those that are drawn at random, and those that get programs of their own."""
    names = drawn(dialect)
    for record in passes.of_dialect(dialect):
        if record.convention or record.halves or record.approximates:
            names.add(record.name)
    return names


def table(summary: dict[str, Any], state: dict[str, Any]) -> dict[str, dict[str, int]]:
    """The counts of each pass that ran, and zeros for each that a campaign on these paths might have run."""
    rows = dict(summary["passes"])
    if summary["seed"] is None:
        return rows  # A user's files bring their own passes.
    # An early release did not record which passes the installs have.
    installed = state.get("passes")
    for dialect in {paths.dialect_of(path) for path in summary["paths"] if paths.named(path).takes_spec}:
        for name in _generated(dialect):
            full = f"{dialect}.{name}"
            if not installed or full in installed:
                rows.setdefault(full, {"ran": 0, "changed": 0})
    return dict(sorted(rows.items()))
