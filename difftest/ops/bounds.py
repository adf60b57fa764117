"""Arithmetic on reference values, with running error bounds. docs/judging.md explains each rule.

`eps` is the spacing of floats at 1, which is twice the worst relative error of one rounding. The
spare factor pays for the reference's own rounding in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.base.memo import kept_with
from difftest.ir import dtypes
from difftest.ir.dtypes import Array
from difftest.ops.values import SURE, UNDEFINED, UNSETTLED, Value, doubt_of, literal, make, worst

# glibc documents errors of up to 2 or 3 units in the last place, and TVM builds some functions out
# of several such calls.
LIBRARY_ULPS = 8
_FULL_STEPS = 64
_ONE_ROUNDING = 0.51  # In `eps`. Rounding to float32 and then to a half adds a little to the half.
_TINY = dtypes.float_info("float64")[1]


def eps(dtype: str) -> float:
    return dtypes.float_info(dtype)[0]


def integers(value: Value) -> Array:
    """The elements as Python integers, which cannot overflow."""
    return value.data.astype(object)


def quantum(data: Array) -> Array:
    """The greatest power of two that divides each element; infinite for zero and non-finite ones."""
    mantissa, exponent = np.frexp(np.where(np.isfinite(data), data, 0.0))
    bits = (mantissa * 2.0**53).astype(np.int64)  # A float64 has 53 significant bits.
    lowest_bit = bits & -bits
    return np.where(bits == 0, np.inf, np.ldexp(lowest_bit.astype(np.float64), exponent - 53))


@kept_with
def _grid(value: Value) -> Array:
    """For each element, a power of two that divides both it and its scale."""
    size = np.abs(value.data)
    if np.array_equal(size, value.scale):
        return quantum(size)
    return np.minimum(quantum(size), quantum(value.scale))


def _rounding(dtype: str, scale: Array, grid: Any, carried: Array, steps: float = 1) -> Array:
    """The error of `steps` roundings: none if all terms lie on a grid that the dtype holds exactly."""
    epsilon, tiny, _ = dtypes.float_info(dtype)
    is_exact = (carried == 0) & (scale * epsilon <= grid) & (grid >= tiny)
    if steps > _FULL_STEPS and dtype != "float64":
        # The reference's own rounding is far below that of a narrower dtype, so a long sum needs no spare factor.
        steps = _FULL_STEPS + (steps - _FULL_STEPS) * _ONE_ROUNDING
    # This bounds (1 + epsilon)**steps - 1. The cap keeps it finite, and is far past what can be judged.
    growth = np.expm1(min(steps * epsilon, 50.0))
    return np.where(is_exact, 0.0, growth * (scale + carried) + _TINY)


def _finish(data: Array, error: Array, scale: Array, *operands: Value) -> Value:
    """An elementwise float result. An infinity is sure only if it came in, beside exact operands."""
    dtype, doubt = operands[0].dtype, doubt_of(*operands)
    if np.isfinite(error).all() and np.isfinite(data).all():
        return make(dtype, data, error, scale, doubt)
    infinite: Any = sum(np.isinf(v.data) for v in operands) > 0
    inexact: Any = sum(v.error for v in operands) > 0
    limit = np.where(np.isfinite(data), LIBRARY_ULPS * eps(dtype) * np.abs(data), 0.0)
    result = make(dtype, data, np.where(infinite, limit, error), np.where(infinite, 0.0, scale), doubt)
    return result.doubting(np.where(infinite, inexact, np.isinf(data)))


def add(a: Value, b: Value, sign: int = 1) -> Value:
    if not a.is_float:
        return make(a.dtype, _whole(integers(a) + sign * integers(b)), doubt=doubt_of(a, b))
    scale, carried = a.scale + b.scale, a.error + b.error
    error = carried + _rounding(a.dtype, scale, np.minimum(_grid(a), _grid(b)), carried)
    return _finish(a.data + sign * b.data, error, scale, a, b)


def subtract(a: Value, b: Value) -> Value:
    return add(a, b, -1)


def multiply(a: Value, b: Value) -> Value:
    if not a.is_float:
        return make(a.dtype, _whole(integers(a) * integers(b)), doubt=doubt_of(a, b))
    scale = a.scale * b.scale
    carried = a.error * (np.abs(b.data) + b.error) + b.error * np.abs(a.data)
    error = carried + _rounding(a.dtype, scale, _grid(a) * _grid(b), carried)
    return _finish(a.data * b.data, error, scale, a, b)


def divide(a: Value, b: Value) -> Value:
    """Of floats. It may be done as a product with the reciprocal, which rounds twice."""
    size = np.abs(b.data)
    data, scale = a.data / b.data, a.scale / size
    carried = (a.error + np.abs(data) * b.error) / np.maximum(size - b.error, 0)
    # Only a division by a power of two is taken to be exact.
    grid = np.where(quantum(size) == size, _grid(a) / size, 0.0)
    error = carried + _rounding(a.dtype, scale, grid, carried, 2)
    return _finish(data, error, scale, a, b).doubting(size <= b.error)


def _whole(data: Any) -> Array:
    return np.asarray(data, object)


def times(a: Value, number: float) -> Value:
    return multiply(a, literal(number, a.dtype))


def plus(a: Value, number: float) -> Value:
    return add(a, literal(number, a.dtype))


def smooth(function: Callable[..., Any], *operands: Value, floor: float = 0, slope: float = 0) -> Value:
    """A library function.

    Errors that come in are bounded by the function's change to the ends of each operand's interval,
    which holds where it is monotonic or convex; otherwise give its greatest `slope`.
    `floor` is for functions that are accurate in absolute terms only: their error is that of a
    result of at least this size.
    """
    points = [v.data for v in operands]
    data = np.asarray(function(*points), np.float64)
    carried: Any = 0.0
    for i, v in enumerate(operands):
        if slope:
            carried = carried + slope * v.error
        elif v.error.any():
            low = function(*points[:i], v.data - v.error, *points[i + 1 :])
            high = function(*points[:i], v.data + v.error, *points[i + 1 :])
            change = np.maximum(np.abs(low - data), np.abs(high - data))
            carried = carried + len(operands) * np.where(v.error > 0, change, 0.0)
    own = LIBRARY_ULPS * eps(operands[0].dtype) * (np.abs(data) + carried + floor)
    return _finish(data, carried + own + _TINY, np.abs(data), *operands)


def monotone(function: Callable[..., Any], *operands: Value, doubt: Any = None) -> Value:
    """A function that never rounds and never falls as an operand rises, such as `maximum`."""
    data = np.asarray(function(*(v.data for v in operands)))
    error: Any = 0.0
    if any(v.error.any() for v in operands):
        low = function(*(v.data - v.error for v in operands))
        high = function(*(v.data + v.error for v in operands))
        error = np.where(low == high, 0.0, np.maximum(high - data, data - low))
    return make(operands[0].dtype, data, error, doubt=doubt_of(*operands) if doubt is None else doubt)


def stepwise(function: Callable[[Array], Any], x: Value, dtype: str | None = None) -> Value:
    """A monotonic step function. It is undefined where a step lies within the operand's bound."""
    result = make(dtype or x.dtype, function(x.data), doubt=doubt_of(x))
    if not x.error.any():
        return result
    return result.doubting((x.error > 0) & (function(x.data - x.error) != function(x.data + x.error)))


