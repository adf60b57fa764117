"""The element types, by TVM's names."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]

# Within each group the plainest comes first: generation and reduction both lean that way.
FLOATS = ("float32", "float64", "float16", "bfloat16")
SIGNED = ("int32", "int64", "int16", "int8")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
BOOL = ("bool",)
INTS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTS
ALL = NUMBERS + BOOL
INDICES = ("int64", "int32")


def kind(dtype: str) -> str:
    return "float" if dtype in FLOATS else dtype.rstrip("0123456789")


@cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype == "bfloat16":
        import ml_dtypes  # A worker may lack it, and then never sees this dtype.

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(dtype)


@cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out anew each time, which shows in a profile."""
    return dtype.name


@cache
def float_info(dtype: str) -> tuple[float, float, float]:
    """The spacing at 1, the least normal number and the greatest finite one."""
    import ml_dtypes

    info = ml_dtypes.finfo(numpy_dtype(dtype))
    return float(info.eps), float(info.tiny), float(info.max)


@cache
def int_range(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
