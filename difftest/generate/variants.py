"""Sweeps that take the patterns out of their usual setting, and lone ops through their attributes.

Each is endless, and any stretch of it can be made on its own.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from difftest.catalog import passes, pipelines
from difftest.generate import sweep
from difftest.generate.pattern_sweep import TRAITS, planted
from difftest.generate.patterns import ALL_PATTERNS, LATER_PATTERNS, Pattern
from difftest.ir.case import Case
from difftest.ir.spec import Pass
from difftest.ops.registry import OPS

_OF_RELAX = tuple(pattern for pattern in ALL_PATTERNS if pattern.relax)
_LOWERING = frozenset((*pipelines.FUSING, *pipelines.ON_KERNELS, *pipelines.TO_THE_VM)) - {"FoldConstant"}


def _in_turn(patterns: Sequence[Pattern], key: str, position: int) -> Pattern:
    return random.Random(key).sample(patterns, len(patterns))[position % len(patterns)]


def later_patterns(seed: int, position: int, ops: Sequence[str]) -> Case | None:
    return planted(_in_turn(LATER_PATTERNS, f"{seed}/later", position), f"{seed}/{position}/later", ops)


def stressed(seed: int, position: int, ops: Sequence[str]) -> Case | None:
    """A pattern with empty or symbolic axes, extreme values, or an unusual dtype. A free draw seldom has them."""
    key = f"{seed}/{position}/stressed"
    pattern = _in_turn(ALL_PATTERNS, f"{seed}/stressed", position)
    return planted(pattern, key, ops, random.Random(key).choice(TRAITS))


def _with_passes(case: Case, steps: Sequence[Pass]) -> Case:
    return replace(case, spec=replace(case.spec, passes=tuple(steps)))


def run_twice(seed: int, position: int, ops: Sequence[str]) -> Case | None:
    """A pass meets its own output. Fusion is repeated as a whole, and the rest of the lowering can run only once."""
    case = planted(_in_turn(_OF_RELAX, f"{seed}/twice", position), f"{seed}/{position}/twice", ops)
    if case is None:
        return None
    steps = list(case.spec.passes)
    names = [step.name if step.dialect == "relax" else "" for step in steps]
    if "FuseTIR" in names:
        end = names.index("FuseTIR") + 1
        return _with_passes(
            case, [*steps[:end], *(Pass("relax", name) for name in pipelines.FUSING), *steps[end:]]
        )
    again: list[Pass] = []
    for step in steps:
        is_repeatable = step.name not in _LOWERING and not passes.record_of(step).followed_by
        again += [step, step] if is_repeatable else [step]
    return _with_passes(case, again)


def among_idle_passes(seed: int, position: int, ops: Sequence[str]) -> Case | None:
    """A pattern, after a pass that has nothing to do on a CPU module, and so must leave it right."""
    idle = passes.idle("relax")
    case = planted(_in_turn(_OF_RELAX, f"{seed}/idle", position), f"{seed}/{position}/idle", ops)
    return case and _with_passes(case, [Pass("relax", idle[position % len(idle)]), *case.spec.passes])


@cache
def _by_variety(seed: int, ops: tuple[str, ...]) -> list[str]:
    """An op's kernel has a branch for about each attribute."""
    turns = [op for op in ops for _ in OPS[op].attrs]
    return random.Random(f"{seed}/variety").sample(turns, len(turns))


def lone_calls(seed: int, position: int, ops: Sequence[str]) -> Case | None:
    turns = _by_variety(seed, tuple(ops))
    return sweep.calls_of(turns[position % len(turns)], f"{seed}/{position}", ordinary=position % 4 > 0)
