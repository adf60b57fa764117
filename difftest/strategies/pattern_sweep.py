"""The patterns in turn, each in a small program with the passes that it is for."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace

from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.spec import Spec
from difftest.ops.registry import OPS
from difftest.strategies import structure
from difftest.strategies.operands import Generator
from difftest.strategies.patterns import PATTERNS
from difftest.strategies.specs import draw_spec


def patterned(seed: int, position: int, ops: Sequence[str] = tuple(OPS)) -> Case | None:
    pattern = random.Random(seed).sample(PATTERNS, len(PATTERNS))[position % len(PATTERNS)]
    g = Generator(random.Random(f"{seed}/{position}").randrange, ops, ops, dtypes.ALL)
    if not any(g.builder.attempt(lambda: pattern.plant(g) or True) for _ in range(6)):
        return None
    case = g.builder.case(structure.finish(g), Spec(), dataflow=True)
    return replace(case, spec=draw_spec(g, case.program, [pattern]))
