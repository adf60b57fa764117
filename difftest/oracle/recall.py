"""Remembers the reference's latest results, since a program is run as it is made, and again after every cut.

Equal inputs give the very same `Value`, so a step is known again by its op and the identity of its operands.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from difftest.ir.dtypes import Array
from difftest.ops import values
from difftest.ops.op import Named, Op
from difftest.ops.values import Value

T = TypeVar("T")
_MOST_ELEMENTS = 1_000_000  # In each half. That is about 33 MB.
_LEAST_COST = 200  # In elements, for what an entry takes besides them.


def _elements(result: Value | tuple[Value, ...]) -> int:
    return sum(part.data.size for part in (result if isinstance(result, tuple) else (result,)))


class _Latest:
    """When it is full, the older half is forgotten, so that the program at hand keeps its results."""

    def __init__(self) -> None:
        self._newer: dict[Hashable, Any] = {}
        self._older: dict[Hashable, Any] = {}
        self._elements = 0

    def get(self, key: Hashable, make: Callable[[], Any], size: Callable[[Any], int] = _elements) -> Any:
        if (result := self._newer.get(key)) is None:
            if (result := self._older.get(key)) is None:
                result = make()
            if self._elements > _MOST_ELEMENTS:
                self._older, self._newer, self._elements = self._newer, {}, 0
            self._newer[key] = result
            self._elements += _LEAST_COST + size(result)
        return result


_latest = _Latest()


def exact(array: Array) -> Value:
    value: Value = _latest.get((array.dtype, array.shape, array.tobytes()), lambda: values.exact(array))
    return value


def evaluate(op: Op, attrs: Named, operands: Sequence[Value]) -> Any:
    # By their text, since 1, 1.0 and True are equal, and so are both zeros.
    return _latest.get((op.evaluate, repr(vars(attrs)), *operands), lambda: op.evaluate(attrs, *operands))


def step(key: Hashable, make: Callable[[], T]) -> T:
    """For work around `evaluate`, which has counted the elements."""
    result: T = _latest.get(key, make, lambda _: 0)
    return result
