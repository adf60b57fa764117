"""The input values of a user's module: those given, checked against its parameters, and others made up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from difftest.base.errors import BadInput, require
from difftest.ir import arrays, dtypes
from difftest.ir.dims import substitute
from difftest.ir.dtypes import Array
from difftest.ir.types import TensorType, parse_type
from difftest.oracle import reference
from difftest.worker.messages import Parameter


class Range(Enum):
    """Of made-up values, from the most telling to the safest."""

    MIXED = "floats of both signs, and small integers"
    POSITIVE = "positive floats, and integer ones"
    ZEROS = "positive floats, and integer zeros"


def made_up(type_: TensorType, seed: int, range_: Range) -> Array:
    """Floats are quarters, which every dtype holds exactly."""
    arrays.check_size(type_)
    shape: Any = type_.shape
    rng = np.random.default_rng(seed)
    if type_.dtype in dtypes.FLOATS:
        data = rng.integers(-8 if range_ is Range.MIXED else 1, 9, shape) / 4
    elif type_.dtype == "bool":
        data = rng.integers(0, 2, shape)
    elif range_ is Range.MIXED:
        data = rng.integers(1, 5, shape)
    else:
        data = np.full(shape, 1 if range_ is Range.POSITIVE else 0)
    return np.asarray(data).astype(dtypes.numpy_dtype(type_.dtype))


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
