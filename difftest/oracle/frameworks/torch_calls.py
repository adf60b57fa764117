"""Runs one ATen call in torch's eager mode, and again in float64."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from difftest.base.errors import IllTyped, Undefined, require
from difftest.ir import dtypes, frameworks
from difftest.ir.frameworks import OPERANDS
from difftest.ir.program import Binding
from difftest.oracle.frameworks import torch_gaps
from difftest.oracle.frameworks.answers import Answer, Nested, arrays_in, in_float64, mapped

NOT_FINITE = ("inf", "-inf", "nan")  # How an attribute holds these numbers, which JSON lacks.

# A case file is data. Some ops take the name of a file, so only these parameters may be strings.
_STRINGS = (
    "approximate", "rounding_mode", "mode", "reduce", "equation", "indexing", "padding", "side", "ord", "p",
    "interpolation", "UPLO", "assert_msg",
)  # fmt: skip
_UNWRITTEN = re.compile(r"aten\.(new_)?empty|aten\.resize")
# Which of two equal elements these point to is left open.
_ORDERING = re.compile(r"aten\.(sort|argsort|topk|median|nanmedian|kthvalue|mode|cummax|cummin)\.|pool")
_LONGEST_LIST = 1000

torch.set_num_threads(1)


@cache
def overload_of(op: str) -> Any:
    names = re.fullmatch(r"aten\.([A-Za-z_]\w*)\.([A-Za-z_]\w*)", op, re.ASCII)
    found = names and getattr(getattr(torch.ops.aten, names[1], None), names[2], None)
    if not isinstance(found, torch._ops.OpOverload):
        raise IllTyped(f"torch has no op {op}; an op is named with its overload, as in aten.mean.dim")
    return found


@cache
def all_ops() -> list[str]:
    names = [
        name.replace("::", ".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")
    ]
    return sorted(name if name.count(".") == 2 else f"{name}.default" for name in names)


@cache
def parameters_of(op: str) -> dict[str, Any]:
    return {parameter.name: parameter for parameter in overload_of(op)._schema.arguments}


def has_out_argument(op: str) -> bool:
    return any(parameter.is_out for parameter in parameters_of(op).values())


def takes_tensor(parameter: Any) -> bool:
    return "Tensor" in str(parameter.real_type)


def _argument(parameter: Any, value: Any) -> Any:
    if isinstance(value, tuple):
        return [_argument(parameter, item) for item in value]
    require(isinstance(value, bool | int | float | str | None), f"{parameter.name} cannot be {value}")
    if not isinstance(value, str):
        return value
    if "ScalarType" in str(parameter.real_type) and value in dtypes.ALL:
        return getattr(torch, value)
    if value in NOT_FINITE:
        return float(value)
    require(parameter.name in _STRINGS, f"{parameter.name} cannot be a string")
    return value


def arguments(binding: Binding, operands: Sequence[Any]) -> dict[str, Any]:
    """The arguments of the call in the order of its schema, with `operands` in their places."""
    parameters, found = parameters_of(binding.op), {}
    for key, value in frameworks.own_attrs(binding).items():
        require(key in parameters, f"{binding.op} has no parameter {key}")
        found[key] = _argument(parameters[key], value)
    places = binding.attrs.get(OPERANDS, ())
    require(len(places) == len(operands), "the attribute operands must name a parameter for each operand")
    for place, operand in zip(places, operands):
        name, _, index = place.partition(".")
        require(
            name in parameters and int(index or 0) < _LONGEST_LIST, f"{binding.op} has no parameter {place}"
        )
        if not index:
            found[name] = operand
            continue
        items = found.setdefault(name, [])
        items += [None] * (int(index) + 1 - len(items))
        items[int(index)] = operand
    return {name: found[name] for name in parameters if name in found}


def _array(value: Any) -> Any:
    if value is None:
        raise Undefined("the op gives no tensor")
    return value.detach().numpy().copy() if isinstance(value, torch.Tensor) else np.asarray(value)


def compute(binding: Binding, operands: Sequence[Nested]) -> Nested:
    """Each operand is a copy, since the op may write to it."""
    parameters, given = parameters_of(binding.op), []
    for place, operand in zip(binding.attrs.get(OPERANDS, ()), operands):
        parameter = parameters.get(place.partition(".")[0])
        is_size = parameter is not None and not takes_tensor(parameter)
        given.append(operand.item() if is_size else torch.tensor(operand))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        return mapped(_array, overload_of(binding.op)(**arguments(binding, given)))


def _unspecified(binding: Binding, operands: Sequence[Nested], result: Nested) -> frozenset[int]:
    tensors = arrays_in(result)
    everything = frozenset(range(len(tensors)))
    if _UNWRITTEN.match(binding.op) or binding.attrs.get("sorted") is False:
        return everything
    if torch_gaps.is_forbidden(binding.op, arguments(binding, operands)):
        return everything
    # Dropout and attention have this tag whether or not they draw anything.
    if torch.Tag.nondeterministic_seeded in overload_of(binding.op).tags:
        before = torch.get_rng_state()
        compute(binding, operands)
        if not torch.equal(before, torch.get_rng_state()):
            return everything
    if _ORDERING.search(binding.op) and not binding.attrs.get("stable") and torch_gaps.has_ties(operands[0]):
        is_index = [array.dtype == np.int64 for array in tensors]
        return frozenset([len(tensors) - 1] if is_index[-1] else [])
    return frozenset()


def answer(binding: Binding, operands: Sequence[Nested]) -> Answer:
    returns = overload_of(binding.op)._schema.returns
    if binding.op != "aten.sym_size.int" and not all(map(takes_tensor, returns)):
        raise Undefined("it gives a Python number, which has no dtype to compare")
    result = compute(binding, operands)
    wide = dict(binding.attrs)
    if wide.get("dtype") in dtypes.FLOATS:
        wide["dtype"] = "float64"
    try:
        precise = arrays_in(compute(replace(binding, attrs=wide), mapped(in_float64, operands)))
    except (RuntimeError, ValueError):
        precise = None
    return Answer(result, precise, None, _unspecified(binding, operands, result))
