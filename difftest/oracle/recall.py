"""Remembers the reference's latest results, since a program is run as it is made, and again after every cut.

Equal inputs give the very same `Value`, so a step is known again by its op and the identity of its operands.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

from difftest.base.memo import memo
from difftest.ir.dtypes import Array
from difftest.ops import values
from difftest.ops.op import Named, Op
from difftest.ops.values import Value

T = TypeVar("T")
_MOST_ELEMENTS = 2_000_000  # That is about 66 MB.
_LARGEST_KEY = 4096  # Elements. A larger array is known by its address, and not by a copy of it.
_LEAST_COST = 200  # In elements, for what an entry takes besides them.


def _cost(result: Any) -> int:
    parts = result if isinstance(result, tuple) else (result,)
    return _LEAST_COST + sum(part.data.size for part in parts if isinstance(part, Value))


_latest: LRUCache[Hashable, Any] = LRUCache(_MOST_ELEMENTS, getsizeof=_cost)
# A real model is far larger than that. Its values are known again for as long as some case holds them.
_held: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def step(key: Hashable, make: Callable[[], T]) -> T:
    """What `make` gave the last time that it had this key."""
    try:
        result: T = _latest[key]
    except KeyError:
        result = _held.get(key) or make()
        if _cost(result) <= _MOST_ELEMENTS:
            _latest[key] = result
        if isinstance(result, Value):
            _held[key] = result
    return result


def exact(array: Array) -> Value:
    if array.size > _LARGEST_KEY:
        value = step(id(array), lambda: values.exact(array))
        memo(value, "origin")["array"] = array  # So that no other array takes its address.
        return value
    return step((array.dtype, array.shape, array.tobytes()), lambda: values.exact(array))


def evaluate(op: Op, attrs: Named, operands: Sequence[Value]) -> Any:
    # By their text, since 1, 1.0 and True are equal, and so are both zeros.
    return step((op.evaluate, repr(vars(attrs)), *operands), lambda: op.evaluate(attrs, *operands))
