"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.base.errors import Undefined, require
from difftest.ir.dims import Dim, volume
from difftest.ir.dtypes import FLOATS, NUMBERS, float_info, int_range
from difftest.ir.types import TensorType
from difftest.ops import bounds
from difftest.ops.op import REQUIRED, Named, Op, Sample, Sampler
from difftest.ops.shapes import axes_of, axis_of, broadcast, dims, one_of, reshaped
from difftest.ops.values import Value, doubt_of, make, worst

Axes = tuple[int, ...]


def reduced(x: TensorType, axis: Any, keepdims: bool, filled: bool = False) -> TensorType:
    require(axis != (), "an empty list of axes means different things in different places")
    axes = axes_of(axis, x.rank)
    require(not filled or all(x.shape[i] != 0 for i in axes), "there is no element to reduce")
    shape: list[Dim] = []
    for i, dim in enumerate(x.shape):
        if i not in axes:
            shape.append(dim)
        elif keepdims:
            shape.append(1)
    return reshaped(x, shape)


def reduction(name: str, evaluate: Callable[..., Value], dtypes: Any = NUMBERS, filled: bool = True) -> Op:
    def sample(g: Sampler) -> Sample:
        x = g.tensor()
        return [x], {"axis": g.axes(x.rank) if x.rank and g.flag(80) else None, "keepdims": g.flag()}

    def run(a: Named, x: Value) -> Value:
        if filled and any(x.shape[i] == 0 for i in axes_of(a.axis, x.data.ndim)):
            raise Undefined("there is no element to reduce")
        return evaluate(x, axes_of(a.axis, x.data.ndim), a.keepdims)

    attrs = {"axis": None, "keepdims": False}
    return Op(name, lambda a, x: reduced(x, a.axis, a.keepdims, filled), run, sample, dtypes, attrs)


def _product(x: Value, fold: Callable[[Any], Any], factors: int, doubt: Any) -> Value:
    """`fold` multiplies elements, in whatever order. No partial product may overflow or underflow."""
    size = np.abs(x.data.astype(np.float64))
    highest = fold(np.maximum(size + x.error, 1))
    if not x.is_float:
        # The product is taken in float64, which holds every integer below 2**53.
        fits = np.asarray(highest < min(int_range(x.dtype)[1] + 1, 2**53))
        product = np.where(fits, fold(x.data.astype(np.float64)), 0).astype(np.int64)
        return make(x.dtype, product, doubt=doubt).doubting(~fits)
    epsilon, tiny, top = float_info(x.dtype)
    data, ceiling = fold(x.data), fold(size + x.error)
    # The error that comes in, and then that of one rounding for each factor.
    error = ceiling - np.abs(data) + np.expm1(min((factors + 1) * epsilon, 50)) * ceiling
    lowest = fold(np.where(size > 0, np.minimum(size, 1), 1))
    return make(x.dtype, data, error, doubt=doubt).doubting(~(highest < top) | (lowest < tiny))


def _prod(x: Value, axes: Axes, keepdims: bool) -> Value:
    factors = math.prod(x.shape[i] for i in axes)
    return _product(x, lambda a: a.prod(axes, keepdims=keepdims), factors, worst(doubt_of(x), axes, keepdims))


def arg_reduction(name: str, function: Callable[..., Any]) -> Op:
    """The first of equal elements wins. A winner by less than the error bounds is undefined."""

    def infer(a: Named, x: TensorType) -> TensorType:
        return replace(reduced(x, None if a.axis is None else (a.axis,), a.keepdims, True), dtype="int64")

    def evaluate(a: Named, x: Value) -> Value:
        shape = infer(a, TensorType(x.shape, x.dtype)).shape
        x, axis = flat_unless(x, a.axis)
        index = function(x.data, axis, keepdims=True)
        result = make("int64", index, doubt=worst(doubt_of(x), axis, True))
        if x.error.any():
            best = x.map(lambda v: np.take_along_axis(v, index, axis))
            slack = x.error + best.error
            rivals = (slack > 0) & (np.abs(x.data - best.data) <= slack)
            np.put_along_axis(rivals, index, False, axis)
            result = result.doubting(rivals.any(axis, keepdims=True))
        return replace(result.map(lambda v: v.reshape(shape)), extent=x.shape[axis])

    def sample(g: Sampler) -> Sample:
        x = g.tensor(filled=True)
        return [x], {"axis": g.axis(x.rank) if x.rank and g.flag(80) else None, "keepdims": g.flag()}

    return Op(name, infer, evaluate, sample, NUMBERS, {"axis": None, "keepdims": False})


