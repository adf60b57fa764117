"""Elementwise ops of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.base.errors import require
from difftest.ir.dtypes import ALL, BOOL, FLOATS, INTS, NUMBERS, SIGNED, int_range
from difftest.ir.types import TensorType
from difftest.ops import bounds
from difftest.ops.bounds import add, finite_only, monotone, multiply, plus, smooth, stepwise, times
from difftest.ops.op import ANY, MODERATE, POSITIVE, REQUIRED, Domain, Named, Op, Sample, Sampler
from difftest.ops.shapes import axis_of, expect, one_of, real, same
from difftest.ops.values import UNSETTLED, Value, doubt_of, exact, literal, make, select

_erf = np.vectorize(math.erf, otypes=[np.float64])
# Short of -1 and 1, where the slopes of asin, acos and atanh are infinite.
_UNIT = Domain(-0.96875, 0.96875)


def unary(name: str, evaluate: Callable[[Value], Value], dtypes: Any = FLOATS, domain: Domain = ANY) -> Op:
    return Op(name, same, lambda _, x: evaluate(x), lambda g: ([g.tensor(domain=domain)], {}), dtypes)


def library(name: str, function: Callable[..., Any], domain: Domain = ANY, **accuracy: float) -> Op:
    return unary(name, lambda x: smooth(function, x, **accuracy), FLOATS, domain)


def predicate(name: str, function: Callable[..., Any]) -> Op:
    op = unary(name, lambda x: make("bool", function(x.data), doubt=x.doubt))
    return replace(op, infer=lambda _, x: TensorType(x.shape, "bool"))


def _signed(function: Callable[..., Any], x: Value) -> Value:
    if x.is_float:
        return make(x.dtype, function(x.data), x.error, x.scale, doubt_of(x))
    return make(x.dtype, np.asarray(function(bounds.integers(x)), object), doubt=x.doubt)


def rounded(x: Value) -> Value:
    # Current Relax rounds ties to even; Relay and early Relax round them away from zero.
    tie = np.round(x.data) != np.copysign(np.floor(np.abs(x.data) + 0.5), x.data)
    return stepwise(np.round, x).doubting(tie, UNSETTLED)


def _tan(x: Value) -> Value:
    # Without an LLVM intrinsic it is a quotient of sine and cosine, which stays within the same ulps.
    return smooth(np.tan, x).doubting(np.abs(np.cos(x.data)) <= 2 * x.error)


def sigmoid(x: Value) -> Value:
    return smooth(lambda a: 1 / (1 + np.exp(-a)), x, floor=1)


def _tanh(x: Value) -> Value:
    # TVM computes it from exp, so tanh(1e-8) is 0.
    return smooth(np.tanh, x, floor=1)


def relu(x: Value) -> Value:
    return monotone(np.maximum, x, exact(0, x.dtype))


def _gelu(x: Value) -> Value:
    erf = smooth(_erf, times(x, 0.5**0.5), floor=1)
    normal_cdf = plus(times(erf, 0.5), 0.5)
    return finite_only(multiply(x, normal_cdf), x)


def _gelu_tanh(x: Value) -> Value:
    inner = multiply(times(x, math.sqrt(2 / math.pi)), plus(multiply(times(x, 0.044715), x), 1))
    return finite_only(multiply(times(x, 0.5), plus(_tanh(inner), 1)), x)


def _selu(x: Value) -> Value:
    below = monotone(np.minimum, x, exact(0, x.dtype))
    alpha, scale = 1.6732632423543772, 1.0507009873554805  # Part of SELU's definition.
    negative_side = times(plus(smooth(np.exp, below), -1), alpha)
    return times(add(relu(x), negative_side), scale)


def _leaky(x: Value, slope: Value) -> Value:
    result = select(x.data > 0, x, multiply(x, slope))
    # Near zero either side may be taken.
    crossing = np.where(np.abs(x.data) <= x.error, 2 * x.error * (1 + np.abs(slope.data)), 0.0)
    return bounds.loosened(result, crossing).doubting(True, doubt_of(x, slope))


def _softplus(a: Named, x: Value) -> Value:
    scaled = times(x, a.beta)
    curved = smooth(lambda v: np.logaddexp(0, v), scaled, floor=1).doubting(smooth(np.exp, scaled).doubt > 0)
    result = select(scaled.data > a.threshold, x, bounds.divide(curved, literal(a.beta, x.dtype)))
    near = (scaled.error > 0) & (np.abs(scaled.data - a.threshold) <= scaled.error)
    return result.doubting(near).doubting(True, scaled.doubt)


def _numeric_attrs(a: Named, x: TensorType) -> TensorType:
    real(*vars(a).values())
    return x


def _infer_prelu(a: Named, x: TensorType, alpha: TensorType) -> TensorType:
    expect(alpha, [x.shape[axis_of(a.axis, x.rank)]], x.dtype)
    return x


def along(x: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis."""
    shape = [x.data.size if i == axis % rank else 1 for i in range(rank)]
    return x.map(lambda v: v.reshape(shape))


