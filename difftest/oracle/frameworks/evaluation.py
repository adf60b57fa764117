"""Turns a framework's answer into reference values. docs/importers.md gives the reasons for the tolerance.

Nothing is known of how an importer spells an op, so no worst-case bound can be carried from op to op. Instead the
model is also run in a few *trials*, in each of which every rounded result is moved within its own tolerance. How
far the trials end from the plain run is what the earlier ops may add to a later one's error.
"""

from __future__ import annotations

import importlib
import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.base.errors import Undefined
from difftest.base.memo import memo
from difftest.ir import arrays, dtypes, frameworks
from difftest.ir.case import digest
from difftest.ir.dtypes import Array
from difftest.ir.program import Binding
from difftest.ops import bounds
from difftest.ops.values import UNDEFINED, Value, exact
from difftest.oracle import recall
from difftest.oracle.frameworks import apart
from difftest.oracle.frameworks.answers import Answer, Nested, arrays_in, mapped

_RUNNERS = {frameworks.ONNX: "onnx_nodes", frameworks.TORCH: "torch_calls"}

_ROUNDINGS = 8  # For a formula of a few steps. A sum adds the square root of its length.
_NOISE_MARGIN = 16  # Times the framework's own distance from its float64 result.
_SPREAD_MARGIN = 4  # A few trials cannot find the worst one.
_LARGEST_TERM = 16  # A mask of huge numbers must not set the scale of a softmax.
_TRIAL_SIGNS = (1, -1, 0)  # All up, all down, and each element at random.
_CASTS = re.compile(r"onnx\.Cast|aten\.(_to_copy|to|type_as|copy_?|full|full_like|fill_?)\.")
_PRODUCTS = re.compile(r"onnx\.ReduceProd|aten\.prod\.")


def runner_of(op: str) -> Any:
    """The frameworks take seconds to import, so only a model brings one in."""
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # Odd operands make it warn, past Python's filters.
    return importlib.import_module(f"{__package__}.{_RUNNERS[str(frameworks.of_op(op))]}")


def _size(array: Array) -> Array:
    return np.where(np.isfinite(array), np.abs(array.astype(np.float64, copy=False)), 0)


def _mean(array: Array) -> float:
    return float(array.mean()) if array.size else 0.0


def _distance(a: Array, b: Array) -> Array:
    """Infinite where only one of the two is finite, or they are not the same infinity or NaN."""
    gap = np.asarray(np.abs(a.astype(np.float64) - b))
    if not np.isfinite(gap).all():
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        gap = np.where(same, 0, np.nan_to_num(gap, nan=np.inf, posinf=np.inf))
    return gap


def _tolerance(data: Array, dtype: str, finest: str, operands: Sequence[Value]) -> Array:
    floats = [operand for operand in operands if operand.is_float]
    eps = max(bounds.eps(name) for name in (dtype, finest, *(operand.dtype for operand in floats)))
    # An op that keeps the number of elements may still sum a whole row, as softmax does.
    terms = max((operand.data.size for operand in operands), default=1)
    term = max((_mean(np.fmin(operand.scale, _LARGEST_TERM)) for operand in floats), default=0)
    size = _size(data)
    own = (_ROUNDINGS + math.sqrt(terms)) * eps * (size + _mean(size) + term)
    flushed = np.where(
        own > 0, dtypes.float_info(dtype)[1], 0
    )  # What is below the least normal number may be 0.
    return np.asarray(own + flushed)


def _fitting(others: list[Array] | None, tensors: list[Array]) -> list[Any]:
    if others is None or [a.shape for a in others] != [a.shape for a in tensors]:
        return [None] * len(tensors)
    return others


def _value(
    array: Array, precise: Array | None, second: Array | None, finest: str, operands: Sequence[Value]
) -> Value:
    value = exact(array)
    if not value.is_float:
        for other in (precise, second):
            if other is not None:
                value = value.doubting(other != array)
        return value
    data, noise = value.data, np.zeros(array.shape)
    if precise is not None:
        noise = _distance(array, precise)
        data = np.where(np.isfinite(noise), precise, data).astype(np.float64)
    error = _tolerance(data, value.dtype, finest, operands)
    # Two implementations that are further apart than rounding explains do not mean the same.
    disputed = noise > error * _NOISE_MARGIN
    noise = np.where(disputed, 0, noise)
    error = error + _NOISE_MARGIN * (noise + _mean(noise))
    if second is not None and second is not precise:
        half_the_digits = math.sqrt(max(bounds.eps(value.dtype), bounds.eps("float32")))
        disputed = disputed | (_distance(array, second) > error + half_the_digits * _size(data))
    error = np.where(np.isfinite(data), error, 0)
    return replace(value, data=np.asarray(data), error=error).doubting(disputed)


def _out_of_range(binding: Binding, operands: Sequence[Value], value: Value) -> bool:
    """Whether it casts a float to an integer that cannot hold it, which C leaves undefined."""
    if value.dtype not in dtypes.INTS or not _CASTS.match(binding.op):
        return False
    low, high = dtypes.int_range(value.dtype)
    numbers = [operand.data for operand in operands if operand.is_float]
    numbers += [np.array(attr) for attr in frameworks.optional_attrs(binding).values() if type(attr) is float]
    return not all(((data > low - 1) & (data < high + 1)).all() for data in numbers)


