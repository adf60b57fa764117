"""Patterns at the limits of a dtype: values near overflow, and axes longer than a narrow type can count."""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from difftest.ir import dtypes
from difftest.strategies.operands import Generator
from difftest.strategies.patterns.steps import Pattern, Step, on

# A formula for one of these can overflow, or lose everything, on the way to an ordinary result.
_FORMULAS = (
    "sinh cosh tanh asinh acosh exp log sqrt rsqrt atan erf sigmoid",
    "nn.silu nn.gelu nn.gelu_tanh nn.selu nn.softplus nn.softmax nn.log_softmax log_add_exp atan2",
)
_COUNTING = "sum|mean|variance|argmax|argmin|cumsum|sort|argsort|topk|nn.softmax|median|flip|nonzero"
_WINDOWED = "|".join(f"nn.{kind}_pool{{0}}d" for kind in ("adaptive_avg", "adaptive_avg", "avg", "max"))


def _near_overflow(names: str) -> Step:
    """Each op gets the values at which exp, or a square, leaves the dtype, as far as its result does not."""

    def plant(g: Generator) -> None:
        dtype = g.dtype(dtypes.FLOATS[:3])
        _, tiny, top = dtypes.float_info(dtype)
        edge = math.log(top)
        sizes = (edge / 2 + 0.5, edge - 0.5, edge + 0.5, 2 * edge, 2 * math.sqrt(top), top / 2, 4 * tiny)
        for op in g.shuffled(names.split())[:6]:
            arity = 2 if op in ("log_add_exp", "atan2") else 1
            for reach, signs in product((len(sizes), 3, 2), ((1, -1), (1,))):
                values = np.outer(sizes[:reach], signs).ravel().astype(dtype)
                if g.builder.attempt(lambda: g.emit(op, *[g.given(values)] * arity)):  # noqa: B023
                    break

    return plant


def _long_axis(windowed: bool) -> Step:
    """Few elements are not zero, so that their sum fits the dtype though their count does not."""

    def plant(g: Generator) -> None:
        dtype = g.main_dtype = g.pick([d for d in ("int8", "uint8", "float16") if d in g.dtypes] or g.dtypes)
        rank = g.pick([2, 1, 3])
        shape = [1] * (rank + 2 * windowed)
        shape[g.integer(-rank, -1 - windowed * (rank > 1))] = g.pick(
            [260, 520, 130 if dtype in dtypes.INTS else 2050]
        )
        values = np.zeros(math.prod(shape), dtypes.numpy_dtype(dtype))
        for _ in range(6):
            values[g.integer(0, values.size - 1)] = g.integer(1, 9)
        x = g.given(values.reshape(shape))
        for _ in range(3):
            g.builder.attempt(lambda: on(g, _WINDOWED.format(rank) if windowed else _COUNTING, x))

    return plant


PATTERNS = (
    *(Pattern(_near_overflow(names)) for names in _FORMULAS),
    *(Pattern(_long_axis(windowed)) for windowed in (False, True)),
)
