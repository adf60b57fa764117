"""Elementwise ops of several tensors, with broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.base.errors import Undefined, require
from difftest.ir.dtypes import ALL, BOOL, FLOATS, INTS, NUMBERS, int_range
from difftest.ir.types import TensorType
from difftest.ops import bounds
from difftest.ops.bounds import integers, monotone, smooth
from difftest.ops.op import ANY, MODERATE, NONZERO, POSITIVE, Domain, Op, Sample, Sampler
from difftest.ops.shapes import broadcast, common_dtype
from difftest.ops.values import Value, doubt_of, make, select

Binary = Callable[[Value, Value], Value]


def infer_broadcast(_: object, a: TensorType, b: TensorType) -> TensorType:
    return TensorType(broadcast(a.shape, b.shape), common_dtype(a, b))


def binary(name: str, evaluate: Binary, dtypes: Any = NUMBERS, left: Domain = ANY, right: Domain = ANY) -> Op:
    def sample(g: Sampler) -> Sample:
        if g.flag(30):
            b = g.tensor(domain=right)
            return [g.beside(b, left), b], {}
        a = g.tensor(domain=left)
        return [a, g.beside(a, right)], {}

    return Op(name, infer_broadcast, lambda _, a, b: evaluate(a, b), sample, dtypes)


def bitwise(name: str, function: Callable[..., Any], dtypes: Any) -> Op:
    return binary(name, lambda a, b: make(a.dtype, function(a.data, b.data), doubt=doubt_of(a, b)), dtypes)


def comparison(name: str, function: Callable[..., Any], dtypes: Any = NUMBERS) -> Op:
    def evaluate(a: Value, b: Value) -> Value:
        result = make("bool", function(a.data, b.data), doubt=doubt_of(a, b))
        if not a.is_float:
            return result
        slack = a.error + b.error
        return result.doubting((slack > 0) & (np.abs(a.data - b.data) <= slack))

    op = binary(name, evaluate, dtypes)
    return replace(op, infer=lambda _, a, b: replace(infer_broadcast(_, a, b), dtype="bool"))


def _quotient(a: Value, b: Value, floor: bool) -> Value:
    """The quotient rounded down, or towards zero."""
    if a.is_float:
        ratio = bounds.divide(a, b)
        is_exact = (a.error + b.error == 0) & (np.fmod(a.data, b.data) == 0) & (ratio.error < 0.25)
        ratio = replace(ratio, error=np.where(is_exact, 0.0, ratio.error))
        return bounds.finite_only(bounds.stepwise(np.floor if floor else np.trunc, ratio), a, b)
    divisor = b.certain("a divisor")
    least = int_range(a.dtype)[0]
    # The least signed integer has no negation, and a dividend in doubt could be that one.
    overflows = least < 0 and ((divisor == -1) & ((a.data == least) | (a.doubt > 0))).any()
    if (divisor == 0).any() or overflows:
        raise Undefined("an integer division by zero, or one that overflows")
    x, y = integers(a), integers(b)
    if floor:
        quotient = x // y
    else:
        sign = np.where((a.data < 0) != (b.data < 0), -1, 1).astype(object)
        quotient = sign * (abs(x) // abs(y))
    return make(a.dtype, np.asarray(quotient, object), doubt=a.doubt)


def _remainder(a: Value, b: Value, floor: bool) -> Value:
    quotient = _quotient(a, b, floor)
    if a.is_float:
        return bounds.subtract(a, bounds.multiply(quotient, b))
    remainder = np.mod if floor else np.fmod
    return make(a.dtype, remainder(a.data, b.data), doubt=quotient.doubt)


def _shift(a: Value, b: Value, left: bool) -> Value:
    too_far = (b.data < 0) | (b.data >= a.data.dtype.itemsize * 8)
    count = np.where(too_far, 0, b.data).astype(object)
    shifted = integers(a) << count if left else integers(a) >> count
    return make(a.dtype, np.asarray(shifted, object), doubt=doubt_of(a, b)).doubting(too_far)


def _power(a: Value, b: Value) -> Value:
    return smooth(np.power, a, b).doubting((a.error > 0) & (np.abs(a.data) <= a.error))


def _atan2(y: Value, x: Value) -> Value:
    # Along the cut the sign of a zero decides, and optimizers do not keep it.
    return smooth(np.arctan2, y, x).doubting((np.abs(y.data) <= y.error) & (x.data <= x.error))


def _infer_where(_: object, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
    require(condition.dtype == "bool", "the condition must be bool")
    return TensorType(broadcast(condition.shape, a.shape, b.shape), common_dtype(a, b))


def _sample_where(g: Sampler) -> Sample:
    a = g.tensor()
    return [g.beside(a, dtype="bool"), a, g.beside(a)], {}


OPS = [
    binary("add", bounds.add),
    binary("subtract", bounds.subtract),
    binary("multiply", bounds.multiply),
    binary(
        "divide", lambda a, b: bounds.divide(a, b) if a.is_float else _quotient(a, b, False), right=NONZERO
    ),
    binary("floor_divide", lambda a, b: _quotient(a, b, True), right=NONZERO),
    binary("mod", lambda a, b: _remainder(a, b, False), right=NONZERO),
    binary("floor_mod", lambda a, b: _remainder(a, b, True), right=NONZERO),
    binary("maximum", lambda a, b: monotone(np.maximum, a, b)),
    binary("minimum", lambda a, b: monotone(np.minimum, a, b)),
    binary("power", _power, FLOATS, POSITIVE, Domain(-3, 3)),
    binary("atan2", _atan2, FLOATS, NONZERO),
    binary("log_add_exp", lambda a, b: smooth(np.logaddexp, a, b, floor=1), FLOATS, MODERATE, MODERATE),
    binary("left_shift", lambda a, b: _shift(a, b, True), INTS, right=Domain(0, 4)),
    binary("right_shift", lambda a, b: _shift(a, b, False), INTS, right=Domain(0, 7)),
    bitwise("bitwise_and", np.bitwise_and, INTS),
    bitwise("bitwise_or", np.bitwise_or, INTS),
    bitwise("bitwise_xor", np.bitwise_xor, INTS),
    bitwise("logical_and", np.logical_and, BOOL),
    bitwise("logical_or", np.logical_or, BOOL),
    bitwise("logical_xor", np.logical_xor, BOOL),
    comparison("equal", np.equal, ALL),
    comparison("not_equal", np.not_equal, ALL),
    comparison("less", np.less),
    comparison("less_equal", np.less_equal),
    comparison("greater", np.greater),
    comparison("greater_equal", np.greater_equal),
    Op("where", _infer_where, lambda _, c, a, b: select(c.data, a, b).doubting(True, c.doubt), _sample_where),
]
