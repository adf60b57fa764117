"""The input values of a user's module: those given, checked against its parameters, and others made up."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from difftest.base.errors import BadInput, at, require, unknown
from difftest.ir import arrays, dtypes
from difftest.ir.dims import substitute
from difftest.ir.dtypes import Array
from difftest.ir.types import TensorType, parse_type
from difftest.oracle import reference
from difftest.worker.messages import Parameter


class Range(Enum):
    """Of made-up values, from the most telling to the safest."""

    MIXED = "floats of both signs, and small integers"
    WIDE = "the same, with floats four times as far apart"
    POSITIVE = "positive floats, and integer ones"
    ZEROS = "positive floats, and integer zeros"


def _candidates(dtype: str, range_: Range) -> Array:
    """Every float dtype holds these exactly, so that short sums are exact. No float is zero, which hides a fault."""
    eighths = np.arange(1, 17) / 8
    if dtype == "bool":
        return np.array([False, True])
    if dtype in dtypes.FLOATS and range_ in (Range.MIXED, Range.WIDE):
        return np.concatenate([-eighths, eighths]) * (4 if range_ is Range.WIDE else 1)
    if dtype in dtypes.FLOATS:
        return eighths
    if range_ in (Range.MIXED, Range.WIDE):
        return np.arange(1, 9)
    return np.array([1 if range_ is Range.POSITIVE else 0])


def made_up(type_: TensorType, seed: int, range_: Range) -> Array:
    """No value comes twice before each has come once."""
    arrays.check_size(type_)
    shape: Any = type_.shape
    rng = np.random.default_rng(seed)
    candidates = rng.permutation(_candidates(type_.dtype, range_))
    data = rng.permutation(np.resize(candidates, math.prod(shape))).reshape(shape)
    if type_.dtype == "bool" and range_ is Range.WIDE:
        data = ~data  # So the sets take both arms of a branch.
    return np.asarray(data).astype(dtypes.numpy_dtype(type_.dtype))


def _as_imported(name: str) -> str:
    """Importers rename inputs, as `/a.b` to `input__a_b`. Both come to the same here."""
    return re.sub(r"^(input)?_*", "", re.sub(r"\W", "_", name)) or name


def matched(
    names: Sequence[str], named: Mapping[str, Array], positional: Sequence[Array], file: Path | None
) -> dict[str, Array]:
    """The values for a model's inputs that are there. A `file` must have just these."""
    found, renamed = dict(zip(names, positional)), {_as_imported(name): name for name in names}
    with at(file) if file else nullcontext():
        for given, array in named.items():
            name = given if given in names else renamed.get(_as_imported(given))
            if name is not None:
                found[name] = array
            elif file:
                raise unknown("input", given, names)
        for name in names if file else ():
            require(name in found, f"there is no value for {name}")
    return found


def _check_fit(name: str, type_: TensorType, array: Array, sizes: reference.Run) -> None:
    sizes.bind_sizes(type_, array.shape)
    wanted = []
    for dim, size in zip(type_.shape, array.shape):
        wanted.append(size if str(dim) == "any" else substitute(dim, sizes.sizes))
    fits = (type_.rank, type_.dtype, wanted) == (array.ndim, array.dtype.name, list(array.shape))
    require(fits, f"{name} must be {type_}, but the value given is {arrays.type_of(array)}")


def for_parameters(
    params: Sequence[Parameter], given: Mapping[str, Array], range_: Range
) -> dict[str, Array]:
    wanted = [parse_type(param.example) for param in params if param.example and param.name not in given]
    arrays.check_total(arrays.total_size(type_ for type_ in wanted if isinstance(type_, TensorType)))
    values: dict[str, Array] = {}
    sizes = reference.Run()
    for seed, param in enumerate(params):
        require(param.name not in values, f"two parameters are named {param.name}")
        if param.name in given:
            values[param.name] = given[param.name]
            if param.type and isinstance(type_ := parse_type(param.type), TensorType):
                _check_fit(param.name, type_, given[param.name], sizes)
        elif param.example and isinstance(example := parse_type(param.example), TensorType):
            values[param.name] = made_up(example, seed, range_)
        else:
            raise BadInput(f"no input can be made up for {param.name}; give --inputs")
    return values
