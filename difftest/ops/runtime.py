"""Ops that exercise the run-time system: shapes as values, casts of shape, and foreign kernels."""

from __future__ import annotations

import numpy as np

from difftest.base.errors import Undefined, require
from difftest.ir.dims import Symbolic, volume
from difftest.ir.dtypes import NUMBERS
from difftest.ir.types import TensorType
from difftest.ops import bounds
from difftest.ops.layout import regrouped
from difftest.ops.op import REQUIRED, Named, Op, Sample, Sampler
from difftest.ops.shapes import dims, expect, one_of, reshaped
from difftest.ops.values import Value, exact

_STEPS = {
    "add": bounds.add,
    "subtract": bounds.subtract,
    "multiply": bounds.multiply,
    "maximum": lambda a, b: bounds.monotone(np.maximum, a, b),
}


def _infer_cast(a: Named, x: TensorType) -> TensorType:
    one_of(a.forget, (None, "shape", "rank"))
    require(len(dims(a.shape)) == x.rank, "the rank changes")
    for new, old in zip(a.shape, x.shape):
        require(new == old or Symbolic in (type(new), type(old)), "a dimension changes")
    return reshaped(x, a.shape)


def _sample_cast(g: Sampler) -> Sample:
    x = g.tensor()
    shape = tuple(g.new_symbol() if g.flag(25) else dim for dim in x.shape)
    return [x], {"shape": shape, "forget": g.pick([None, "shape", "rank"])}


def _infer_reshape(a: Named, x: TensorType, shape: TensorType) -> TensorType:
    expect(shape, [len(a.shape)], "int64")
    require(a.shape, "the new shape must have an axis")
    return reshaped(x, dims(a.shape))


def _reshape(_: Named, x: Value, shape: Value) -> Value:
    sizes = shape.certain("a shape").tolist()
    if min(sizes) < 1 or volume(sizes) != x.data.size:
        raise Undefined("the shape does not fit the operand")
    return x.map(lambda v: v.reshape(sizes))


def _sample_reshape(g: Sampler) -> Sample:
    x = g.tensor(static=True, filled=True)
    sizes = regrouped(g, x.shape) or (1,)
    shape = g.given(np.array(sizes, np.int64))
    return [x, shape], {"shape": tuple(g.new_symbol() for _ in sizes), "cast_after": g.flag()}


def _infer_kernel(a: Named, x: TensorType, y: TensorType) -> TensorType:
    expect(y, x.shape, x.dtype)
    for step in a.steps:
        one_of(step, list(_STEPS))
    require(1 <= len(a.steps) <= 8, "there must be 1 to 8 steps")
    return x


def _kernel(a: Named, x: Value, y: Value) -> Value:
    """Starting from x, each step combines the result so far with y, x, y, ... in turn."""
    result = x
    for i, step in enumerate(a.steps):
        other = y if i % 2 == 0 else x
        result = _STEPS[step](result, other)
    return result


def _sample_kernel(g: Sampler) -> Sample:
    x = g.tensor()
    y = g.of_type(x.shape, x.dtype)
    steps = tuple(g.pick(list(_STEPS)) for _ in range(g.integer(1, 3)))
    return [x, y], {"steps": steps}


OPS = [
    # It may name new symbols. `forget` first casts to a type of unknown shape, or of unknown rank.
    Op(
        "match_cast",
        _infer_cast,
        lambda _, x: x,
        _sample_cast,
        attrs={"shape": REQUIRED, "forget": None},
        calls=(),
    ),
    Op(
        "shape_of",
        lambda _, x: TensorType((x.rank,), "int64"),
        lambda _, x: exact(x.shape, "int64"),
        lambda g: ([g.tensor(1)], {}),
        calls=("shape_of", "shape_to_tensor"),
    ),
    Op(
        "size",
        lambda _, x: TensorType((), "int64"),
        lambda _, x: exact(x.data.size, "int64"),
        lambda g: ([g.tensor()], {}),
    ),
    # A reshape to a shape that is a tensor. The attribute names the dimensions that result, which Relax
    # learns from a cast of the shape or, with `cast_after`, of the result.
    Op(
        "tensor_to_shape",
        _infer_reshape,
        _reshape,
        _sample_reshape,
        # Relax is told the sizes before the reshape, or after it, or with `uncast` not at all: see `oracle.preconditions`.
        attrs={"shape": REQUIRED, "cast_after": False, "uncast": False},
        calls=("tensor_to_shape", "reshape"),
    ),
    Op("call_tir", _infer_kernel, _kernel, _sample_kernel, NUMBERS, {"steps": ("add",)}),
    Op("call_dps_packed", _infer_kernel, _kernel, _sample_kernel, NUMBERS, {"steps": ("add",)}),
]
