"""How a generated program is to be compiled."""

from __future__ import annotations

from collections.abc import Sequence

from difftest.ir.program import Program
from difftest.ir.spec import Spec
from difftest.strategies.choices import Choices
from difftest.strategies.passes import draw_passes
from difftest.strategies.patterns import Pattern


def draw_spec(g: Choices, program: Program, planted: Sequence[Pattern]) -> Spec:
    fused = g.flag(30)
    passes = draw_passes(g, program, planted, fused)
    return Spec(passes, "fused" if fused else "default", g.pick([3, 3, 1, 0]) if g.flag(40) else None)
