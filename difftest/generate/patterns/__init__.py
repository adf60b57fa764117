"""Shapes of program that compiler passes look for. Few passes change a random program.

Ranks, dtypes and attributes inside a pattern are drawn as freely as anywhere else, so most draws make
the pass fire and the rest are near misses. A pattern that is listed twice gets two turns in a sweep.
"""

from __future__ import annotations

from difftest.generate.patterns import (
    aliases,
    arithmetic,
    degenerate,
    functions,
    images,
    limits,
    products,
    views,
)
from difftest.generate.patterns.steps import Pattern

__all__ = ["ALL_PATTERNS", "FLAT_PATTERNS", "LATER_PATTERNS", "PATTERNS", "Pattern", "aliases"]

FLAT_PATTERNS = (
    *products.PATTERNS,
    *images.PATTERNS,
    *arithmetic.PATTERNS,
    *views.PATTERNS,
    *limits.PATTERNS,
)
PATTERNS = (*FLAT_PATTERNS, *functions.PATTERNS)
# A seed picks among `PATTERNS` by position, so later families have a sweep of their own: see `generate.variants`.
LATER_PATTERNS = (*aliases.PATTERNS, *degenerate.PATTERNS)
ALL_PATTERNS = (*PATTERNS, *LATER_PATTERNS)
