"""The elements of inputs and constants.

Hypothesis draws a style and a seed for each tensor, since drawing every element is far slower.
"""

from __future__ import annotations

import math

import numpy as np

from difftest.ir import dtypes
from difftest.ir.dtypes import Array
from difftest.ops.op import ANY, Domain
from difftest.ops.values import Value

# The first three keep arithmetic exact, so that comparisons and ties downstream can be judged.
ORDINARY_STYLES = ("integers", "fractions", "ties", "random")
EXTREME_STYLES = ("large", "special")


def _floats(rng: np.random.Generator, count: int, dtype: str, style: str) -> Array:
    epsilon, tiny, top = dtypes.float_info(dtype)
    if style == "random":
        return rng.normal(0, 2, count)
    if style == "large":
        most_bits = 12 if dtype == "float16" else 40  # The greatest float16 is just below 2**16.
        return rng.integers(-8, 9, count) * 2.0 ** rng.integers(3, most_bits)
    if style == "special":
        extremes = [-0.0, np.inf, -np.inf, np.nan, top, -top, tiny, 1 + epsilon, 2.0**-10]
        return np.where(rng.random(count) < 0.3, rng.choice(extremes), rng.integers(-4, 5, count))
    if style == "fractions":
        return rng.integers(-16, 17, count) / 4
    return _integers(rng, count, "int8", style).astype(np.float64)


def _integers(rng: np.random.Generator, count: int, dtype: str, style: str) -> Array:
    low, high = dtypes.int_range(dtype)
    if style == "large":
        return rng.integers(low // 2, high // 2, count, dtypes.numpy_dtype(dtype), endpoint=True)
    if style == "special":
        return rng.choice(np.array([low, high, low + 1, high - 1, 0, 1, 2, 3], dtype), count)
    reach = {"ties": 1, "random": 11}.get(style, 5)
    return rng.integers(max(low, -reach), reach + 1, count)


def within(data: Array, domain: Domain, error: Array | int = 0) -> Array:
    """The elements that stay in the domain even if they are off by `error`. NaN counts as inside."""
    inside = ~((data - error < domain.low) | (data + error > domain.high))
    if domain.nonzero:
        # As floats, since the least signed integer has no absolute value.
        inside = inside & ~(np.abs(data * 1.0) <= error)
    return inside


def fits(value: Value, domain: Domain) -> bool:
    return not value.doubt.any() and bool(within(value.data * 1.0, domain, value.error).all())


def _plain(dtype: str, domain: Domain) -> Array:
    """Small exact numbers, to stand in for those that are outside the domain."""
    if dtype in dtypes.FLOATS:
        grid: Array = np.arange(-256, 257) / 32
    else:
        low, high = dtypes.int_range(dtype)
        greatest = 8 if math.isinf(domain.high) else int(domain.high)
        grid = np.arange(max(low, -8), min(high, greatest) + 1)
    return grid[within(grid, domain)]


def elements(shape: tuple[int, ...], dtype: str, domain: Domain, style: str, seed: tuple[int, ...]) -> Array:
    rng, count = np.random.default_rng(np.array(seed, np.uint32)), math.prod(shape)
    if dtype == "bool":
        return (rng.random(count) < 0.5).reshape(shape)
    draw = _floats if dtype in dtypes.FLOATS else _integers
    data = draw(rng, count, dtype, style).astype(dtypes.numpy_dtype(dtype))
    if domain != ANY:
        outside = ~within(data.astype(np.float64), domain)
        if outside.any():
            data[outside] = rng.choice(_plain(dtype, domain), int(outside.sum()))
    return data.reshape(shape)