def flat_unless(x: Value, axis: int | None) -> tuple[Value, int]:
    """With no axis, an op works on the flattened tensor."""
    return (x.map(np.ravel), 0) if axis is None else (x, axis % x.data.ndim)


def scan(name: str, function: Callable[..., Any], start: int) -> Op:
    def infer(a: Named, x: TensorType) -> TensorType:
        shape = x.shape
        if a.axis is None:
            shape = (volume(x.shape),)
        else:
            axis_of(a.axis, x.rank)
        return TensorType(shape, one_of(a.dtype or x.dtype, NUMBERS))

    def evaluate(a: Named, x: Value) -> Value:
        x, axis = flat_unless(bounds.cast(x, a.dtype or x.dtype), a.axis)

        def fold(v: Any, accumulate: Any = function, first: int = start) -> Any:
            if a.exclusive and v.shape[axis]:
                v = np.delete(np.insert(v, 0, first, axis), -1, axis)
            return accumulate(v, axis)

        if function is np.cumsum:
            return bounds.multilinear(fold, x.shape[axis], x)
        return _product(x, fold, x.shape[axis], fold(doubt_of(x), np.maximum.accumulate, 0))

    def sample(g: Sampler) -> Sample:
        x = g.tensor()
        axis = g.axis(x.rank) if x.rank and g.flag(80) else None
        return [x], {"axis": axis, "dtype": g.dtype() if g.flag(20) else None, "exclusive": g.flag(30)}

    return Op(name, infer, evaluate, sample, NUMBERS, {"axis": None, "dtype": None, "exclusive": False})


def _infer_collapse(x: TensorType, shape: Any) -> TensorType:
    require(broadcast(x.shape, dims(shape)) == x.shape, "the target does not broadcast to the operand")
    return reshaped(x, shape)


def _collapse(x: Value, shape: Any) -> Value:
    # No size equals None, so the axes that the target lacks are summed too.
    padded = (None,) * (x.data.ndim - len(shape)) + shape
    axes = tuple(i for i, d in enumerate(padded) if d != x.shape[i])
    return bounds.total(x, axes).map(lambda v: v.reshape(shape))


def _sample_collapse(g: Sampler, like: bool) -> Sample:
    x = g.tensor(1, filled=True)
    dropped = g.integer(0, x.rank - 1)
    shape = tuple(1 if g.flag() else d for d in x.shape[dropped:])
    if like:
        return [x, g.of_type(shape, x.dtype)], {}
    return [x], {"shape": shape}


OPS = [
    reduction("sum", bounds.total, filled=False),
    reduction("prod", _prod, filled=False),
    reduction("max", bounds.greatest),
    reduction("min", lambda x, axes, keepdims: bounds.greatest(x, axes, keepdims, np.min)),
    reduction("mean", bounds.mean, FLOATS),
    reduction("variance", bounds.variance, FLOATS),
    reduction("std", lambda *args: bounds.smooth(np.sqrt, bounds.variance(*args)), FLOATS),
    arg_reduction("argmax", np.argmax),
    arg_reduction("argmin", np.argmin),
    scan("cumsum", np.cumsum, 0),
    scan("cumprod", np.cumprod, 1),
    Op(
        "collapse_sum_to",
        lambda a, x: _infer_collapse(x, a.shape),
        lambda a, x: _collapse(x, a.shape),
        lambda g: _sample_collapse(g, False),
        NUMBERS,
        {"shape": REQUIRED},
    ),
    Op(
        "collapse_sum_like",
        lambda _, x, like: _infer_collapse(x, like.shape),
        lambda _, x, like: _collapse(x, like.shape),
        lambda g: _sample_collapse(g, True),
        NUMBERS,
    ),
]