def _replacing(arrays: list[Array], i: int, new: Array) -> list[Array]:
    return [*arrays[:i], new, *arrays[i + 1 :]]


def _multilinear_doubt(function: Callable[..., Any], operands: tuple[Value, ...]) -> Any:
    """Run on a mask of the elements in doubt, and on ones, the function shows which results they reach."""
    doubt: Any = SURE
    for i, v in enumerate(operands):
        levels = np.maximum(v.doubt, ~np.isfinite(v.data))  # True counts as UNSETTLED, which is 1.
        if not levels.any():
            continue
        ones = [np.ones(other.shape) for other in operands]
        for level in (UNSETTLED, UNDEFINED):
            mask = (levels == level).astype(np.float64)
            reached = np.asarray(function(*_replacing(ones, i, mask))) > 0
            doubt = np.maximum(doubt, np.where(reached, level, SURE))
    return doubt


def _multilinear_integers(function: Callable[..., Any], operands: tuple[Value, ...], doubt: Any) -> Value:
    dtype = operands[0].dtype
    # No partial sum, in any order, is greater than the sum of the terms' sizes.
    sizes = np.asarray(function(*(np.abs(v.data.astype(np.float64)) for v in operands)))
    if sizes.max(initial=0) < 2**52:
        data = np.asarray(function(*(v.data.astype(np.int64) for v in operands)), np.int64)
    else:
        data = _whole(function(*map(integers, operands)))
    # The sizes are rounded floats, so near the limit of a 64-bit dtype they need a margin.
    may_overflow = sizes > dtypes.int_range(dtype)[1] * (1 - 2.0**-40) + 0.5
    return make(dtype, data, doubt=doubt).doubting(may_overflow)


