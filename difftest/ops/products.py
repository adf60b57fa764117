"""Matrix products."""

from __future__ import annotations

import math
import re
from functools import partial

import numpy as np

from difftest.base.errors import require
from difftest.ir.dims import Dim
from difftest.ir.dtypes import NUMBERS, float_info, int_range
from difftest.ir.types import TensorType
from difftest.ops import bounds
from difftest.ops.op import REQUIRED, Named, Op, Sample, Sampler
from difftest.ops.shapes import broadcast, common_dtype, widened, wider
from difftest.ops.values import Value


def _infer_matmul(a: Named, x: TensorType, y: TensorType) -> TensorType:
    common_dtype(x, y)
    require(x.rank and y.rank and x.shape[-1] == y.shape[max(y.rank - 2, 0)], "the inner dimensions differ")
    # As in NumPy, a vector on the left has no rows, and one on the right has no columns.
    rows = x.shape[-2:-1]
    columns = y.shape[-1:] if y.rank > 1 else ()
    return TensorType(broadcast(x.shape[:-2], y.shape[:-2]) + rows + columns, widened(x, a.out_dtype))


def matmul(x: Value, y: Value, dtype: str | None = None) -> Value:
    return bounds.multilinear(np.matmul, x.shape[-1], *(bounds.cast(v, dtype or x.dtype) for v in (x, y)))


def draw_out_dtype(g: Sampler, dtype: str) -> str | None:
    return g.pick([*wider(dtype), dtype]) if g.flag(25) else None


def _sample_matmul(g: Sampler) -> Sample:
    x = g.tensor(1, 4)
    batch = tuple(1 if g.flag(30) else d for d in x.shape[:-2])
    if not batch:
        batch = g.shape(0, 1)
    form = g.pick(["matrix", "matrix", "batched", "vector"])
    swap = g.flag(30)
    inner = x.shape[max(x.rank - 2, 0)] if swap else x.shape[-1]
    shape: tuple[Dim, ...] = (inner,)
    if form != "vector":
        (outer,) = g.shape(1, 1)
        shape = (outer, inner) if swap else (inner, outer)
        if form == "batched":
            shape = batch + shape
    y = g.of_type(shape, x.dtype)
    operands = [y, x] if swap else [x, y]
    return operands, {"out_dtype": draw_out_dtype(g, x.dtype)}


def _infer_outer(_: Named, x: TensorType, y: TensorType) -> TensorType:
    require(x.rank == y.rank == 1, "the operands must be vectors")
    return TensorType(x.shape + y.shape, common_dtype(x, y))


def _sample_outer(g: Sampler) -> Sample:
    x = g.tensor(1, 1)
    return [x, g.of_type(g.shape(1, 1), x.dtype)], {}


def _infer_einsum(a: Named, *operands: TensorType) -> TensorType:
    require(
        re.fullmatch(r"[a-z]+(,[a-z]+)*->[a-z]*", a.subscripts), "the subscripts must be like 'ij,jk->ik'"
    )
    inputs, output = a.subscripts.split("->")
    require([len(term) for term in inputs.split(",")] == [x.rank for x in operands], "the ranks do not fit")
    sizes: dict[str, Dim] = {}
    for term, x in zip(inputs.split(","), operands):
        for letter, dim in zip(term, x.shape):
            require(sizes.setdefault(letter, dim) == dim, f"the sizes of {letter} differ")
    require(len(set(output) & set(sizes)) == len(output), "the output has a new or repeated letter")
    return TensorType(tuple(sizes[letter] for letter in output), common_dtype(*operands))


def _einsum(a: Named, *operands: Value) -> Value:
    inputs, output = a.subscripts.split("->")
    sizes: dict[str, int] = {}
    for term, x in zip(inputs.split(","), operands):
        sizes.update(zip(term, x.shape))
    terms = math.prod(size for letter, size in sizes.items() if letter not in output)
    contract = partial(np.einsum, a.subscripts)
    result = bounds.multilinear(contract, terms, *operands)
    if len(operands) < 3:
        return result
    # Any two factors may be multiplied first, and their product must stay in range too.
    reaches = [np.nan_to_num(v.scale + v.error, posinf=1) for v in operands]
    highest = contract(*(np.maximum(reach, 1) for reach in reaches))
    if not result.is_float:
        return result.doubting(highest > int_range(result.dtype)[1])
    _, tiny, top = float_info(result.dtype)
    lowest = math.prod(reach[reach > 0].min(initial=1) for reach in reaches)
    return result.doubting((highest >= top) | (lowest < tiny))


def _sample_einsum(g: Sampler) -> Sample:
    x = g.tensor(1, 3)
    sizes = dict(zip("ijk", x.shape)) | {"l": g.integer(1, 3)}
    terms, operands = ["ijk"[: x.rank]], [x]
    for _ in range(g.pick([1, 0, 2])):
        terms.append("".join(g.pick(list(sizes)) for _ in range(g.integer(1, 2))))
        operands.append(g.of_type(tuple(sizes[letter] for letter in terms[-1]), x.dtype))
    letters = g.shuffled(sorted(set("".join(terms))))
    summed = g.integer(0, len(letters))
    output = "".join(letters[summed:])
    return operands, {"subscripts": f"{','.join(terms)}->{output}"}


OPS = [
    Op(
        "matmul",
        _infer_matmul,
        lambda a, x, y: matmul(x, y, a.out_dtype),
        _sample_matmul,
        NUMBERS,
        {"out_dtype": None},
    ),
    Op(
        "outer",
        _infer_outer,
        lambda _, x, y: bounds.multiply(x.map(lambda v: v[:, None]), y),
        _sample_outer,
        NUMBERS,
    ),
    Op("einsum", _infer_einsum, _einsum, _sample_einsum, NUMBERS, {"subscripts": REQUIRED}),
]
