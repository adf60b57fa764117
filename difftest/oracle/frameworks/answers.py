"""What a framework says of one call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from difftest.ir.dtypes import Array

# An array, or a tuple of such things.
Nested = Any


@dataclass(frozen=True, eq=False)
class Answer:
    """Each list has one entry for each tensor of the result.

    precise: the same call in float64, if it can be made.
    second: what another implementation gives, if there is one.
    unspecified: the tensors that the framework leaves open, such as random ones.
    finest: the dtype beyond whose precision the answer cannot be trusted.
    """

    result: Nested
    precise: list[Array] | None = None
    second: list[Array] | None = None
    unspecified: frozenset[int] = frozenset()
    finest: str = "float64"


def arrays_in(nested: Nested) -> list[Any]:
    if isinstance(nested, tuple | list):
        return [array for part in nested for array in arrays_in(part)]
    return [nested]


def mapped(edit: Callable[[Any], Any], nested: Nested) -> Nested:
    if isinstance(nested, tuple | list):
        return tuple(mapped(edit, part) for part in nested)
    return edit(nested)


def in_float64(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype.kind == "f" else array
