"""Hypothesis's settings for a test in which each example costs a compile."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Phase

EXAMPLES = {"dev": 50, "ci": 200, "nightly": 2000}

# Hypothesis has no public way to read or replace the settings of a test. Its own plugin uses these too.
_SETTINGS, _SEED = "_hypothesis_internal_use_settings", "_hypothesis_internal_use_seed"
_SLOW = (HealthCheck.too_slow, HealthCheck.data_too_large, HealthCheck.large_base_example)


@contextmanager
def tuned(test: Any, settings: Mapping[str, Any], seed_is_forced: bool) -> Iterator[object]:
    """No deadline and no shrinking, for this one run of this one test. Yields its seed, if it has one.

    The test's own `max_examples` and `@seed` stay. Without a seed, Hypothesis replays the last failure.
    """
    if not hypothesis.is_hypothesis_test(test):
        yield None
        return
    own, own_seed = getattr(test, _SETTINGS), getattr(test, _SEED, None)
    seed = settings.get("seed", secrets.randbelow(10**9) if settings["profile"] == "nightly" else None)
    seed = seed if seed_is_forced or own_seed is None else own_seed
    chosen = own.max_examples != hypothesis.settings().max_examples
    changed = hypothesis.settings(
        own,
        max_examples=own.max_examples if chosen else EXAMPLES[settings["profile"]],
        deadline=None,
        phases=[phase for phase in own.phases if phase not in (Phase.shrink, Phase.explain)],
        report_multiple_bugs=False,
        suppress_health_check=[*{*own.suppress_health_check, *_SLOW}],
    )
    setattr(test, _SETTINGS, changed)
    if seed is not None:
        hypothesis.seed(seed)(test)
    try:
        yield seed
    finally:
        setattr(test, _SETTINGS, own)
        setattr(test, _SEED, own_seed)
