"""The attribute `unsized`: axes of an op's first operand whose sizes Relax learns only at run time.

A window or a slice over a symbolic axis has a size that is no polynomial, which our types cannot hold. So the
program stays static, and Relax is given the operand cast to new symbols, and the result cast back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from difftest.ir.program import Attrs
from difftest.ir.types import TensorType
from difftest.ops.op import Named, Op, Sample, Sampler
from difftest.ops.shapes import axes_of


def with_unsized(op: Op, telling: Callable[[Attrs], Sequence[int]]) -> Op:
    """`telling` gives, from a call's attributes, the axes whose sizes the op computes with."""

    def infer(a: Named, *operands: TensorType) -> Any:
        result = op.infer(a, *operands)
        axes_of(a.unsized, operands[0].rank)
        return result

    def sample(g: Sampler) -> Sample:
        operands, attrs = op.sample(g)
        if not (g.symbolic and g.flag(60)):
            return operands, attrs
        axes = g.shuffled([axis % operands[0].rank for axis in telling(attrs)])
        count = g.pick([len(axes), 1])
        return operands, {**attrs, "unsized": tuple(sorted(axes[:count]))}

    return replace(op, infer=infer, sample=sample, attrs={**op.attrs, "unsized": None})
