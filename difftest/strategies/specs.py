"""How a generated program is to be compiled."""

from __future__ import annotations

from difftest.ir.spec import Spec
from difftest.strategies.choices import Choices


def draw_spec(g: Choices) -> Spec:
    return Spec(
        pipeline="fused" if g.flag(35) else "default", opt_level=g.pick([3, 0, 1]) if g.flag(35) else None
    )
