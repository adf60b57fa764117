"""Words for what a tensor holds, from which `ops.facts` describes operands and results."""

from __future__ import annotations

import math

import numpy as np

from difftest.base.memo import kept_with
from difftest.ir import dtypes
from difftest.ops.values import Value


def _of_floats(low: float, high: float, dtype: str) -> dict[str, bool]:
    _, tiny, top = dtypes.float_info(dtype)
    most = max(-low, high)
    return {
        "extreme": most >= 2**15,
        "infinite": most == math.inf,
        "limit": most >= top,
        "beyond-exp": most >= -math.log(tiny),
    }


def _of_integers(low: int, high: int, dtype: str) -> dict[str, bool]:
    least, top = dtypes.int_range(dtype)
    return {"extreme": max(-low, high) >= 2**31, "limit": low == least or high == top}


def _words(data: dtypes.Array, dtype: str) -> frozenset[str]:
    if not data.size:
        return frozenset()
    low, high = data.min().item(), data.max().item()
    if math.isnan(low):  # NumPy's minimum is NaN if any element is.
        return _words(data[~np.isnan(data)], dtype) | {"extreme", "limit"}
    describe = _of_floats if dtype in dtypes.FLOATS else _of_integers
    flags = describe(low, high, dtype) | {"negative": low < 0}
    return frozenset(word for word, holds in flags.items() if holds)


@kept_with
def _own_words(value: Value) -> frozenset[str]:
    return _words(value.data, value.dtype)


def words(value: Value, converted: bool) -> frozenset[str]:
    """With `converted`, a float32 may be held as a float16."""
    return _words(value.data, "float16") if converted and value.dtype == "float32" else _own_words(value)