def _may_overflow(operand: Value) -> bool:
    """A framework sums the squares of float16 numbers in float32, and TVM need not."""
    return (
        operand.dtype == "float16"
        and float(np.square(_size(operand.data)).sum()) > dtypes.float_info("float16")[2]
    )


def _product_may_overflow(binding: Binding, operands: Sequence[Value]) -> bool:
    """In some order of its factors. A later zero then makes NaN of it, and a small factor cannot bring it back."""
    if not _PRODUCTS.match(binding.op) or not operands[0].is_float:
        return False
    most = np.prod(np.fmax(_size(operands[0].data), 1))
    return bool(most > dtypes.float_info(operands[0].dtype)[2])


def _values(binding: Binding, operands: Sequence[Value], answer: Answer) -> list[Value]:
    tensors, values = arrays_in(answer.result), []
    if not tensors or any(array.dtype.name not in dtypes.ALL for array in tensors):
        raise Undefined("its result is not made of tensors of a dtype that difftest has")
    seconds, precises = _fitting(answer.second, tensors), _fitting(answer.precise, tensors)
    disagree = answer.second is not None and seconds[0] is None
    in_doubt = disagree or any(operand.doubt.any() or _may_overflow(operand) for operand in operands)
    in_doubt = in_doubt or _product_may_overflow(binding, operands)
    for place, array in enumerate(tensors):
        arrays.check_size(arrays.type_of(array))
        value = _value(array, precises[place], seconds[place], answer.finest, operands)
        if in_doubt or place in answer.unspecified or _out_of_range(binding, operands, value):
            value = value.doubting(True, UNDEFINED)
        memo(value, "answer")["is confirmed"] = answer.second is not None and place not in answer.unspecified
        memo(value, "answer")["is coarse"] = value.dtype == "float64" and answer.finest != "float64"
        values.append(value)
    return values


def is_confirmed(value: Value) -> bool:
    """Whether a second implementation had a say in it."""
    return bool(memo(value, "answer").get("is confirmed"))


def _in_trial(value: Value, trial: int) -> Array:
    trials = memo(value, "trials")
    return trials[trial] if trials else value.array()


def _moved(array: Array, own: Value, sign: int) -> Array:
    """To the end of its tolerance. A tensor of short binary fractions stays, since nothing was rounded on the way to it.

    Beside elements that were rounded, a short one may be so by luck, as a sum of thirds is.
    So may all, where the framework has fewer digits than the dtype.
    """
    if not own.is_float:
        return array
    is_short = not ((own.data[np.isfinite(own.data)] * 256) % 1).any()
    if is_short and not memo(own, "answer")["is coarse"]:
        return array
    signs = sign or np.random.default_rng(array.size).integers(0, 2, array.shape) * 2 - 1
    return np.asarray(array + signs * own.error).astype(array.dtype)


def _with_trials(binding: Binding, args: Sequence[Nested], values: list[Value]) -> list[Value]:
    inherits = any(memo(operand, "trials") for operand in arrays_in(args))
    trials = []
    for trial in range(len(_TRIAL_SIGNS)):
        tensors = [value.array() for value in values]
        if inherits:
            moved = mapped(lambda value: _in_trial(value, trial), args)  # noqa: B023
            tensors = arrays_in(apart.call(runner_of(binding.op).compute, binding, moved))
        if [array.shape for array in tensors] != [value.shape for value in values]:
            raise Undefined("the shape of its result depends on rounding")
        trials.append(tensors)
    widened = []
    for own, ends in zip(values, zip(*trials)):
        value = _widened(own, ends) if inherits else own
        memo(value, "answer").update(memo(own, "answer"))
        moved = [_moved(array, own, sign) for array, sign in zip(ends, _TRIAL_SIGNS)]
        if any(not np.array_equal(array, own.array(), equal_nan=own.is_float) for array in moved):
            memo(value, "trials").update(enumerate(moved))
        widened.append(value)
    return widened


def _widened(value: Value, trials: Sequence[Array]) -> Value:
    if not value.is_float:
        return value.doubting(np.any([array != value.data for array in trials], axis=0))
    spread = np.max([_distance(array, value.data) for array in trials], axis=0)
    jumps = ~np.isfinite(spread)
    spread = np.where(jumps, 0, spread)
    error = value.error + np.isfinite(value.data) * _SPREAD_MARGIN * (spread + _mean(spread))
    return replace(value, error=np.asarray(error)).doubting(jumps)


def _evaluate(binding: Binding, args: Sequence[Nested], with_trials: bool) -> Nested:
    with np.errstate(all="ignore"):
        answer = apart.call(runner_of(binding.op).answer, binding, mapped(Value.array, args))
        values = _values(binding, arrays_in(args), answer)
        if with_trials:
            values = _with_trials(binding, args, values)
    return mapped(lambda _: values.pop(0), answer.result)


def evaluate(binding: Binding, args: Sequence[Nested]) -> Nested:
    """Raises Undefined if the framework refuses the call."""
    key = binding.op, digest(dict(binding.attrs)), *args
    return recall.step(key, lambda: _evaluate(binding, args, with_trials=True))


def evaluate_alone(binding: Binding, args: Sequence[Nested]) -> Nested:
    """For exact operands, and a result that no other op will read."""
    return _evaluate(binding, args, with_trials=False)
