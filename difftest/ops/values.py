"""Reference values: a tensor, together with how far a correct implementation may be from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from difftest.base.errors import Undefined
from difftest.ir import dtypes
from difftest.ir.dtypes import Array

# How much is in doubt about an element. Where two meet, the greater wins.
SURE, UNSETTLED, UNDEFINED = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Value:
    """All four arrays have one shape.

    data: the mathematical result; floats of every width are held as float64.
    error: a correct implementation is within this of `data`.
    scale: what the expression would come to if no terms cancelled. Optimizers regroup sums and
        products across ops, so rounding errors grow with this, not with `data`.
    doubt: UNDEFINED elements may be anything. UNSETTLED ones hold our reading of a rule that
        TVM has not fixed, such as the order of NaN.
    extent: if set, every element is an index and lies below this, even one that is in doubt.
    """

    dtype: str
    data: Array
    error: Array
    scale: Array
    doubt: Array
    extent: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def is_float(self) -> bool:
        return self.dtype in dtypes.FLOATS

    def map(self, move: Callable[[Array], Any]) -> Value:
        """Apply a function that only moves the elements of this one tensor."""
        parts = (np.asarray(move(part)) for part in (self.data, self.error, self.scale, self.doubt))
        return Value(self.dtype, *parts)  # type: ignore[arg-type]

    def take(self, index: Any, axis: int) -> Value:
        return self.map(lambda part: part.take(index, axis))

    def doubting(self, where: Any, level: Any = UNDEFINED) -> Value:
        """A copy in which the doubt is at least `level` wherever the mask holds."""
        if not np.count_nonzero(where):
            return self
        return replace(self, doubt=np.asarray(np.maximum(self.doubt, where * level), np.uint8))

    def bounded(self, floor: float = 1) -> Array:
        """The elements that are sure, and bounded to within a tenth of their size or of `floor`."""
        sure = self.doubt == SURE
        if not np.count_nonzero(self.error):
            return sure & ~np.isnan(self.data) if self.is_float else sure
        return np.asarray(sure & (self.error <= 0.1 * np.maximum(np.abs(self.data), floor)))

    def judged(self) -> Array:
        """The elements that a comparison really checks. A small one is measured against its tensor's mean size."""
        if not np.count_nonzero(self.error):
            return self.bounded()
        counted = (self.doubt == SURE) & np.isfinite(self.data)
        if not counted.any():
            return self.bounded(0)
        with np.errstate(over="ignore"):
            # Where every element cancels to zero, only the terms have a size.
            size = np.abs(self.data[counted]).mean() or self.scale[counted].mean()
        return self.bounded(float(size))

    def array(self) -> Array:
        with np.errstate(all="ignore"):
            return self.data.astype(dtypes.numpy_dtype(self.dtype))

    def certain(self, role: str) -> Array:
        """The data, for a use in which any other value could trap or change the control flow."""
        if self.doubt.any() or self.error.any():
            raise Undefined(f"{role} is not certain")
        return self.data


def exact(array: Any, dtype: str | None = None) -> Value:
    """A value known exactly, such as an input."""
    data = np.asarray(array, dtypes.numpy_dtype(dtype) if dtype else None)
    name = dtype or dtypes.name_of(data.dtype)
    if name in dtypes.FLOATS:
        data = data.astype(np.float64)
    scale = np.asarray(np.abs(data.astype(np.float64, copy=False)))
    return Value(name, data, np.zeros(data.shape), scale, np.zeros(data.shape, np.uint8))


def literal(number: float, dtype: str) -> Value:
    """A number from an attribute or a formula. TVM may keep it in float32 on the way to `dtype`."""
    if dtype not in dtypes.FLOATS:
        return exact(number, dtype)
    stored = float(np.float32(number).astype(dtypes.numpy_dtype(dtype)))
    return make(dtype, number, 2 * abs(stored - number))


def make(dtype: str, data: Any, error: Any = 0.0, scale: Any = None, doubt: Any = SURE) -> Value:
    """The result of a computation. NaN is unsettled, and overflow, even on the way, is undefined."""
    data = np.asarray(data)
    shape = data.shape
    size = np.abs(data.astype(np.float64))
    scale = size if scale is None else np.fmax(scale, size)
    error = np.asarray(error, np.float64)
    if dtype in dtypes.FLOATS:
        data = data.astype(np.float64)
        _, tiny, top = dtypes.float_info(dtype)
        within = size + scale + error <= top
        if np.count_nonzero(within) < within.size:
            # An infinity is a proper result only if nothing was rounded on the way to it.
            overflow = np.where(np.isinf(data), error != 0, ~(scale + error <= top))
            own = np.where(overflow, UNDEFINED, SURE)
            doubt = np.maximum(doubt, np.where(np.isnan(data), UNSETTLED, own))
        # Where anything is rounded, results below the least normal number may be flushed to zero.
        error = np.where(np.isfinite(error) & (error > 0), error + tiny, 0.0)
    else:
        if data.dtype != dtypes.numpy_dtype(dtype):
            low, high = dtypes.int_range(dtype)
            if data.dtype == bool:
                data = data.astype(np.int64)
            outside = np.asarray((data < low) | (data > high), bool)
            doubt = np.maximum(doubt, np.where(outside, UNDEFINED, SURE))
            data = np.where(outside, 0, data).astype(dtypes.numpy_dtype(dtype))
        error = np.zeros(shape)
    return Value(dtype, data, _fill(error, shape), _fill(scale, shape), _fill(doubt, shape, np.uint8))


def _fill(part: Any, shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    part = np.asarray(part, dtype)
    return part if part.shape == shape else np.full(shape, part, dtype)


def doubt_of(*operands: Value) -> Array:
    """The doubt of an elementwise result: that of its operands, and unsettled where one is NaN."""
    levels = []
    for v in operands:
        if v.is_float:
            levels.append(np.maximum(v.doubt, np.isnan(v.data)))  # True counts as UNSETTLED, which is 1.
        else:
            levels.append(v.doubt)
    return np.asarray(reduce(np.maximum, levels))


def rearrange(move: Callable[..., Any], *operands: Value) -> Value:
    """Apply a function that copies elements from several tensors, by running it on their positions."""
    positions = []
    start = 0
    for v in operands:
        positions.append(np.arange(start, start + v.data.size).reshape(v.shape))
        start += v.data.size
    index = np.asarray(move(*positions), np.intp)

    def picked(parts: list[Array]) -> Array:
        return np.asarray(np.concatenate([part.ravel() for part in parts])[index])

    return Value(
        operands[0].dtype,
        data=picked([v.data for v in operands]),
        error=picked([v.error for v in operands]),
        scale=picked([v.scale for v in operands]),
        doubt=picked([v.doubt for v in operands]),
    )


def select(condition: Any, chosen: Value, other: Value) -> Value:
    return rearrange(lambda a, b: np.where(condition, a, b), chosen, other)


def worst(doubt: Array, axes: int | Sequence[int], keepdims: bool = False) -> Array:
    return np.asarray(doubt.max(axes, keepdims=keepdims, initial=SURE))
