"""Words for what a known bug does to a value. A wrong value that none of its words fits is another bug's."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from difftest.ir import dtypes
from difftest.ir.dtypes import Array
from difftest.ops.values import Value
from difftest.oracle.verdicts import wrong_elements


def _is_near(got: Array, value: Value, share: float) -> Array:
    """Within this share of the tensor's largest finite number, or of 1 if that is less."""
    scale = np.max(np.abs(value.data), initial=1, where=np.isfinite(value.data))
    return np.asarray(np.abs(got - value.data) <= share * scale)


def _is_limit(got: Array, value: Value) -> Array:
    return np.asarray(np.abs(got) == dtypes.float_info(value.dtype)[2] if value.is_float else False)


# Each tells which elements fit, given what TVM gave as float64 and the reference's value.
EFFECTS: dict[str, Callable[[Array, Value], Array]] = {
    "nan": lambda got, _: np.isnan(got),
    "infinity": lambda got, _: np.isinf(got),
    "zero": lambda got, _: got == 0,
    "minus-one": lambda got, _: got == -1,
    "largest-finite": _is_limit,
    "number-for-nan": lambda _, value: np.isnan(value.data),
    "float32-digits": lambda got, value: _is_near(got, value, 1e-4),
    "first-digit": lambda got, value: _is_near(got, value, 0.1),
}


def account_for(words: Collection[str], actual: Array, value: Value) -> bool:
    """Whether each wrong element fits one of the words."""
    unexplained = wrong_elements(actual, value)
    with np.errstate(all="ignore"):
        for word in words:
            unexplained = unexplained & ~EFFECTS[word](actual.astype(np.float64), value)
    return not unexplained.any()
