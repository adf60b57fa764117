"""Quantizing and dequantizing, per tensor or along an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from difftest.base.errors import require
from difftest.ir.dims import Shape
from difftest.ir.dtypes import int_range
from difftest.ir.types import TensorType
from difftest.ops import bounds
from difftest.ops.op import Domain, Named, Op, Sample, Sampler
from difftest.ops.shapes import axis_of, expect, one_of
from difftest.ops.unary import along, rounded
from difftest.ops.values import Value, exact

_QUANTIZED = ("int8", "uint8", "int16", "uint16")
_REAL = ("float32", "float16")


def _infer(a: Named, x: TensorType, scale: TensorType, zero: TensorType, results: Any) -> TensorType:
    allowed: list[Shape] = [()]
    if x.rank:
        allowed.append((x.shape[axis_of(a.axis, x.rank)],))
    else:
        require(a.axis == -1, "a scalar has no axis")
    require(scale.shape in allowed, "the scale must be a scalar, or have the axis's length")
    expect(scale, scale.shape, "float32")
    expect(zero, scale.shape, one_of(zero.dtype, ("int8", "int32")))
    return TensorType(x.shape, one_of(a.out_dtype, results))


def _quantize(a: Named, x: Value, scale: Value, zero: Value) -> Value:
    scale = along(bounds.cast(scale, "float32"), a.axis, x.data.ndim)
    zero = along(bounds.cast(zero, "float32"), a.axis, x.data.ndim)
    shifted = bounds.add(rounded(bounds.divide(bounds.cast(x, "float32"), scale)), zero)
    low, high = int_range(a.out_dtype)
    clipped = bounds.monotone(np.clip, shifted, exact(low, "float32"), exact(high, "float32"))
    return bounds.cast(clipped, a.out_dtype)


def _dequantize(a: Named, x: Value, scale: Value, zero: Value) -> Value:
    scale, zero = along(scale, a.axis, x.data.ndim), along(zero, a.axis, x.data.ndim)
    offset = bounds.cast(bounds.subtract(bounds.cast(x, "int32"), bounds.cast(zero, "int32")), "float32")
    return bounds.cast(bounds.multiply(offset, scale), a.out_dtype)


def _sample(g: Sampler, results: Any) -> Sample:
    x = g.tensor(1, static=True, filled=True)
    axis = g.axis(x.rank)
    shape = (x.shape[axis],) if g.flag() else ()
    operands = [
        x,
        g.of_type(shape, "float32", Domain(0.03125, 4)),
        g.of_type(shape, g.pick(["int8", "int32"]), Domain(0, 100)),
    ]
    return operands, {"axis": axis, "out_dtype": g.pick(results)}


OPS = [
    Op(
        "quantize",
        lambda a, x, scale, zero: _infer(a, x, scale, zero, _QUANTIZED),
        _quantize,
        lambda g: _sample(g, _QUANTIZED),
        _REAL,
        {"axis": -1, "out_dtype": "int8"},
    ),
    Op(
        "dequantize",
        lambda a, x, scale, zero: _infer(a, x, scale, zero, _REAL),
        _dequantize,
        lambda g: _sample(g, _REAL),
        (*_QUANTIZED, "int32"),
        {"axis": -1, "out_dtype": "float32"},
    ),
]
