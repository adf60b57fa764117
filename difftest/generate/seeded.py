"""Draws from a strategy outside a test, so that a key always gives the same examples."""

from __future__ import annotations

from typing import TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

T = TypeVar("T")


def examples(strategy: st.SearchStrategy[T], key: str, count: int) -> list[T]:
    """Up to `count` examples. Hypothesis always begins with the simplest, whatever the key."""
    found: list[T] = []

    @seed(key)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(strategy)
    def collect(example: T) -> None:
        found.append(example)

    collect()
    return found
