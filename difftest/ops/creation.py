"""Ops that make a tensor from attributes, or from another tensor's shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from difftest.base.errors import require
from difftest.ir.dtypes import ALL, FLOATS, NUMBERS, int_range
from difftest.ir.types import TensorType
from difftest.ops import bounds
from difftest.ops.op import REQUIRED, Named, Op, Sample, Sampler
from difftest.ops.shapes import dims, one_of, real, whole
from difftest.ops.values import Value, exact, make


def _like(a: Named, x: Any) -> TensorType:
    return TensorType(x.shape, one_of(a.dtype or x.dtype, ALL))


def _maybe_dtype(g: Sampler) -> dict[str, Any]:
    return {"dtype": g.dtype() if g.flag(30) else None}


def constant_fills(name: str, number: int) -> list[Op]:
    return [
        Op(
            name,
            lambda a: TensorType(dims(a.shape), one_of(a.dtype, ALL)),
            lambda a: exact(np.full(a.shape, number), a.dtype),
            lambda g: ([], {"shape": g.shape(), "dtype": g.dtype()}),
            attrs={"shape": REQUIRED, "dtype": "float32"},
        ),
        Op(
            f"{name}_like",
            _like,
            lambda a, x: exact(np.full(x.shape, number), a.dtype or x.dtype),
            lambda g: ([g.tensor()], _maybe_dtype(g)),
            attrs={"dtype": None},
        ),
    ]


def _infer_full(a: Named, like: TensorType, fill: TensorType) -> TensorType:
    require(fill.rank == 0, "the fill value must be a scalar")
    return _like(a, like)


def _full(shape: Any, fill: Value, dtype: str) -> Value:
    return bounds.cast(fill, dtype).map(lambda v: np.broadcast_to(v, shape))


def _sample_full_like(g: Sampler) -> Sample:
    x = g.tensor()
    return [x, g.of_type((), g.dtype() if g.flag(20) else x.dtype)], _maybe_dtype(g)


def _infer_eye(a: Named, x: TensorType) -> TensorType:
    require(x.rank == 2 and whole([a.k]), "the shape must be that of a matrix")
    return _like(a, x)


def _infer_arange(a: Named) -> TensorType:
    limits = (a.start, a.end, a.step)
    real(*limits)
    if one_of(a.dtype, NUMBERS) in FLOATS:
        # Otherwise rounding decides the length.
        require(all(n * 1024 % 1 == 0 for n in limits), "the limits must be multiples of 1/1024")
    else:
        low, high = int_range(a.dtype)
        require(all(low <= n <= high for n in whole(limits)), "a limit is not of the dtype")
    require(a.step, "the step is zero")
    length = int(-((a.start - a.end) // a.step))  # (end - start) / step, rounded up.
    return TensorType((max(0, length),), a.dtype)


def _arange(a: Named) -> Value:
    return bounds.cast(exact(np.arange(a.start, a.end, a.step)), a.dtype)


def _sample_arange(g: Sampler) -> Sample:
    dtype = g.dtype()
    unit = 0.5 if dtype in FLOATS else 1
    start, step = g.pick([0, 1, 7, -2]), g.pick([1, 2, 3, -1, -2])
    distance = g.pick([3, 1, 4, 8, 0, -1])  # The last two make the range empty.
    end = start + distance if step > 0 else start - distance
    return [], {"start": start * unit, "end": end * unit, "step": step * unit, "dtype": dtype}


def _infer_hamming(a: Named) -> TensorType:
    real(a.alpha, a.beta)
    return TensorType(whole([a.window_size], 2), one_of(a.dtype, FLOATS))


def _hamming(a: Named) -> Value:
    period = a.window_size if a.periodic else a.window_size - 1
    angles = 2 * np.pi * np.arange(a.window_size) / period
    # The angle, up to 2 pi, is rounded a few times, and the coefficients are kept as float32.
    error = 32 * max(bounds.eps(a.dtype), bounds.eps("float32")) * (abs(a.alpha) + abs(a.beta))
    return make(a.dtype, a.alpha - a.beta * np.cos(angles), error)


def _sample_hamming(g: Sampler) -> Sample:
    alpha, beta = g.pick([(0.54, 0.46), (0.5, 0.25)])
    return [], {
        "window_size": g.integer(2, 9),
        "periodic": g.flag(),
        "alpha": alpha,
        "beta": beta,
        "dtype": g.dtype(),
    }


OPS = [
    *constant_fills("zeros", 0),
    *constant_fills("ones", 1),
    Op(
        "full",
        lambda a, fill: _infer_full(a, TensorType(dims(a.shape), fill.dtype), fill),
        lambda a, fill: _full(a.shape, fill, a.dtype or fill.dtype),
        lambda g: ([g.tensor(0, 0)], {"shape": g.shape(), **_maybe_dtype(g)}),
        attrs={"shape": REQUIRED, "dtype": None},
    ),
    Op(
        "full_like",
        _infer_full,
        lambda a, x, fill: _full(x.shape, fill, a.dtype or x.dtype),
        _sample_full_like,
        attrs={"dtype": None},
    ),
    Op(
        "eye",
        lambda a: _infer_eye(a, TensorType(whole([a.n, a.m], 0), a.dtype)),
        lambda a: exact(np.eye(a.n, a.m, a.k), a.dtype),
        lambda g: (
            [],
            {"n": g.integer(1, 4), "m": g.integer(1, 4), "k": g.pick([0, 1, -2]), "dtype": g.dtype()},
        ),
        attrs={"n": REQUIRED, "m": REQUIRED, "k": 0, "dtype": "float32"},
    ),
    Op(
        "eye_like",
        _infer_eye,
        lambda a, x: exact(np.eye(x.shape[0], x.shape[1], a.k), a.dtype or x.dtype),
        lambda g: ([g.tensor(2, 2)], {"k": g.pick([0, 1, -2]), **_maybe_dtype(g)}),
        attrs={"k": 0, "dtype": None},
    ),
    Op(
        "arange",
        _infer_arange,
        _arange,
        _sample_arange,
        NUMBERS,
        {"start": 0, "end": REQUIRED, "step": 1, "dtype": "int64"},
    ),
    Op(
        "hamming_window",
        _infer_hamming,
        _hamming,
        _sample_hamming,
        FLOATS,
        {"window_size": REQUIRED, "periodic": True, "alpha": 0.54, "beta": 0.46, "dtype": "float32"},
    ),
]