def multilinear(function: Callable[..., Any], terms: int, *operands: Value) -> Value:
    """A function whose every result is a sum of at most `terms` products, one factor per operand.

    The bound holds for any order of summation. Sums over infinities are left unsettled, since
    padding and regrouping bring in `inf * 0`.
    """
    dtype = operands[0].dtype
    doubt = _multilinear_doubt(function, operands)
    if dtype not in dtypes.FLOATS:
        return _multilinear_integers(function, operands, doubt)
    scales = [np.where(np.isfinite(v.scale), v.scale, 0.0) for v in operands]
    scale = np.asarray(function(*scales))
    carried = np.zeros(scale.shape)
    for i, v in enumerate(operands):
        if v.error.any():
            # One operand's error is multiplied by the most that the other factors can be.
            largest = [size + other.error for size, other in zip(scales, operands)]
            carried = carried + np.asarray(function(*_replacing(largest, i, v.error)))
    grid = math.prod(float(_grid(v).min(initial=np.inf)) for v in operands)
    error = carried + _rounding(dtype, scale, grid, carried, terms + len(operands))
    # Each product that underflows may be flushed.
    error = np.where(error > 0, error + terms * dtypes.float_info(dtype)[1], 0.0)
    data = np.asarray(function(*(v.data for v in operands)))
    return make(dtype, data, np.where(np.isfinite(data), error, 0.0), scale, doubt).doubting(np.isinf(scale))


def total(x: Value, axes: tuple[int, ...], keepdims: bool = True) -> Value:
    return multilinear(lambda a: a.sum(axes, keepdims=keepdims), math.prod(x.shape[i] for i in axes), x)


def mean(x: Value, axes: tuple[int, ...], keepdims: bool = True) -> Value:
    return divide(total(x, axes, keepdims), literal(math.prod(x.shape[i] for i in axes), x.dtype))


def variance(x: Value, axes: tuple[int, ...], keepdims: bool = True) -> Value:
    """Its scale is that of E[x^2] + E[x]^2, so the bound also covers the one-pass formula."""
    deviation = subtract(x, mean(x, axes))
    return mean(multiply(deviation, deviation), axes, keepdims)


def greatest(x: Value, axes: tuple[int, ...], keepdims: bool = True, function: Any = np.max) -> Value:
    return monotone(
        lambda a: function(a, axes, keepdims=keepdims), x, doubt=worst(doubt_of(x), axes, keepdims)
    )


def finite_only(result: Value, *operands: Value) -> Value:
    """For an op that is a formula: where an operand is infinite, the result depends on its form."""
    return result.doubting(sum(np.isinf(v.data) for v in operands) > 0, UNSETTLED)


def cast(x: Value, dtype: str) -> Value:
    if dtype == x.dtype:
        return x
    if dtype == "bool":
        return make(dtype, x.data != 0, doubt=doubt_of(x)).doubting((x.error > 0) & (abs(x.data) <= x.error))
    if dtype not in dtypes.FLOATS:
        if not x.is_float:
            # TVM's simplifier takes it that a narrowing cast loses nothing.
            return make(dtype, _whole(integers(x)), doubt=x.doubt)
        fits = np.abs(x.data) < 2.0**62  # Well within the int64 that it passes through.
        whole = stepwise(lambda a: np.where(fits, np.trunc(a), 0).astype(np.int64), x, dtype)
        return whole.doubting(~fits)
    data = x.data.astype(np.float64)
    stored = data.astype(dtypes.numpy_dtype(dtype)).astype(np.float64)
    kept = (stored == data) & (x.error == 0)
    if not x.is_float:
        kept = kept & (np.abs(data) < 2.0**53)  # A larger integer may have been rounded in `data` already.
    error = np.where(kept | np.isnan(data), 0.0, x.error + eps(dtype) * (np.abs(data) + x.error))
    return make(dtype, data, error, doubt=doubt_of(x))


def loosened(x: Value, extra: Any) -> Value:
    return replace(x, error=np.asarray(x.error + np.where(np.isfinite(x.data), np.nan_to_num(extra), 0.0)))
