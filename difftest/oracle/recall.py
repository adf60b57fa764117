"""Remembers the reference's latest results, since a program is run as it is made, and again after every cut.

Equal inputs give the very same `Value`, so a step is known again by its op and the identity of its operands.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from difftest.ir.dtypes import Array
from difftest.ops import values
from difftest.ops.op import Named, Op
from difftest.ops.values import Value

_MOST_ELEMENTS = 1_000_000  # About 33 MB.
_LEAST_COST = 200  # In elements, for what an entry takes besides them.


class _Latest:
    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}
        self._elements = 0

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if (result := self._results.get(key)) is None:
            if self._elements > _MOST_ELEMENTS:
                self._results, self._elements = {}, 0
            result = self._results[key] = make()
            parts = result if isinstance(result, tuple) else (result,)
            self._elements += _LEAST_COST + sum(part.data.size for part in parts)
        return result


_latest = _Latest()


def exact(array: Array) -> Value:
    value: Value = _latest.get((array.dtype, array.shape, array.tobytes()), lambda: values.exact(array))
    return value


def evaluate(op: Op, attrs: Named, operands: Sequence[Value]) -> Any:
    # By their text, since 1, 1.0 and True are equal, and so are both zeros.
    return _latest.get((op.evaluate, repr(vars(attrs)), *operands), lambda: op.evaluate(attrs, *operands))
