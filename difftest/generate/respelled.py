"""Sweeps of programs in the spellings of `catalog.spellings`.

Each is endless, and any stretch of it can be made on its own.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import cache

from difftest.catalog import passes, pipelines, spellings
from difftest.generate import aimed
from difftest.generate.cases import build_case
from difftest.generate.pattern_sweep import planted
from difftest.generate.patterns import FLAT_PATTERNS, aliases
from difftest.ir.case import Case
from difftest.ir.spec import Pass

_TRIES = 12


@cache
def _passes_for_loose_types() -> list[str]:
    names = {name for pattern in FLAT_PATTERNS for name in pattern.relax.replace("|", " ").split()}
    names.update(passes.general("relax"))
    return sorted(name for name in names if not pipelines.needs_whole_types(Pass("relax", name)))


def loosely_typed(seed: int, position: int, ops: Sequence[str]) -> Case | None:
    """Each pass in turn on one of its patterns, with the ranks, the sizes or the dtypes unknown."""
    names = _passes_for_loose_types()
    rounds, place = divmod(position, len(names))
    spelling = spellings.LOOSE[(rounds + place) % len(spellings.LOOSE)]
    for turn in range(rounds * _TRIES, (rounds + 1) * _TRIES):
        if case := spellings.spelled(aimed.for_pass("relax", names[place], seed, turn, ops), spelling):
            return case
    return None


def with_other_operands(seed: int, position: int, ops: Sequence[str]) -> Case | None:
    """A pattern or a few ops, of which some take a variable or a symbol in place of a literal, or give a tuple."""
    spelling = list(spellings.OPS)[position % len(spellings.OPS)]
    changed = [op for op in spellings.OPS[spelling] if op in ops]
    source = random.Random(f"{seed}/{position}/operands")
    patterns = aliases.PATTERNS if spelling == "tupled-results" else FLAT_PATTERNS
    is_a_pattern = source.random() < 0.5
    for attempt in range(4 * _TRIES):
        if is_a_pattern:
            case = planted(source.choice(patterns), f"{seed}/{position}/{attempt}/operands", ops)
        else:
            case = build_case(source.randrange, ops=ops, favoured=changed, max_ops=3, control_flow=False)
        if (
            case
            and any(b.op in changed for b in case.program.walk())
            and (case := spellings.spelled(case, spelling))
        ):
            return case
    return None
