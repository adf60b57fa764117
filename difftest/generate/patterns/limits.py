"""Patterns at the limits of a dtype: casts, values near overflow, and axes of no elements or very many."""

from __future__ import annotations

import math
from functools import partial
from itertools import product

import numpy as np

from difftest.generate.operands import Generator
from difftest.generate.patterns.steps import Pattern, Step, now_and_then, on, variable
from difftest.ir import dtypes
from difftest.ops.op import Domain, Operand

# A formula for one of these can overflow, or lose everything, on the way to an ordinary result.
_FORMULAS = (
    "sinh cosh tanh asinh acosh exp log sqrt rsqrt atan erf sigmoid",
    "nn.silu nn.gelu nn.gelu_tanh nn.selu nn.softplus nn.softmax nn.log_softmax log_add_exp atan2",
)
_COUNTING = "sum|mean|variance|argmax|argmin|cumsum|sort|argsort|topk|nn.softmax|median|flip|nonzero"
_WINDOWED = "|".join(f"nn.{kind}_pool{{0}}d" for kind in ("adaptive_avg", "avg", "max"))


def _applied(g: Generator, op: str, values: dtypes.Array) -> Operand:
    x = g.given(values)
    if op in ("log_add_exp", "atan2"):
        return g.emit(op, x, x)
    return g.emit(op, x)


def _near_overflow(names: str) -> Step:
    """Each op gets the values at which exp, or a square, leaves the dtype, as far as its result does not."""

    def plant(g: Generator) -> None:
        dtype = g.dtype(dtypes.FLOATS[:3])
        _, tiny, top = dtypes.float_info(dtype)
        edge = math.log(top)
        sizes = (edge / 2 + 0.5, edge - 0.5, edge + 0.5, 2 * edge, 2 * math.sqrt(top), top / 2, 4 * tiny)
        for op in g.shuffled(names.split())[:6]:
            # The builder refuses a result that it cannot judge, so fall back to fewer sizes, and to one sign.
            for reach, signs in product((len(sizes), 3, 2), ((1, -1), (1,))):
                values = np.outer(sizes[:reach], signs).ravel().astype(dtype)
                if g.builder.attempt(partial(_applied, g, op, values)):
                    break

    return plant


def _long_axis(windowed: bool) -> Step:
    """Few elements are not zero, so that their sum fits the dtype though their count does not."""

    def plant(g: Generator) -> None:
        dtype = g.main_dtype = g.pick([d for d in ("int8", "uint8", "float16") if d in g.dtypes] or g.dtypes)
        rank = g.pick([2, 1, 3])
        # float16 counts exactly up to 2048, and int8 up to 127.
        length = g.pick([260, 520, 130 if dtype in dtypes.INTS else 2050])
        shape = [1] * rank
        shape[g.integer(0, rank - 1)] = length
        if windowed:
            shape = [1, 1, *shape]  # The batch and the channels.
        values = np.zeros(math.prod(shape), dtypes.numpy_dtype(dtype))
        for _ in range(6):
            values[g.integer(0, values.size - 1)] = g.integer(1, 9)
        x = g.given(values.reshape(shape))
        if windowed:  # Only a global pooling has a window of the whole axis.
            g.builder.attempt(lambda: g.emit(f"nn.adaptive_avg_pool{rank}d", x, output_size=(1,) * rank))
            ops, calls = _WINDOWED.format(rank), 2
        else:
            ops, calls = _COUNTING, 3
        for _ in range(calls):
            g.builder.attempt(lambda: on(g, ops, x))

    return plant


def _over_nothing(g: Generator) -> None:
    """Ops that sum over an axis of no elements, and so have only their initial value to write."""
    dtype, rows = g.dtype(dtypes.NUMBERS), (*g.shape(0, 1, static=True, filled=True), g.integer(1, 3))
    x = variable(g, (*rows, 0), dtype)
    g.builder.attempt(lambda: g.emit("matmul", x, variable(g, (0, g.integer(1, 3)), dtype)))
    now_and_then(g, 60, "sum|prod|einsum|collapse_sum_to|cumsum", x)


def _every_cast(g: Generator) -> None:
    """Each pair of dtypes has an instruction or a library call of its own."""
    floats = [dtype for dtype in g.dtypes if dtype in dtypes.FLOATS[:3]]
    for source in dict.fromkeys([g.pick(g.dtypes), *g.shuffled(floats)[:2]]):
        x = g.fresh((g.integer(3, 9),), source, Domain(0, 100), constant=False)
        for dtype in dict.fromkeys([*floats, *g.shuffled(g.dtypes)[:2]]):
            if dtype != source:
                g.builder.attempt(partial(g.emit, "astype", x, dtype=dtype))


PATTERNS = (
    Pattern(_over_nothing),
    Pattern(_every_cast),
    *(Pattern(_near_overflow(names)) for names in _FORMULAS),
    *(Pattern(_long_axis(windowed)) for windowed in (False, True)),
)