def _sample_prelu(g: Sampler) -> Sample:
    x = g.tensor(1)
    axis = g.axis(x.rank)
    return [x, g.of_type((x.shape[axis],), x.dtype)], {"axis": axis}


def _infer_clip(a: Named, x: TensorType) -> TensorType:
    real(a.min, a.max)
    require(a.min <= a.max, "min is above max")
    if x.dtype in INTS:
        low, high = int_range(x.dtype)
        require(all(n == int(n) and low <= n <= high for n in (a.min, a.max)), "a limit is not of the dtype")
    return x


def _clip(a: Named, x: Value) -> Value:
    return monotone(np.clip, x, literal(a.min, x.dtype), literal(a.max, x.dtype))


def _sample_clip(g: Sampler) -> Sample:
    x = g.tensor()
    low, width = g.pick([0, 1, -1, -3]), g.pick([1, 2, 6, 0])
    if x.dtype in FLOATS:
        return [x], {"min": low / 2, "max": low / 2 + width}
    return [x], {"min": low, "max": low + width}


OPS = [
    unary("abs", lambda x: _signed(np.abs, x), NUMBERS),
    unary("negative", lambda x: _signed(np.negative, x), FLOATS + SIGNED),
    unary("square", lambda x: multiply(x, x), NUMBERS),
    unary("sign", lambda x: stepwise(np.sign, x), FLOATS + SIGNED),
    unary("floor", lambda x: stepwise(np.floor, x)),
    unary("ceil", lambda x: stepwise(np.ceil, x)),
    unary("trunc", lambda x: stepwise(np.trunc, x)),
    unary("round", rounded),
    unary("bitwise_not", lambda x: make(x.dtype, ~x.data, doubt=x.doubt), INTS),
    unary("logical_not", lambda x: make("bool", ~x.data, doubt=x.doubt), BOOL),
    predicate("isnan", np.isnan),
    predicate("isinf", np.isinf),
    predicate("isfinite", np.isfinite),
    library("exp", np.exp, MODERATE),
    library("log", np.log, POSITIVE),
    library("sqrt", np.sqrt, Domain(0)),
    library("rsqrt", lambda x: 1 / np.sqrt(x), POSITIVE),
    library("sin", np.sin, slope=1),
    library("cos", np.cos, slope=1),
    unary("tan", _tan),
    library("asin", np.arcsin, _UNIT, floor=1),
    library("acos", np.arccos, _UNIT, floor=1),
    library("atan", np.arctan),
    library("sinh", np.sinh, MODERATE, floor=1),
    library("cosh", np.cosh, MODERATE),
    unary("tanh", _tanh),
    library("asinh", np.arcsinh, floor=1),
    library("acosh", np.arccosh, Domain(1.125), floor=1),
    library("atanh", np.arctanh, _UNIT, floor=1),
    library("erf", _erf, floor=1),
    unary("sigmoid", sigmoid),
    unary("nn.relu", relu, FLOATS + SIGNED),
    unary("nn.gelu", _gelu),
    unary("nn.gelu_tanh", _gelu_tanh),
    unary("nn.selu", _selu),
    unary("nn.silu", lambda x: finite_only(multiply(x, sigmoid(x)), x)),
    Op(
        "nn.leakyrelu",
        _numeric_attrs,
        lambda a, x: _leaky(x, literal(a.alpha, x.dtype)),
        lambda g: ([g.tensor()], {"alpha": g.pick([0.01, 0.25, 2.0, -0.5, 0.0])}),
        FLOATS,
        {"alpha": 0.01},
    ),
    Op(
        "nn.softplus",
        _numeric_attrs,
        _softplus,
        lambda g: ([g.tensor()], {"beta": g.pick([1.0, 2.0, 0.5]), "threshold": g.pick([20.0, 1.0])}),
        FLOATS,
        {"beta": 1.0, "threshold": 20.0},
    ),
    Op(
        "nn.prelu",
        _infer_prelu,
        lambda a, x, alpha: _leaky(x, along(alpha, a.axis, x.data.ndim)),
        _sample_prelu,
        FLOATS,
        {"axis": 1},
    ),
    Op("clip", _infer_clip, _clip, _sample_clip, NUMBERS, {"min": REQUIRED, "max": REQUIRED}),
    Op(
        "astype",
        lambda a, x: TensorType(x.shape, one_of(a.dtype, ALL)),
        lambda a, x: bounds.cast(x, a.dtype),
        lambda g: ([g.tensor()], {"dtype": g.dtype()}),
        attrs={"dtype": REQUIRED},
    ),
]
